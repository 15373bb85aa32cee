"""Reductions over axes, and the norms that are made of them."""

import math
from collections.abc import Sequence

from onnx_ir import Value

from p2o_opt.exporter.context import Context, Ints
from p2o_opt.exporter.ops.numeric import chosen_type, is_float
from p2o_opt.exporter.registry import legacy, lowers

_ONNX = {
    "max": "ReduceMax",
    "amax": "ReduceMax",
    "min": "ReduceMin",
    "amin": "ReduceMin",
    "prod": "ReduceProd",
    "frobenius_norm": "ReduceL2",
}

for _name in ("sum", "mean", "max", "min", "prod", "all", "any", "amax", "amin"):
    legacy(f"reduce_{_name}", "X @dim", to=_name, rename={"out_dtype": "dtype"}, dim=[0])
legacy("frobenius_norm", "X @dim", dim=[0])
legacy("mean", to="mean")
legacy("logsumexp p_norm squared_l2_norm l1_norm clip_by_norm")
legacy("arg_max", "X @axis", to="argmax", axis=0)
legacy("arg_min", "X @axis", to="argmin", axis=0)
legacy("norm", outputs="Out Norm")
legacy("var std", "x", "out")
legacy("nansum", "x AxisTensor|AxisTensorList*|@axis", "out")
legacy("dist cos_sim", "X Y")

Axes = Value | Sequence[int] | None  # none stands for all


def _axes(g: Context, operand: Ints | None) -> Axes:
    """The operator's axes, from its operand or its attribute."""
    if g.op.attrs.get("reduce_all"):
        return None
    if operand is None:
        axis = g.op.attrs.get("axis", [])
        return axis if isinstance(axis, list) else [axis]
    known = g.ints(operand)
    return g.vector(operand) if known is None else known


def _keeps(g: Context) -> bool:
    return bool(g.op.attrs.get("keepdim", g.op.attrs.get("keep_dim", False)))


def reduce(g: Context, op_type: str, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    if g.rank(x) == 0:
        return g.emit(op_type, g.Reshape(x, [1]), keepdims=0)
    if not isinstance(axes, Value):
        axes = sorted({g.axis(x, axis) for axis in axes or ()}) or None
    return g.emit(op_type, x, axes=axes, keepdims=keep)


def truth(g: Context, x: Value, axes: Axes = None, keep: bool = False, *, every: bool) -> Value:
    """Whether every element is true, or any. A count is right for no elements too."""
    x = g.cast(x, "bool")
    is_any = g.Greater(reduce(g, "ReduceSum", g.cast(g.Not(x) if every else x, "float32"), axes, keep), 0)
    return g.Not(is_any) if every else is_any


@lowers(*_ONNX)
def plain(g: Context, x: Value, axis: Ints | None) -> Value:
    return reduce(g, _ONNX[g.op.type], x, _axes(g, axis), _keeps(g))


@lowers("sum", "nansum")
def sum_(g: Context, x: Value, axis: Ints | None, *, dtype: str | None = None) -> Value:
    """Without `dtype`, Paddle's versions differ in which narrow types become int64. The declared type tells."""
    if g.op.type == "nansum" and is_float(x):
        x = g.Where(g.IsNaN(x), 0, x)
    x = g.cast(x, chosen_type(dtype, x if is_float(x) else g.declared().dtype or x))
    return reduce(g, "ReduceSum", x, _axes(g, axis), _keeps(g))


@lowers("mean", "mean_all")
def mean(g: Context, x: Value, axis: Ints | None) -> Value:
    real = x if is_float(x) else g.cast(x, "float64")
    return g.cast(reduce(g, "ReduceMean", real, _axes(g, axis), _keeps(g)), x)


@lowers("all", "any")
def all_or_any(g: Context, x: Value, axis: Ints | None) -> Value:
    return truth(g, x, _axes(g, axis), _keeps(g), every=g.op.type == "all")


@lowers("logsumexp")
def logsumexp(g: Context, x: Value) -> Value:
    """Not ReduceLogSumExp, which in onnxruntime underflows where the first element is -inf."""
    axes, keep = _axes(g, None), _keeps(g)
    total = reduce(g, "ReduceSum", g.Exp(g.Sub(x, reduce(g, "ReduceMax", x, axes, keep=True))), axes, keep)
    return g.Add(g.Log(total), reduce(g, "ReduceMax", x, axes, keep))


@lowers("var", "std")
def spread(g: Context, x: Value, *, axis: Sequence[int] = (), keepdim: bool = False, correction: float = 1.0) -> Value:
    centred = g.Sub(x, reduce(g, "ReduceMean", x, axis, keep=True))
    count = g.ReduceProd(g.shape(x, axis), keepdims=0) if axis and g.rank(x) else g.Size(x)
    freedom = g.Relu(g.Sub(g.cast(count, x), correction))
    variance = g.Div(reduce(g, "ReduceSum", g.Mul(centred, centred), axis, keepdim), freedom)
    return g.Sqrt(variance) if g.op.type == "std" else variance


@lowers("argmax", "argmin")
def extreme_index(
    g: Context, x: Value, axis: Value, *, keepdims: bool = False, flatten: bool = False, dtype: str | None = None
) -> Value:
    op_type = "ArgMax" if g.op.type == "argmax" else "ArgMin"
    if flatten or g.rank(x) == 0:
        index = g.emit(op_type, g.Reshape(x, [-1]), axis=0, keepdims=0)
        index = g.Reshape(index, [1] * g.rank(x)) if keepdims else index
    else:
        index = g.emit(op_type, x, axis=g.axis(x, axis), keepdims=keepdims)
    return g.cast(index, chosen_type(dtype, "int64"))


def _norm(g: Context, x: Value, order: float, axes: Axes = None, keep: bool = False) -> Value:
    if order in (1, 2):
        return reduce(g, f"ReduceL{order:.0f}", x, axes, keep)
    if order == 0:
        return reduce(g, "ReduceSum", g.cast(g.cast(x, "bool"), x), axes, keep)
    if math.isinf(order):
        return reduce(g, "ReduceMax" if order > 0 else "ReduceMin", g.Abs(x), axes, keep)
    return g.Pow(reduce(g, "ReduceSum", g.Pow(g.Abs(x), g.const(order, x)), axes, keep), g.const(1 / order, x))


@lowers("p_norm")
def p_norm(
    g: Context, x: Value, *, porder: float = 2.0, axis: int = -1, keepdim: bool = False, asvector: bool = False
) -> Value:
    return _norm(g, x, porder, None if asvector else [axis], keepdim)


@lowers("dist")
def dist(g: Context, x: Value, y: Value, *, p: float = 2.0) -> Value:
    return _norm(g, g.Sub(x, y), p)


@lowers("l1_norm")
def l1_norm(g: Context, x: Value) -> Value:
    return _norm(g, x, 1)


@lowers("squared_l2_norm")
def squared_l2_norm(g: Context, x: Value) -> Value:
    return reduce(g, "ReduceSumSquare", x)


@lowers("norm")
def norm(g: Context, x: Value, *, axis: int = 1, epsilon: float = 1e-10) -> tuple[Value, Value]:
    length = g.Sqrt(g.Add(reduce(g, "ReduceSum", g.Mul(x, x), [axis], keep=True), epsilon))
    return g.Div(x, length), length


@lowers("clip_by_norm")
def clip_by_norm(g: Context, x: Value, *, max_norm: float) -> Value:
    return g.Mul(x, g.Div(max_norm, g.Max(_norm(g, x, 2), max_norm)))


@lowers("cos_sim")
def cos_sim(g: Context, x: Value, y: Value) -> Value:
    x, y = g.Flatten(x, axis=1), g.Flatten(y, axis=1)
    lengths = g.Mul(_norm(g, x, 2, [1], keep=True), _norm(g, y, 2, [1], keep=True))
    return g.Div(reduce(g, "ReduceSum", g.Mul(x, y), [1], keep=True), lengths)
