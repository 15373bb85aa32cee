"""A line of text, cut from its photo and laid flat."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cv2
import numpy as np

from ..decoders.text_detection import clockwise

if TYPE_CHECKING:
    from collections.abc import Sequence

    Points = Sequence[Sequence[float]]

_TALL = 1.5  # a box that is this many times as high as wide holds vertical text
_STRAIGHT = 0.7  # the outline of a straight line fills this much of its rectangle
_AROUND, _ALONG = 256, 16  # points on a curved line's outline, and on its middle


def crop_box(photo: np.ndarray, points: Points) -> np.ndarray:
    """The inside of four corners, clockwise from the top left, or of an outline. Vertical text is laid on its side."""
    corners = np.array(points, np.float32)
    if len(corners) != 4:
        rectangle = cv2.boxPoints(cv2.minAreaRect(corners))
        if cv2.contourArea(corners) < _STRAIGHT * cv2.contourArea(rectangle):
            return _unbent(photo, corners)
        corners = clockwise(rectangle)
    width, height = _size(corners)
    flat = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    photo, corners = _near(photo, corners)
    grid = np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in (width, height))))
    places = cv2.perspectiveTransform(grid, cv2.getPerspectiveTransform(flat, corners))
    maps = cv2.convertMaps(places, np.empty(0), cv2.CV_16SC2)  # in fixed point, OpenCV 4 and 5 give the same pixels
    line = cv2.remap(photo, *maps, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
    return cv2.rotate(line, cv2.ROTATE_90_COUNTERCLOCKWISE) if height >= _TALL * width else line


def is_vertical(points: Points) -> bool:
    if len(points) != 4:
        return False
    width, height = _size(np.array(points, np.float32))
    return height >= _TALL * width


def _size(corners: np.ndarray) -> tuple[int, int]:
    top, right, bottom, left = np.linalg.norm(corners - corners[[1, 2, 3, 0]], axis=1)
    return int(max(top, bottom, 1)), int(max(left, right, 1))


def _near(photo: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The part of a photo that interpolation reads, and the points in it. OpenCV warps no side over 32,767 pixels."""
    x, y, width, height = cv2.boundingRect(points)
    left, top = max(x - 2, 0), max(y - 2, 0)
    return photo[top : y + height + 2, left : x + width + 2], points - np.array([left, top], np.float32)


def _unbent(photo: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """A ribbon's outline turns back at its two ends. Its middle runs between the two sides that those part."""
    perimeter = cv2.arcLength(outline, True)
    thickness = 2 * cv2.contourArea(outline) / perimeter
    thickness *= perimeter / (perimeter - 2 * thickness)  # its ends are no part of its length
    photo, outline = _near(photo, outline)
    ring = _evenly(np.vstack([outline, outline[:1]]), _AROUND + 1)[:-1]
    reach = int(np.clip(_AROUND * thickness / perimeter, 1, _AROUND // 8))
    onward = ((ring - np.roll(ring, reach, axis=0)) * (np.roll(ring, -reach, axis=0) - ring)).sum(axis=1)
    ring, onward = (np.roll(each, -onward.argmin(), axis=0) for each in (ring, onward))
    end = _AROUND // 4 + int(onward[_AROUND // 4 : -_AROUND // 4].argmin())
    middle = (_evenly(ring[: end + 1], _ALONG) + _evenly(np.vstack([ring[end:], ring[:1]])[::-1], _ALONG)) / 2
    middle = middle if middle[0, 0] <= middle[-1, 0] else middle[::-1]
    middle = _evenly(middle, max(round(cv2.arcLength(middle.astype(np.float32), False)), 2))
    along = cv2.blur(np.gradient(middle, axis=0), (1, len(middle) // _ALONG + 1))
    down = along[:, ::-1] * (-1, 1) / np.linalg.norm(along, axis=1, keepdims=True).clip(1e-6)
    places = middle + np.arange(-thickness / 2, thickness / 2)[:, None, None] * down
    return cv2.remap(photo, places.astype(np.float32), None, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)


def _evenly(path: np.ndarray, count: int) -> np.ndarray:
    """Points at equal distances along a path, from its first to its last."""
    travelled = np.append(0, np.linalg.norm(np.diff(path, axis=0), axis=1).cumsum())
    return np.column_stack([np.interp(np.linspace(0, travelled[-1], count), travelled, axis) for axis in path.T])
