"""`p2o-opt verify`."""

from typing import Any

import click

import p2o_opt
from p2o_opt.cli.command import command
from p2o_opt.cli.options import POSITIVE, choice, model_options, pairs, toolchain_option
from p2o_opt.cli.shell import json_option, print_json, print_table, say, warn


@command("inference_model model.onnx --data photos", "bundle.zip")
@click.argument("model")
@click.argument("other", required=False)
@click.option("--data", metavar="PATH", help="Samples to compare on.  [default: synthetic inputs]")
@click.option("--tolerance", type=POSITIVE, metavar="ERROR", help="[default: 0.001; wider for int8 and fp16]")
@click.option(
    "--reference",
    type=choice("auto", "paddle", "baseline"),
    default="auto",
    help="What runs a Paddle MODEL.  [default: Paddle if it is installed, else the baseline conversion]",
)
@click.option("--provider", metavar="NAME", help="The execution provider that runs OTHER.  [default: CPU]")
@click.option(
    "--provider-option",
    "provider_options",
    multiple=True,
    metavar="KEY=VALUE",
    callback=pairs(str, str.split),
    help="Passed to the provider.",
)
@toolchain_option
@model_options
@json_option
def verify(as_json: bool, **arguments: Any) -> None:
    """Compare two models, or check a bundle.

    MODEL is the reference, in any form that export takes, and OTHER the model to check. A bundle is given alone.
    Options such as --weights and --outputs describe MODEL.
    """
    verdict = p2o_opt.verify(**arguments)
    if as_json:
        print_json(verdict)
    elif verdict.files:
        say(f"All {len(verdict.files)} files match {verdict.reference}.")
    else:
        say(f"Agrees with {verdict.reference} on {verdict.samples} {verdict.data} inputs, within {verdict.tolerance:g}")
        print_table(
            [(name, f"{error:.2g}", f"relative, by {verdict.measure}") for name, error in verdict.errors.items()]
        )
    warn(verdict.warnings)
