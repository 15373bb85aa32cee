"""One export for each profile, with all that the team that builds the app needs."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import onnx_ir as ir
from msgspec.structs import replace

from p2o_opt.commands.bench import bench
from p2o_opt.commands.export import export
from p2o_opt.data.config import Config
from p2o_opt.data.generate import runnable
from p2o_opt.data.metadata import stored_config
from p2o_opt.data.samples import Feed, find_samples
from p2o_opt.deploy import bundle, manifest, page, releases, runner
from p2o_opt.deploy.archive import files_under
from p2o_opt.deploy.golden import write_golden
from p2o_opt.deploy.manifest import Golden, Manifest, Minimal, Model
from p2o_opt.deploy.minimal import write_minimal
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.exporter.locate import model_name
from p2o_opt.files import StrPath, os_errors
from p2o_opt.optimize.schedule import SUMMARIES
from p2o_opt.profiles import load_profile
from p2o_opt.report import Report
from p2o_opt.runtime.session import Session

# The options that say what the model is, and so apply to the baseline of the report too.
_INTERFACE = (
    "input_shapes",
    "outputs",
    "weights",
    "dictionary",
    "mean",
    "std",
    "channels",
    "cut_nms",
    "freeze",
    "rename",
    "image_input",
)


class Bundle(msgspec.Struct, frozen=True):
    """What `package` tells its caller. The fields are the keys of `--json`."""

    output: str
    files: dict[str, int]  # their sizes
    manifest: Manifest
    reports: list[Report]  # of each export; their outputs are names in the bundle
    warnings: list[str]
    version: int = 1


def package(
    model: StrPath,
    output: StrPath,
    *,
    profiles: StrPath | Sequence[StrPath] = "cpu",
    ort: bool = False,
    report: bool = True,
    progress: Callable[[str, int, int], None] | None = None,
    **options: Any,
) -> Bundle:
    """Write a bundle to `output`, a folder or an archive. `options` are `export`'s. docs/bundles.md has the rest."""
    if "profile" in options:
        profiles = options.pop("profile")
    chosen = [profiles] if isinstance(profiles, str | os.PathLike) else list(profiles)
    with os_errors():
        homes = _homes(chosen)
        given = [model, *(options.get(key) for key in ("calib", "data", "weights", "dictionary"))]
        bundle.check_destination(Path(output), [Path(path) for path in given if path])
        with bundle.staged_bundle(Path(output)) as folder:
            entries, reports = [], []
            for home, profile in homes.items():
                (folder / home).mkdir()
                made = export(model, folder / home / "model.onnx", profile=profile, progress=progress, **options)
                entry, notes = _furnish(folder / home, made, options.get("data") or options.get("calib"))
                if ort:
                    entry = replace(entry, ort=_minimal(folder / home, profile))
                entries.append(entry)
                reports.append(replace(made, output=entry.file, warnings=made.warnings + notes))

            shutil.copyfile(runner.__file__, folder / bundle.RUNNER)
            steady = {name: path for name, path in files_under(folder).items() if path.suffix != ".ort"}
            described = Manifest(
                tools=releases.tool_versions(), models=entries, files={n: bundle.describe(p) for n, p in steady.items()}
            )
            (folder / manifest.NAME).write_bytes(msgspec.json.format(msgspec.json.encode(described)) + b"\n")
            if report:
                if progress:
                    progress("Timing for the report", 0, 1)
                _write_report(model, folder, reports, options)
            bundle.seal(folder)
            sizes = {name: path.stat().st_size for name, path in files_under(folder).items()}
    warnings = [f"{r.profile}: {note}" if len(reports) > 1 else note for r in reports for note in r.warnings]
    return Bundle(str(output), sizes, described, reports, warnings)


def _homes(profiles: Sequence[StrPath]) -> dict[str, StrPath]:
    """Each profile by the name of its folder."""
    homes = {re.sub(r"[^\w-]", "_", load_profile(profile).name).lower(): profile for profile in profiles}
    if not profiles or len(homes) < len(profiles):
        raise InputError("A bundle needs at least one profile, and each under its own name. Correct --profile.")
    return homes


def _furnish(home: Path, made: Report, data: StrPath | None) -> tuple[Model, list[str]]:
    """Put the golden sample and the dictionary beside an exported model, and describe the three."""
    path = home / "model.onnx"
    model = ir.load(path)
    config, (oldest, cause) = stored_config(model) or Config(), releases.oldest_release(model)
    del model
    feed = _golden_feed(path, made, config, data)
    tolerances, warnings = write_golden(path, feed, home / "golden.npz", rounded=made.precision != "fp32")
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
        golden=Golden(f"{home.name}/golden.npz", "given" if data else "generated", tolerances),
        ort=None,
    )
    return entry, warnings


def _golden_feed(path: Path, made: Report, config: Config, data: StrPath | None) -> Feed:
    if data:
        return find_samples(Path(data), made.inputs, config.preprocessing)[0]()
    session = Session(path, threads=1)
    size = config.preprocessing.size if config.preprocessing else None
    try:
        return runnable(made.inputs, lambda feed: session.run(feed, timeout=60), size, count=1)[0]
    except VerificationError as error:
        raise InputError(f"The model takes no made-up input for a golden sample ({error}). Give --data.") from error


def _minimal(home: Path, profile: StrPath) -> Minimal:
    signed = load_profile(profile).quantize.activations == "int8"
    write_minimal(home / "model.onnx", home / "model.ort", home / "operators.config", signed)
    return Minimal(f"{home.name}/model.ort", f"{home.name}/operators.config", releases.THIS)


def _write_report(model: StrPath, folder: Path, reports: Sequence[Report], options: Mapping[str, Any]) -> None:
    """Race each model against the baseline conversion, on the golden input."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        baseline, data = Path(scratch, "baseline.onnx"), Path(scratch, "data")
        data.mkdir()
        shutil.copy((folder / reports[0].output).with_name("golden.npz"), data)
        same = {key: options[key] for key in _INTERFACE if key in options}
        export(model, baseline, profile="none", data=data, **same)
        sections = [
            page.Section(each, bench([baseline, folder / each.output], data=data, seconds=1, operators=True), SUMMARIES)
            for each in reports
        ]
    (folder / "report.html").write_bytes(page.render(model_name(Path(model)), sections).encode(errors="replace"))
