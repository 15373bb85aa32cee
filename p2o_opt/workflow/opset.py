"""Moving an ONNX file to another opset, where ONNX's converter manages that and keeps the results."""

import contextlib

import onnx_ir as ir

from p2o_opt.errors import Unsupported, VerificationError
from p2o_opt.graph.load import at_opset
from p2o_opt.graph.model import opset_of
from p2o_opt.profiles.schema import MIN_OPSET
from p2o_opt.runtime.releases import INSTALLED, newest_opset
from p2o_opt.workflow.baseline import Baseline, comparable
from p2o_opt.workflow.recipe import PER_CHANNEL_OPSET, Recipe, own_precision


def in_runnable_opset(model: ir.Model) -> tuple[ir.Model, list[str]]:
    """The model, and warnings. ONNX's helpers write its newest opset by default, which onnxruntime may not have yet."""
    own, newest = opset_of(model), newest_opset(INSTALLED)
    if own > newest:
        with contextlib.suppress(Unsupported):  # a release that is newer than our table may still run it
            lowered = f"ONNX's converter lowered opset {own} to {newest}, the newest of onnxruntime {INSTALLED}."
            return at_opset(model, newest), [f"{lowered} That step is not verified."]
    return model, []


def in_recipe_opset(model: ir.Model, baseline: Baseline, recipe: Recipe) -> tuple[ir.Model, list[str]]:
    """The model, and warnings."""
    own, wanted, requantized = opset_of(model), recipe.opset, recipe.precision != own_precision(baseline.model)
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
    if requantized and recipe.precision in ("int8", "int8-dynamic") and own < PER_CHANNEL_OPSET:
        raise Unsupported(f"{reason}. Keep it in float32, or export it from its framework at opset 13 or newer.")
    if not recipe.opset_is_fixed:
        return model, [f"The model keeps opset {own}. {reason}."]
    cure = f"Pass --opset {own}" if own >= MIN_OPSET else "Use no --opset, and a profile that sets none, such as cpu"
    raise Unsupported(f"The model cannot have opset {wanted}. {reason}. {cure}.")
