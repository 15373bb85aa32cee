"""The stage after the float one: from an optimized model to the recipe's precision."""

import fnmatch
import functools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample, subsample
from p2o_opt.errors import Unsupported, UsageError, nearest
from p2o_opt.evaluation.measures import Subject
from p2o_opt.graph.model import all_nodes, opset_of
from p2o_opt.optimize.schedule import shape_float_islands
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.profiles.schema import NEWEST_QDQ_OPSET, Profile
from p2o_opt.quant.fp16.arm import to_arm_half
from p2o_opt.quant.fp16.standard import to_half
from p2o_opt.quant.fp16.whole import to_whole_half
from p2o_opt.quant.int8.algorithms.cross_layer_equalization import THOROUGH
from p2o_opt.quant.int8.mixed_precision import Fallback
from p2o_opt.quant.int8.quantizer import Quantizer, quantizer_for
from p2o_opt.quant.int8.schemes import SCHEMES
from p2o_opt.quant.qat import rounds_activations
from p2o_opt.quant.weight_only.int4 import pack_int4
from p2o_opt.quant.weight_only.int8 import pack_weights, quantize_dynamically
from p2o_opt.runtime.session import Session
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.candidate import Candidate, QuantResult
from p2o_opt.workflow.diagnostics import Level
from p2o_opt.workflow.gate import ModelGate
from p2o_opt.workflow.monitor import Monitor
from p2o_opt.workflow.optimization import optimized
from p2o_opt.workflow.recipe import Recipe, own_precision, recipe_for

Gate = Callable[[], ModelGate]  # made only if layers must be ranked
_RANKED_WORK, _RANKED_SAMPLES = 10e9, (2, 12)  # multiply-adds for each run of layers, and the bounds on samples
_FEW_LAYERS = 0.2  # of the multiply-adds
_WORTH_MENDING = 0.6  # of the noise; if more would stay, calibrating again does not pay
_HALF_SAMPLES = 32  # on which the ranges for float16 are measured

log = logging.getLogger(__name__)


def quantized(candidate: Candidate, baseline: Baseline, gate: Gate, monitor: Monitor) -> Candidate:
    recipe = candidate.recipe
    if recipe.precision == "fp32" or recipe.keeps_quantization:
        return candidate
    _require_opset(candidate.model, recipe)
    if recipe.precision == "int8":
        return _static(candidate, baseline, gate, monitor)
    return _half(candidate, baseline, monitor) if recipe.precision == "fp16" else _weights_only(candidate, baseline)


def calibrated(candidate: Candidate, baseline: Baseline, monitor: Monitor, is_draft: bool = False) -> Quantizer:
    recipe, model = candidate.recipe, candidate.model
    kind, excluded = SCHEMES[recipe.quantize.coverage], functools.partial(_is_excluded, recipe)
    shape_floats = functools.partial(shape_float_islands, schedule=recipe.schedule)
    scheme = kind(recipe.quantize, excluded, rounds_activations(model))
    samples = baseline.fitted_to[:1] if is_draft else baseline.fitted_to
    return quantizer_for(model, scheme, samples, baseline.thresholds, monitor.progress, shape_floats, is_draft)


def allowed_layers(quantizer: Quantizer, settings: QuantConfig) -> list[str]:
    return [name for name in quantizer.layers if _ruled(name, settings) != "fp32"]


def _static(
    start: Candidate, baseline: Baseline, gate: Gate, monitor: Monitor, earlier: Mapping[str, bool] | None = None
) -> Candidate:
    """`earlier` tells which layers were in integers before the equalization became thorough."""
    quantizer, settings = calibrated(start, baseline, monitor), start.recipe.quantize
    log.info("Thorough equalization would leave %.2g of the noise", quantizer.thorough_noise)
    scheme, allowed = quantizer.scheme, allowed_layers(quantizer, settings)
    pinned = [name for name in allowed if scheme.takes_graph_whole or _ruled(name, settings)]
    work = sum(size.multiply_adds for size in quantizer.layers.values())

    def subject(model: ir.Model) -> Subject:
        exact = not scheme.for_cpu_kernels
        return Subject(Session(model, exact=exact), model, quantizer.reference, exact)

    @functools.cache
    def hardest() -> list[Sample]:
        count = int(np.clip(_RANKED_WORK // max(work, 1), *_RANKED_SAMPLES))
        return gate().hardest(subject(quantizer.with_rounded_activations(allowed)), count)

    def distance(model: ir.Model) -> float:
        """Roots are added, so that no one sample decides."""
        return float(np.sqrt(gate().distances(subject(model), hardest())).sum() ** 2)

    first = _as_earlier(allowed, earlier or {})
    fallback = Fallback(quantizer, [name for name in first if name not in pinned], distance)

    def built(layers: Sequence[str]) -> Candidate:
        result = quantizer.build(layers)
        monitor.planned(result.plan)
        in_float = [name for name in allowed if name not in layers]
        method = "trained" if scheme.trained else "static"
        account = QuantResult(method, start.model, quantizer.reference, result.layers, in_float)
        return replace(start, model=result.model, quantized=account, safer=functools.partial(safer, layers))

    def safer(layers: Sequence[str], excess: float) -> Candidate | None:
        """A few layers in float cost little time. More cost more than equalizing across gates does."""
        kept = fallback.fewer(excess)
        lost = sum(quantizer.layers[name].multiply_adds for name in set(layers) - {*pinned, *(kept or ())})
        is_dear = kept is not None and (len(layers) < len(allowed) or lost > _FEW_LAYERS * work)
        if is_dear and not start.is_mended and quantizer.thorough_noise < _WORTH_MENDING:
            recipe = start.recipe.with_settings(noise_per_time=THOROUGH * settings.noise_per_time)
            so_far = {name: name in layers for name in allowed}
            return _static(replace(start, recipe=recipe, is_mended=True), baseline, gate, monitor, so_far)
        is_int8 = kept is not None and (kept or pinned or scheme.trained)  # a trained model has its own rounding
        return built([*pinned, *(kept or ())]) if is_int8 else None

    return built([name for name in allowed if name in first or name in pinned])


def _as_earlier(layers: Sequence[str], earlier: Mapping[str, bool]) -> list[str]:
    """Those in integers. A layer that equalization has added goes with the one before it."""
    kept, is_integer = [], True
    for name in layers:
        if is_integer := earlier.get(name, is_integer):
            kept.append(name)
    return kept


def _half(candidate: Candidate, baseline: Baseline, monitor: Monitor) -> Candidate:
    recipe, dataset = candidate.recipe, baseline.dataset
    samples = subsample(baseline.or_synthetic(baseline.fitted_to or dataset.data), _HALF_SAMPLES)
    excluded, progress = (
        functools.partial(_is_excluded, recipe),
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
        return not _is_excluded(recipe, node)

    if recipe.precision == "int8-dynamic":
        method, names = "dynamic", quantize_dynamically(model, chosen, recipe.quantize) + pack_weights(model, chosen)
    elif recipe.precision == "int4-weights":
        method, names = "weights", pack_int4(model, chosen, recipe.quantize) + pack_weights(model, chosen)
    else:
        method, names = "weights", pack_weights(model, chosen, exactly=own_precision(baseline.model) != "fp32")
    return replace(candidate, model=model, quantized=QuantResult(method, candidate.model, candidate.model, names))


def _is_excluded(recipe: Recipe, node: ir.Node) -> bool:
    names = node.op_type, node.outputs[0].name or ""
    if recipe.precision != "int8" and _ruled(names[1], recipe.quantize) == "fp32":  # in int8, rules choose the layers
        return True
    return any(_matching(names, pattern) for pattern in recipe.quantize.exclude)


def _matching(names: Sequence[str], pattern: str) -> list[str]:
    return [name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)]


def _ruled(name: str, settings: QuantConfig) -> str | None:
    """The precision that the last matching rule gives a layer."""
    return next((to for pattern, to in reversed(settings.layers.items()) if _matching([name], pattern)), None)


def _require_opset(model: ir.Model, recipe: Recipe) -> None:
    precision = recipe.precision
    needed = {"int8": 21 if recipe.quantize.activations == "uint16" else 13, "int8-dynamic": 11}.get(precision, 0)
    if opset_of(model) < needed:
        raise Unsupported(f"{precision} needs opset {needed} with this profile. Pass --opset {needed} or higher.")
    if needed and opset_of(model) > NEWEST_QDQ_OPSET:
        raise Unsupported(f"onnxruntime quantizes up to opset {NEWEST_QDQ_OPSET}. Pass a lower --opset.")


def require_matches(patterns: Sequence[str], baselines: Iterable[Baseline], profile: Profile) -> None:
    """Each pattern of --exclude must match in some model. A profile's own may be for other models."""
    if not patterns:
        return
    models = []
    for each in baselines:
        models += [each.model, optimized(each, recipe_for(each, profile, own_precision(each.model)), Monitor()).model]
    nodes = [node for model in models for node in all_nodes(model)]
    names = sorted({name for node in nodes for name in (node.op_type, node.outputs[0].name or "")})
    if idle := [pattern for pattern in patterns if not _matching(names, pattern)]:
        raise UsageError(f"No layer matches --exclude {idle[0]!r}. {nearest(idle[0], names)}")
