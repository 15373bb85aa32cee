"""Boxes around text, from a map of probabilities, as PaddleOCR's DBPostProcess finds them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cv2
import numpy as np

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .common import Answer, Parameters
    from .geometry import Geometry

DEFAULTS: Parameters = {
    "thresh": 0.3,
    "box_thresh": 0.6,
    "unclip_ratio": 1.5,
    "max_candidates": 1000,
    "use_dilation": False,
    "score_mode": "fast",
}
_MIN_SIDE = 3  # pixels
_ARC_TOLERANCE = 0.25  # pixels between a chord and its arc
_SAME_LINE = 10  # pixels between the tops of two boxes


def decode(outputs: Sequence[np.ndarray], geometry: Geometry, parameters: Parameters, labels: Sequence[str]) -> Answer:
    """Each box has four corners, clockwise from the top left. The boxes are in reading order."""
    settings = {**DEFAULTS, **parameters}
    heatmap = np.asarray(outputs[0][0], np.float32).reshape(outputs[0].shape[-2:])
    to_input = np.divide(geometry.input, heatmap.shape)[::-1]
    boxes = []
    for corners, score in _regions(heatmap, settings):
        if score < settings["box_thresh"]:
            continue
        centre, sides, angle = _unclipped(corners, settings["unclip_ratio"])
        if min(sides) < _MIN_SIDE + 2:
            continue
        points = geometry.to_photo(_clockwise(cv2.boxPoints((centre, sides, angle))) * to_input).round()
        points = np.minimum(points, np.subtract(geometry.photo[::-1], 1)).astype(int)
        if np.linalg.norm(points[[1, 3]] - points[0], axis=1).min() >= _MIN_SIDE + 1:
            boxes.append({"points": points.tolist(), "score": score})
    return {"boxes": _in_reading_order(boxes)}


def _regions(heatmap: np.ndarray, settings: Parameters) -> list[tuple[np.ndarray, float]]:
    """The smallest rectangle around each region over the threshold, and its mean probability."""
    mask = (heatmap > settings["thresh"]).astype(np.uint8)
    if settings["use_dilation"]:
        mask = np.asarray(cv2.dilate(mask, np.ones((2, 2), np.uint8)))
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    regions = []
    for contour in contours[: int(settings["max_candidates"])]:
        rectangle = cv2.minAreaRect(contour)
        if min(rectangle[1]) >= _MIN_SIDE:
            corners = cv2.boxPoints(rectangle)
            outline = corners if settings["score_mode"] == "fast" else contour[:, 0]
            regions.append((corners, _mean_within(heatmap, outline)))
    return regions


def _mean_within(heatmap: np.ndarray, outline: np.ndarray) -> float:
    last = np.subtract(heatmap.shape[::-1], 1)
    left, top = np.clip(np.floor(outline.min(axis=0)), 0, last).astype(int)
    right, bottom = np.clip(np.ceil(outline.max(axis=0)), 0, last).astype(int)
    window = heatmap[top : bottom + 1, left : right + 1]
    inside = np.zeros(window.shape, np.uint8)
    cv2.fillPoly(inside, [(outline - (left, top)).astype(np.int32)], (1,))
    return float(cv2.mean(window, inside)[0])


def _unclipped(corners: np.ndarray, ratio: float) -> cv2.typing.RotatedRect:
    """DB learns shrunken regions, so each grows on all sides by `area * ratio / perimeter`.

    PaddleOCR has Clipper do that, which works in whole pixels and rounds each corner with a few chords. The same
    points give the same rectangle.
    """
    distance = cv2.contourArea(corners) * ratio / cv2.arcLength(corners, True)
    chord = 2 * np.arccos(1 - _ARC_TOLERANCE / max(distance, _ARC_TOLERANCE))  # the angle that one spans
    corners = np.trunc(corners).astype(np.float64)
    sides = np.roll(corners, -1, axis=0) - corners
    outwards = np.arctan2(-sides[:, 0], sides[:, 1])
    outline = []
    for corner, start, end in zip(corners, np.roll(outwards, 1), outwards):
        chords = max(round((end - start) % (2 * np.pi) / chord), 1)
        angles = np.append(start + chord * np.arange(chords), end)
        outline.append(corner + distance * np.column_stack([np.cos(angles), np.sin(angles)]))
    return cv2.minAreaRect(np.round(np.concatenate(outline)).astype(np.int32))


def _clockwise(corners: np.ndarray) -> np.ndarray:
    by_x = corners[np.argsort(corners[:, 0], kind="stable")]
    top_left, bottom_left = sorted(by_x[:2], key=lambda point: point[1])
    top_right, bottom_right = sorted(by_x[2:], key=lambda point: point[1])
    return np.array([top_left, top_right, bottom_right, bottom_left])


def _in_reading_order(boxes: list[Answer]) -> list[Answer]:
    """From top to bottom, and from left to right among boxes that start at nearly the same height."""
    ordered: list[Answer] = []
    for box in sorted(boxes, key=lambda box: box["points"][0][::-1]):
        x, y = box["points"][0]
        place = len(ordered)
        while place > 0:
            earlier_x, earlier_y = ordered[place - 1]["points"][0]
            if y - earlier_y >= _SAME_LINE or earlier_x <= x:
                break
            place -= 1
        ordered.insert(place, box)
    return ordered


def describe(answer: Answer) -> str:
    """A box that a recognizer has read has a `text` too."""
    lines = [f"{box['score']:.3f}  {box.get('text', box['points'])}" for box in answer["boxes"]]
    return "\n".join(lines) or "no text"
