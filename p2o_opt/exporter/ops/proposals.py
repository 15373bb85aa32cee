"""The regions of two-stage detectors: proposing them, and sharing them among the levels of a pyramid."""

import math

import numpy as np
from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.boxes import decoded, halves, images_of, measured
from p2o_opt.exporter.ops.selecting import at, best, counts_of, ordering, row_counts, where_true
from p2o_opt.exporter.ops.spatial import length, positions
from p2o_opt.exporter.ops.suppression import Suppression, survivors
from p2o_opt.exporter.program import variables
from p2o_opt.exporter.registry import legacy, lowers

for _name, _size in (("generate_proposals", "ImInfo"), ("generate_proposals_v2", "ImShape")):
    legacy(
        _name,
        f"Scores BboxDeltas {_size} Anchors Variances",
        "RpnRois RpnRoiProbs RpnRoisNum",
        to="generate_proposals",
        rename={"pre_nms_topN": "pre_nms_top_n", "post_nms_topN": "post_nms_top_n"},
        scaled=_size == "ImInfo",
    )
legacy("distribute_fpn_proposals", "FpnRois RoisNum", "MultiFpnRois* MultiLevelRoIsNum* RestoreIndex")
legacy(
    "collect_fpn_proposals",
    "MultiLevelRois* MultiLevelScores* MultiLevelRoIsNum*",
    "FpnRois RoisNum",
    rename={"post_nms_topN": "post_nms_topn"},
)

_LARGEST_GROWTH = math.log(1000 / 16)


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
    scaled: bool = False,
) -> tuple[Value, Value, Value]:
    """In the first version the images are `scaled` by a third column of their sizes, and `min_size` is not."""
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
    side = g.ReduceMin(g.Sub(high, low), axes=[2], keepdims=0)
    if scaled:
        side = g.Div(side, g.Gather(image_size, [2], axis=1))
    valid = g.Not(g.Less(g.Add(side, pixel), max(min_size, 1)))

    # An image with no box of that size gets one box of zeros, which stands in a last column.
    none = g.Unsqueeze(g.Equal(row_counts(g, valid), 0), axes=[1])
    valid = g.Concat(valid, none, axis=1)
    boxes, top = g.Pad(boxes, pads=[0, 0, 0, 0, 1, 0]), g.Pad(top, pads=[0, 0, 0, 1])
    width = length(g, valid, 1)
    if nms_thresh > 0:
        priority = g.Where(valid, g.cast(g.Sub(width, positions(g, width)), "float32"), 0)
        rule = Suppression(0, -1, post_nms_top_n or -1, nms_thresh, eta, pixel)
        places = survivors(g, boxes, g.Unsqueeze(priority, axes=[1]), rule)
    else:
        places = where_true(g, valid)
    chosen = g.Gather(g.Flatten(boxes, axis=2), places, axis=0)
    totals = counts_of(g, g.Div(places, width), batch)
    g.set_lod(totals, result=list(variables(g.op.outputs[:2])))
    return chosen, g.Unsqueeze(at(g, top, places), axes=[1]), totals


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
    side = g.Add(g.Div(g.Sqrt(measured(g, boxes, int(pixel_offset))[4]), refer_scale), 1e-6)
    steps = 2.0 ** np.arange(min_level + 1 - refer_level, max_level + 1 - refer_level)
    levels = row_counts(g, g.Not(g.Less(g.Unsqueeze(side, axes=[1]), steps)))
    members = [where_true(g, g.Equal(levels, level)) for level in range(max_level - min_level + 1)]
    restore = g.Unsqueeze(g.cast(ordering(g, g.Concat(*members, axis=0)), "int32"), axes=[1])
    totals = None
    if counts is not None or g.lod(0, required=False):
        images, batch = images_of(g, g.variable(0), counts)
        totals = [counts_of(g, at(g, images, member), batch) for member in members]
        for level, total in zip(variables(g.op.outputs[:1]), totals, strict=True):
            g.set_lod(total, result=level)
    return [g.Gather(boxes, member, axis=0) for member in members], totals, restore


@lowers("collect_fpn_proposals")
def collect_fpn_proposals(
    g: Context, boxes: list[Value], scores: list[Value], counts: list[Value] | None, *, post_nms_topn: int
) -> tuple[Value, Value]:
    """The best boxes of all levels and images together, and then by image."""
    levels = variables(g.op.inputs[:1])
    owners = [images_of(g, level, counts[index] if counts else None) for index, level in enumerate(levels)]
    images = g.Concat(*(images for images, _ in owners), axis=0)
    kept = g.Reshape(best(g, g.Flatten(g.Concat(*scores, axis=0), axis=0), post_nms_topn)[1], [-1])
    kept = at(g, kept, ordering(g, at(g, images, kept)))
    g.set_lod(totals := counts_of(g, at(g, images, kept), owners[0][1]))
    return g.Gather(g.Concat(*boxes, axis=0), kept, axis=0), totals
