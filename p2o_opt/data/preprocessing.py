"""A model's preprocessing, as its metadata and a bundle's manifest record it."""

from collections.abc import Sequence
from typing import Any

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
    steps: tuple[dict[str, Any], ...]  # of inference/steps.py, as JSON
    unknown_steps: tuple[str, ...] = ()  # of the model's YAML; with any, photos are refused

    def __post_init__(self) -> None:
        steps = [_checked(step) for step in self.steps]
        if not steps or not isinstance(steps[0], Decode):
            raise ValueError("the first step is not Decode")
        force_setattr(self, "steps", tuple(map(to_json, steps)))

    @classmethod
    def of(cls, steps: Sequence[Step], unknown_steps: Sequence[str] = ()) -> "Preprocessing":
        return cls(tuple(map(to_json, steps)), tuple(unknown_steps))

    def parsed(self) -> list[Step]:
        return [from_json(step) for step in self.steps]

    @property
    def refusal(self) -> str:
        """Why photos cannot be prepared, if they cannot."""
        if not self.unknown_steps:
            return ""
        return (
            f"The model's YAML has steps or settings that are not known: {', '.join(self.unknown_steps)}. Without them "
            "the answers would be wrong. Correct them, or give --preset with a YAML file of known ones."
        )

    @property
    def size(self) -> tuple[int, int] | None:
        """A height and width that is usual for the result."""
        for step in reversed(self.parsed()):
            match step:
                case Stretch(size) | ScaleLine(size) | Crop(size) | Pad(size) | Scale(within=size) if all(size):
                    return size
                case Scale(short, long) if long:
                    return short or long, long
                case LimitSide(limit, kind) if kind != "min":
                    return limit, limit
        return None

    @property
    def normalization(self) -> Normalize:
        """All its normalizations as one."""
        first, *later = [step for step in self.parsed() if isinstance(step, Normalize)] or [Normalize(scale=1.0)]
        for step in later:
            mean, std, next_mean, next_std = (np.resize(x, 3) for x in (first.mean, first.std, step.mean, step.std))
            mean = mean * step.scale + next_mean * std
            first = Normalize(tuple(mean.tolist()), tuple((std * next_std).tolist()), first.scale * step.scale)
        return first

    @property
    def black_and_white(self) -> np.ndarray:
        """What they become, as [2, channels]."""
        step = self.normalization
        ends = (np.array([[0], [255]]) * step.scale - np.resize(step.mean, 3)) / np.resize(step.std, 3)
        return ends.astype(np.float32)


def _checked(step: dict[str, Any]) -> Step:
    if str(step.get("op")) not in STEPS:
        raise ValueError(f"there is no step {step.get('op')!r}")
    return msgspec.convert(step, STEPS[step["op"]])
