"""The options that commands share. Each arrives under the name of the Python function's argument."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])
Callback = Callable[[click.Context, click.Parameter, Any], Any]


def _numbers(kind: type) -> Callable[[str], tuple]:
    return lambda text: tuple(kind(part) for part in text.strip("[]() ").rstrip(",").split(","))


def parsed(parse: Callable[[Any], Any]) -> Callback:
    def callback(_: click.Context, option: click.Parameter, given: Any) -> Any:
        try:
            return parse(given) if given else None
        except ValueError:
            raise click.BadParameter(f"write it as {option.metavar}.") from None

    return callback


def pairs(parse: Callable[[str], Any]) -> Callback:
    def split(entry: str) -> tuple[str, Any]:
        name, value = entry.rsplit("=", 1)
        return name, parse(value)

    return parsed(lambda entries: dict(map(split, entries)))


def _names(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return [name.strip() for entry in given for name in entry.split(",") if name.strip()]


def _list_option(flag: str, text: str) -> Callable[[F], F]:
    return click.option(flag, multiple=True, metavar="NAME,...", callback=_names, help=text)


input_shape_option = click.option(
    "--input-shape",
    "input_shapes",
    multiple=True,
    metavar="NAME=1,3,48,320",
    callback=pairs(_numbers(int)),
    help="Set an input's shape; -1 is a dynamic size.",
)


def choice(*choices: str) -> click.Choice:
    return click.Choice(choices, case_sensitive=False)


def _all_of(*options: Callable[[F], F]) -> Callable[[F], F]:
    def add(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return add


model_options = _all_of(
    click.option("--weights", metavar="FILE", help="The weights, if they are not beside the program."),
    click.option("--opset", type=int, help="The ONNX opset, obeyed or refused.  [default: 17, or the profile's]"),
    input_shape_option,
    _list_option("--outputs", "Cut the model at these tensors."),
    click.option("--cut-nms", is_flag=True, help="End a detector before NMS, and record its parameters."),
    click.option(
        "--freeze", multiple=True, metavar="NAME=1,1", callback=pairs(_numbers(float)), help="Make an input a constant."
    ),
    click.option("--rename", multiple=True, metavar="OLD=NEW", callback=pairs(str), help="Rename an input or output."),
    click.option("--image-input", is_flag=True, help="Take uint8 NHWC images, and normalize them in the graph."),
    click.option("--preset", metavar="NAME|FILE", help="A toolkit's preprocessing, such as ppocr-det, or a YAML file."),
    click.option("--resize", metavar="FORM", help="none, H,W, fit:H,W, line:H,W, crop:SHORT,SIZE, max:N or min:N."),
    click.option("--mean", metavar="R,G,B", callback=parsed(_numbers(float)), help="For images with pixels in 0..1."),
    click.option("--std", metavar="R,G,B", callback=parsed(_numbers(float)), help="Likewise."),
    click.option("--channels", type=choice("RGB", "BGR"), help="The channel order that the model expects."),
    click.option("--dictionary", metavar="FILE", help="A recognizer's characters, one a line, for the metadata."),
    click.option("--class-names", metavar="FILE", help="The names of the classes, one a line."),
    click.option("--task", metavar="NAME", help="What the outputs mean.  [default: from the YAML or the graph]"),
)

export_options = _all_of(
    click.option(
        "--precision",
        type=choice("fp32", "fp16", "int8", "int8-dynamic", "int8-weights", "int4-weights", "auto"),
        help="auto takes the fastest within --max-loss.  [default: the profile's, or what the model has, "
        "or auto with --calib]",
    ),
    click.option("--calib", metavar="PATH", help="Samples to calibrate on: a folder of images or .npz, or one file."),
    click.option("--data", metavar="PATH", help="Samples to verify and report on.  [default: some of --calib]"),
    click.option(
        "--max-loss",
        type=click.FloatRange(0),
        metavar="POINTS",
        help="No model that loses more of its task's score is written.  [default: 1]",
    ),
    _list_option("--exclude", "Keep layers in float, by name, glob or operator."),
    click.option("--error-budget", type=click.FloatRange(0, min_open=True), help="Limit the relative error instead."),
    click.option(
        "--tune-seconds", type=click.FloatRange(0, min_open=True), help="Bounds --precision auto.  [default: 300]"
    ),
    click.option("--threads", type=click.IntRange(1), help="Time and tune for this many.  [default: 1]"),
    click.option("--onnxruntime", metavar="VERSION", help="The oldest release that must load the model, such as 1.18."),
    _list_option("--enable", "Turn passes on; `p2o-opt passes` lists them."),
    _list_option("--disable", "Turn passes off."),
    click.option("--strict", is_flag=True, help="Refuse any lowering or rewrite that changes the meaning."),
    model_options,
    click.option("--dump", metavar="FOLDER", help="Write the graph after each stage there."),
)
