"""The boxes that detectors start from, laid over a feature map."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx_ir import Value

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.spatial import length, positions
from p2o_opt.exporter.registry import legacy, lowers

_MOST_IN_A_CELL = 10_000

legacy("prior_box density_prior_box", "Input Image", "Boxes Variances")
legacy("anchor_generator", "Input", "Anchors Variances")

_VARIANCES = (0.1, 0.1, 0.2, 0.2)


def _centres(g: Context, x: Value, offset: float, steps: Sequence[Any]) -> Value:
    """(x, y, x, y) of each cell, as [row, column, 1, 4]."""
    across, down = (
        g.Reshape(g.Mul(g.Add(positions(g, length(g, x, axis), x), offset), step), shape)
        for axis, step, shape in zip((3, 2), steps, ([-1, 1, 1], [-1, 1, 1, 1]), strict=True)
    )
    return g.Add(g.Mul(across, [1, 0, 1, 0]), g.Mul(down, [0, 1, 0, 1]))


def _steps(g: Context, x: Value, image: Value, step_w: float, step_h: float) -> list[Value]:
    if step_w and step_h:
        return [g.const(step_w, x), g.const(step_h, x)]
    return [g.Div(length(g, image, axis, x), length(g, x, axis, x)) for axis in (3, 2)]


def _around(sizes: Sequence[tuple[float, float]]) -> np.ndarray:
    """The corners of boxes with these widths and heights, about the origin."""
    return np.hstack([np.negative(sizes), sizes]) / 2


def _with_variances(g: Context, boxes: Value, variances: Sequence[float]) -> tuple[Value, Value]:
    return boxes, g.Expand(g.const(variances, boxes), g.shape(boxes))


@lowers("prior_box")
def prior_box(
    g: Context,
    x: Value,
    image: Value,
    *,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    variances: Sequence[float] = _VARIANCES,
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Value, Value]:
    ratios, sizes = [1.0], []
    for ratio in aspect_ratios:
        if all(abs(ratio - seen) >= 1e-6 for seen in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    for index, side in enumerate(min_sizes):
        shapes = [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            larger = math.sqrt(side * max_sizes[index])
            shapes.insert(1 if min_max_aspect_ratios_order else len(shapes), (larger, larger))
        sizes += shapes
    boxes = g.Add(_centres(g, x, offset, _steps(g, x, image, step_w, step_h)), _around(sizes))
    boxes = g.Div(boxes, g.cast(g.shape(image, [3, 2, 3, 2]), x))
    return _with_variances(g, g.Clip(boxes, min=0.0, max=1.0) if clip else boxes, variances)


@lowers("density_prior_box")
def density_prior_box(
    g: Context,
    x: Value,
    image: Value,
    *,
    densities: Sequence[int],
    fixed_sizes: Sequence[float],
    fixed_ratios: Sequence[float],
    variances: Sequence[float] = _VARIANCES,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    flatten_to_2d: bool = False,
) -> tuple[Value, Value]:
    """Each shape is repeated on a square lattice within its cell, whose spacing is a whole number of pixels."""
    if sum(density**2 for density in densities) * len(fixed_ratios) > _MOST_IN_A_CELL:
        raise Unsupported(f"it has over {_MOST_IN_A_CELL:,} boxes in a cell, which is the limit")
    sizes, lattice, divisors = [], [], []
    for side, density in zip(fixed_sizes, densities, strict=True):
        for ratio in fixed_ratios:
            for row, column in np.ndindex(density, density):
                sizes.append((side * math.sqrt(ratio), side / math.sqrt(ratio)))
                lattice.append([column + 0.5, row + 0.5] * 2)
                divisors.append([density])
    steps = _steps(g, x, image, step_w, step_h)
    cell = g.Floor(g.Div(g.Add(*steps), 2))
    shifts = g.Sub(g.Mul(g.Floor(g.Div(cell, divisors)), lattice), g.Div(cell, 2))
    boxes = g.Add(_centres(g, x, offset, steps), g.Add(shifts, _around(sizes)))
    boxes = g.Div(boxes, g.cast(g.shape(image, [3, 2, 3, 2]), x))
    boxes = g.Min(g.Max(boxes, [0, 0, -np.inf, -np.inf]), [np.inf, np.inf, 1, 1])
    boxes = g.Clip(boxes, min=0.0, max=1.0) if clip else boxes
    return _with_variances(g, g.Reshape(boxes, [-1, 4]) if flatten_to_2d else boxes, variances)


@lowers("anchor_generator")
def anchor_generator(
    g: Context,
    x: Value,
    *,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float] = _VARIANCES,
    stride: Sequence[float] = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Value, Value]:
    sizes = []
    for ratio in aspect_ratios:
        width = math.floor(math.sqrt(stride[0] * stride[1] / ratio) + 0.5)
        height = math.floor(width * ratio + 0.5)
        sizes += [(side / stride[0] * width - 1, side / stride[1] * height - 1) for side in anchor_sizes]
    return _with_variances(g, g.Add(_centres(g, x, offset, stride), _around(sizes) - offset), variances)
