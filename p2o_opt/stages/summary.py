"""The Report of a written candidate, with its warnings."""

import onnx_ir as ir

from p2o_opt.files import as_text
from p2o_opt.graph.fp16_kernels import needs_fp16_cores
from p2o_opt.graph.layers import layer
from p2o_opt.graph.model import all_nodes, census, opset_of, serialized_bytes
from p2o_opt.graph.signature import port
from p2o_opt.report import LayerError, Quantization, Report, Stats, TaskLoss
from p2o_opt.runtime.releases import oldest_release
from p2o_opt.stages.candidate import Candidate, Quantized
from p2o_opt.stages.judging import Criterion
from p2o_opt.stages.measurement import Measurement
from p2o_opt.tasks.statistics import UNKNOWN_MARGIN

_FEW_SAMPLES = 8


def summary(candidate: Candidate, measurement: Measurement, output: str, size: int) -> Report:
    baseline, model = candidate.baseline, candidate.model
    account = _account(candidate, candidate.quantized, measurement) if candidate.quantized else None
    shortfalls = _shortfalls(candidate, account) if account else _unused_settings(candidate)
    release, cause = oldest_release(model)
    return Report(
        source=as_text(baseline.source),
        format=baseline.format,
        output=as_text(output),
        profile=candidate.profile.name,
        precision=candidate.profile.precision or "fp32",
        opset=opset_of(model),
        ir_version=model.ir_version,
        inputs=[port(value) for value in model.graph.inputs],
        outputs=[port(value) for value in model.graph.outputs],
        before=_stats(baseline.model, serialized_bytes(baseline.model)),
        after=_stats(model, size),
        passes=candidate.passes | candidate.rewrites,
        verification=candidate.verification,
        quantization=account,
        warnings=candidate.inexact
        + candidate.notes
        + measurement.notes
        + shortfalls
        + _requirements(candidate, release, cause),
        min_onnxruntime=release,
        task=baseline.task.name if baseline.task.known else None,
        tuning=candidate.tuning,
        remarks=[*baseline.remarks, *candidate.remarks],
    )


def _stats(model: ir.Model, size: int) -> Stats:
    operators = census(model)
    return Stats(sum(operators.values()), size, operators)


def _account(candidate: Candidate, quantized: Quantized, measurement: Measurement) -> Quantization:
    dataset, lowered, rows = candidate.baseline.dataset, set(quantized.layers), []
    for node in filter(layer, all_nodes(quantized.reference)):
        name = node.outputs[0].name or ""
        precision = candidate.profile.precision if name in lowered else None
        rows.append(LayerError(name, node.op_type, precision or "fp32", measurement.layer_errors.get(name, 0)))
    task, loss = candidate.baseline.task, None
    if measurement.loss:
        limit = Criterion(candidate.baseline, candidate.profile).limit
        loss = TaskLoss(task.name, task.metric, measurement.loss.points, measurement.loss.margin, limit)
    return Quantization(
        method=quantized.method,
        calibration_samples=len(dataset.calibration),
        held_out_samples=len(dataset.test),
        error=measurement.error,
        error_budget=candidate.profile.quantize.error_budget,
        float_bytes=serialized_bytes(quantized.optimized),
        float_ms=measurement.here.float32 if measurement.here else None,
        quantized_ms=measurement.here.quantized if measurement.here else None,
        layers=sorted(rows, key=lambda row: -row.error),
        loss=loss,
        speed=measurement.on_target,
        sent_back=list(quantized.sent_back),
        loss_without=quantized.choices[0].loss.points if quantized.sent_back else None,
    )


def _shortfalls(candidate: Candidate, account: Quantization) -> list[str]:
    lines, profile, baseline = [], candidate.profile, candidate.baseline
    samples = len(baseline.dataset.calib)
    if candidate.quantized and not candidate.quantized.layers:
        lines.append(f"No layer of this model gains from {profile.precision}, so all compute in float.")
    if (loss := account.loss) and loss.points > loss.max_loss:
        lines.append(
            f"{profile.precision} LOSES ACCURACY: about {loss.points:.2g} ± {loss.margin:.2g} points of {loss.metric}, "
            f"over the limit of {loss.max_loss:g}. Check it on labelled samples with `p2o-opt evaluate`."
        )
    if baseline.task.known and baseline.dataset.has_samples and not baseline.task_is_measurable:
        lines.append(
            "The model finds nothing in the samples, so its task was not judged. Give samples like its real inputs."
        )
    is_judged = account.loss and account.loss.margin < UNKNOWN_MARGIN
    if not is_judged and account.error is not None and account.error > profile.quantize.error_budget:
        lines.append(
            f"{profile.precision} LOSES ACCURACY: its error is {account.error:.3g}, over the budget of "
            f"{account.error_budget:.3g}. Check it on your task, or keep layers in float with --exclude."
        )
    if account.method == "static" and samples < _FEW_SAMPLES:
        lines.append(f"Only {samples} samples: the ranges and the error are rough. Give 20 or more.")
    if account.method == "trained" and not samples and any(row.precision == "fp32" for row in account.layers):
        lines.append(
            "Training left no range for some results, so their layers may stay in float. --calib gives them one."
        )
    speeds_up = account.method in ("static", "trained", "dynamic") and profile.quantize.coverage == "fast"
    if speeds_up and (speed := account.speed) and speed.quantized > speed.float32:
        lines.append(
            f"{profile.precision} IS SLOWER than float {speed.where}: {speed.quantized:.3g} {speed.unit} against "
            f"{speed.float32:.3g}. --precision auto takes the faster of the two."
        )
    return lines


def _unused_settings(candidate: Candidate) -> list[str]:
    lines, profile, baseline = [], candidate.profile, candidate.baseline
    if not candidate.tuning and (profile.quantize.exclude or profile.quantize.judge == "error" or baseline.metric):
        lines.append("Nothing is quantized here, so --exclude and --error-budget have no effect.")
    if baseline.dataset.calib and not profile.target.takes_quantized:
        lines.append(f"The toolchain of {profile.name} quantizes by itself, so this model stays float.")
    return lines


def _requirements(candidate: Candidate, release: str, cause: str) -> list[str]:
    """What the file asks of a device, beyond what the user would expect."""
    lines = []
    if needs_fp16_cores(candidate.model):
        lines.append("This model needs a 64-bit ARM core with fp16 arithmetic: a Cortex-A55, A75 or later.")
    if cause.startswith("com.microsoft") and not candidate.profile.onnxruntime:
        lines.append(
            f"This model needs onnxruntime {release} or newer, because of {cause}. "
            "--onnxruntime VERSION exports for an older one."
        )
    return lines
