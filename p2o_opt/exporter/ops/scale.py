"""Operators that copy a tensor, or change it by a few numbers: scale, clip and cast."""

from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.builder import data_type
from p2o_opt.graph.query import scalar

legacy("scale", "X ScaleTensor|@scale BiasTensor", scale=1.0)
legacy("increment", rename={"step": "value"})
legacy("clip", "X Min|@min Max|@max")
legacy("cast", rename={"out_dtype": "dtype"})
legacy("assign share_data memcpy memcpy_d2h memcpy_h2d")
legacy("label_smooth", "X PriorDist")


@lowers("assign", "share_data", "memcpy", "memcpy_d2h", "memcpy_h2d")
def assign(g: Context, x: Value) -> Value:
    return x


@lowers("cast")
def cast(g: Context, x: Value, *, dtype: str) -> Value:
    return g.cast(x, dtype)


@lowers("scale")
def scale(
    g: Context, x: Value, factor: Value, shift: Value | None, *, bias: float = 0.0, bias_after_scale: bool = True
) -> Value:
    """Both numbers take the tensor's type first, so an integer tensor sees them truncated."""
    factor, term = g.scalar(factor, x), bias if shift is None else g.scalar(shift, x)
    if term and not bias_after_scale:
        x = g.Add(x, term)
    if scalar(factor) != 1:
        x = g.Mul(x, factor)
    return g.Add(x, term) if term and bias_after_scale else x


@lowers("increment")
def increment(g: Context, x: Value, *, value: float = 1.0) -> Value:
    return g.Add(x, value)


@lowers("clip")
def clip(g: Context, x: Value, low: Value | None, high: Value | None) -> Value:
    return g.Clip(x, min=_bound(g, low, x), max=_bound(g, high, x))


def _bound(g: Context, bound: Value | None, x: Value) -> Value | None:
    """Old programs leave a side open with the largest float, which no integer type can hold."""
    known, kind = scalar(bound), data_type(x)
    if bound is None or (known is not None and kind.is_integer() and not kind.min <= known <= kind.max):
        return None
    return g.scalar(bound, x)


@lowers("label_smooth")
def label_smooth(g: Context, label: Value, prior: Value | None, *, epsilon: float = 0.0) -> Value:
    share = g.Reshape(prior, [-1]) if prior else g.Reciprocal(g.cast(g.shape(label, -1), label))
    return g.Add(g.Mul(label, 1 - epsilon), g.Mul(share, epsilon))
