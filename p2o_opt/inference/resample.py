"""Resizing: OpenCV's own, and Pillow's arithmetic for the PaddleClas models that were trained with it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import cv2
import numpy as np

_BITS = 22  # Pillow's weights are fixed-point
_REMAPPED = 2**14  # OpenCV remaps no side of 32,767 pixels, and our map is twice as high as the picture at most


def _triangle(x: np.ndarray) -> np.ndarray:
    return 1 - x


def _catmull_rom(x: np.ndarray) -> np.ndarray:
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2)


def _lanczos(x: np.ndarray) -> np.ndarray:
    return np.sinc(x) * np.sinc(x / 3)


_OPENCV = {
    "nearest": cv2.INTER_NEAREST,
    "linear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
    "lanczos": cv2.INTER_LANCZOS4,
}
_PILLOW = {"pillow_linear": (_triangle, 1), "pillow_cubic": (_catmull_rom, 2), "pillow_lanczos": (_lanczos, 3)}
INTERPOLATIONS = (*_OPENCV, *_PILLOW)


def resample(
    pixels: np.ndarray, size: tuple[int, int], interpolation: str, factor: float | None = None, as_float: bool = False
) -> np.ndarray:
    """Given the `factor` that leads to `size`, OpenCV samples at slightly different places."""
    if as_float:
        is_much_smaller = 2 * size[0] < len(pixels) < _REMAPPED and 2 * size[1] < pixels.shape[1] < _REMAPPED
        if interpolation == "linear" and not factor and is_much_smaller:
            return _shrunk_as_float(pixels, size)
        pixels = pixels.astype(np.float32, copy=False)
    if interpolation in _PILLOW:
        kernel, radius = _PILLOW[interpolation]
        columns = _filter_rows(pixels.swapaxes(0, 1), size[1], kernel, radius)
        return _filter_rows(columns.swapaxes(0, 1), size[0], kernel, radius)
    if factor:
        return np.atleast_3d(cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=_OPENCV[interpolation]))
    return np.atleast_3d(cv2.resize(pixels, (size[1], size[0]), interpolation=_OPENCV[interpolation]))


def _shrunk_as_float(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """OpenCV's linear resize reads four pixels for each that it writes, so no others need to become floats."""
    places, down, across = _neighbours(pixels.shape, size)
    corners = cv2.remap(pixels, places, np.empty(0), cv2.INTER_NEAREST).astype(np.float32).reshape(2, 2, size[0], -1)
    upper, lower = _between(corners[0], corners[1], across)
    return _between(upper, lower, down).reshape(*size, -1)


@functools.lru_cache(maxsize=4)
def _neighbours(shape: tuple[int, ...], size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where the four lie, as a map for `remap` of each in turn; and the weights of the lower and the right ones."""
    (y, down), (x, across) = (np.divmod((np.arange(new) + 0.5) * old / new - 0.5, 1) for old, new in zip(shape, size))
    places = np.vstack([np.dstack(np.meshgrid(x + right, y + lower)) for right in (0, 1) for lower in (0, 1)])
    return places.astype(np.int16), down.astype(np.float32)[:, None], across.astype(np.float32).repeat(shape[2])


def _between(first: np.ndarray, second: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """In place of `second`."""
    second -= first
    second *= weights
    second += first
    return second


def _filter_rows(pixels: np.ndarray, count: int, kernel: Callable[[np.ndarray], np.ndarray], radius: int) -> np.ndarray:
    """Resize the first axis to `count`. Unlike OpenCV's, the kernel widens as the picture shrinks."""
    step = len(pixels) / count
    spread = max(step, 1.0)
    centres = (np.arange(count)[:, None] + 0.5) * step
    rows = np.floor(centres - radius * spread + 0.5).astype(int) + np.arange(2 * math.ceil(radius * spread) + 1)
    distances = np.abs(rows + 0.5 - centres) / spread
    weights = np.where((distances < radius) & (rows >= 0) & (rows < len(pixels)), kernel(distances), 0)
    weights = np.round(weights / weights.sum(axis=1, keepdims=True) * 2**_BITS) / 2**_BITS
    total = np.zeros((count, *pixels.shape[1:]))
    for tap in range(rows.shape[1]):
        total += pixels.take(rows[:, tap], axis=0, mode="clip") * weights[:, tap, None, None]
    if pixels.dtype == np.uint8:
        total = np.floor(total + 0.5).clip(0, 255)
    return total.astype(pixels.dtype)
