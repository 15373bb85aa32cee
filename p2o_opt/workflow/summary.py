"""The Report of a chosen trial: what it lost and gained, and its warnings."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from p2o_opt.data.samples import subsample
from p2o_opt.evaluation.measures import TaskLoss
from p2o_opt.files import as_text
from p2o_opt.graph.fp16_kernels import needs_fp16_cores
from p2o_opt.graph.layers import layer
from p2o_opt.graph.model import all_nodes, census, opset_of, serialized_bytes, weight_bytes
from p2o_opt.graph.plugins import plugins
from p2o_opt.graph.signature import port
from p2o_opt.optimize.schedule import shape_for_runtime
from p2o_opt.quant.layer_errors import tensor_errors
from p2o_opt.quant.qat import without_rounding
from p2o_opt.runtime.releases import oldest_release
from p2o_opt.workflow.candidate import QuantResult
from p2o_opt.workflow.diagnostics import Level, texts
from p2o_opt.workflow.report import (
    Estimate,
    LayerError,
    LossReport,
    QuantReport,
    Report,
    Speed,
    Stats,
    TrialReport,
    Tuning,
)
from p2o_opt.workflow.workbench import Trial, Workbench

_FEW_SAMPLES = 8
_ERROR_SAMPLES = 24  # where the task's loss is the measure, and the error is only reported
_PROBED_BELOW = 500_000_000  # bytes of weights


@dataclass(frozen=True)
class Choice:
    winner: Trial
    times: Mapping[Trial, float] | None = None  # of all the trials, if it was chosen by them


def summary(bench: Workbench, choice: Choice, output: Path, tuned_profile: Path) -> Report:
    baseline, candidate, model = bench.baseline, choice.winner.candidate, choice.winner.candidate.model
    account = _account(bench, choice, candidate.quantized) if candidate.quantized else None
    release, cause = oldest_release(model)
    is_onnx = bench.profile.engine == "onnxruntime"
    said = [*candidate.diagnostics, *bench.diagnostics]
    warnings = _shortfalls(bench, choice.winner, account) if account else _why_float(bench)
    if needs_fp16_cores(model):
        warnings.append(
            "This model needs a 64-bit ARM core with fp16 arithmetic: a Cortex-A55, A75 or later, but not Apple's."
        )
    if cause.startswith("com.microsoft") and not bench.profile.onnxruntime:
        warnings.append(
            f"This model needs onnxruntime {release} or newer, because of {cause}. "
            "--onnxruntime VERSION exports for an older one."
        )
    is_timed = baseline.reference.real and (choice.times or (account and account.speed))
    return Report(
        source=as_text(baseline.source),
        format=baseline.format,
        output=as_text(output),
        profile=bench.profile.name,
        precision=candidate.recipe.precision,
        opset=opset_of(model),
        ir_version=model.ir_version,
        inputs=[port(value) for value in model.graph.inputs],
        outputs=[port(value) for value in model.graph.outputs],
        before=_stats(baseline.model, serialized_bytes(baseline.model)),
        after=_stats(model, choice.winner.artifact.size),
        passes=candidate.passes | candidate.rewrites,
        verification=candidate.verification,
        quantization=account,
        warnings=texts(said, Level.INEXACT, Level.WARNING) + warnings,
        min_onnxruntime=release if is_onnx else "",
        engine="" if is_onnx else bench.backend.engine,
        companions=[file.name for file in choice.winner.artifact.companions],
        task=baseline.task.name if baseline.task.known else None,
        tuning=_tuning(bench, choice.winner, choice.times, tuned_profile) if choice.times else None,
        footprint=bench.timer.footprint(choice.winner.artifact, baseline.reference.feeds[0]) if is_timed else None,
        remarks=texts(said, Level.REMARK),
        for_this_machine=bench.backend.is_here,
        estimate=_estimate(bench, model),
        next_step=bench.profile.next_step.replace("{file}", shlex.quote(as_text(output))),
    )


def _estimate(bench: Workbench, model: ir.Model) -> Estimate | None:
    baseline = bench.baseline
    if plugins(model) or weight_bytes(baseline.model) > _PROBED_BELOW or not baseline.reference.feeds:
        return None
    return bench.timer.estimate(baseline.model, model, baseline.reference.feeds[0])


def _stats(model: ir.Model, size: int) -> Stats:
    operators = census(model)
    return Stats(sum(operators.values()), size, operators)


def _tuning(bench: Workbench, winner: Trial, times: Mapping[Trial, float], profile: Path) -> Tuning:
    rows, gate = list[TrialReport](), bench.accuracy.gate
    for trial, taken in times.items():
        name = "fp32, tuned" if rows and not trial.candidate.quantized else trial.candidate.name
        loss = trial.verdict.loss
        rows.append(TrialReport(name, taken, loss.points, loss.margin, trial is winner, trial.verdict.passes))
    return Tuning(bench.timer.unit, bench.timer.where, gate.measure.name, gate.limit, rows, as_text(profile))


def _account(bench: Workbench, choice: Choice, quantized: QuantResult) -> QuantReport:
    winner, dataset, gate, task = choice.winner, bench.baseline.dataset, bench.accuracy.gate, bench.baseline.task
    candidate, checked, is_small = (
        winner.candidate,
        winner.verdict.loss,
        weight_bytes(quantized.optimized) < _PROBED_BELOW,
    )
    error, loss = checked.points, None
    if isinstance(gate.measure, TaskLoss):
        loss = LossReport(task.name, task.metric, checked.points, checked.margin, gate.limit)
        subject = candidate.running_in(bench.backend.open(winner.artifact))
        error = bench.accuracy.error.loss(subject, subsample(dataset.test, _ERROR_SAMPLES)).points
    layers = {node.outputs[0].name or "": node.op_type for node in all_nodes(quantized.reference) if layer(node)}
    errors = tensor_errors(quantized.reference, candidate.model, layers, gate.held_out[0]()) if is_small else {}
    precisions = dict.fromkeys(quantized.in_half, "fp16") | dict.fromkeys(quantized.layers, candidate.recipe.precision)
    rows = [LayerError(name, op, precisions.get(name, "fp32"), errors.get(name, 0)) for name, op in layers.items()]
    first = next(trial for trial in bench.trials if trial.candidate.recipe.precision == candidate.recipe.precision)
    return QuantReport(
        method=quantized.method,
        calibration_samples=len(dataset.calibration),
        held_out_samples=len(dataset.test),
        error=error,
        error_budget=bench.profile.accuracy.error_budget,
        float_bytes=serialized_bytes(quantized.optimized),
        layers=sorted(rows, key=lambda row: -row.error),
        loss=loss,
        speed=_speed(bench, choice, quantized, first) if bench.timer.can_time and (is_small or choice.times) else None,
        sent_back=list(quantized.fallback),
        loss_without=first.verdict.loss.points if first is not winner else None,
        perturbed_samples=len(gate.perturbed),
        perturbed=winner.verdict.perturbed.points if winner.verdict.perturbed else None,
        checked_in=winner.artifact.simulation or bench.backend.engine,
    )


def _speed(bench: Workbench, choice: Choice, quantized: QuantResult, first: Trial) -> Speed:
    """Beside the fastest float model, and beside `first`, in which no layer has gone back to float."""
    trials = list(dict.fromkeys([choice.winner, first]))
    if choice.times:
        in_float = min(taken for trial, taken in choice.times.items() if not trial.candidate.quantized)
        return Speed(bench.timer.unit, bench.timer.where, in_float, *(choice.times[trial] for trial in trials))
    plain = without_rounding(quantized.optimized)
    shape_for_runtime(plain, first.candidate.recipe.schedule)
    return Speed(bench.timer.unit, bench.timer.where, *bench.times([plain, *(each.candidate.model for each in trials)]))


def _shortfalls(bench: Workbench, winner: Trial, account: QuantReport) -> list[str]:
    lines, precision, samples = [], winner.candidate.recipe.precision, len(bench.baseline.dataset.calib)
    if winner.candidate.quantized and not winner.candidate.quantized.layers:
        lines.append(f"No layer of this model gains from {precision}, so all compute in float.")
    if bench.is_auto and not bench.timer.can_time and (failed := _best_failure(bench)):
        lines.append(f"The model is {precision}: {failed}")
    if account.method == "static" and samples < _FEW_SAMPLES:
        lines.append(f"Only {samples} samples: the ranges and the error are rough. Give 20 or more.")
    if account.method == "trained" and not samples and any(row.precision == "fp32" for row in account.layers):
        lines.append(
            "Training left no range for some results, so their layers may stay in float. --calib gives them one."
        )
    is_for_speed = account.method in ("static", "trained", "dynamic") or (
        precision == "fp16" and bench.profile.cores.costs
    )
    if is_for_speed and (speed := account.speed) and speed.quantized > speed.float32:
        lines.append(
            f"{precision} IS SLOWER than float {speed.where}: {speed.quantized:.3g} {speed.unit} against "
            f"{speed.float32:.3g}. --precision auto takes the faster of the two."
        )
    return lines


def _best_failure(bench: Workbench) -> str:
    """Of the precisions that never passed the gate."""
    passed = {trial.candidate.recipe.precision for trial in bench.trials if trial.verdict.passes}
    failed = [trial for trial in bench.trials if trial.candidate.recipe.precision not in passed]
    if not failed:
        return ""
    best, gate = min(failed, key=lambda trial: trial.verdict.excess), bench.accuracy.gate
    lost = f"{best.candidate.recipe.precision} loses {best.verdict.loss.points:.3g} {gate.measure.name} at best"
    if best.verdict.perturbed and best.verdict.loss.points <= gate.limit:
        lost += f", but {best.verdict.perturbed.points:.3g} in dusk, fog and the like"
    return f"{lost}, and the limit is {gate.limit:g}."


def _why_float(bench: Workbench) -> list[str]:
    if not any(trial.candidate.quantized and trial.verdict.passes for trial in bench.trials) and _best_failure(bench):
        return [f"The model stays float32: {_best_failure(bench)}"]
    if not bench.is_auto and (
        bench.profile.quantize.exclude or bench.profile.accuracy.measure == "error" or bench.metric
    ):
        return ["Nothing is quantized here, so --exclude and --error-budget have no effect."]
    return []
