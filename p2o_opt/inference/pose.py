"""A detector and a keypoint model: find the people, and then each one's joints."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .decoders.common import Answer
    from .predictor import ModelPredictor

_PEOPLE = ("person", "people", "pedestrian", "human")
_MARGIN = 1.25  # times the box's size, as in training
_ASPECT = 3 / 4  # a crop's width over its height


@dataclass(frozen=True)
class PosePipeline:
    detector: ModelPredictor
    keypoints: ModelPredictor

    task = "pose"

    def __call__(self, photo: np.ndarray) -> Answer:
        """The detector's answer, where each person has `keypoints`."""
        answer = self.detector(photo)
        for person in self.people(answer):
            crop, corner = crop_person(photo, person["box"])
            points = np.array(self.keypoints(crop)["keypoints"])
            points[:, :2] = (points[:, :2] + corner).clip(0, photo.shape[1::-1])
            person["keypoints"] = points.tolist()
        return answer

    def people(self, answer: Answer) -> list[Answer]:
        return [entry for entry in answer["objects"] if entry["id"] == person_class(self.detector.labels)]


def person_class(labels: Sequence[str]) -> int | None:
    """The class that has keypoints: the one named so, or a detector's only one. Without names, COCO's."""
    if len(labels) <= 1:
        return 0
    return next((index for index, label in enumerate(labels) if label.lower() in _PEOPLE), None)


def crop_person(photo: np.ndarray, box: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    """The box with a margin, in black where that is off the photo; and where its top left corner lies."""
    low, high = np.array(box[:2]), np.array(box[2:])
    height = max(high[1] - low[1], (high[0] - low[0]) / _ASPECT, 4) * _MARGIN
    size = np.array([height * _ASPECT, height]).round()
    corner = ((low + high - size) / 2).round()
    shift = np.column_stack([np.eye(2), -corner])
    return cv2.warpAffine(photo, shift, (int(size[0]), int(size[1])), flags=cv2.INTER_NEAREST), corner
