"""Which precision a build is to have, and what that asks of the stages before quantization."""

import onnx_ir as ir
from msgspec.structs import replace

from p2o_opt.errors import InputError, Unsupported
from p2o_opt.graph.model import opset_of
from p2o_opt.graph.plugins import plugins
from p2o_opt.graph.query import place
from p2o_opt.optimize.schedule import active, switched
from p2o_opt.profiles.schema import DEFAULT_OPSET, Profile
from p2o_opt.quant.qat import is_quantized, rounds_activations
from p2o_opt.runtime.releases import newest_opset
from p2o_opt.stages.baseline import Baseline

# These passes move trained weights off their integers.
_MIX_WEIGHTS = ("merge_convs", "merge_gemms", "conv_at_low_resolution", "fold_rnn_projection")
_PER_CHANNEL_OPSET = 13


def own_precision(model: ir.Model) -> str:
    if rounds_activations(model):
        return "int8"
    return "int8-weights" if is_quantized(model) else "fp32"


def settled(profile: Profile, baseline: Baseline) -> Profile:
    """The profile with a precision: by default int8 if there are samples to calibrate on, and else the model's own."""
    own, calibrated = own_precision(baseline.model), bool(baseline.dataset.calib)
    precision = profile.precision or ("int8" if calibrated and profile.target.takes_quantized else own)
    if precision == "int8" and own != "int8" and not calibrated:
        raise InputError("int8 needs samples: give --calib. Without any, use --precision int8-dynamic or int8-weights.")
    if _is_foreign(baseline) and (precision != own or calibrated):
        raise InputError("This ONNX model is already quantized. To choose its precision, start from the float model.")
    if precision != own and (unknown := plugins(baseline.model)):
        raise Unsupported(
            f"{precision} is checked by running the model, and onnxruntime cannot run {place(unknown[0])}. "
            "Keep the model's precision, or cut it before that node with --outputs."
        )
    if own != "fp32" and precision.startswith("int8"):
        profile = switched(profile, disable=_MIX_WEIGHTS)
    if own == "int8" and profile.quantize.trained_for_any_cpu:
        profile = replace(profile, quantize=replace(profile.quantize, activations="uint8", weight_bits=7))
    return replace(profile, precision=precision)


def opset_for(profile: Profile, baseline: Baseline) -> int:
    """An ONNX file that is older than the default is raised to it, unless nothing else is to change.

    One that is too new for the profile's onnxruntime is lowered.
    """
    if profile.opset:
        return profile.opset
    changes = active(profile) or profile.precision != own_precision(baseline.model)
    opset = max(opset_of(baseline.model), DEFAULT_OPSET if changes else 0)
    return min(opset, newest_opset(profile.onnxruntime)) if profile.onnxruntime else opset


def keeps_own_quantization(profile: Profile, baseline: Baseline) -> bool:
    """Whether a quantized model's Q and DQ nodes stay as they were converted."""
    own = own_precision(baseline.model)
    if own == "fp32" or profile.precision != own or baseline.dataset.calib:
        return False
    too_old = own == "int8" and opset_for(profile, baseline) < _PER_CHANNEL_OPSET
    return _is_foreign(baseline) or too_old or not active(profile)


def _is_foreign(baseline: Baseline) -> bool:
    """Quantized by another tool, which may have merged activations into the rounding."""
    return baseline.format == "onnx" and rounds_activations(baseline.model)
