"""`p2o-opt inspect`."""

import textwrap
from typing import TYPE_CHECKING, Any

import click

import p2o_opt
from p2o_opt.cli.command import command
from p2o_opt.cli.options import model_options, profile_option
from p2o_opt.cli.shell import conclude, json_option, print_table, say

if TYPE_CHECKING:
    from p2o_opt.commands.inspect import Fit, Inspection

_FORMATS = {"pir": "Paddle 3 program (PIR)", "legacy": "Paddle 1 or 2 program", "onnx": "ONNX model"}


@command("inference_model", "inference_model --profile rknn --check", "bundle.zip")
@click.argument("model")
@profile_option(help="Say whether this target would take the model.")
@click.option("--check", is_flag=True, help="Exit with 1 if the model does not convert, or the target would refuse it.")
@model_options
@click.option("--tensors", is_flag=True, help="List the names that --outputs takes.")
@json_option
def inspect(as_json: bool, check: bool, **arguments: Any) -> None:
    """Show a model's inputs, outputs and operators, and what a target would refuse."""
    result = p2o_opt.inspect(**arguments)
    failure = "The model does not convert." if result.refusal else ""
    if result.target and not result.target.runs:
        failure = failure or f"The profile {result.target.profile} does not take this model."
    conclude(result, as_json, _print_inspection, failure if check else "")


def _print_inspection(result: "Inspection") -> None:
    say(f"{result.source}: {_FORMATS[result.format]}, {'quantized' if result.quantized else 'not quantized'}")
    print_table([("input", port) for port in result.inputs] + [("output", port) for port in result.outputs])
    for line in result.remarks:
        say(f"  {line}")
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


def _print_fit(fit: "Fit") -> None:
    say(f"Profile {fit.profile}: {'takes this model' if fit.runs else 'does not take this model as it is'}")
    for line in [*fit.problems, *filter(None, [fit.next_step])]:
        say(f"  {line}")
    if fit.runs:
        print_table([(name, count, "rewrites") for name, count in fit.rewrites.items()])
    for line in fit.approximations:
        say(f"  Not exact: {line}")
