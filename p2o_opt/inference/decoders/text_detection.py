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
    "use_dilation": False,
    "score_mode": "fast",
    "box_type": "quad",
    "scene_scale": 0.7,  # of ocr/search.py's first look
}
_MIN_SIDE = 3  # pixels
_ARC_TOLERANCE = 0.25  # pixels between a chord and its arc


def decode(outputs: Sequence[np.ndarray], geometry: Geometry, parameters: Parameters, labels: Sequence[str]) -> Answer:
    """Each box has four corners, clockwise from the top left, or else an outline. The boxes are in reading order."""
    settings = {**DEFAULTS, **parameters}
    if settings["box_type"] not in _SHAPES:
        raise ValueError(f"the box_type is quad or poly, not {settings['box_type']!r}")
    heatmap = np.asarray(outputs[0][0], np.float32).reshape(outputs[0].shape[-2:])
    mask = (heatmap > settings["thresh"]).view(np.uint8)
    if settings["use_dilation"]:
        mask = np.asarray(cv2.dilate(mask, np.ones((2, 2), np.uint8)))
    to_input, last = np.divide(geometry.input, heatmap.shape)[::-1], np.subtract(geometry.photo[::-1], 1)
    boxes = []
    for contour in cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]:
        if min(cv2.minAreaRect(contour)[1]) < _MIN_SIDE:
            continue
        scored, grown = _SHAPES[settings["box_type"]](contour, settings)
        score = mean_within(heatmap, scored)
        if score < settings["box_thresh"] or min(cv2.minAreaRect(grown)[1]) < _MIN_SIDE + 2:
            continue
        points = np.minimum(geometry.to_photo(grown * to_input).round(), last).astype(np.int32)
        if min(cv2.minAreaRect(points)[1]) >= _MIN_SIDE + 1:
            boxes.append({"points": points.tolist(), "score": score})
    return {"boxes": in_reading_order(boxes)}


def _quad(contour: np.ndarray, settings: Parameters) -> tuple[np.ndarray, np.ndarray]:
    """The outline within which a region is scored, and that of its text."""
    corners = cv2.boxPoints(cv2.minAreaRect(contour))
    grown = clockwise(cv2.boxPoints(_unclipped(corners, settings["unclip_ratio"])))
    return corners if settings["score_mode"] == "fast" else contour[:, 0], grown


def _poly(contour: np.ndarray, settings: Parameters) -> tuple[np.ndarray, np.ndarray]:
    """For curved text. The region grows by a stroke along its edge."""
    distance = cv2.contourArea(contour) * settings["unclip_ratio"] / cv2.arcLength(contour, True)
    x, y, width, height = cv2.boundingRect(contour)
    margin = int(distance) + 2
    canvas, origin = np.zeros((height + 2 * margin, width + 2 * margin), np.uint8), (x - margin, y - margin)
    cv2.polylines(canvas, [contour - np.array(origin, np.int32)], True, (1,), round(2 * distance) + 1)
    grown = cv2.findContours(canvas, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=origin)[0][0]
    outline = cv2.approxPolyDP(grown, 1, True)[::-1, 0]
    if len(outline) <= 4:  # four points always mean corners
        return contour[:, 0], clockwise(cv2.boxPoints(cv2.minAreaRect(grown)))
    return contour[:, 0], outline


_SHAPES = {"quad": _quad, "poly": _poly}


def mean_within(heatmap: np.ndarray, outline: np.ndarray) -> float:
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


def clockwise(corners: np.ndarray) -> np.ndarray:
    by_x = corners[np.argsort(corners[:, 0], kind="stable")]
    top_left, bottom_left = sorted(by_x[:2], key=lambda point: point[1])
    top_right, bottom_right = sorted(by_x[2:], key=lambda point: point[1])
    return np.array([top_left, top_right, bottom_right, bottom_left])


def in_reading_order(boxes: Sequence[Answer], turns: int = 0) -> list[Answer]:
    """From top to bottom, and from left to right among boxes that start within half a line of the same height.

    That is on the page after `turns` quarter turns against the clock.
    """
    ordered: list[tuple[float, float, float, Answer]] = []
    for y, x, height, box in sorted(((*_place(box, turns), box) for box in boxes), key=lambda each: each[:2]):
        index = len(ordered)
        while index > 0:
            earlier_y, earlier_x, earlier_height, _ = ordered[index - 1]
            if y - earlier_y >= min(height, earlier_height) / 2 or earlier_x <= x:
                break
            index -= 1
        ordered.insert(index, (y, x, height, box))
    return [each[-1] for each in ordered]


def _place(box: Answer, turns: int) -> tuple[float, float, float]:
    """The top, the left and the height of the start of a box."""
    points = box["points"]
    for _ in range(turns):
        points = [(y, -x) for x, y in points]
    start = sorted(points)[: len(points) // 2]
    top, bottom = min(start, key=lambda point: point[1]), max(y for _, y in start)
    return top[1], top[0], bottom - top[1]


def describe(answer: Answer) -> str:
    """A box that a recognizer has read has a `text` too."""
    lines = [f"{box['score']:.3f}  {box.get('text', box['points'])}" for box in answer["boxes"]]
    return "\n".join(lines) or "no text"
