"""The options that commands share. Each arrives under the name of the Python function's argument."""

import functools
import importlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import click

from p2o_opt.cli.command import option

F = TypeVar("F", bound=Callable[..., Any])
Callback = Callable[[click.Context, click.Parameter, Any], Any]


def _numbers(kind: type) -> Callable[[str], tuple]:
    return lambda text: tuple(kind(part) for part in text.strip("[]() ").rstrip(",").split(","))


sizes, _floats = _numbers(int), _numbers(float)


def parsed(parse: Callable[[Any], Any]) -> Callback:
    def callback(_: click.Context, option: click.Parameter, given: Any) -> Any:
        try:
            return parse(given) if given else None
        except ValueError:
            raise click.BadParameter(f"write it as {option.metavar}.") from None

    return callback


def pairs(parse: Callable[[str], Any], split: Callable[[str, str, int], list[str]] = str.rsplit) -> Callback:
    def table(entries: Sequence[str]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, text in (split(entry, "=", 1) for entry in entries):
            if values.setdefault(name, value := parse(text)) != value:
                raise click.BadParameter(f"{name!r} is given two values.")
        return values

    return parsed(table)


def _names(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return [name.strip() for entry in given for name in entry.split(",") if name.strip()]


def _keys_of(module: str, table: str) -> Callable[[], Iterable[str]]:
    """For the shell's completion. Only then is the module imported."""
    return lambda: getattr(importlib.import_module(f"p2o_opt.{module}"), table)


def choice(*choices: str) -> click.Choice:
    return click.Choice(choices, case_sensitive=False)


def _all_of(*options: Callable[[F], F]) -> Callable[[F], F]:
    def add(command: F) -> F:
        for each in reversed(options):
            command = each(command)
        return command

    return add


POSITIVE = click.FloatRange(0, min_open=True)
profile_names = _keys_of("profiles", "BUILT_IN")
_pass_names = _keys_of("optimize.schedule", "SUMMARIES")
_LIST: dict[str, Any] = {"multiple": True, "metavar": "NAME,...", "callback": _names}
_graph, _photos, _answers, _accuracy, _target = (
    functools.partial(option, section=title)
    for title in ("The graph", "Photos", "Answers", "Precision and accuracy", "The target and the passes")
)

profile_option = functools.partial(option, "--profile", metavar="NAME|FILE", names=profile_names)
toolchain_option = option("--toolchain", metavar="PYTHON", help="For an .rknn file: the Python that has rknn-toolkit2.")
input_shape_option = functools.partial(
    option, "--input-shape", "input_shapes", multiple=True, metavar="NAME=1,3,48,320"
)

model_options = _all_of(
    _graph("--weights", metavar="FILE", help="The weights, if they are not beside the program."),
    _graph(
        "--opset", type=int, metavar="N", help="The ONNX opset, obeyed or refused.  [default: 17, or the profile's]"
    ),
    input_shape_option(section="The graph", callback=pairs(sizes), help="Set an input's shape; -1 is a dynamic size."),
    _graph("--outputs", **_LIST, help="Cut the model at these tensors."),
    _graph("--cut-nms", is_flag=True, help="End a detector before NMS, and record its parameters."),
    _graph("--freeze", multiple=True, metavar="NAME=1,1", callback=pairs(_floats), help="Make an input a constant."),
    _graph("--rename", multiple=True, metavar="OLD=NEW", callback=pairs(str), help="Rename an input or output."),
    _graph("--image-input", is_flag=True, help="Take uint8 NHWC images, and normalize them in the graph."),
    _photos(
        "--preset",
        metavar="NAME|FILE",
        names=_keys_of("data.options", "PRESETS"),
        help="A toolkit's preprocessing, such as ppocr-det, or a YAML file.",
    ),
    _photos("--resize", metavar="FORM", help="none, text, H,W, fit:H,W, line:H,W, crop:SHORT,SIZE, max:N or min:N."),
    _photos("--mean", metavar="R,G,B", callback=parsed(_floats), help="For images with pixels in 0..1."),
    _photos("--std", metavar="R,G,B", callback=parsed(_floats), help="Likewise."),
    _photos("--channels", type=choice("RGB", "BGR"), help="The channel order that the model expects."),
    _answers(
        "--task",
        metavar="NAME",
        names=_keys_of("tasks", "TASKS"),
        help="What the outputs mean.  [default: from the YAML or the graph]",
    ),
    _answers("--class-names", metavar="FILE", help="The names of the classes, one a line."),
    _answers("--dictionary", metavar="FILE", help="A recognizer's characters, one a line."),
    _answers("--tokenizer", metavar="FILE", help="A text model's tokenizer.json. Samples are then lines of text."),
    _answers("--characters", metavar="TEXT", help="Cut a recognizer to these characters, such as 0123456789."),
)

_PRECISIONS = ("fp32", "fp16", "int8", "int8-dynamic", "int8-weights", "int4-weights", "auto")
export_options = _all_of(
    _accuracy(
        "--precision",
        type=choice(*_PRECISIONS),
        metavar="NAME",
        help=f"{', '.join(_PRECISIONS[:-1])}; or auto, the fastest within --max-loss.  "
        "[default: the profile's, or auto with --calib, or what the model has]",
    ),
    _accuracy("--calib", metavar="PATH", help="Samples to calibrate on: a folder of images or .npz, or one file."),
    _accuracy("--data", metavar="PATH", help="Samples to verify and report on.  [default: some of --calib]"),
    _accuracy(
        "--max-loss",
        type=click.FloatRange(0),
        metavar="POINTS",
        help="No model that loses more of its task's score is written.  [default: 1]",
    ),
    _accuracy("--error-budget", type=POSITIVE, metavar="ERROR", help="Limit the relative error instead."),
    _accuracy("--exclude", **_LIST, help="Keep layers in float, by name, glob or operator."),
    _accuracy("--tune-seconds", type=POSITIVE, metavar="S", help="Bounds --precision auto.  [default: 300]"),
    _accuracy("--strict", is_flag=True, help="Refuse any lowering or rewrite that changes the meaning."),
    _target("--device", metavar="URL", help="Time on this board: ssh://[USER@]HOST[:PORT] or adb://[SERIAL]."),
    _target("--threads", type=click.IntRange(1), metavar="N", help="Time and tune for this many.  [default: 1]"),
    _target("--onnxruntime", metavar="VERSION", help="The oldest release that must load the model, such as 1.18."),
    _target("--enable", **_LIST, names=_pass_names, help="Turn passes on; `p2o-opt passes` lists them."),
    _target("--disable", **_LIST, names=_pass_names, help="Turn passes off."),
    _target("--dump", metavar="FOLDER", help="Write the graph after each stage there."),
    model_options,
)
