"""What a model is, and whether a target would take it, without writing anything."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx_ir as ir
from msgspec import Struct

from p2o_opt.data.preprocessing import Preprocessing
from p2o_opt.data.provenance import Provenance, stored_provenance
from p2o_opt.deploy import bundle
from p2o_opt.deploy.manifest import Model
from p2o_opt.errors import Error, Unsupported, UsageError, VerificationError
from p2o_opt.exporter.convert import unsupported
from p2o_opt.exporter.legacy import UNTRANSLATED
from p2o_opt.exporter.locate import locate
from p2o_opt.exporter.program import Program, Var, variables
from p2o_opt.exporter.read import read_program
from p2o_opt.files import StrPath, as_text, os_errors
from p2o_opt.graph.model import census, named_values
from p2o_opt.graph.signature import Port, port
from p2o_opt.inference.engines.native import format_of
from p2o_opt.profiles.schema import Profile
from p2o_opt.runtime.releases import oldest_release
from p2o_opt.targets.legalize import TargetRefusal, require_legal
from p2o_opt.workflow import export as workflow
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.diagnostics import Level, texts
from p2o_opt.workflow.idle_options import require_use
from p2o_opt.workflow.load import converted, needed_part, read_baseline
from p2o_opt.workflow.monitor import Monitor
from p2o_opt.workflow.options import ModelOptions, ProfileOptions, chosen_profile, takes

_NO_WEIGHTS = "The weights are missing, so synthetic ones stood in and nothing was run. `export` needs the real ones."


class Tensor(Struct, frozen=True):
    """A place to cut the model with `--outputs`."""

    port: Port
    operator: str  # the one that computes it


class Fit(Struct, frozen=True):
    """Whether the model would export with a profile. It is built as `export` builds it."""

    profile: str
    runs: bool
    problems: list[str] = []
    next_step: str = ""
    rewrites: dict[str, int] = {}  # those that the target needs
    approximations: list[str] = []


class Inspection(Struct, frozen=True):
    source: str
    format: str  # "pir", "legacy" or "onnx"
    inputs: list[Port]
    outputs: list[Port]
    operators: dict[str, int]  # the commonest first
    unsupported: dict[str, list[str]]  # operators with no conversion, each with its places
    refusal: str | None  # why the model does not convert
    quantized: bool
    tensors: list[Tensor] | None
    target: Fit | None
    version: int = 1
    warnings: list[str] = []
    remarks: list[str] = []
    task: str | None = None
    preprocessing: Preprocessing | None = None
    min_onnxruntime: str | None = None  # of an ONNX file
    profile: str | None = None  # that it was exported with
    provenance: Provenance | None = None


class BundleInspection(Struct, frozen=True, kw_only=True):
    source: str
    format: str = "bundle"
    models: list[Model]  # as the manifest has them, each with its provenance
    tools: dict[str, str]
    refusal: str | None  # what has changed in it
    version: int = 1
    warnings: list[str] = []


@takes(ModelOptions)
def inspect(
    model: StrPath, *, profile: StrPath | None = None, tensors: bool = False, **options: Any
) -> Inspection | BundleInspection:
    """Describe a bundle, or a model even if it does not convert. With a profile, say what its target would refuse."""
    given = ModelOptions(**options)
    if bundle.looks_like_bundle(Path(model)):
        if profile or tensors or given.given:
            raise UsageError("A bundle is inspected as it is. Leave out the options, or name a model in it.")
        return _of_bundle(Path(model))
    with os_errors(), locate(Path(model), given.weights_path) as files:
        settings = None if profile is None else chosen_profile(profile, ProfileOptions(), given.opset)
        given = replace(given, opset=settings.opset) if settings else given
        program, baseline, refusal = None, None, None
        if format_of(files.program) and (profile or tensors):
            raise UsageError(f"{model} is a finished file. Leave out --profile and --tensors, or inspect its source.")
        if files.is_onnx or format_of(files.program):
            baseline = read_baseline(str(model), files, given)
            if settings is None:
                require_use(given, [baseline])
        else:
            whole = read_program(files, synthetic_weights=True)
            program, _ = needed_part(whole, given)
            try:
                baseline = converted(str(model), files, whole, given)
            except Unsupported as error:
                refusal = str(error)

        in_onnx = census(baseline.model) if baseline and not baseline.native else {}
        operators = _census(program) if program else in_onnx
        inputs, outputs = _ends(program, baseline)
        entries = baseline.model.metadata_props if baseline else {}
        return Inspection(
            source=as_text(model),
            format=program.format if program else baseline.format if baseline else "onnx",
            inputs=inputs,
            outputs=outputs,
            operators=operators,
            unsupported=dict(unsupported(program)) if program else {},
            refusal=refusal,
            quantized=any("quantize" in kind.lower() or "QLinear" in kind for kind in operators | in_onnx),
            tensors=_tensors(program, baseline) if tensors else None,
            target=_fit(baseline, settings) if settings else None,
            warnings=[_NO_WEIGHTS] if program and not program.has_weights else [],
            remarks=texts(baseline.diagnostics, Level.REMARK) if baseline else [],
            task=baseline.task.name if baseline and baseline.task.known else None,
            preprocessing=baseline.config.preprocessing if baseline else None,
            min_onnxruntime=oldest_release(baseline.model)[0] if baseline and files.is_onnx else None,
            profile=entries.get("p2o_opt.profile"),
            provenance=stored_provenance(entries),
        )


def _of_bundle(path: Path) -> BundleInspection:
    refusal = None
    try:
        bundle.verify_bundle(path)
    except VerificationError as error:
        refusal = str(error)
    try:
        manifest = bundle.read_manifest(path)
    except (ValueError, RecursionError) as error:
        raise VerificationError(refusal) from error
    return BundleInspection(source=as_text(path), models=manifest.models, tools=manifest.tools, refusal=refusal)


def _census(program: Program) -> dict[str, int]:
    return dict(Counter(op.type.removeprefix(UNTRANSLATED) for op in program.main.walk()).most_common())


def _ends(program: Program | None, baseline: Baseline | None) -> tuple[list[Port], list[Port]]:
    """The inputs and outputs as converted, or else as the program declares them."""
    if baseline is not None:
        return list(map(port, baseline.model.graph.inputs)), list(map(port, baseline.model.graph.outputs))
    assert program is not None
    inputs = [_port(var.name, var) for var in program.main.inputs]
    return inputs, list(map(_port, program.output_names, program.main.outputs))


def _port(name: str, var: Var) -> Port:
    return Port(name, var.dtype or "unknown", list(var.shape or ()))


def _tensors(program: Program | None, baseline: Baseline | None) -> list[Tensor]:
    """Paddle's tensors, with the sizes that conversion found where it has them."""
    values: dict[str, ir.Value] = named_values(baseline.model) if baseline else {}
    if program is None:
        return [Tensor(port(value), node.op_type) for value in values.values() if (node := value.producer())]
    read = {var.name for op in program.main.ops for var in op.reads()} | {var.name for var in program.main.outputs}
    by_name = {
        var.name: Tensor(
            port(values[var.name]) if var.name in values else _port(var.name, var), op.type.removeprefix(UNTRANSLATED)
        )
        for op in program.main.ops
        for var in variables(op.outputs)
        if var.name in read and var.dtype and not var.is_array
    }
    return list(by_name.values())


def _fit(baseline: Baseline | None, profile: Profile) -> Fit:
    if baseline is None:
        return Fit(profile.name, False, ["The model does not convert"])
    try:
        with workflow.workbench(baseline, profile, Path("model.onnx"), Monitor()) as bench:
            candidate = workflow.build(bench, next(workflow.recipes(bench)))
        require_legal(candidate.model, profile.target, profile.name, baseline.image_size)
    except TargetRefusal as refusal:
        return Fit(profile.name, False, refusal.problems, refusal.next_step)
    except Error as error:
        return Fit(profile.name, False, [str(error)])
    return Fit(
        profile.name, True, rewrites=candidate.rewrites, approximations=texts(candidate.diagnostics, Level.INEXACT)
    )
