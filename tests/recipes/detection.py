"""Anchors, boxes, suppression and regions."""

import numpy as np
import paddle
from paddle.vision import ops

from tests.recipes.record import PIR, case, floats, raw


def boxes_of(*shape, span=20.0, least=4.0, most=14.0, seed=0):
    low = floats(*shape, 2, low=0, high=span, seed=seed)
    return np.concatenate([low, low + floats(*shape, 2, low=least, high=most, seed=seed)], -1)


def plain(*results):
    """Without the sequence offsets that Paddle attaches, which cannot be fetched."""
    return [paddle.concat([result.T, result.T[:0]]).T for result in results]


def _multiclass(boxes, scores, counts=None, **changes):
    attrs = {"score_threshold": 0.3, "nms_top_k": 12, "keep_top_k": 9, "nms_threshold": 0.3, "normalized": True}
    attrs |= {"nms_eta": 1.0, "background_label": -1} | changes
    if PIR:
        return list(paddle._C_ops.multiclass_nms3(boxes, scores, counts, *attrs.values()))
    inputs = {"BBoxes": boxes, "Scores": scores} | ({} if counts is None else {"RoisNum": counts})
    return raw("multiclass_nms3", inputs, {"Out": "float32", "Index": "int32", "NmsRoisNum": "int32"}, **attrs)


_BOXES = [
    boxes_of(3, 20, span=10),
    boxes_of(2, 20, span=2, least=0, most=1.2),  # thinner than a pixel
    boxes_of(2, 20, span=4, least=-1.5, most=3).round(),  # without area, or inside out
    boxes_of(1, 5),
]
_SCORES = [
    floats(3, 3, 20, low=0, high=1) * np.float32([1, 0.1, 0.4])[:, None, None],
    floats(2, 3, 20, low=0, high=1),
    floats(2, 3, 20, low=0, high=1, seed=1),
    floats(1, 3, 5, low=0, high=0.2),
]


@case(boxes=_BOXES, scores=[scores.round(1) for scores in _SCORES])
def multiclass_nms(boxes, scores):
    return [
        *_multiclass(boxes, scores),
        *_multiclass(boxes, scores, normalized=False, nms_top_k=-1, keep_top_k=-1, background_label=0),
        *_multiclass(boxes, scores, nms_threshold=0.8, nms_eta=0.7, keep_top_k=30, background_label=2),
    ]


@case(
    boxes=np.zeros((2, 0, 4), "float32"),
    scores=np.zeros((2, 3, 0), "float32"),
    dynamic={"boxes": [1], "scores": [2]},
    only="pir",
)
def multiclass_nms_of_nothing(boxes, scores):
    return _multiclass(boxes, scores)


@case(
    boxes=[boxes_of(16, 3, span=8), boxes_of(4, 3)],
    scores=[floats(16, 3, low=0, high=1), floats(4, 3, low=0, high=0.2)],
    counts=[np.int32([11, 0, 5]), np.int32([4])],
)
def multiclass_nms_box_for_each_class(boxes, scores, counts):
    return _multiclass(boxes, scores, counts, background_label=1, keep_top_k=5, normalized=False)


@case(boxes=_BOXES[::3], scores=_SCORES[::3], only="legacy")
def multiclass_nms_older(boxes, scores):
    inputs, attrs = {"BBoxes": boxes, "Scores": scores}, {"score_threshold": 0.3, "nms_top_k": 9, "keep_top_k": 5}
    second = raw("multiclass_nms2", inputs, {"Out": "float32", "Index": "int32"}, **attrs)
    return plain(raw("multiclass_nms", inputs, **attrs), *second)


@case(boxes=boxes_of(1, 60, span=90), logits=floats(1, 60, 2, low=13, high=19))
def multiclass_nms_of_saturated_scores(boxes, logits):
    return _multiclass(boxes, paddle.nn.functional.sigmoid(logits).transpose([0, 2, 1]), nms_top_k=40, keep_top_k=70)


def polygons_of(*shape, corners, seed=0):
    """Star-shaped, so that some are not convex and none crosses itself. Every other one runs clockwise."""
    angles = (np.arange(corners) + floats(*shape, corners, low=0, high=0.9, seed=seed)) * 2 * np.pi / corners
    angles[..., ::2, :] *= -1
    rays = np.stack([np.cos(angles), np.sin(angles)], -1) * floats(*shape, corners, 1, low=2, high=9, seed=seed)
    return (rays + floats(*shape, 1, 2, low=0, high=12, seed=seed)).reshape(*shape, -1).astype("float32")


_SQUARES = boxes_of(2, 20, span=4, least=0, most=4).round()[..., [0, 1, 2, 1, 2, 3, 0, 3]]  # they share edges


@case(quads=[polygons_of(3, 20, corners=4), _SQUARES, polygons_of(1, 5, corners=4)], scores=[*_SCORES[:2], _SCORES[3]])
def rotated_nms(quads, scores):
    return [
        *_multiclass(quads, scores, nms_threshold=0.21),
        *_multiclass(quads, scores, nms_threshold=0.0, keep_top_k=-1),
    ]


@case(polygons=polygons_of(2, 20, corners=8), scores=_SCORES[1], only="legacy")
def polygon_nms(polygons, scores):
    return _multiclass(polygons, scores, nms_threshold=0.2, keep_top_k=-1, nms_top_k=-1, normalized=False)


@case(boxes=boxes_of(1, 300, span=60), scores=floats(1, 2, 300, low=0, high=1), only="pir")
def matrix_nms_of_several_blocks(boxes, scores):
    return [ops.matrix_nms(boxes, scores, 0.05, 0.1, -1, keep, background_label=-1)[0] for keep in (-1, 40)]


@case(boxes=_BOXES, scores=_SCORES)
def matrix_nms(boxes, scores):
    return [
        *ops.matrix_nms(boxes, scores, 0.3, 0.2, 12, 9, return_index=True),
        *ops.matrix_nms(boxes, scores, 0.3, 0.4, -1, -1, True, 1.5, -1, False, return_index=True),
    ]


@case(boxes=[boxes[0] for boxes in _BOXES])
def nms(boxes):
    return ops.nms(boxes, 0.3)


@case(x=[floats(2, 16, 2, 3), floats(1, 16, 3, 2)], size=[np.int32([[30, 50], [64, 20]]), np.int32([[40, 40]])])
def yolo_box(x, size):
    anchors = [10, 13, 16, 30]
    return [
        *ops.yolo_box(x, size, anchors, 3, 0.4, 8, clip_bbox=False, scale_x_y=1.2),
        *ops.yolo_box(x, size, anchors, 2, 0.4, 16, iou_aware=True, iou_aware_factor=0.3),
    ]


@case(x=[floats(1, 1, 2, 3), floats(1, 1, 3, 1)], image=[floats(1, 1, 9, 14), floats(1, 1, 16, 7)])
def prior_box(x, image):
    return [
        *ops.prior_box(x, image, [2.0, 4.0], [5.0, 9.0], [2.0, 1.0, 0.5], flip=True, min_max_aspect_ratios_order=True),
        *ops.prior_box(x, image, [3.0], None, [3.0], clip=True, steps=[4.0, 5.0], offset=0.25),
    ]


@case(x=[floats(1, 1, 2, 3), floats(1, 1, 3, 1)], image=[floats(1, 1, 9, 14), floats(1, 1, 16, 7)], only="legacy")
def other_anchors(x, image):
    inputs, outputs = {"Input": x, "Image": image}, {"Boxes": "float32", "Variances": "float32"}
    shapes = {
        "densities": [2, 1],
        "fixed_sizes": [3.0, 6.0],
        "fixed_ratios": [1.0, 2.0],
        "variances": [0.1, 0.2, 0.3, 0.4],
    }
    return [
        *raw("density_prior_box", inputs, outputs, clip=False, **shapes),
        *raw("density_prior_box", inputs, outputs, step_w=8.0, step_h=7.0, flatten_to_2d=True, **shapes),
        *raw(
            "anchor_generator",
            {"Input": x},
            {"Anchors": "float32", "Variances": "float32"},
            anchor_sizes=[32.0, 64.0],
            aspect_ratios=[0.5, 2.0],
            stride=[16.0, 8.0],
            variances=shapes["variances"],
        ),
    ]


@case(priors=boxes_of(3), spread=floats(3, 4, low=0.1, high=0.5), targets=boxes_of(2, seed=1), deltas=floats(3, 3, 4))
def box_coder(priors, spread, targets, deltas):
    return [
        ops.box_coder(priors, spread, targets),
        ops.box_coder(priors, [0.1, 0.2, 0.3, 0.4], targets, box_normalized=False),
        ops.box_coder(priors, spread, deltas, "decode_center_size", False, axis=1),
        ops.box_coder(priors, [0.1, 0.2, 0.3, 0.4], deltas, "decode_center_size"),
    ]


@case(a=boxes_of(4), b=boxes_of(5), only="legacy")
def iou_similarity(a, b):
    return [raw("iou_similarity", {"X": a, "Y": b}, box_normalized=normalized) for normalized in (False, True)]


@case(
    x=[floats(3, 2, 6, 8), floats(1, 2, 5, 5)],
    boxes=[boxes_of(6, span=14, least=0.3, most=9) - 2, boxes_of(3, span=6, least=0.2, most=2)],
    counts=[np.int32([2, 0, 4]), np.int32([3])],
)
def roi_pooling(x, boxes, counts):
    return [
        *(
            ops.roi_align(x, boxes, counts, (2, 3), 0.5, ratio, aligned)
            for ratio in (-1, 2)
            for aligned in (False, True)
        ),
        ops.roi_pool(x, boxes, counts, (2, 3), 0.5),
        *(
            [ops.psroi_pool(paddle.concat([x * (1 + k) for k in range(6)], 1), boxes, counts, (2, 3), 0.5)]
            if PIR
            else []
        ),
    ]


@case(x=floats(1, 2, 4, 4), boxes=[boxes_of(1), boxes_of(0)], counts=[np.int32([1]), np.int32([0])])
def roi_align_of_nothing(x, boxes, counts):
    return ops.roi_align(x, boxes, counts, 2, 0.1)


@case(
    scores=[floats(2, 2, 3, 4), floats(1, 2, 3, 4)],
    deltas=[floats(2, 8, 3, 4, low=-0.5, high=0.5), floats(1, 8, 3, 4, high=6)],
    size=[np.float32([[24, 30], [2, 2]]), np.float32([[28, 20]])],
    anchors=boxes_of(3, 4, 2),
    spread=floats(3, 4, 2, 4, low=0.5, high=1),
)
def proposals(scores, deltas, size, anchors, spread):
    settings = [(18, 6, 0.4, 3.0, 1.0, False), (0, 0, 0.7, 4.0, 0.8, True)]
    inputs = scores, deltas, size, anchors, spread
    return [y for setting in settings for y in ops.generate_proposals(*inputs, *setting, return_rois_num=True)]


@case(boxes=[boxes_of(9, least=1, most=40), boxes_of(2, most=5)], counts=[np.int32([4, 5]), np.int32([2])])
def distribute_proposals(boxes, counts):
    levels, restore, totals = ops.distribute_fpn_proposals(boxes, 2, 5, 4, 24, True, counts)
    return [*plain(*levels), restore, *totals]


@case(
    boxes=boxes_of(9),
    scores=floats(9, 1),
    counts=np.int32([[3, 2], [1, 3]]),
)
def collect_proposals(boxes, scores, counts):
    levels = [[boxes[:5], boxes[5:]], [scores[:5], scores[5:]], [counts[0], counts[1]]]
    if PIR:
        return plain(*paddle._C_ops.collect_fpn_proposals(*levels, 6))
    inputs = dict(zip(("MultiLevelRois", "MultiLevelScores", "MultiLevelRoIsNum"), levels, strict=True))
    return plain(*raw("collect_fpn_proposals", inputs, {"FpnRois": "float32", "RoisNum": "int32"}, post_nms_topN=6))


@case(
    scores=floats(2, 2, 3, 4),
    deltas=floats(2, 8, 3, 4, low=-0.5, high=0.5),
    info=np.float32([[24, 30, 2], [28, 20, 0.5]]),
    anchors=boxes_of(3, 4, 2),
    only="legacy",
)
def proposals_first_version(scores, deltas, info, anchors):
    inputs = {"Scores": scores, "BboxDeltas": deltas, "ImInfo": info, "Anchors": anchors, "Variances": anchors * 0.05}
    outputs = {"RpnRois": "float32", "RpnRoiProbs": "float32", "RpnRoisNum": "int32"}
    attrs = {"pre_nms_topN": 20, "post_nms_topN": 12, "nms_thresh": 0.4, "min_size": 4.0, "eta": 1.0}
    *tables, counts = raw("generate_proposals", inputs, outputs, **attrs)
    return [*plain(*tables), counts]
