"""A detector's NMS as one NonMaxSuppression and a few plain operators, for toolchains that cannot load loops.

The exact conversion has a loop for what ONNX's operator does unlike Paddle. A plain graph is written only where the
parameters never need that loop. What then remains depends on the data, and is reported: boxes without an area
and, where sides are counted in pixels, boxes so thin that a gap of less than a pixel between two decides their IoU.
"""

import numpy as np
import onnx_ir as ir
from msgspec.structs import replace

from p2o_opt.errors import Unsupported
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.infer import refine
from p2o_opt.graph.model import census, named_values, opset_of, tidy
from p2o_opt.graph.nms import MARK, NmsSite
from p2o_opt.profiles.target import Target

_OPERATORS = (
    *("Add", "Cast", "Concat", "Gather", "Max", "Min", "Mul", "Neg", "NonMaxSuppression", "Reshape", "Shape"),
    *("Slice", "TopK"),
)


def for_model(target: Target, model: ir.Model) -> Target:
    """In a model with an NMS, a target that takes the plain graph takes its operators too, on integers as well."""
    if not target.plain_nms or "NonMaxSuppression" not in census(model):
        return target
    return replace(
        target,
        operators=(*target.operators, *_OPERATORS) if target.operators else (),
        types=target.types | dict.fromkeys(_OPERATORS, ("float32", "int32", "int64")),
        ranks=target.ranks | dict.fromkeys(_OPERATORS, tuple(range(7))),
        constant_inputs=tuple(name for name in target.constant_inputs if name not in ("Gather.indices", "TopK.K")),
    )


def with_plain_nms(model: ir.Model, target: Target) -> tuple[ir.Model, list[str]]:
    """A copy of a baseline with each NMS in the plain form, if the target asks for that, and a warning for each."""
    if not target.plain_nms or not any(MARK in value.meta for value in named_values(model).values()):
        return model, []
    model = model.clone()
    values = {**model.graph.initializers, **named_values(model)}
    plain: dict[NmsSite, tuple[ir.Value, ...]] = {}
    for old in values.values():
        producer = old.producer()
        if MARK not in old.meta or producer is None:
            continue
        site, position = old.meta.pop(MARK)
        if site not in plain:
            g = Builder(opset_of(model))
            boxes, scores = (values[value.name or ""] for value in (site.boxes, site.scores))
            plain[site] = _plain_nms(g, boxes, scores, site)
            model.graph.insert_before(producer, g.nodes)
        new = plain[site][position]
        new.name, old.name = old.name, None
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    tidy(model)
    return model, [
        f"multiclass_nms ({site.place}): the target's plain NMS agrees with Paddle's unless a box over the score "
        f"threshold is {'empty' if site.normalized else 'a pixel or two across,'} or inside out"
        for site in plain
    ]


def _obstacle(g: Builder, boxes: ir.Value, scores: ir.Value, site: NmsSite) -> str | None:
    """Why a plain graph cannot do what Paddle does."""
    if g.rank(scores) != 3 or g.size(boxes, 2) != 4:
        return "its boxes are polygons, or differ from class to class"
    if site.nms_threshold <= 0 or (site.nms_eta < 1 and site.nms_threshold > 0.5):
        return "its IoU threshold is 0, or shrinks as it goes"
    if scores.dtype != ir.DataType.FLOAT or 0 in (site.nms_top_k, site.keep_top_k):
        return "its scores are not float32, or it keeps nothing"
    if g.size(scores, 0) != 1 or None in (g.size(scores, 1), g.size(scores, 2)):
        return "its batch is not 1, or its number of boxes is open, which --input-shape can change"
    return None


def _plain_nms(g: Builder, boxes: ir.Value, scores: ir.Value, site: NmsSite) -> tuple[ir.Value, ...]:
    """Paddle's three results: rows of (label, score, x1, y1, x2, y2), the index of each row's box, and their count."""
    if obstacle := _obstacle(g, boxes, scores, site):
        raise Unsupported(
            f"The target takes only a plain NMS, and multiclass_nms ({site.place}) is none: {obstacle}. "
            "End the detector before its NMS with --cut-nms."
        )
    classes, count = g.size(scores, 1) or 0, g.size(scores, 2) or 0
    width = count if site.nms_top_k < 0 else min(site.nms_top_k, count)
    is_background = np.arange(classes)[:, None] == site.background_label
    scores, boxes = g.Reshape(scores, [classes, count]), g.Reshape(boxes, [count, 4])
    if is_background.any():
        scores = g.Add(scores, np.where(is_background, -1e30, 0))

    # Each class ranks its own candidates, and is one "image" for NonMaxSuppression.
    scores, indices = g.TopK(scores, [width], axis=1, outputs=2)
    scores, indices = g.Reshape(scores, [-1]), g.Reshape(indices, [-1])
    low, high = (g.Slice(boxes, [start], [start + 2], [1]) for start in (0, 2))
    high = high if site.normalized else g.Add(high, 1.0)  # in pixels, both ends of a side count
    upright = g.Concat(low, g.Max(low, high), axis=1)  # ONNX would turn a box that is inside out
    limit = width if site.keep_top_k < 0 else min(site.keep_top_k, width)
    selected = g.NonMaxSuppression(
        g.Reshape(g.Gather(upright, indices, axis=0), [classes, width, 4]),
        g.Reshape(scores, [classes, 1, width]),
        [limit],
        [min(site.nms_threshold, 1.0)],
        [float(site.score_threshold)],
    )
    refine(selected, [None, 3])
    kept = g.Add(g.Mul(g.Gather(selected, 0, axis=1), width), g.Gather(selected, 2, axis=1))
    if 0 <= site.keep_top_k < classes * limit:
        total = g.Min(g.Shape(kept), [site.keep_top_k])
        _, best = g.TopK(g.Gather(scores, kept, axis=0), total, axis=0, outputs=2)
        _, order = g.TopK(g.Neg(g.cast(best, "float32")), total, axis=0, outputs=2)  # by class again
        kept = g.Gather(kept, g.Gather(best, order, axis=0), axis=0)

    labels = g.Gather(np.repeat(np.arange(classes, dtype=np.float32), width), kept, axis=0)
    index = g.Gather(indices, kept, axis=0)
    columns = [g.Reshape(column, [-1, 1]) for column in (labels, g.Gather(scores, kept, axis=0))]
    table = g.Concat(*columns, g.Gather(boxes, index, axis=0), axis=1)
    return table, g.cast(g.Reshape(index, [-1, 1]), "int32"), g.cast(g.Shape(kept), "int32")
