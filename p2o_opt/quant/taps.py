"""A model's inner tensors, for one sample at a time."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.graph.model import weight_bytes
from p2o_opt.runtime.session import Session

_SPARING_ABOVE = 100_000_000  # bytes of weights


def tapped(
    model: ir.Model, names: Sequence[str], samples: Sequence[Sample], progress: Callable[[int, int], None]
) -> Iterator[dict[str, np.ndarray]]:
    """Each sample's are emptied when the next are asked for."""
    session = Session(model, taps=names, timed=weight_bytes(model) < _SPARING_ABOVE)  # then it reuses its memory
    for done, sample in enumerate(samples):
        progress(done, len(samples))
        try:
            tensors = session.run(sample())
        except VerificationError as error:
            raise InputError(f"The model does not take the sample {sample}: {error}. Check its size.") from error
        yield tensors
        tensors.clear()
