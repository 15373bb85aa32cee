"""Pooling the regions of an image that boxes mark."""

import numpy as np
from onnx_ir import DataType, Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.boxes import coordinates, halves, images_of
from p2o_opt.exporter.ops.spatial import length, positions
from p2o_opt.exporter.registry import legacy, lowers

legacy("roi_align roi_pool psroi_pool", "X ROIs RoisNum")

_NO_KERNELS_FROM = 22  # the opset whose RoiAlign and MaxRoiPool onnxruntime does not run


@lowers("roi_align")
def roi_align(
    g: Context,
    x: Value,
    boxes: Value,
    counts: Value | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Value:
    images, samples = images_of(g, g.variable(1), counts, g.size(x, 0))[0], max(sampling_ratio, 0)
    if g.opset >= _NO_KERNELS_FROM:
        scaled = g.Sub(g.Mul(boxes, spatial_scale), aligned / 2)
        return _align_by_sampling(g, x, scaled, images, (pooled_width, pooled_height), samples, aligned)
    if aligned and g.opset < 16:
        return _align_by_cell(
            g, x, g.Sub(g.Mul(boxes, spatial_scale), 0.5), images, pooled_height, pooled_width, samples
        )
    return g.RoiAlign(
        x,
        boxes,
        images,
        output_height=pooled_height,
        output_width=pooled_width,
        spatial_scale=spatial_scale,
        sampling_ratio=samples,
        coordinate_transformation_mode=None if g.opset < 16 else "half_pixel" if aligned else "output_half_pixel",
    )


def _align_by_cell(g: Context, x: Value, boxes: Value, images: Value, height: int, width: int, samples: int) -> Value:
    """The first RoiAlign widens a box to a pixel. That leaves a lone sample in place, so each cell is its own box."""
    split = samples or 1
    rows, columns = np.indices((height * split, width * split)).reshape(2, -1)
    low, high = halves(g, g.Unsqueeze(boxes, axes=[1]))
    size = g.Div(g.Sub(high, low), [width * split, height * split])
    centres, half = g.Add(low, g.Mul(size, np.stack([columns, rows], 1) + 0.5)), g.Div(g.Max(size, 1), 2)
    half = g.Where(g.Greater(half, 0.5), half, 0.25)  # well below a pixel, so that rounding cannot add a sample
    start = g.Sub(centres, g.Max(half, 0.5))
    cells = g.Reshape(g.Concat(start, g.Add(centres, half), axis=2), [-1, 4])
    images = g.Reshape(g.Add(g.Unsqueeze(images, axes=[1]), np.zeros_like(rows)), [-1])
    y = g.RoiAlign(x, cells, images, sampling_ratio=min(samples, 1))
    y = g.Reshape(y, g.vector(-1, height, split, width, split, g.shape(x, 1)))
    return g.Transpose(g.ReduceMean(y, axes=[2, 4], keepdims=0), perm=[0, 3, 1, 2])


def _align_by_sampling(
    g: Context, x: Value, boxes: Value, images: Value, cells: tuple[int, int], samples: int, aligned: bool
) -> Value:
    """Sample the images, laid one above the other, as finely as the largest box needs. Spare samples weigh nothing."""
    corners, places, weights = coordinates(g, g.Unsqueeze(boxes, axes=[1, 2])), [], []
    for axis, count in enumerate(cells):  # x and then y, each as [box, cell, sample]
        side, size = g.Sub(corners[axis + 2], corners[axis]), length(g, x, 3 - axis, x)
        cell = g.Div(side if aligned else g.Max(side, 1), count)
        taken = g.const([samples], x) if samples else g.Max(g.Ceil(cell), 1)
        index = positions(g, g.Max(g.ReduceMax(taken, keepdims=0), 1), x)
        place = g.Add(corners[axis], g.Mul(cell, g.Add(g.Div(g.Add(index, 0.5), taken), np.arange(count)[:, None])))
        inside = g.And(g.Less(index, taken), g.And(g.GreaterOrEqual(place, -1), g.LessOrEqual(place, size)))
        place = g.Min(g.Relu(place), g.Sub(size, 1))
        if axis == 1:
            place = g.Add(place, g.Mul(g.Unsqueeze(g.cast(images, x), axes=[1, 2]), size))
            size = g.Mul(size, length(g, x, 0, x))
        others = [3, 4] if axis == 1 else [1, 2]
        places.append(g.Unsqueeze(g.Sub(g.Div(g.Add(g.Mul(place, 2), 1), size), 1), axes=[*others, 5]))
        weights.append(g.Unsqueeze(g.Div(g.cast(inside, x), taken), axes=others))
    grid, weight = g.Add(g.Mul(places[0], [1, 0]), g.Mul(places[1], [0, 1])), g.Mul(*weights)
    tall = g.Reshape(g.Transpose(x, perm=[1, 0, 2, 3]), g.vector(1, g.shape(x, 1), -1, g.shape(x, 3)))
    values = g.GridSample(tall, g.Reshape(grid, [1, 1, -1, 2]))
    values = g.Mul(g.Reshape(values, g.vector(g.shape(x, 1), g.shape(weight)), allowzero=1), weight)
    return g.Transpose(g.ReduceSum(values, axes=[3, 5], keepdims=0), perm=[1, 0, 2, 3])


@lowers("roi_pool")
def roi_pool(
    g: Context,
    x: Value,
    boxes: Value,
    counts: Value | None,
    *,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> Value:
    images = images_of(g, g.variable(1), counts, g.size(x, 0))[0]
    if g.opset >= _NO_KERNELS_FROM or x.dtype == DataType.DOUBLE:
        return _max_by_gathering(g, x, g.Mul(boxes, spatial_scale), images, (pooled_height, pooled_width))
    rois = g.Concat(g.Unsqueeze(g.cast(images, boxes), axes=[1]), boxes, axis=1)
    return g.MaxRoiPool(x, rois, pooled_shape=[pooled_height, pooled_width], spatial_scale=spatial_scale)


def _rounded(g: Context, x: Value) -> Value:
    return g.Mul(g.Sign(x), g.Floor(g.Add(g.Abs(x), 0.5)))


def _cells(g: Context, x: Value, images: Value, bounds: list[tuple[Value, Value]]) -> tuple[Value, Value]:
    """The pixels of each cell as [box, row, pixel, column, pixel, channel], and a mask of those that are in it.

    `bounds` has the starts and ends of the rows and then of the columns, as [box, cell, 1]. A cell that is smaller
    than the largest repeats its last pixel.
    """
    index, masks = g.Unsqueeze(images, axes=[1, 2, 3, 4]), []
    for axis, pair in enumerate(bounds):
        size, others = length(g, x, 2 + axis, x), [1, 2] if axis else [3, 4]
        start, end = (g.Min(g.Relu(bound), size) for bound in pair)
        pixel = g.Add(start, positions(g, g.Max(g.ReduceMax(g.Sub(end, start), keepdims=0), 1), x))
        masks.append(g.Unsqueeze(g.Less(pixel, end), axes=[*others, 5]))
        pixel = g.cast(g.Relu(g.Min(pixel, g.Sub(end, 1))), "int64")
        index = g.Add(g.Mul(index, length(g, x, 2 + axis)), g.Unsqueeze(pixel, axes=others))
    return g.Gather(g.Flatten(g.Transpose(x, perm=[0, 2, 3, 1]), axis=3), index, axis=0), g.cast(g.And(*masks), x)


def _max_by_gathering(g: Context, x: Value, boxes: Value, images: Value, cells: tuple[int, int]) -> Value:
    x1, y1, x2, y2 = coordinates(g, g.Unsqueeze(_rounded(g, boxes), axes=[1, 2]))
    bounds = []
    for low, high, count in zip((y1, x1), (y2, x2), cells, strict=True):
        cell, index = g.Div(g.Max(g.Add(g.Sub(high, low), 1), 1), count), np.arange(count)[:, None]
        bounds.append((g.Add(g.Floor(g.Mul(cell, index)), low), g.Add(g.Ceil(g.Mul(cell, index + 1)), low)))
    largest, filled = (g.ReduceMax(part, axes=[2, 4], keepdims=0) for part in _cells(g, x, images, bounds))
    return g.Transpose(g.Mul(largest, filled), perm=[0, 3, 1, 2])


@lowers("psroi_pool")
def psroi_pool(
    g: Context,
    x: Value,
    boxes: Value,
    counts: Value | None,
    *,
    output_channels: int = 1,
    pooled_height: int = 1,
    pooled_width: int = 1,
    spatial_scale: float = 1.0,
) -> Value:
    """Each cell averages channels of its own, which are taken here as an image of their own."""
    cells = pooled_height * pooled_width
    images = g.Mul(images_of(g, g.variable(1), counts, g.size(x, 0))[0], cells)
    images = g.Reshape(g.Add(g.Unsqueeze(images, axes=[1]), np.arange(cells)), [-1])
    x = g.Transpose(g.Reshape(x, g.vector(0, output_channels, cells, g.shape(x, [2, 3]))), perm=[0, 2, 1, 3, 4])
    x = g.Reshape(x, g.vector(-1, g.shape(x, [2, 3, 4])))
    x1, y1, x2, y2 = coordinates(
        g, g.Unsqueeze(g.Mul(g.Add(_rounded(g, boxes), [0, 0, 1, 1]), spatial_scale), axes=[1])
    )
    bounds, shape = [], (pooled_height, pooled_width)
    for low, high, count, index in zip((y1, x1), (y2, x2), shape, np.indices(shape).reshape(2, -1), strict=True):
        cell = g.Div(g.Max(g.Sub(high, low), 0.1), count)
        start, end = (g.Reshape(g.Add(g.Mul(cell, edge), low), [-1, 1, 1]) for edge in (index, index + 1))
        bounds.append((g.Floor(start), g.Ceil(end)))
    pixels, inside = _cells(g, x, images, bounds)
    total, number = (g.ReduceSum(part, axes=[2, 4]) for part in (g.Mul(pixels, inside), inside))
    return g.Transpose(g.Reshape(g.Div(total, g.Max(number, 1)), [-1, *shape, output_channels]), perm=[0, 3, 1, 2])
