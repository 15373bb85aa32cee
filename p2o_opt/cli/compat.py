"""The command lines of paddle2onnx and p2o, rewritten as `export`. docs/migrating.md has the mapping."""

import argparse
import contextlib
from pathlib import Path

import click

_SHORT = {
    "model_dir": "-m",
    "model_filename": "-mf",
    "params_filename": "-pf",
    "save_file": "-s",
    "opset_version": "-ov",
    "deploy_backend": "-d",
    "input_shape_dict": "-isd",
    "output_names": "-on",
}
_ALWAYS_ON = "every export is checked and run"
_NO_EFFECT = {
    "enable_onnx_checker": _ALWAYS_ON,
    "enable_verbose": "the summary says what was done; --json gives it as data",
    "enable_dev_version": "there is one converter",
    "enable_paddle_fallback": "unsupported operators are listed and refused",
    "enable_dist_prim_all": "operators are decomposed where the opset needs it",
    "deploy_backend": "choose the hardware with --profile",
    "save_calibration_file": "scales are stored in the model, as QDQ",
    "external_filename": "weights over 2 GB go to OUTPUT.data",
}
_TRANSLATED = ("enable_auto_update_opset", "export_fp16_model", "optimize_tool", "custom_ops")


def translated(args: list[str]) -> list[str]:
    """The arguments as they are, unless they are another tool's."""
    flags = {*_SHORT.values(), *(f"--{name}" for name in (*_SHORT, *_NO_EFFECT, *_TRANSLATED))}
    if len(args) >= 3 and args[0].endswith((".json", ".pdmodel")) and args[1].endswith(".pdiparams"):
        return ["export", args[0], "--weights", args[1], "--output", *args[2:]]
    if any(arg.partition("=")[0] in flags for arg in args) and (args[0] == "export" or args[0].startswith("-")):
        return _from_paddle2onnx(args[1:] if args[0] == "export" else args)
    return args


def _from_paddle2onnx(args: list[str]) -> list[str]:
    parser = argparse.ArgumentParser(prog="p2o-opt", add_help=False, allow_abbrev=False)
    for name in dict.fromkeys((*_SHORT, *_NO_EFFECT, *_TRANSLATED)):
        parser.add_argument(f"--{name}", *([_SHORT[name]] if name in _SHORT else []))
    given, rest = parser.parse_known_args(args)
    if given.model_dir is None:
        raise click.UsageError("paddle2onnx's flags need --model_dir. See `p2o-opt export --help` for p2o-opt's own.")
    if given.custom_ops not in (None, "{}"):
        raise click.UsageError("--custom_ops is not supported. Cut the model before the operator with --outputs.")
    folder = Path(given.model_dir)
    result = ["export", str(folder / (given.model_filename or ""))]
    result += ["--weights", str(folder / given.params_filename)] if given.params_filename else []
    result += ["--output", given.save_file] if given.save_file else []
    result += ["--precision", "fp16"] if _is_true(given.export_fp16_model, "--export_fp16_model") else []
    result += ["--profile", "none"] if given.optimize_tool == "None" else []
    if given.opset_version and given.opset_version.isdigit():
        result += ["--opset", str(max(int(given.opset_version), 10))]
        if int(given.opset_version) < 10:
            _note("--opset_version is raised to 10, the lowest that p2o-opt writes")
    elif given.opset_version:
        raise click.UsageError(f"--opset_version takes a number, not {given.opset_version!r}.")
    if _is_true(given.enable_auto_update_opset, "--enable_auto_update_opset") and given.opset_version:
        _note("--enable_auto_update_opset has no effect: newer operators are decomposed, or refused by name")
    result += _shapes(given.input_shape_dict) + _outputs(given.output_names)
    for name, reason in _NO_EFFECT.items():
        if getattr(given, name) is not None:
            _note(f"--{name} has no effect: {reason}")
    if given.save_file and folder.exists():
        with contextlib.suppress(OSError):  # the export says what is wrong with the path
            Path(given.save_file).parent.mkdir(parents=True, exist_ok=True)
    return result + rest


def _is_true(text: str | None, flag: str) -> bool:
    try:
        return click.BOOL(text or "false")
    except click.BadParameter as error:
        raise click.UsageError(f"{flag} takes True or False, not {text!r}.") from error


def _note(text: str) -> None:
    click.echo(f"Note: {text}.", err=True)


def _literal(text: str | None, flag: str, kinds: tuple[type, ...]) -> dict | list:
    import ast

    try:
        value = ast.literal_eval(text or "None") or {}
    except (ValueError, SyntaxError):
        value = None
    if not isinstance(value, kinds) or not isinstance(value, dict | list):
        raise click.UsageError(f"{flag} takes a Python {kinds[0].__name__}, not {text!r}.")
    return value


def _shapes(text: str | None) -> list[str]:
    shapes = dict(_literal(text, "--input_shape_dict", (dict,)))
    return [f"--input-shape={name}={str(sizes).strip('[]()')}" for name, sizes in shapes.items()]


def _outputs(text: str | None) -> list[str]:
    names = _literal(text, "--output_names", (list, dict))
    if isinstance(names, dict):
        return [f"--rename={old}={new}" for old, new in names.items()]
    return [f"--outputs={','.join(map(str, names))}"]
