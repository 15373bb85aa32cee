"""The overlap of rotated boxes and other polygons, whose last axis is (x1, y1, x2, y2, x3, y3 and so on)."""

import numpy as np
from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.selecting import at, where_true
from p2o_opt.exporter.ops.slicing import END
from p2o_opt.exporter.ops.spatial import length

_ROUNDING = 1e-12  # an IoU below this is what is left of terms that cancel


def polygon_bounds(g: Context, polygons: Value) -> list[Value]:
    """The least x and y of each polygon in [row, rank, coordinate], and then the greatest."""
    axes = [g.Slice(polygons, [start], [END], [2], [2]) for start in (0, 1)]
    return [g.emit(reduce, axis, axes=[2], keepdims=0) for reduce in ("ReduceMin", "ReduceMax") for axis in axes]


def polygon_overlap(g: Context, polygons: Value, bounds: list[Value], chosen: Value, wanted: Value) -> Value:
    """The IoU of the wanted polygons [row, rank] with each row's chosen one, a flat index in [row, 1]; 0 elsewhere."""
    for low, high in zip(bounds[:2], bounds[2:], strict=True):  # only those whose bounds meet are worth the work
        wanted = g.And(wanted, g.And(g.Less(low, at(g, high, chosen)), g.Less(at(g, low, chosen), high)))
    near, flat = where_true(g, wanted), g.Flatten(polygons, axis=2)
    partners = at(g, chosen, g.Div(near, length(g, wanted, 1)))
    first, second = (g.cast(g.Gather(flat, indices, axis=0), "float64") for indices in (near, partners))
    zeros = g.Expand(g.const(0, polygons), g.shape(flat, 0))
    return g.Reshape(g.ScatterElements(zeros, near, g.cast(_iou(g, first, second), polygons)), g.shape(wanted))


def _iou(g: Context, first: Value, second: Value) -> Value:
    """Of two lists of polygons that do not cross themselves, pair by pair.

    A polygon is the sum of the strips below its edges, each signed by whether its edge runs left or right. So the
    common area is a signed sum over all pairs of edges, in which everything cancels but half the area between the two.
    """
    edges = _edges(g, first, new_axis=1), _edges(g, second, new_axis=0)
    left = g.Max(*(g.Min(x, g.Add(x, dx)) for x, _, dx, _ in edges))
    right = g.Min(*(g.Max(x, g.Add(x, dx)) for x, _, dx, _ in edges))

    def gap_at(place: Value) -> Value:
        heights = [g.Add(y, g.Mul(g.Sub(place, x), _quotient(g, dy, dx))) for x, y, dx, dy in edges]
        return g.Sub(*heights)

    start, end = gap_at(left), gap_at(right)
    both = g.Add(g.Abs(start), g.Abs(end))
    crossing = _quotient(g, g.Min(g.Mul(start, end), 0), both)  # where edges cross, two triangles lie between them
    between = g.Mul(g.Max(g.Sub(right, left), 0), g.Add(g.Mul(both, 0.5), crossing))
    signs = g.Mul(*(g.Sign(dx) for _, _, dx, _ in edges))

    def area(strips: Value) -> Value:
        return g.Abs(g.ReduceSum(strips, axes=[0, 1], keepdims=0))

    common = g.Mul(area(g.Mul(between, signs)), 0.5)
    areas = [area(g.Mul(dx, g.Add(y, g.Mul(dy, 0.5)))) for _, y, dx, dy in edges]
    iou = _quotient(g, common, g.Sub(g.Add(*areas), common))
    return g.Where(g.And(g.Greater(iou, _ROUNDING), g.Greater(g.Min(*areas), 0)), iou, 0)


def _edges(g: Context, polygons: Value, new_axis: int) -> tuple[Value, Value, Value, Value]:
    """Where each edge starts and how far it runs: x, y, dx and dy, as [edge, polygon] with a new axis."""
    columns, starts = g.Unsqueeze(g.Transpose(polygons), axes=[new_axis]), np.arange(0, g.size(polygons, 1) or 0, 2)
    x, y, next_x, next_y = (
        g.Gather(columns, points + offset, axis=1 - new_axis)
        for points in (starts, np.roll(starts, -1))
        for offset in (0, 1)
    )
    return x, y, g.Sub(next_x, x), g.Sub(next_y, y)


def _quotient(g: Context, top: Value, bottom: Value) -> Value:
    """0 in place of a division by 0."""
    return g.Where(g.Greater(g.Abs(bottom), 0), g.Div(top, bottom), 0)
