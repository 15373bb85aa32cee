"""From a profile and a model to what one build does. All is settled before the build starts."""

import glob
from collections.abc import Iterable
from dataclasses import dataclass, replace

import msgspec
import onnx_ir as ir

from p2o_opt.errors import InputError, Unsupported
from p2o_opt.graph.model import opset_of
from p2o_opt.graph.plugins import plugins
from p2o_opt.graph.query import place
from p2o_opt.optimize.schedule import SUMMARIES, Schedule, switched
from p2o_opt.profiles.cores import Cores
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.profiles.schema import DEFAULT_OPSET, EngineName, Precision, Profile
from p2o_opt.profiles.target import Target
from p2o_opt.quant.qat import is_quantized, rounds_activations
from p2o_opt.runtime.releases import newest_opset
from p2o_opt.workflow.baseline import Baseline

# These passes move trained weights off their integers.
_MIX_WEIGHTS = ("merge_convs", "merge_gemms", "conv_at_low_resolution", "fold_rnn_projection")
PER_CHANNEL_OPSET = 13
_PRECISIONS = {
    "mnn": ("fp16", "fp32"),
    "ncnn": ("fp16", "fp32"),
    "openvino": ("int8", "fp16", "fp32"),
    "rknn": ("int8", "fp16"),
}


@dataclass(frozen=True)
class Recipe:
    precision: Precision
    opset: int
    opset_is_fixed: bool  # by the user or the profile
    schedule: Schedule
    quantize: QuantConfig
    target: Target
    cores: Cores
    engine: EngineName
    onnxruntime: str | None  # the release that must load it
    keeps_quantization: bool  # a quantized model's Q and DQ nodes stay as they were converted

    def with_settings(self, **changes: object) -> "Recipe":
        return replace(self, quantize=msgspec.structs.replace(self.quantize, **changes))

    def with_float_layers(self, names: Iterable[str]) -> "Recipe":
        """The profile's own rules come later, and so win."""
        return self.with_settings(layers={glob.escape(name): "float" for name in names} | self.quantize.layers)


def own_precision(model: ir.Model) -> Precision:
    if rounds_activations(model):
        return "int8"
    return "int8-weights" if is_quantized(model) else "fp32"


def is_foreign(baseline: Baseline) -> bool:
    """Quantized by another tool, which may have merged activations into the rounding."""
    return baseline.format == "onnx" and rounds_activations(baseline.model)


def recipe_for(baseline: Baseline, profile: Profile, precision: Precision) -> Recipe:
    own, calibrated = own_precision(baseline.model), bool(baseline.dataset.calib)
    if profile.engine == "rknn" and precision == "fp32" != profile.precision:  # its float is float16
        precision = "fp16"
    if precision not in (offered := _PRECISIONS.get(profile.engine, (precision,))):
        raise Unsupported(
            f"A file for {profile.engine} cannot be {precision}. Give --precision {' or '.join(offered)}."
        )
    if precision == "int8" and own != "int8" and not calibrated:
        raise InputError("int8 needs samples: give --calib. Without any, use --precision int8-dynamic or int8-weights.")
    if is_foreign(baseline) and (precision != own or calibrated):
        raise InputError("This ONNX model is already quantized. To choose its precision, start from the float model.")
    if precision != own and (unknown := plugins(baseline.model)):
        raise Unsupported(
            f"{precision} is checked by running the model, and onnxruntime cannot run {place(unknown[0])}. "
            "Keep the model's precision, or cut it before that node with --outputs."
        )
    schedule, quantize = Schedule.of(profile), profile.quantize
    if own != "fp32" and precision.startswith("int8"):
        schedule = schedule.switched(disable=_MIX_WEIGHTS)
    if own == "int8" and quantize.trained_for_any_cpu:
        quantize = msgspec.structs.replace(quantize, activations="uint8", weight_bits=7)
    opset = max(opset_of(baseline.model), DEFAULT_OPSET if schedule.names or precision != own else 0)
    opset = profile.opset or (min(opset, newest_opset(profile.onnxruntime)) if profile.onnxruntime else opset)
    as_it_is = is_foreign(baseline) or not schedule.names or (own == "int8" and opset < PER_CHANNEL_OPSET)
    keeps = precision == own != "fp32" and as_it_is and not calibrated
    is_fixed = bool(profile.opset)
    hardware = profile.target, profile.cores, profile.engine, profile.onnxruntime
    return Recipe(precision, opset, is_fixed, schedule, quantize, *hardware, keeps)


def as_profile(profile: Profile, recipe: Recipe, fallback: Iterable[str]) -> Profile:
    """One that builds the same model with no timing and no search: it has a rule for every layer."""
    profile = switched(profile, sorted(recipe.schedule.names), sorted(SUMMARIES.keys() - recipe.schedule.names))
    if recipe.precision == "int8":
        in_float = {glob.escape(name): "float" for name in fallback}
        recipe = recipe.with_settings(layers={"*": "int8", **recipe.quantize.layers, **in_float})
    passes = {name: True for name, is_on in profile.passes.items() if is_on}
    return msgspec.structs.replace(profile, precision=recipe.precision, passes=passes, quantize=recipe.quantize)
