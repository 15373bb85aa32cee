"""Decoding, clipping and comparing boxes, whose last axis is (x1, y1, x2, y2)."""

from collections.abc import Sequence
from typing import cast

import numpy as np
from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.selecting import row_counts
from p2o_opt.exporter.ops.spatial import length, positions
from p2o_opt.exporter.program import Var
from p2o_opt.exporter.registry import legacy, lowers

legacy("yolo_box", "X ImgSize", "Boxes Scores")
legacy("box_coder", "PriorBox PriorBoxVar TargetBox", "OutputBox")
legacy("box_clip", "Input ImInfo", "Output")
legacy("box_decoder_and_assign", "PriorBox PriorBoxVar TargetBox BoxScore", "DecodeBox OutputAssignBox")
legacy("iou_similarity", "X Y")


def images_of(g: Context, boxes: Var, counts: Value | None, batch: int | None = None) -> tuple[Value, Value]:
    """The image that each box is from, and the number of images: by how many each has, or else by the boxes' LoD."""
    every, lod = g.indices(cast(Value, g.read(boxes)), 0), g.lod(boxes, required=False)
    if counts is None and not lod:
        if batch != 1:
            g.inexact("nothing says which image a box is from, so the model is right for one image only")
        return g.Mul(every, 0), g.const(1)
    ends = g.CumSum(g.vector(counts or lod[-1]), g.const(0))
    return g.cast(row_counts(g, g.Less(ends, g.Unsqueeze(g.Add(every, 1), axes=[1]))), "int64"), length(g, ends, 0)


def halves(g: Context, boxes: Value) -> list[Value]:
    return [g.Slice(boxes, [start], [start + 2], [g.rank(boxes) - 1]) for start in (0, 2)]


def coordinates(g: Context, boxes: Value) -> list[Value]:
    return [g.Gather(boxes, index, axis=g.rank(boxes) - 1) for index in range(4)]


def measured(g: Context, boxes: Value, pixel: int) -> list[Value]:
    """The four coordinates and the area, which is 0 inside out. `pixel` is 1 where a box includes its far edge."""
    x1, y1, x2, y2 = coordinates(g, boxes)
    width, height = g.Sub(x2, x1), g.Sub(y2, y1)
    area = g.Mul(g.Add(width, pixel), g.Add(height, pixel))
    return [x1, y1, x2, y2, g.Where(g.Less(g.Min(width, height), 0), 0, area)]


def overlap(g: Context, a: list[Value], b: list[Value], pixel: int) -> Value:
    """Intersection over union of measured boxes, as Paddle has it: 0 across any gap, and NaN where none has an area."""
    sides, gaps = [], []
    for axis in (0, 1):
        side = g.Sub(g.Min(a[axis + 2], b[axis + 2]), g.Max(a[axis], b[axis]))
        sides.append(g.Add(side, pixel) if pixel else side)
        gaps.append(g.Or(g.Less(a[axis + 2], b[axis]), g.Less(b[axis + 2], a[axis])))
    common = g.Mul(*sides)
    return g.Where(g.Or(*gaps), 0, g.Div(common, g.Sub(g.Add(a[4], b[4]), common)))


def decoded(g: Context, priors: Value, deltas: Value, pixel: int) -> Value:
    (low, high), (shift, growth) = halves(g, priors), halves(g, deltas)
    size = g.Add(g.Sub(high, low), pixel)
    centre = g.Add(g.Mul(shift, size), g.Add(low, g.Mul(size, 0.5)))
    half = g.Mul(g.Exp(growth), g.Mul(size, 0.5))
    return g.Concat(g.Sub(centre, half), g.Sub(g.Add(centre, half), pixel), axis=g.rank(deltas) - 1)


@lowers("box_coder")
def box_coder(
    g: Context,
    priors: Value,
    spread: Value | None,
    targets: Value,
    *,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Sequence[float] = (),
) -> Value:
    pixel = int(not box_normalized)
    if code_type == "decode_center_size":
        if axis == 1:
            priors, spread = g.Unsqueeze(priors, axes=[1]), None if spread is None else g.Unsqueeze(spread, axes=[1])
        return decoded(g, priors, g.Mul(targets, spread or list(variance) or 1), pixel)
    (low, high), (start, end) = halves(g, priors), halves(g, g.Unsqueeze(targets, axes=[1]))
    size = g.Add(g.Sub(high, low), pixel)
    shift = g.Div(g.Sub(g.Mul(g.Add(start, end), 0.5), g.Add(low, g.Mul(size, 0.5))), size)
    growth = g.Log(g.Abs(g.Div(g.Add(g.Sub(end, start), pixel), size)))
    return g.Div(g.Concat(shift, growth, axis=2), spread or list(variance) or 1)


@lowers("box_clip")
def box_clip(g: Context, boxes: Value, info: Value) -> Value:
    """`info` holds each image's height, width and scale."""
    sizes = g.Floor(g.Add(g.Div(g.Gather(info, [1, 0], axis=1), g.Gather(info, [2], axis=1)), 0.5))
    limits = g.Tile(g.Sub(sizes, 1), g.vector(1, g.Div(g.shape(boxes, -1), 2)))
    limits = g.Gather(limits, images_of(g, g.variable(0), None, g.size(info, 0))[0], axis=0)
    between = list(range(1, g.rank(boxes) - 1))
    return g.Relu(g.Min(boxes, g.Unsqueeze(limits, axes=between) if between else limits))


@lowers("box_decoder_and_assign")
def decode_and_assign(
    g: Context, priors: Value, spread: Value, deltas: Value, scores: Value, *, box_clip: float = 4.135
) -> tuple[Value, Value]:
    """Each prior's box for every class, and the one for its best class other than the background, which is 0."""
    deltas = g.Mul(g.Reshape(deltas, g.vector(-1, g.shape(scores, 1), 4)), g.Slice(g.Reshape(spread, [-1]), [0], [4]))
    boxes = decoded(g, g.Unsqueeze(priors, axes=[1]), g.Min(deltas, [np.inf, np.inf, box_clip, box_clip]), 1)
    best = g.ArgMax(g.Where(g.Equal(g.indices(scores, 1), 0), -1, scores), axis=1, keepdims=0)
    rows = g.Add(g.Mul(g.indices(scores, 0), length(g, scores, 1)), best)
    assigned = g.Gather(g.Flatten(boxes, axis=2), rows, axis=0)
    return g.Flatten(boxes), g.Where(g.Unsqueeze(g.Greater(best, 0), axes=[1]), assigned, priors)


@lowers("iou_similarity")
def iou_similarity(g: Context, a: Value, b: Value, *, box_normalized: bool = True) -> Value:
    def product(low: Value, high: Value, least: float) -> Value:
        return g.ReduceProd(g.Max(g.Add(g.Sub(high, low), int(not box_normalized)), least), axes=[2], keepdims=0)

    first, second = halves(g, g.Unsqueeze(a, axes=[1])), halves(g, g.Unsqueeze(b, axes=[0]))
    common = product(g.Max(first[0], second[0]), g.Min(first[1], second[1]), 0)
    both = g.Add(product(first[0], first[1], -np.inf), product(second[0], second[1], -np.inf))
    return g.Div(common, g.Add(g.Sub(both, common), 1e-10))


@lowers("yolo_box")
def yolo_box(
    g: Context,
    x: Value,
    image_size: Value,
    *,
    anchors: Sequence[int],
    class_num: int,
    conf_thresh: float = 0.01,
    downsample_ratio: int = 32,
    clip_bbox: bool = True,
    scale_x_y: float = 1.0,
    iou_aware: bool = False,
    iou_aware_factor: float = 0.5,
) -> tuple[Value, Value]:
    """The fields stay ahead of the cells, as [image, anchor, field, row, column], until the end."""
    count, plane = len(anchors) // 2, g.shape(x, [2, 3])
    if iou_aware:
        quality, x = g.Split(x, split=[count, count * (5 + class_num)], axis=1, outputs=2)
    fields = g.Reshape(x, g.vector(0, count, 5 + class_num, plane))
    shift, growth, confidence, classes = g.Split(fields, split=[2, 2, 1, class_num], axis=2, outputs=4)
    confidence = g.Sigmoid(confidence)
    if iou_aware:
        quality = g.Pow(g.Sigmoid(g.Unsqueeze(quality, axes=[2])), g.const(iou_aware_factor, x))
        confidence = g.Mul(g.Pow(confidence, g.const(1 - iou_aware_factor, x)), quality)

    columns, rows = (positions(g, length(g, x, axis), x) for axis in (3, 2))
    cells = g.Add(g.Mul(columns, [[[1]], [[0]]]), g.Mul(g.Unsqueeze(rows, axes=[1]), [[[0]], [[1]]]))
    image = g.Reshape(g.Gather(g.cast(image_size, x), [1, 0], axis=1), [-1, 1, 2, 1, 1])
    cell_size = g.Div(image, g.Reshape(g.cast(g.shape(x, [3, 2]), x), [2, 1, 1]))
    centre = g.Mul(g.Add(g.Mul(g.Sigmoid(shift), scale_x_y), g.Sub(cells, (scale_x_y - 1) / 2)), cell_size)
    half = g.Mul(g.Exp(growth), g.Mul(cell_size, np.reshape(anchors, (-1, 2, 1, 1)) / (2 * downsample_ratio)))
    low, high = g.Sub(centre, half), g.Add(centre, half)
    if clip_bbox:
        low, high = g.Relu(low), g.Min(high, g.Sub(image, 1))

    def by_box(values: Value, width: int) -> Value:
        return g.Reshape(g.Transpose(values, perm=[0, 1, 3, 4, 2]), [0, -1, width])

    faint = g.Less(confidence, conf_thresh)
    boxes = g.Where(faint, 0, g.Concat(low, high, axis=2))
    return by_box(boxes, 4), by_box(g.Mul(g.Sigmoid(classes), g.Where(faint, 0, confidence)), class_num)
