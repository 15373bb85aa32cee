"""Paddle's quantization operators, as QuantizeLinear and DequantizeLinear with the trained scales.

Paddle stores a threshold, the largest magnitude, where ONNX has a step. Its quantize operators return whole numbers in
a float tensor, so here they return the rounded value over the step, which the dequantize operator then cancels.
"""

import numpy as np
from onnx_ir import Value

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.context import Context
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.query import constant
from p2o_opt.profiles.schema import NEWEST_QDQ_OPSET

legacy("fake_quantize_range_abs_max fake_quantize_moving_average_abs_max", "X InScale", "Out OutScale")
legacy("fake_quantize_dequantize_moving_average_abs_max", "X InScale", "Out OutScale")
legacy("fake_quantize_abs_max fake_channel_wise_quantize_abs_max", "X", "Out OutScale")
legacy("fake_quantize_dequantize_abs_max fake_channel_wise_quantize_dequantize_abs_max", "X", "Out OutScale")
legacy("fake_dequantize_max_abs dequantize_abs_max", "X Scale")
legacy("fake_channel_wise_dequantize_max_abs", "X Scales*")
legacy("moving_average_abs_max_scale", "X", "Out OutScale")
legacy("quantize_linear dequantize_linear", "X Scale ZeroPoint", "Y")

_WHOLE = "whole numbers of"  # in a value's meta: the rounded value that it counts steps of, and the step


def _top(bit_length: int) -> int:
    if not 2 <= bit_length <= 16:
        raise Unsupported(f"it quantizes to {bit_length} bits, and only 2 to 16 are supported")
    return 2 ** (bit_length - 1) - 1


def _step(g: Context, threshold: Value, top: float) -> Value:
    """A scalar, or one for each channel. A threshold of zero gets a step that still rounds all to zero."""
    known = constant(threshold)
    if known is None:
        return g.Div(g.Max(g.scalar(threshold, "float32"), 1e-30), top)
    if sum(size > 1 for size in known.shape) > 1:
        raise Unsupported("its scales are group-wise, which only Paddle's eager mode runs")
    return g.const(np.maximum(np.squeeze(known), 1e-30) / top, "float32")


def _along(g: Context, step: Value, x: Value, axis: int) -> Value:
    """The step, shaped to broadcast against x."""
    known = constant(step)
    if known is None or known.ndim == 0:
        return step
    return g.const(known.reshape(-1, *[1] * (g.rank(x) - 1 - axis % g.rank(x))))


def _stored(g: Context, whole: np.ndarray, step: Value, axis: int) -> Value:
    """A weight of whole numbers, kept as integers."""
    if not np.array_equal(whole, np.rint(whole)) or np.abs(whole).max(initial=0) > 32768:
        return g.Mul(g.const(whole, "float32"), _along(g, step, g.const(whole), axis))
    fits = whole.min(initial=0) >= -128 and whole.max(initial=0) <= 127
    integers, per_channel = g.const(whole, "int8" if fits else "int16"), g.rank(step) > 0
    if not fits or (per_channel and g.opset < 13):
        return g.Mul(g.cast(integers, "float32"), _along(g, step, integers, axis))
    return g.DequantizeLinear(integers, step, _zero(g, step), axis=axis if per_channel else None)


def _zero(g: Context, step: Value) -> Value:
    if g.opset > NEWEST_QDQ_OPSET:
        raise Unsupported(f"onnxruntime quantizes only up to --opset {NEWEST_QDQ_OPSET}")
    return g.const(np.zeros([g.size(step, 0) or 1] if g.rank(step) else [], np.int8))


def _whole(g: Context, x: Value, step: Value, axis: int, top: int, round_type: int) -> np.ndarray | None:
    """A constant in steps. Round type 1 rounds ties away from zero, and type 0 to even, with one more step below."""
    weight, size = constant(x), constant(_along(g, step, x, axis))
    if weight is None or size is None:
        return None
    steps = weight / size
    return (
        np.trunc(steps + np.copysign(0.5, steps)).clip(-top, top) if round_type else np.rint(steps).clip(-top - 1, top)
    )


def _rounded(g: Context, x: Value, step: Value, axis: int, top: int, round_type: int) -> Value:
    if (whole := _whole(g, x, step, axis, top, round_type)) is not None:
        return _stored(g, whole, step, axis)
    size, bottom, per_channel = _along(g, step, x, axis), -top - (not round_type), g.rank(step) > 0
    if top > 127 or per_channel:
        return g.Mul(g.Round(g.Clip(g.Div(x, size), min=float(bottom), max=float(top))), size)
    if bottom > -128:
        x = g.Clip(x, min=g.Mul(step, bottom), max=g.Mul(step, top))
    return g.DequantizeLinear(g.QuantizeLinear(x, step, _zero(g, step)), step, _zero(g, step))


def _quantized(g: Context, x: Value, step: Value, axis: int, top: int, round_type: int) -> Value:
    if (whole := _whole(g, x, step, axis, top, round_type)) is not None:
        return g.const(whole, "float32")
    rounded = _rounded(g, x, step, axis, top, round_type)
    result = g.Div(rounded, _along(g, step, x, axis))
    result.meta[_WHOLE] = rounded, step
    return result


def _dequantized(g: Context, x: Value, step: Value, axis: int) -> Value:
    if (whole := constant(x)) is not None:
        return _stored(g, whole, step, axis)
    if _WHOLE in x.meta:
        rounded, first = x.meta[_WHOLE]
        before, after = constant(first), constant(step)
        if (
            before is not None
            and after is not None
            and before.size == after.size == 1
            and np.isclose(before, after, 1e-6, 0)
        ):
            return rounded
    return g.Mul(g.cast(x, "float32"), _along(g, step, x, axis))


def _largest(g: Context, x: Value, axis: int | None = None) -> Value:
    """The threshold of the operators that take it from their input."""
    others = [each for each in range(g.rank(x)) if axis is None or each != axis % g.rank(x)]
    if (weight := constant(x)) is not None:
        return g.const(np.abs(weight).max(tuple(others), initial=0).reshape(-1))
    if axis is not None:
        raise Unsupported("it quantizes by channel something that is not a weight")
    return g.Reshape(g.ReduceMax(g.Abs(x), keepdims=0), [1])


@lowers("fake_quantize_range_abs_max", "fake_quantize_moving_average_abs_max")
def quantize_by_scale(g: Context, x: Value, scale: Value, *, bit_length: int = 8, round_type: int = 1) -> tuple:
    return _quantized(g, x, _step(g, scale, _top(bit_length)), 0, _top(bit_length), round_type), scale


@lowers("fake_quantize_dequantize_moving_average_abs_max")
def round_by_scale(g: Context, x: Value, scale: Value, *, bit_length: int = 8, round_type: int = 1) -> tuple:
    return _rounded(g, x, _step(g, scale, _top(bit_length)), 0, _top(bit_length), round_type), scale


@lowers("fake_quantize_abs_max")
def quantize_by_largest(g: Context, x: Value, *, bit_length: int = 8, round_type: int = 1) -> tuple:
    return quantize_by_scale(g, x, _largest(g, x), bit_length=bit_length, round_type=round_type)


@lowers("fake_quantize_dequantize_abs_max")
def round_by_largest(g: Context, x: Value, *, bit_length: int = 8, round_type: int = 1) -> tuple:
    return round_by_scale(g, x, _largest(g, x), bit_length=bit_length, round_type=round_type)


@lowers("fake_channel_wise_quantize_abs_max")
def quantize_channels(g: Context, x: Value, *, bit_length: int = 8, round_type: int = 1, quant_axis: int = 0) -> tuple:
    scale, top = _largest(g, x, quant_axis), _top(bit_length)
    return _quantized(g, x, _step(g, scale, top), quant_axis, top, round_type), scale


@lowers("fake_channel_wise_quantize_dequantize_abs_max")
def round_channels(g: Context, x: Value, *, bit_length: int = 8, round_type: int = 1, quant_axis: int = 0) -> tuple:
    scale, top = _largest(g, x, quant_axis), _top(bit_length)
    return _rounded(g, x, _step(g, scale, top), quant_axis, top, round_type), scale


@lowers("fake_dequantize_max_abs", "dequantize_abs_max")
def dequantize(g: Context, x: Value, scale: Value, *, max_range: float) -> Value:
    return _dequantized(g, x, _step(g, scale, max_range), 0)


@lowers("fake_channel_wise_dequantize_max_abs")
def dequantize_channels(
    g: Context, x: Value, scales: list[Value], *, quant_bits: list[int], quant_axis: int = 0, x_num_col_dims: int = 1
) -> Value:
    """With two scales it follows a layer, and undoes the quantization of both its weight and its input."""
    steps = [_step(g, scale, _top(bits)) for scale, bits in zip(scales, quant_bits, strict=False)]
    if len(steps) == 1:
        return _dequantized(g, x, steps[0], quant_axis)
    return g.Mul(g.Mul(x, _along(g, steps[0], x, x_num_col_dims)), steps[1])


@lowers("dequantize_weight")
def dequantize_weight(g: Context, x: Value, *, steps: list[float], axis: int) -> Value:
    """Not Paddle's: exporter/stored.py puts it before each layer that has only its weight quantized."""
    return _dequantized(g, x, g.const(np.squeeze(steps), "float32"), axis)


@lowers("moving_average_abs_max_scale")
def observer(g: Context, x: Value) -> Value:
    return x


def _linear_top(zero_point: Value | None, bit_length: int, qmax: int | None) -> int:
    known = constant(zero_point)
    if zero_point is not None and (known is None or known.any()):
        raise Unsupported("its zero point is not 0, and Paddle's kernels would ignore it")
    if qmax in (448, 57344):
        raise Unsupported("it quantizes to float8")
    return qmax or _top(bit_length)


@lowers("quantize_linear", "dequantize_linear")
def linear(
    g: Context,
    x: Value,
    scale: Value,
    zero_point: Value | None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    qmax: int | None = None,
    round_type: int = 0,
    only_observer: bool = False,
) -> Value:
    if only_observer:
        if (threshold := constant(scale)) is not None and threshold.size == 1 and x.name:
            g.notes.thresholds[x.name] = threshold.item()
        return x
    top = _linear_top(zero_point, bit_length, qmax)
    if g.op.type == "dequantize_linear":
        return _dequantized(g, x, _step(g, scale, top), quant_axis)
    return _quantized(g, x, _step(g, scale, top), quant_axis, top, round_type)
