"""Running sums, products and extremes along an axis."""

import math

from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.numeric import broadcast_indices, is_float
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.builder import Builder, data_type
from p2o_opt.graph.decompose.series import running

legacy("cumsum", "X @axis", axis=-1)
legacy("cumprod logcumsumexp")
legacy("cummax cummin", "x", "out indices")


def _line(g: Context, x: Value, axis: int, flatten: bool = False) -> tuple[Value, int]:
    return (g.Reshape(x, [-1]), 0) if flatten or g.rank(x) == 0 else (x, g.axis(x, axis))


def _restored(g: Context, result: Value, x: Value, flatten: bool = False) -> Value:
    return result if flatten or g.rank(x) else g.Reshape(result, [])


@lowers("cumsum")
def cumsum(
    g: Context, x: Value, axis: Value, *, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Value:
    known = g.ints(axis)
    line, along = _line(g, x, known[0] if known else 0, flatten)
    chosen = g.const(along) if known or line is not x else g.scalar(axis, "int64")
    return _restored(g, g.CumSum(line, chosen, exclusive=exclusive, reverse=reverse), x, flatten)


@lowers("cumprod")
def cumprod(g: Context, x: Value, *, dim: int, exclusive: bool = False, reverse: bool = False) -> Value:
    line, along = _line(g, x, dim)
    return _restored(g, g.CumProd(line, g.const(along), exclusive=exclusive, reverse=reverse), x)


@lowers("logcumsumexp")
def logcumsumexp(
    g: Context, x: Value, *, axis: int = -1, flatten: bool = False, exclusive: bool = False, reverse: bool = False
) -> Value:
    line, along = _line(g, x, axis, flatten)
    return _restored(g, running(g, _log_add, -math.inf, line, along, exclusive, reverse), x, flatten)


@lowers("cummax", "cummin")
def running_extreme(g: Context, x: Value, *, axis: int = -1, dtype: str = "int64") -> tuple[Value, Value]:
    """The index is that of the last element to reach the extreme."""
    line, along = _line(g, x, axis)
    op_type = "Max" if g.op.type == "cummax" else "Min"
    values = _running_extreme(g, op_type, line, along)
    reaches = g.Or(g.Equal(line, values), g.IsNaN(line)) if is_float(x) else g.Equal(line, values)
    indices = _running_extreme(g, "Max", g.Where(reaches, broadcast_indices(g, line, along), 0), along)
    return _restored(g, values, x), _restored(g, g.cast(indices, dtype), x)


def _running_extreme(g: Context, op_type: str, x: Value, axis: int) -> Value:
    kind = data_type(x)
    lowest, highest = (-math.inf, math.inf) if is_float(x) else (int(kind.min), int(kind.max))
    return running(g, lambda g, a, b: g.emit(op_type, a, b), lowest if op_type == "Max" else highest, x, axis)


def _log_add(g: Builder, a: Value, b: Value) -> Value:
    gap = g.Where(g.Equal(a, b), 0, g.Abs(g.Sub(a, b)))  # equal infinities have no difference
    return g.Add(g.Max(a, b), g.Softplus(g.Neg(gap)))
