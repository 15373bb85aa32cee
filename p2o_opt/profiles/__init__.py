"""Hardware profiles: all that differs from one target to another, as data."""

import re
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from p2o_opt.errors import InputError, nearest
from p2o_opt.files import StrPath, read_toml
from p2o_opt.profiles.migration import from_version_1
from p2o_opt.profiles.schema import VERSION, Profile

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def load_profile(name: StrPath) -> Profile:
    """A built-in profile, or a TOML file."""
    path = _find(str(name), Path())
    table = _table(path, [])
    _check_keys(table, Profile, path)
    try:
        return msgspec.convert({"name": path.stem} | table, Profile)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: {re.sub(r'[$][.]', '', str(error))}. See docs/profiles.md.") from error


def as_toml(profile: Profile, named: bool = False) -> str:
    """All its settings. A file that is not `named` gives the profile its own name."""

    def present(table: dict[str, Any]) -> dict[str, Any]:  # TOML has no null
        return {key: present(v) if isinstance(v, dict) else v for key, v in table.items() if v is not None}

    settings = {"version": VERSION} | msgspec.to_builtins(profile)
    return tomli_w.dumps(present(settings if named else settings | {"name": None}))


def _find(name: str, folder: Path) -> Path:
    if name in BUILT_IN or (name.lower() in BUILT_IN and not (folder / name).is_file()):
        return BUILT_IN[name.lower()]
    if not (folder / name).is_file():
        raise InputError(f"There is no profile {name!r}. {nearest(name, BUILT_IN)} A profile can also be a .toml file.")
    return (folder / name).resolve()


def _table(path: Path, children: list[Path]) -> dict[str, Any]:
    """The file's settings, over those of the profile that it extends."""
    if path in children:
        raise InputError(f"The profile {path} extends itself. Let it extend a built-in profile.")
    table = read_toml(path)
    table.pop("options", None)  # those of the model, which workflow/saved_options.py reads
    version = table.pop("version", 1)
    if version not in (1, VERSION):
        raise InputError(f"{path} is not a version {VERSION} profile. Correct its `version`, or upgrade p2o-opt.")
    table = from_version_1(table) if version == 1 else table
    if "extends" in table:
        parent = _table(_find(str(table.pop("extends")), path.parent), [*children, path])
        parent.pop("name", None)
        table = _merged(parent, table)
    return table


def _merged(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    merged = parent | child
    for key in parent.keys() & child.keys():
        if isinstance(parent[key], dict) and isinstance(child[key], dict):
            merged[key] = parent[key] | child[key]
    return merged


def _check_keys(table: dict[str, Any], kind: Any, path: Path) -> None:
    fields = {field.name: field.type for field in msgspec.structs.fields(kind)}
    for key, value in table.items():
        if key not in fields:
            choices = [*fields, "extends", "version"] if kind is Profile else fields
            raise InputError(f"{path} has the unknown key {key!r}. {nearest(key, choices)}")
        if isinstance(value, dict) and hasattr(fields[key], "__struct_fields__"):
            _check_keys(value, fields[key], path)
