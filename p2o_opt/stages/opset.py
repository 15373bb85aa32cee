"""Moving an ONNX file to another opset, where ONNX's converter manages that and keeps the results."""

import contextlib

import onnx_ir as ir

from p2o_opt.errors import Unsupported, VerificationError
from p2o_opt.graph.load import at_opset
from p2o_opt.graph.model import opset_of
from p2o_opt.profiles.schema import MIN_OPSET, Profile
from p2o_opt.runtime.releases import INSTALLED, newest_opset
from p2o_opt.stages.baseline import Baseline, comparable
from p2o_opt.stages.precision import opset_for, own_precision


def in_runnable_opset(model: ir.Model) -> tuple[ir.Model, list[str]]:
    """The model, and warnings. ONNX's helpers write its newest opset by default, which onnxruntime may not have yet."""
    own, newest = opset_of(model), newest_opset(INSTALLED)
    if own > newest:
        with contextlib.suppress(Unsupported):  # a release that is newer than our table may still run it
            lowered = f"ONNX's converter lowered opset {own} to {newest}, the newest of onnxruntime {INSTALLED}."
            return at_opset(model, newest), [f"{lowered} That step is not verified."]
    return model, []


def in_profile_opset(model: ir.Model, baseline: Baseline, profile: Profile) -> tuple[ir.Model, list[str]]:
    """The model in the profile's opset, and warnings. With none set, an old file that is to change gets the default."""
    own, requantized = opset_of(model), profile.precision != own_precision(baseline.model)
    wanted = opset_for(profile, baseline)
    if wanted == own:
        return model, []
    reference = baseline.reference
    try:
        converted = at_opset(model, wanted)
        reference.check(comparable(converted))
        return converted, []
    except Unsupported as error:
        reason = str(error)
    except VerificationError as error:
        reason = f"ONNX's conversion from opset {own} to {wanted} changes it: {error}"
    if requantized and profile.precision in ("int8", "int8-dynamic") and own < 13:
        raise Unsupported(f"{reason}. Keep it in float32, or export it from its framework at opset 13 or newer.")
    if profile.opset is None:
        return model, [f"The model keeps opset {own}. {reason}."]
    cure = f"Pass --opset {own}" if own >= MIN_OPSET else "Use no --opset, and a profile that sets none, such as cpu"
    raise Unsupported(f"The model cannot have opset {wanted}. {reason}. {cure}.")
