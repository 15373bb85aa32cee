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


def overshoots(interpolation: str) -> bool:
    return interpolation in _FILTERS and _FILTERS[interpolation][1] > 1


def counting(g: Builder, count: Value) -> Value:
    """0, 1, 2 and so on, as doubles."""
    return g.cast(g.Range(0, g.scalar(count, "int64"), 1), "float64")


def whole_part(g: Builder, x: Value) -> Value:
    """Of a double that is not negative. Older releases of onnxruntime have no Floor for doubles."""
    return g.cast(g.cast(x, "int64"), "float64")


def resizing(g: Builder, before: Value, after: Value, steps: Value, axis: int, interpolation: str) -> Taps:
    """For one axis, from one size to another, whose places lie `steps` apart. All three are pairs of doubles."""
    length, count, step = (g.Gather(pair, axis) for pair in (before, after, steps))
    places = counting(g, count)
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


def resampled(g: Builder, pixels: Value, rows: Taps, columns: Taps, channels: list[int]) -> Value:
    """From [height, width, channel] to planes [channel, height, width], with these channels in this order."""
    depth = g.size(pixels, 2)
    by_column = g.Transpose(resampled_rows(g, g.Flatten(pixels, axis=1), rows), perm=[1, 0])
    planes = []
    for channel in channels:
        own = Taps(g.Add(g.Mul(columns.indices, depth), channel), columns.weights)
        planes.append(g.Transpose(resampled_rows(g, by_column, own), perm=[1, 0]))
    return g.Concat(*(g.Unsqueeze(plane, axes=[0]) for plane in planes), axis=0)
