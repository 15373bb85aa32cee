"""The steps from a photo to an image tensor. Each gives the pixels that its counterpart in Paddle's toolkits gives.

Sizes are (height, width). As JSON, a step is its fields, with its class's name under "op".
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import cv2
import numpy as np

from .resample import INTERPOLATIONS, resample

MAX_RESIZED_SIDE, MAX_BATCH_PIXELS = 16_384, 1 << 26  # as in limits.py, which a bundle does not carry


class PhotoError(ValueError):
    """A photo cannot be read, or cannot be prepared for this model."""


@dataclass(frozen=True)
class Picture:
    """A photo on its way through the steps. Its pixel (y, x) now lies at `(y, x) * scale + offset`."""

    pixels: np.ndarray  # height, width, channels
    content: tuple[int, int]  # the size without padding
    scale: tuple[float, float] = (1.0, 1.0)
    offset: tuple[float, float] = (0.0, 0.0)
    as_float: bool = False  # its bytes are resized as floats

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    def resized(self, size: tuple[int, int], interpolation: str, factor: float | None = None) -> Picture:
        check_size(size)
        y, x = (factor, factor) if factor else (size[0] / self.size[0], size[1] / self.size[1])
        return Picture(
            resample(self.pixels, size, interpolation, factor, self.as_float),
            size,
            (self.scale[0] * y, self.scale[1] * x),
            (self.offset[0] * y, self.offset[1] * x),
        )


def check_size(size: tuple[int, int], batch: int = 1) -> None:
    if not 0 < min(size) <= max(size) <= MAX_RESIZED_SIDE or batch * size[0] * size[1] > MAX_BATCH_PIXELS:
        raise PhotoError(
            f"it would be resized to {list(size)}, but each side must be from 1 to {MAX_RESIZED_SIDE}, with at most "
            f"{MAX_BATCH_PIXELS:,} pixels in a batch. Check the model's YAML, --resize and --input-shape"
        )


class Step:
    def __call__(self, picture: Picture) -> Picture:
        raise NotImplementedError


@dataclass(frozen=True)
class Decode(Step):
    """Always first. PaddleSeg resizes floats, and the other toolkits resize bytes."""

    channels: str = "RGB"
    as_float: bool = False

    def __post_init__(self) -> None:
        _require(self.channels in ("RGB", "BGR"), f"the channel order is RGB or BGR, not {self.channels!r}")

    def __call__(self, picture: Picture) -> Picture:
        pixels = picture.pixels
        if self.channels == "RGB" and pixels.shape[2] == 3:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
        return replace(picture, pixels=pixels.astype(np.float32, copy=False) if self.as_float else pixels)


@dataclass(frozen=True)
class Stretch(Step):
    """Resize to `size`, whatever the aspect ratio. A side of 0 is left as it is."""

    size: tuple[int, int]
    interpolation: str = "linear"

    def __post_init__(self) -> None:
        _require_sizes(*self.size)
        _require(self.interpolation in INTERPOLATIONS, f"there is no interpolation {self.interpolation!r}")

    def __call__(self, picture: Picture) -> Picture:
        return picture.resized((self.size[0] or picture.size[0], self.size[1] or picture.size[1]), self.interpolation)


@dataclass(frozen=True)
class Scale(Step):
    """Keep the aspect ratio, at the largest size that is within every bound. A bound of 0 is no bound."""

    short: int = 0  # of the shorter side
    long: int = 0
    within: tuple[int, int] = (0, 0)
    only: str = ""  # "shrink" or "enlarge"
    rounding: str = "nearest"  # "down"; or "factor", where OpenCV is given the factor and not the size
    multiple: int = 1  # each side is then stretched up to a multiple of this
    interpolation: str = "linear"

    def __post_init__(self) -> None:
        _require_sizes(self.short, self.long, *self.within, self.multiple - 1)
        _require(any((self.short, self.long, *self.within)), "a resize has no size")
        _require(self.only in ("", "shrink", "enlarge"), f"a resize cannot only {self.only!r}")
        _require(self.rounding in ("nearest", "down", "factor"), f"there is no rounding {self.rounding!r}")
        _require(self.interpolation in INTERPOLATIONS, f"there is no interpolation {self.interpolation!r}")

    def __call__(self, picture: Picture) -> Picture:
        factor = self._factor(picture.size)
        whole = int if self.rounding == "down" else round
        height, width = (_round_up(max(whole(side * factor), 1), self.multiple) for side in picture.size)
        size = min(height, self.within[0] or height), min(width, self.within[1] or width)
        by_factor = self.rounding == "factor" and size == tuple(round(side * factor) for side in picture.size)
        return picture.resized(size, self.interpolation, factor if by_factor else None)

    def _factor(self, size: tuple[int, int]) -> float:
        long = self.long
        if self.rounding == "factor" and self.short and round(self.short / min(size) * max(size)) <= long:
            long = 0  # PaddleDetection tests this bound after rounding
        bounds = [(self.short, min(size)), (long, max(size)), (self.within[0], size[0]), (self.within[1], size[1])]
        factor = min(bound / side for bound, side in bounds if bound)
        if self.only == "shrink":
            return min(factor, 1.0)
        return max(factor, 1.0) if self.only == "enlarge" else factor


@dataclass(frozen=True)
class LimitSide(Step):
    """The resize of PaddleOCR's detectors. Each side ends as the nearest multiple of 32."""

    limit: int = 960
    kind: str = "max"  # the long side is at most `limit`; "min": the short one at least; "resize_long": the long one is
    max_side: int = 4000

    def __post_init__(self) -> None:
        _require_sizes(self.limit - 1, self.max_side - 1)
        _require(self.kind in ("max", "min", "resize_long"), f"there is no limit_type {self.kind!r}")

    def __call__(self, picture: Picture) -> Picture:
        if sum(picture.size) < 64:
            padded = Pad((32, 32))(picture)
            picture = replace(padded, pixels=padded.pixels.astype(picture.pixels.dtype))
        factors = {
            "max": min(self.limit / max(picture.size), 1.0),
            "min": max(self.limit / min(picture.size), 1.0),
            "resize_long": self.limit / max(picture.size),
        }
        sides = [int(side * factors[self.kind]) for side in picture.size]
        if max(sides) > self.max_side:
            sides = [int(side * (self.max_side / max(sides))) for side in sides]
        height, width = (max(round(side / 32) * 32, 32) for side in sides)
        return picture.resized((height, width), "linear")


@dataclass(frozen=True)
class FitText(LimitSide):
    """The size is chosen for each photo, from the text that is found in it: see ocr/search.py.

    Where a photo must become one tensor, as for calibration, it is sized as in PaddleOCR 3's pipeline.
    """

    limit: int = 64
    kind: str = "min"


@dataclass(frozen=True)
class ScaleLine(Step):
    """A line of text, to the height of `size`. It may be wider than `size`, and is squeezed beyond `max_width`."""

    size: tuple[int, int]
    max_width: int = 3200

    def __post_init__(self) -> None:
        _require_sizes(self.size[0] - 1, self.size[1] - 1, self.max_width - 1)

    def __call__(self, picture: Picture) -> Picture:
        height, usual = self.size
        width = height * (picture.size[1] / picture.size[0])
        whole = math.ceil(width) if width <= usual else int(width)
        return picture.resized((height, min(whole, self.max_width)), "linear")


@dataclass(frozen=True)
class Crop(Step):
    """Cut `size` from the centre. A picture that is too small, which the toolkits refuse, is enlarged first."""

    size: tuple[int, int]

    def __post_init__(self) -> None:
        _require_sizes(self.size[0] - 1, self.size[1] - 1)

    def __call__(self, picture: Picture) -> Picture:
        height, width = self.size
        factor = max(height / picture.size[0], width / picture.size[1])
        if factor > 1:
            picture = picture.resized((round(picture.size[0] * factor), round(picture.size[1] * factor)), "linear")
        top, left = (picture.size[0] - height) // 2, (picture.size[1] - width) // 2
        pixels = picture.pixels[top : top + height, left : left + width]
        return Picture(pixels, (height, width), picture.scale, (picture.offset[0] - top, picture.offset[1] - left))


@dataclass(frozen=True)
class Normalize(Step):
    """`(pixel * scale - mean) / std`, with one number for all channels or one for each."""

    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    scale: float = 1 / 255

    def __post_init__(self) -> None:
        _require(all(map(math.isfinite, (self.scale, *self.mean, *self.std))), "mean and std must be finite")
        _require(bool(self.mean and self.std), "mean and std must not be empty")
        _require(all((self.scale, *self.std)), "scale and std must not be zero")

    def __call__(self, picture: Picture) -> Picture:
        planes = np.array(cv2.split(picture.pixels), np.float32)  # numpy is slow along an axis of three
        planes *= np.float32(self.scale)
        planes -= _each_channel(self.mean, picture)
        planes /= _each_channel(self.std, picture)
        return replace(picture, pixels=planes.transpose(1, 2, 0))


@dataclass(frozen=True)
class Pad(Step):
    """Pad the bottom and the right, or all round if `centre`: up to `size`, and then to a multiple of `multiple`."""

    size: tuple[int, int] = (0, 0)
    multiple: tuple[int, int] = (1, 1)
    fill: tuple[float, ...] = (0.0,)  # in the units that the pixels have at this step
    centre: bool = False

    def __post_init__(self) -> None:
        _require_sizes(*self.size, self.multiple[0] - 1, self.multiple[1] - 1)
        _require(bool(self.fill) and all(map(math.isfinite, self.fill)), "a padding's value must be finite")

    def __call__(self, picture: Picture) -> Picture:
        height, width = (_round_up(max(picture.size[axis], self.size[axis]), self.multiple[axis]) for axis in (0, 1))
        check_size((height, width))
        if (height, width) == picture.size:
            return replace(picture, pixels=picture.pixels.astype(np.float32, copy=False))
        top, left = ((height - picture.size[0]) // 2, (width - picture.size[1]) // 2) if self.centre else (0, 0)
        canvas = np.full((picture.pixels.shape[2], height, width), _each_channel(self.fill, picture)).transpose(1, 2, 0)
        canvas[top : top + picture.size[0], left : left + picture.size[1]] = picture.pixels
        return replace(picture, pixels=canvas, offset=(picture.offset[0] + top, picture.offset[1] + left))


STEPS: dict[str, type[Step]] = {
    step.__name__: step for step in (Decode, Stretch, Scale, LimitSide, FitText, ScaleLine, Crop, Normalize, Pad)
}
RESIZES = (Stretch, Scale, LimitSide, ScaleLine)


def applied(steps: Sequence[Step], photo: np.ndarray) -> Picture:
    """A resize that follows the decoding gives the same pixels ahead of it, and then a large photo is never copied."""
    picture = Picture(photo, (photo.shape[0], photo.shape[1]))
    if len(steps) > 1 and isinstance(steps[0], Decode) and isinstance(steps[1], RESIZES):
        picture, steps = replace(picture, as_float=steps[0].as_float), [steps[1], steps[0], *steps[2:]]
    for step in steps:
        picture = step(picture)
    return picture


def to_json(step: Any) -> dict[str, Any]:
    fields = {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(step).items()}
    return {"op": type(step).__name__, **fields}


def from_json(step: Mapping[str, Any]) -> Step:
    fields = {name: tuple(value) if isinstance(value, list) else value for name, value in step.items() if name != "op"}
    return STEPS[step["op"]](**fields)


def _each_channel(values: tuple[float, ...], picture: Picture) -> np.ndarray:
    """As [channels, 1, 1]."""
    return np.array([[[values[each % len(values)]]] for each in range(picture.pixels.shape[2])], np.float32)


def _round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _require_sizes(*sizes: int) -> None:
    _require(all(0 <= size < 2**31 for size in sizes), "a size is out of range")
