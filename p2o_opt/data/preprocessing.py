"""A model's preprocessing, as its metadata and a bundle's manifest record it."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import force_setattr

from p2o_opt.inference.steps import (
    STEPS,
    Crop,
    Decode,
    LimitSide,
    Normalize,
    Pad,
    Scale,
    ScaleLine,
    Step,
    Stretch,
    from_json,
    to_json,
)


class Preprocessing(msgspec.Struct, frozen=True):
    """`steps` is exact. The other fields sum it up; version 1 had only those, and its steps are made from them.

    In the summary, an image becomes `(pixel * scale - mean) / std`, in `channels` order, after a resize. `stretch`
    resizes to `size` (height, width). `fit` keeps the aspect ratio within `size`. `line` scales to its height. `crop`
    scales the short side to `short_side` and cuts `size` from the centre. Then `fill` pads the right and bottom: to
    `size` if `pad`, and to a multiple of `multiple`.
    """

    channels: Literal["RGB", "BGR"] = "RGB"
    scale: float = 1 / 255
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)
    resize: Literal["none", "stretch", "fit", "line", "crop"] = "none"
    size: tuple[int, int] | None = None
    short_side: int | None = None
    pad: bool = False
    multiple: int = 1
    fill: tuple[float, ...] = (0.0,)
    unknown_steps: tuple[str, ...] = ()  # of the model's YAML; they are left out
    steps: tuple[dict[str, Any], ...] = ()  # of inference/steps.py, as JSON

    def __post_init__(self) -> None:
        steps = [_checked(step) for step in self.steps] or _steps_of_version_1(self)
        if not isinstance(steps[0], Decode):
            raise ValueError("the first step is not Decode")
        force_setattr(self, "steps", tuple(map(to_json, steps)))

    @classmethod
    def of(cls, steps: Sequence[Step], unknown_steps: Sequence[str] = ()) -> "Preprocessing":
        return cls(**_summary(steps), unknown_steps=tuple(unknown_steps), steps=tuple(map(to_json, steps)))

    def parsed(self) -> list[Step]:
        return [from_json(step) for step in self.steps]


def _checked(step: dict[str, Any]) -> Step:
    if str(step.get("op")) not in STEPS:
        raise ValueError(f"there is no step {step.get('op')!r}")
    return msgspec.convert(step, STEPS[step["op"]])


def _steps_of_version_1(old: Preprocessing) -> list[Step]:
    steps: list[Step] = [Decode(old.channels)]
    if old.resize == "crop" and old.short_side:
        steps.append(Scale(short=old.short_side))
    if old.size:
        if old.resize == "fit":
            steps.append(Scale(within=old.size, only="" if old.pad or old.multiple == 1 else "shrink"))
        elif old.resize == "line":
            steps.append(ScaleLine(old.size))
        else:
            steps.append(Crop(old.size) if old.resize == "crop" else Stretch(old.size))
    steps.append(Normalize(old.mean, old.std, old.scale))
    if old.pad or old.multiple != 1 or any(old.fill):
        steps.append(Pad(old.size if old.pad and old.size else (0, 0), (old.multiple, old.multiple), old.fill))
    return steps


def _summary(steps: Sequence[Step]) -> dict[str, Any]:
    fields: dict[str, Any] = {"scale": 1.0}
    for step in steps:
        match step:
            case Decode():
                fields["channels"] = step.channels
            case Stretch() if all(step.size):
                fields.update(resize="stretch", size=step.size)
            case Scale() if all(step.within):
                fields.update(resize="fit", size=step.within, multiple=step.multiple)
            case Scale() if step.long:
                fields.update(resize="fit", size=(step.short or step.long, step.long), multiple=step.multiple)
            case Scale() if step.short:
                fields.update(resize="crop", short_side=step.short)
            case LimitSide(kind="min"):
                fields.update(multiple=32)
            case LimitSide():
                fields.update(resize="fit", size=(step.limit, step.limit), multiple=32)
            case ScaleLine():
                fields.update(resize="line", size=step.size)
            case Crop():
                short_side = fields.get("short_side") or min(fields.get("size", step.size))
                fields.update(resize="crop", size=step.size, short_side=short_side)
            case Normalize():
                fields.update(_normalized(fields, step))
            case Pad():
                multiple = max(*step.multiple, fields.get("multiple", 1))
                fields.update(pad=fields.get("pad") or any(step.size), multiple=multiple, fill=step.fill)
                if all(step.size):
                    fields["size"] = step.size
    return fields


def _normalized(fields: dict[str, Any], step: Normalize) -> dict[str, Any]:
    """The fields that `step` changes: the formula, which may follow an earlier one, and an earlier padding's value."""
    changed: dict[str, Any] = {"scale": step.scale, "mean": step.mean, "std": step.std}
    mean, std = np.resize(step.mean, 3), np.resize(step.std, 3)
    if "mean" in fields:
        earlier_mean, earlier_std = np.resize(fields["mean"], 3), np.resize(fields["std"], 3)
        changed["scale"] = fields["scale"] * step.scale
        changed["mean"] = tuple((earlier_mean * step.scale + mean * earlier_std).tolist())
        changed["std"] = tuple((earlier_std * std).tolist())
    if "fill" in fields:
        changed["fill"] = tuple(((np.resize(fields["fill"], 3) * step.scale - mean) / std).tolist())
    return changed
