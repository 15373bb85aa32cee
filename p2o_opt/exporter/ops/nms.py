"""Non-maximum suppression: plain, over classes, and by a matrix of overlaps."""

from dataclasses import dataclass

import numpy as np
from onnx_ir import Value

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.boxes import halves, measured, overlap
from p2o_opt.exporter.ops.counted_loop import counted_loop
from p2o_opt.exporter.ops.regions import images_of
from p2o_opt.exporter.ops.spatial import length, positions
from p2o_opt.exporter.ops.suppression import (
    at,
    best,
    non_max_suppression,
    ordering,
    row_counts,
    survivors,
    where_true,
)
from p2o_opt.exporter.registry import legacy, lowers

legacy(
    "multiclass_nms multiclass_nms2 multiclass_nms3",
    "BBoxes Scores RoisNum",
    "Out Index NmsRoisNum",
    to="multiclass_nms3",
)
legacy("matrix_nms", "BBoxes Scores", "Out Index RoisNum")
legacy("nms", "Boxes", "KeepBoxesIdxs", rename={"iou_threshold": "threshold"})


@dataclass
class Candidates:
    """One row for each image and class that has a score above the threshold, with its best boxes first."""

    images: Value  # [row]
    labels: Value  # [row]
    scores: Value  # [row, rank]
    valid: Value  # [row, rank]
    columns: Value  # [row, rank]: which of the image's boxes


def _candidates(g: Context, scores: Value, threshold: float, limit: int, background: int) -> Candidates:
    """From scores [image, class, box]. Few pass the threshold, so the table is cut down before it is sorted.

    The first row and a spare column always stay, which saves the later steps from empty tensors.
    """

    def promising(table: Value, axis: int) -> Value:
        return g.Greater(g.ReduceMax(table, axes=[axis], keepdims=0), threshold)

    classes, table = length(g, scores, 1), g.Flatten(scores, axis=2)
    every = positions(g, length(g, table, 0))
    counted = g.Not(g.Equal(g.Mod(every, classes), background))
    rows = where_true(g, g.Or(g.And(counted, promising(table, 1)), g.Equal(every, 0)))
    counted = g.Unsqueeze(at(g, counted, rows), axes=[1])
    table = g.Add(g.Gather(table, rows, axis=0), g.Where(counted, g.const(0, table), -np.inf))
    columns = where_true(g, promising(table, 0))
    table = g.Concat(g.Gather(table, columns, axis=1), g.Expand(g.const(-np.inf, table), g.shape(counted)), axis=1)
    most = g.cast(g.ReduceMax(row_counts(g, g.Greater(table, threshold)), keepdims=0), "int64")
    top, which = best(g, table, limit, g.Max(most, 1))
    columns = g.Gather(g.vector(columns, 0), which, axis=0)
    return Candidates(g.Div(rows, classes), g.Mod(rows, classes), top, g.Greater(top, threshold), columns)


def _flat(g: Context, boxes: Value) -> Value:
    """All boxes as rows, and a spare one for the places that are not valid to point at when there are none."""
    if g.size(boxes, 2) not in (4, None):
        raise Unsupported("its boxes are polygons, whose overlap ONNX cannot compute")
    return g.Concat(g.Flatten(boxes, axis=2), g.const(np.zeros((1, 4)), boxes), axis=0)


def _best_of_each_image(g: Context, images: Value, scores: Value, batch: Value, limit: int) -> tuple[Value, Value]:
    """Which detections stay, by image and falling score, and how many each image has."""
    own = g.Equal(g.Unsqueeze(positions(g, batch), axes=[1]), images)
    top, which = best(g, g.Where(own, scores, -np.inf), limit)
    present = g.Greater(top, -np.inf)
    return at(g, which, where_true(g, present)), row_counts(g, present)


def _detections(
    g: Context, labels: Value, scores: Value, index: Value, boxes: Value, kept: Value
) -> tuple[Value, Value]:
    """Rows of (label, score, x1, y1, x2, y2), and the column of their boxes' indices."""
    label, score, which = (g.Unsqueeze(g.Gather(part, kept, axis=0), axes=[1]) for part in (labels, scores, index))
    corners = g.Gather(boxes, g.Squeeze(which, axes=[1]), axis=0)
    return g.Concat(g.cast(label, scores), score, corners, axis=1), g.cast(which, "int32")


@lowers("multiclass_nms3")
def multiclass_nms(
    g: Context,
    boxes: Value,
    scores: Value,
    counts: Value | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Value, Value, Value]:
    """Scores are [image, class, box] over boxes that the classes share, or [box, class] over a box for each class."""
    shared, flat = g.rank(scores) == 3, _flat(g, boxes)
    if not shared:
        owners, batch = images_of(g, boxes, counts)
        own = g.Equal(g.Reshape(positions(g, batch), [-1, 1, 1]), owners)
        scores = g.Where(own, g.Transpose(scores), -np.inf)
    batch, classes, each = (length(g, scores, axis) for axis in range(3))
    passing = _candidates(g, scores, score_threshold, nms_top_k, background_label)
    if shared:
        index = g.Add(passing.columns, g.Unsqueeze(g.Mul(passing.images, each), axes=[1]))
    else:
        index = g.Add(g.Mul(passing.columns, classes), g.Unsqueeze(passing.labels, axes=[1]))

    ranked = g.Gather(flat, index, axis=0)
    rows, ranks = survivors(g, ranked, passing.valid, nms_threshold, nms_eta, int(not normalized), keep_top_k)
    places = g.Add(g.Mul(rows, length(g, index, 1)), ranks)
    top, index = at(g, passing.scores, places), at(g, index, places)
    kept, totals = _best_of_each_image(g, at(g, passing.images, rows), top, batch, keep_top_k)
    keys = kept if shared else at(g, g.Add(g.Mul(rows, length(g, flat, 0)), index), kept)
    table, index = _detections(g, at(g, passing.labels, rows), top, index, flat, at(g, kept, ordering(g, keys)))

    if g.op.outputs[1] is None:  # the first version, without an index, reports no detection as [[-1]]
        shape = g.Where(g.Equal(g.shape(kept), 0), g.const([1, 1]), g.shape(table))
        values = g.Concat(g.Reshape(table, [-1]), g.const([-1], table), axis=0)
        table = g.Reshape(g.Slice(values, [0], g.ReduceProd(shape), [0]), shape)
    return table, index, totals


@lowers("matrix_nms")
def matrix_nms(
    g: Context,
    boxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Value, Value, Value]:
    """Each row takes a turn of a loop, so that its matrix is only as large as its own candidates need."""
    flat = _flat(g, boxes)
    passing = _candidates(g, scores, score_threshold, nms_top_k, background_label)
    index = g.Add(passing.columns, g.Unsqueeze(g.Mul(passing.images, length(g, scores, 2)), axes=[1]))
    width, counts = length(g, index, 1), g.Max(g.cast(row_counts(g, passing.valid), "int64"), 1)

    def decay_row(g: Context, row: Value, unused: Value) -> list[Value | None]:
        count = g.Gather(counts, row, axis=0)
        ranks = positions(g, count)
        own = g.Gather(flat, g.Gather(g.Gather(index, row, axis=0), ranks, axis=0), axis=0)
        parts = measured(g, own, int(not normalized))
        ratio = overlap(g, [g.Unsqueeze(part, axes=[1]) for part in parts], parts, int(not normalized))
        counted = g.And(g.Less(ranks, g.Unsqueeze(ranks, axes=[1])), g.Greater(ratio, 0))
        ratio = g.Where(counted, ratio, 0)  # with each better box
        worst = g.ReduceMax(ratio, axes=[1], keepdims=0)
        if use_gaussian:
            decay = g.Exp(g.Mul(g.Sub(g.Mul(worst, worst), g.Mul(ratio, ratio)), gaussian_sigma))
        else:
            decay = g.Div(g.Sub(1, ratio), g.Sub(1, worst))
        least = g.ReduceMin(g.Where(g.Less(decay, 1), decay, 1), axes=[1], keepdims=0)
        return [None, unused, g.Concat(least, g.Expand(g.const(0, least), g.vector(g.Sub(width, count))), axis=0)]

    decayed = g.Mul(
        counted_loop(g, length(g, index, 0), None, [width], decay_row)[1], passing.scores
    )  # opset 10 wants a state
    places = where_true(g, g.And(passing.valid, g.Greater(decayed, post_threshold)))
    rows, top = g.Div(places, width), at(g, decayed, places)
    kept, totals = _best_of_each_image(g, at(g, passing.images, rows), top, length(g, scores, 0), keep_top_k)
    return *_detections(g, at(g, passing.labels, rows), top, at(g, index, places), flat, kept), totals


@lowers("nms")
def nms(g: Context, boxes: Value, *, threshold: float = 1.0) -> Value:
    """The boxes come best first. One that is inside out overlaps nothing."""
    count, (low, high) = length(g, boxes, 0), halves(g, g.Unsqueeze(g.cast(boxes, "float32"), axes=[0]))
    priority = g.Unsqueeze(g.cast(g.Sub(count, positions(g, count)), "float32"), axes=[0, 1])
    selected = non_max_suppression(g, g.Concat(low, g.Max(low, high), axis=2), priority, count, threshold)
    return g.Gather(selected, 2, axis=1)
