"""The last check, on the file as it was written."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from p2o_opt.data.samples import Feed
from p2o_opt.errors import VerificationError
from p2o_opt.runtime.session import Session

_INFERRED_BELOW = 100_000_000  # bytes; the checker's inference copies the model, and onnxruntime repeats it anyway


def check_file(path: Path, feeds: Sequence[Feed]) -> None:
    """It must be valid ONNX, load and run."""
    try:
        onnx.checker.check_model(path, full_check=path.stat().st_size < _INFERRED_BELOW)
        session = Session(path)
        for feed in feeds[:1]:
            session.run(feed)
    except (VerificationError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        reason = " ".join(str(error).split())[:400]
        raise VerificationError(f"The exported file fails verification: {reason}. Try --profile none.") from error
