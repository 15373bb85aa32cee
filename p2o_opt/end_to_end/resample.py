"""Resizing by gathering rows and weighing them.

ONNX's Resize has no Lanczos, and onnxruntime's is slow for a cubic and rounds bytes down. Here each filter is a few
nodes that compute its weights, and a large photo never becomes floats as a whole.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx_ir import Value

from p2o_opt.graph.builder import Builder

Kernel = Callable[[Builder, Value], Value]  # from a distance within its radius to a weight
_ONE = 2048  # in the fixed point of OpenCV's weights for bytes


@dataclass(frozen=True)
class Source:
    pixels: Value  # [height, width, channel]
    size: Value
    channels: list[int]  # those that the result has, in its order
    is_bytes: bool  # in Python, where the result is then rounded and clipped


@dataclass(frozen=True)
class Taps:
    """For each place of the result: the places that it reads [place, tap], and their weights [place, 1, tap]."""

    indices: Value
    weights: Value


def _triangle(g: Builder, x: Value) -> Value:
    return g.Sub(1, x)


def _cubic(a: float) -> Kernel:
    def kernel(g: Builder, x: Value) -> Value:
        near = g.Add(g.Mul(g.Sub(g.Mul(x, a + 2), a + 3), g.Mul(x, x)), 1)
        far = g.Mul(g.Sub(g.Mul(g.Add(g.Mul(g.Sub(x, 5), x), 8), x), 4), a)
        return g.Where(g.Less(x, 1), near, far)

    return kernel


def _lanczos(radius: int) -> Kernel:
    def kernel(g: Builder, x: Value) -> Value:
        angle = g.Mul(g.Max(x, 1e-4), math.pi)
        return g.Div(g.Mul(g.Sin(angle), g.Sin(g.Div(angle, radius))), g.Mul(angle, angle))

    return kernel


_FILTERS: dict[str, tuple[Kernel, int]] = {  # each with its radius
    "linear": (_triangle, 1),
    "cubic": (_cubic(-0.75), 2),
    "lanczos": (_lanczos(4), 4),
    "pillow_linear": (_triangle, 1),
    "pillow_cubic": (_cubic(-0.5), 2),
    "pillow_lanczos": (_lanczos(3), 3),
}


def counting(g: Builder, count: Value) -> Value:
    """0, 1, 2 and so on, as doubles."""
    return g.cast(g.Range(0, g.scalar(count, "int64"), 1), "float64")


def whole_part(g: Builder, x: Value) -> Value:
    """Of a double that is not negative. Older releases of onnxruntime have no Floor for doubles."""
    return g.cast(g.cast(x, "int64"), "float64")


def resized(g: Builder, source: Source, steps: Value, corner: Value, size: Value, interpolation: str) -> Value:
    """Planes [channel, height, width] of a window of the result, whose pixels lie `steps` apart in the source.

    The three values are pairs of doubles.
    """
    rows, columns = (
        _taps(g, source, steps, g.Add(counting(g, g.Gather(size, axis)), g.Gather(corner, axis)), axis, interpolation)
        for axis in (0, 1)
    )
    if source.is_bytes and interpolation in ("linear", "cubic", "lanczos"):
        rows, columns = (Taps(x.indices, g.Div(g.Round(g.Mul(x.weights, _ONE)), _ONE)) for x in (rows, columns))
    is_exact = source.is_bytes and interpolation == "linear"
    table = g.Flatten(source.pixels, axis=1)
    read = g.Gather(table, _by_tap(g, rows.indices), axis=0) if is_exact else resampled_rows(g, table, rows)
    by_column, planes = g.Transpose(read, perm=[1, 0]), []
    for channel in source.channels:
        own = Taps(g.Add(g.Mul(columns.indices, g.size(source.pixels, 2)), channel), columns.weights)
        plane = resampled_rows(g, by_column, own)
        plane = _as_opencv_rounds(g, plane, rows) if is_exact else plane
        if source.is_bytes and not is_exact:
            plane = g.Round(g.Clip(plane, min=0, max=255))
        planes.append(g.Unsqueeze(g.Transpose(plane, perm=[1, 0]), axes=[0]))
    return g.Concat(*planes, axis=0)


def _by_tap(g: Builder, table: Value) -> Value:
    """All the first taps, and then all the second ones."""
    return g.Reshape(g.Transpose(g.Flatten(table, axis=1), perm=[1, 0]), [-1])


def _as_opencv_rounds(g: Builder, pairs: Value, rows: Taps) -> Value:
    """Its linear resize of bytes cuts each row's share to quarters. A score can move by 0.01 with that."""
    quarters = g.Floor(g.Mul(pairs, g.Mul(_by_tap(g, rows.weights), 4)))
    return g.Floor(g.Add(g.Squeeze(g.MatMul([[0.25, 0.25]], g.Reshape(quarters, [0, 2, -1])), axes=[1]), 0.5))


def _taps(g: Builder, source: Source, steps: Value, places: Value, axis: int, interpolation: str) -> Taps:
    length, step = g.Gather(source.size, axis), g.Gather(steps, axis)
    if interpolation == "nearest":
        return taps_at(g, whole_part(g, g.Mul(places, step)), length, "linear")
    if interpolation == "area":
        return _areas(g, places, step, length, g.Less(g.ReduceMin(steps, keepdims=0), 1))
    centres = g.Sub(g.Mul(g.Add(places, 0.5), step), 0.5)
    widens = interpolation.startswith("pillow")
    return taps_at(g, centres, length, interpolation, g.cast(g.Max(step, 1), "float32") if widens else None)


def _areas(g: Builder, places: Value, step: Value, length: Value, enlarges: Value) -> Taps:
    """The mean over each span. If either axis is enlarged, OpenCV blends only the two places at a span's start."""
    starts = g.Mul(places, step)
    first = whole_part(g, starts)
    blend = g.Max(g.Sub(g.Add(places, 1), g.Div(g.Add(first, 1), step)), 0)
    blend = g.cast(g.cast(blend, "float32"), "float64")
    starts = g.Where(enlarges, g.Add(first, g.Sub(blend, whole_part(g, blend))), starts)
    starts, span = g.Unsqueeze(g.cast(starts, "float32"), axes=[1]), g.cast(g.Where(enlarges, 1, step), "float32")
    read = g.Add(g.Floor(starts), g.Range(0, g.Add(g.Ceil(span), 1), 1))
    shares = g.Div(g.Relu(g.Sub(g.Min(g.Add(read, 1), g.Add(starts, span)), g.Max(read, starts))), span)
    return Taps(g.cast(g.Min(read, g.Sub(g.cast(length, "float32"), 1)), "int64"), g.Unsqueeze(shares, axes=[1]))


def taps_at(g: Builder, centres: Value, length: Value, interpolation: str, spread: Value | None = None) -> Taps:
    """OpenCV repeats the edge. Pillow widens its filter by `spread`, and leaves out what lies past the edge."""
    kernel, radius = _FILTERS[interpolation]
    centres, last = g.Unsqueeze(g.cast(centres, "float32"), axes=[1]), g.Sub(g.cast(length, "float32"), 1)
    if spread is None:
        places = g.Add(g.Floor(centres), np.arange(1 - radius, 1 + radius))
        weights = kernel(g, g.Abs(g.Sub(places, centres)))
        inside = g.Clip(places, min=0, max=last)
    else:
        reach = g.Mul(spread, radius)
        places = g.Add(g.Floor(g.Sub(centres, reach)), g.Range(1, g.Add(g.Ceil(g.Mul(reach, 2)), 1), 1))
        distances, inside = g.Div(g.Abs(g.Sub(places, centres)), spread), g.Clip(places, min=0, max=last)
        weights = g.Where(g.And(g.Less(distances, radius), g.Equal(inside, places)), kernel(g, distances), 0)
    weights = g.Div(weights, g.ReduceSum(weights, axes=[1]))
    return Taps(g.cast(inside, "int64"), g.Unsqueeze(weights, axes=[1]))


def resampled_rows(g: Builder, table: Value, taps: Taps) -> Value:
    """A matrix of floats with a row for each place of the taps. A row is one run of memory, so this is quick."""
    return g.Squeeze(g.MatMul(taps.weights, g.cast(g.Gather(table, taps.indices, axis=0), "float32")), axes=[1])
