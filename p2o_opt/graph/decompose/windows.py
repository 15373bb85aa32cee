"""Pooling, padding and transposed convolutions, written in the forms that more toolchains take."""

import functools
from typing import Any

import numpy as np
from onnx_ir import Value

from p2o_opt.errors import Unsupported
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.decompose import alternative
from p2o_opt.graph.decompose.fixed import fixed_shape, known, result_shape


@alternative("GlobalMaxPool")
def global_max_pool(g: Builder, x: Value) -> Value:
    return g.ReduceMax(x, axes=list(range(2, g.rank(x))))


@alternative("AveragePool")
def average_after_padding(g: Builder, x: Value, **options: Any) -> Value:
    """Padding that counts towards the average is a Pad of its own."""
    if not options.get("count_include_pad") or options.get("auto_pad", "NOTSET") != "NOTSET":
        raise Unsupported("the padding does not count")
    result = padded_outside(g, "AveragePool", x, **options | {"count_include_pad": 0})
    if fixed_shape(result) != result_shape(g, "AveragePool", x, **options):
        raise Unsupported("with ceil_mode, a last window starts in the padding")
    return result


def _pool_after_padding(op_type: str, g: Builder, x: Value, **options: Any) -> Value:
    """At fixed sizes, every kind of padding is a Pad, and an average is then corrected for what it should not count."""
    if set(options.get("dilations", [1])) != {1}:
        raise Unsupported("its window has gaps")
    sizes, windows = np.array(fixed_shape(x)[2:]), np.array(result_shape(g, op_type, x, **options)[2:])
    kernel, strides = np.array(options["kernel_shape"]), np.array(options.get("strides", [1] * len(sizes)))
    overhang = (windows - 1) * strides + kernel - sizes
    before, after = np.reshape(options.get("pads", [0] * 2 * len(sizes)), (2, -1))
    if options.get("auto_pad", "").startswith("SAME"):
        total = np.maximum(overhang, 0)
        before = total // 2 if options["auto_pad"] == "SAME_UPPER" else total - total // 2
        after = total - before
    pads = [0, 0, *before.tolist(), 0, 0, *np.maximum(overhang - before, 0).tolist()]
    if any(pads):
        x = g.Pad(x, pads, np.finfo(np.float32).min if op_type == "MaxPool" else None)
    pooled = g.emit(op_type, x, kernel_shape=kernel, strides=strides)
    if op_type == "MaxPool":
        return pooled
    low, high = (-before, sizes + after) if options.get("count_include_pad") else (0 * sizes, sizes)
    correction = np.ones((1, 1))
    for axis, count in enumerate(windows):
        starts = np.arange(count) * strides[axis] - before[axis]
        counted = np.minimum(starts + kernel[axis], high[axis]) - np.maximum(starts, low[axis])
        correction = np.multiply.outer(correction, kernel[axis] / counted)
    return pooled if (correction == 1).all() else g.Mul(pooled, correction)


for _name in ("MaxPool", "AveragePool"):
    alternative(_name)(functools.partial(_pool_after_padding, _name))


@alternative("ConvTranspose")
def transposed_then_cropped(g: Builder, x: Value, *weights: Value, **options: Any) -> Value:
    """Its padding crops the result, which a Slice can do as well."""
    pads = options.pop("pads", ())
    if not any(pads) or "output_shape" in options:
        raise Unsupported("it crops nothing")
    before, after = pads[: len(pads) // 2], pads[len(pads) // 2 :]
    ends = [-width if width else np.iinfo(np.int32).max for width in after]
    return g.Slice(g.ConvTranspose(x, *weights, **options), before, ends, list(range(2, 2 + len(before))))


def padded_outside(g: Builder, op_type: str, x: Value, *weights: Value | None, **options: Any) -> Value:
    """A convolution or a pooling, after a Pad of zeros that takes the place of its own padding."""
    pads = options.pop("pads", ())
    if any(pads):
        x = g.Pad(x, pads=[0, 0, *pads[: len(pads) // 2], 0, 0, *pads[len(pads) // 2 :]])
    return g.emit(op_type, x, *weights, pads=[0] * len(pads) or None, **options)


@alternative("Pad")
def pad_by_joining(
    g: Builder,
    x: Value,
    pads: Value | tuple[int, ...],
    value: Value | float | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    widths, fill = known(pads), known(value) or 0
    if mode != "constant" or min(widths) < 0 or axes is not None:
        raise Unsupported("it adds no fixed blocks")
    for axis in range(g.rank(x)):
        shape = fixed_shape(x)
        before, after = (
            [g.const(np.full([*shape[:axis], width, *shape[axis + 1 :]], fill), x)] if width else []
            for width in widths[axis :: len(shape)]
        )
        if before or after:
            x = g.Concat(*before, x, *after, axis=axis)
    return x
