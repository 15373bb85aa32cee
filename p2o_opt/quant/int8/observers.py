"""Calibration: observing a model's tensors over the samples, one sample at a time."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

import numpy as np
import onnx_ir as ir
from threadpoolctl import threadpool_limits

from p2o_opt.data.samples import Sample
from p2o_opt.quant.int8.algorithms.fisher import gradients, needed_tensors
from p2o_opt.quant.int8.gated import spell_out
from p2o_opt.quant.int8.qparams import EVERYTHING, Range
from p2o_opt.quant.taps import tapped

_DROPPED_BITS = 18  # of a float32; that leaves 32 bins to each power of two
_BINS = 1 << (32 - _DROPPED_BITS)
_CENTRES = ((np.arange(_BINS, dtype=np.uint32) << _DROPPED_BITS) | (1 << (_DROPPED_BITS - 1))).view(np.float32)
_MOMENT_POSITIONS = 500  # of one channel in one sample
_TYPICAL = 0.75  # the quantile of the samples' Fisher information, above which one counts no more
_EVEN_SHARE = 0.05  # of the weight goes to all values alike, as a gradient says nothing of large changes
# Errors that are alike add up before they are squared. These say how far that holds:
_ALIKE_IN_A_CHANNEL = 0.01  # for rounding, since a picture has flat parts
_ALIKE_IN_A_BIN = 0.5
_ALIKE_IN_CLIPPING = 1


class Observer(Protocol):
    def add(self, values: np.ndarray, gradient: np.ndarray | None = None) -> None: ...


class ChannelObserver:
    """The bounds and moments of each channel. Values beyond `useful` count as its ends."""

    def __init__(self, channels: int, useful: Range = EVERYTHING, axis: int = 1) -> None:
        self.useful, self.axis = useful, axis
        self.low, self.high = np.zeros(channels), np.zeros(channels)
        self.positions = 0  # in the largest sample
        self._fishers: list[np.ndarray] = []  # of each sample
        self._sums, self._count = np.zeros((2, channels)), 0

    def add(self, values: np.ndarray, gradient: np.ndarray | None = None) -> None:
        if not values.size:
            return
        planes = values.reshape(math.prod(values.shape[: self.axis]), len(self.low), -1)
        self.positions = max(self.positions, len(planes) * planes.shape[2])
        self.low = np.minimum(self.low, planes.min((0, 2))).clip(*self.useful)
        self.high = np.maximum(self.high, planes.max((0, 2))).clip(*self.useful)
        some = planes[..., :: _stride(planes.shape[2], _MOMENT_POSITIONS)].clip(*self.useful).astype(np.float64)
        self._sums += some.sum((0, 2)), np.einsum("ncp,ncp->c", some, some)
        self._count += len(some) * some.shape[2]
        if gradient is not None:
            slopes = gradient.reshape(planes.shape)
            alike = _ALIKE_IN_A_CHANNEL * np.square(slopes.sum(2)).sum(0)
            self._fishers.append(np.einsum("ncp,ncp->c", slopes, slopes) + alike)

    @property
    def sensitivity(self) -> np.ndarray:
        """The squared relative error of the model's results, for each unit of variance that is added to a channel."""
        fishers = np.array(self._fishers, np.float64).reshape(-1, len(self.low))
        return _votes(fishers) @ fishers / max(len(fishers), 1)

    @property
    def energy(self) -> np.ndarray:
        return self._sums[1] / max(self._count, 1)

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self.energy - np.square(self._sums[0] / max(self._count, 1)), 0)


class HistogramObserver:
    """Counts on a logarithmic scale, so that one pass will do. Of each sample it counts about `counted` values."""

    def __init__(self, counted: int = 400_000) -> None:
        self.counted, self.low, self.high = counted, 0.0, 0.0
        self.elements = 0  # in the largest sample
        self._counts = np.zeros(_BINS)
        self._gradients: list[tuple[np.ndarray, ...]] = []  # of each sample: bins, and their sums and sums of squares

    def add(self, values: np.ndarray, gradient: np.ndarray | None = None) -> None:
        self.elements, flat = max(self.elements, values.size), values.ravel()
        if not flat.size:
            return
        some, ends = flat[:: (stride := _stride(flat.size, self.counted))], np.array([flat.min(), flat.max()])
        self._counts += stride * np.bincount(_bins(some), minlength=_BINS) + np.bincount(_bins(ends), minlength=_BINS)
        finite = ends if np.isfinite(ends).all() else some[np.isfinite(some)]
        self.low, self.high = float(finite.min(initial=self.low)), float(finite.max(initial=self.high))
        if gradient is not None:
            squares = np.square(gradient.ravel())
            telling = np.flatnonzero(squares > squares.mean())
            bins = _bins(flat[telling])
            pulls, fisher = np.bincount(bins, gradient.ravel()[telling]), np.bincount(bins, squares[telling])
            used = np.flatnonzero(fisher)
            self._gradients.append((used, pulls[used], fisher[used]))

    def best_range(self, levels: int, useful: Range = EVERYTHING, symmetric: bool = False) -> tuple[Range, float]:
        """The range whose clipping and rounding harm the results least. Values beyond `useful` are alike.

        With it comes the squared relative error of the results from the rounding, which is 0 without gradients.
        """
        pulls, fishers = np.zeros((2, len(self._gradients), _BINS))
        for row, (used, *sums) in enumerate(self._gradients):
            pulls[row, used], fishers[row, used] = sums
        bins = np.flatnonzero((self._counts + fishers.sum(0) > 0) & np.isfinite(_CENTRES))
        votes = _votes(fishers)
        pulls, fisher = np.sqrt(votes)[:, None] * pulls[:, bins], votes @ fishers[:, bins]
        low, high = max(self.low, useful[0]), min(self.high, useful[1])
        values, counts = _CENTRES[bins].astype(np.float64), self._counts[bins]
        is_rounded = (values > useful[0]) & (values < useful[1]) & (np.abs(values) > 1e-30)
        weights = fisher + counts * _EVEN_SHARE * (fisher.sum() or 1) / max(counts[is_rounded].sum(), 1)

        def clipping(moves: np.ndarray) -> np.ndarray:
            return np.square(moves) @ weights + _ALIKE_IN_CLIPPING * np.square(moves @ pulls.T).sum(1)

        values, shares = values.clip(low, high), np.geomspace(1, 0.02, 80)
        bottoms, tops = low * shares[:, None], high * shares
        below, above = clipping(np.minimum(values - bottoms, 0)), clipping(np.maximum(values - tops[:, None], 0))
        scales = (2 * np.maximum(tops, -bottoms) if symmetric else tops - bottoms) / levels
        rounding = (weights + _ALIKE_IN_A_BIN * np.square(pulls).sum(0))[is_rounded].sum() * np.square(scales) / 12
        i, j = np.unravel_index((below[:, None] + above + rounding).argmin(), rounding.shape)
        return (float(bottoms[i, 0]), float(tops[j])), float(rounding[i, j] / len(pulls)) if fisher.any() else 0


def _votes(fishers: np.ndarray) -> np.ndarray:
    """A weight for each sample's row. One on a tie has a thousand times the others', and would decide alone."""
    totals = fishers.sum(1)
    return np.minimum(np.quantile(totals[totals > 0], _TYPICAL) / (totals + 1e-300), 1) if totals.any() else totals


def _bins(values: np.ndarray) -> np.ndarray:
    return (values.view(np.uint32) >> _DROPPED_BITS).astype(np.intp)


def _stride(size: int, wanted: int) -> int:
    """It shares no factor with the size, so it favours no channel and no column."""
    stride = max(size // wanted, 1)
    while math.gcd(stride, size) > 1:
        stride += 1
    return stride


@threadpool_limits.wrap(1, user_api="blas")  # its threads would only compete with onnxruntime's
def observe(
    model: ir.Model,
    observers: Iterable[tuple[str, Observer]],
    samples: Sequence[Sample],
    progress: Callable[[int, int], None],
    with_gradients: int = 0,
) -> None:
    """Show each observer the named tensor of each sample, in order. The first few samples come with gradients."""
    by_name = defaultdict(list)
    for name, observer in observers:
        by_name[name].append(observer)
    if not (by_name and samples):
        return
    names = list(dict.fromkeys([*by_name, *(needed_tensors(model.graph) if with_gradients else ())]))
    for index, tensors in enumerate(tapped(spell_out(model.clone()), names, samples, progress)):
        left = dict(by_name)
        with np.errstate(all="ignore"):  # an attention mask may be infinite
            for name, gradient in gradients(model.graph, tensors, index) if index < with_gradients else ():
                for observer in left.pop(name) if name in left and np.isfinite(np.vdot(gradient, gradient)) else ():
                    observer.add(tensors[name], gradient)
            for name, others in left.items():
                for observer in others:
                    observer.add(tensors[name])
