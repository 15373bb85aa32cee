"""`p2o-opt export`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

import p2o_opt
from p2o_opt.cli.command import command
from p2o_opt.cli.options import export_options, profile_option, toolchain_option
from p2o_opt.cli.shell import conclude, file_size, json_option, print_table, progress_bar, say

if TYPE_CHECKING:
    from p2o_opt.workflow.report import Estimate, Footprint, QuantReport, Report, Tuning


@command(
    "inference_model -o model.onnx",
    "inference_model -o model.onnx --profile arm --calib photos",
    "--config release/p2o.toml",
)
@click.argument("model")
@click.option("-o", "--output", metavar="FILE", help="[default: the model's name, in this folder]")
@profile_option(default="cpu", show_default=True, help="The hardware; see `p2o-opt profiles`.")
@click.option("--end-to-end", is_flag=True, help="The file takes a photo's pixels and gives the answer.")
@toolchain_option
@export_options
@json_option
def export(as_json: bool, **arguments: Any) -> None:
    """Convert, optimize and verify a model.

    MODEL is a Paddle inference model (its folder, program file, path prefix or .tar) or an .onnx file.
    """
    with progress_bar() as progress:
        report = p2o_opt.export(**arguments, progress=progress)
    conclude(report, as_json, print_report)


def print_report(report: "Report") -> None:
    from p2o_opt.optimize.schedule import LIBRARIES

    check, before, after = report.verification, report.before, report.after
    verified = "it loads, but was not run"
    if check.max_difference is not None:
        what = "float32 graph within" if report.quantization else "largest difference"
        verified = f"{what} {check.max_difference:.2g} of {check.reference}, on {check.samples} {check.data} inputs"
    say(f"Wrote {report.output} (profile {report.profile}, {report.precision}, opset {report.opset})")
    rows = [("input", port) for port in report.inputs] + [("output", port) for port in report.outputs]
    print_table(
        [
            *rows,
            ("task", report.task or "unknown; --task names it"),
            ("nodes", f"{before.nodes} -> {after.nodes}"),
            ("size", f"{file_size(before.bytes)} -> {file_size(after.bytes)}"),
            *(_footprint(report.footprint) if report.footprint else ()),
            *([("cost", _cost(report.estimate))] if report.estimate else ()),
            ("verified", verified),
            ("runs in", report.engine)
            if report.engine
            else ("needs", f"onnxruntime {report.min_onnxruntime} or later"),
            *([("beside it", ", ".join(report.companions))] if report.companions else ()),
        ]
    )
    for line in report.remarks:
        say(f"  {line}")
    if report.passes:
        say("Passes")
        print_table([(k, n, "nodes removed" if k in LIBRARIES else "rewrites") for k, n in report.passes.items()])
    if report.tuning:
        print_tuning(report.tuning)
    if report.quantization:
        print_quantization(report.quantization, report)
    if report.next_step:
        say(report.next_step)


def _cost(estimate: "Estimate") -> str:
    return f"{estimate.baseline:.3g} -> {estimate.exported:.3g} {estimate.unit} {estimate.where}"


def _footprint(footprint: "Footprint") -> Iterator[tuple[str, str]]:
    yield "loads in", f"{footprint.load_ms:.0f} ms"
    if footprint.peak_bytes and footprint.idle_bytes:
        yield (
            "peak memory",
            f"{footprint.peak_bytes / 1e6:.0f} MB, {footprint.idle_bytes / 1e6:.0f} MB of it before loading",
        )


def print_tuning(tuning: "Tuning") -> None:
    say(f"Candidates ({tuning.unit} {tuning.where}; loss in {tuning.measure}, at most {tuning.limit:g})")
    rows = []
    for trial in tuning.trials:
        loss = f"{trial.loss:.2g}" + (f" ± {trial.margin:.2g}" if trial.margin else "")
        outcome = "chosen" if trial.chosen else "" if trial.passes else "fails the gate"
        rows.append((trial.name, f"{trial.time:.3g}", f"{tuning.trials[0].time / trial.time:.2f}x", loss, outcome))
    print_table(rows)
    say(f"  Build it again, with no timing, by --profile {tuning.profile}")


def print_quantization(result: "QuantReport", report: "Report") -> None:
    from p2o_opt.evaluation.accuracy import PERTURBED_LIMIT

    in_float = sum(layer.precision != report.precision for layer in result.layers)
    rows = [("size", f"{report.after.bytes / result.float_bytes:.2f} of float ({file_size(result.float_bytes)})")]
    if result.layers:
        rows.append(("layers", f"{len(result.layers) - in_float} in {report.precision}, {in_float} in float"))
    inputs = f"{result.held_out_samples} held-out samples" if result.held_out_samples else "the verification inputs"
    if result.perturbed_samples:
        inputs += f" and {result.perturbed_samples} perturbed ones"
    if loss := result.loss:
        sure = f"{loss.points:.2f} ± {loss.margin:.2f} points of {loss.metric} (95%; at most {loss.max_loss:g})"
        rows.append(("task loss", f"{sure}, estimated without labels on {inputs}"))
    if result.error is not None:
        rows.append(
            ("error", f"{result.error:.3g}" + ("" if loss else f" (budget {result.error_budget:.3g}) on {inputs}"))
        )
    if result.perturbed is not None:
        limit = PERTURBED_LIMIT * (loss.max_loss if loss else result.error_budget or 0)
        where = f"on {result.perturbed_samples} samples in dusk, fog and the like"
        rows.append(("perturbed", f"{result.perturbed:.2g} (at most {limit:.2g}) {where}"))
    rows.append(("checked in", result.checked_in))
    if speed := result.speed:
        times = f"{speed.quantized:.3g} {speed.unit} against {speed.float32:.3g} in float"
        rows.append(("latency", f"{times}, {speed.float32 / speed.quantized:.2f}x, {speed.where}"))
    if result.sent_back:
        cost = ""
        if speed and speed.all_quantized:
            cost = f", which adds {max(speed.quantized / speed.all_quantized - 1, 0):.0%} to the time"
        if result.loss_without is not None:
            cost += f"; in integers the {'loss' if loss else 'error'} was {result.loss_without:.2g}"
        rows.append(("fallback", f"{len(result.sent_back)} layers to float{cost}"))
    rows += [
        ("worst layer", f"{layer.name} ({layer.op}), {layer.error:.3g}") for layer in result.layers[:3] if layer.error
    ]
    say(f"Quantization ({result.method}) of {report.output}")
    print_table(rows)
