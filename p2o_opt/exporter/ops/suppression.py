"""Choosing among boxes: the steps that the NMS operators and the region proposals share."""

import numpy as np
from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.boxes import halves, measured, overlap
from p2o_opt.exporter.ops.counted_loop import counted_loop
from p2o_opt.exporter.ops.spatial import length, positions
from p2o_opt.graph.infer import refine


def where_true(g: Context, mask: Value) -> Value:
    """The flat places at which the mask holds, in order."""
    return g.Reshape(g.NonZero(g.Reshape(mask, [-1])), [-1])


def at(g: Context, x: Value, places: Value) -> Value:
    """The elements at these flat places."""
    return g.Gather(g.Reshape(x, [-1]), places, axis=0)


def best(g: Context, scores: Value, limit: int, most: Value | None = None) -> list[Value]:
    """The best of each row and their columns, ties in order: at most `most`, and `limit` unless it is negative."""
    count = length(g, scores, 1) if most is None else most
    return g.TopK(scores, g.vector(count if limit < 0 else g.Min(count, limit)), axis=1, outputs=2)


def ordering(g: Context, keys: Value) -> Value:
    """The stable order that sorts a vector of whole numbers."""
    return g.TopK(g.Neg(g.cast(keys, "float64")), g.shape(keys), axis=0, outputs=2)[1]


def row_counts(g: Context, mask: Value) -> Value:
    return g.ReduceSum(g.cast(mask, "int32"), axes=[1], keepdims=0)


def non_max_suppression(g: Context, boxes: Value, priority: Value, most: Value, threshold: float) -> Value:
    """Rows of (row, 0, rank) for the boxes that stay, of those whose priority is at least 1."""
    selected = g.NonMaxSuppression(boxes, priority, g.vector(most), [min(threshold, 1)], [0.5])
    refine(selected, [None, 3])
    return selected


def survivors(
    g: Context, boxes: Value, valid: Value, threshold: float, eta: float, pixel: int, limit: int
) -> tuple[Value, Value]:
    """Greedy suppression within each row of boxes [row, rank, 4]: the rows and ranks of what is left, in order.

    NonMaxSuppression does the work wherever it provably agrees with Paddle. It does not on boxes that have no area or
    are thinner than about a pixel, nor under a threshold that shrinks by `eta`. Only such rows enter the loop.
    """
    width, (low, high) = length(g, valid, 1), halves(g, boxes)
    most = width if limit < 0 else g.Min(width, limit)
    if threshold <= 0 or (eta < 1 and threshold > 0.5):
        places = where_true(g, _one_by_one(g, boxes, valid, threshold, eta, pixel, most))
    else:
        sides, least = g.Sub(high, low), pixel * max(1 / threshold - 1, 0) / 2
        short, long = (g.emit(reduce, sides, axes=[2], keepdims=0) for reduce in ("ReduceMin", "ReduceMax"))
        inert = g.And(g.Less(short, -pixel), g.Greater(long, least))  # inside out one way, it overlaps nothing
        odd = g.cast(row_counts(g, g.And(valid, g.Not(g.Or(g.Greater(short, least), inert)))), "bool")
        usual = g.And(valid, g.Unsqueeze(g.Not(odd), axes=[1]))
        priority = g.Mul(g.cast(usual, "float32"), g.cast(g.Sub(width, positions(g, width)), "float32"))
        corners = g.cast(g.Concat(low, g.Max(g.Add(high, pixel), low), axis=2), "float32")
        selected = non_max_suppression(g, corners, g.Unsqueeze(priority, axes=[1]), most, threshold)
        quick = g.Add(g.Mul(g.Gather(selected, 0, axis=1), width), g.Gather(selected, 2, axis=1))

        rows = where_true(g, odd)
        kept = _one_by_one(g, g.Gather(boxes, rows, axis=0), g.Gather(valid, rows, axis=0), threshold, 1, pixel, most)
        slow = at(g, g.Add(g.Unsqueeze(g.Mul(rows, width), axes=[1]), positions(g, width)), where_true(g, kept))
        places = g.Concat(quick, slow, axis=0)
        places = g.Gather(places, ordering(g, places), axis=0)
    return g.Div(places, width), g.Mod(places, width)


def _one_by_one(g: Context, boxes: Value, valid: Value, threshold: float, eta: float, pixel: int, most: Value) -> Value:
    """A mask of the survivors. Each turn keeps every row's best open box, and closes those that overlap too much."""
    ranks, parts = positions(g, length(g, valid, 1)), measured(g, boxes, pixel)
    firsts = g.Unsqueeze(g.Mul(positions(g, length(g, valid, 0)), length(g, valid, 1)), axes=[1])

    def any_of(g: Context, mask: Value) -> Value:
        return g.cast(g.ReduceSum(g.cast(mask, "float32"), keepdims=0), "bool")

    def turn(g: Context, _: Value, kept: Value, unsettled: Value, worst: Value, bound: Value) -> list[Value | None]:
        first = g.ArgMax(g.cast(unsettled, "float32"), axis=1)
        chosen, place = g.And(unsettled, g.Equal(ranks, first)), g.Add(firsts, first)
        ratio = overlap(g, parts, [at(g, part, place) for part in parts], pixel)
        worst = g.Max(worst, g.Where(g.Less(ratio, np.inf), ratio, np.inf))  # NaN suppresses too
        if eta < 1:
            bound = g.Where(g.Greater(bound, 0.5), g.Mul(bound, eta), bound)
        unsettled = g.And(unsettled, g.Not(g.Or(chosen, g.Greater(worst, bound))))
        return [any_of(g, unsettled), g.Or(kept, chosen), unsettled, worst, bound]

    start = [g.Xor(valid, valid), valid, g.Expand(g.const(-np.inf, boxes), g.shape(valid)), g.const(threshold, boxes)]
    return counted_loop(g, most, any_of(g, valid), start, turn)[0]
