"""`p2o-opt evaluate`."""

from typing import TYPE_CHECKING, Any

import click

import p2o_opt
from p2o_opt.cli.command import command
from p2o_opt.cli.options import model_options, toolchain_option
from p2o_opt.cli.shell import conclude, json_option, print_table, progress_bar, say

if TYPE_CHECKING:
    from p2o_opt.tasks.comparison import Score
    from p2o_opt.workflow.scoring import Evaluation


@command("old.onnx new.onnx --data photos --labels labels.txt --max-loss 1")
@click.argument("models", metavar="MODEL [OTHER]...", nargs=-1, required=True)
@click.option("--data", metavar="PATH", required=True, help="A folder of images or .npz, or one .npy or .npz.")
@click.option(
    "--labels",
    metavar="PATH",
    help="A list as PaddleOCR, PaddleClas or PaddleSeg write it, COCO JSON, or a folder of masks.  "
    "[default: MODEL's answers]",
)
@click.option(
    "--max-loss",
    type=click.FloatRange(0),
    metavar="POINTS",
    help="Exit with 1 if an OTHER's main score is more than this under MODEL's.",
)
@click.option("--worst", type=click.IntRange(0), default=5, show_default=True, help="How many bad samples to name.")
@click.option("--model", "name", metavar="NAME", help="One of a bundle's several models.  [default: its pipeline]")
@toolchain_option
@model_options
@json_option
def evaluate(as_json: bool, **arguments: Any) -> None:
    """Score models on their task: accuracy, H-mean, mAP or mIoU.

    Each is in any form that export takes, or a bundle, which takes part with each of its profiles. Each OTHER is
    compared with MODEL, sample by sample.
    """
    with progress_bar() as progress:
        evaluation = p2o_opt.evaluate(progress=progress, **arguments)
    losses = [
        f"{each.model} loses {each.loss:.2f}" for each in evaluation.models if each.model in evaluation.over_limit
    ]
    failure = f"{'; '.join(losses)} points, and --max-loss is {arguments['max_loss']:g}." if losses else ""
    conclude(evaluation, as_json, print_evaluation, failure)


def print_evaluation(evaluation: "Evaluation") -> None:
    first, labelled = evaluation.models[0], evaluation.against == "labels"
    against = "their labels" if labelled else f"the answers of {first.model}"
    say(f"{evaluation.task} on {evaluation.samples} samples, against {against} (± is 95% confidence)")
    rows = [["", *first.scores]]
    for model in evaluation.models if labelled else evaluation.models[1:]:
        rows.append([model.model, *(f"{each.value:.2f} ± {each.margin:.2f}" for each in model.scores.values())])
        if labelled and model is not first:
            rows.append(["  difference", *map(_difference, model.scores.values())])
    print_table(rows)
    for model in evaluation.models:
        if model.worst:
            say(f"Worst for {model.model}" + ("" if model is first else f", beside {first.model}"))
            print_table([(each.name, f"{each.answer!r}, not {each.expected!r}") for each in model.worst])


def _difference(score: "Score") -> str:
    return f"{score.difference:+.2f} ± {score.difference_margin:.2f}"
