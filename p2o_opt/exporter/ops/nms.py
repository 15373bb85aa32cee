"""Non-maximum suppression: plain, over classes, and by a matrix of overlaps."""

import numpy as np
from onnx_ir import Value

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.boxes import halves, images_of, measured, overlap
from p2o_opt.exporter.ops.counted_loop import counted_loop
from p2o_opt.exporter.ops.selecting import at, best, ordering, row_counts, where_true
from p2o_opt.exporter.ops.spatial import length, positions
from p2o_opt.exporter.ops.suppression import Suppression, non_max_suppression, survivors
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.infer import refine
from p2o_opt.graph.nms import NmsSite

legacy(
    "multiclass_nms multiclass_nms2 multiclass_nms3",
    "BBoxes Scores RoisNum",
    "Out Index NmsRoisNum",
    to="multiclass_nms3",
)
legacy("matrix_nms", "BBoxes Scores", "Out Index RoisNum")
legacy("nms", "Boxes", "KeepBoxesIdxs", rename={"iou_threshold": "threshold"})

_BLOCK = 128  # boxes whose overlaps Matrix NMS holds at once


def _passing_classes(g: Context, scores: Value, threshold: float, background: int) -> Value:
    """The classes of [image, class, box] with a score above the threshold. One always stays: no empty tensor."""
    labels = positions(g, length(g, scores, 1))
    highest = g.ReduceMax(g.ReduceMax(scores, axes=[2], keepdims=0), axes=[0], keepdims=0)
    passes = g.Or(g.Greater(highest, threshold), g.Equal(labels, 1 if background == 0 else 0))
    return where_true(g, g.And(passes, g.Not(g.Equal(labels, background))))


def _unravelled(g: Context, indices: Value, x: Value) -> tuple[Value, Value, Value]:
    """Flat indices into a tensor of three axes, as an index for each axis."""
    middle, last = (g.Max(length(g, x, axis), 1) for axis in (1, 2))
    rows = g.Div(indices, last)
    return g.Div(rows, middle), g.Mod(rows, middle), g.Mod(indices, last)


def _best_of_each_image(g: Context, images: Value, scores: Value, batch: Value, limit: int) -> tuple[Value, Value]:
    """Which detections stay, by image and falling score, and how many each image has."""
    own = g.Equal(g.Unsqueeze(positions(g, batch), axes=[1]), images)
    top, which = best(g, g.Where(own, scores, -np.inf), limit)
    present = g.Greater(top, -np.inf)
    return at(g, which, where_true(g, present)), row_counts(g, present)


def _detections(
    g: Context, labels: Value, scores: Value, index: Value, boxes: Value, kept: Value
) -> tuple[Value, Value]:
    """Rows of a label, a score and a box's coordinates, and the column of their boxes' flat indices."""
    label, score, which = (g.Unsqueeze(g.Gather(part, kept, axis=0), axes=[1]) for part in (labels, scores, index))
    corners = g.Gather(g.Flatten(boxes, axis=2), g.Squeeze(which, axes=[1]), axis=0)
    return g.Concat(g.cast(label, scores), score, corners, axis=1), g.cast(which, "int32")


def or_minus_one(g: Context, table: Value) -> Value:
    """Fluid's operators report an empty table as [[-1]]."""
    shape = g.Where(g.Equal(g.shape(table, 0), 0), g.const([1, 1]), g.shape(table))
    values = g.Concat(g.Reshape(table, [-1]), g.const([-1], table), axis=0)
    return g.Reshape(g.Slice(values, [0], g.ReduceProd(shape), [0]), shape)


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
    settings = score_threshold, nms_top_k, keep_top_k, nms_threshold, normalized, nms_eta, background_label
    site = NmsSite(g.op.place, boxes, scores, *settings)
    rule = Suppression(score_threshold, nms_top_k, keep_top_k, nms_threshold, nms_eta, 0 if normalized else 1)
    columns = (g.declared().shape or (None,))[-1]
    if g.size(boxes, 2) is None and columns is not None and columns > 6:
        refine(boxes, [None, None, columns - 2])
    shared = g.rank(scores) == 3
    if not shared:
        owners, batch = images_of(g, g.variable(0), counts)
        scores = g.Where(g.Equal(g.Reshape(positions(g, batch), [-1, 1, 1]), owners), g.Transpose(scores), -np.inf)
    batch, classes, each = (length(g, scores, axis) for axis in range(3))
    passing = _passing_classes(g, scores, score_threshold, background_label)
    scores = g.Gather(scores, passing, axis=1)
    if shared:
        chosen = survivors(g, boxes, scores, rule)
        images, slots, box = _unravelled(g, chosen, scores)
    else:  # here it is the images that share the boxes of one class
        scores = g.Transpose(scores, perm=[1, 0, 2])
        chosen = survivors(g, g.Gather(g.Transpose(boxes, perm=[1, 0, 2]), passing, axis=0), scores, rule)
        slots, images, box = _unravelled(g, chosen, scores)

    labels, top = at(g, passing, slots), at(g, scores, chosen)
    kept, totals = _best_of_each_image(g, images, top, batch, keep_top_k)
    keys = g.Add(g.Mul(images, classes), labels)  # within a class, shared boxes go by score and the others by index
    keys = keys if shared else g.Add(g.Mul(keys, each), box)
    index = g.Add(g.Mul(images, each), box) if shared else g.Add(g.Mul(box, classes), labels)
    table, index = _detections(g, labels, top, index, boxes, at(g, kept, ordering(g, at(g, keys, kept))))
    g.set_lod(totals)
    if g.op.outputs[1] is None:  # the first version, which has no index
        return or_minus_one(g, table), index, totals
    site.mark((table, index, totals))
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
    """A score only falls, and only lowers those below it, so a candidate must pass both thresholds."""
    if g.size(boxes, 2) not in (4, None):
        raise Unsupported("its boxes are polygons, which Paddle's Matrix NMS does not define")
    threshold = max(score_threshold, post_threshold)
    passing = _passing_classes(g, scores, threshold, background_label)
    scores = g.Gather(scores, passing, axis=1)
    table, classes = g.Flatten(scores, axis=2), g.Max(length(g, scores, 1), 1)
    counts = g.cast(row_counts(g, g.Greater(table, threshold)), "int64")
    top, columns = best(g, table, nms_top_k, g.ReduceMax(g.vector(counts, 0), keepdims=0))
    width, every_row = length(g, top, 1), positions(g, length(g, top, 0))
    index = g.Add(columns, g.Unsqueeze(g.Mul(g.Div(every_row, classes), length(g, scores, 2)), axes=[1]))
    flat, sigma = g.Flatten(boxes, axis=2), gaussian_sigma if use_gaussian else None

    def decay_row(g: Context, row: Value, decayed: Value) -> list[Value | None]:
        count = g.vector(g.Min(g.Gather(counts, row, axis=0), width))
        own_index, own_scores = (g.Slice(g.Gather(part, row, axis=0), [0], count) for part in (index, top))
        parts = measured(g, g.Gather(flat, own_index, axis=0), 0 if normalized else 1)
        own_scores = _decayed(g, parts, own_scores, 0 if normalized else 1, sigma, keep_top_k)
        rest = g.Expand(g.const(-np.inf, top), g.Sub(width, count))
        return [None, decayed, g.Concat(own_scores, rest, axis=0)]

    _, decayed = counted_loop(g, length(g, top, 0), None, [width], decay_row)  # opset 10 wants a state
    chosen = where_true(g, g.Greater(decayed, post_threshold))
    rows, top = g.Div(chosen, g.Max(width, 1)), at(g, decayed, chosen)
    kept, totals = _best_of_each_image(g, g.Div(rows, classes), top, length(g, scores, 0), keep_top_k)
    g.set_lod(totals)
    return *_detections(g, at(g, passing, g.Mod(rows, classes)), top, at(g, index, chosen), boxes, kept), totals


def _decayed(g: Context, boxes: list[Value], scores: Value, pixel: int, sigma: float | None, wanted: int) -> Value:
    """The scores of one class's measured boxes, which come best first, after their decay: Gaussian, or else linear.

    The matrix of overlaps is taken a block of rows at a time. Once `wanted` boxes stand above all that are left, the
    rest stay at -inf.
    """
    count = length(g, scores, 0)

    def decay_block(g: Context, block: Value, decayed: Value, worst: Value) -> list[Value | None]:
        start = g.Mul(block, _BLOCK)
        end = g.Min(g.Add(start, _BLOCK), count)
        own, better = g.Range(start, end, 1), positions(g, end)
        column = g.Unsqueeze(own, axes=[1])
        iou = overlap(g, [at(g, part, column) for part in boxes], [at(g, part, better) for part in boxes], pixel)
        iou = g.Where(g.And(g.Less(better, column), g.Greater(iou, 0)), iou, 0)
        worst = g.ScatterElements(worst, own, g.ReduceMax(iou, axes=[1], keepdims=0))
        theirs = at(g, worst, better)
        if sigma is None:
            decay = g.Div(g.Sub(1, iou), g.Sub(1, theirs))
        else:
            decay = g.Exp(g.Mul(g.Sub(g.Mul(theirs, theirs), g.Mul(iou, iou)), sigma))
        least = g.ReduceMin(g.Where(g.Less(decay, 1), decay, 1), axes=[1], keepdims=0)
        decayed = g.ScatterElements(decayed, own, g.Mul(at(g, scores, own), least))
        above = g.ReduceSum(g.cast(g.Greater(decayed, at(g, scores, g.Sub(end, 1))), "int32"), keepdims=0)
        return [None if wanted < 0 else g.Less(above, wanted), decayed, worst]

    start = [g.Expand(g.const(fill, scores), g.shape(scores)) for fill in (-np.inf, 0)]
    return counted_loop(g, g.Div(g.Add(count, _BLOCK - 1), _BLOCK), None, start, decay_block)[0]


@lowers("nms")
def nms(g: Context, boxes: Value, *, threshold: float = 1.0) -> Value:
    """The boxes come best first. One that is inside out overlaps nothing."""
    count, (low, high) = length(g, boxes, 0), halves(g, g.Unsqueeze(boxes, axes=[0]))
    priority = g.Unsqueeze(g.Sub(count, positions(g, count)), axes=[0, 1])
    selected = non_max_suppression(g, g.Concat(low, g.Max(low, high), axis=2), priority, -1, threshold, 0)
    return g.Gather(selected, 2, axis=1)
