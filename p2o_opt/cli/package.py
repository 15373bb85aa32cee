"""`p2o-opt package`."""

from collections import Counter
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

import p2o_opt
from p2o_opt.cli.command import Command, command
from p2o_opt.cli.evaluate import print_evaluation
from p2o_opt.cli.export import print_quantization, print_tuning
from p2o_opt.cli.options import export_options, profile_option, toolchain_option
from p2o_opt.cli.shell import conclude, file_size, json_option, print_table, progress_bar, say

if TYPE_CHECKING:
    from p2o_opt.commands.package import Bundle


def _by_profile(context: click.Context, _: click.Parameter, given: tuple[tuple[str, str], ...]) -> dict[str, dict]:
    """Each profile's words are parsed as the command's own flags are."""
    words: dict[str, list[str]] = {}
    for profile, option in given:
        words.setdefault(profile, []).append(f"--{option.removeprefix('--')}")
    parser = export_options(Command("package", examples=()))
    tables = {}
    for profile, own in words.items():
        parsed = parser.make_context(context.command_path, own)
        names = [name for name in parsed.params if parsed.get_parameter_source(name) is ParameterSource.COMMANDLINE]
        tables[profile] = {name: parsed.params[name] for name in names}
    return tables


@command(
    "inference_model -o bundle.zip --profile cpu --profile arm --calib photos",
    "detector -o bundle --profile cpu --profile rknn --only rknn cut-nms",
    "det cls rec -o ocr --dictionary keys.txt --calib photos",
)
@click.argument("model", nargs=-1, required=True, metavar="MODEL...")
@click.option("-o", "--output", required=True, metavar="PATH", help="A folder, or a .zip, .tar or .tar.gz.")
@profile_option(
    "profiles",
    multiple=True,
    default=["cpu"],
    show_default=True,
    help="Repeat it for a model of each. NAME:int8 gives one its own precision.",
)
@click.option(
    "--only",
    nargs=2,
    multiple=True,
    metavar="PROFILE OPTION[=VALUE]",
    callback=_by_profile,
    help="Give an option to one profile alone, as in --only rknn cut-nms.",
)
@click.option(
    "--golden", metavar="PATH", help="A sample that may ship, as the golden input.  [default: a drawn picture]"
)
@click.option("--ort", is_flag=True, help="Add the .ort form, and the operator list for a minimal onnxruntime.")
@click.option("--report/--no-report", default=True, help="Time the models and add report.html.  [default: yes]")
@click.option("--labels", metavar="PATH", help="Those of --data, as for `evaluate`: score the task beside float.")
@toolchain_option
@export_options
@json_option
def package(as_json: bool, **arguments: Any) -> None:
    """Export models into a bundle that is ready to ship.

    MODEL is as for `export`. The bundle holds the models, a manifest, golden samples, and a runner that checks them and
    takes photos to their answers. A text detector, a direction classifier if wanted, and a recognizer make an OCR
    chain, for which --calib is a folder of whole photos.
    """
    with progress_bar() as progress:
        bundle = p2o_opt.package(**arguments, progress=progress)
    conclude(bundle, as_json, _print_bundle)


def _print_bundle(bundle: "Bundle") -> None:
    from p2o_opt.deploy.contents import SHARED_FOLDERS

    sizes: Counter[str] = Counter()
    for name, size in bundle.files.items():
        top = name.partition("/")[0]
        sizes[f"{top}/" if top in SHARED_FOLDERS else name] += size
    about = {
        m.file: f"{m.task}, {m.precision}" + (m.min_onnxruntime and f", onnxruntime {m.min_onnxruntime} or later")
        for m in bundle.manifest.models
    }
    say(f"Wrote {bundle.output}")
    print_table([(name, file_size(size), about.get(name, "")) for name, size in sizes.items()])
    for report in bundle.reports:
        if report.tuning:
            print_tuning(report.tuning)
        if report.quantization:
            print_quantization(report.quantization, report)
    for evaluation in bundle.evaluations:
        if evaluation.against == "labels":
            print_evaluation(evaluation)
    say("On the device, `python run.py` checks the golden samples, and `python run.py PHOTO` gives an answer.")
