"""Greedy non-maximum suppression (NMS): the steps that the NMS operators and the region proposals share."""

from dataclasses import dataclass

import numpy as np
from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.boxes import measured, overlap
from p2o_opt.exporter.ops.counted_loop import counted_loop
from p2o_opt.exporter.ops.polygons import polygon_bounds, polygon_overlap
from p2o_opt.exporter.ops.selecting import at, best, ordering, row_counts, where_true
from p2o_opt.exporter.ops.spatial import length, positions
from p2o_opt.graph.infer import refine


@dataclass(frozen=True)
class Suppression:
    """A negative count sets no limit."""

    score_threshold: float  # a candidate scores more
    candidates: int  # of each class, the best ones
    survivors: int  # likewise
    iou_threshold: float
    eta: float = 1.0  # each survivor multiplies the IoU threshold by this, until it is 0.5 or less
    pixel: int = 0  # 1 where a box includes its far edge


def survivors(g: Context, boxes: Value, scores: Value, rule: Suppression) -> Value:
    """Flat indices into scores [image, class, box], by image, class and falling score. The classes share the boxes.

    NonMaxSuppression does the work wherever it provably agrees with Paddle. It does not on polygons, on boxes that
    have no area or are thinner than about a pixel, nor under a threshold that shrinks. Only such classes enter a loop.
    """
    table = g.Flatten(scores, axis=2)
    shrinks = rule.eta < 1 and rule.iou_threshold > 0.5
    if _are_polygons(g, boxes) or rule.iou_threshold <= 0 or shrinks:
        return _by_loop(g, boxes, scores, positions(g, length(g, table, 0)), rule)

    corners, is_degenerate = _corners(g, boxes, rule)
    needs_loop = _rows_with(g, is_degenerate, scores, rule.score_threshold)
    limited = _best_candidates(g, scores, rule)
    selected = non_max_suppression(g, corners, limited, rule.survivors, rule.iou_threshold, rule.score_threshold)
    image, label, box = (g.Gather(selected, column, axis=1) for column in range(3))
    row, width = g.Add(g.Mul(image, length(g, scores, 1)), label), g.Max(length(g, scores, 2), 1)
    direct = at(g, g.Add(g.Mul(row, width), box), where_true(g, g.Not(at(g, needs_loop, row))))
    indices = g.Concat(direct, _by_loop(g, boxes, scores, where_true(g, needs_loop), rule), axis=0)
    return at(g, indices, ordering(g, g.Div(indices, width)))


def non_max_suppression(
    g: Context, boxes: Value, scores: Value, limit: int, iou_threshold: float, score_threshold: float
) -> Value:
    """ONNX's own: rows of (image, class, box)."""
    most = g.shape(scores, 2) if limit < 0 else [limit]
    boxes, scores = g.cast(boxes, "float32"), g.cast(scores, "float32")
    selected = g.NonMaxSuppression(boxes, scores, most, [min(iou_threshold, 1.0)], [float(score_threshold)])
    refine(selected, [None, 3])
    return selected


def _are_polygons(g: Context, boxes: Value) -> bool:
    return g.size(boxes, -1) not in (4, None)


def _corners(g: Context, boxes: Value, rule: Suppression) -> tuple[Value, Value]:
    """The boxes for NonMaxSuppression, and a mask [image, box] of those that it measures unlike Paddle."""
    low, high = g.Split(g.Transpose(boxes, perm=[2, 0, 1]), split=[2, 2], axis=0, outputs=2)
    sides, least = g.Sub(high, low), rule.pixel * max(1 / rule.iou_threshold - 1, 0) / 2
    width, height = (g.Gather(sides, axis, axis=0) for axis in (0, 1))
    short, long = g.Min(width, height), g.Max(width, height)
    is_inert = g.And(g.Less(short, -rule.pixel), g.Greater(long, least))  # inside out one way, it overlaps nothing
    corners = g.Concat(low, g.Max(g.Add(high, 1) if rule.pixel else high, low), axis=0)
    return g.Transpose(corners, perm=[1, 2, 0]), g.Not(g.Or(g.Greater(short, least), is_inert))


def _rows_with(g: Context, marked: Value, scores: Value, threshold: float) -> Value:
    """For each image and class, whether one of the boxes that are marked in [image, box] passes the threshold."""
    passes = g.And(marked, g.Greater(g.ReduceMax(scores, axes=[1], keepdims=0), threshold))
    columns = g.Gather(g.NonZero(passes), 1, axis=0)
    hits = g.Greater(g.Gather(scores, columns, axis=2), threshold)
    hits = g.And(hits, g.Unsqueeze(g.Gather(marked, columns, axis=1), axes=[1]))
    return g.cast(row_counts(g, g.Flatten(hits, axis=2)), "bool")


def _best_candidates(g: Context, scores: Value, rule: Suppression) -> Value:
    """The scores, with -inf for all but the best of each class. Only a class with too many candidates is ranked."""
    boxes = g.size(scores, 2)
    if rule.candidates < 0 or (boxes is not None and boxes <= rule.candidates):
        return scores
    counts = g.ReduceSum(g.cast(g.Greater(scores, rule.score_threshold), "float32"), axes=[2], keepdims=0)
    rows, table = where_true(g, g.Greater(counts, rule.candidates)), g.Flatten(scores, axis=2)
    crowded = g.Gather(table, rows, axis=0)
    top, columns = best(g, crowded, rule.candidates, in_order=False)
    limited = g.ScatterElements(g.Expand(g.const(-np.inf, scores), g.shape(crowded)), columns, top, axis=1)
    table = g.ScatterND(table, g.Unsqueeze(rows, axes=[1]), limited)
    return g.Reshape(g.Unsqueeze(table, axes=[0]), g.shape(scores))  # of the same rank, so that a size may be 0


def _by_loop(g: Context, boxes: Value, scores: Value, rows: Value, rule: Suppression) -> Value:
    """`survivors` for some rows of the table [image and class, box]."""
    table, width = g.Gather(g.Flatten(scores, axis=2), rows, axis=0), length(g, scores, 2)
    counts = g.vector(row_counts(g, g.Greater(table, rule.score_threshold)), g.Min(width, 1))
    top, columns = best(g, table, rule.candidates, g.ReduceMax(counts, keepdims=0))

    def from_start_of(row: Value) -> Value:
        return g.Add(g.Unsqueeze(g.Mul(row, width), axes=[1]), columns)

    images = g.Div(rows, g.Max(length(g, scores, 1), 1))
    ranked = g.Gather(g.Flatten(boxes, axis=2), from_start_of(images), axis=0)
    kept = _one_by_one(g, ranked, g.Greater(top, rule.score_threshold), rule)
    return at(g, from_start_of(rows), where_true(g, kept))


def _one_by_one(g: Context, boxes: Value, valid: Value, rule: Suppression) -> Value:
    """A mask of the survivors among boxes [row, rank, coordinate].

    Each iteration keeps every row's best unsettled box, and settles those that overlap it too much.
    """
    width, are_polygons = length(g, valid, 1), _are_polygons(g, boxes)
    ranks, parts = positions(g, width), polygon_bounds(g, boxes) if are_polygons else measured(g, boxes, rule.pixel)
    row_starts = g.Unsqueeze(g.Mul(positions(g, length(g, valid, 0)), width), axes=[1])

    def any_of(g: Context, mask: Value) -> Value:
        return g.cast(g.ReduceSum(g.cast(mask, "float32"), keepdims=0), "bool")

    def step(g: Context, _: Value, kept: Value, unsettled: Value, worst: Value, bound: Value) -> list[Value | None]:
        first = g.ArgMax(g.cast(unsettled, "float32"), axis=1)
        chosen, index = g.And(unsettled, g.Equal(ranks, first)), g.Add(row_starts, first)
        if are_polygons:
            iou = polygon_overlap(g, boxes, parts, index, unsettled)
        else:
            iou = overlap(g, parts, [at(g, part, index) for part in parts], rule.pixel)
        worst = g.Max(worst, g.Where(g.Less(iou, np.inf), iou, np.inf))  # NaN suppresses too
        if rule.eta < 1:
            bound = g.Where(g.Greater(bound, 0.5), g.Mul(bound, rule.eta), bound)
        unsettled = g.And(unsettled, g.Not(g.Or(chosen, g.Greater(worst, bound))))
        return [any_of(g, unsettled), g.Or(kept, chosen), unsettled, worst, bound]

    worst = g.Expand(g.const(-np.inf, boxes), g.shape(valid))
    start = [g.Xor(valid, valid), valid, worst, g.const(rule.iou_threshold, boxes)]
    most = width if rule.survivors < 0 else g.const(rule.survivors)
    return counted_loop(g, most, any_of(g, valid), start, step)[0]
