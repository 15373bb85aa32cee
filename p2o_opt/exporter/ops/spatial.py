"""What the operators on images share: layouts, paddings and positions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from onnx_ir import DataType, Value

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.context import MAX_STORED, Context
from p2o_opt.graph.query import scalar

F = TypeVar("F", bound=Callable[..., Any])


def in_float32(lowering: F) -> F:
    """For operators whose float64 form no runtime has: compute in float32, and say so."""

    @functools.wraps(lowering)
    def narrowed(g: Context, *operands: Any, **attributes: Any) -> Any:
        def retyped(item: Any, old: DataType, new: DataType) -> Any:
            if isinstance(item, list | tuple):
                return type(item)(retyped(part, old, new) for part in item)
            return g.cast(item, new) if item is not None and item.dtype == old else item

        if operands[0].dtype != DataType.DOUBLE:
            return lowering(g, *operands, **attributes)
        g.inexact("onnxruntime has no float64 kernel for it, so it is computed in float32")
        results = lowering(g, *retyped(operands, DataType.DOUBLE, DataType.FLOAT), **attributes)
        return retyped(results, DataType.FLOAT, DataType.DOUBLE)

    return cast(F, narrowed)


def from_layout(g: Context, x: Value, layout: str) -> Value:
    """`x` with its channels on axis 1, where ONNX wants them."""
    if not layout.endswith("C") or g.rank(x) < 3:
        return x
    return g.Transpose(x, perm=[0, g.rank(x) - 1, *range(1, g.rank(x) - 1)])


def to_layout(g: Context, x: Value, layout: str) -> Value:
    if not layout.endswith("C") or g.rank(x) < 3:
        return x
    return g.Transpose(x, perm=[0, *range(2, g.rank(x)), 1])


def extent(g: Context, x: Value) -> list[int | None]:
    """The sizes after batch and channels."""
    return [g.size(x, axis) for axis in range(2, g.rank(x))]


def filter_size(g: Context, weight: Value) -> list[int]:
    kernel = [size for size in extent(g, weight) if size is not None]
    if len(kernel) != g.rank(weight) - 2:
        raise Unsupported("the size of its filter is known only at run time")
    return kernel


def length(g: Context, x: Value, axis: int, dtype: Any = "int64") -> Value:
    """One size, as a scalar."""
    return g.cast(g.Gather(g.Shape(x), axis % g.rank(x), axis=0), dtype)


def positions(g: Context, count: Value, dtype: Any = "int64") -> Value:
    """0, 1, ... below a count of one element."""
    if (known := scalar(count)) is not None and known <= MAX_STORED:
        return g.const(np.arange(known), dtype)
    return g.cast(g.Range(0, g.Reshape(g.cast(count, "int64"), []), 1), dtype)


def explicit_pads(paddings: Sequence[int], algorithm: str, axes: int) -> list[int]:
    """Paddle's paddings, one or two to an axis, in ONNX's order: all the beginnings, then all the ends."""
    if algorithm != "EXPLICIT":
        return [0] * 2 * axes
    return [*paddings, *paddings] if len(paddings) == axes else [*paddings[::2], *paddings[1::2]]


def same_pads(sizes: Sequence[int | None], kernel: Sequence[int], strides: Sequence[int]) -> list[int] | None:
    """The pads of the algorithm SAME, unless they depend on a dynamic size."""
    totals = []
    for size, window, stride in zip(sizes, kernel, strides, strict=True):
        if size is None and min(window, stride) > 1:
            return None
        totals.append(max(window - 1 - ((size or 1) - 1) % stride, 0))
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def same_pads_at_run_time(g: Context, x: Value, kernel: Sequence[int], strides: Sequence[int]) -> tuple[Value, Value]:
    """The beginnings and the ends."""
    overhang = g.Mod(g.Sub(g.shape(x, range(2, g.rank(x))), 1), list(strides))
    table = [[max(window - 1 - left, 0) for left in range(max(strides))] for window in kernel]
    totals = g.Gather(g.const(np.ravel(table)), g.Add(overhang, np.arange(len(kernel)) * max(strides)), axis=0)
    before = g.Div(totals, 2)
    return before, g.Sub(totals, before)


def padded(g: Context, x: Value, before: Any, after: Any, fill: float | None = None) -> Value:
    """`x` padded on the axes after batch and channels."""
    value = {"value" if g.opset < 11 else "constant_value": fill}
    return g.Pad(x, pads=g.vector(0, 0, before, 0, 0, after), **value)
