"""Running sums, products and extremes along an axis."""

import math

from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.numeric import from_start
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.decompose_series import running

legacy("cumsum", "X @axis", axis=-1)
legacy("cumprod logcumsumexp")


def _line(g: Context, x: Value, axis: int, flatten: bool = False) -> tuple[Value, int]:
    return (g.Reshape(x, [-1]), 0) if flatten or g.rank(x) == 0 else (x, from_start(g, x, axis))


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


def _log_add(g: Builder, a: Value, b: Value) -> Value:
    gap = g.Where(g.Equal(a, b), 0, g.Abs(g.Sub(a, b)))  # equal infinities have no difference
    return g.Add(g.Max(a, b), g.Softplus(g.Neg(gap)))
