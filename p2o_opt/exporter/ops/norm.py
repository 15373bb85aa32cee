"""Normalizations."""

import functools
from collections.abc import Sequence

import numpy as np
from onnx_ir import DataType, Value

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.spatial import from_layout, in_float32, to_layout
from p2o_opt.exporter.registry import legacy, lowers

_LAYOUT = {"data_layout": "data_format"}
legacy("batch_norm sync_batch_norm", "X Mean Variance Scale Bias", "Y", to="batch_norm", rename=_LAYOUT, is_test=True)
legacy("layer_norm instance_norm group_norm", "X Scale Bias", "Y", rename=_LAYOUT)
legacy("affine_channel", "X Scale Bias")
legacy("lrn")
legacy("rms_norm", "x bias residual norm_weight norm_bias", "out residual_out")
legacy("spectral_norm", "Weight U V")


def _or_filled(g: Context, vector: Value | None, fill: int, x: Value, size: Value) -> Value:
    """An optional scale or bias, in the type of `x`."""
    if vector is not None:
        return g.cast(vector, x)
    known = g.ints(size)
    return g.Expand(g.const(fill, x), size) if known is None else g.const(np.full(known, fill), x)


def _per_channel(g: Context, x: Value, scale: Value | None, bias: Value | None, layout: str = "NCHW") -> Value:
    shape = [-1] if layout.endswith("C") else [-1] + [1] * (g.rank(x) - 2)
    x = x if scale is None else g.Mul(x, g.Reshape(g.cast(scale, x), shape))
    return x if bias is None else g.Add(x, g.Reshape(g.cast(bias, x), shape))


def _moments(g: Context, x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    mean = g.ReduceMean(x, axes=list(axes))
    centred = g.Sub(x, mean)
    return mean, g.ReduceMean(g.Mul(centred, centred), axes=list(axes))


def _standardized(g: Context, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    mean, variance = _moments(g, x, axes)
    return g.Div(g.Sub(x, mean), g.Sqrt(g.Add(variance, epsilon)))


@lowers("batch_norm", "batch_norm_", "sync_batch_norm", "sync_batch_norm_")
def batch_norm(
    g: Context,
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    is_test: bool = True,
    use_global_stats: bool = False,
    trainable_statistics: bool = False,
) -> tuple[Value, ...]:
    """The stored moments are results too, which the next use of a shared layer reads in a translated program."""
    x, channels, unchanged = from_layout(g, x, data_format), g.shape(mean), [mean, variance]
    if not use_global_stats and (trainable_statistics or not is_test):
        mean, variance = (g.Reshape(moment, [-1]) for moment in _moments(g, x, [0, *range(2, g.rank(x))]))
        unchanged = []
    scale, bias = _or_filled(g, scale, 1, x, channels), _or_filled(g, bias, 0, x, channels)
    y = g.BatchNormalization(x, scale, bias, g.cast(mean, x), g.cast(variance, x), epsilon=epsilon)
    return to_layout(g, y, data_format), *unchanged


@lowers("layer_norm")
def layer_norm(
    g: Context, x: Value, scale: Value | None, bias: Value | None, *, epsilon: float = 1e-5, begin_norm_axis: int = 1
) -> Value:
    """Paddle stores the scale and the bias flat."""
    axes = range(begin_norm_axis % g.rank(x), g.rank(x))
    shape = g.shape(x, axes)

    def shaped(flat: Value | None) -> Value | None:
        if flat is None:
            return None
        return g.cast(flat if len(axes) == g.rank(flat) == 1 else g.Reshape(flat, shape), x)

    return g.LayerNormalization(
        x, _or_filled(g, shaped(scale), 1, x, shape), shaped(bias), axis=-len(axes), epsilon=epsilon
    )


@lowers("instance_norm")
def instance_norm(g: Context, x: Value, scale: Value | None, bias: Value | None, *, epsilon: float = 1e-5) -> Value:
    if g.rank(x) == 2:  # a single value is its own mean
        return _per_channel(g, g.Sub(x, x), scale, bias)
    if x.dtype == DataType.DOUBLE:
        return _per_channel(g, _standardized(g, x, range(2, g.rank(x)), epsilon), scale, bias)
    scale, bias = _or_filled(g, scale, 1, x, g.shape(x, 1)), _or_filled(g, bias, 0, x, g.shape(x, 1))
    return g.InstanceNormalization(x, scale, bias, epsilon=epsilon)


@lowers("group_norm")
def group_norm(
    g: Context,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    groups: int,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
) -> Value:
    x = from_layout(g, x, data_format)
    y = g.Reshape(instance_norm(g, g.Reshape(x, [0, groups, -1]), None, None, epsilon=epsilon), g.shape(x))
    return to_layout(g, _per_channel(g, y, scale, bias), data_format)


@lowers("rms_norm", "fused_rms_norm_ext", "fused_rms_norm_quant")
def rms_norm(
    g: Context,
    x: Value,
    *operands: Value | None,
    epsilon: float = 1e-5,
    normalized_shape: Sequence[int] = (),
    begin_norm_axis: int | None = None,
    quant_scale: float = -1.0,
) -> Value | tuple[Value, Value]:
    """The plain form takes a scale alone. The fused one adds two terms first, and returns that sum as well."""
    if quant_scale > 0:
        raise Unsupported("it quantizes its result")
    *terms, scale, bias = (*operands, None) if begin_norm_axis is None else operands
    x = functools.reduce(g.Add, [term for term in terms if term is not None], x)
    first = -(len(normalized_shape) or 1) if begin_norm_axis is None else begin_norm_axis
    axes, wide = list(range(first % g.rank(x), g.rank(x))), x if x.dtype == DataType.DOUBLE else g.cast(x, "float32")
    y = g.cast(g.Div(wide, g.Sqrt(g.Add(g.ReduceMean(g.Pow(wide, g.const(2, wide)), axes=axes), epsilon))), x)
    for combine, vector in ((g.Mul, scale), (g.Add, bias)):
        if vector is not None:
            y = combine(y, g.cast(vector if len(axes) == 1 else g.Reshape(vector, g.shape(x, axes)), x))
    return (y, x) if terms else y


@lowers("affine_channel")
def affine_channel(g: Context, x: Value, scale: Value, bias: Value, *, data_layout: str = "AnyLayout") -> Value:
    return _per_channel(g, x, scale, bias, "NCHW" if data_layout == "NCHW" else "NHWC")


@lowers("lrn")
@in_float32
def lrn(
    g: Context,
    x: Value,
    *,
    n: int = 5,
    k: float = 2.0,
    alpha: float = 1e-4,
    beta: float = 0.75,
    data_format: str = "NCHW",
) -> Value:
    """ONNX divides alpha by the window's size, and Paddle does not."""
    return to_layout(g, g.LRN(from_layout(g, x, data_format), size=n, bias=k, alpha=alpha * n, beta=beta), data_format)


@lowers("spectral_norm")
def spectral_norm(
    g: Context, weight: Value, u: Value, v: Value, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Value:
    def unit(vector: Value) -> Value:
        return g.Div(vector, g.Add(g.Sqrt(g.ReduceSum(g.Mul(vector, vector))), eps))

    matrix = g.Flatten(g.Transpose(weight, perm=[dim, *(axis for axis in range(g.rank(weight)) if axis != dim)]))
    u, v = g.Reshape(u, [-1, 1]), g.Reshape(v, [-1, 1])
    for _ in range(power_iters):
        v = unit(g.MatMul(g.Transpose(matrix), u))
        u = unit(g.MatMul(matrix, v))
    return g.Div(weight, g.ReduceSum(g.Mul(u, g.MatMul(matrix, v)), keepdims=0))
