"""Pooling over sliding, global and adaptive windows, and its inverse."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx_ir import Value

from p2o_opt.exporter.context import Context, Ints
from p2o_opt.exporter.ops.spatial import (
    explicit_pads,
    extent,
    from_layout,
    in_float32,
    length,
    padded,
    positions,
    same_pads,
    same_pads_at_run_time,
    to_layout,
)
from p2o_opt.exporter.registry import legacy, lowers

legacy("pool2d", "X @ksize")
legacy("pool3d", rename={"ksize": "kernel_size"})
legacy("max_pool2d_with_index max_pool3d_with_index", "X", "Out Mask", rename={"ksize": "kernel_size"})
legacy("unpool", "X Indices @output_size")
legacy("unpool3d", "X Indices")

_LOWEST = float(np.finfo(np.float32).min)  # Paddle's maximum of a window that holds only padding


@dataclass
class Windows:
    """Sliding windows with no rounding up: `after` is how far they may reach past the end, so it covers ceil mode."""

    kernel: list[int]
    strides: list[int]
    before: list[int]
    after: list[int]

    @classmethod
    def over(
        cls, sizes: list[int | None], kernel: list[int], strides: Sequence[int], pads: list[int], ceil_mode: bool
    ) -> "Windows":
        before, after = pads[: len(sizes)], pads[len(sizes) :]
        for axis, (size, window, stride) in enumerate(zip(sizes, kernel, strides, strict=True)):
            reach = after[axis] + (stride - 1) * ceil_mode
            if size is not None:  # Paddle rounds toward zero, so a window that is a little too large still counts
                steps = int((size + before[axis] + reach - window) / stride)
                reach = max(steps * stride + window - size - before[axis], after[axis])
            after[axis] = reach
        return cls(kernel, list(strides), before, after)

    @property
    def touch_input(self) -> bool:
        """Whether every window does, which ONNX's own padding requires."""
        return all(max(pads) < window for window, *pads in zip(self.kernel, self.before, self.after, strict=True))

    @property
    def attributes(self) -> dict[str, Any]:
        return {"kernel_shape": self.kernel, "strides": self.strides}


def _maximum(g: Context, x: Value, w: Windows) -> Value:
    if w.touch_input:
        return g.MaxPool(x, pads=w.before + w.after, **w.attributes)
    return g.MaxPool(padded(g, x, w.before, w.after, _LOWEST), **w.attributes)


def _average(g: Context, x: Value, w: Windows, exclusive: bool) -> Value:
    """Where Paddle counts the padding, it counts as much after the input as there is before it."""
    if w.touch_input and (exclusive or not any(w.before)):
        return g.AveragePool(x, pads=w.before + w.after, **w.attributes)
    if w.touch_input and all(end <= start for start, end in zip(w.before, w.after, strict=True)):
        return g.AveragePool(x, pads=w.before + w.after, count_include_pad=1, **w.attributes)
    return _counted_average(g, x, w, g.vector(w.before), g.vector(w.after), exclusive)


def _counted_average(g: Context, x: Value, w: Windows, before: Value, after: Value, exclusive: bool) -> Value:
    counted = g.Mul(before, int(not exclusive))
    sizes = g.Add(g.shape(x, range(2, g.rank(x))), g.Mul(counted, 2))
    ones = g.Expand(g.const(1, x), g.vector(1, 1, sizes))
    share = g.AveragePool(padded(g, ones, g.Sub(before, counted), g.Sub(after, counted)), **w.attributes)
    return g.Div(g.AveragePool(padded(g, x, before, after), **w.attributes), share)


def _same_at_run_time(g: Context, x: Value, w: Windows, maximum: bool, exclusive: bool) -> Value:
    covering = all(window >= stride for window, stride in zip(w.kernel, w.strides, strict=True))
    if covering and not any(w.after) and (maximum or exclusive):
        return g.emit("MaxPool" if maximum else "AveragePool", x, auto_pad="SAME_UPPER", **w.attributes)
    before, after = same_pads_at_run_time(g, x, w.kernel, w.strides)
    if maximum:
        return g.MaxPool(padded(g, x, before, g.Add(after, w.after), _LOWEST), **w.attributes)
    return _counted_average(g, x, w, before, g.Add(after, w.after), exclusive)


def _bins(g: Context, size: Value, count: Value) -> tuple[Value, Value]:
    """Where the adaptive windows of one axis start and end, as columns."""
    index = g.Unsqueeze(positions(g, count), axes=[1])
    return g.Div(g.Mul(index, size), count), g.Div(g.Add(g.Mul(g.Add(index, 1), size), g.Sub(count, 1)), count)


def _adaptive_average(g: Context, x: Value, counts: Value) -> Value:
    """Each axis is multiplied by a matrix whose rows average its windows."""
    last = g.rank(x) - 1
    for axis in range(last, 1, -1):
        size = length(g, x, axis)
        starts, ends = _bins(g, size, g.Gather(counts, axis - 2, axis=0))
        index = positions(g, size)
        inside = g.cast(g.And(g.Not(g.Less(index, starts)), g.Less(index, ends)), x)
        weights = g.Div(inside, g.cast(g.Sub(ends, starts), x))
        if axis == last:
            x = g.MatMul(x, g.Transpose(weights))
        elif axis == last - 1:
            x = g.MatMul(weights, x)
        else:
            x = g.Transpose(g.MatMul(weights, g.Transpose(x, perm=[0, 1, 3, 2, 4])), perm=[0, 1, 3, 2, 4])
    return x


def _members(g: Context, x: Value, counts: Value, axis: int) -> Value:
    """The places in each adaptive window of one axis, all at one length: a shorter window repeats its last."""
    size, count = length(g, x, axis), g.Gather(counts, axis - 2, axis=0)
    starts, ends = _bins(g, size, count)
    return g.Min(g.Add(starts, positions(g, g.Add(g.Div(size, count), 2))), g.Sub(ends, 1))


def _adaptive_maximum(g: Context, x: Value, counts: Value) -> Value:
    for axis in range(2, g.rank(x)):
        x = g.ReduceMax(g.Gather(x, _members(g, x, counts, axis), axis=axis), axes=[axis + 1], keepdims=0)
    return x


def _adaptive_index(g: Context, x: Value, counts: Value) -> Value:
    axes, places = g.rank(x) - 2, g.const(0)
    for axis in range(axes):
        others = [other for other in range(2 * axes) if other % axes != axis]
        members = g.Unsqueeze(_members(g, x, counts, axis + 2), axes=others)
        places = g.Add(g.Mul(places, length(g, x, axis + 2)), members)
    places = g.Reshape(places, [0] * axes + [-1])
    best = g.ArgMax(g.Gather(g.Reshape(x, [0, 0, -1]), places, axis=2), axis=axes + 2, keepdims=0)
    rows = g.Reshape(positions(g, g.ReduceProd(counts, keepdims=0)), counts)
    return g.Gather(g.Reshape(places, [-1]), g.Add(best, g.Mul(rows, length(g, places, -1))), axis=0)


def _adaptive(g: Context, x: Value, counts: Value, maximum: bool) -> Value:
    known, sizes = g.ints(counts), extent(g, x)
    if known == [1] * len(sizes):
        return g.GlobalMaxPool(x) if maximum else g.GlobalAveragePool(x)
    if known and all(size and size % count == 0 for size, count in zip(sizes, known, strict=True)):
        kernel = [(size or 0) // count for size, count in zip(sizes, known, strict=True)]
        return g.emit("MaxPool" if maximum else "AveragePool", x, kernel_shape=kernel, strides=kernel)
    return _adaptive_maximum(g, x, counts) if maximum else _adaptive_average(g, x, counts)


@lowers("pool2d", "pool3d")
@in_float32
def pool(
    g: Context,
    x: Value,
    size: Ints | None,
    *,
    pooling_type: str,
    kernel_size: Sequence[int] = (),
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: str = "NCHW",
    global_pooling: bool = False,
    adaptive: bool = False,
    padding_algorithm: str = "EXPLICIT",
) -> Value:
    x, maximum = from_layout(g, x, data_format), pooling_type == "max"
    sizes, given = extent(g, x), g.vector(list(kernel_size) if size is None else size)
    if adaptive and maximum and not global_pooling:  # Paddle keeps the first windows of that size, and adapts nothing
        kernel = g.fixed(given, "kernel size")
        windows = Windows(kernel, list(strides), [0] * len(kernel), np.multiply(kernel, np.add(strides, 1)).tolist())
        y = g.Slice(_maximum(g, x, windows), windows.before, kernel, list(range(2, g.rank(x))))
        return to_layout(g, y, data_format)
    if global_pooling or adaptive:
        return to_layout(
            g, _adaptive(g, x, g.const([1] * len(sizes)) if global_pooling else given, maximum), data_format
        )
    kernel, pads = g.fixed(given, "kernel size"), explicit_pads(paddings, padding_algorithm, len(sizes))
    known = same_pads(sizes, kernel, strides) if padding_algorithm == "SAME" else pads
    if known is None:
        windows = Windows.over([None] * len(sizes), kernel, strides, pads, ceil_mode)
        return to_layout(g, _same_at_run_time(g, x, windows, maximum, exclusive), data_format)
    windows = Windows.over(sizes, kernel, strides, known, ceil_mode)
    return to_layout(g, _maximum(g, x, windows) if maximum else _average(g, x, windows, exclusive), data_format)


@lowers("max_pool2d_with_index", "max_pool3d_with_index")
@in_float32
def max_pool_with_index(
    g: Context,
    x: Value,
    *,
    kernel_size: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    global_pooling: bool = False,
    adaptive: bool = False,
    ceil_mode: bool = False,
) -> tuple[Value, Value]:
    """Paddle counts an index within its own plane, and ONNX within the whole tensor."""
    sizes = extent(g, x)
    if global_pooling or adaptive:
        counts = g.const([1] * len(sizes) if global_pooling else list(kernel_size))
        return _adaptive(g, x, counts, maximum=True), g.cast(_adaptive_index(g, x, counts), "int32")
    w = Windows.over(sizes, list(kernel_size), strides, explicit_pads(paddings, "EXPLICIT", len(sizes)), ceil_mode)
    plane = g.shape(x, range(2, g.rank(x)))
    area = g.ReduceProd(plane, keepdims=0)
    if w.touch_input:
        index = g.Mod(g.MaxPool(x, pads=w.before + w.after, outputs=2, **w.attributes)[1], area)
    else:
        places = padded(g, g.Reshape(positions(g, area, "float32"), g.vector(1, 1, plane)), w.before, w.after, -1)
        index = g.MaxPool(padded(g, x, w.before, w.after, _LOWEST), outputs=2, **w.attributes)[1]
        index = g.Gather(g.Reshape(places, [-1]), g.Mod(index, g.Size(places)), axis=0)
    return _maximum(g, x, w), g.cast(index, "int32")


@lowers("lp_pool2d")
@in_float32
def lp_pool(
    g: Context,
    x: Value,
    size: Ints | None,
    *,
    norm_type: float,
    strides: Sequence[int],
    paddings: Sequence[int],
    kernel_size: Sequence[int] = (),
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    padding_algorithm: str = "EXPLICIT",
) -> Value:
    x, kernel = from_layout(g, x, data_format), g.fixed(size, "kernel size") or list(kernel_size)
    w = Windows.over([None] * 2, kernel, strides, explicit_pads(paddings, padding_algorithm, 2), ceil_mode)
    before, after = same_pads_at_run_time(g, x, kernel, strides) if padding_algorithm == "SAME" else (w.before, [0, 0])
    powers = padded(g, g.Pow(x, g.const(norm_type, x)), before, g.Add(g.vector(after), w.after))
    sums = g.Mul(g.AveragePool(powers, **w.attributes), np.prod(kernel))
    return to_layout(g, g.Pow(sums, g.const(1 / norm_type, x)), data_format)


@lowers("unpool", "unpool3d")
def unpool(
    g: Context,
    x: Value,
    indices: Value,
    size: Ints | None,
    *,
    ksize: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    output_size: Sequence[int] = (),
) -> Value:
    plane = g.vector(list(output_size) if size is None else size)
    if g.ints(plane) == []:  # the first version has no size: the result is the smallest that pools to the input
        spread = g.Mul(g.Sub(g.shape(x, [2, 3]), 1), list(strides))
        plane = g.Add(spread, np.subtract(ksize, np.multiply(paddings, 2)))
    zeros = g.Expand(g.const(0, x), g.vector(g.shape(x, [0, 1]), g.ReduceProd(plane)))
    scatter = "Scatter" if g.opset < 11 else "ScatterElements"
    y = g.emit(scatter, zeros, g.Reshape(indices, [0, 0, -1]), g.Reshape(x, [0, 0, -1]), axis=2)
    return g.Reshape(y, g.vector(0, 0, plane))
