"""Watching a model's tensors over the calibration samples, one sample at a time."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.graph.model import named_values
from p2o_opt.quant.grid import Histogram
from p2o_opt.runtime.session import Session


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


def calibrate(model: ir.Model, samples: Sequence[Sample], progress: Callable[[int, int], None]) -> dict[str, Histogram]:
    floats = ir.TensorType(ir.DataType.FLOAT)
    seen = {name: Histogram() for name, value in named_values(model).items() if value.type == floats}
    for name, tensor in watch(model, list(seen), samples, progress) if seen else ():
        seen[name].add(tensor)
    return seen
