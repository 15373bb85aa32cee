"""Calibration: observing a model's tensors over the samples, one sample at a time."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.graph.model import named_values
from p2o_opt.quant.qparams import EVERYTHING, Range
from p2o_opt.runtime.session import Session

_DROPPED_BITS = 18  # of a float32; that leaves 32 bins to each power of two
_MOST_COUNTED = 400_000  # values of one tensor in one sample


class HistogramObserver:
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


def watch(
    model: ir.Model, names: Sequence[str], samples: Sequence[Sample], progress: Callable[[int, int], None]
) -> Iterator[tuple[str, np.ndarray]]:
    session = Session(model, taps=names)
    for done, sample in enumerate(samples):
        progress(done, len(samples))
        try:
            tensors = session.run(sample())
        except VerificationError as error:
            raise InputError(f"The model does not take the sample {sample}: {error}. Check its size.") from error
        while tensors:
            yield tensors.popitem()


def calibrate(
    model: ir.Model, samples: Sequence[Sample], progress: Callable[[int, int], None]
) -> dict[str, HistogramObserver]:
    floats = ir.TensorType(ir.DataType.FLOAT)
    seen = {name: HistogramObserver() for name, value in named_values(model).items() if value.type == floats}
    for name, tensor in watch(model, list(seen), samples, progress) if seen else ():
        seen[name].add(tensor)
    return seen
