"""`export`: load, build, evaluate, write."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from p2o_opt import pipeline
from p2o_opt.errors import InputError, Unsupported
from p2o_opt.evaluation.judge import Metric
from p2o_opt.exporter.locate import model_name
from p2o_opt.files import StrPath, as_text, check_output, os_errors, staged
from p2o_opt.profiles import as_toml
from p2o_opt.profiles.schema import Profile
from p2o_opt.report import Report
from p2o_opt.stages.baseline import Baseline
from p2o_opt.stages.monitor import Monitor, Progress
from p2o_opt.stages.options import ModelOptions, ProfileOptions, chosen_profile, split_options, takes
from p2o_opt.stages.summary import summary

_OTHER_FORMATS = (".data", ".json", ".npy", ".npz", ".ort", ".pdiparams", ".pdmodel", ".toml", ".yaml", ".yml")


@takes(ModelOptions, ProfileOptions)
def export(
    model: StrPath,
    output: StrPath | None = None,
    *,
    profile: StrPath = "cpu",
    calib: StrPath | None = None,
    data: StrPath | None = None,
    strict: bool = False,
    metric: Metric | None = None,
    device: str | None = None,
    dump: StrPath | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Report:
    """Convert, optimize, quantize and verify `model`, and write it to `output`. docs/commands.md has the arguments."""
    path = Path(output if output is not None else f"{model_name(Path(model))}.onnx")
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"The output is an ONNX file, so name it .onnx and not {path.suffix}. `package` writes .ort.")
    of_model, of_profile = split_options(options)
    with os_errors():
        check_output(path, [Path(given) for given in (model, calib, data, profile, of_model.dictionary) if given])
        settings = chosen_profile(profile, of_profile, of_model.opset)
        if settings.precision == "auto":
            check_output(_tuned_profile(path), [Path(profile)])
        baseline = pipeline.load(model, replace(of_model, opset=settings.opset), calib, data)
        check_output(path, filter(None, (baseline.files.program, baseline.files.weights)))
        return export_to(path, replace(baseline, metric=metric), settings, Monitor(progress, dump, device), strict)


def export_to(path: Path, baseline: Baseline, profile: Profile, monitor: Monitor, strict: bool = False) -> Report:
    """The three steps after `load`, which `package` takes once for each profile."""
    candidate = pipeline.build(baseline, profile, monitor)
    if strict and candidate.inexact:
        listed = "".join(f"\n  {line}" for line in candidate.inexact)
        raise Unsupported(f"--strict refuses what would change the model's meaning:{listed}")
    monitor.progress("Measuring")
    measurement = pipeline.evaluate(candidate, monitor.device)
    report = summary(candidate, measurement, str(path), pipeline.write(candidate, path))
    if report.tuning is None:
        return report
    with staged(_tuned_profile(path)) as draft:
        draft.write_bytes(as_toml(candidate.profile, named=True).encode())
    tuning = msgspec.structs.replace(report.tuning, profile=as_text(_tuned_profile(path)))
    return msgspec.structs.replace(report, tuning=tuning)


def _tuned_profile(output: Path) -> Path:
    return output.with_suffix(".tuned.toml")
