"""An answer, drawn on its photo. OpenCV's built-in font may lack a script, and then shows question marks."""

from __future__ import annotations

import colorsys
from typing import TYPE_CHECKING

import cv2
import numpy as np

from .masks import mask_of

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .common import Answer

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
            x1, y1, x2, y2 = entry["box"]
            corners = [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]
            _outline(canvas, corners, f"{entry['label']} {entry['score']:.2f}", _colour(entry["id"]))
    elif task == "text_detection":
        for box in answer["boxes"]:
            _outline(canvas, box["points"], box.get("text", ""), _colour(0))
    elif task == "classification":
        return _captioned(canvas, ", ".join("{label} {score:.2f}".format(**each) for each in _shown(answer["classes"])))
    elif task == "text_recognition":
        return _captioned(canvas, answer["text"])
    return canvas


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
