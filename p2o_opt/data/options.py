"""What the user says of a model's preprocessing and dictionary, in place of what came with it."""

import math
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from p2o_opt.data.config import Config, read_yaml
from p2o_opt.data.names import read_class_names, read_dictionary
from p2o_opt.data.preprocessing import Preprocessing
from p2o_opt.errors import InputError, nearest
from p2o_opt.files import StrPath
from p2o_opt.inference.steps import (
    RESIZES,
    Crop,
    Decode,
    FitText,
    LimitSide,
    Normalize,
    Pad,
    Scale,
    ScaleLine,
    Step,
    Stretch,
)

PRESETS = {path.stem: path for path in sorted(Path(__file__).with_name("presets").glob("*.yml"))}
RESIZE_FORMS = "none, text, H,W, fit:H,W, line:H,W, crop:SHORT,SIZE, max:SIDE or min:SIDE"
_IN_BYTES = 16  # a mean or a deviation this large is for pixels from 0 to 255
_USUAL_PRESETS = {"text_detection": "ppocr-det", "text_recognition": "ppocr-rec"}


def with_options(
    config: Config,
    *,
    preset: StrPath | None = None,
    resize: str | Sequence[int] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    channels: str | None = None,
    dictionary: StrPath | None = None,
    class_names: StrPath | None = None,
    likely_task: str = "",
    for_photos: bool = False,
) -> Config:
    """The preset replaces the model's own preprocessing, and each other option replaces its part of that.

    `likely_task` is what the graph suggests; it counts where nothing else tells the task. A text model that has no
    preprocessing, and is `for_photos` or given a part of one, takes the rest from PaddleOCR.
    """
    if preset is not None:
        config = with_preset(config, preset)
    if dictionary is not None:
        config = replace(config, characters=read_dictionary(Path(dictionary)))
    if class_names is not None:
        config = replace(config, labels=read_class_names(Path(class_names)))
    colours_given = mean is not None or std is not None
    any_given = colours_given or resize is not None or channels is not None
    usual = _USUAL_PRESETS.get(config.task or likely_task, "")
    is_wanted = any_given or (for_photos and not config.assumed)  # a guess that failed is not made again
    if config.preprocessing is None and usual and is_wanted:
        config = _assuming(config, usual, colours_given, resize is not None)
    if not any_given:
        return config

    base = config.preprocessing
    if base is None and not colours_given and channels is None:
        raise InputError("Nothing says how the model's pixels are normalized. Give --preset, or --mean and --std.")
    steps = base.parsed() if base else [Decode(), Normalize()]
    if resize is not None:
        steps = _with_resize(steps, resize)
    if colours_given:
        steps = _with_normalization(steps, mean, std)
    if channels is not None:
        if str(channels).upper() not in ("RGB", "BGR"):
            raise InputError(f"The channel order is RGB or BGR, not {channels!r}.")
        steps[0] = Decode(channels.upper(), as_float=isinstance(steps[0], Decode) and steps[0].as_float)
    return replace(config, preprocessing=Preprocessing.of(steps, base.unknown_steps if base else ()))


def with_preset(config: Config, preset: StrPath) -> Config:
    """A preset is a YAML file like those beside a model. What it does not say is kept."""
    path = PRESETS.get(str(preset).lower(), Path(preset))
    if not path.is_file():
        raise InputError(f"There is no preset or YAML file {str(preset)!r}. {nearest(str(preset), PRESETS)}")
    given = read_yaml(path)
    if not (given.preprocessing or given.task_parameters or given.labels):
        raise InputError(f"{path} has no preprocessing, thresholds or labels. Give a file like an inference.yml.")
    same_task = given.task in ("", config.task)
    return Config(
        given.preprocessing or config.preprocessing,
        given.labels or config.labels,
        given.characters or config.characters,
        given.task or config.task,
        (config.task_parameters if same_task else {}) | given.task_parameters,
        config.tokenizer,
    )


def _assuming(config: Config, preset: str, colours_given: bool, resize_given: bool) -> Config:
    """With the parts of a preset that the user has left unsaid, and a warning of them."""
    if colours_given and resize_given:
        return replace(config, assumed="")
    usual = with_preset(config, preset)
    usual = replace(usual, task_parameters=usual.task_parameters | config.task_parameters)
    warning = f"The model has no YAML and looks like PaddleOCR's, so photos are {{}} as by --preset {preset}. "
    if not colours_given:
        return replace(usual, assumed=warning.format("prepared") + "Give --preset to confirm that or to change it.")
    assert usual.preprocessing is not None
    sizing = [Normalize() if isinstance(step, Normalize) else step for step in usual.preprocessing.parsed()[1:]]
    return replace(
        config,
        preprocessing=Preprocessing.of([Decode(), *sizing]),
        assumed=warning.format("resized") + "Give --resize to confirm that or to change it.",
    )


def _with_normalization(steps: list[Step], mean: Sequence[float] | None, std: Sequence[float] | None) -> list[Step]:
    usable = all(len(each) in (1, 3) and all(map(math.isfinite, each)) for each in (mean, std) if each is not None)
    if not usable or (std is not None and not all(std)):
        raise InputError("--mean and --std take one number or three, for pixels from 0 to 1, and --std is not zero.")
    if max(abs(number) for each in (mean, std) if each is not None for number in each) >= _IN_BYTES:
        raise InputError("--mean and --std are for pixels from 0 to 1. Divide those for bytes by 255.")
    old = Preprocessing.of(steps).normalization
    new = Normalize(
        old.mean if mean is None else tuple(map(float, mean)), old.std if std is None else tuple(map(float, std))
    )
    place = next((index for index, step in enumerate(steps) if isinstance(step, Normalize)), len(steps))
    return [*steps[:place], new, *(step for step in steps[place:] if not isinstance(step, Normalize))]


def _with_resize(steps: list[Step], resize: str | Sequence[int]) -> list[Step]:
    """Every step that sets the size gives way. The interpolation stays, and so does a padding to the stride."""
    interpolation = next((step.interpolation for step in steps if isinstance(step, Stretch | Scale)), "linear")
    kept = [s for s in steps[1:] if not isinstance(s, (*RESIZES, Crop)) and not (isinstance(s, Pad) and any(s.size))]
    text = resize if isinstance(resize, str) else ",".join(map(str, resize))
    try:
        first, last = _resize_steps(text.strip().lower(), interpolation)
    except ValueError:
        raise InputError(f"--resize takes {RESIZE_FORMS}, with the height first; not {text!r}.") from None
    return [steps[0], *first, *kept, *last]


def _resize_steps(text: str, interpolation: str) -> tuple[list[Step], list[Step]]:
    """The steps that go before the normalization, and those that go after it."""
    if text == "none":
        return [], []
    if text == "text":
        return [FitText()], []
    kind, _, numbers = text.rpartition(":")
    sizes = [int(number) for number in numbers.strip("[]() ").split(",")]
    if len(sizes) > 2 or min(sizes) < 1:
        raise ValueError(text)
    size = sizes[0], sizes[-1]
    match kind.strip():
        case "" | "stretch":
            return [Stretch(size, interpolation)], []
        case "fit":
            return [Scale(within=size, interpolation=interpolation)], [Pad(size)]
        case "line":
            return [ScaleLine(size)], [Pad(size)]
        case "crop":
            return [Scale(short=size[0], interpolation=interpolation), Crop((size[1], size[1]))], []
        case "max" | "min" as bound if len(sizes) == 1:
            return [LimitSide(size[0], bound)], []
    raise ValueError(text)
