"""Which precision an export is to have, and what that asks of the stages before quantization."""

import fnmatch
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir
from msgspec.structs import replace

from p2o_opt.data.samples import Sample
from p2o_opt.errors import InputError, nearest
from p2o_opt.graph.model import opset_of
from p2o_opt.optimize.schedule import active, switched
from p2o_opt.profiles.schema import DEFAULT_OPSET, Profile
from p2o_opt.quant.judge import Metric
from p2o_opt.quant.qat import is_quantized, rounds_activations, with_float_weights

Progress = Callable[[str, int, int], None]  # the stage, how much of it is done, and of how much
PRECISIONS = ("fp32", "fp16", "int8", "int8-dynamic", "int8-weights")
_REGRIDDING = (
    "merge_convs",
    "merge_gemms",
    "conv_at_low_resolution",
    "fold_rnn_projection",
)  # these move weights off their integers


@dataclass(frozen=True)
class Request:
    precision: str
    start: ir.Model  # the baseline, as the float passes should see it
    profile: Profile
    was_quantized: bool
    literal: bool  # the model's own quantization stays as it was converted
    samples: Sequence[Sample]
    thresholds: Mapping[str, float]
    metric: Metric | None
    progress: Progress

    def excludes(self, node: ir.Node) -> bool:
        names = node.op_type, node.outputs[0].name or ""
        patterns = self.profile.quantize.exclude
        return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in patterns for name in names)


def plan(
    baseline: ir.Model,
    from_paddle: bool,
    profile: Profile,
    precision: str | None,
    samples: Sequence[Sample],
    thresholds: Mapping[str, float],
    metric: Metric | None,
    progress: Progress | None,
) -> Request:
    """By default the precision is what the model has, or int8 if there are samples to calibrate on."""
    own = "int8" if rounds_activations(baseline) else "int8-weights" if is_quantized(baseline) else "fp32"
    precision = precision or ("int8" if samples else own)
    if precision not in PRECISIONS:
        raise InputError(f"There is no precision {precision!r}. {nearest(precision, PRECISIONS)}")
    if precision == "int8" and not samples and own != "int8":
        raise InputError("int8 needs samples: give --calib. Without any, use --precision int8-dynamic or int8-weights.")
    foreign = own == "int8" and not from_paddle  # its quantizer may have merged activations into the rounding
    if foreign and (precision != own or samples):
        raise InputError("This ONNX model is already quantized. To choose its precision, start from the float model.")
    if profile.opset is None and (active(profile) or precision != own):  # an ONNX file may be older than the default
        profile = replace(profile, opset=max(opset_of(baseline), DEFAULT_OPSET))
    stays_quantized = own != "fp32" and precision.startswith("int8")
    too_old = precision == "int8" and (profile.opset or opset_of(baseline)) < 13  # for a step for each channel
    literal = stays_quantized and precision == own and not samples and (foreign or too_old or not active(profile))
    start = baseline if literal else with_float_weights(baseline, keep_rounding=precision == "int8")
    profile = switched(profile, disable=_REGRIDDING if stays_quantized else ())
    return Request(precision, start, profile, own != "fp32", literal, samples, thresholds, metric, progress or _silent)


def _silent(stage: str, done: int, total: int) -> None:
    pass
