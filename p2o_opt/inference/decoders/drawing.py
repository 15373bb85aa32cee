"""An answer, drawn on its photo. OpenCV's built-in font may lack a script, and then shows question marks."""

from __future__ import annotations

import colorsys
from typing import TYPE_CHECKING

import cv2
import numpy as np

from .keypoints import SURE
from .masks import mask_of

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .common import Answer

_LIMBS: Sequence[Sequence[Sequence[int]]] = (
    [(3, 1, 0), (9, 7, 5, 11, 13, 15)],
    [(4, 2, 0), (10, 8, 6, 12, 14, 16)],
    [(5, 6), (11, 12)],
)  # left, right, across
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw(task: str, answer: Answer, photo: np.ndarray) -> np.ndarray:
    """A copy of the photo (BGR, 8 bits) with the answer on it. A class or a line of text goes in a band above it."""
    canvas = np.array(photo, order="C")
    if task == "segmentation":
        _tint(canvas, mask_of(answer))
    elif task == "detection":
        for entry in reversed(answer["objects"]):
            if "mask" in entry:
                _tint(canvas, mask_of(entry["mask"]) * (entry["id"] + 1))
            _outline(canvas, _corners(entry["box"]), f"{entry['label']} {entry['score']:.2f}", _colour(entry["id"]))
        for entry in answer["objects"]:
            _skeleton(canvas, entry.get("keypoints", []))
    elif task == "keypoints":
        _skeleton(canvas, answer["keypoints"])
    elif task == "table":
        _cells(canvas, answer)
    elif task == "text_detection":
        for box in answer["boxes"]:
            _outline(canvas, box["points"], box.get("text", ""), _colour(0))
    elif task == "classification":
        return _captioned(canvas, ", ".join("{label} {score:.2f}".format(**each) for each in _shown(answer["classes"])))
    elif task == "text_recognition":
        return _captioned(canvas, answer["text"])
    return canvas


def _corners(box: Sequence[float]) -> list[tuple[float, float]]:
    x1, y1, x2, y2 = box
    return [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]


def _cells(canvas: np.ndarray, table: Answer) -> None:
    """Each row has its colour. The lines are thin, since a table's print is small."""
    rows = [index for index, row in enumerate(table["html"].split("<tr>")) for _ in range(row.count("<td"))]
    for row, cell in zip(rows, table["cells"]):
        colour = tuple(0.8 * part for part in _colour(row))
        points = np.round(_corners(cell["box"])).astype(np.int32)
        cv2.polylines(canvas, [points], True, colour, max(1, round(max(canvas.shape) / 1000)))


def _skeleton(canvas: np.ndarray, keypoints: Sequence[Sequence[float]]) -> None:
    """The joints that are seen. COCO's are joined, with the left limbs in one colour and the right in another."""
    seen = {index: (round(x), round(y)) for index, (x, y, score) in enumerate(keypoints) if score > SURE}
    stroke = max(1, round(np.ptp(list(seen.values()), axis=0).max() / 120)) if seen else 1
    for side, chains in enumerate(_LIMBS if len(keypoints) == 17 else ()):
        for start, end in (pair for chain in chains for pair in zip(chain, chain[1:])):
            if start in seen and end in seen:
                cv2.line(canvas, seen[start], seen[end], _colour(side + 1), stroke, cv2.LINE_AA)
    for point in seen.values():
        cv2.circle(canvas, point, stroke + 1, (255, 255, 255), cv2.FILLED, cv2.LINE_AA)


def _shown(classes: Sequence[Answer]) -> list[Answer]:
    """The best class, and those others of a model with many labels that are likelier than not."""
    return [*classes[:1], *(each for each in classes[1:] if each["score"] > 0.5)]


def _colour(index: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep the hues of neighbouring classes apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb((0.33 + index * 0.618) % 1, 0.75, 1))


def _tint(canvas: np.ndarray, mask: np.ndarray) -> None:
    """Class 0 is left as it is."""
    for index in np.unique(mask[mask > 0]):
        inside = mask == index
        canvas[inside] = (canvas[inside] + np.array(_colour(int(index) - 1))) // 2


def _outline(canvas: np.ndarray, corners: Sequence[Sequence[float]], text: str, colour: tuple[int, ...]) -> None:
    zoom = max(1.0, max(canvas.shape[:2]) / 1000)
    points, stroke = np.round(corners).astype(np.int32), round(zoom)
    cv2.polylines(canvas, [points], True, colour, 2 * stroke, cv2.LINE_AA)
    if text:
        (width, height), below = cv2.getTextSize(text, _FONT, zoom / 2, stroke)
        left = max(0, min(int(points[0, 0]), canvas.shape[1] - width))
        bottom = max(int(points[0, 1]), height + below)
        cv2.rectangle(canvas, (left, bottom - height - below), (left + width, bottom), colour, cv2.FILLED)
        cv2.putText(canvas, text, (left, bottom - below), _FONT, zoom / 2, (0, 0, 0), stroke, cv2.LINE_AA)


def _captioned(photo: np.ndarray, text: str) -> np.ndarray:
    zoom = max(1.0, photo.shape[1] / 600)
    (width, height), below = cv2.getTextSize(text or " ", _FONT, zoom * 0.6, round(zoom))
    band = height + 2 * below + 4
    canvas = np.full((band + photo.shape[0], max(photo.shape[1], width + 8), 3), 255, np.uint8)
    canvas[band:, : photo.shape[1]] = photo
    cv2.putText(canvas, text, (4, band - below - 2), _FONT, zoom * 0.6, (0, 0, 0), round(zoom), cv2.LINE_AA)
    return canvas
