"""`export`: its options are checked here, and workflow/export.py does the work."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from p2o_opt.errors import InputError, UsageError
from p2o_opt.evaluation.measures import Metric
from p2o_opt.exporter.locate import model_name
from p2o_opt.files import StrPath, check_output, protecting, reads
from p2o_opt.inference.engines.native import format_of
from p2o_opt.workflow import export as workflow
from p2o_opt.workflow.end_to_end import require_end_to_end, write_end_to_end
from p2o_opt.workflow.idle_options import require_effect, require_onnx, require_rknn
from p2o_opt.workflow.load import load
from p2o_opt.workflow.monitor import Monitor, Progress
from p2o_opt.workflow.options import ModelOptions, ProfileOptions, chosen_profile, split_options, split_precision, takes
from p2o_opt.workflow.provenance import record_source
from p2o_opt.workflow.report import Report
from p2o_opt.workflow.saved_options import SAMPLES, over, save_options, saved_options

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
    end_to_end: bool = False,
    metric: Metric | None = None,
    device: str | None = None,
    toolchain: StrPath | None = None,
    dump: StrPath | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Report:
    """Convert, optimize, quantize and verify `model`, and write it to `output`. docs/commands.md has the arguments."""
    path = Path(output if output is not None else f"{model_name(Path(model))}.onnx")
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"The output is a model, so name it .onnx and not {path.suffix}. `package` writes .ort.")
    with protecting(model):
        saved = saved_options(profile)
        arguments = over(saved, options | {"calib": calib, "data": data, "end_to_end": end_to_end})
        end_to_end = arguments.pop("end_to_end")
        samples = {name: arguments.pop(name) for name in SAMPLES}
        of_model, of_profile = split_options(arguments)
        reads(*samples.values(), *of_model.files.values())
        check_output(path)
        if of_profile.precision and split_precision(profile)[1].lower() not in ("", of_profile.precision.lower()):
            raise UsageError(f"--precision has no effect beside --profile {profile}, which has its own. Give one.")
        require_rknn(toolchain, [path])
        if format_of(path):
            require_onnx({"onnxruntime": of_profile.onnxruntime})
        settings = chosen_profile(profile, of_profile, of_model.opset)
        of_model = replace(of_model, opset=settings.opset)

        baseline = load(model, of_model, **samples, for_photos=end_to_end)
        reads(baseline.files.program)
        check_output(path)
        if settings.precision == "auto" or (samples["calib"] and not settings.precision):
            check_output(workflow.tuned_profile(path))
        if saved is None:  # a tuned profile may come with the flags that it was tuned with
            given = vars(of_profile) | {"metric": metric, "device": device}
            require_effect(given, [(baseline, settings)], bool(device))
        if end_to_end:
            require_end_to_end(baseline, settings, path)
        form = {"end_to_end": True} if end_to_end else {}
        record_source(baseline, of_model, baseline.dataset.calib, **form)

        with workflow.workbench(baseline, settings, path, Monitor(progress, dump), metric, device, toolchain) as bench:
            choice = workflow.choose(bench, strict)
            report = write_end_to_end(bench, choice, path) if end_to_end else workflow.write(bench, choice, path)
        if report.tuning:
            save_options(
                workflow.tuned_profile(path), replace(of_model, opset=None).given | form, of_model.files | samples
            )
        return report
