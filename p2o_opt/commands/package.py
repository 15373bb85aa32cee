"""`package`: load each model, export it for each profile, and add all that the team that builds the app needs."""

import contextlib
import functools
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from p2o_opt.commands.bench import bench
from p2o_opt.commands.loading import listed
from p2o_opt.data.labels import Labels
from p2o_opt.deploy import bundle, contents, ocr, page, scores
from p2o_opt.deploy.archive import files_under
from p2o_opt.deploy.manifest import Manifest, Model, Pipeline
from p2o_opt.errors import InputError
from p2o_opt.evaluation.measures import Metric
from p2o_opt.exporter.locate import model_name
from p2o_opt.files import StrPath, protecting
from p2o_opt.graph.model import save
from p2o_opt.inference.cores import has_fp16_cores
from p2o_opt.optimize.schedule import SUMMARIES
from p2o_opt.profiles.schema import Profile
from p2o_opt.runtime.results import Benchmark
from p2o_opt.workflow import export as workflow
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.load import load, reconfigured, with_samples
from p2o_opt.workflow.monitor import Monitor, Progress
from p2o_opt.workflow.options import ModelOptions, ProfileOptions, chosen_profile, split_options, takes
from p2o_opt.workflow.report import Report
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


@takes(ModelOptions, ProfileOptions)
def package(
    model: StrPath | Sequence[StrPath],
    output: StrPath,
    *,
    profiles: StrPath | Sequence[StrPath] = "cpu",
    ort: bool = False,
    report: bool = True,
    calib: StrPath | None = None,
    data: StrPath | None = None,
    labels: StrPath | None = None,
    strict: bool = False,
    metric: Metric | None = None,
    device: str | None = None,
    dump: StrPath | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Bundle:
    """Write a bundle to `output`, a folder or an archive. `options` are `export`'s. docs/bundles.md has the rest."""
    sources, (of_model, of_profile) = listed(model), split_options(options)
    monitor = Monitor(progress, dump)
    bench_for = functools.partial(workflow.workbench, monitor=monitor, metric=metric, device=device)

    @functools.cache
    def loaded(opset: int | None) -> tuple[dict[str, Baseline], Pipeline | None]:
        """Operators are lowered for one opset, so only profiles that ask for different ones convert again."""
        return _load(sources, replace(of_model, opset=opset), calib, data, monitor)

    with protecting(*sources, calib, data, labels, *of_model.files.values()):
        variants = _by_folder([chosen_profile(name, of_profile, of_model.opset) for name in listed(profiles)])
        with bundle.staged_bundle(Path(output)) as folder:
            packed: list[_Packed] = []
            evaluations: list[Evaluation] = []
            for variant, profile in variants.items():
                baselines, pipeline = loaded(profile.opset)
                truth = scores.unseen_labels(Path(labels), baselines, pipeline is not None) if labels else None
                own = _export(folder, variant, baselines, profile, bench_for, strict, ort)
                packed += own.values()
                if truth:
                    evaluations.append(_by_labels(folder, variant, own, truth, monitor))
                elif report:
                    evaluations += _by_agreement(folder, own, monitor)
            manifest, notes = contents.add_shared_files(folder, [each.entry for each in packed], pipeline)
            if report:
                monitor.progress("Timing for the report")
                _write_report(folder, packed, evaluations, ", ".join(model_name(Path(source)) for source in sources))
            bundle.seal(folder)
            sizes = {name: path.stat().st_size for name, path in files_under(folder).items()}
    reports = [each.report for each in packed]
    notes += dict.fromkeys(warning for each in evaluations for warning in each.warnings)
    return Bundle(str(output), sizes, manifest, reports, _warnings(reports) + notes, evaluations=evaluations)


def _export(
    folder: Path,
    variant: str,
    baselines: Mapping[str, Baseline],
    profile: Profile,
    bench_for: Callable[..., AbstractContextManager[Workbench]],
    strict: bool,
    ort: bool,
) -> dict[str, _Packed]:
    """All the models for one profile. None is written until a pipeline of them has passed its own gate."""
    files = {
        name: f"{variant}/{name}/model.onnx" if len(baselines) > 1 else f"{variant}/model.onnx" for name in baselines
    }
    with contextlib.ExitStack() as stack:
        benches = {name: stack.enter_context(bench_for(baselines[name], profile, Path(files[name]))) for name in files}
        choices = {name: workflow.choose(each, strict) for name, each in benches.items()}
        if {ocr.DETECTOR, ocr.RECOGNIZER} <= benches.keys() and baselines[ocr.DETECTOR].task.name == "text_detection":
            choices = ocr.within_limit(benches, choices)
        packed = {}
        for name, file in files.items():
            (folder / file).parent.mkdir(parents=True)
            made = workflow.write(benches[name], choices[name], folder / file)
            entry, notes = contents.add_model_files(
                folder, file, name, baselines[name], made, profile.quantize if ort else None
            )
            packed[name] = _Packed(baselines[name], _in_bundle(made, file, notes), entry)
    return packed


def _load(
    sources: Sequence[StrPath],
    options: ModelOptions,
    calib: StrPath | None,
    data: StrPath | None,
    monitor: Monitor,
) -> tuple[dict[str, Baseline], Pipeline | None]:
    """Each model with its samples, by its name in the bundle; and the pipeline that they form, if they do."""
    if len(sources) == 1:
        return {"model": load(sources[0], options, calib, data, for_photos=True)}, None
    if not sources or options.weights:
        raise InputError("A bundle needs at least one model, and --weights goes with only one. Correct that.")
    conversion = ModelOptions(
        opset=options.opset, input_shapes=options.input_shapes, outputs=options.outputs, cut_nms=options.cut_nms
    )
    converted = [load(source, conversion) for source in sources]
    roles = ocr.pipeline_roles(converted)
    models = {role: ocr.in_role(converted[index], role, options) for index, role in roles.items()}
    pipeline = None
    if roles:
        models = ocr.with_pipeline_samples(models, calib, data, monitor)
        pipeline = Pipeline(ocr.DETECTOR, ocr.CLASSIFIER if ocr.CLASSIFIER in models else None, ocr.RECOGNIZER)
        options = ModelOptions(image_input=options.image_input)  # the others were for the pipeline
    for index, baseline in enumerate(converted):
        if index not in roles:
            name = _folder_name(model_name(Path(baseline.source)))
            while name in models:
                name += f"-{index + 1}"
            own = options if baseline.task.name == "text_recognition" else replace(options, dictionary=None)
            models[name] = with_samples(reconfigured(baseline, own), calib, data)
    return models, pipeline


def _by_folder(profiles: Sequence[Profile]) -> dict[str, Profile]:
    """Each profile by the name of its folder, which has the precision too where a profile comes twice."""
    folders, names = {}, [profile.name for profile in profiles]
    for profile in profiles:
        name = profile.name if names.count(profile.name) == 1 else f"{profile.name}-{profile.precision or 'default'}"
        folders[_folder_name(name)] = profile
    if not profiles or len(folders) < len(profiles) or folders.keys() & contents.SHARED_FOLDERS:
        raise InputError(
            "A bundle needs at least one profile, and each under its own name, other than "
            f"{' and '.join(contents.SHARED_FOLDERS)}. Correct --profile."
        )
    return folders


def _folder_name(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name).lower() or "model"


def _in_bundle(report: Report, file: str, notes: list[str]) -> Report:
    """With its files named as in the bundle, and with the warnings of packaging."""
    tuning = report.tuning
    if tuning and tuning.profile:
        tuning = msgspec.structs.replace(tuning, profile=f"{file.rpartition('/')[0]}/{Path(tuning.profile).name}")
    return msgspec.structs.replace(report, output=file, tuning=tuning, warnings=report.warnings + notes)


def _warnings(reports: Sequence[Report]) -> list[str]:
    if len(reports) == 1:
        return list(reports[0].warnings)
    return [f"{report.output.rpartition('/')[0]}: {note}" for report in reports for note in report.warnings]


def _by_labels(folder: Path, variant: str, own: Mapping[str, _Packed], labels: Labels, monitor: Monitor) -> Evaluation:
    """Of one profile's lone model, or of its OCR pipeline."""
    files = {name: folder / each.entry.file for name, each in own.items()}
    if len(own) > 1:
        return scores.pipeline_scores(
            {name: each.baseline for name, each in own.items()}, variant, files, labels, monitor
        )
    ((name, lone),) = own.items()
    return scores.model_scores(lone.baseline, variant, files[name], labels, monitor)


def _by_agreement(folder: Path, own: Mapping[str, _Packed], monitor: Monitor) -> list[Evaluation]:
    """Of each of one profile's quantized models that can be scored: mAP needs an extra, and a sample may be a batch."""
    evaluations = []
    for each in own.values():
        if each.report.quantization and each.baseline.task.known and each.baseline.dataset.test:
            name, file = each.entry.file.rpartition("/")[0], folder / each.entry.file
            with contextlib.suppress(InputError):
                evaluations.append(scores.model_scores(each.baseline, name, file, None, monitor))
    return evaluations


def _write_report(folder: Path, packed: Sequence[_Packed], evaluations: Sequence[Evaluation], title: str) -> None:
    sections = []
    for each in packed:
        timing = _race(folder, each) if has_fp16_cores() or not each.entry.needs_fp16_cores else None
        sections.append(page.Section(each.report, timing, SUMMARIES))
    (folder / "report.html").write_bytes(page.render(title, sections, evaluations).encode(errors="replace"))


def _race(folder: Path, packed: _Packed) -> Benchmark:
    """A model against its baseline conversion, on the golden input."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        plain, data = Path(scratch, "baseline.onnx"), Path(scratch, "data")
        data.mkdir()
        shutil.copy(folder / packed.entry.golden.file, data)
        save(packed.baseline.model, plain)
        return bench([plain, folder / packed.entry.file], data=data, seconds=1, operators=True)
