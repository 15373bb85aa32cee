"""The float stage: passes and the legalizer, held to the baseline's results."""

from dataclasses import replace

import onnx_ir as ir

from p2o_opt.errors import Unsupported, VerificationError
from p2o_opt.evaluation.tolerance import APPROXIMATED
from p2o_opt.optimize.schedule import SUMMARIES, optimize
from p2o_opt.quant.qat import with_float_weights
from p2o_opt.targets.legalize import approximate, legalize_exactly, target_warnings
from p2o_opt.targets.nms import with_plain_nms
from p2o_opt.workflow.baseline import Baseline, comparable
from p2o_opt.workflow.candidate import Candidate
from p2o_opt.workflow.diagnostics import Level
from p2o_opt.workflow.monitor import Monitor
from p2o_opt.workflow.opset import in_recipe_opset
from p2o_opt.workflow.recipe import Recipe
from p2o_opt.workflow.report import Verification

_NO_CULPRIT = "No single pass causes this: export with --profile none."


class _AtOtherSizes(VerificationError):
    """The model agrees on the samples, and fails on an edge case of size."""


def optimized(baseline: Baseline, recipe: Recipe, monitor: Monitor) -> Candidate:
    """If the result departs from the baseline, the error names the pass at fault.

    A pass that holds on the samples, but not at other sizes, is left out.
    """
    monitor.progress("Optimizing")
    start, of_nms = with_plain_nms(baseline.model, recipe.target)
    if not recipe.keeps_quantization:
        start = with_float_weights(start, keep_rounding=recipe.precision == "int8")
    start, notes = in_recipe_opset(start, baseline, recipe)
    try:
        candidate = _attempt(baseline, start, recipe, monitor)
    except VerificationError as error:
        culprit, cured = _without_culprit(baseline, start, recipe)
        if not (cured and isinstance(error, _AtOtherSizes)):
            cure = f"The pass {culprit} causes this: export with --disable {culprit}." if cured else _NO_CULPRIT
            raise VerificationError(f"The optimized model fails verification: {error}. {cure}") from error
        remark = Level.REMARK.of(f"The pass {culprit} was left out: {error}.")
        candidate = replace(cured, diagnostics=cured.diagnostics + remark)
    said = Level.INEXACT.of(*of_nms) + Level.WARNING.of(*notes, *target_warnings(candidate.model, recipe.target))
    return replace(candidate, diagnostics=candidate.diagnostics + said)


def _attempt(baseline: Baseline, start: ir.Model, recipe: Recipe, monitor: Monitor) -> Candidate:
    reference = baseline.reference
    model, passes = optimize(start, recipe.schedule, for_runtime=recipe.precision == "fp32", reached=monitor.reached)
    rewrites = legalize_exactly(model, recipe.target)
    monitor.reached("legalized", model)
    agreement = reference.check(comparable(model))
    try:
        if passes or rewrites:  # a toolchain that needs rewrites takes no empty tensor
            reference.check_other_sizes(comparable(model), empty=not rewrites)
    except VerificationError as error:
        raise _AtOtherSizes(str(error)) from error
    approximations = approximate(model, recipe.target)
    if approximations:  # each is within its own error of its operator; this bounds what the model makes of that
        monitor.reached("approximated", model)
        agreement = reference.check(comparable(model), APPROXIMATED)
    largest = agreement.max_difference if reference.feeds else None
    verification = Verification("the baseline conversion", reference.origin, len(reference.feeds), largest)
    said = Level.INEXACT.of(*(each.note for each in approximations)) + Level.WARNING.of(
        *reference.notes, *agreement.notes
    )
    return Candidate(recipe, model, dict(passes), dict(rewrites), verification, baseline.diagnostics + said)


def _without_culprit(baseline: Baseline, start: ir.Model, recipe: Recipe) -> tuple[str, Candidate | None]:
    for name in filter(recipe.schedule.names.__contains__, SUMMARIES):
        fewer = replace(recipe, schedule=recipe.schedule.switched(disable=[name]))
        try:
            return name, _attempt(baseline, start, fewer, Monitor())
        except (VerificationError, Unsupported):
            continue
    return "", None
