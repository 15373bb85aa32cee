"""One export for each profile, with all that the team that builds the app needs."""

import dataclasses
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import onnx_ir as ir
from msgspec.structs import replace

from p2o_opt import pipeline
from p2o_opt.commands.bench import bench
from p2o_opt.commands.export import export_to
from p2o_opt.deploy import bundle, manifest, page, releases, runner
from p2o_opt.deploy.archive import files_under
from p2o_opt.deploy.golden import write_golden
from p2o_opt.deploy.manifest import Golden, Manifest, Minimal, Model
from p2o_opt.deploy.minimal import write_minimal
from p2o_opt.errors import InputError
from p2o_opt.evaluation.judge import Metric
from p2o_opt.exporter.locate import model_name
from p2o_opt.files import StrPath, os_errors
from p2o_opt.graph.model import save
from p2o_opt.optimize.schedule import SUMMARIES
from p2o_opt.profiles.schema import Profile
from p2o_opt.report import Report
from p2o_opt.stages.baseline import Baseline
from p2o_opt.stages.monitor import Monitor, Progress
from p2o_opt.stages.options import ModelOptions, ProfileOptions, chosen_profile, split_options, takes


class Bundle(msgspec.Struct, frozen=True):
    """What `package` tells its caller. The fields are the keys of `--json`."""

    output: str
    files: dict[str, int]  # their sizes
    manifest: Manifest
    reports: list[Report]  # of each export; their outputs are names in the bundle
    warnings: list[str]
    version: int = 1


@takes(ModelOptions, ProfileOptions)
def package(
    model: StrPath,
    output: StrPath,
    *,
    profiles: StrPath | Sequence[StrPath] = "cpu",
    ort: bool = False,
    report: bool = True,
    calib: StrPath | None = None,
    data: StrPath | None = None,
    strict: bool = False,
    metric: Metric | None = None,
    dump: StrPath | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Bundle:
    """Write a bundle to `output`, a folder or an archive. `options` are `export`'s. docs/bundles.md has the rest."""
    profiles = options.pop("profile", profiles)
    of_model, of_profile = split_options(options)
    monitor = Monitor(progress, dump)

    @functools.cache
    def loaded(opset: int | None) -> Baseline:
        """Operators are lowered for one opset, so only profiles that ask for different ones convert again."""
        return dataclasses.replace(
            pipeline.load(model, dataclasses.replace(of_model, opset=opset), calib, data), metric=metric
        )

    with os_errors():
        names = [profiles] if isinstance(profiles, str | os.PathLike) else profiles
        folders = _by_folder([chosen_profile(name, of_profile, of_model.opset) for name in names])
        given = [model, calib, data, of_model.weights, of_model.dictionary]
        bundle.check_destination(Path(output), [Path(path) for path in given if path])
        with bundle.staged_bundle(Path(output)) as folder:
            entries, reports = [], []
            for name, profile in folders.items():
                (folder / name).mkdir()
                baseline = loaded(profile.opset)
                made = export_to(folder / name / "model.onnx", baseline, profile, monitor, strict)
                entry, notes = _describe(folder / name, made, baseline)
                if ort:
                    entry = replace(entry, ort=_minimal(folder / name, profile))
                entries.append(entry)
                reports.append(replace(made, output=entry.file, warnings=made.warnings + notes))

            shutil.copyfile(runner.__file__, folder / bundle.RUNNER)
            steady = {name: path for name, path in files_under(folder).items() if path.suffix != ".ort"}
            described = Manifest(
                tools=releases.tool_versions(), models=entries, files={n: bundle.describe(p) for n, p in steady.items()}
            )
            (folder / manifest.NAME).write_bytes(msgspec.json.format(msgspec.json.encode(described)) + b"\n")
            if report:
                monitor.progress("Timing for the report")
                _write_report(baseline, folder, reports)
            bundle.seal(folder)
            sizes = {name: path.stat().st_size for name, path in files_under(folder).items()}
    warnings = [f"{r.profile}: {note}" if len(reports) > 1 else note for r in reports for note in r.warnings]
    return Bundle(str(output), sizes, described, reports, warnings)


def _by_folder(profiles: Sequence[Profile]) -> dict[str, Profile]:
    """Each profile by the name of its folder, which has the precision too where a profile comes twice."""
    folders, names = {}, [profile.name for profile in profiles]
    for profile in profiles:
        name = profile.name if names.count(profile.name) == 1 else f"{profile.name}-{profile.precision or 'default'}"
        folders[re.sub(r"[^\w-]", "_", name).lower()] = profile
    if not profiles or len(folders) < len(profiles):
        raise InputError("A bundle needs at least one profile, and each under its own name. Correct --profile.")
    return folders


def _describe(home: Path, made: Report, baseline: Baseline) -> tuple[Model, list[str]]:
    """Put the golden sample and the dictionary beside an exported model, and describe the three."""
    path = home / "model.onnx"
    config, reference = baseline.config, baseline.reference
    oldest, cause = releases.oldest_release(ir.load(path))
    if not reference.feeds:
        raise InputError("The model takes no made-up input for a golden sample. Give --data.")
    tolerances, warnings = write_golden(path, reference.feeds[0], home / "golden.npz", rounded=made.precision != "fp32")
    if cause and not any(f"onnxruntime {oldest}" in warning for warning in made.warnings):
        warnings.append(f"The model needs onnxruntime {oldest} or later on the device, because of {cause}.")
    if config.characters:
        (home / "dictionary.txt").write_bytes("".join(f"{entry}\n" for entry in config.characters).encode())
    entry = Model(
        profile=made.profile,
        file=f"{home.name}/{path.name}",
        precision=made.precision,
        opset=made.opset,
        ir_version=made.ir_version,
        min_onnxruntime=oldest,
        inputs=made.inputs,
        outputs=made.outputs,
        preprocessing=config.preprocessing,
        labels=config.labels,
        dictionary=f"{home.name}/dictionary.txt" if config.characters else None,
        golden=Golden(f"{home.name}/golden.npz", reference.origin, tolerances),
        ort=None,
    )
    return entry, warnings


def _minimal(home: Path, profile: Profile) -> Minimal:
    signed = profile.quantize.activations == "int8"
    write_minimal(home / "model.onnx", home / "model.ort", home / "operators.config", signed)
    return Minimal(f"{home.name}/model.ort", f"{home.name}/operators.config", releases.THIS)


def _write_report(baseline: Baseline, folder: Path, reports: Sequence[Report]) -> None:
    """Race each model against the baseline conversion, on the golden input."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        plain, data = Path(scratch, "baseline.onnx"), Path(scratch, "data")
        data.mkdir()
        shutil.copy((folder / reports[0].output).with_name("golden.npz"), data)
        save(baseline.model, plain)
        sections = [
            page.Section(each, bench([plain, folder / each.output], data=data, seconds=1, operators=True), SUMMARIES)
            for each in reports
        ]
    (folder / "report.html").write_bytes(
        page.render(model_name(Path(baseline.source)), sections).encode(errors="replace")
    )
