"""The preprocessing that earlier versions recorded, in metadata and in manifests, as today's."""

from typing import Any, Literal

import msgspec

from p2o_opt.inference.steps import Crop, Decode, Normalize, Pad, Scale, ScaleLine, Step, Stretch, to_json


class _Version1(msgspec.Struct):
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


def with_steps(recorded: Any) -> Any:
    """Version 1 had ten fields in place of the steps. Version 2 had both. Raises ValueError."""
    if not isinstance(recorded, dict) or recorded.get("steps"):
        return recorded
    old = msgspec.convert(recorded, _Version1)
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
    return recorded | {"steps": list(map(to_json, steps))}
