"""onnxsim and onnxoptimizer, each held to what the profile asks of it."""

import importlib.util
from collections.abc import Sequence

import onnx
import onnx_ir as ir

from p2o_opt.errors import InputError, VerificationError, nearest
from p2o_opt.graph.model import all_nodes, through_proto
from p2o_opt.graph.plugins import is_plugin
from p2o_opt.graph.query import operands
from p2o_opt.profiles.schema import Onnxsim


def simplify(model: ir.Model, settings: Onnxsim) -> ir.Model:
    """Constant folding and shape arithmetic. onnxsim's fusions stay off: some emit onnxruntime's own operators."""
    if any(map(_is_beyond_onnxsim, all_nodes(model))):
        return model  # it cannot fold these, and says so on stderr
    if not any(_may_fold(node) for node in all_nodes(model)):
        return model  # importing it takes a second
    import onnxsim

    def run(proto: onnx.ModelProto) -> onnx.ModelProto:
        try:
            onnx.checker.check_model(proto, full_check=True)  # onnxsim can die of an invalid model
            limit = f"{settings.fold_limit_kb}KB"
            return onnxsim.simplify(proto, perform_optimization=False, tensor_size_threshold=limit, certify=False)[0]
        except Exception as error:  # from C++, with no common base class
            raise VerificationError(f"onnxsim failed: {' '.join(str(error).split())[:300]}") from error

    return through_proto(model, run)


def _is_beyond_onnxsim(node: ir.Node) -> bool:
    """It runs each node alone, and so cannot take a plugin, a sequence, or a type that numpy lacks, as bfloat16."""
    dtypes = {value.dtype for value in (*operands(node), *node.outputs) if value.dtype}
    is_exotic = any(dtype.numpy().type.__module__ != "numpy" for dtype in dtypes)
    return is_exotic or node.op_type.startswith("Sequence") or is_plugin(node)


def _may_fold(node: ir.Node) -> bool:
    return node.op_type in ("Shape", "Size") or all(value.const_value is not None for value in operands(node))


def is_installed(library: str) -> bool:
    """Neither has a wheel for every platform. Without it, a model keeps a few more nodes."""
    return importlib.util.find_spec(library) is not None


def run_onnxoptimizer(model: ir.Model, passes: Sequence[str]) -> ir.Model:
    import onnxoptimizer

    for name in passes:
        if name not in (known := onnxoptimizer.get_available_passes()):
            raise InputError(f"onnxoptimizer has no pass {name!r}. {nearest(name, known)}")

    def run(proto: onnx.ModelProto) -> onnx.ModelProto:
        try:
            return onnxoptimizer.optimize(proto, list(passes), fixed_point=True)
        except Exception as error:
            raise VerificationError(f"onnxoptimizer failed: {' '.join(str(error).split())[:300]}") from error

    return through_proto(model, run)
