"""`p2o-opt run`."""

from typing import Any

import click

import p2o_opt
from p2o_opt.cli.command import command
from p2o_opt.cli.options import model_options
from p2o_opt.cli.shell import json_option, print_json, progress_bar, say, warn


@command("model.onnx photo.jpg --draw answer.png", "bundle photos --json")
@click.argument("model")
@click.argument("photos", nargs=-1, required=True, metavar="PHOTO...")
@click.option(
    "--draw", metavar="FOLDER|FILE", help="Draw each answer on its photo. One photo may go to a .png or .jpg."
)
@click.option("--profile", metavar="NAME", help="Of a bundle.  [default: its first]")
@click.option("--model", "name", metavar="NAME", help="One of a bundle's several models.  [default: its OCR pipeline]")
@model_options
@json_option
def run(as_json: bool, **arguments: Any) -> None:
    """Print a model's answer for each photo.

    MODEL is as for `export`, or a bundle. A PHOTO is an image file, or a folder of them.
    """
    from p2o_opt.inference.answers import describe

    with progress_bar() as progress:
        answers = p2o_opt.run(**arguments, progress=progress)
    if as_json:
        print_json(answers)
    else:
        for result in answers.results:
            if len(answers.results) > 1:
                say(f"{result.photo}:")
            say(describe(answers.task, result.answer))
    warn(answers.warnings)
