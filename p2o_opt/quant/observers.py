"""Calibration: observing a model's tensors over the samples, one sample at a time."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.graph.model import weight_bytes
from p2o_opt.quant.int8.qparams import EVERYTHING, Range
from p2o_opt.runtime.session import Session

_DROPPED_BITS = 18  # of a float32; that leaves 32 bins to each power of two
_MOMENT_POSITIONS = 500  # of one channel in one sample
_SPARING_ABOVE = 100_000_000  # bytes of weights


class Observer(Protocol):
    def add(self, values: np.ndarray) -> None: ...


class ChannelObserver:
    """The bounds and moments of each channel. Values beyond `useful` count as its ends."""

    def __init__(self, channels: int, useful: Range = EVERYTHING, axis: int = 1) -> None:
        self.useful, self.axis = useful, axis
        self.low, self.high = np.zeros(channels), np.zeros(channels)
        self.positions = 0  # in the largest sample
        self._sums, self._count = np.zeros((2, channels)), 0

    def add(self, values: np.ndarray) -> None:
        if not values.size:
            return
        planes = values.reshape(math.prod(values.shape[: self.axis]), len(self.low), -1)
        self.positions = max(self.positions, len(planes) * planes.shape[2])
        self.low = np.minimum(self.low, planes.min((0, 2))).clip(*self.useful)
        self.high = np.maximum(self.high, planes.max((0, 2))).clip(*self.useful)
        some = planes[..., :: _stride(planes.shape[2], _MOMENT_POSITIONS)].clip(*self.useful).astype(np.float64)
        self._sums += some.sum((0, 2)), np.einsum("ncp,ncp->c", some, some)
        self._count += len(some) * some.shape[2]

    @property
    def energy(self) -> np.ndarray:
        return self._sums[1] / max(self._count, 1)

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self.energy - np.square(self._sums[0] / max(self._count, 1)), 0)


class HistogramObserver:
    """Counts on a logarithmic scale, so that one pass will do and memory does not grow.

    Of each sample it counts about `counted` values. For a feature map, `weights` says how much an error in each
    channel matters, and `floors` below which value each is all the same to its consumers.
    """

    def __init__(
        self, counted: int = 400_000, weights: np.ndarray | None = None, floors: np.ndarray | None = None
    ) -> None:
        self.counted, self.weights, self.floors = counted, weights, floors
        self.counts = np.zeros(1 << (32 - _DROPPED_BITS))
        self.low, self.high = 0.0, 0.0
        self.elements = 0  # in the largest sample

    def add(self, values: np.ndarray) -> None:
        self.elements = max(self.elements, values.size)
        if not values.size:
            return
        weights = np.ones(1) if self.weights is None else self.weights
        planes = values.reshape(1 if self.weights is None else len(values), len(weights), -1)
        stride = _stride(planes.shape[2], max(self.counted * planes.shape[2] // values.size, 1))
        self._count(planes[..., ::stride], stride * weights)
        if stride > 1:  # the extremes stand for themselves alone
            self._count(np.stack([planes.min(2), planes.max(2)], axis=2), weights)

    def _count(self, planes: np.ndarray, weights: np.ndarray) -> None:
        if self.floors is not None:
            planes = np.maximum(planes, self.floors[:, None], dtype=np.float32)
        values, counts = planes.ravel(), np.broadcast_to(weights[:, None], planes.shape).ravel()
        if not (finite := np.isfinite(values)).all():  # such as an attention mask
            values, counts = values[finite], counts[finite]
        self.low, self.high = float(values.min(initial=self.low)), float(values.max(initial=self.high))
        self.counts += np.bincount(values.view(np.uint32) >> _DROPPED_BITS, counts, len(self.counts))

    def best_range(self, levels: int, useful: Range = EVERYTHING, symmetric: bool = False) -> Range:
        """The range with the least squared error from clipping and rounding. Values beyond `useful` are alike."""
        bins = np.flatnonzero(self.counts).astype(np.uint32)
        low, high = max(self.low, useful[0]), min(self.high, useful[1])
        values = ((bins << _DROPPED_BITS) | (1 << (_DROPPED_BITS - 1))).view(np.float32).astype(np.float64)
        inside = (values > useful[0]) & (values < useful[1]) & (np.abs(values) > 1e-30)
        values, counts, shares = values.clip(low, high), self.counts[bins], np.geomspace(1, 0.02, 80)
        below = np.square(np.minimum(values - low * shares[:, None], 0)) @ counts
        above = np.square(np.maximum(values - high * shares[:, None], 0)) @ counts
        bottoms, tops = low * shares[:, None], high * shares
        scales = (2 * np.maximum(tops, -bottoms) if symmetric else tops - bottoms) / levels
        errors = below[:, None] + above + counts[inside].sum() * np.square(scales) / 12
        i, j = np.unravel_index(errors.argmin(), errors.shape)
        return float(low * shares[i]), float(high * shares[j])


def _stride(size: int, wanted: int) -> int:
    """It shares no factor with the size, so it favours no channel and no column."""
    stride = max(size // wanted, 1)
    while math.gcd(stride, size) > 1:
        stride += 1
    return stride


def watch(
    model: ir.Model, names: Sequence[str], samples: Sequence[Sample], progress: Callable[[int, int], None]
) -> Iterator[tuple[str, np.ndarray]]:
    session = Session(model, taps=names, timed=weight_bytes(model) < _SPARING_ABOVE)  # then it reuses its memory
    for done, sample in enumerate(samples):
        progress(done, len(samples))
        try:
            tensors = session.run(sample())
        except VerificationError as error:
            raise InputError(f"The model does not take the sample {sample}: {error}. Check its size.") from error
        while tensors:
            yield tensors.popitem()


def observe(
    model: ir.Model,
    observers: Iterable[tuple[str, Observer]],
    samples: Sequence[Sample],
    progress: Callable[[int, int], None],
) -> None:
    """Show each observer the named tensor of each sample, in order."""
    by_name = defaultdict(list)
    for name, observer in observers:
        by_name[name].append(observer)
    if by_name and samples:
        for name, tensor in watch(model, list(by_name), samples, progress):
            for observer in by_name[name]:
                observer.add(tensor)
