"""Normalizations and norms, written with arithmetic and plain reductions."""

import numpy as np
from onnx_ir import Value

from p2o_opt.errors import Unsupported
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.decompose import alternative, decomposes
from p2o_opt.graph.decompose.fixed import fixed_shape, known
from p2o_opt.graph.query import constant

Axes = Value | tuple[int, ...] | None  # an input in newer opsets, an attribute in older ones


@decomposes("LayerNormalization")
def layer_normalization(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    axes = list(range(axis % g.rank(x), g.rank(x)))
    centred = g.Sub(x, g.ReduceMean(x, axes=axes))
    variance = g.ReduceMean(g.Pow(centred, g.const(2, x)), axes=axes)
    scaled = g.Mul(g.Div(centred, g.Sqrt(g.Add(variance, epsilon))), scale)
    return scaled if bias is None else g.Add(scaled, bias)


@alternative("LayerNormalization")
def layer_normalization_of_rows(
    g: Builder, x: Value, *weights: Value, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Value:
    """Over the last axis alone, once the normalized axes are merged."""
    shape = fixed_shape(x)
    if any(fixed_shape(weight) != shape[axis:] for weight in weights):
        raise Unsupported("its weights broadcast")
    flat = [g.Reshape(each, [-1]) if (array := constant(each)) is None else g.const(array.ravel()) for each in weights]
    return g.Reshape(g.LayerNormalization(g.Reshape(x, [*shape[:axis], -1]), *flat, axis=-1, epsilon=epsilon), shape)


@alternative("BatchNormalization")
def batch_normalization(
    g: Builder, x: Value, *parameters: Value, epsilon: float = 1e-5, momentum: float = 0.9, training_mode: int = 0
) -> Value:
    if training_mode:
        raise Unsupported("it computes its statistics")
    gain, bias, mean, variance = (np.reshape(known(each), [-1] + [1] * (g.rank(x) - 2)) for each in parameters)
    scale = gain / np.sqrt(variance + epsilon)
    return g.Add(g.Mul(x, scale), bias - mean * scale)


@alternative("InstanceNormalization")
def instance_normalization(g: Builder, x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    shape = fixed_shape(x)
    rows = g.Reshape(x, [*shape[:2], -1])
    centred = g.Sub(rows, g.ReduceMean(rows, axes=[2]))
    spread = g.Sqrt(g.Add(g.ReduceMean(g.Mul(centred, centred), axes=[2]), epsilon))
    scale, bias = (g.Reshape(each, [1, -1, 1]) for each in (scale, bias))
    return g.Reshape(g.Add(g.Mul(g.Div(centred, spread), scale), bias), shape)


def _sum(g: Builder, terms: Value, axes: Axes, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
    if noop_with_empty_axes:
        raise Unsupported("it may reduce nothing")
    return g.ReduceSum(terms, axes=known(axes) or None, keepdims=keepdims)


@alternative("ReduceL1")
def reduce_l1(g: Builder, x: Value, axes: Axes = None, **options: int) -> Value:
    return _sum(g, g.Abs(x), axes, **options)


@alternative("ReduceSumSquare")
def reduce_sum_square(g: Builder, x: Value, axes: Axes = None, **options: int) -> Value:
    return _sum(g, g.Mul(x, x), axes, **options)


@alternative("ReduceL2")
def reduce_l2(g: Builder, x: Value, axes: Axes = None, **options: int) -> Value:
    return g.Sqrt(reduce_sum_square(g, x, axes, **options))
