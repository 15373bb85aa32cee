"""`package`: load each model, export it for each profile, and add all that the team that builds the app needs."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from p2o_opt.commands.loading import listed
from p2o_opt.commands.package_report import write_report
from p2o_opt.data.labels import Labels
from p2o_opt.deploy import bundle, contents, ocr, scores
from p2o_opt.deploy.archive import files_under
from p2o_opt.deploy.manifest import Manifest, Model
from p2o_opt.deploy.sources import Sources, load_sources
from p2o_opt.deploy.variants import require_effects, variants_of
from p2o_opt.errors import InputError
from p2o_opt.evaluation.measures import Metric
from p2o_opt.files import StrPath, as_text, protecting
from p2o_opt.inference.engines import Engine
from p2o_opt.profiles.schema import Profile
from p2o_opt.runtime.native import open_file
from p2o_opt.workflow import export as workflow
from p2o_opt.workflow.backend import suffix_for
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.idle_options import require_onnx, require_rknn
from p2o_opt.workflow.monitor import Monitor, Progress
from p2o_opt.workflow.options import ModelOptions, ProfileOptions, takes
from p2o_opt.workflow.report import Report
from p2o_opt.workflow.saved_options import save_options
from p2o_opt.workflow.scoring import Evaluation
from p2o_opt.workflow.workbench import Workbench


class Bundle(msgspec.Struct, frozen=True):
    """What `package` tells its caller. The fields are the keys of `--json`."""

    output: str
    files: dict[str, int]  # their sizes
    manifest: Manifest
    reports: list[Report]  # of each export; their outputs are names in the bundle
    warnings: list[str]
    version: int = 1
    evaluations: list[Evaluation] = []  # beside the baseline: by the labels or, for the report, by its answers


@dataclass(frozen=True)
class _Packed:
    """One model, exported for one profile."""

    baseline: Baseline
    report: Report
    entry: Model
    squeeze: float = 1.0  # what its pipeline bears


@takes(ModelOptions, ProfileOptions)
def package(
    model: StrPath | Sequence[StrPath],
    output: StrPath,
    *,
    profiles: StrPath | Sequence[StrPath] = "cpu",
    only: Mapping[str, Mapping[str, Any]] | None = None,
    golden: StrPath | None = None,
    ort: bool = False,
    report: bool = True,
    calib: StrPath | None = None,
    data: StrPath | None = None,
    labels: StrPath | None = None,
    strict: bool = False,
    metric: Metric | None = None,
    device: str | None = None,
    toolchain: StrPath | None = None,
    dump: StrPath | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Bundle:
    """Write a bundle to `output`, a folder or an archive. `options` are `export`'s. docs/bundles.md has the rest."""
    sources, monitor = listed(model), Monitor(progress, dump)
    bench_for = functools.partial(
        workflow.workbench, monitor=monitor, metric=metric, device=device, toolchain=toolchain
    )
    with protecting(*sources, calib, data, labels, golden):
        variants = variants_of(listed(profiles), options, only or {})
        if all(suffix_for(each.profile) != ".onnx" for each in variants.values()):
            require_onnx({"ort": ort, "onnxruntime": options.get("onnxruntime")})
        require_rknn(toolchain, [f"model{suffix_for(each.profile)}" for each in variants.values()])
        with bundle.staged_bundle(Path(output)) as folder:

            def engine_of(each: _Packed) -> Engine:
                return open_file(folder / each.entry.file, toolchain=toolchain)

            conversions = {repr(each.of_model): each.of_model for each in variants.values()}
            loaded = {
                key: load_sources(sources, each, calib, data, golden, monitor) for key, each in conversions.items()
            }
            models = {variant: loaded[repr(each.of_model)] for variant, each in variants.items()}
            baselines = {variant: each.baselines for variant, each in models.items()}
            require_effects(variants, baselines, options | {"metric": metric, "device": device})
            packed: list[_Packed] = []
            evaluations: list[Evaluation] = []
            for variant, each in models.items():
                pipeline = each.pipeline
                truth = scores.unseen_labels(Path(labels), each.baselines, pipeline is not None) if labels else None
                own = _export(folder, variant, each, variants[variant].profile_for, bench_for, strict, ort, toolchain)
                packed += own.values()
                if truth:
                    evaluations.append(_by_labels(engine_of, variant, own, truth, monitor))
                elif report:
                    evaluations += _by_agreement(engine_of, own, monitor)
            if pipeline:
                pipeline = msgspec.structs.replace(pipeline, squeeze=max(each.squeeze for each in packed))
            manifest, notes = contents.add_shared_files(folder, [each.entry for each in packed], pipeline)
            if report:
                monitor.progress("Timing for the report")
                exports = [(each.baseline, each.report) for each in packed]
                write_report(folder, exports, evaluations, Path(output).resolve().name, device)
            bundle.seal(folder)
            sizes = {name: path.stat().st_size for name, path in files_under(folder).items()}
    reports = [each.report for each in packed]
    notes += dict.fromkeys(warning for each in evaluations for warning in each.warnings)
    return Bundle(str(output), sizes, manifest, reports, _warnings(reports) + notes, evaluations=evaluations)


def _export(
    folder: Path,
    variant: str,
    loaded: Sources,
    profile_for: Callable[[str], Profile],
    bench_for: Callable[..., AbstractContextManager[Workbench]],
    strict: bool,
    ort: bool,
    toolchain: StrPath | None,
) -> dict[str, _Packed]:
    """All the models for one profile. None is written until a pipeline of them has passed its own gate."""
    baselines = loaded.baselines
    folders = {name: f"{variant}/{name}" if len(baselines) > 1 else variant for name in baselines}
    files = {name: f"{each}/model{suffix_for(profile_for(name))}" for name, each in folders.items()}
    with contextlib.ExitStack() as stack:
        benches = {
            name: stack.enter_context(bench_for(baselines[name], profile_for(name), Path(files[name])))
            for name in files
        }
        choices = {name: workflow.choose(each, strict) for name, each in benches.items()}
        squeeze = 1.0
        if {ocr.DETECTOR, ocr.RECOGNIZER} <= benches.keys() and baselines[ocr.DETECTOR].task.name == "text_detection":
            choices, squeeze = ocr.within_limit(benches, choices)
        packed = {}
        for name, file in files.items():
            (folder / file).parent.mkdir(parents=True)
            made = workflow.write(benches[name], choices[name], folder / file)
            if made.tuning:
                kept = {key: value for key, value in loaded.options.given.items() if key not in loaded.options.files}
                save_options(workflow.tuned_profile(folder / file), kept, {})
            minimal_for, golden = profile_for(name).quantize if ort else None, loaded.golden.get(name, ())
            graph = choices[name].winner.candidate.model
            entry, notes = contents.add_model_files(
                folder, file, name, baselines[name], made, minimal_for, golden, graph, toolchain
            )
            packed[name] = _Packed(baselines[name], _in_bundle(made, folder, notes), entry, squeeze)
    return packed


def _in_bundle(report: Report, folder: Path, notes: list[str]) -> Report:
    """With the warnings of packaging, and with each file named as in the bundle, wherever a text names it."""
    inside = re.compile(re.escape(as_text(folder) + os.sep) + r"(\S+)")

    def renamed(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: renamed(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(renamed, value))
        return inside.sub(lambda match: Path(match[1]).as_posix(), as_text(value)) if isinstance(value, str) else value

    return msgspec.convert(renamed(msgspec.to_builtins(report) | {"warnings": report.warnings + notes}), Report)


def _warnings(reports: Sequence[Report]) -> list[str]:
    if len(reports) == 1:
        return list(reports[0].warnings)
    return [f"{report.output.rpartition('/')[0]}: {note}" for report in reports for note in report.warnings]


def _by_labels(
    engine_of: Callable[[_Packed], Engine], variant: str, own: Mapping[str, _Packed], labels: Labels, monitor: Monitor
) -> Evaluation:
    """Of one profile's lone model, or of its OCR pipeline."""
    engines = {name: engine_of(each) for name, each in own.items()}
    if len(own) > 1:
        return scores.pipeline_scores(
            {name: each.baseline for name, each in own.items()},
            variant,
            engines,
            labels,
            monitor,
            own[ocr.RECOGNIZER].squeeze,
        )
    ((name, lone),) = own.items()
    return scores.model_scores(lone.baseline, variant, engines[name], labels, monitor)


def _by_agreement(
    engine_of: Callable[[_Packed], Engine], own: Mapping[str, _Packed], monitor: Monitor
) -> list[Evaluation]:
    """Of each of one profile's quantized models that can be scored: mAP needs an extra, and a sample may be a batch."""
    evaluations = []
    for each in own.values():
        if each.report.quantization and each.baseline.task.known and each.baseline.dataset.test:
            name = each.entry.file.rpartition("/")[0]
            with contextlib.suppress(InputError):
                evaluations.append(scores.model_scores(each.baseline, name, engine_of(each), None, monitor))
    return evaluations
