"""The options that the commands share. docs/commands.md describes each."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from p2o_opt.data.options import PRESETS
from p2o_opt.errors import InputError, UsageError, chosen
from p2o_opt.files import StrPath
from p2o_opt.graph.signature import Shapes
from p2o_opt.optimize.schedule import switched
from p2o_opt.profiles import load_profile
from p2o_opt.profiles.schema import MAX_OPSET, MAX_THREADS, MIN_OPSET, PRECISIONS, Profile
from p2o_opt.runtime.releases import late_passes

F = TypeVar("F", bound=Callable[..., Any])
FILE_OPTIONS = (
    "weights",
    "dictionary",
    "preset",
    "class_names",
    "tokenizer",
)  # of ModelOptions; a preset may also be a name


@dataclass(frozen=True)
class ModelOptions:
    """What the model is, beyond what its files say."""

    weights: StrPath | None = None
    opset: int | None = None
    input_shapes: Shapes | None = None
    outputs: Sequence[str] | None = None
    cut_nms: bool = False
    freeze: Mapping[str, Any] | None = None
    rename: Mapping[str, str] | None = None
    image_input: bool = False
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    channels: str | None = None
    dictionary: StrPath | None = None
    preset: StrPath | None = None
    resize: str | Sequence[int] | None = None
    task: str | None = None
    class_names: StrPath | None = None
    characters: str | None = None
    tokenizer: StrPath | None = None

    def __post_init__(self) -> None:
        if self.opset is not None and not MIN_OPSET <= self.opset <= MAX_OPSET:
            raise InputError(f"Opset {self.opset} is not supported. Choose one from {MIN_OPSET} to {MAX_OPSET}.")

    @property
    def weights_path(self) -> Path | None:
        return Path(self.weights) if self.weights else None

    @property
    def given(self) -> dict[str, Any]:
        """Those that are set, as JSON or TOML holds them."""
        plain = {name: _plain(value) for name, value in vars(self).items()}
        return {name: value for name, value in plain.items() if value}

    @property
    def files(self) -> dict[str, Path]:
        """The user's files, by the option that names each."""
        given = {name: Path(path) for name in FILE_OPTIONS if (path := getattr(self, name))}
        return {name: path for name, path in given.items() if name != "preset" or str(path).lower() not in PRESETS}

    @property
    def edits_graph(self) -> bool:
        """Whether the model takes or returns something else than it does in Paddle."""
        return any((self.outputs, self.cut_nms, self.freeze, self.rename, self.image_input, self.characters))

    @property
    def sets_preprocessing(self) -> bool:
        return any((self.mean, self.std, self.channels, self.preset, self.resize))


@dataclass(frozen=True)
class ProfileOptions:
    """Settings that take the place of a profile's own."""

    precision: str | None = None
    enable: Sequence[str] = ()
    disable: Sequence[str] = ()
    exclude: Sequence[str] = ()
    error_budget: float | None = None
    max_loss: float | None = None
    tune_seconds: float | None = None
    threads: int | None = None
    onnxruntime: str | None = None

    def __post_init__(self) -> None:
        if self.error_budget is not None and not self.error_budget > 0:
            raise InputError(f"The error budget must be above 0, not {self.error_budget}.")
        if self.max_loss is not None and not self.max_loss >= 0:
            raise InputError(f"The loss must be 0 or more, not {self.max_loss}.")
        if self.max_loss is not None and self.error_budget is not None:
            raise InputError(
                "--max-loss limits the task's loss, and --error-budget the tensors' error. Give one of them."
            )
        if self.tune_seconds is not None and not self.tune_seconds > 0:
            raise InputError(f"The time for tuning must be above 0, not {self.tune_seconds}.")
        if self.threads is not None and not 1 <= self.threads <= MAX_THREADS:
            raise InputError(f"The threads must number from 1 to {MAX_THREADS}, not {self.threads}.")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else np.asarray(value).tolist()


def takes(*kinds: type) -> Callable[[F], F]:
    """Show the fields of these classes in place of a function's `**options`, to `help` and to editors."""

    def document(function: F) -> F:
        signature = inspect.signature(function)
        own = {name: each for name, each in signature.parameters.items() if each.kind != each.VAR_KEYWORD}
        for kind in kinds:
            for name, each in inspect.signature(kind).parameters.items():
                own.setdefault(name, each.replace(kind=each.KEYWORD_ONLY))
        function.__signature__ = signature.replace(parameters=list(own.values()))  # type: ignore[attr-defined]
        return function

    return document


def split_options(options: Mapping[str, Any]) -> tuple[ModelOptions, ProfileOptions]:
    """A command's keywords, sorted into the two kinds. One of neither kind is a TypeError, as in any call."""
    of_profile = {field.name for field in fields(ProfileOptions)}
    return (
        ModelOptions(**{name: value for name, value in options.items() if name not in of_profile}),
        ProfileOptions(**{name: value for name, value in options.items() if name in of_profile}),
    )


def split_precision(profile: StrPath) -> tuple[str, str]:
    """`arm:fp16` is the profile `arm` with a precision."""
    stem, colon, precision = os.fspath(profile).rpartition(":")
    return (stem, precision) if colon and precision.lower() in PRECISIONS else (os.fspath(profile), "")


def chosen_profile(name: StrPath, options: ProfileOptions, opset: int | None = None) -> Profile:
    """A profile with the caller's settings in place of its own. A precision in its name goes over any other."""
    stem, precision = split_precision(name)
    precision = precision or options.precision or ""
    for both in set(options.enable) & set(options.disable):
        raise UsageError(f"The pass {both} is in --enable and in --disable. Leave it out of one.")
    profile = switched(load_profile(stem), options.enable, options.disable)
    release = options.onnxruntime or profile.onnxruntime
    profile = switched(profile, disable=[name for name in late_passes(release) if profile.passes.get(name)])
    quantize = replace(profile.quantize, exclude=(*profile.quantize.exclude, *options.exclude))
    accuracy = profile.accuracy
    if options.error_budget is not None:
        accuracy = replace(accuracy, measure="error", error_budget=options.error_budget)
    if options.max_loss is not None:
        accuracy = replace(accuracy, measure="task", max_loss=options.max_loss)
    return replace(
        profile,
        opset=opset or profile.opset,
        precision=chosen(precision, PRECISIONS, "precision") if precision else profile.precision,
        onnxruntime=release,
        threads=options.threads or profile.threads,
        tune_seconds=options.tune_seconds or profile.tune_seconds,
        accuracy=accuracy,
        quantize=quantize,
    )
