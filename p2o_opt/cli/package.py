"""`p2o-opt package`."""

from typing import Any

import click

import p2o_opt
from p2o_opt.cli.export import print_quantization
from p2o_opt.cli.options import export_options
from p2o_opt.cli.shell import file_size, json_option, print_json, print_table, progress_bar, say, warn


@click.command()
@click.argument("model")
@click.option("-o", "--output", required=True, metavar="BUNDLE", help="A folder, or a .zip, .tar or .tar.gz.")
@click.option(
    "--profile",
    "profiles",
    multiple=True,
    default=["cpu"],
    show_default=True,
    metavar="NAME|FILE",
    help="Repeat it for a model of each. NAME:int8 gives one its own precision.",
)
@click.option("--ort", is_flag=True, help="Add the .ort form, and the operator list for a minimal onnxruntime.")
@click.option("--report/--no-report", default=True, help="Time the models and add report.html.  [default: yes]")
@export_options
@json_option
def package(as_json: bool, **arguments: Any) -> None:
    """Export a model into a bundle that is ready to ship.

    MODEL is as for `export`. The bundle holds the model, a manifest, a golden sample and a runner that checks it.
    """
    with progress_bar() as progress:
        bundle = p2o_opt.package(**arguments, progress=progress)
    if as_json:
        print_json(bundle)
    else:
        say(f"Wrote {bundle.output}")
        about = {m.file: f"{m.precision}, onnxruntime {m.min_onnxruntime} or later" for m in bundle.manifest.models}
        print_table([(name, file_size(size), about.get(name, "")) for name, size in bundle.files.items()])
        for report in bundle.reports:
            if report.quantization:
                print_quantization(report.quantization, report)
        say("Run its run.py on the device, to check the golden sample there.")
    warn(bundle.warnings)
