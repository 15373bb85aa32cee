"""The regions of two-stage detectors: proposing them, sharing them among levels, and pooling them."""

import math

import numpy as np
from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.boxes import area, decoded, halves
from p2o_opt.exporter.ops.spatial import length, positions
from p2o_opt.exporter.ops.suppression import at, best, ordering, row_counts, survivors, where_true
from p2o_opt.exporter.registry import legacy, lowers

legacy("roi_align roi_pool", "X ROIs RoisNum")
legacy(
    "generate_proposals_v2",
    "Scores BboxDeltas ImShape Anchors Variances",
    "RpnRois RpnRoiProbs RpnRoisNum",
    to="generate_proposals",
    rename={"pre_nms_topN": "pre_nms_top_n", "post_nms_topN": "post_nms_top_n"},
)
legacy("distribute_fpn_proposals", "FpnRois RoisNum", "MultiFpnRois* MultiLevelRoIsNum* RestoreIndex")

_LARGEST_GROWTH = math.log(1000 / 16)


def images_of(g: Context, boxes: Value, counts: Value | None, batch: int | None = None) -> tuple[Value, Value]:
    """The image that each box is from, given how many each image has, and the number of images."""
    every = positions(g, length(g, boxes, 0))
    if counts is None:
        if batch != 1:
            g.inexact(
                "a sequence offset tells Paddle which image a box is from, so the model is right for one image only"
            )
        return g.Mul(every, 0), g.const(1)
    ends = g.CumSum(g.Reshape(g.cast(counts, "int64"), [-1]), g.const(0))
    return g.cast(row_counts(g, g.Less(ends, g.Unsqueeze(g.Add(every, 1), axes=[1]))), "int64"), length(g, ends, 0)


def _counts(g: Context, images: Value, batch: Value) -> Value:
    return row_counts(g, g.Equal(g.Unsqueeze(positions(g, batch), axes=[1]), images))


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
    images, samples = images_of(g, boxes, counts, g.size(x, 0))[0], max(sampling_ratio, 0)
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
    images = g.Unsqueeze(g.cast(images_of(g, boxes, counts, g.size(x, 0))[0], boxes), axes=[1])
    rois = g.Concat(images, boxes, axis=1)
    return g.MaxRoiPool(x, rois, pooled_shape=[pooled_height, pooled_width], spatial_scale=spatial_scale)


@lowers("generate_proposals")
def generate_proposals(
    g: Context,
    scores: Value,
    deltas: Value,
    image_size: Value,
    anchors: Value,
    variances: Value,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float = 1.0,
    pixel_offset: bool = True,
) -> tuple[Value, Value, Value]:
    pixel, batch = int(pixel_offset), length(g, scores, 0)
    scores = g.Flatten(g.Transpose(scores, perm=[0, 2, 3, 1]))
    top, which = best(g, scores, pre_nms_top_n or -1)
    firsts = g.Unsqueeze(g.Mul(positions(g, batch), length(g, scores, 1)), axes=[1])
    deltas = g.Gather(g.Reshape(g.Transpose(deltas, perm=[0, 2, 3, 1]), [-1, 4]), g.Add(firsts, which), axis=0)
    anchors, variances = (g.Gather(g.Reshape(table, [-1, 4]), which, axis=0) for table in (anchors, variances))
    deltas = g.Min(g.Mul(deltas, variances), [np.inf, np.inf, _LARGEST_GROWTH, _LARGEST_GROWTH])
    limits = g.Unsqueeze(g.Sub(g.Gather(image_size, [1, 0, 1, 0], axis=1), pixel), axes=[1])
    boxes = g.Relu(g.Min(decoded(g, anchors, deltas, pixel), limits))
    low, high = halves(g, boxes)
    valid = g.Not(g.Less(g.ReduceMin(g.Add(g.Sub(high, low), pixel), axes=[2], keepdims=0), max(min_size, 1)))

    # An image with no box of that size gets one box of zeros, which stands in a last column.
    none = g.Unsqueeze(g.Equal(row_counts(g, valid), 0), axes=[1])
    valid = g.Concat(valid, none, axis=1)
    boxes, top = g.Pad(boxes, pads=[0, 0, 0, 0, 1, 0]), g.Pad(top, pads=[0, 0, 0, 1])
    width = length(g, valid, 1)
    if nms_thresh > 0:
        rows, ranks = survivors(g, boxes, valid, nms_thresh, eta, pixel, post_nms_top_n or -1)
        places = g.Add(g.Mul(rows, width), ranks)
    else:
        places = where_true(g, valid)
    chosen = g.Gather(g.Flatten(boxes, axis=2), places, axis=0)
    return chosen, g.Unsqueeze(at(g, top, places), axes=[1]), _counts(g, g.Div(places, width), batch)


@lowers("distribute_fpn_proposals")
def distribute_fpn_proposals(
    g: Context,
    boxes: Value,
    counts: Value | None,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[list[Value], list[Value] | None, Value]:
    """A box rises one level each time that its side doubles."""
    side = g.Add(g.Div(g.Sqrt(area(g, boxes, int(pixel_offset))), refer_scale), 1e-6)
    steps = 2.0 ** np.arange(min_level + 1 - refer_level, max_level + 1 - refer_level)
    levels = row_counts(g, g.Not(g.Less(g.Unsqueeze(side, axes=[1]), steps)))
    members = [where_true(g, g.Equal(levels, level)) for level in range(max_level - min_level + 1)]
    restore = g.Unsqueeze(g.cast(ordering(g, g.Concat(*members, axis=0)), "int32"), axes=[1])
    totals = None
    if counts is not None:
        images, batch = images_of(g, boxes, counts)
        totals = [_counts(g, at(g, images, member), batch) for member in members]
    return [g.Gather(boxes, member, axis=0) for member in members], totals, restore
