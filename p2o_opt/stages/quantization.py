"""The stage after the float one: from an optimized model to the precision that the profile asks for."""

import fnmatch
import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample, spread
from p2o_opt.errors import Unsupported, nearest
from p2o_opt.graph.model import all_nodes, opset_of
from p2o_opt.optimize.schedule import shape_float_islands
from p2o_opt.profiles.schema import NEWEST_QDQ_OPSET, Profile
from p2o_opt.quant.half import to_half
from p2o_opt.quant.half_arm import to_arm_half
from p2o_opt.quant.int4 import pack_int4
from p2o_opt.quant.search import search
from p2o_opt.quant.static import StaticQuantizer
from p2o_opt.quant.weight_only import pack_weights, quantize_dynamically
from p2o_opt.stages.candidate import Candidate, Quantized
from p2o_opt.stages.judging import Criterion, or_made_up
from p2o_opt.stages.monitor import Monitor
from p2o_opt.stages.precision import keeps_own_quantization, own_precision

# How many samples a search runs: those that take this many multiply-adds, within these bounds.
_JUDGED_WORK, _JUDGED_SAMPLES = 200e9, (16, 256)  # for each model that it builds
_RANKED_WORK, _RANKED_SAMPLES = 10e9, (2, 12)  # for each run of layers that it ranks
_HALF_SAMPLES = 32  # on which the ranges for float16 are measured


def quantized(candidate: Candidate, monitor: Monitor) -> Candidate:
    profile = candidate.profile
    if profile.precision == "fp32" or keeps_own_quantization(profile, candidate.baseline):
        return candidate
    _require_opset(candidate.model, profile)
    candidate = replace(candidate, notes=candidate.notes + _idle_exclusions(candidate.model, profile))
    lower = {"int8": _static, "fp16": _half}.get(profile.precision or "", _without_calibration)
    result = lower(candidate, monitor)
    monitor.reached("quantized", result.model)
    return result


def is_excluded(profile: Profile, node: ir.Node) -> bool:
    names = node.op_type, node.outputs[0].name or ""
    if profile.precision != "int8" and _ruled(names[1], profile) == "fp32":  # in int8, rules choose among the layers
        return True
    return any(_matching(names, pattern) for pattern in profile.quantize.exclude)


def _matching(names: Sequence[str], pattern: str) -> list[str]:
    return [name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)]


def quantizer_for(candidate: Candidate, samples: Sequence[Sample], monitor: Monitor) -> StaticQuantizer:
    profile, thresholds = candidate.profile, candidate.baseline.thresholds
    excluded = functools.partial(is_excluded, profile)
    shape_floats = functools.partial(shape_float_islands, profile=profile)
    return StaticQuantizer(
        candidate.model, profile.quantize, samples, thresholds, excluded, monitor.progress, shape_floats
    )


def allowed_layers(quantizer: StaticQuantizer, profile: Profile) -> list[str]:
    return [name for name in quantizer.layers if _ruled(name, profile) != "fp32"]


def _ruled(name: str, profile: Profile) -> str | None:
    """The precision that the last matching rule gives a layer."""
    return next((to for pattern, to in reversed(profile.quantize.layers.items()) if _matching([name], pattern)), None)


def search_samples(candidate: Candidate, work: float = 0) -> Sequence[Sample]:
    """Those that a choice is made on. If one takes `work` multiply-adds, as many as can be judged in a few seconds."""
    count = np.clip(_JUDGED_WORK // max(work, 1), *_JUDGED_SAMPLES)
    return spread(or_made_up(candidate.baseline.dataset.calibration, candidate.baseline), int(count))


def _static(candidate: Candidate, monitor: Monitor) -> Candidate:
    profile, criterion = candidate.profile, Criterion(candidate.baseline, candidate.profile)
    quantizer = quantizer_for(candidate, candidate.baseline.dataset.calibration, monitor)
    reference, layers = quantizer.reference, allowed_layers(quantizer, profile)
    method = "trained" if quantizer.trained else "static"
    work = sum(size.multiply_adds for size in quantizer.layers.values())
    samples = search_samples(candidate, work)
    if not samples:
        built = quantizer.build(layers)
        return replace(
            candidate, model=built.model, quantized=Quantized(method, candidate.model, reference, built.layers)
        )
    # An NPU takes a graph whole, or leaves it to the CPU.
    pinned = [name for name in layers if profile.quantize.coverage == "all" or _ruled(name, profile)]
    few = spread(samples, int(np.clip(_RANKED_WORK // max(work, 1), *_RANKED_SAMPLES)))
    judge, distance = criterion.judge(reference, samples), criterion.distance(reference, few)
    choices = search(quantizer, layers, pinned, judge, criterion.excess, distance)
    best = min(choices, key=lambda choice: criterion.excess(choice.loss))
    account = Quantized(method, candidate.model, reference, best.layers, best.sent_back, choices)
    return replace(candidate, model=best.model, quantized=account)


def _half(candidate: Candidate, monitor: Monitor) -> Candidate:
    profile, dataset, notes = candidate.profile, candidate.baseline.dataset, list(candidate.notes)
    samples = spread(or_made_up(dataset.calibration or dataset.data, candidate.baseline), _HALF_SAMPLES)
    excluded, progress = (
        functools.partial(is_excluded, profile),
        functools.partial(monitor.progress, "Measuring ranges"),
    )
    if profile.cores.fp16_kernels:
        half = to_arm_half(candidate.model, profile, samples, excluded, progress)
        model, names, loud = half.model, half.layers, half.out_of_range
    else:
        model = candidate.model.clone()
        names, loud = to_half(model, samples, excluded, progress)
    if loud:
        notes.append(f"{len(loud)} nodes stay float32, as they could overflow; the first is {loud[0]!r}.")
    account = Quantized("fp16", candidate.model, candidate.model, names)
    return replace(candidate, model=model, notes=notes, quantized=account)


def _without_calibration(candidate: Candidate, _: Monitor) -> Candidate:
    profile, model = candidate.profile, candidate.model.clone()

    def chosen(node: ir.Node) -> bool:
        return not is_excluded(profile, node)

    if profile.precision == "int8-dynamic":
        method, names = "dynamic", quantize_dynamically(model, chosen, profile.quantize) + pack_weights(model, chosen)
    elif profile.precision == "int4-weights":
        method, names = "weights", pack_int4(model, chosen, profile.quantize) + pack_weights(model, chosen)
    else:
        trained = own_precision(candidate.baseline.model) != "fp32"
        method, names = "weights", pack_weights(model, chosen, exactly=trained)
    return replace(candidate, model=model, quantized=Quantized(method, candidate.model, candidate.model, names))


def _require_opset(model: ir.Model, profile: Profile) -> None:
    precision = profile.precision or ""
    needed = {"int8": 21 if profile.quantize.activations == "uint16" else 13, "int8-dynamic": 11}.get(precision, 0)
    if opset_of(model) < needed:
        raise Unsupported(f"{precision} needs opset {needed} with this profile. Pass --opset {needed} or higher.")
    if needed and opset_of(model) > NEWEST_QDQ_OPSET:
        raise Unsupported(f"onnxruntime quantizes up to opset {NEWEST_QDQ_OPSET}. Pass a lower --opset.")


def _idle_exclusions(model: ir.Model, profile: Profile) -> list[str]:
    names = sorted({name for node in all_nodes(model) for name in (node.op_type, node.outputs[0].name or "")})
    idle = [pattern for pattern in profile.quantize.exclude if not _matching(names, pattern)]
    return [f"No layer matches the exclusion {pattern!r}. {nearest(pattern, names)}" for pattern in idle]
