"""`export`: load, build, evaluate, write."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from p2o_opt import pipeline
from p2o_opt.errors import InputError, Unsupported
from p2o_opt.evaluation.judge import Metric
from p2o_opt.exporter.locate import model_name
from p2o_opt.files import StrPath, check_output, os_errors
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
        baseline = pipeline.load(model, replace(of_model, opset=settings.opset), calib, data)
        check_output(path, filter(None, (baseline.files.program, baseline.files.weights)))
        return export_to(path, replace(baseline, metric=metric), settings, Monitor(progress, dump), strict)


def export_to(path: Path, baseline: Baseline, profile: Profile, monitor: Monitor, strict: bool = False) -> Report:
    """The three steps after `load`, which `package` takes once for each profile."""
    candidate = pipeline.build(baseline, profile, monitor)
    if strict and candidate.inexact:
        listed = "".join(f"\n  {line}" for line in candidate.inexact)
        raise Unsupported(f"--strict refuses what would change the model's meaning:{listed}")
    measurement = pipeline.evaluate(candidate)
    return summary(candidate, measurement, str(path), pipeline.write(candidate, path))
