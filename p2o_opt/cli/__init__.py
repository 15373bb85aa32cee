"""The command line. Each command parses, calls the function of its name, and prints."""

import click

from p2o_opt import __version__
from p2o_opt.cli import bench, evaluate, export, inspect, listings, package, run, verify
from p2o_opt.cli.shell import CommandGroup


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, "--version", "-v")
def main() -> None:
    """Take a PaddlePaddle inference model to a small, fast, verified model for edge hardware."""


for _command in (
    export.export,
    inspect.inspect,
    verify.verify,
    evaluate.evaluate,
    bench.bench,
    package.package,
    run.run,
    listings.profiles,
    listings.passes,
):
    main.add_command(_command)
