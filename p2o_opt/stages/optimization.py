"""The float stage: passes and the legalizer, held to the baseline's results."""

from dataclasses import replace

import onnx_ir as ir

from p2o_opt.errors import Unsupported, VerificationError
from p2o_opt.evaluation.tolerance import APPROXIMATED
from p2o_opt.optimize.schedule import active, optimize, switched
from p2o_opt.profiles.schema import Profile
from p2o_opt.quant.qat import with_float_weights
from p2o_opt.report import Verification
from p2o_opt.stages.baseline import Baseline, comparable
from p2o_opt.stages.candidate import Candidate
from p2o_opt.stages.monitor import Monitor
from p2o_opt.stages.opset import in_profile_opset
from p2o_opt.stages.precision import keeps_own_quantization
from p2o_opt.targets.legalize import approximate, legalize_exactly, target_warnings
from p2o_opt.targets.nms import with_plain_nms


def optimized(baseline: Baseline, profile: Profile, monitor: Monitor) -> Candidate:
    """If the result departs from the baseline, the error names the pass at fault."""
    monitor.progress("Optimizing")
    start, of_nms = with_plain_nms(baseline.model, profile.target)
    if not keeps_own_quantization(profile, baseline):
        start = with_float_weights(start, keep_rounding=profile.precision == "int8")
    start, notes = in_profile_opset(start, baseline, profile)
    try:
        candidate = _attempt(baseline, start, profile, monitor)
    except VerificationError as error:
        cure = _cure(baseline, start, profile)
        raise VerificationError(f"The optimized model fails verification: {error}. {cure}") from error
    notes += candidate.notes + target_warnings(candidate.model, profile.target)
    return replace(candidate, inexact=candidate.inexact + of_nms, notes=notes)


def _attempt(baseline: Baseline, start: ir.Model, profile: Profile, monitor: Monitor) -> Candidate:
    reference = baseline.reference
    model, passes = optimize(start, profile, for_runtime=profile.precision == "fp32", reached=monitor.reached)
    rewrites = legalize_exactly(model, profile.target)
    monitor.reached("legalized", model)
    agreement = reference.check(comparable(model))
    approximations = approximate(model, profile.target)
    if approximations:  # each is within its own error of its operator; this bounds what the model makes of that
        monitor.reached("approximated", model)
        agreement = reference.check(comparable(model), APPROXIMATED)
    largest = agreement.max_difference if reference.feeds else None
    verification = Verification("the baseline conversion", reference.origin, len(reference.feeds), largest)
    inexact = baseline.inexact + [each.note for each in approximations]
    notes = baseline.notes + reference.notes + agreement.notes
    return Candidate(baseline, profile, model, dict(passes), dict(rewrites), verification, inexact, notes)


def _cure(baseline: Baseline, start: ir.Model, profile: Profile) -> str:
    for name in active(profile):
        try:
            _attempt(baseline, start, switched(profile, disable=[name]), Monitor())
        except (VerificationError, Unsupported):
            continue
        return f"The pass {name} causes this: export with --disable {name}."
    return "No single pass causes this: export with --profile none."
