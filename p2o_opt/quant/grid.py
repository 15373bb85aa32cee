"""The integers that stand for a tensor's values, and the choice of their range."""

from dataclasses import dataclass, replace

import numpy as np

Range = tuple[float, float]
EVERYTHING: Range = (-np.inf, np.inf)
_DROPPED_BITS = 18  # of a float32; that leaves 32 bins to each power of two
_MOST_COUNTED = 400_000  # values of one tensor in one sample


@dataclass(frozen=True)
class Grid:
    """A value is `step * (integer - zero)`. `low` and `high`, if set, are narrower bounds than the type's own."""

    step: float
    zero: int
    dtype: str = "uint8"
    low: int | None = None
    high: int | None = None

    @property
    def limits(self) -> tuple[int, int]:
        return int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max)

    @property
    def bounds(self) -> tuple[int, int]:
        bottom, top = self.limits
        return bottom if self.low is None else self.low, top if self.high is None else self.high

    @property
    def span(self) -> Range:
        low, high = self.bounds
        return self.step * (low - self.zero), self.step * (high - self.zero)

    def nearest(self, value: float) -> int:
        return int(np.clip(np.rint(value / self.step) + self.zero, *self.limits))

    def unbounded(self) -> "Grid":
        return replace(self, low=None, high=None)


def grid_over(span: Range, dtype: str, anchor: float = 0) -> Grid:
    """The finest grid that covers the span and zero. With an `anchor`, it has plus and minus that exactly, too."""
    low, high, limits = min(span[0], -anchor, 0), max(span[1], 0), np.iinfo(dtype)
    step = max(high - low, 1e-8) / (limits.max - limits.min)
    if anchor >= step:
        step = anchor / int(anchor / step + 1e-6)
    return Grid(float(np.float32(step)), int(limits.min + np.ceil(-low / step - 0.5)), dtype)


class Histogram:
    """Counts on a logarithmic scale, so that one pass will do and memory does not grow."""

    def __init__(self) -> None:
        self.counts = np.zeros(1 << (32 - _DROPPED_BITS))
        self.low, self.high = 0.0, 0.0
        self.elements = 0  # in the largest sample

    def add(self, values: np.ndarray) -> None:
        flat = values.reshape(-1)
        self.elements = max(self.elements, flat.size)
        if not np.isfinite([flat.min(initial=0), flat.max(initial=0)]).all():  # such as an attention mask
            flat = flat[np.isfinite(flat)]
        self.low, self.high = float(flat.min(initial=self.low)), float(flat.max(initial=self.high))
        stride = flat.size // _MOST_COUNTED | 1
        self.counts += stride * np.bincount(flat[::stride].view(np.uint32) >> _DROPPED_BITS, minlength=len(self.counts))

    def best_span(self, levels: int, care: Range = EVERYTHING) -> Range:
        """The range with the least squared error from clipping and rounding. Values beyond `care` are alike."""
        bins = np.flatnonzero(self.counts).astype(np.uint32)
        low, high = max(self.low, care[0]), min(self.high, care[1])
        values = ((bins << _DROPPED_BITS) | (1 << (_DROPPED_BITS - 1))).view(np.float32).astype(np.float64)
        inside = (values > care[0]) & (values < care[1]) & (np.abs(values) > 1e-30)
        values, counts, shares = values.clip(low, high), self.counts[bins], np.geomspace(1, 0.02, 80)
        below = np.square(np.minimum(values - low * shares[:, None], 0)) @ counts
        above = np.square(np.maximum(values - high * shares[:, None], 0)) @ counts
        steps = (high * shares - low * shares[:, None]) / levels
        errors = below[:, None] + above + counts[inside].sum() * np.square(steps) / 12
        i, j = np.unravel_index(errors.argmin(), errors.shape)
        return float(low * shares[i]), float(high * shares[j])
