"""The stage after the float one: from an optimized model to the precision that the profile asks for."""

import fnmatch
import functools
from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.errors import Unsupported, nearest
from p2o_opt.graph.model import all_nodes, opset_of
from p2o_opt.profiles.schema import NEWEST_QDQ_OPSET, Profile
from p2o_opt.quant.half import to_half
from p2o_opt.quant.search import within
from p2o_opt.quant.static import StaticQuantizer
from p2o_opt.quant.weight_only import pack_weights, quantize_dynamically
from p2o_opt.stages.candidate import Candidate, Quantized
from p2o_opt.stages.measurement import judge_for, judged_samples
from p2o_opt.stages.monitor import Monitor
from p2o_opt.stages.precision import keeps_own_quantization, own_precision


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
    return any(_matching(names, pattern) for pattern in profile.quantize.exclude)


def _matching(names: Sequence[str], pattern: str) -> list[str]:
    return [name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)]


def _static(candidate: Candidate, monitor: Monitor) -> Candidate:
    baseline, profile = candidate.baseline, candidate.profile
    excluded = functools.partial(is_excluded, profile)
    quantizer = StaticQuantizer(
        candidate.model, profile.quantize, baseline.dataset.calibration, baseline.thresholds, excluded, monitor.progress
    )
    method = "trained" if quantizer.trained else "static"
    if samples := judged_samples(baseline):
        judge = judge_for(baseline, quantizer.reference, method, samples)
        choice = within(quantizer, profile.quantize.error_budget, judge)
        model, layers = choice.model, choice.layers
    else:
        model, layers = quantizer.build(quantizer.layers).model, list(quantizer.layers)
    account = Quantized(method, candidate.model, quantizer.reference, layers)
    return replace(candidate, model=model, quantized=account)


def _half(candidate: Candidate, monitor: Monitor) -> Candidate:
    model, notes = candidate.model.clone(), list(candidate.notes)
    samples: Sequence[Sample] = candidate.baseline.dataset.calibration or judged_samples(candidate.baseline)
    excluded = functools.partial(is_excluded, candidate.profile)
    names, loud = to_half(model, samples, excluded, functools.partial(monitor.progress, "Measuring ranges"))
    if loud:
        notes.append(f"{len(loud)} nodes stay float32, as they could overflow; the first is {loud[0]!r}.")
    return replace(
        candidate, model=model, notes=notes, quantized=Quantized("fp16", candidate.model, candidate.model, names)
    )


def _without_calibration(candidate: Candidate, _: Monitor) -> Candidate:
    profile, model = candidate.profile, candidate.model.clone()

    def chosen(node: ir.Node) -> bool:
        return not is_excluded(profile, node)

    if profile.precision == "int8-dynamic":
        method, names = "dynamic", quantize_dynamically(model, chosen, profile.quantize) + pack_weights(model, chosen)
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
