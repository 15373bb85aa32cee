"""A model in onnxruntime's CPU provider, with failures turned into ours."""

import gc
import mmap
import os
import re
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from p2o_opt.data.samples import Feed
from p2o_opt.errors import VerificationError
from p2o_opt.files import unload_mapped
from p2o_opt.graph.fp16_kernels import FUSED_CONV, simulated
from p2o_opt.graph.load import load_onnx
from p2o_opt.graph.model import named_values, save
from p2o_opt.inference.providers import BytesPath
from p2o_opt.runtime.half_engines import with_half_rounding

LARGE = 200_000_000  # bytes of weights, from which a model is not worth copying in memory
_COPYING = ("ConvAddFusion", "ConvBNFusion", "ConvMulFusion", "MatMul_BatchNormalization_Fusion", "NchwcTransformer")


class Session:
    """`taps` are tensors of the main graph to return in place of its outputs.

    `literal` runs the graph as written, with none of onnxruntime's own rewrites; `exact` only keeps it from fusing
    Q and DQ into integer kernels. A `timed` session runs as a user's would. Any other spares memory, so a large model
    goes without the rewrites that copy its weights.
    """

    def __init__(
        self,
        model: ir.Model | Path,
        *,
        taps: Sequence[str] | None = None,
        literal: bool = False,
        exact: bool = False,
        timed: bool = False,
        threads: int = 0,
    ) -> None:
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = threads or min(os.cpu_count() or 1, 8)
        options.enable_cpu_mem_arena = options.enable_mem_pattern = timed
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.disable_quant_qdq", str(int(exact)))
        options.add_session_config_entry("session.x64quantprecision", str(int(not timed)))  # AVX2 would saturate
        if literal:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._folder = tempfile.TemporaryDirectory(prefix="p2o-opt-", ignore_cleanup_errors=True)
        path = _runnable(model, taps, Path(self._folder.name))
        files = [file for file in path.parent.iterdir() if file.name.startswith(path.name)]
        lean = not timed and any(file.stat().st_size > LARGE for file in files)
        if lean:
            options.add_session_config_entry("session.disable_prepacking", "1")
            unload_mapped()
            gc.collect()  # graphs have cycles, so discarded ones keep their weights until now
        try:
            self._session = ort.InferenceSession(
                BytesPath(path), options, ["CPUExecutionProvider"], disabled_optimizers=_COPYING if lean else None
            )
        except Exception as error:  # onnxruntime's errors share no base class
            raise VerificationError(f"onnxruntime cannot load it: {reason(error)}") from error
        self.names = [output.name for output in self._session.get_outputs()]

    def __del__(self) -> None:
        self._session = None  # it may have the folder's files open
        self._folder.cleanup()

    def run(self, feed: Feed, timeout: float | None = None) -> dict[str, np.ndarray]:
        """`timeout` ends a loop that synthetic inputs never satisfy."""
        options = ort.RunOptions()
        options.log_severity_level = 4
        timer = threading.Timer(timeout, setattr, (options, "terminate", True)) if timeout else None
        try:
            if timer:
                timer.start()
            outputs = zip(self.names, self._session.run(None, feed, options), strict=True)
            # For an output that is an input, onnxruntime 1.23 returns a view that does not keep the feed alive.
            return {name: feed.get(name, output) for name, output in outputs}
        except Exception as error:
            raise VerificationError(f"onnxruntime cannot run it: {reason(error)}") from error
        finally:
            if timer:
                timer.cancel()


def _runnable(model: ir.Model | Path, taps: Sequence[str] | None, folder: Path) -> Path:
    """A model for float16 arithmetic on ARM runs as the standard graph that simulates it, on any CPU."""
    if isinstance(model, Path):
        if model.suffix == ".ort" or not model.stat().st_size or not _mentions(model, FUSED_CONV):
            return model
        model = load_onnx(model)
    return _written(simulated(with_half_rounding(model)), taps, folder)


def _mentions(path: Path, word: str) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.find(word.encode()) >= 0


def _written(model: ir.Model, taps: Sequence[str] | None, folder: Path) -> Path:
    outputs = list(model.graph.outputs)
    try:
        if taps is not None:
            values = named_values(model)
            model.graph.outputs.clear()
            model.graph.outputs.extend(values[name] for name in taps)
        return save(model, folder / "model.onnx", external_above=LARGE)[-1]
    finally:
        model.graph.outputs.clear()
        model.graph.outputs.extend(outputs)


def reason(error: Exception) -> str:
    """onnxruntime's message, less its status codes and C++ signatures."""
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed:", "", " ".join(str(error).split()))
    return re.sub(r"/\S+\.(cc|h):\d+ .*?\)( const)?( \[with .*?\])? ", "", text)[:400].rstrip(". ")
