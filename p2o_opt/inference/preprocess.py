"""A photo to a model's inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

import cv2
import numpy as np

from .decoders.geometry import Geometry
from .photos import as_photo
from .steps import (
    RESIZES,
    Crop,
    LimitSide,
    Normalize,
    Pad,
    PhotoError,
    Scale,
    ScaleLine,
    Step,
    Stretch,
    applied,
    check_size,
)


class Input(Protocol):
    """One input of a model. A dynamic size is None."""

    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> Sequence[int | None]: ...


AnyInput = TypeVar("AnyInput", bound=Input)


def image_port(inputs: Sequence[AnyInput]) -> AnyInput | None:
    return next((each for each in inputs if len(each.shape) == 4), None)


def channels_last(image: Input) -> bool:
    return image.shape[1] not in (1, 3) and image.shape[3] in (1, 3)


def fixed_size(image: Input) -> tuple[int, int]:
    """The height and width that the input demands, with 0 for a dynamic one."""
    height, width = image.shape[1:3] if channels_last(image) else image.shape[2:]
    return height or 0, width or 0


def size_inputs(photo: tuple[int, int], resized: tuple[int, int], scale: tuple[float, float]) -> dict[str, list[float]]:
    """The inputs through which PaddleDetection tells a model of the resize."""
    return {"scale_factor": list(scale), "im_shape": list(map(float, resized)), "im_size": list(map(float, photo))}


def prepare(
    photo: np.ndarray, steps: Sequence[Step], inputs: Sequence[Input]
) -> tuple[dict[str, np.ndarray], Geometry]:
    """The model's inputs for a BGR photo, and where the photo lies in them. A fixed batch is filled with copies."""
    image = image_port(inputs)
    if image is None:
        raise PhotoError("no input of the model takes an image. Give .npz samples")
    depth = image.shape[3 if channels_last(image) else 1]
    if depth not in (None, 1, 3):
        raise PhotoError(f"the input {image.name!r} has {depth} channels. Give .npz samples")
    photo = as_photo(photo)
    if depth == 1:
        photo = cv2.cvtColor(photo, cv2.COLOR_BGR2GRAY)[..., None]
    steps = steps_at_size(steps, fixed_size(image))
    if image.dtype == "uint8":
        steps = without_normalization(steps)

    size = photo.shape[0], photo.shape[1]
    picture = applied(steps, photo)
    check_size(picture.size, image.shape[0] or 1)

    pixels = picture.pixels.round().clip(0, 255) if image.dtype == "uint8" else picture.pixels
    values = {name: np.array(value) for name, value in size_inputs(size, picture.content, picture.scale).items()}
    values[image.name] = pixels if channels_last(image) else pixels.transpose(2, 0, 1)
    feed = {}
    for each in inputs:
        if each.name not in values or len(each.shape) != values[each.name].ndim + 1:
            raise PhotoError(f"the input {each.name!r} cannot be made from an image. Give .npz samples")
        batch = np.ascontiguousarray(values[each.name][None], each.dtype)
        feed[each.name] = batch if each.shape[0] in (None, 1) else batch.repeat(each.shape[0] or 1, 0)
    rescaled = "scale_factor" in feed or "im_size" in feed
    return feed, Geometry(size, picture.size, picture.scale, picture.offset, rescaled)


def steps_at_size(steps: Sequence[Step], fixed: tuple[int, int]) -> list[Step]:
    """The steps for a model whose input has a fixed height or width, which wins over theirs. 0 is a dynamic one."""
    if not any(fixed):
        return list(steps)
    sizing = [index for index, step in enumerate(steps) if isinstance(step, (*RESIZES, Crop))]
    if not sizing:
        return steps_at_size([steps[0], Stretch(fixed), *steps[1:]], fixed)
    last = sizing[-1]
    after = [_step_at_size(step, fixed) for step in steps[last + 1 :]]
    keeps_ratio = isinstance(steps[last], Scale) or (isinstance(steps[last], ScaleLine) and fixed[1] > 0)
    if keeps_ratio and not any(isinstance(step, Pad) for step in after):
        after.append(Pad(fixed))
    if isinstance(steps[last], LimitSide) and not all(fixed):
        return [*steps[: last + 1], Stretch(fixed), *after]
    return [*steps[:last], _step_at_size(steps[last], fixed), *after]


def _step_at_size(step: Step, fixed: tuple[int, int]) -> Step:
    def over(size: tuple[int, int]) -> tuple[int, int]:
        return fixed[0] or size[0], fixed[1] or size[1]

    if isinstance(step, (Stretch, Crop)):
        return replace(step, size=over(step.size))
    if isinstance(step, LimitSide):
        return Stretch(fixed)  # as PaddleOCR and PaddleX treat a detector of fixed size
    if isinstance(step, Scale):
        return replace(step, within=over(step.within), only="" if step.only == "enlarge" else step.only)
    if isinstance(step, ScaleLine):
        return ScaleLine(over(step.size), fixed[1] or step.max_width)
    if isinstance(step, Pad):
        multiple = 1 if fixed[0] else step.multiple[0], 1 if fixed[1] else step.multiple[1]
        return replace(step, size=over(step.size), multiple=multiple)
    return step


def without_normalization(steps: Sequence[Step]) -> list[Step]:
    """The steps for a model that takes bytes. A padding is filled with the pixel that would have become its value."""
    kept: list[Step] = []
    undone: list[Normalize] = []
    for step in steps:
        if isinstance(step, Normalize):
            undone.insert(0, step)
        elif isinstance(step, Pad) and undone:
            fill = np.resize(step.fill, 3)
            for each in undone:
                fill = (fill * np.resize(each.std, 3) + np.resize(each.mean, 3)) / each.scale
            kept.append(replace(step, fill=tuple(fill.round().clip(0, 255).tolist())))
        else:
            kept.append(step)
    return kept
