"""`export`: its options are checked here, and workflow/export.py does the work."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from p2o_opt.errors import InputError
from p2o_opt.evaluation.measures import Metric
from p2o_opt.exporter.locate import model_name
from p2o_opt.files import StrPath, check_output, protecting, reads
from p2o_opt.workflow import export as workflow
from p2o_opt.workflow.load import load
from p2o_opt.workflow.monitor import Monitor, Progress
from p2o_opt.workflow.options import ModelOptions, ProfileOptions, chosen_profile, split_options, takes
from p2o_opt.workflow.report import Report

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
    with protecting(model, calib, data, *of_model.files.values()):
        check_output(path)
        settings = chosen_profile(profile, of_profile, of_model.opset)
        baseline = load(model, replace(of_model, opset=settings.opset), calib, data)
        reads(baseline.files.program, *(sample.path for sample in (*baseline.dataset.calib, *baseline.dataset.data)))
        check_output(path)
        if settings.precision == "auto" or (calib and not settings.precision):
            check_output(workflow.tuned_profile(path))
        with workflow.workbench(baseline, settings, path, Monitor(progress, dump), metric, device) as bench:
            return workflow.write(bench, workflow.choose(bench, strict), path)
