"""`verify`: a model against its export, any two models against each other, or a bundle against its manifest."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from p2o_opt.data.generate import runnable
from p2o_opt.data.samples import Feed, find_samples, spread
from p2o_opt.deploy.bundle import is_bundle, verify_bundle
from p2o_opt.errors import InputError, VerificationError, nearest
from p2o_opt.evaluation.compare import TOLERANCE, Reference, difference
from p2o_opt.exporter.locate import ModelFiles, locate
from p2o_opt.files import StrPath, os_errors
from p2o_opt.graph.load import select_outputs
from p2o_opt.graph.model import all_nodes, named_values
from p2o_opt.graph.query import constant, operands
from p2o_opt.graph.signature import Shapes, port, set_input_shapes
from p2o_opt.profiles.quantize import Quantize
from p2o_opt.quant.judge import first_lasting, layer_errors, relative_error
from p2o_opt.runtime.in_paddle import has_paddle, run_in_paddle
from p2o_opt.runtime.providers import run_on
from p2o_opt.runtime.session import Session
from p2o_opt.stages.source import Source, load_source

_REFERENCES = ("auto", "paddle", "baseline")
_MOST_SAMPLES = 16
_ROUNDED_TOLERANCES = {"float16": 0.02, "int8": 2 * Quantize().error_budget}  # the budget is of logits, not outputs
Answers = list[list[np.ndarray]]  # for each feed, each output


class Verdict(Struct, frozen=True):
    reference: str
    data: str = "none"  # "given" or "generated"
    samples: int = 0
    measure: str = ""  # "peak": largest difference over largest value; "rms": relative root-mean-square error
    tolerance: float = 0.0
    errors: dict[str, float] = {}  # by output
    files: list[str] = []  # of a bundle
    warnings: list[str] = []
    version: int = 1


def verify(
    model: StrPath,
    other: StrPath | None = None,
    *,
    data: StrPath | None = None,
    input_shapes: Shapes | None = None,
    tolerance: float | None = None,
    reference: str = "auto",
    provider: str | None = None,
    provider_options: Mapping[str, str] | None = None,
) -> Verdict:
    """Raises VerificationError, naming the first tensor that departs, unless `other` computes what `model` does."""
    if reference not in _REFERENCES:
        raise InputError(f"There is no reference {reference!r}. {nearest(reference, _REFERENCES)}")
    if provider_options and not provider:
        raise InputError("--provider-option needs a --provider.")
    with os_errors():
        if other is None:
            if not is_bundle(Path(model)):
                raise InputError(f"{model} is not a bundle. To compare two models, name both.")
            if data or tolerance or input_shapes or provider:
                raise InputError(
                    "A bundle is checked against its manifest, with no options. Its runner runs the models."
                )
            return Verdict("the bundle's manifest", files=verify_bundle(Path(model)))
        with locate(Path(model)) as files, locate(Path(other)) as other_files:
            first, second = load_source(files), load_source(other_files)
            whole = _align(first.model, second.model)
            feeds = _feeds(first, second.model, data, input_shapes)
            name, wanted, notes = _reference(first, files, feeds, reference if whole else "baseline")
            if provider and not other_files.is_onnx:
                raise InputError(f"--provider runs an ONNX file, and {other} is none. Export it first.")
            if provider:
                got, said = run_on(other_files.program, provider, provider_options or {}, feeds)
            else:
                got, said = _run(Session(other_files.program if other_files.is_onnx else second.model), feeds), []
            widths = _rounded_to(first.model) | _rounded_to(second.model) | ({"float16"} if provider else set())
            rounded = bool(widths)
            limit = tolerance or max((_ROUNDED_TOLERANCES[width] for width in widths), default=TOLERANCE)
            errors = _errors(first.model, got, wanted, rounded)
            for output in (output for output, error in errors.items() if not error <= limit):
                notes += _excuse(first.model, second.model, feeds, output, errors[output], limit, rounded, name)
            if not whole:
                notes.append(
                    "The models' inputs or outputs differ in name or order; those of the second were compared."
                )
            measure, origin = "rms" if rounded else "peak", "given" if data else "generated"
            return Verdict(name, origin, len(feeds), measure, limit, errors, warnings=notes + said)


def _align(first: ir.Model, second: ir.Model) -> bool:
    """Cut the first model where the second was cut, and give its inputs the second's names. False if it was changed."""
    ours, theirs = ([value.name or "" for value in each.graph.outputs] for each in (first, second))
    cut = ours != theirs and set(theirs) <= set(named_values(first))
    if cut:
        select_outputs(first, theirs)
    inputs = [[port(value) for value in each.graph.inputs] for each in (first, second)]
    same_names = {each.name for each in inputs[0]} == {each.name for each in inputs[1]}
    kinds = [[(each.dtype, len(each.shape)) for each in ports] for ports in inputs]
    if len(first.graph.outputs) != len(theirs) or (not same_names and kinds[0] != kinds[1]):
        takes = [", ".join(map(str, ports)) for ports in inputs]
        raise InputError(
            f"One model takes ({takes[0]}) and returns {ours}; the other takes ({takes[1]}) and returns {theirs}. "
            "If an export changed these, compare with the same export under --profile none."
        )
    for old, new in () if same_names else zip(first.graph.inputs, second.graph.inputs, strict=True):
        old.name = new.name
    return same_names and not cut


def _feeds(first: Source, second: ir.Model, data: StrPath | None, shapes: Shapes | None) -> list[Feed]:
    set_input_shapes(second.graph.inputs, shapes or {})
    ports, steps = [port(value) for value in second.graph.inputs], first.config.preprocessing
    if data:
        return [sample() for sample in spread(find_samples(Path(data), ports, steps), _MOST_SAMPLES)]
    session = Session(first.model)
    try:
        return runnable(ports, lambda feed: session.run(feed, timeout=60), steps.size if steps else None)
    except VerificationError as error:
        raise InputError(f"The model takes no made-up input ({error}). Give --data or --input-shape.") from error


def _run(session: Session, feeds: Sequence[Feed]) -> Answers:
    return [list(session.run(feed).values()) for feed in feeds]


def _reference(source: Source, files: ModelFiles, feeds: Sequence[Feed], choice: str) -> tuple[str, Answers, list[str]]:
    """Its name, its answers, and any warning."""
    notes = []
    if choice == "paddle" and (files.is_onnx or not has_paddle()):
        raise InputError("--reference paddle needs a Paddle model, and Paddle installed (the `paddle` extra).")
    if choice != "baseline" and not files.is_onnx and has_paddle():
        try:
            return "Paddle", run_in_paddle(files.program, files.weights, feeds), []
        except VerificationError as error:
            if choice == "paddle":
                raise
            notes.append(f"{error}. The baseline conversion stands in for it.")
    name = f"{files.program.name} in onnxruntime" if files.is_onnx else "the baseline conversion"
    return name, _run(Session(source.model, literal=bool(_rounded_to(source.model))), feeds), notes


def _rounded_to(model: ir.Model) -> set[str]:
    """Which of the narrow types the model keeps weights or activations in."""
    weights = (array for node in all_nodes(model) for array in map(constant, operands(node)) if array is not None)
    found = {weight.dtype.name for weight in weights if weight.ndim > 1} & set(_ROUNDED_TOLERANCES)
    return found | {"int8" for node in all_nodes(model) if "QuantizeLinear" in node.op_type}


def _errors(model: ir.Model, got: Answers, wanted: Answers, rounded: bool) -> dict[str, float]:
    errors = {}
    for index, value in enumerate(model.graph.outputs):
        pairs = [(ours[index], theirs[index]) for ours, theirs in zip(got, wanted, strict=True)]
        gaps = [difference("", *pair) for pair in pairs]
        peak = max(1.0 if gap.mismatch else 0.0 if gap.within(0) else gap.relative for gap in gaps)
        errors[value.name or ""] = relative_error(pairs) if rounded else peak
    return errors


def _excuse(
    first: ir.Model,
    second: ir.Model,
    feeds: list[Feed],
    output: str,
    error: float,
    limit: float,
    rounded: bool,
    name: str,
) -> list[str]:
    """The warnings, if an output differs only through a tie or by being random. Otherwise raises."""
    head = f"The output {output!r} differs from {name} by {error:.3g}, over the tolerance of {limit:.3g}."
    if rounded:
        names = [each for each, value in named_values(first).items() if value.dtype == ir.DataType.FLOAT]
        departed = first_lasting(first, layer_errors(first, second, names, feeds[0]), limit)
        where = f" The first tensor to depart is {departed!r}." if departed else ""
        raise VerificationError(f"{head}{where} Rounded models need real inputs: give --data, or set --tolerance.")
    baseline, session = Reference(first, limit), Session(first)
    for feed in feeds:
        baseline.learn(session, feed)
    try:
        notes = [note for note in baseline.check(second, Session(second)).notes if repr(output) in note]
    except VerificationError as departure:
        raise VerificationError(f"The models differ: {departure}.") from departure
    if not notes:
        raise VerificationError(f"{head} It agrees with the baseline conversion, so the conversion itself departs.")
    return notes
