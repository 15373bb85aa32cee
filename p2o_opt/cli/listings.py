"""`p2o-opt profiles` and `p2o-opt passes`."""

import click

from p2o_opt.cli.command import command
from p2o_opt.cli.options import profile_names, profile_option
from p2o_opt.cli.shell import json_option, print_json, print_table, say


@command("", "arm > my-board.toml")
@click.argument(
    "name",
    required=False,
    metavar="[NAME]",
    shell_complete=lambda _, __, start: [name for name in profile_names() if name.startswith(start)],
)
@json_option
def profiles(name: str | None, as_json: bool) -> None:
    """List the profiles, or show all the settings of one."""
    from p2o_opt.files import os_errors
    from p2o_opt.profiles import BUILT_IN, as_toml, load_profile

    if name is None:
        summaries = {each: load_profile(each).description for each in BUILT_IN}
        return print_json(summaries) if as_json else print_table(list(summaries.items()), indent=0)
    from p2o_opt.optimize.schedule import switched

    with os_errors():
        profile = switched(load_profile(name))
    if as_json:
        return print_json(profile)
    say(as_toml(profile).rstrip())


@command("--profile arm")
@profile_option(default="cpu", show_default=True, help="Whose switches to show.")
@json_option
def passes(profile: str, as_json: bool) -> None:
    """List the optimization passes, and which are on."""
    from p2o_opt.files import os_errors
    from p2o_opt.optimize.schedule import SUMMARIES, Schedule, switched
    from p2o_opt.profiles import load_profile

    with os_errors():
        on = Schedule.of(switched(load_profile(profile))).names
    if as_json:
        print_json({name: {"enabled": name in on, "summary": summary} for name, summary in SUMMARIES.items()})
    else:
        print_table([(name, "on" if name in on else "off", text) for name, text in SUMMARIES.items()], indent=0)
