"""Activation functions."""

from onnx_ir import DataType, Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.numeric import floating, is_float, scaled, swapped
from p2o_opt.exporter.registry import legacy, lowers

legacy("relu relu6 sigmoid logsigmoid silu swish gelu elu selu celu softplus softsign mish soft_relu stanh")
legacy("tanh_shrink thresholded_relu maxout softmax log_softmax")
legacy("leaky_relu", rename={"alpha": "negative_slope"})
legacy("hard_sigmoid", to="hardsigmoid")
legacy("hard_swish", to="hardswish")
legacy("hard_shrink", to="hardshrink", from_paddle2=True)
legacy("softshrink", rename={"lambda": "threshold"})
legacy("brelu", to="hardtanh")
legacy("prelu", "X Alpha")
legacy("swiglu", "x y", "out")
legacy("fused_softmax_mask", "X Mask")

_LINEAR_FROM = 20.0  # here softplus is within 3e-9 of its argument, so a threshold changes nothing


@lowers("relu")
def relu(g: Context, x: Value) -> Value:
    """onnxruntime cannot load a Relu before a Clip, unless they work on floats of up to 32 bits."""
    return g.Relu(x) if is_float(x) and x.dtype != DataType.DOUBLE else g.Max(x, 0)


@lowers("relu6")
def relu6(g: Context, x: Value, *, threshold: float = 6.0) -> Value:
    return g.Clip(x, min=0, max=threshold)


@lowers("hardtanh")
def hardtanh(g: Context, x: Value, *, t_min: float = 0.0, t_max: float = 24.0) -> Value:
    return g.Clip(x, min=t_min, max=t_max)


@lowers("leaky_relu")
def leaky_relu(g: Context, x: Value, *, negative_slope: float = 0.02) -> Value:
    return g.LeakyRelu(x, alpha=negative_slope)


@lowers("prelu")
def prelu(g: Context, x: Value, alpha: Value, *, mode: str = "all", data_format: str = "NCHW") -> Value:
    rank = g.rank(x)
    if mode == "element" and rank > 1:
        slope = alpha if alpha.shape == x.shape[1:] else g.Reshape(alpha, g.shape(x, range(1, rank)))  # type: ignore[index]
    elif mode == "channel" and data_format.startswith("NC") and rank > 2:
        slope = g.Reshape(alpha, [-1] + [1] * (rank - 2))
    else:
        slope = alpha if g.rank(alpha) == min(rank, 1) else g.Reshape(alpha, [-1] if rank else [])
    return g.PRelu(x, g.cast(slope, x))


@lowers("thresholded_relu")
def thresholded_relu(g: Context, x: Value, *, threshold: float = 1.0, value: float = 0.0) -> Value:
    return g.Where(g.LessOrEqual(x, threshold), value, x)


@lowers("sigmoid")
def sigmoid(g: Context, x: Value) -> Value:
    return g.Sigmoid(floating(g, x))


@lowers("logsigmoid")
def logsigmoid(g: Context, x: Value) -> Value:
    return g.Neg(g.Softplus(g.Neg(x)))


@lowers("hardsigmoid")
def hardsigmoid(g: Context, x: Value, *, slope: float = 0.2, offset: float = 0.5) -> Value:
    return g.HardSigmoid(x, alpha=slope, beta=offset)


@lowers("hardswish")
def hardswish(g: Context, x: Value, *, threshold: float = 6.0, scale: float = 6.0, offset: float = 3.0) -> Value:
    if (threshold, scale, offset) == (6, 6, 3):
        return g.HardSwish(x)
    return g.Div(g.Mul(x, g.Clip(g.Add(x, offset), min=0, max=threshold)), scale)


@lowers("swish", "silu")
def swish(g: Context, x: Value, *, beta: float = 1.0) -> Value:
    return g.Mul(x, g.Sigmoid(scaled(g, x, beta)))


@lowers("swiglu")
def swiglu(g: Context, x: Value, y: Value | None) -> Value:
    if y is None:
        size, last = g.shape(x, -1), [g.rank(x) - 1]
        half = g.Div(size, 2)
        x, y = g.Slice(x, [0], half, last), g.Slice(x, half, size, last)
    return g.Mul(swish(g, x), y)


@lowers("gelu")
def gelu(g: Context, x: Value, *, approximate: bool = False) -> Value:
    return g.Gelu(x, approximate="tanh" if approximate else "none")


@lowers("elu")
def elu(g: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return g.Elu(x, alpha=alpha)


@lowers("selu")
def selu(g: Context, x: Value, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Value:
    return g.Selu(x, alpha=alpha, gamma=scale)


@lowers("celu")
def celu(g: Context, x: Value, *, alpha: float = 1.0) -> Value:
    return g.Celu(x, alpha=alpha)


@lowers("softplus")
def softplus(g: Context, x: Value, *, beta: float = 1.0, threshold: float = 20.0) -> Value:
    steep = scaled(g, x, beta)
    smooth = scaled(g, g.Softplus(steep), 1 / beta)
    return smooth if threshold >= _LINEAR_FROM else g.Where(g.Greater(steep, threshold), x, smooth)


@lowers("soft_relu")
def soft_relu(g: Context, x: Value, *, threshold: float = 40.0) -> Value:
    return g.Softplus(g.Clip(x, min=-threshold, max=threshold))


@lowers("mish")
def mish(g: Context, x: Value, *, threshold: float = 20.0) -> Value:
    threshold = g.op.attrs.get("lambda", threshold)
    return g.Mish(x) if threshold >= _LINEAR_FROM else g.Mul(x, g.Tanh(softplus(g, x, threshold=threshold)))


@lowers("softsign")
def softsign(g: Context, x: Value) -> Value:
    return g.Softsign(x)


@lowers("stanh")
def stanh(g: Context, x: Value, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Value:
    return scaled(g, g.Tanh(scaled(g, x, scale_a)), scale_b)


@lowers("tanh_shrink")
def tanh_shrink(g: Context, x: Value) -> Value:
    return g.Sub(x, g.Tanh(x))


@lowers("hardshrink")
def hardshrink(g: Context, x: Value, *, threshold: float = 0.5, from_paddle2: bool = False) -> Value:
    """Paddle 3 keeps a number that is just at the threshold, and Paddle 2 does not."""
    return g.Mul(x, g.cast(g.emit("Greater" if from_paddle2 else "GreaterOrEqual", g.Abs(x), threshold), x))


@lowers("softshrink")
def softshrink(g: Context, x: Value, *, threshold: float = 0.5) -> Value:
    return g.Sub(x, g.Clip(x, min=-threshold, max=threshold))


@lowers("maxout")
def maxout(g: Context, x: Value, *, groups: int, axis: int = 1) -> Value:
    along = [g.axis(x, axis)]
    return g.Max(*(g.Slice(x, [first], [2**63 - 1], along, [groups]) for first in range(groups)))


@lowers("softmax")
def softmax(g: Context, x: Value, *, axis: int = -1) -> Value:
    return _along(g, "Softmax", x, axis)


@lowers("log_softmax")
def log_softmax(g: Context, x: Value, *, axis: int = -1) -> Value:
    return _along(g, "LogSoftmax", x, axis)


def _along(g: Context, op_type: str, x: Value, axis: int) -> Value:
    """Before opset 13 these operators take all axes from `axis` on as one, so it has to be the last."""
    if g.rank(x) == 0:
        return g.Reshape(g.emit(op_type, g.Reshape(x, [1]), axis=0), [])
    axis, last = g.axis(x, axis), g.rank(x) - 1
    if g.opset >= 13 or axis == last:
        return g.emit(op_type, x, axis=axis)
    return swapped(g, g.emit(op_type, swapped(g, x, axis, last), axis=last), axis, last)


@lowers("fused_softmax_mask")
def fused_softmax_mask(g: Context, x: Value, mask: Value) -> Value:
    return softmax(g, g.Add(x, g.cast(mask, x)))
