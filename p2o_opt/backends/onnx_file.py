"""An ONNX file, for onnxruntime or for a toolchain that reads one."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from p2o_opt.backends import Artifact
from p2o_opt.data.samples import Feed
from p2o_opt.errors import VerificationError
from p2o_opt.graph.fp16_kernels import needs_fp16_cores
from p2o_opt.graph.model import census, graphs, save
from p2o_opt.graph.plugins import plugins
from p2o_opt.graph.query import argument, constant, rank
from p2o_opt.inference.engines import Engine
from p2o_opt.inference.engines.onnxruntime import OnnxruntimeEngine
from p2o_opt.inference.providers import FULL_WEIGHTS, ProviderError, open_session, require_provider
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.quant.int8.schemes import SCHEMES
from p2o_opt.runtime.releases import INSTALLED
from p2o_opt.runtime.session import LARGE, Session, reason

_INFERRED_BELOW = 100_000_000  # bytes; the checker's inference copies the model, and onnxruntime repeats it anyway


class OnnxFile:
    """`other_hardware` names the target, if that is not a machine like this one."""

    def __init__(self, provider: str, settings: QuantConfig, other_hardware: str = "") -> None:
        try:
            require_provider(provider)
        except ProviderError:
            provider, other_hardware = "cpu", provider
        self.provider, self.other_hardware, self.is_here = provider, other_hardware, not other_hardware
        self.engine = f"onnxruntime {INSTALLED}" + ("" if provider == "cpu" else f" with {provider}")
        self._fuses_qdq = SCHEMES[settings.coverage].for_cpu_kernels or provider != "cpu"

    def compile(self, model: ir.Model, path: Path) -> Artifact:
        model.metadata_props.pop(FULL_WEIGHTS, None)
        if _has_full_weights(model):
            model.metadata_props[FULL_WEIGHTS] = "true"
        *companions, _ = save(model, path)
        try:
            if not plugins(model):  # which the checker does not know
                onnx.checker.check_model(path, full_check=path.stat().st_size < _INFERRED_BELOW)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise VerificationError(reason(error)) from error
        simulation = ""
        if needs_fp16_cores(model):
            simulation = "a simulation of ARM's fp16 kernels"
        elif self.other_hardware or not self._fuses_qdq:
            kernels = "this CPU's kernels" if self._fuses_qdq else "Q and DQ as written"
            simulation = f"a simulation of {self.other_hardware or 'the target'}: {self.engine} with {kernels}"
        return Artifact(path, tuple(companions), simulation)

    def open(self, artifact: Artifact, threads: int = 0) -> Engine:
        if artifact.simulation or artifact.size > LARGE:
            return Session(artifact.path, exact=not self._fuses_qdq, threads=threads)
        with _failures():
            session = open_session(artifact.path, self.provider, threads=threads)
        return _Checked(session)


def _has_full_weights(model: ir.Model) -> bool:
    """Whether two products of an integer kernel may add up to more than 16 bits hold."""
    if not census(model).keys() & {"QuantizeLinear", "DynamicQuantizeLinear"}:
        return False
    values = (value for graph in graphs(model.graph) for value in graph.initializers.values())
    weights = (value for value in values if value.dtype == ir.DataType.INT8 and (rank(value) or 0) > 1)
    return any(_overflows(np.asarray(constant(each)), user) for each in weights for user in each.consumers())


def _overflows(weight: np.ndarray, user: ir.Node) -> bool:
    if user.op_type == "DequantizeLinear":
        return any(_overflows(weight, each) for each in user.outputs[0].consumers())
    is_conv = user.op_type in ("Conv", "QLinearConv", "ConvInteger")
    is_depthwise = is_conv and weight.shape[1] == 1 and argument(user, "group", 1) == len(weight) > 1
    if is_depthwise or user.op_type in ("Cast", "Gather", "ConvTranspose"):  # none of these adds in 16 bits
        return False
    rows = weight if is_conv or argument(user, "transB", 0) else np.moveaxis(weight, -1, 0)
    ordered = np.sort(rows.reshape(len(rows), -1), kind="stable")
    return bool(max(ordered[:, -2:].sum(1).max(), -ordered[:, :2].sum(1).min()) > 128)


class _Checked(OnnxruntimeEngine):
    def run(self, feed: Feed) -> dict[str, np.ndarray]:
        with _failures():
            return super().run(feed)


@contextlib.contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # onnxruntime's errors share no base class
        raise VerificationError(f"onnxruntime fails on it: {reason(error)}") from error
