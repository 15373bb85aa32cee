"""`p2o-opt run`."""

from typing import TYPE_CHECKING, Any

import click

import p2o_opt
from p2o_opt.cli.command import command
from p2o_opt.cli.options import model_options, toolchain_option
from p2o_opt.cli.shell import conclude, json_option, progress_bar, say

if TYPE_CHECKING:
    from p2o_opt.commands.run import Answers


@command("model.onnx photo.jpg --draw answer.png", "bundle photos --json")
@click.argument("model")
@click.argument("photos", nargs=-1, metavar="[PHOTO]...")
@click.option("--text", multiple=True, metavar="TEXT", help="In place of photos, for a model that has a tokenizer.")
@click.option(
    "--draw", metavar="FOLDER|FILE", help="Draw each answer on its photo. One photo may go to a .png or .jpg."
)
@click.option("--profile", metavar="NAME", help="Of a bundle.  [default: its first]")
@click.option("--model", "name", metavar="NAME", help="One of a bundle's several models.  [default: its pipeline]")
@click.option("--threads", type=click.IntRange(0), default=0, metavar="N", help="[default: one for each core]")
@toolchain_option
@model_options
@json_option
def run(as_json: bool, **arguments: Any) -> None:
    """Print a model's answer for each photo.

    MODEL is as for `export`, or a bundle. A PHOTO is an image file, or a folder of them.
    """
    with progress_bar() as progress:
        answers = p2o_opt.run(**arguments, progress=progress)
    conclude(answers, as_json, _print_answers, "\n".join(each.error for each in answers.failures))


def _print_answers(answers: "Answers") -> None:
    from p2o_opt.commands.run import PhotoAnswer
    from p2o_opt.inference.answers import describe

    for result in answers.results:
        if len(answers.results) + len(answers.failures) > 1 and isinstance(result, PhotoAnswer):
            say(f"{result.photo}, page {result.page}:" if result.page else f"{result.photo}:")
        say(describe(answers.task, result.answer))
