"""What a lower precision cost and gained."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from p2o_opt.data.samples import Feed, spread
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.evaluation.departure import paired
from p2o_opt.evaluation.difference import difference
from p2o_opt.graph.fp16_kernels import needs_fp16_cores
from p2o_opt.graph.layers import LAYER_OPS
from p2o_opt.graph.model import named_values, weight_bytes
from p2o_opt.optimize.schedule import shape_for_runtime
from p2o_opt.quant.placement import useful_range
from p2o_opt.quant.qat import without_rounding
from p2o_opt.report import Speed
from p2o_opt.stages.candidate import Candidate, Quantized
from p2o_opt.stages.clock import HERE, Clock, times_here
from p2o_opt.stages.judging import Criterion, or_made_up
from p2o_opt.tasks import Loss

_ERROR_SAMPLES = 24  # where the task judges, and the error is only reported
_TIMED_BELOW = 500_000_000  # bytes of weights


@dataclass(frozen=True)
class Measurement:
    error: float | None = None  # relative root-mean-square, or the caller's metric
    loss: Loss | None = None  # of the task, where that judges
    here: Speed | None = None
    on_target: Speed | None = None  # the same, unless the profile or a device tells more
    layer_errors: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def measured(candidate: Candidate, quantized: Quantized, clock: Clock) -> Measurement:
    """On samples that nothing was fitted to or chosen on. Raises if the model is over a loss that the user has set."""
    baseline, precision = candidate.baseline, candidate.profile.precision
    criterion, samples = Criterion(baseline, candidate.profile), or_made_up(baseline.dataset.test, baseline)
    if not samples:
        if precision == "int8":
            raise InputError("The model takes no made-up input, so its int8 form cannot be checked. Give --data.")
        return Measurement()
    for_error = spread(samples, _ERROR_SAMPLES) if criterion.by_task else samples
    error = criterion.error_judge(quantized.reference, for_error).loss(candidate.model).points
    if math.isinf(error):
        raise VerificationError(f"In {precision} the model gives NaN or infinity. Use --exclude on its layers.")
    loss = criterion.judge(quantized.reference, samples).loss(candidate.model) if criterion.by_task else None
    if loss and criterion.is_binding and loss.points > criterion.limit:
        raise VerificationError(
            f"In {precision} the model loses {loss.points:.2g} ± {loss.margin:.2g} points of {baseline.task.metric} on "
            f"{len(samples)} samples, over the --max-loss of {criterion.limit:g}. Allow more, give more samples, keep "
            "layers in float with --exclude, or use --precision fp32."
        )
    measurement = Measurement(error, loss)
    if weight_bytes(quantized.optimized) >= _TIMED_BELOW:
        return measurement
    feed = samples[0]()
    layers = [node.outputs[0].name or "" for node in quantized.reference.graph if node.op_type in LAYER_OPS]
    measurement = replace(measurement, layer_errors=tensor_errors(quantized.reference, candidate.model, layers, feed))
    return _timed(measurement, candidate, quantized, clock, feed)


def _timed(
    measurement: Measurement, candidate: Candidate, quantized: Quantized, clock: Clock, feed: Feed
) -> Measurement:
    fastest_float = without_rounding(quantized.optimized)
    shape_for_runtime(fastest_float, candidate.profile)
    models = [fastest_float, candidate.model]
    if quantized.sent_back:
        models.append(quantized.choices[0].model)
    here = None if needs_fp16_cores(candidate.model) else Speed("ms", HERE, *times_here(models, feed))
    measurement = replace(measurement, here=here, on_target=here)
    if clock.where == HERE:
        return measurement
    try:
        return replace(measurement, on_target=Speed(clock.unit, clock.where, *clock.times(models, feed)))
    except InputError as error:
        if clock.device:
            raise
        return replace(measurement, notes=[f"Timed on the CPU provider: {error}"])


def tensor_errors(reference: ir.Model, model: ir.Model, names: Sequence[str], feed: Feed) -> dict[str, float]:
    """The error of each named tensor that both models have, over the values that its readers can tell apart."""
    values, ours = named_values(reference), named_values(model)
    computed = [name for name in names if name in ours and ours[name].producer() and values[name].producer()]
    errors = {}
    for name, got, want in paired(reference, model, feed, [n for n in computed if ours[n].dtype == values[n].dtype]):
        span = useful_range(values[name])
        errors[name] = difference(got.clip(*span), want.clip(*span)).rms()
    return errors
