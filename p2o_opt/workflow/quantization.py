"""The stage after the float one: from an optimized model to the recipe's precision."""

import functools
from dataclasses import replace

import onnx_ir as ir

from p2o_opt.data.samples import subsample
from p2o_opt.errors import Unsupported
from p2o_opt.graph.model import opset_of
from p2o_opt.profiles.schema import NEWEST_QDQ_OPSET
from p2o_opt.quant.fp16.arm import to_arm_half
from p2o_opt.quant.fp16.ranges import HALF_SAMPLES
from p2o_opt.quant.fp16.standard import to_half
from p2o_opt.quant.fp16.whole import to_whole_half
from p2o_opt.quant.weight_only.int4 import pack_int4
from p2o_opt.quant.weight_only.int8 import pack_weights, quantize_dynamically
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.candidate import Candidate, QuantResult
from p2o_opt.workflow.diagnostics import Level
from p2o_opt.workflow.exclusion import is_excluded
from p2o_opt.workflow.monitor import Monitor
from p2o_opt.workflow.recipe import Recipe, own_precision
from p2o_opt.workflow.static_int8 import Gate, StaticInt8


def quantized(candidate: Candidate, baseline: Baseline, gate: Gate, monitor: Monitor) -> Candidate:
    recipe = candidate.recipe
    if recipe.precision == "fp32" or recipe.keeps_quantization:
        return candidate
    _require_opset(candidate.model, recipe)
    if recipe.precision == "int8":
        return StaticInt8(candidate, baseline, gate, monitor).first()
    return _half(candidate, baseline, monitor) if recipe.precision == "fp16" else _weights_only(candidate, baseline)


def _half(candidate: Candidate, baseline: Baseline, monitor: Monitor) -> Candidate:
    recipe, dataset = candidate.recipe, baseline.dataset
    samples = subsample(baseline.or_synthetic(baseline.fitted_to or dataset.data), HALF_SAMPLES)
    excluded, progress = (
        functools.partial(is_excluded, recipe),
        functools.partial(monitor.progress, "Measuring ranges"),
    )
    if recipe.engine != "onnxruntime":
        if recipe.quantize.exclude:
            raise Unsupported(f"In fp16, {recipe.engine} leaves no layer in float32. Leave out --exclude.")
        whole = to_whole_half(candidate.model, recipe.engine, samples, progress)
        if whole.spoilt and not dataset.has_samples:  # synthetic inputs may not show what that costs
            raise Unsupported(f"fp16 cannot hold the weights of {whole.spoilt[0]!r}. Give --data, or keep float32.")
        account = QuantResult("fp16", candidate.model, whole.rescaled, whole.layers)
        return replace(candidate, model=whole.model, quantized=account)
    if recipe.cores.fp16_kernels:
        half = to_arm_half(candidate.model, recipe.schedule, not recipe.opset_is_fixed, samples, excluded, progress)
        model, names, unfit = half.model, half.layers, half.out_of_range
    else:
        model = candidate.model.clone()
        names, unfit = to_half(model, samples, excluded, progress)
    said = [f"{len(unfit)} nodes stay float32, as they could overflow; the first is {name!r}." for name in unfit[:1]]
    account = QuantResult("fp16", candidate.model, candidate.model, names)
    return replace(
        candidate, model=model, diagnostics=candidate.diagnostics + Level.WARNING.of(*said), quantized=account
    )


def _weights_only(candidate: Candidate, baseline: Baseline) -> Candidate:
    recipe, model = candidate.recipe, candidate.model.clone()

    def chosen(node: ir.Node) -> bool:
        return not is_excluded(recipe, node)

    if recipe.precision == "int8-dynamic":
        method, names = "dynamic", quantize_dynamically(model, chosen, recipe.quantize) + pack_weights(model, chosen)
    elif recipe.precision == "int4-weights":
        method, names = "weights", pack_int4(model, chosen, recipe.quantize) + pack_weights(model, chosen)
    else:
        method, names = "weights", pack_weights(model, chosen, exactly=own_precision(baseline.model) != "fp32")
    return replace(candidate, model=model, quantized=QuantResult(method, candidate.model, candidate.model, names))


def _require_opset(model: ir.Model, recipe: Recipe) -> None:
    precision = recipe.precision
    needed = {"int8": 21 if recipe.quantize.activations == "uint16" else 13, "int8-dynamic": 11}.get(precision, 0)
    if opset_of(model) < needed:
        raise Unsupported(f"{precision} needs opset {needed} with this profile. Pass --opset {needed} or higher.")
    if needed and opset_of(model) > NEWEST_QDQ_OPSET:
        raise Unsupported(f"onnxruntime quantizes up to opset {NEWEST_QDQ_OPSET}. Pass a lower --opset.")
