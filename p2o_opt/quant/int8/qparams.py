"""The scale and zero point of a quantized tensor."""

from dataclasses import dataclass, replace

import numpy as np

Range = tuple[float, float]
EVERYTHING: Range = (-np.inf, np.inf)


@dataclass(frozen=True)
class QParams:
    """A value is `scale * (integer - zero_point)`. `low` and `high`, if set, narrow the bounds of the type."""

    scale: float
    zero_point: int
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
        return self.scale * (low - self.zero_point), self.scale * (high - self.zero_point)

    def nearest(self, value: float) -> int:
        return int(np.clip(np.rint(value / self.scale) + self.zero_point, *self.limits))

    def unbounded(self) -> "QParams":
        return replace(self, low=None, high=None)


def qparams_over(span: Range, dtype: str, anchor: float = 0) -> QParams:
    """The finest scale that covers the span and zero. With an `anchor`, it has plus and minus that exactly, too."""
    low, high, limits = min(span[0], -anchor, 0), max(span[1], 0), np.iinfo(dtype)
    scale = max(high - low, 1e-8) / (limits.max - limits.min)
    if anchor >= scale:
        scale = anchor / int(anchor / scale + 1e-6)
    return QParams(float(np.float32(scale)), int(limits.min + np.ceil(-low / scale - 0.5)), dtype)


def symmetric_over(span: Range, dtype: str) -> QParams:
    """The finest scale that covers the span, with the zero point in the middle of the type."""
    limits = np.iinfo(dtype)
    middle = (limits.min + limits.max + 1) // 2
    return QParams(float(np.float32(max(-span[0], span[1], 1e-8) / (limits.max - middle))), middle, dtype)
