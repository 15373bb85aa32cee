"""`--config FILE`: a TOML table for each command, which becomes click's defaults, so that flags override it."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from p2o_opt.errors import nearest
from p2o_opt.files import os_errors, read_toml

CONFIG = "config file"  # in the context's meta


def _load(context: click.Context, _: click.Parameter, given: str | None) -> None:
    if given is None or context.resilient_parsing:
        return
    path, name = Path(given), context.command.name or ""
    with os_errors():
        tables = read_toml(path)
    commands = getattr(context.find_root().command, "commands", [name])
    for key, table in tables.items():
        if key not in commands or not isinstance(table, dict):
            raise click.BadParameter(f"{key!r} is not the table of a command. {nearest(key, commands)}")
    if name not in tables:
        raise click.BadParameter(f"{path} has no [{name}] table.")
    context.meta[CONFIG] = path
    context.default_map = dict(_Table(context.command, path.parent).defaults(tables[name]))


config_option = click.option(
    "--config",
    metavar="FILE",
    is_eager=True,
    expose_value=False,
    callback=_load,
    help="Take arguments and options from this TOML file's table for the command.",
)


class _Table:
    """Reads one command's table. Its keys are the flags' names, and its paths start from `folder`."""

    def __init__(self, command: click.Command, folder: Path) -> None:
        self.folder = folder
        self.parameters: dict[str, click.Parameter] = {}
        for each in sorted(command.params, key=lambda each: isinstance(each, click.Option)):
            flags = [flag[2:] for flag in each.opts if flag.startswith("--")] or [each.name or ""]
            for key in flags if each.name != "config" else ():
                # `run` has a MODEL and a --model, which then goes by its name in Python
                self.parameters[each.name or "" if key in self.parameters else key] = each

    def defaults(self, table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        for key, value in table.items():
            parameter = self._parameter(key)
            words: list[Any] = list(self._only(value) if key == "only" else self._words(key, value))
            yield parameter.name or "", words if _takes_many(parameter) else words[0]

    def _parameter(self, key: str) -> click.Parameter:
        if (parameter := self.parameters.get(key.replace("_", "-"))) is None:
            raise click.BadParameter(f"the command has no option {key!r}. {nearest(key, self.parameters)}")
        return parameter

    def _words(self, key: str, value: Any) -> list[Any]:
        """What would follow the flag, each time that it is given."""
        parameter = self._parameter(key)
        if getattr(parameter, "is_flag", False) != isinstance(value, bool):
            raise click.BadParameter(f"{key} takes {'a value, not ' if isinstance(value, bool) else ''}true or false.")
        if isinstance(value, bool):
            return [value]
        if parameter.type is click.STRING and not isinstance(value, str | list | dict) and not parameter.callback:
            raise click.BadParameter(f"{key} takes text. Put it in quotes.")  # or the version 1.20 would be 1.2
        if _takes_many(parameter) and isinstance(value, dict):
            return [f"{name}={_word(each)}" for name, each in value.items()]
        words = list(map(_word, value)) if _takes_many(parameter) and isinstance(value, list) else [_word(value)]
        return [self._path(word, parameter) for word in words] if takes_path(parameter) else words

    def _only(self, tables: Any) -> Iterator[tuple[str, str]]:
        """`package` has a table of options for each profile that needs one."""
        if not (isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())):
            raise click.BadParameter("only takes a table for each profile, as in [package.only.rknn].")
        for profile, table in tables.items():
            for key, value in table.items():
                name, flag = self._words("profile", profile)[0], key.replace("_", "-")
                yield from ((name, flag if w is True else f"{flag}={w}") for w in self._words(key, value) if w)

    def _path(self, word: str, parameter: click.Parameter) -> str:
        """A word that may also be a name, such as a profile's, is a path only if that file is there."""
        path = self.folder / os.path.expanduser(word)  # noqa: PTH111 (Path's own raises on an unknown user)
        may_be_name = parameter.metavar in ("NAME|FILE", "PYTHON")
        files = str(path), str(path).rpartition(":")[0]  # a profile may have its precision after a colon
        is_there = any(map(os.path.isfile, files)) or ("/" in word and path.is_dir())
        return str(path) if is_there or not may_be_name else word


def takes_path(parameter: click.Parameter) -> bool:
    """An option's metavar tells. Every argument is a path, unless its metavar is NAME."""
    metavar = parameter.metavar or ""
    if isinstance(parameter, click.Argument):
        return metavar.strip("[]") != "NAME"
    return any(word in metavar for word in ("FILE", "FOLDER", "PATH", "PYTHON"))


def _takes_many(parameter: click.Parameter) -> bool:
    return parameter.multiple or parameter.nargs == -1


def _word(value: Any) -> str:
    if isinstance(value, dict):
        raise click.BadParameter(f"the table {value} stands where a value belongs.")
    return ",".join(map(_word, value)) if isinstance(value, list) else str(value)
