"""Paddle's `scale`: a factor and a shift."""

from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.registry import legacy, lowers

legacy("scale", "X ScaleTensor|@scale", scale=1.0)


@lowers("scale")
def scale(g: Context, x: Value, factor: Value, *, bias: float = 0.0, bias_after_scale: bool = True) -> Value:
    factor = g.Reshape(g.cast(factor, x), [])
    return g.Add(g.Mul(x, factor), bias) if bias_after_scale else g.Mul(g.Add(x, bias), factor)
