"""Objects with their boxes, from a detector that ends in NMS or is cut before it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from . import layout
from .common import by_class, named, overlaps, softmax
from .keypoints import SURE
from .masks import runs_of
from .segmentation import classes_on_photo

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .common import Answer, Parameters
    from .geometry import Geometry

# What a model that is cut before its NMS needs, under the names of Paddle's multiclass_nms and matrix_nms.
NMS_DEFAULTS: Parameters = {
    "method": "multiclass_nms",
    "nms_score_threshold": 0.01,
    "nms_threshold": 0.5,
    "nms_top_k": 1000,
    "keep_top_k": 100,
    "background_label": -1,
    "normalized": True,  # if not, a box includes its last pixel
    "use_gaussian": False,
    "gaussian_sigma": 2.0,
}
SCORE_THRESHOLD = 0.5
DEFAULTS: Parameters = {"score_threshold": SCORE_THRESHOLD, **layout.DEFAULTS, **NMS_DEFAULTS}


def decode(outputs: Sequence[np.ndarray], geometry: Geometry, parameters: Parameters, labels: Sequence[str]) -> Answer:
    """The best object comes first, unless the model gives an order of reading. A box is (x1, y1, x2, y2)."""
    rows = _found(outputs, geometry.input, parameters, parameters.get("score_threshold", SCORE_THRESHOLD))
    corners = rows[:, 2:6].reshape(-1, 2, 2)
    if not geometry.rescaled:
        unit = geometry.input[::-1] if corners.max(initial=0) <= 2 else 1  # SSD gives shares of the input's sides
        rows[:, 2:6] = geometry.to_photo(corners * unit).reshape(-1, 4)
    rows = layout.arranged(rows, parameters, labels)
    rows[:, 2:6] = rows[:, 2:6].clip(0, geometry.photo[::-1] * 2)
    rows = rows[(rows[:, 4:6] > rows[:, 2:4]).all(axis=1)]
    if rows.shape[1] > 7:  # PP-DocLayoutV2 has a rank, and votes that break its ties
        rows = rows[np.lexsort((-rows[:, -2], rows[:, 6]))]
    objects = [{**named(row[0], labels), "score": row[1], "box": row[2:6]} for row in rows.tolist()]
    if (masks := _masks(outputs)) is not None:
        for entry, mask in zip(objects, masks[rows[:, -1].astype(int)] > 0.5):
            entry["mask"] = runs_of(mask if mask.shape == geometry.photo else classes_on_photo(mask, geometry))
    return {"objects": objects}


def detections(
    outputs: Sequence[np.ndarray], input_size: tuple[int, int], parameters: Parameters, threshold: float
) -> np.ndarray:
    """The rows of (class, score, x1, y1, x2, y2) over the threshold, best first, in the model's own units."""
    return _found(outputs, input_size, parameters, threshold)[:, :6]


def _found(
    outputs: Sequence[np.ndarray], input_size: tuple[int, int], parameters: Parameters, threshold: Any
) -> np.ndarray:
    """Those rows with any further columns of the model's, and last their place in its output."""
    rows = _table(outputs)
    if rows is None:
        boxes, scores = _candidates(outputs, input_size, parameters)
        least = by_class(threshold, np.arange(len(scores)), SCORE_THRESHOLD).min()
        rows = _suppressed(boxes, scores, least, {**NMS_DEFAULTS, **parameters})
    elif rows.shape[1] < 6:  # [[-1]] says that there are none
        rows = np.zeros((0, 6))
    rows = np.column_stack([rows, np.arange(len(rows))]).astype(np.float64)
    rows = rows[(rows[:, 0] >= 0) & (rows[:, 1] > by_class(threshold, rows[:, 0], SCORE_THRESHOLD))]
    return rows[np.argsort(-rows[:, 1], kind="stable")]


def _table(outputs: Sequence[np.ndarray]) -> np.ndarray | None:
    return next((output for output in outputs if output.ndim == 2 and output.dtype.kind == "f"), None)


def _masks(outputs: Sequence[np.ndarray]) -> np.ndarray | None:
    """An instance segmenter gives one for each row, of the photo's size or over the input."""
    rows = _table(outputs)
    return next((each for each in outputs if rows is not None and each.ndim == 3 and len(each) == len(rows)), None)


def _candidates(
    outputs: Sequence[np.ndarray], input_size: tuple[int, int], parameters: Parameters
) -> tuple[np.ndarray, np.ndarray]:
    """Boxes [box, 4] and scores [class, box]."""
    if len(outputs) >= 2 and outputs[0].ndim == outputs[1].ndim == 3:
        for boxes, scores in (outputs[:2], outputs[1::-1]):
            if boxes.shape[1:] == (scores.shape[2], 4):
                return boxes[0], scores[0]
        if len(outputs) >= 4 and len(outputs) % 2 == 0:
            return _picodet_candidates(outputs, input_size, parameters)
    shapes = ", ".join(str(list(output.shape)) for output in outputs)
    raise ValueError(
        f"a detector gives rows [object, 6], or boxes [1, box, 4] and scores [1, class, box], not {shapes}"
    )


def _picodet_candidates(
    outputs: Sequence[np.ndarray], input_size: tuple[int, int], parameters: Parameters
) -> tuple[np.ndarray, np.ndarray]:
    """PicoDet without post-processing: each level's scores, then each level's distributions of distance to a side."""
    levels = len(outputs) // 2
    boxes = []
    for level, stride in enumerate(parameters.get("fpn_stride", [8 << level for level in range(levels)])):
        y, x = np.indices([-(-side // int(stride)) for side in input_size]).reshape(2, -1) + 0.5
        bins = softmax(outputs[levels + level][0].reshape(len(x), 4, -1))
        left, top, right, bottom = (bins @ np.arange(bins.shape[2])).T
        boxes.append(stride * np.stack([x - left, y - top, x + right, y + bottom], axis=1))
    return np.concatenate(boxes), np.concatenate([output[0] for output in outputs[:levels]]).T


def _suppressed(boxes: np.ndarray, scores: np.ndarray, threshold: float, settings: Parameters) -> np.ndarray:
    rescore = _decay if settings["method"] == "matrix_nms" else _greedy
    threshold = max(threshold, settings["nms_score_threshold"])
    tables = [np.zeros((0, 6))]
    for label in np.flatnonzero((scores > threshold).any(axis=1)):
        if label == settings["background_label"]:
            continue
        passed = np.flatnonzero(scores[label] > threshold)
        best = _first(passed[np.argsort(-scores[label, passed], kind="stable")], settings["nms_top_k"])
        own = boxes[best] if settings["normalized"] else boxes[best] + np.array([0, 0, 1, 1])
        kept = scores[label, best] * rescore(own, settings)
        tables.append(np.column_stack([np.full(len(best), label), kept, boxes[best]]))
    rows = np.concatenate(tables)
    return _first(rows[np.argsort(-rows[:, 1], kind="stable")], settings["keep_top_k"])


def _first(rows: np.ndarray, limit: int) -> np.ndarray:
    return rows if limit < 0 else rows[: int(limit)]


def _greedy(boxes: np.ndarray, settings: Parameters) -> np.ndarray:
    """For boxes with the best first: 1 for each that stays, and 0 for each that overlaps a better one that stayed."""
    kept = np.ones(len(boxes))
    for index in range(len(boxes)):
        if kept[index]:
            later = slice(index + 1, None)
            kept[later][overlaps(boxes[index : index + 1], boxes[later])[0] > settings["nms_threshold"]] = 0
    return kept


def _decay(boxes: np.ndarray, settings: Parameters) -> np.ndarray:
    """Matrix NMS: the factor by which each box's score falls for its overlap with better ones."""
    overlap = np.triu(overlaps(boxes, boxes), 1)
    worst = overlap.max(axis=0)[:, None]
    if settings["use_gaussian"]:
        return np.exp((worst**2 - overlap**2) * settings["gaussian_sigma"]).min(axis=0)
    return ((1 - overlap) / np.maximum(1 - worst, 1e-9)).min(axis=0)


def describe(answer: Answer) -> str:
    lines = [
        f"{entry['score']:.3f}  {entry['label']}  {[round(side) for side in entry['box']]}"
        + (f"  {sum(point[2] > SURE for point in entry['keypoints'])} keypoints" if "keypoints" in entry else "")
        for entry in answer["objects"]
    ]
    return "\n".join(lines) or "no objects"
