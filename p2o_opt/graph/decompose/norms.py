"""Normalizations, norms and reductions, written with arithmetic and plain reductions."""

import functools
import math

import numpy as np
from onnx_ir import Value

from p2o_opt.errors import Unsupported
from p2o_opt.graph.builder import Builder, data_type
from p2o_opt.graph.decompose import alternative, decomposes
from p2o_opt.graph.decompose.fixed import fixed_shape, known, result_shape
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


@alternative("LogSoftmax")
def log_softmax(g: Builder, x: Value, *, axis: int = -1) -> Value:
    if g.opset < 13:
        raise Unsupported("it spans several axes")
    shifted = g.Sub(x, g.ReduceMax(x, axes=[axis % g.rank(x)]))
    return g.Sub(shifted, g.Log(g.ReduceSum(g.Exp(shifted), axes=[axis % g.rank(x)])))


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


@alternative("ReduceSum")
def sum_from_mean(g: Builder, x: Value, axes: Axes = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Value:
    sizes = [g.size(x, axis) or 0 for axis in known(axes) or range(g.rank(x))]
    if 0 in sizes or noop_with_empty_axes or not data_type(x).is_floating_point():
        raise Unsupported("it sums no fixed number of floats")
    return g.Mul(g.ReduceMean(x, axes=known(axes) or None, keepdims=keepdims), math.prod(sizes))


@alternative("ReduceMin")
def reduce_min(g: Builder, x: Value, axes: Axes = None, **options: int) -> Value:
    return g.Neg(g.ReduceMax(g.Neg(x), axes=known(axes) or None, **options))


def _axis_by_axis(op_type: str, g: Builder, x: Value, axes: Axes = None, **options: int) -> Value:
    """Each step reduces the middle one of three axes."""
    if not known(axes):
        raise Unsupported("it names no axes")
    shape, result = fixed_shape(x), result_shape(g, op_type, x, axes=axes, **options)
    for axis in (each % len(shape) for each in known(axes)):
        x = g.Reshape(x, [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])])
        x, shape[axis] = g.emit(op_type, x, axes=[1], keepdims=1), 1
    return g.Reshape(x, result)


for _name in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"):
    alternative(_name)(functools.partial(_axis_by_axis, _name))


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
