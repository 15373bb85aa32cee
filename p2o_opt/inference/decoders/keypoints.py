"""The joints of one person, from a heat map for each, as PP-TinyPose and HRNet give them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cv2
import numpy as np

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .common import Answer, Parameters
    from .geometry import Geometry

SURE = 0.2  # a joint with a lower score is hidden, or outside the photo


def decode(outputs: Sequence[np.ndarray], geometry: Geometry, parameters: Parameters, labels: Sequence[str]) -> Answer:
    """Each keypoint is (x, y, score). People have COCO's 17, from the nose to the right ankle."""
    if outputs[0].ndim != 4:
        raise ValueError("a keypoint model gives heat maps [1, joint, height, width]")
    heatmaps = np.asarray(outputs[0][0], np.float32)
    points = geometry.to_photo(peaks(heatmaps) * np.divide(geometry.input, heatmaps.shape[1:])[::-1])
    return {"keypoints": np.column_stack([points, heatmaps.max(axis=(1, 2)).clip(0, 1)]).tolist()}


def peaks(heatmaps: np.ndarray) -> np.ndarray:
    """Where each map is highest, as (x, y) between its pixels."""
    return np.array([_peak(heatmap) for heatmap in heatmaps])


def _peak(heatmap: np.ndarray) -> np.ndarray:
    """DARK (Zhang et al., 2020): a peak is a Gaussian, so one Newton step on its logarithm finds its top."""
    y, x = divmod(int(heatmap.argmax()), heatmap.shape[1])
    point = np.array([x, y], np.float64)
    if not (1 < x < heatmap.shape[1] - 2 and 1 < y < heatmap.shape[0] - 2):
        return point
    window = cv2.GaussianBlur(heatmap, (3, 3), 0)[y - 2 : y + 3, x - 2 : x + 3]
    slopes = np.gradient(np.log(np.maximum(window, 1e-10), dtype=np.float64))[::-1]  # along x, along y
    curvature = np.array([np.gradient(slope)[::-1] for slope in slopes])[..., 2, 2]
    if curvature[0, 0] >= 0 or np.linalg.det(curvature) <= 0:  # no top
        return point
    return point - np.linalg.solve(curvature, [slope[2, 2] for slope in slopes]).clip(-1, 1)


def describe(answer: Answer) -> str:
    return "\n".join(
        f"{score:.3f}  {index}  {[round(x), round(y)]}" for index, (x, y, score) in enumerate(answer["keypoints"])
    )
