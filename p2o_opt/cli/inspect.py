"""`p2o-opt inspect`."""

import textwrap
from typing import TYPE_CHECKING, Any

import click

import p2o_opt
from p2o_opt.cli.options import input_shape_option
from p2o_opt.cli.shell import json_option, print_json, print_table, say

if TYPE_CHECKING:
    from p2o_opt.commands.inspect import Fit, Inspection

_FORMATS = {"pir": "Paddle 3 program (PIR)", "legacy": "Paddle 1 or 2 program", "onnx": "ONNX model"}


@click.command()
@click.argument("model")
@click.option("--profile", metavar="NAME|FILE", help="Say whether this target would take the model.")
@input_shape_option
@click.option("--tensors", is_flag=True, help="List the names that --outputs takes.")
@click.option("--cut-nms", is_flag=True, help="Look at a detector without its NMS.")
@click.option("--weights", metavar="FILE", help="The weights, if they are not beside the program.")
@json_option
def inspect(as_json: bool, **arguments: Any) -> None:
    """Show a model's inputs, outputs and operators, and what a target would refuse."""
    found = p2o_opt.inspect(**arguments)
    if as_json:
        print_json(found)
    else:
        _print_inspection(found)


def _print_inspection(found: "Inspection") -> None:
    say(f"{found.source}: {_FORMATS[found.format]}, {'quantized' if found.quantized else 'not quantized'}")
    print_table([("input", port) for port in found.inputs] + [("output", port) for port in found.outputs])
    say(f"Operators ({sum(found.operators.values())})")
    print_table([(name, n, "unsupported" * (name in found.unsupported)) for name, n in found.operators.items()])
    if found.tensors is not None:
        say("Tensors")
        print_table([(tensor.port, tensor.operator) for tensor in found.tensors])
    if found.refusal:
        say("Does not convert")
        say(textwrap.indent(found.refusal, "  "))
    if found.target:
        _print_fit(found.target)


def _print_fit(fit: "Fit") -> None:
    say(f"Profile {fit.profile}: {'takes this model' if fit.runs else 'does not take this model as it is'}")
    for line in [*fit.problems, *filter(None, [fit.next_step])]:
        say(f"  {line}")
    if fit.runs:
        print_table([(name, count, "rewrites") for name, count in fit.rewrites.items()])
    for line in fit.approximations:
        say(f"  Not exact: {line}")
