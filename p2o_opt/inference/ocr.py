"""PaddleOCR's pipeline: find the lines of text, turn each upright, and read it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .decoders.common import Answer
    from .predictor import ModelPredictor, Predictor

_UPSIDE_DOWN = 1  # the direction classifier's class
_TALL = 1.5  # a box that is this many times as high as wide holds vertical text


@dataclass(frozen=True)
class OcrPipeline:
    detector: Predictor
    classifier: Predictor | None
    recognizer: ModelPredictor
    cls_thresh: float = 0.9  # how sure the classifier must be, to turn a line over
    drop_score: float = 0.5  # a reading that is less sure is left out

    task = "ocr"

    def __call__(self, photo: np.ndarray) -> Answer:
        """The detector's answer, where each box has its `text`, and the recognizer's `score`."""
        boxes = []
        for box in self.detector(photo)["boxes"]:
            reading = self.recognizer(self.upright(crop_box(photo, box["points"])))
            if reading["text"].strip() and reading["score"] >= self.drop_score:
                boxes.append({**box, **reading})
        return {"boxes": boxes}

    def upright(self, line: np.ndarray) -> np.ndarray:
        if self.classifier is None:
            return line
        direction = self.classifier(line)["classes"][0]
        if direction["id"] == _UPSIDE_DOWN and direction["score"] > self.cls_thresh:
            return cv2.rotate(line, cv2.ROTATE_180)
        return line


def crop_box(photo: np.ndarray, points: Sequence[Sequence[float]]) -> np.ndarray:
    """The inside of four corners, clockwise from the top left, as a rectangle. Vertical text is laid on its side."""
    corners = np.array(points, np.float32)
    top, right, bottom, left = np.linalg.norm(corners - np.roll(corners, -1, axis=0), axis=1)
    width, height = int(max(top, bottom, 1)), int(max(left, right, 1))
    rectangle = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    transform = cv2.getPerspectiveTransform(corners, rectangle)
    line = cv2.warpPerspective(
        photo, transform, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return cv2.rotate(line, cv2.ROTATE_90_COUNTERCLOCKWISE) if height >= _TALL * width else line
