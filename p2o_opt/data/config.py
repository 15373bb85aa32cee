"""The YAML file beside a model: preprocessing, labels and dictionary, in the dialects of Paddle's toolkits."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import yaml
from msgspec import Struct
from msgspec.structs import replace

from p2o_opt.errors import InputError
from p2o_opt.files import StrPath, read_text

NAMES = ("inference.yml", "inference.yaml", "infer_cfg.yml", "deploy.yaml")
_MAX_NESTING, _MAX_ITEMS, _MAX_STEPS = 100, 1_000_000, 1000
_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_HALF = (0.5, 0.5, 0.5)
_LOADER: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # all scalars stay text: a dictionary has `1` and `~`
# Steps that leave the pixels alone, or that only training uses.
_IDLE = ("ToCHWImage", "Permute", "KeepKeys", "ToBatch", "ToTensor", "Read", "ReadImage")


class Preprocessing(Struct, frozen=True):
    """An image becomes `(pixel * scale - mean) / std`, in `channels` order, after a resize.

    `stretch` resizes to `size` (height, width). `fit` keeps the aspect ratio within `size`. `line` scales to its
    height. `crop` scales the short side to `short_side` and cuts `size` from the centre. Then `fill` pads the right and
    bottom: to `size` if `pad`, and to a multiple of `multiple`.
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
    unknown_steps: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (self.scale, *self.mean, *self.std))) or not (
            self.mean and self.std and all(self.std)
        ):
            raise ValueError("mean and std must be finite, and std not zero")
        if self.multiple < 1 or not self.fill or max(map(abs, (*(self.size or ()), self.short_side or 0))) >= 2**31:
            raise ValueError("a size is out of range")


class Config(Struct, frozen=True):
    preprocessing: Preprocessing | None = None
    labels: tuple[str, ...] = ()
    characters: tuple[str, ...] = ()  # the dictionary of a text or table recognizer
    decoder: str = ""  # the name of its post-processing


def read_config(folder: Path) -> Config:
    path = next((folder / name for name in NAMES if (folder / name).is_file()), None)
    if path is None:
        return Config()
    try:
        return _config(_parse(read_text(path)) or {})
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not laid out as Paddle's toolkits write it ({error}). Correct or remove it."
        ) from error


def with_dictionary(config: Config, path: StrPath | None) -> Config:
    """The configuration with the characters of a PaddleOCR dictionary file, which has one a line."""
    if path is None:
        return config
    characters = tuple(read_text(Path(path)).rstrip("\n").split("\n"))
    return replace(config, characters=characters, decoder=config.decoder or "CTCLabelDecode")


def overridden(
    base: Preprocessing | None, mean: Sequence[float] | None, std: Sequence[float] | None, channels: str | None
) -> Preprocessing | None:
    """The model's preprocessing, with what the user has said in its place."""
    if mean is None and std is None and channels is None:
        return base
    if channels not in (None, "RGB", "BGR"):
        raise InputError(f"The channel order is RGB or BGR, not {channels!r}.")
    usable = all(len(each) in (1, 3) and all(map(math.isfinite, each)) for each in (mean, std) if each is not None)
    if not usable or (std is not None and not all(std)):
        raise InputError("--mean and --std take one number or three, for pixels from 0 to 1, and --std is not zero.")
    base = base or Preprocessing()
    return replace(
        base,
        channels=channels or base.channels,
        mean=base.mean if mean is None else tuple(map(float, mean)),
        std=base.std if std is None else tuple(map(float, std)),
        scale=base.scale if mean is None and std is None else 1 / 255,
    )


def _parse(text: str) -> Any:
    depth = 0
    for count, event in enumerate(yaml.parse(text, _LOADER)):  # the loader recurses, and the parser does not
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_NESTING or count > _MAX_ITEMS:
            raise ValueError(f"it nests over {_MAX_NESTING} deep or has over {_MAX_ITEMS:,} items, which is the limit")
    return yaml.load(text, _LOADER)


def _config(table: dict[str, Any]) -> Config:
    post = _settings(table.get("PostProcess"))
    holders = [table, post, *(value for value in post.values() if isinstance(value, dict))]
    labels: Any = next((holder["label_list"] for holder in holders if isinstance(holder.get("label_list"), list)), [])
    steps = list(itertools.islice(_steps(table), _MAX_STEPS + 1))  # aliases can repeat a step any number of times
    if len(steps) > _MAX_STEPS:
        raise ValueError(f"it has over {_MAX_STEPS} steps, which is the limit")
    preprocessing = Preprocessing() if steps else None
    for name, settings in steps:
        preprocessing = _apply(preprocessing or Preprocessing(), name, settings, segmentation="Deploy" in table)
        preprocessing.__post_init__()  # older releases of msgspec skip it in `replace`
    return Config(
        preprocessing, _texts(labels), _texts(post.get("character_dict", [])), _texts([post.get("name", "")])[0]
    )


def _texts(items: Any) -> tuple[str, ...]:
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ValueError("a list of labels holds something other than text")
    return tuple(items)


def _settings(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _steps(table: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    for step in _settings(table.get("PreProcess")).get("transform_ops", []):
        yield from ((name, _settings(settings)) for name, settings in step.items())
    for step in table.get("Preprocess") or _settings(table.get("Deploy")).get("transforms", []):
        yield _texts([step["type"]])[0], step


def _true(text: str) -> bool:
    return text.lower() in ("true", "yes", "on", "1")


def _pair(value: Any) -> tuple[int, int]:
    first, second = (value, value) if isinstance(value, str) else value[-2:]
    return _size(first), _size(second)


def _size(text: str) -> int:
    if abs(size := int(text)) >= 2**31:
        raise ValueError("a size is too large")
    return size


def _number(text: str) -> float:
    top, _, bottom = text.partition("/")  # PaddleOCR writes 1./255.
    return float(top) / float(bottom or 1)


def _apply(now: Preprocessing, name: str, step: dict[str, Any], segmentation: bool) -> Preprocessing:
    match name:
        case "DecodeImage":
            bgr = step["img_mode"] == "BGR" if "img_mode" in step else not _true(step.get("to_rgb", "true"))
            return replace(now, channels="BGR" if bgr else "RGB")
        case "NormalizeImage" | "Normalize":
            default = (_HALF, _HALF) if segmentation else _IMAGENET
            mean, std = (tuple(map(float, step.get(key, d))) for key, d in zip(("mean", "std"), default, strict=True))
            if step.get("norm_type") == "none":
                mean, std = (0.0,) * 3, (1.0,) * 3
            scale = _number(step.get("scale", "1/255")) if _true(step.get("is_scale", "true")) else 1.0
            return replace(now, scale=scale, mean=mean, std=std)
        case "RecResizeImg" | "ClsResizeImg":
            return replace(now, resize="line", size=_pair(step["image_shape"]), pad=True, mean=_HALF, std=_HALF)
        case "DetResizeForTest" if "image_shape" in step:
            return replace(now, resize="stretch", size=_pair(step["image_shape"]))
        case "DetResizeForTest":
            side = step.get("resize_long") or step.get("limit_side_len") or "960"
            return replace(now, resize="fit", size=_pair(side), multiple=32)
        case "ResizeTableImage":
            return replace(now, resize="fit", size=_pair(step["max_len"]))
        case "PaddingTableImage":
            return replace(now, pad=True)
        case "ResizeImage" if step.get("resize_short", "null") not in ("null", ""):
            return replace(now, resize="crop", short_side=_size(step["resize_short"]))
        case "ResizeImage":
            return replace(now, resize="stretch", size=_pair(step["size"])[::-1])
        case "CropImage":
            size = _pair(step["size"])[::-1]
            return replace(now, resize="crop", size=size, short_side=now.short_side or min(now.size or size))
        case "Resize":
            size = _pair(step["target_size"])
            keep = _true(step.get("keep_ratio", "false"))
            return replace(now, resize="fit" if keep else "stretch", size=size[::-1] if segmentation else size)
        case "PadStride":
            return replace(now, multiple=max(_size(step.get("stride", "1")), 1))
    idle = name in _IDLE or name.endswith("Encode")
    return now if idle else replace(now, unknown_steps=(*now.unknown_steps, name))
