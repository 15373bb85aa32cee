"""GridSample written with Gather."""

import functools
import itertools

from onnx_ir import Value

from p2o_opt.errors import NeedsOpset
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.decompose import decomposes

NEAREST_AWAY = "nearest_away"  # a mode that ONNX lacks: halves round away from zero, not to the even pixel


def _taps(
    g: Builder, point: Value, size: Value, mode: str, padding_mode: str, align_corners: int
) -> list[tuple[Value, Value]]:
    """The pixels that coordinates from -1 to 1 read along one axis, each with its weight."""
    last = g.Sub(size, 1)
    if padding_mode == "reflection":
        turn = g.Abs(g.Add(point, 1))
        point = g.Sub(1, g.Abs(g.Sub(g.Sub(turn, g.Mul(g.Floor(g.Div(turn, 4)), 4)), 2)))
    point = g.Add(g.Mul(point, g.Div(last if align_corners else size, 2)), g.Div(last, 2))
    if padding_mode != "zeros":
        point = g.Min(g.Relu(point), last)
    if mode == "nearest":
        taps = [(g.Round(point), g.const(1, point))]
    elif mode == NEAREST_AWAY:
        taps = [(g.Mul(g.Sign(point), g.Floor(g.Add(g.Abs(point), 0.5))), g.const(1, point))]
    else:
        low = g.Floor(point)
        share = g.Sub(point, low)
        taps = [(low, g.Sub(1, share)), (g.Add(low, 1), share)]
    inside = []
    for pixel, weight in taps:
        nearest = g.Min(g.Relu(pixel), last)
        fits = g.Less(g.Abs(g.Sub(pixel, nearest)), 0.5)
        inside.append((g.cast(nearest, "int64"), g.Mul(weight, g.cast(fits, weight))))
    return inside


@decomposes("GridSample")
def grid_sample(
    g: Builder, x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Value:
    """With the channels last, each pixel is one row to gather."""
    if "cubic" in mode:
        raise NeedsOpset("a cubic GridSample", 16)
    axes = g.rank(x) - 2
    rows = g.Flatten(g.Transpose(x, perm=[0, *range(2, axes + 2), 1]), axis=axes + 1)
    sizes = [g.Gather(g.Shape(x), axis, axis=0) for axis in range(axes + 2)]
    taps = [
        _taps(g, g.Gather(grid, axes - 1 - axis, axis=axes + 1), g.cast(size, grid), mode, padding_mode, align_corners)
        for axis, size in enumerate(sizes[2:])
    ]
    image = g.const(0) if g.size(x, 0) == 1 else g.Reshape(g.Range(0, sizes[0], 1), [-1] + [1] * axes)
    terms = []
    for corner in itertools.product(*taps):
        row = image
        for size, (pixel, _) in zip(sizes[2:], corner, strict=True):
            row = g.Add(g.Mul(row, size), pixel)
        weight = functools.reduce(g.Mul, [weight for _, weight in corner])
        terms.append(g.Mul(g.Gather(rows, row, axis=0), g.Unsqueeze(g.cast(weight, x), axes=[axes + 1])))
    return g.Transpose(functools.reduce(g.Add, terms), perm=[0, axes + 1, *range(1, axes + 1)])
