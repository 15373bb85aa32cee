"""The oldest onnxruntime that runs a model. The tables are read off the CPU provider of releases 1.16 to 1.32."""

import contextlib
from importlib import metadata

import onnx_ir as ir
import onnxruntime as ort

from p2o_opt import __version__
from p2o_opt.graph.model import all_nodes, opset_of
from p2o_opt.graph.query import operands

_OLDEST, _THIS = 16, int(ort.__version__.split(".")[1])  # a release is its N in 1.N
_BY_OPSET = {19: 16, 20: 17, 21: 18, 22: 21, 23: 23, 24: 24, 25: 24, 26: 25, 27: 32, 28: 32}
_NARROW = "int8 int16 uint8 uint16 uint32 uint64"
_LATE_KERNELS = [
    (18, "Gelu", "float32 float16"),
    (19, "Trilu", "bool"),
    (20, "ArgMax ReduceMean", "int64"),
    (20, "ArgMin", "int64 int8 uint8"),
    (20, "ReduceL1 ReduceL2 ReduceLogSum ReduceProd", "float64"),
    (21, "Add Sub Mul Div Equal Greater GreaterOrEqual Less LessOrEqual", _NARROW),
    (21, "Neg", "int16"),
    (21, "DepthToSpace", "uint8"),
    (23, "SplitToSequence", "bool"),
    (24, "Max Min", "int8 uint8"),
    (24, "ConvInteger", "int8"),
    (25, "DeformConv", "float16 float32 float64"),
    (26, "TopK", "int8 int16 uint8"),
    (28, "DepthToSpace", "int8"),
    (28, "SpaceToDepth", "int8 uint8"),
    (29, "Cos", "float64"),
    (29, "Trilu", "int32"),
    (31, "Where", "int8 uint32"),
    (32, "BitShift", "uint16"),
]
_BY_KERNEL = {(op, kind): n for n, ops, kinds in _LATE_KERNELS for op in ops.split() for kind in kinds.split()}
_TYPED_BY_SECOND = ("Where", "ConvInteger")
_MAY_BE_EMPTY = ("NonMaxSuppression", "NonZero", "Compress")
_OLD_TYPES = {"bool", "float16", "float32", "float64", "int32", "int64", "object", *_NARROW.split()}
_OLD_EXTENSIONS = {
    *("FusedConv", "FusedGemm", "FusedMatMul", "Gelu", "QuickGelu", "DynamicQuantizeMatMul", "MatMulIntegerToFloat"),
    *("QGemm", "QLinearAdd", "QLinearAveragePool", "QLinearConcat", "QLinearGlobalAveragePool", "QLinearLeakyRelu"),
    *("QLinearMul", "QLinearSigmoid", "QLinearSoftmax", "QLinearWhere"),
}
THIS = f"1.{_THIS}"


def tool_versions() -> dict[str, str]:
    versions = {"p2o-opt": __version__, "onnxruntime": ort.__version__}
    for name in ("numpy", "onnx", "onnx-ir", "onnxoptimizer", "onnxsim"):
        with contextlib.suppress(metadata.PackageNotFoundError):  # onnxoptimizer has no wheel for some machines
            versions[name] = metadata.version(name)
    return versions


def oldest_release(model: ir.Model) -> tuple[str, str]:
    """The release, and what in the model rules out older ones. What the tables lack needs the installed release."""
    opset = opset_of(model)
    needs = [(_OLDEST, ""), (_BY_OPSET.get(max(opset, 19), _THIS), f"opset {opset} (--opset chooses another)")]
    nodes = list(all_nodes(model))
    drops_axis = any(n.op_type.startswith("Reduce") and not n.attributes.get_int("keepdims", 1) for n in nodes)
    if drops_axis and any(node.op_type in _MAY_BE_EMPTY for node in nodes):
        needs.append((17, "a reduction over what may be empty, such as the boxes that NMS keeps"))
    release, cause = max([*needs, *map(_need, nodes)], key=lambda need: need[0])
    return f"1.{release}", cause


def _need(node: ir.Node) -> tuple[int, str]:
    if node.op_type == "FusedConv" and node.attributes.get_string("activation") == "HardSwish":
        return 30, "FusedConv with HardSwish (--disable fused_hard_swish avoids it)"
    if node.domain:
        old = node.domain == "com.microsoft" and node.op_type in _OLD_EXTENSIONS
        return _OLDEST if old else _THIS, f"{node.domain}.{node.op_type}"
    kinds = ["" if value.dtype is None else value.dtype.numpy().name for value in [*operands(node), *node.outputs]]
    if rare := sorted(set(filter(None, kinds)) - _OLD_TYPES):
        return _THIS, f"{node.op_type} on {rare[0]}"
    kind = kinds[node.op_type in _TYPED_BY_SECOND]
    return _BY_KERNEL.get((node.op_type, kind), _OLDEST), f"{node.op_type} on {kind}"
