"""The back end that writes a file. Its name's suffix chooses between ONNX and the format of the profile's engine."""

import contextlib
import functools
from pathlib import Path

from msgspec.structs import replace

from p2o_opt.backends import Backend
from p2o_opt.backends.native_file import NativeFile
from p2o_opt.backends.onnx_file import OnnxFile
from p2o_opt.backends.rknn_file import RknnFile
from p2o_opt.data.samples import Feed
from p2o_opt.data.synthetic import verification_feeds
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.files import StrPath
from p2o_opt.inference.engines.native import FORMATS, format_of
from p2o_opt.profiles import BUILT_IN, load_profile
from p2o_opt.profiles.schema import Profile
from p2o_opt.profiles.target import Target
from p2o_opt.runtime.session import Session
from p2o_opt.workflow.baseline import Baseline

_NOT_WRITTEN = (
    ".bin",
    ".bolt",
    ".dlc",
    ".engine",
    ".ms",
    ".nb",
    ".pb",
    ".plan",
    ".pt",
    ".pth",
    ".tflite",
    ".trt",
)


def suffix_for(profile: Profile) -> str:
    """Of the file that the profile's engine loads."""
    return next((suffix for suffix, each in FORMATS.items() if each.engine == profile.engine), ".onnx")


def for_file(profile: Profile, path: Path) -> Profile:
    """The profile, with the engine that will run a file of this name."""
    suffix, native = path.suffix.lower(), format_of(path)
    if suffix in _NOT_WRITTEN:
        raise InputError(f"The profile {profile.name} writes no {suffix} file. Name the output {suffix_for(profile)}.")
    if native is None:
        return profile if profile.engine == "onnxruntime" else replace(profile, engine="onnxruntime", next_step="")
    if native.engine != profile.engine:
        names = " or ".join(name for name in BUILT_IN if load_profile(name).engine == native.engine)
        raise InputError(f"A {suffix} file is {native.title}'s. Give --profile {names}, or name it .onnx.")
    for other, each in FORMATS.items():
        if other != suffix and native.second and each.second == native.second and path.with_suffix(other).exists():
            weights = path.with_suffix(native.second)
            raise InputError(f"{weights} holds the weights of {path.with_suffix(other)}. Choose another name.")
    warnings = {cause: text for cause, text in profile.target.warnings.items() if cause != "open_sizes"}  # we try those
    return replace(profile, provider="cpu", target=replace(profile.target, warnings=warnings))


def backend_for(baseline: Baseline, profile: Profile, toolchain: StrPath | None = None) -> Backend:
    if baseline.native:
        raise InputError(f"{baseline.source} is a finished file. Start from the Paddle or ONNX model.")
    if profile.engine == "rknn":
        return RknnFile(profile.platform, toolchain)
    if profile.engine == "onnxruntime":
        is_other = profile.cores.costs or (profile.target != Target() and profile.provider == "cpu")
        return OnnxFile(profile.provider, profile.quantize, profile.name if is_other else "")
    return NativeFile(suffix_for(profile), functools.cache(lambda: _feeds(baseline)))


def _feeds(baseline: Baseline) -> list[Feed]:
    """Converters fix sizes that were open, so a model that has any is tried at others too."""
    feeds = list(baseline.reference.feeds)
    if not feeds:
        raise InputError("The model takes no synthetic input, so its file cannot be checked. Give --data.")
    if baseline.reference.real and any(None in each.shape for each in baseline.inputs):
        with contextlib.suppress(VerificationError):
            feeds += verification_feeds(baseline.model, Session(baseline.model).run, baseline.image_size)[:2]
    return [feed for feed in feeds if all(x.size for x in feed.values())]
