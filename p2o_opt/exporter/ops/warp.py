"""Reading an image at places that the model computes."""

from collections.abc import Sequence

import numpy as np
from onnx_ir import DataType, Value

from p2o_opt.exporter.context import Context, Ints
from p2o_opt.exporter.ops.spatial import filter_size, length, positions
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.decompose import sampling

legacy("grid_sampler", "X Grid", "Output", to="grid_sample", halves_away=True)
legacy("affine_grid", "Theta OutputShape|@output_shape", "Output")
legacy("deformable_conv deformable_conv_v1", "Input Offset Filter Mask", "Output", to="deformable_conv")


@lowers("grid_sample")
def grid_sample(
    g: Context,
    x: Value,
    grid: Value,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    halves_away: bool = False,
) -> Value:
    """Halfway between two pixels, Paddle 2 rounds away from zero and Paddle 3 to the even one.

    Both reflect a place before they round it, and onnxruntime after.
    """
    if mode == "bilinear" and g.opset >= 20:
        mode = "linear"
    elif mode == "nearest" and halves_away:
        mode = sampling.NEAREST_AWAY
    other_ties = mode == sampling.NEAREST_AWAY or (mode, padding_mode) == ("nearest", "reflection")
    if other_ties or (g.opset < 20 and (g.rank(x) != 4 or x.dtype == DataType.DOUBLE)):
        return sampling.grid_sample(g, x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners)
    return g.GridSample(x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners)


@lowers("affine_grid")
def affine_grid(g: Context, theta: Value, shape: Ints, *, align_corners: bool = True) -> Value:
    """Each column of `theta` is scaled by the places along its axis, and the last one is the shift."""
    sizes = g.vector(shape)
    axes = g.size(theta, 1) or (g.size(sizes, 0) or 4) - 2
    columns = g.Unsqueeze(theta, axes=list(range(1, axes + 1)))
    grid = g.Gather(columns, axes, axis=axes + 2)
    for axis in range(axes):
        count = g.Gather(sizes, 2 + axis, axis=0)
        index, size = positions(g, count, theta), g.cast(count, theta)
        if align_corners:
            place = g.Sub(g.Div(g.Mul(index, 2), g.Max(g.Sub(size, 1), 1)), 1)
        else:
            place = g.Sub(g.Div(g.Add(g.Mul(index, 2), 1), size), 1)
        place = g.Reshape(place, [-1] + [1] * (axes - axis))
        grid = g.Add(grid, g.Mul(g.Gather(columns, axes - 1 - axis, axis=axes + 2), place))
    return grid


@lowers("deformable_conv")
def deformable_conv(
    g: Context,
    x: Value,
    offset: Value,
    weight: Value,
    mask: Value | None,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    dilations: Sequence[int] = (1, 1),
    deformable_groups: int = 1,
    groups: int = 1,
) -> Value:
    """Sample one plane for each channel and tap of the filter, then mix the planes by a 1x1 convolution."""
    taps = np.indices(filter_size(g, weight)).reshape(2, -1)
    count, plane = taps.shape[1], g.shape(offset, [2, 3])
    shifts = g.Reshape(offset, g.vector(-1, count, 2, plane))
    places = []
    for axis in (1, 0):
        tap = g.const((taps[axis] * dilations[axis] - paddings[axis] + 0.5).reshape(-1, 1, 1), x)
        steps = g.Mul(positions(g, length(g, offset, 2 + axis), x), strides[axis])
        centre = g.Add(g.Gather(shifts, axis, axis=2), g.Add(tap, g.Reshape(steps, [-1] + [1] * (1 - axis))))
        place = g.Sub(g.Mul(centre, g.Div(2, length(g, x, 2 + axis, x))), 1)
        places.append(g.Reshape(place, [0, count, -1, 1]))
    if deformable_groups > 1:
        x = g.Reshape(x, g.vector(-1, g.Div(g.shape(x, 1), deformable_groups), g.shape(x, [2, 3])))
    planes = grid_sample(g, x, g.Concat(*places, axis=3), align_corners=False)
    if mask is not None:
        planes = g.Mul(planes, g.Reshape(mask, g.vector(-1, 1, count, g.shape(planes, 3))))
    planes = g.Reshape(planes, g.vector(-1, g.Mul(g.shape(weight, 1), groups * count), plane))
    return g.Conv(planes, g.Reshape(weight, [0, -1, 1, 1]), kernel_shape=[1, 1], group=groups)
