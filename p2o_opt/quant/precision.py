"""From an optimized float model to the precision asked for, with an account of what that cost and gained."""

import fnmatch
import functools
from collections.abc import Sequence

import onnx_ir as ir

from p2o_opt.data.samples import Feed, Sample, spread
from p2o_opt.errors import InputError, Unsupported, VerificationError, nearest
from p2o_opt.graph.layers import LAYER_OPS, layer
from p2o_opt.graph.model import all_nodes, opset_of, serialized_bytes, weight_bytes
from p2o_opt.optimize.schedule import tune
from p2o_opt.profiles.schema import NEWEST_QDQ_OPSET
from p2o_opt.quant.half import to_half
from p2o_opt.quant.judge import Judge, layer_errors, smooth_results
from p2o_opt.quant.qat import rounds_activations, without_rounding
from p2o_opt.quant.request import Request
from p2o_opt.quant.search import Candidate, within
from p2o_opt.quant.static import StaticQuantizer
from p2o_opt.quant.weight_only import pack_weights, quantize_dynamically
from p2o_opt.report import Layer, Quantization
from p2o_opt.runtime.latency import median_ms
from p2o_opt.runtime.session import Session

_HELD_OUT = 24  # at most, and at most a quarter of the samples
_SILENCE = 1.0  # the least energy that an output counts as having on made-up inputs, in which a detector finds nothing
_TIMED_BELOW = 500_000_000  # bytes of weights


def lower_precision(
    model: ir.Model, request: Request, feeds: Sequence[Feed]
) -> tuple[ir.Model, Quantization | None, list[str]]:
    """The model in the requested precision, the account of it, and warnings. `feeds` stand in for missing samples."""
    if request.precision == "fp32" or request.literal:
        return model, None, []
    float_bytes, fastest_float = serialized_bytes(model), None
    if weight_bytes(model) < _TIMED_BELOW:
        fastest_float = without_rounding(model)
        tune(fastest_float, request.profile)
    warnings = _check(model, request)
    held_out = spread(request.samples[1::4], _HELD_OUT)
    calibration = [sample for sample in request.samples if sample not in held_out]
    judged = held_out or [Sample("that verification used", feed.copy) for feed in feeds]
    if request.precision == "int8":
        method = "trained" if rounds_activations(model) else "static"
        model, best = _static(model, request, calibration, judged)
    else:
        method = request.precision.removeprefix("int8-")
        best = _without_calibration(model, request, calibration or judged, judged, warnings)
    if best.error == float("inf"):
        raise VerificationError(f"In {request.precision} the model gives NaN or infinity. Use --exclude on its layers.")

    times: Sequence[float | None] = (None, None)
    errors = {}
    if judged and fastest_float:
        main = [node.outputs[0].name or "" for node in model.graph if node.op_type in LAYER_OPS]
        errors = layer_errors(model, best.model, main, judged[0]())
        times = median_ms([Session(each, timed=True, threads=1) for each in (fastest_float, best.model)], judged[0]())
    layers = {node.outputs[0].name or "": node.op_type for node in all_nodes(model) if layer(node)}
    rows = [
        Layer(k, op, request.precision if k in best.layers else "fp32", errors.get(k, 0)) for k, op in layers.items()
    ]
    account = Quantization(
        method=method,
        calibration_samples=len(calibration),
        held_out_samples=len(held_out),
        error=best.error if judged else None,
        error_budget=request.profile.quantize.error_budget,
        float_bytes=float_bytes,
        float_ms=times[0],
        quantized_ms=times[1],
        layers=sorted(rows, key=lambda row: -row.error),
    )
    return best.model, account, warnings + _warnings(account, request, bool(best.layers))


def _static(
    model: ir.Model, request: Request, samples: list[Sample], judged: list[Sample]
) -> tuple[ir.Model, Candidate]:
    """The float model as prepared for integer kernels, and its int8 form."""
    if not judged:
        raise InputError("The model takes no made-up input, so its int8 form cannot be checked. Give --data.")
    settings = request.profile.quantize
    quantizer = StaticQuantizer(model, settings, samples, request.thresholds, request.excludes, request.progress)
    names = smooth_results(without_rounding(quantizer.reference), logits=not quantizer.trained)
    judge = Judge(quantizer.reference, names, judged, request.metric, floor=0 if request.samples else _SILENCE)
    return quantizer.reference, within(quantizer, settings.error_budget, judge)


def _without_calibration(
    model: ir.Model, request: Request, samples: list[Sample], judged: list[Sample], warnings: list[str]
) -> Candidate:
    def chosen(node: ir.Node) -> bool:
        return not request.excludes(node)

    result, precision = model.clone(), request.precision
    if precision == "fp16":
        names, loud = to_half(
            result, samples, request.excludes, functools.partial(request.progress, "Measuring ranges")
        )
        if loud:
            warnings.append(f"{len(loud)} nodes stay float32, as they could overflow; the first is {loud[0]!r}.")
    else:
        names = quantize_dynamically(result, chosen, request.profile.quantize) if precision == "int8-dynamic" else []
        names += pack_weights(result, chosen, exactly=request.was_quantized and precision == "int8-weights")
    error = (
        Judge(model, smooth_results(model, logits=precision != "fp16"), judged, request.metric).error(result)
        if judged
        else 0
    )
    return Candidate(result, names, error)


def _check(model: ir.Model, request: Request) -> list[str]:
    """Raises if the opset is too low. Returns a warning for each exclusion that excludes nothing."""
    settings, precision = request.profile.quantize, request.precision
    needed = {"int8": 21 if settings.activations == "uint16" else 13, "int8-dynamic": 11}.get(precision, 0)
    if opset_of(model) < needed:
        raise Unsupported(f"{precision} needs opset {needed} with this profile. Pass --opset {needed} or higher.")
    if precision in ("int8", "int8-dynamic") and opset_of(model) > NEWEST_QDQ_OPSET:
        raise Unsupported(f"onnxruntime quantizes up to opset {NEWEST_QDQ_OPSET}. Pass a lower --opset.")
    names = sorted({name for node in all_nodes(model) for name in (node.op_type, node.outputs[0].name or "")})
    idle = [pattern for pattern in settings.exclude if pattern not in names and not fnmatch.filter(names, pattern)]
    return [f"No layer matches the exclusion {pattern!r}. {nearest(pattern, names)}" for pattern in idle]


def _warnings(account: Quantization, request: Request, changed: bool) -> list[str]:
    found, precision = [], request.precision
    if not changed:
        found.append(f"No layer of this model gains from {precision}, so all compute in float.")
    if account.error is not None and account.error > (account.error_budget or 0):
        found.append(
            f"{precision} LOSES ACCURACY: its error is {account.error:.3g}, over the budget of "
            f"{account.error_budget:.3g}. Check it on your task, or keep layers in float with --exclude."
        )
    if account.method == "static" and len(request.samples) < 8:
        found.append(f"Only {len(request.samples)} samples: the ranges and the error are rough. Give 20 or more.")
    if account.method == "trained" and not request.samples and any(row.precision == "fp32" for row in account.layers):
        found.append(
            "Training left no range for some results, so their layers may stay in float. --calib gives them one."
        )
    speeds_up = account.method in ("static", "trained", "dynamic") and request.profile.quantize.coverage == "fast"
    if speeds_up and account.float_ms and account.quantized_ms and account.quantized_ms > account.float_ms:
        found.append(
            f"{precision} IS SLOWER than float on this machine: {account.quantized_ms:.3g} ms against "
            f"{account.float_ms:.3g} ms. Measure both on the target with `p2o-opt bench`."
        )
    return found
