"""The `[options]` table of a profile's file: what else `export` was told, so that no flag need be repeated."""

import contextlib
import os
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from p2o_opt.errors import InputError, nearest
from p2o_opt.files import StrPath, read_toml, staged
from p2o_opt.profiles import BUILT_IN
from p2o_opt.workflow.options import FILE_OPTIONS, ModelOptions, split_precision

TABLE = "options"
SAMPLES = ("calib", "data")
NOT_OF_THE_MODEL = (*SAMPLES, "end_to_end")
_PATHS = (*FILE_OPTIONS, *SAMPLES)


def save_options(profile: Path, options: Mapping[str, Any], files: Mapping[str, StrPath | None]) -> None:
    """Add the table to a profile. The paths of `files` start from the profile's folder."""
    paths = {name: _from(profile.parent, Path(path)) for name, path in files.items() if path}
    text = profile.read_bytes() + b"\n" + tomli_w.dumps({TABLE: {**options, **paths}}).encode(errors="replace")
    with staged(profile) as draft:
        draft.write_bytes(text)


def _from(folder: Path, path: Path) -> str:
    with contextlib.suppress(ValueError):  # on Windows, there is no way from one drive to another
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    return path.resolve().as_posix()


def saved_options(profile: StrPath) -> dict[str, Any] | None:
    """By the names of `export`'s arguments. None if the profile has no such table."""
    name, _ = split_precision(profile)
    if name in BUILT_IN or not (path := Path(name)).is_file() or (table := read_toml(path).get(TABLE)) is None:
        return None
    kinds = typing.get_type_hints(ModelOptions) | dict.fromkeys(_PATHS, str) | {"end_to_end": bool}
    try:
        options = msgspec.convert(table, dict[str, Any])
        for key in options.keys() - kinds.keys():
            raise InputError(f"{path} has the unknown key {key!r} in [{TABLE}]. {nearest(key, kinds)}")
        options = {key: msgspec.convert(value, kinds[key]) for key, value in options.items()}
    except msgspec.ValidationError as error:
        raise InputError(f"{path} has a wrong value in [{TABLE}]: {error}. Correct it.") from error
    beside = {key: path.parent / options[key] for key in _PATHS if key in options}
    return options | {key: file for key, file in beside.items() if key != "preset" or file.is_file()}


def over(defaults: Mapping[str, Any] | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The command line passes None, False or an empty list for a flag that was not given."""
    return {**given, **{name: value for name, value in (defaults or {}).items() if not given.get(name)}}
