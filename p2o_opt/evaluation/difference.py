"""The one error function: how far a tensor is from its reference."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

_TABLE_COLUMNS = 8  # up to this, each column may be of another kind, such as scores beside coordinates
_PIXELS_FROM = 16  # beside probabilities, a slice that reaches this is taken for coordinates


@dataclass(frozen=True)
class Difference:
    """Differences add up, to that of one tensor over several samples."""

    absolute: float = 0.0  # the largest
    peak: float = 0.0  # the largest, relative to the reference's largest magnitude or, in a table, to each value
    mismatch: str = ""  # why the two cannot be subtracted
    # Sums of squares, of the error and of the reference, for each of the two parts of a tensor of mixed scale.
    noise: np.ndarray = field(default_factory=lambda: np.zeros(2))
    signal: np.ndarray = field(default_factory=lambda: np.zeros(2))

    def rms(self, least_signal: float = 0) -> float:
        """The root-mean-square error, relative to the reference. For integers, it is the share that differs."""
        return float(np.sqrt(self.noise / np.maximum(self.signal, least_signal or 1e-30)).max())

    def __add__(self, other: "Difference") -> "Difference":
        return Difference(
            max(self.absolute, other.absolute),
            max(self.peak, other.peak),
            self.mismatch or other.mismatch,
            self.noise + other.noise,
            self.signal + other.signal,
        )

    def __str__(self) -> str:
        return self.mismatch or f"differs by {self.absolute:.3g} ({self.peak:.2%})"


def difference(got: Any, want: Any) -> Difference:
    """Of two arrays, or two sequences of them."""
    if isinstance(got, list) and isinstance(want, list):
        if len(got) != len(want):
            return _mismatch(f"has {len(got)} items, not {len(want)}")
        return sum(map(difference, got, want), Difference())
    got, want = np.asarray(got), np.asarray(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return _mismatch(f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}", _energy(want))
    if want.dtype.kind != "f":
        wrong = int(np.sum(got != want))
        if not wrong:
            return Difference(signal=np.array([want.size, 0.0]))
        return _mismatch(f"differs in {wrong} of {want.size} values", want.size, wrong / want.size)
    finite = np.isfinite(want)
    if not (np.isfinite(got) == finite).all() or not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return _mismatch("has NaN or infinity in other places", _energy(want), np.inf)
    if not finite.all():
        got, want = np.where(finite, got, 0), np.where(finite, want, 0)
    return _of_floats(got, want)


def _of_floats(got: np.ndarray, want: np.ndarray) -> Difference:
    errors, sizes = np.abs(np.subtract(got, want, dtype=np.float64)), np.abs(want)
    largest = max(float(sizes.max(initial=0)), 1e-30)
    small = _probabilities(sizes) if largest >= _PIXELS_FROM else None
    scale: Any = largest if small is None else np.where(small, 1, largest)
    if want.ndim > 1 and want.shape[-1] <= _TABLE_COLUMNS:
        scale = np.minimum(scale, np.maximum(sizes, max(min(largest, 1), largest / 100), dtype=np.float64))
    if small is None:
        noise, signal = [_energy(errors), 0], [_energy(want), 0]
    else:
        noise, signal = ([_energy(x * ~small), _energy(x * small)] for x in (errors, want))
    return Difference(
        float(errors.max(initial=0)), float((errors / scale).max(initial=0)), "", np.array(noise), np.array(signal)
    )


def _probabilities(sizes: np.ndarray) -> np.ndarray | None:
    """Where a tensor holds probabilities beside pixels, as a detector's rows do: each is judged by its own size.

    Along some axis, every slice either stays within 1 or reaches 16. A feature map has slices in between.
    """
    for axis in range(1, sizes.ndim):
        peaks = sizes.max(tuple(other for other in range(sizes.ndim) if other != axis), keepdims=True)
        small = peaks <= 1
        if (peaks[small] > 0).any() and (small | (peaks >= _PIXELS_FROM)).all():
            return small
    return None


def _energy(values: np.ndarray) -> float:
    if values.dtype.kind != "f":
        return values.size
    return float(np.square(values, dtype=np.float64).sum(where=np.isfinite(values)))


def _mismatch(reason: str, signal: float = 1.0, rms: float = 1.0) -> Difference:
    signal = max(signal, 1e-30)
    return Difference(peak=1.0, mismatch=reason, noise=np.array([signal * rms**2, 0]), signal=np.array([signal, 0]))
