"""What a bundle holds besides its models."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import msgspec
import onnx_ir as ir

from p2o_opt import inference
from p2o_opt.data.provenance import stored_provenance
from p2o_opt.data.samples import Sample, preprocessing_warnings, subsample
from p2o_opt.deploy import bundle, cpp_example, manifest, rapidocr
from p2o_opt.deploy.archive import files_under
from p2o_opt.deploy.cpp_readers import add_readers
from p2o_opt.deploy.golden import write_golden
from p2o_opt.deploy.golden_inputs import generated_feeds
from p2o_opt.deploy.manifest import Golden, Manifest, Minimal, Model, Pipeline
from p2o_opt.deploy.minimal import write_minimal
from p2o_opt.files import StrPath
from p2o_opt.graph.fp16_kernels import needs_fp16_cores
from p2o_opt.inference.bundle import variant_of
from p2o_opt.inference.cores import has_fp16_cores
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.runtime import releases
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.provenance import tool_versions
from p2o_opt.workflow.report import Report

_INFERENCE = Path(inference.__file__).parent
SHARED_FOLDERS = (_INFERENCE.name, cpp_example.FOLDER)
_GOLDEN_CANDIDATES = 12
_RUNNER = '''\
"""Checks this bundle's models here or, given photos, prints their answers. See --help."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.dont_write_bytecode = True  # so that the bundle stays as it was packaged
    from inference.runner import main

    sys.exit(main(Path(__file__).resolve().parent))
'''


def add_model_files(
    folder: Path,
    file: str,
    name: str,
    baseline: Baseline,
    report: Report,
    minimal_for: QuantConfig | None,
    golden: Sequence[Sample],
    graph: ir.Model | None = None,
    toolchain: StrPath | None = None,
) -> tuple[Model, list[str]]:
    """Put the golden sample, the dictionary and the .ort form beside a model. Returns its entry, and warnings.

    `graph` is what the file was written from, which is needed if that is not ONNX.
    """
    path, config = folder / file, baseline.config
    model = graph or ir.load(path)
    beside = file.rpartition("/")[0]
    feeds = (sample() for sample in subsample(golden, _GOLDEN_CANDIDATES)) if golden else generated_feeds(baseline)
    tolerances = write_golden(path, model, feeds, path.with_name("golden.npz"), report.precision != "fp32", toolchain)
    warnings = [warning for warning in preprocessing_warnings(config) if warning not in report.warnings]  # the runner's
    advice = "" if golden else " --golden names a real sample that may ship."
    warnings += [warning + advice for warning in tolerances.warnings]
    oldest, cause = ("", "") if report.engine else releases.oldest_release(model)
    if cause and not any(f"onnxruntime {oldest}" in warning for warning in report.warnings):
        warnings.append(f"The model needs onnxruntime {oldest} or later on the device, because of {cause}.")
    if config.characters:
        path.with_name("dictionary.txt").write_bytes("".join(f"{entry}\n" for entry in config.characters).encode())
    if config.tokenizer:
        path.with_name("tokenizer.json").write_bytes(config.tokenizer.encode())
    minimal = None
    if minimal_for and report.engine:
        warnings.append("Only an ONNX model has an .ort form, so this one has no such file.")
    elif minimal_for and needs_fp16_cores(model) and not has_fp16_cores():
        warnings.append("Only an ARM CPU with fp16 arithmetic can write this model as .ort, so it has no such file.")
    elif minimal_for:
        signed = minimal_for.activations == "int8"
        write_minimal(path, path.with_name("model.ort"), path.with_name("operators.config"), signed)
        minimal = Minimal(f"{beside}/model.ort", f"{beside}/operators.config", releases.INSTALLED)
    entry = Model(
        profile=report.profile,
        file=file,
        precision=report.precision,
        opset=report.opset,
        ir_version=report.ir_version,
        min_onnxruntime=oldest,
        inputs=report.inputs,
        outputs=report.outputs,
        preprocessing=config.preprocessing,
        labels=config.labels,
        dictionary=f"{beside}/dictionary.txt" if config.characters else None,
        golden=Golden(
            f"{beside}/golden.npz", "given" if golden else "generated", tolerances.ordered, tolerances.unordered
        ),
        ort=minimal,
        name=name,
        tokenizer=f"{beside}/tokenizer.json" if config.tokenizer else None,
        task=baseline.task.name,
        task_parameters=dict(baseline.task.parameters),
        needs_fp16_cores=needs_fp16_cores(model),
        provenance=stored_provenance(model.metadata_props),
    )
    return entry, warnings


def add_shared_files(folder: Path, models: Sequence[Model], pipeline: Pipeline | None) -> tuple[Manifest, list[str]]:
    """The runner, the C++ example, RapidOCR's settings, and last the manifest. Returns that, and warnings."""
    for source in _INFERENCE.rglob("*.py"):
        copy = folder / source.relative_to(_INFERENCE.parent)
        copy.parent.mkdir(exist_ok=True, parents=True)
        shutil.copyfile(source, copy)
    (folder / bundle.RUNNER).write_bytes(_RUNNER.encode())
    cpp_example.add_sources(folder)
    add_readers(folder, models, pipeline)
    warnings = _add_rapidocr_settings(folder, models, pipeline)
    steady = {name: bundle.file_entry(path) for name, path in files_under(folder).items() if path.suffix != ".ort"}
    described = Manifest(tools=tool_versions(), models=list(models), chain=pipeline, files=steady)
    _write_json(folder / manifest.NAME, described)
    return described, warnings


def _add_rapidocr_settings(folder: Path, models: Sequence[Model], pipeline: Pipeline | None) -> list[str]:
    warnings = []
    for variant in dict.fromkeys(variant_of(model.file) for model in models if model.file.endswith(".onnx")):
        settings, unfit = rapidocr.rapidocr_settings([m for m in models if variant_of(m.file) == variant], pipeline)
        if settings:
            _write_json(folder / variant / rapidocr.NAME, settings)
        if unfit and pipeline:
            outcome = "leaves it out" if settings else "is not written"
            warnings.append(
                f"RapidOCR cannot feed {' and '.join(unfit)} as recorded, so {variant}/{rapidocr.NAME} {outcome}."
            )
    return warnings


def _write_json(path: Path, value: object) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
