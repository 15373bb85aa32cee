"""`verify`: a model against its export, any two models against each other, or a bundle against its manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from p2o_opt.commands.loading import simulate_with
from p2o_opt.data.samples import Feed, subsample
from p2o_opt.data.synthetic import verification_feeds
from p2o_opt.deploy.bundle import is_bundle, verify_bundle
from p2o_opt.errors import InputError, UsageError, VerificationError, chosen
from p2o_opt.evaluation.departure import first_lasting
from p2o_opt.evaluation.difference import Difference, difference
from p2o_opt.evaluation.reference import Reference
from p2o_opt.evaluation.tolerance import FLOAT16, FLOAT32, INTEGER, Tolerance, by_tensor, tolerance_for
from p2o_opt.files import StrPath, os_errors
from p2o_opt.graph.load import select_outputs
from p2o_opt.graph.model import named_values
from p2o_opt.graph.plugins import plugins
from p2o_opt.graph.signature import Shapes, port, set_input_shapes
from p2o_opt.inference.engines import Engine
from p2o_opt.quant.layer_errors import tensor_errors
from p2o_opt.runtime.in_paddle import has_paddle, run_in_paddle
from p2o_opt.runtime.providers import run_on
from p2o_opt.runtime.session import Session
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.idle_options import require_use
from p2o_opt.workflow.load import has_photos, opened, with_samples
from p2o_opt.workflow.options import ModelOptions, takes

_REFERENCES = ("auto", "paddle", "baseline")
_MOST_SAMPLES = 16
_BASELINE = "the baseline conversion"
Runs = list[list[np.ndarray]]  # for each feed, each output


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


@takes(ModelOptions)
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
    toolchain: StrPath | None = None,
    **options: Any,
) -> Verdict:
    """Raises VerificationError, naming the first tensor that departs, unless `other` computes what `model` does."""
    given, reference = ModelOptions(**options), chosen(reference, _REFERENCES, "reference")
    if provider_options and not provider:
        raise InputError("--provider-option needs a --provider.")
    if other is None:
        return _verify_bundle(Path(model), any((data, tolerance, input_shapes, provider, toolchain, *options.values())))
    with (
        os_errors(),
        opened(model, given, for_photos=has_photos(data)) as first,
        opened(other, ModelOptions()) as second,
    ):
        if first.native:
            raise InputError(f"{first.source} is a finished file, and no reference. Name its source first.")
        require_use(given, [first], has_photos(data))
        simulate_with(toolchain, [second])
        first, second = replace(first, model=first.model.clone()), replace(second, model=second.model.clone())
        aligned = _align(first.model, second.model)
        set_input_shapes(second.model.graph.inputs, input_shapes or {})
        if first.config.preprocessing and (given.sets_preprocessing or not second.config.preprocessing):
            second = replace(second, config=first.config)
        feeds = _feeds(first, second, data)
        paddle_can = aligned and not given.edits_graph
        if reference == "paddle" and not paddle_can:
            raise UsageError(
                "--reference paddle needs the model's inputs and outputs as Paddle has them. Leave it out."
            )
        name, wanted, notes = _reference_answers(first, feeds, reference if paddle_can else "baseline")
        got, provider_notes = _answers(second, feeds, provider, provider_options or {})

        allowed = tolerance_for(first.model, second.model)
        allowed = FLOAT16 if (provider or second.native) and allowed == FLOAT32 else allowed
        allowed = INTEGER if second.native and second.native.about.precision == "int8" else allowed
        allowed = replace(allowed, limit=tolerance or allowed.limit)
        errors, tolerances = {}, by_tensor(allowed, first.model)
        for index, output in enumerate(value.name or "" for value in first.model.graph.outputs):
            gap = sum((difference(a[index], b[index]) for a, b in zip(got, wanted, strict=True)), Difference())
            errors[output] = tolerances[output].error(gap)
            if not tolerances[output].allows(gap):
                finding = f"The output {output!r} differs from {name} by {errors[output]:.3g}"
                notes += _explain(first.model, second.model, feeds, bool(data), output, allowed, finding)
    if not aligned:
        notes.append("The models' inputs or outputs differ in name or order; those of the second were compared.")
    origin = "given" if data else "generated"
    return Verdict(name, origin, len(feeds), allowed.measure, allowed.limit, errors, warnings=notes + provider_notes)


def _verify_bundle(path: Path, has_options: bool) -> Verdict:
    with os_errors():
        if not is_bundle(path):
            raise InputError(f"{path} is not a bundle. To compare two models, name both.")
        if has_options:
            raise InputError("A bundle is checked against its manifest, with no options. Its runner runs the models.")
        return Verdict("the bundle's manifest", files=verify_bundle(path))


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
            "If an export changed these, give `verify` the same options, such as --freeze or --cut-nms."
        )
    if not same_names:
        for old, new in zip(first.graph.inputs, second.graph.inputs, strict=True):
            old.name = new.name
    return same_names and not cut


def _feeds(first: Baseline, second: Baseline, data: StrPath | None) -> list[Feed]:
    """Images are prepared as the second model's export recorded."""
    if data:
        return [sample() for sample in subsample(with_samples(second, None, data).dataset.data, _MOST_SAMPLES)]
    session = Session(first.model)
    try:
        return verification_feeds(second.model, lambda feed: session.run(feed, timeout=60), second.image_size)
    except VerificationError as error:
        raise InputError(f"The model takes no synthetic input ({error}). Give --data or --input-shape.") from error


def _run(session: Engine, feeds: Sequence[Feed]) -> Runs:
    return [list(session.run(feed).values()) for feed in feeds]


def _answers(
    loaded: Baseline, feeds: Sequence[Feed], provider: str | None, options: Mapping[str, str]
) -> tuple[Runs, list[str]]:
    """An ONNX file is run as it is on disk."""
    if loaded.native and not provider:
        return _run(loaded.engine(), feeds), []
    if not provider:
        return _run(Session(loaded.files.program if loaded.files.is_onnx else loaded.model), feeds), []
    if not loaded.files.is_onnx:
        raise InputError(f"--provider runs an ONNX file, and {loaded.source} is none. Export it first.")
    return run_on(loaded.files.program, provider, options, feeds)


def _reference_answers(loaded: Baseline, feeds: Sequence[Feed], choice: str) -> tuple[str, Runs, list[str]]:
    """Its name, its answers, and any warning."""
    files, notes = loaded.files, []
    if choice == "paddle" and (files.is_onnx or not has_paddle()):
        raise InputError("--reference paddle needs a Paddle model, and Paddle installed (the `paddle` extra).")
    if choice != "baseline" and not files.is_onnx and has_paddle():
        try:
            return "Paddle", run_in_paddle(files.program, files.weights, feeds), []
        except VerificationError as error:
            if choice == "paddle":
                raise
            notes.append(f"{error}. The baseline conversion stands in for it.")
    name = f"{files.program.name} in onnxruntime" if files.is_onnx else _BASELINE
    return name, _run(Session(loaded.model, literal=tolerance_for(loaded.model) != FLOAT32), feeds), notes


def _explain(
    first: ir.Model, second: ir.Model, feeds: list[Feed], real: bool, output: str, allowed: Tolerance, finding: str
) -> list[str]:
    """Raises, saying where the models part. If the output differs only by a tie or by chance, returns warnings."""
    finding = f"{finding}, over the tolerance of {allowed.limit:.3g}."
    if allowed.measure == "rms":
        floats = [name for name, value in named_values(first).items() if value.dtype == ir.DataType.FLOAT]
        inner = {} if plugins(second) else tensor_errors(first, second, floats, feeds[0])
        departed = first_lasting(first, inner, allowed.limit)
        where = f" The first tensor to depart is {departed!r}." if departed else ""
        advice = "Score it on its task with `evaluate`" if real else "Rounded models need real inputs: give --data"
        raise VerificationError(f"{finding}{where} {advice}, or set --tolerance.")
    reference, session = Reference(first, real), Session(first)
    for feed in feeds:
        reference.learn(session, feed)
    try:
        notes = [note for note in reference.check(second, allowed).notes if repr(output) in note]
    except VerificationError as departure:
        raise VerificationError(f"The models differ: {departure}.") from departure
    if not notes:
        raise VerificationError(f"{finding} It agrees with {_BASELINE}, so the conversion itself departs.")
    return notes
