"""`p2o-opt inspect`."""

import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

import p2o_opt
from p2o_opt.cli.command import command
from p2o_opt.cli.options import model_options, profile_option
from p2o_opt.cli.shell import conclude, json_option, print_table, say

if TYPE_CHECKING:
    from p2o_opt.commands.inspect import BundleInspection, Fit, Inspection
    from p2o_opt.deploy.manifest import Model

_FORMATS = {"pir": "Paddle 3 program (PIR)", "legacy": "Paddle 1 or 2 program", "onnx": "ONNX model"}
_ONLY_IN_JSON = ("passes", "onnxsim", "onnxoptimizer", "quantize", "target")  # of the settings, as they are long


@command("inference_model", "inference_model --profile rknn --check", "bundle.zip")
@click.argument("model")
@profile_option(help="Say whether this target would take the model.")
@click.option("--check", is_flag=True, help="Exit with 1 if the model does not convert, or the target would refuse it.")
@model_options
@click.option("--tensors", is_flag=True, help="List the names that --outputs takes.")
@json_option
def inspect(as_json: bool, check: bool, **arguments: Any) -> None:
    """Show a model's inputs, outputs and operators, and what a target would refuse.

    For an export or a bundle, it also shows what made it, and the oldest runtime that loads it.
    """
    result = p2o_opt.inspect(**arguments)
    if result.format == "bundle":
        return conclude(result, as_json, _print_bundle, "The bundle has changed." if check and result.refusal else "")
    failure = "The model does not convert." if result.refusal else ""
    if result.target and not result.target.runs:
        failure = failure or f"The profile {result.target.profile} does not take this model."
    conclude(result, as_json, _print_inspection, failure if check else "")


def _print_inspection(result: "Inspection") -> None:
    kind = f"{result.format} model"
    if result.format in _FORMATS:
        kind = f"{_FORMATS[result.format]}, {'quantized' if result.quantized else 'not quantized'}"
    say(f"{result.source}: {kind}")
    print_table(list(_rows(result)))
    for line in result.remarks:
        say(f"  {line}")
    if result.operators:
        say(f"Operators ({sum(result.operators.values())})")
    print_table([(op, n, "unsupported" if op in result.unsupported else "") for op, n in result.operators.items()])
    if result.tensors is not None:
        say("Tensors")
        print_table([(tensor.port, tensor.operator) for tensor in result.tensors])
    if result.refusal:
        say("Does not convert")
        say(textwrap.indent(result.refusal, "  "))
    if result.target:
        _print_fit(result.target)


def _print_bundle(result: "BundleInspection") -> None:
    say(f"{result.source}: a bundle, packaged by p2o-opt {result.tools.get('p2o-opt')}")
    for model in result.models:
        say(f"{model.file}: {model.precision}")
        print_table(list(_rows(model)))
    if result.refusal:
        say(result.refusal)


def _rows(model: "Inspection | Model") -> Iterator[tuple[str, object]]:
    yield from (("input", port) for port in model.inputs)
    yield from (("output", port) for port in model.outputs)
    if model.task:
        yield "task", model.task
    for index, step in enumerate(model.preprocessing.steps if model.preprocessing else ()):
        settings = {name: value for name, value in step.items() if name != "op" and value}
        yield "" if index else "photos", f"{step['op']} {_text(settings)}"
    if model.profile:
        yield "profile", model.profile
    if model.min_onnxruntime:
        yield "needs", f"onnxruntime {model.min_onnxruntime} or later"
    if made := model.provenance:
        yield from ((f"source {part}", f"sha256 {digest}") for part, digest in made.source.items())
        if calibration := made.calibration:
            yield "calibration", f"sha256 {calibration.sha256} ({calibration.files} files)"
        settings = {name: value for name, value in made.settings.items() if name not in _ONLY_IN_JSON}
        yield from ((name.replace("_", "-"), _text(value)) for name, value in (settings | made.options).items())
        yield "tools", _text(made.tools)


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_text(each)}" for name, each in value.items())
    if isinstance(value, list | tuple):
        return ",".join(map(_text, value))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _print_fit(fit: "Fit") -> None:
    say(f"Profile {fit.profile}: {'takes this model' if fit.runs else 'does not take this model as it is'}")
    for line in [*fit.problems, *filter(None, [fit.next_step])]:
        say(f"  {line}")
    if fit.runs:
        print_table([(name, count, "rewrites") for name, count in fit.rewrites.items()])
    for line in fit.approximations:
        say(f"  Not exact: {line}")
