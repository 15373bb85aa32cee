"""Pooling and padding, written in the forms that more toolchains take."""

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
