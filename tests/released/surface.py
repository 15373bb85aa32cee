"""All that a program may rely on: parameters, flags, names and JSON keys.

At a release, `python tests/released/surface.py > tests/released/COMMIT.json` records them.
"""

import inspect
import json
import typing

import msgspec
from click.testing import CliRunner

import p2o_opt
from p2o_opt import errors
from p2o_opt.cli import main


def surface():
    """One line of text for each thing."""
    lines = [f"class {name}" for name, each in vars(errors).items() if is_error(each)]
    for name in set(p2o_opt.__all__) - {"Error"}:
        function = getattr(p2o_opt, name)
        for place, each in enumerate(inspect.signature(function).parameters.values()):
            if each.kind != each.VAR_KEYWORD:
                position = f" at {place}" if each.kind == each.POSITIONAL_OR_KEYWORD else ""
                lines.append(f"{name}({each.name}{position}) defaults to {each.default!r}")
        lines += keys(msgspec.inspect.type_info(typing.get_type_hints(function)["return"]), f"{name} returns ")
    for name, command in main.commands.items():
        for option in command.params:
            for flag in option.opts + option.secondary_opts:
                lines.append(f"p2o-opt {name} {flag}")
                lines += [f"p2o-opt {name} {flag} {choice}" for choice in getattr(option.type, "choices", ())]
    lines += [f"pass {name}" for name in printed("passes")]
    lines += [f"profile {name}" for name in printed("profiles")]
    for key, value in printed("profiles", "none").items():
        lines += [f"profile key {key}.{inner}" for inner in value] if isinstance(value, dict) else []
        lines.append(f"profile key {key}")
    return sorted(lines)


def is_error(thing):
    return isinstance(thing, type) and issubclass(thing, p2o_opt.Error)


def printed(*command):
    return json.loads(CliRunner().invoke(main, [*command, "--json"]).stdout)


def keys(kind, prefix):
    for field in getattr(kind, "fields", ()):
        yield prefix + field.encode_name
        yield from keys(field.type, f"{prefix}{field.encode_name}.")
    for inner in (*getattr(kind, "types", ()), *(getattr(kind, name, None) for name in ("item_type", "value_type"))):
        yield from keys(inner, prefix) if inner else ()


if __name__ == "__main__":
    print(json.dumps(surface(), indent=0))
