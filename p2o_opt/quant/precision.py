"""From an optimized float model to the precision asked for, with an account of what that cost and gained."""

import fnmatch
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from p2o_opt.data.samples import Feed, Sample, spread
from p2o_opt.errors import InputError, Unsupported, VerificationError, nearest
from p2o_opt.graph.layers import LAYER_OPS
from p2o_opt.graph.model import all_nodes, opset_of, serialized_bytes, weight_bytes
from p2o_opt.profiles.schema import Quantize
from p2o_opt.quant.compact import pack_weights, quantize_dynamically
from p2o_opt.quant.equalize import equalize
from p2o_opt.quant.half import to_half
from p2o_opt.quant.judge import Judge, Metric, layer_errors, smooth_results
from p2o_opt.quant.static import Progress, StaticQuantizer
from p2o_opt.quant.trained import is_quantized, rounds_activations, without_rounding
from p2o_opt.report import Layer, Quantization
from p2o_opt.runtime.latency import median_ms
from p2o_opt.runtime.session import Session

PRECISIONS = ("fp32", "fp16", "int8", "int8-dynamic", "int8-weights")
_HELD_OUT = 24  # at most, and at most a quarter of the samples
_TRAINED_SLACK = 2  # a trained model may move by this many times its own quantization's error
_TIMED_BELOW = 500_000_000  # bytes of weights


def resolve(precision: str | None, model: ir.Model, calibrated: bool) -> str:
    """The precision to write: by default what the model has, or int8 if there is calibration data."""
    own = "int8" if rounds_activations(model) else "int8-weights" if is_quantized(model) else "fp32"
    if precision is None:
        return "int8" if calibrated else own
    if precision not in PRECISIONS:
        raise InputError(f"There is no precision {precision!r}. {nearest(precision, PRECISIONS)}")
    if precision == "int8" and not calibrated and own != "int8":
        raise InputError("int8 needs samples: give --calib. Without any, use --precision int8-dynamic or int8-weights.")
    return precision


@dataclass
class Request:
    precision: str
    settings: Quantize
    samples: Sequence[Sample]  # from --calib
    feeds: Sequence[Feed]  # those that verification used
    was_quantized: bool
    thresholds: Mapping[str, float]
    metric: Metric | None
    progress: Progress
    warnings: list[str] = field(default_factory=list)

    def excludes(self, node: ir.Node) -> bool:
        names = node.op_type, node.outputs[0].name or ""
        return any(name == pattern or fnmatch.fnmatchcase(name, pattern) for pattern in self.settings.exclude for name in names)


def lower_precision(model: ir.Model, fastest_float: ir.Model, request: Request) -> tuple[ir.Model, Quantization]:
    _check(model, request)
    model, settings, samples = model.clone(), request.settings, request.samples
    held_out = spread(samples[1::4], _HELD_OUT)
    calibration = [sample for sample in samples if sample not in held_out]
    judged = held_out or [Sample("that verification used", feed.copy) for feed in request.feeds]
    trained = request.precision == "int8" and rounds_activations(model)
    if request.precision == "int8" and not trained:
        equalize(model, spread(calibration, 64), functools.partial(request.progress, "Equalizing"))
    unrounded = without_rounding(model)
    judge = Judge(model, smooth_results(unrounded), judged, request.metric) if judged else None
    budget = settings.error_budget
    if request.precision == "int8":
        if judge is None:
            raise InputError("The model takes no made-up input, so its int8 form cannot be checked. Give --data.")
        budget = max(budget, _TRAINED_SLACK * judge.error(unrounded)) if trained else budget
        quantizer = StaticQuantizer(model, settings, calibration, request.thresholds, request.excludes, request.progress)
        best = quantizer.within(budget, judge)
        result, names, error, method = best.model, best.layers, best.error, "trained" if trained else "static"
    else:
        result, method = model.clone(), request.precision.removeprefix("int8-")
        names = _without_calibration(result, calibration or judged, request)
        error = judge.error(result) if judge else None  # type: ignore[assignment]
    if error == float("inf"):
        raise VerificationError(f"The {request.precision} model gives NaN or infinity. Keep layers in float with --exclude.")

    layers = {node.outputs[0].name or "": node.op_type for node in all_nodes(model) if node.op_type in LAYER_OPS}
    main = [node.outputs[0].name or "" for node in model.graph if node.op_type in LAYER_OPS]
    errors = layer_errors(model, result, main, judged[0]) if judged and weight_bytes(model) < _TIMED_BELOW else {}
    times: Sequence[float | None] = (None, None)
    if errors:
        times = median_ms([Session(each, threads=1) for each in (fastest_float, result)], judged[0]())
    rows = [Layer(name, op, request.precision if name in names else "fp32", errors.get(name, 0)) for name, op in layers.items()]
    account = Quantization(
        method,
        len(calibration),
        len(judged),
        error,
        budget,
        serialized_bytes(fastest_float),
        times[0],
        times[1],
        sorted(rows, key=lambda row: -row.error),
    )
    request.warnings += _warnings(account, request, bool(names))
    return result, account


def _check(model: ir.Model, request: Request) -> None:
    needed = {"int8": 21 if request.settings.activations == "uint16" else 13, "int8-dynamic": 11}.get(request.precision, 0)
    if opset_of(model) < needed:
        raise Unsupported(f"{request.precision} needs opset {needed} with this profile. Pass --opset {needed} or higher.")
    names = {name for node in all_nodes(model) for name in (node.op_type, node.outputs[0].name or "")}
    for pattern in request.settings.exclude:
        if pattern not in names and not fnmatch.filter(names, pattern):
            request.warnings.append(f"No layer matches the exclusion {pattern!r}. {nearest(pattern, sorted(names))}")


def _without_calibration(model: ir.Model, samples: Sequence[Sample], request: Request) -> list[str]:
    def chosen(node: ir.Node) -> bool:
        return not request.excludes(node)

    if request.precision == "fp16":
        names, loud = to_half(model, samples, request.excludes, functools.partial(request.progress, "Measuring ranges"))
        if loud:
            request.warnings.append(f"{len(loud)} nodes stay float32, as they could overflow; the first is {loud[0]!r}.")
        return names
    names = quantize_dynamically(model, chosen, request.settings) if request.precision == "int8-dynamic" else []
    return names + pack_weights(model, chosen, exactly=request.was_quantized and request.precision == "int8-weights")


def _warnings(account: Quantization, request: Request, changed: bool) -> list[str]:
    found, precision = [], request.precision
    if not changed:
        found.append(f"No layer of this model gains from {precision}, so all compute in float.")
    if account.error is not None and account.error > (account.error_budget or 0):
        found.append(
            f"{precision} LOSES ACCURACY: its error is {account.error:.3g}, over the budget of {account.error_budget:.3g}. "
            "Check it on your task, or keep layers in float with --exclude."
        )
    if account.method == "static" and len(request.samples) < 8:
        found.append(f"Only {len(request.samples)} samples: the ranges and the error are rough. Give 20 or more.")
    speeds_up = account.method in ("static", "trained", "dynamic") and request.settings.coverage == "fast"
    if speeds_up and account.float_ms and account.quantized_ms and account.quantized_ms > account.float_ms:
        found.append(
            f"{precision} IS SLOWER than float on this machine: {account.quantized_ms:.3g} ms against "
            f"{account.float_ms:.3g} ms. Measure both on the target with `p2o-opt bench`."
        )
    return found
