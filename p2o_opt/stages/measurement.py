"""What a lower precision cost and gained."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from p2o_opt.data.samples import Feed, Sample
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.evaluation.decisions import smooth_results
from p2o_opt.evaluation.departure import paired
from p2o_opt.evaluation.difference import difference
from p2o_opt.evaluation.judge import ErrorJudge, Judge, MetricJudge
from p2o_opt.graph.layers import LAYER_OPS
from p2o_opt.graph.model import named_values, weight_bytes
from p2o_opt.optimize.schedule import shape_for_runtime
from p2o_opt.quant.placement import useful_range
from p2o_opt.quant.qat import without_rounding
from p2o_opt.runtime.latency import median_ms
from p2o_opt.runtime.session import Session
from p2o_opt.stages.baseline import Baseline
from p2o_opt.stages.candidate import Candidate, Quantized

_SILENCE = 1.0  # the least energy that an output counts as having on made-up inputs, in which a detector finds nothing
_TIMED_BELOW = 500_000_000  # bytes of weights


@dataclass(frozen=True)
class Measurement:
    error: float | None = None  # relative root-mean-square, or the caller's metric
    float_ms: float | None = None  # on one thread of this machine
    ms: float | None = None
    layer_errors: dict[str, float] = field(default_factory=dict)


def measured(candidate: Candidate, quantized: Quantized) -> Measurement:
    baseline, precision = candidate.baseline, candidate.profile.precision
    samples = judged_samples(baseline)
    if not samples:
        if precision == "int8":
            raise InputError("The model takes no made-up input, so its int8 form cannot be checked. Give --data.")
        return Measurement()
    error = judge_for(baseline, quantized.reference, quantized.method, samples).error(candidate.model)
    if math.isinf(error):
        raise VerificationError(f"In {precision} the model gives NaN or infinity. Use --exclude on its layers.")
    if weight_bytes(quantized.optimized) >= _TIMED_BELOW:
        return Measurement(error)
    feed, fastest_float = samples[0](), without_rounding(quantized.optimized)
    shape_for_runtime(fastest_float, candidate.profile)
    float_ms, ms = median_ms([Session(each, timed=True, threads=1) for each in (fastest_float, candidate.model)], feed)
    layers = [node.outputs[0].name or "" for node in quantized.reference.graph if node.op_type in LAYER_OPS]
    return Measurement(error, float_ms, ms, tensor_errors(quantized.reference, candidate.model, layers, feed))


def judged_samples(baseline: Baseline) -> Sequence[Sample]:
    """The held-out samples or, with none, the inputs that verification used."""
    return baseline.dataset.held_out or [Sample("that verification used", x.copy) for x in baseline.reference.feeds]


def judge_for(baseline: Baseline, reference: ir.Model, method: str, samples: Sequence[Sample]) -> Judge:
    if baseline.metric:
        return MetricJudge(reference, samples, baseline.metric)
    names = smooth_results(without_rounding(reference), logits=method not in ("trained", "fp16"))
    is_noise = method == "trained" and not baseline.dataset.calib
    return ErrorJudge(reference, samples, names, _SILENCE if is_noise else 0)


def tensor_errors(reference: ir.Model, model: ir.Model, names: Sequence[str], feed: Feed) -> dict[str, float]:
    """The error of each named tensor that both models have, over the values that its readers can tell apart."""
    values, ours = named_values(reference), named_values(model)
    shared = [
        name for name in names if name in ours and ours[name].producer() and ours[name].dtype == values[name].dtype
    ]
    errors = {}
    for name, got, want in paired(reference, model, feed, shared):
        span = useful_range(values[name])
        errors[name] = difference(got.clip(*span), want.clip(*span)).rms()
    return errors
