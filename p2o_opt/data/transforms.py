"""The transforms that a toolkit's YAML lists, as our steps. Defaults are those of the toolkit that reads the file.

PaddleOCR and PaddleClas list `PreProcess.transform_ops`, PaddleDetection `Preprocess`, and PaddleSeg
`Deploy.transforms`. PaddleX reads all three, with some defaults of its own; its files have a `Global.model_name`.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from p2o_opt.data.preprocessing import Preprocessing
from p2o_opt.inference.steps import Crop, Decode, FitText, LimitSide, Normalize, Pad, Scale, ScaleLine, Step, Stretch
from p2o_opt.limits import MAX_PREPROCESSING_STEPS

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_HALF = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
_OPENCV_FLAGS = {"0": "nearest", "1": "linear", "2": "cubic", "3": "area", "4": "lanczos"}
_SPELLINGS = {"bilinear": "linear", "bicubic": "cubic", "lanczos4": "lanczos"}
# Transforms and settings that leave the pixels alone. The layout is the one that the model's input has.
_IDLE = ("ToCHWImage", "KeepKeys", "ToBatch")
_IDLE_SETTINGS = (
    *("type", "order", "channel_first", "is_channel_first", "channel_num", "output_fp16", "to_np", "return_numpy"),
    *("resize_box", "resize_bboxes", "label_padding_value", "infer_mode", "eval_mode", "character_dict_path"),
    "ignore_orientation",
)


class Settings:
    """One transform's settings, whose scalars are all text. It knows which of them nobody has read."""

    def __init__(self, table: object) -> None:
        self.table = {key: value for key, value in mapping(table).items() if value not in ("", "null", "~", "None")}
        self.unread = self.table.keys() - set(_IDLE_SETTINGS)

    def __contains__(self, key: str) -> bool:
        return key in self.table

    def get(self, key: str, default: object = None) -> Any:
        self.unread.discard(key)
        return self.table[key] if default is None else self.table.get(key, default)

    def flag(self, key: str, default: bool) -> bool:
        return self.get(key, str(default)).lower() in ("true", "yes", "on", "1")

    def integer(self, key: str, default: int | None = None) -> int:
        return int(self.get(key, default))

    def pair(self, key: str, default: tuple[int, int] | None = None) -> tuple[int, int]:
        """One number twice, or the last two of a list."""
        value = self.get(key, default)
        first, second = (value, value) if isinstance(value, str) else value[-2:]
        return int(first), int(second)

    def numbers(self, key: str, default: tuple[float, ...]) -> tuple[float, ...]:
        value = self.get(key, default)
        return (float(value),) if isinstance(value, str) else tuple(map(float, value))

    def interpolation(self, key: str, default: str = "linear") -> str:
        name = self.get(key, default).lower()
        name = _OPENCV_FLAGS.get(name) or _SPELLINGS.get(name, name)
        if self.get("backend", "cv2").lower() == "pil":
            if name in ("linear", "cubic", "lanczos"):
                return f"pillow_{name}"
            self.unread.add("backend")
        if name in _OPENCV_FLAGS.values():
            return name
        self.unread.add(key)
        return "linear"


def mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def read_transforms(table: dict[str, Any]) -> Preprocessing | None:
    transforms = list(itertools.islice(_transforms(table), MAX_PREPROCESSING_STEPS + 1))  # aliases may repeat
    if len(transforms) > MAX_PREPROCESSING_STEPS:
        raise ValueError(f"it has over {MAX_PREPROCESSING_STEPS} steps, which is the limit")
    if not transforms:
        return None
    paddlex_name = mapping(table.get("Global")).get("model_name", "")
    segmenter = "Deploy" in table
    steps: list[Step] = [Decode(as_float=segmenter and not paddlex_name)]
    paddlex_name = "" if paddlex_name == "STFPM" else paddlex_name  # PaddleX stretches for it, as PaddleSeg does
    unknown: list[str] = []
    for name, given in transforms:
        if name in _IDLE or name.endswith("Encode"):  # an encoder prepares training's labels
            continue
        settings = Settings(given)
        if name in ("DecodeImage", "Read", "ReadImage"):
            steps[0] = Decode(_channels(settings))
        elif name == "Permute":
            steps = [_swapped(step) for step in steps] if settings.flag("to_bgr", False) else steps
        elif (more := (_segmenter_steps if segmenter else _steps)(name, settings, paddlex_name)) is not None:
            steps += more
        else:
            unknown.append(name)
            continue
        unknown += [f"{name}.{key}" for key in sorted(settings.unread)]
    return Preprocessing.of(steps, unknown)


def _transforms(table: dict[str, Any]) -> Iterator[tuple[str, object]]:
    for step in mapping(table.get("PreProcess")).get("transform_ops", []):
        yield from step.items()
    for step in table.get("Preprocess") or mapping(table.get("Deploy")).get("transforms", []):
        if not isinstance(step["type"], str):
            raise ValueError("a step's type is not a name")
        yield step["type"], step


def _channels(settings: Settings) -> str:
    order = settings.get("img_mode", settings.get("format", "RGB" if settings.flag("to_rgb", True) else "BGR"))
    if order not in ("RGB", "BGR"):
        settings.unread.add("img_mode")
    return "RGB" if order == "RGB" else "BGR"


def _swapped(step: Step) -> Step:
    """The step that does the same to a picture whose channels are reversed."""
    match step:
        case Decode():
            return replace(step, channels=step.channels[::-1])
        case Normalize():
            return replace(step, mean=step.mean[::-1], std=step.std[::-1])
        case Pad():
            return replace(step, fill=step.fill[::-1])
    return step


def _steps(name: str, settings: Settings, paddlex_name: str) -> list[Step] | None:
    """A transform of PaddleOCR, PaddleClas or PaddleDetection; None if it is unknown."""
    match name:
        case "NormalizeImage" | "Normalize":
            return [_normalize(settings, _IMAGENET)]
        case "ToTensor":
            return [Normalize()]
        # PaddleOCR
        case "RecResizeImg" | "SVTRRecResizeImg" | "ClsResizeImg":
            size = settings.pair("image_shape")
            if not settings.flag("padding", True):
                return [Stretch(size), Normalize(*_HALF)]
            line = ScaleLine(size) if name == "RecResizeImg" else ScaleLine(size, max_width=size[1])
            return [line, Normalize(*_HALF), Pad(size)]
        case "DetResizeForTest":
            return [_text_detector_resize(settings, paddlex_name)]
        case "ResizeTableImage":
            return [Scale(long=settings.integer("max_len"), rounding="nearest" if paddlex_name else "down")]
        case "PaddingTableImage":
            return [Pad(settings.pair("size"))]
        # PaddleClas, which gives the width first
        case "ResizeImage" if settings.integer("resize_short", 0) > 0:
            return [Scale(settings.integer("resize_short"), interpolation=settings.interpolation("interpolation"))]
        case "ResizeImage":
            return [Stretch(settings.pair("size")[::-1], settings.interpolation("interpolation"))]
        case "CropImage":
            return [Crop(settings.pair("size", (224, 224))[::-1])]
        # PaddleDetection
        case "Resize" if "max_size" in settings:
            return _static_detector_resize(settings)
        case "Resize":
            size = settings.pair("target_size")
            interpolation = settings.interpolation("interp", "cubic" if paddlex_name else "linear")
            if not settings.flag("keep_ratio", not paddlex_name):
                return [Stretch(size, interpolation)]
            rounding = "nearest" if paddlex_name else "factor"
            return [Scale(min(size), max(size), rounding=rounding, interpolation=interpolation)]
        case "TopDownEvalAffine":  # a person's crop has the input's aspect ratio; any other picture gets a border
            settings.get("use_udp", "")
            size = settings.pair("trainsize")[::-1]
            return [Scale(within=size), Pad(size, centre=True)]
        case "LetterBoxResize":
            size = settings.pair("target_size")
            return [Scale(within=size, interpolation="area"), Pad(size, fill=(128.0,), centre=True)]
        case "Pad":
            fill = settings.numbers("fill_value", (127.5,) if paddlex_name else (114.0,))
            return [Pad(settings.pair("size"), fill=fill)]
        case "PadStride":
            stride = max(settings.integer("stride", 32 if paddlex_name else 0), 1)
            return [Pad(multiple=(stride, stride))]
    return None


def _segmenter_steps(name: str, settings: Settings, paddlex_name: str) -> list[Step] | None:
    """A transform of PaddleSeg, which gives the width first; None if it is unknown."""
    match name:
        case "Normalize":
            return [_normalize(settings, _HALF)]
        case "Resize":
            width, height = settings.pair("target_size", (-1, -1) if paddlex_name else (512, 512))
            keep_ratio = settings.flag("keep_ratio", bool(paddlex_name))
            divisor = settings.integer("size_divisor", 32 if paddlex_name else 1)
            interpolation = settings.interpolation("interp")
            if (width, height) == (-1, -1):
                return []
            if keep_ratio:
                return [Scale(min(width, height), max(width, height), multiple=divisor, interpolation=interpolation)]
            return [Stretch((height + -height % divisor, width + -width % divisor), interpolation)]
        case "ResizeByLong":
            return [Scale(long=settings.integer("long_size"))]
        case "ResizeByShort":
            return [Scale(short=settings.integer("short_size"))]
        case "LimitLong":
            bounds = {"shrink": settings.integer("max_long", 0), "enlarge": settings.integer("min_long", 0)}
            return [Scale(long=bound, only=only) for only, bound in bounds.items() if bound]
        case "Padding":
            return [Pad(settings.pair("target_size")[::-1], fill=settings.numbers("im_padding_value", (127.5,)))]
    return None


def _normalize(settings: Settings, default: tuple[tuple[float, ...], tuple[float, ...]]) -> Normalize:
    top, _, bottom = settings.get("scale", "1/255").partition("/")  # PaddleOCR writes 1./255.
    scale = float(top) / float(bottom or 1) if settings.flag("is_scale", True) else 1.0
    mean, std = settings.numbers("mean", default[0]), settings.numbers("std", default[1])
    return Normalize(scale=scale) if settings.get("norm_type", "") == "none" else Normalize(mean, std, scale)


def _text_detector_resize(settings: Settings, paddlex_name: str) -> Step:
    """PaddleOCR 3's pipeline sets aside the side limits of PaddleX's files, which would shrink a scan to 960 pixels."""
    max_side = settings.integer("max_side_limit", 4000)
    if "image_shape" in settings:
        size = settings.pair("image_shape")
        return Scale(within=(size[0], 0), multiple=32) if settings.flag("keep_ratio", False) else Stretch(size)
    if paddlex_name or not settings.table.keys() & {"limit_side_len", "resize_long"}:
        settings.unread -= {"limit_side_len", "limit_type", "resize_long"}
        return FitText(max_side=max_side)
    if "limit_side_len" in settings:
        return LimitSide(settings.integer("limit_side_len"), settings.get("limit_type", "min"), max_side)
    return Scale(long=settings.integer("resize_long"), rounding="down", multiple=128)


def _static_detector_resize(settings: Settings) -> list[Step]:
    """PaddleDetection before 2.0, where a `max_size` other than 0 keeps the aspect ratio."""
    size, longest = settings.pair("target_size"), settings.integer("max_size")
    interpolation, padded = settings.interpolation("interp"), settings.get("image_shape", "")
    if not settings.flag("use_cv2", True):
        settings.unread.add("use_cv2")
    if not longest:
        return [Stretch(size, interpolation)]
    scale = Scale(size[0], longest, rounding="factor", interpolation=interpolation)
    return [scale, Pad((longest, longest))] if padded else [scale]
