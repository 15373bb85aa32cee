"""What a model is, and whether a target would take it, without writing anything."""

from collections import Counter
from pathlib import Path

import onnx_ir as ir
from msgspec import Struct

from p2o_opt.data.config import read_config
from p2o_opt.errors import InputError, Unsupported
from p2o_opt.exporter.convert import convert, unsupported
from p2o_opt.exporter.cut import before_nms
from p2o_opt.exporter.legacy import UNTRANSLATED
from p2o_opt.exporter.locate import locate
from p2o_opt.exporter.program import Program, Var, variables
from p2o_opt.exporter.read import read_program
from p2o_opt.exporter.stored import with_real_weights
from p2o_opt.files import StrPath, os_errors
from p2o_opt.graph.load import at_opset
from p2o_opt.graph.model import census, named_values
from p2o_opt.graph.signature import Port, Shapes, port
from p2o_opt.optimize.schedule import optimize, switched
from p2o_opt.profiles import load_profile
from p2o_opt.profiles.schema import Profile
from p2o_opt.stages.source import Source, load_source
from p2o_opt.targets.legalize import legalize, next_step, offences, require_shapes


class Tensor(Struct, frozen=True):
    """A place to cut the model with `--outputs`."""

    port: Port
    operator: str  # the one that computes it


class Fit(Struct, frozen=True):
    """Whether the model would export with a profile. Nothing is run, so its values are not checked."""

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


def inspect(
    model: StrPath,
    *,
    profile: StrPath | None = None,
    input_shapes: Shapes | None = None,
    tensors: bool = False,
    cut_nms: bool = False,
    weights: StrPath | None = None,
) -> Inspection:
    """Describe `model`, even one that cannot be converted. With a profile, say what its target would refuse."""
    with os_errors(), locate(Path(model), Path(weights) if weights else None) as files:
        settings = None if profile is None else switched(load_profile(profile))
        program, source, refusal = None, None, None
        if files.is_onnx:
            source = load_source(files, shapes=input_shapes, cut_nms=cut_nms)
        else:
            program = with_real_weights(read_program(files))
            program = before_nms(program)[0] if cut_nms else program.pruned()
            try:
                baseline, notes = convert(program, settings.opset if settings else None, input_shapes)
                source = Source(program.format, baseline, read_config(files.program.parent), notes.inexact)
            except Unsupported as error:
                refusal = str(error)

        converted = census(source.model) if source else {}
        operators = _census(program) if program else converted
        inputs, outputs = _ends(program, source)
        return Inspection(
            source=str(model),
            format=program.format if program else "onnx",
            inputs=inputs,
            outputs=outputs,
            operators=operators,
            unsupported=dict(unsupported(program)) if program else {},
            refusal=refusal,
            quantized=any("quantize" in kind.lower() or "QLinear" in kind for kind in operators | converted),
            tensors=_tensors(program, source) if tensors else None,
            target=_fit(source, settings) if settings else None,
        )


def _census(program: Program) -> dict[str, int]:
    return dict(Counter(op.type.removeprefix(UNTRANSLATED) for op in program.main.walk()).most_common())


def _ends(program: Program | None, source: Source | None) -> tuple[list[Port], list[Port]]:
    """The inputs and outputs as converted, or else as the program declares them."""
    if source is not None:
        return list(map(port, source.model.graph.inputs)), list(map(port, source.model.graph.outputs))
    assert program is not None
    inputs = [_port(var.name, var) for var in program.main.inputs]
    return inputs, list(map(_port, program.output_names, program.main.outputs))


def _port(name: str, var: Var) -> Port:
    return Port(name, var.dtype or "unknown", list(var.shape or ()))


def _tensors(program: Program | None, source: Source | None) -> list[Tensor]:
    """Paddle's tensors, with the sizes that conversion found where it has them."""
    values: dict[str, ir.Value] = named_values(source.model) if source else {}
    if program is None:
        return [Tensor(port(value), node.op_type) for value in values.values() if (node := value.producer())]
    read = {var.name for op in program.main.ops for var in op.reads()} | {var.name for var in program.main.outputs}
    found = {
        var.name: Tensor(
            port(values[var.name]) if var.name in values else _port(var.name, var), op.type.removeprefix(UNTRANSLATED)
        )
        for op in program.main.ops
        for var in variables(op.outputs)
        if var.name in read and var.dtype and not var.is_array
    }
    return list(found.values())


def _fit(source: Source | None, profile: Profile) -> Fit:
    if source is None:
        return Fit(profile.name, False, ["The model does not convert"])
    steps = source.config.preprocessing
    try:
        require_shapes(source.model, profile, steps.size if steps else None)
        model, _ = optimize(at_opset(source.model, profile.opset) if profile.opset else source.model, profile)
    except (InputError, Unsupported) as error:
        return Fit(profile.name, False, [str(error)])
    rewrites, approximations = legalize(model, profile)
    problems = offences(model, profile.target)
    advice = next_step(model, profile.target) if problems else ""
    return Fit(profile.name, not problems, problems, advice, dict(rewrites), source.inexact + approximations)
