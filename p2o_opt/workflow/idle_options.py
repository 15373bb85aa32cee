"""No option is ignored: one that would have no effect beside the others is refused."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from p2o_opt.errors import UsageError
from p2o_opt.files import StrPath
from p2o_opt.profiles.schema import Profile
from p2o_opt.runtime.native import needs_toolchain
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.exclusion import require_matches
from p2o_opt.workflow.options import ModelOptions
from p2o_opt.workflow.recipe import own_precision

_FOR_LOWER_PRECISIONS = ("max_loss", "error_budget", "metric", "exclude", "threads", "device")


def require_effect(given: Mapping[str, Any], exports: Sequence[tuple[Baseline, Profile]], has_device: bool) -> None:
    """Each option, by its name in Python, must matter to at least one of the exports."""
    reasons = [_idle(baseline, profile, has_device) for baseline, profile in exports]
    for name, value in given.items():
        if reasons and all(name in each for each in reasons) and value not in (None, (), []):
            flag = name if name == "metric" else f"--{name.replace('_', '-')}"
            raise UsageError(f"{flag} has no effect here: {reasons[0][name]}, or leave it out.")
    if given.get("exclude"):
        lowered = [export for export, idle in zip(exports, reasons, strict=True) if "exclude" not in idle]
        require_matches(given["exclude"], {id(each): each for each, _ in lowered}.values(), lowered[0][1])


def require_onnx(options: Mapping[str, object]) -> None:
    """For a command all of whose models are in other engines' formats."""
    for flag in filter(options.get, options):
        raise UsageError(f"--{flag} has no effect here: it is for .onnx files. Leave it out.")


def require_rknn(toolchain: StrPath | None, files: Iterable[StrPath]) -> None:
    if toolchain and not any(map(needs_toolchain, files)):
        raise UsageError("--toolchain has no effect here: only an .rknn file needs one. Leave it out.")


def require_use(options: ModelOptions, models: Sequence[Baseline], has_photos: bool = True) -> None:
    """For a command that runs models as they are, and so records no option for later."""
    if options.opset and all(each.format == "onnx" for each in models):
        raise UsageError("--opset has no effect here: an ONNX file runs in its own. Leave it out.")
    for name in ("resize", "mean", "std", "channels") if not (has_photos or options.image_input) else ():
        if getattr(options, name):
            raise UsageError(f"--{name} has no effect here: it prepares photos, and --data has none. Leave it out.")


def _idle(baseline: Baseline, profile: Profile, has_device: bool) -> dict[str, str]:
    """The options that this export would ignore, each with why, and what would change that."""
    idle, dataset = {}, baseline.dataset
    precision = profile.precision or ("auto" if dataset.calib else own_precision(baseline.model))
    if precision != "auto":
        idle["tune_seconds"] = "only --precision auto tunes. Choose that"
    if profile.cores.costs and not has_device:
        idle["threads"] = f"the profile {profile.name} estimates times for one core. Time on a board with --device"
    if precision == "fp32":
        reason = "the model stays float32, so no loss is measured and nothing is timed. Give --calib or --precision"
        idle |= dict.fromkeys(_FOR_LOWER_PRECISIONS, reason)
    return idle
