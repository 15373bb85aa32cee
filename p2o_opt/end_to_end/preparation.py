"""A photo to a model's inputs, as inference/steps.py and inference/preprocess.py do it.

Sizes are pairs (height, width) of doubles, so that they round as Python's do.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx_ir import Value

from p2o_opt.end_to_end.resample import Source, resized, whole_part
from p2o_opt.errors import Unsupported
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.infer import refine
from p2o_opt.graph.signature import Port
from p2o_opt.inference.preprocess import channels_last, fixed_size, image_port, steps_at_size, without_normalization
from p2o_opt.inference.steps import Crop, Decode, Normalize, Pad, Scale, ScaleLine, Step, Stretch

_GREY = np.array([0.114, 0.587, 0.299])  # OpenCV's shares of blue, green and red


@dataclass(frozen=True)
class Picture:
    """A photo on its way through the steps. Its pixel (y, x) now lies at `(y, x) * scale + offset`."""

    pixels: Value  # the photo's own bytes, until a step needs them as planes of floats
    channels: list[int]  # of the photo, in the model's order
    size: Value
    content: Value  # the size without padding
    scale: Value
    offset: Value
    is_photo: bool = True
    is_bytes: bool = True  # in Python, so that a resize is clipped to their range
    least: int = 1  # no side is shorter
    window: Callable[[Value, Value], Value] | None = None  # right after a resize: only that corner and size of it


def prepared(g: Builder, photo: Value, steps: Sequence[Step], ports: Sequence[Port]) -> tuple[dict[str, Value], Value]:
    """The model's inputs, and the geometry: four rows with the photo's size, the input's, the scale and the offset."""
    image = image_port(ports)
    depth = image and image.shape[3 if channels_last(image) else 1]
    if image is None or depth not in (None, 1, 3):
        raise Unsupported("no input of the model takes a photo")
    steps = steps_at_size(steps, fixed_size(image))
    size = g.cast(g.shape(photo, [0, 1]), "float64")
    picture = Picture(photo, [0, 1, 2], size, size, _pair(g, 1, 1), _pair(g, 0, 0))
    if depth == 1:
        grey = g.Round(g.MatMul(g.cast(photo, "float32"), _GREY[:, None]))
        picture = replace(picture, pixels=grey, channels=[0])
    for step in without_normalization(steps) if image.dtype == "uint8" else steps:
        picture = _applied(g, step, picture)

    planes = _planes(g, picture)
    planes = g.Round(planes) if image.dtype == "uint8" else planes
    values = {"scale_factor": picture.scale, "im_shape": picture.content, "im_size": size}
    values[image.name] = g.Transpose(planes, perm=[1, 2, 0]) if channels_last(image) else planes
    feed = {}
    for each in ports:
        if each.name not in values or len(each.shape) != g.rank(values[each.name]) + 1:
            raise Unsupported(f"the input {each.name!r} cannot be made from a photo")
        batch = g.Unsqueeze(g.cast(values[each.name], each.dtype), axes=[0])
        copies = [each.shape[0] or 1] + [1] * (len(each.shape) - 1)
        feed[each.name] = g.Tile(batch, copies) if copies[0] > 1 else batch
        refine(feed[each.name], each.shape)
    geometry = g.Concat(size, picture.size, picture.scale, picture.offset, axis=0)
    return feed, g.Reshape(geometry, [4, 2])


def _applied(g: Builder, step: Step, picture: Picture) -> Picture:
    match step:
        case Decode(channels, as_float):
            order = picture.channels[::-1] if channels == "RGB" else picture.channels
            return replace(picture, channels=order, is_bytes=not as_float)
        case Stretch(size, interpolation):
            wanted = _pair(g, *size) if all(size) else g.Add(g.Mul(picture.size, np.equal(size, 0)), size)
            return replace(_resized(g, picture, wanted, interpolation), least=min(size))
        case Scale():
            return _scaled(g, step, picture)
        case ScaleLine((height, usual), most):
            width = g.Mul(height, g.Div(_side(g, picture.size, 1), _side(g, picture.size, 0)))
            is_short = g.And(g.Less(whole_part(g, width), width), g.Less(width, usual))
            whole = g.Min(g.Add(whole_part(g, width), g.cast(is_short, "float64")), most)
            return _resized(g, picture, g.Add(g.Mul(whole, [0, 1]), [height, 0]), "linear")
        case Crop():
            return _cropped(g, step, picture)
        case Normalize(mean, std, scale):
            means, stds = (np.resize(each, (len(picture.channels), 1, 1)) for each in (mean, std))
            planes = g.Add(g.Mul(_planes(g, picture), scale / stds), -means / stds)
            return replace(picture, pixels=planes, is_photo=False, is_bytes=False, window=None)
        case Pad():
            return _padded(g, step, picture)
    raise Unsupported(f"its preprocessing has the step {type(step).__name__}")


def _planes(g: Builder, picture: Picture) -> Value:
    if not picture.is_photo:
        return picture.pixels
    return g.cast(g.Gather(g.Transpose(picture.pixels, perm=[2, 0, 1]), picture.channels, axis=0), "float32")


def _resized(g: Builder, picture: Picture, size: Value, interpolation: str, factors: Value | None = None) -> Picture:
    """`factors` are those that OpenCV is given in place of the size."""
    factors = g.Div(size, picture.size) if factors is None else factors
    pixels, channels = picture.pixels, picture.channels
    if not picture.is_photo:
        pixels, channels = g.Transpose(pixels, perm=[1, 2, 0]), sorted(channels)
    source = Source(pixels, picture.size, channels, picture.is_bytes)
    window = functools.partial(resized, g, source, g.Div(1, factors), interpolation=interpolation)
    scale, offset = g.Mul(picture.scale, factors), g.Mul(picture.offset, factors)
    planes = window(_pair(g, 0, 0), size)
    return Picture(planes, picture.channels, size, size, scale, offset, False, picture.is_bytes, window=window)


def _scaled(g: Builder, step: Scale, picture: Picture) -> Picture:
    height, width = _side(g, picture.size, 0), _side(g, picture.size, 1)
    short, long = g.Min(height, width), g.Max(height, width)
    bounds = [(step.short, short), (step.long, long), (step.within[0], height), (step.within[1], width)]
    factors = [g.Div(bound, side) for bound, side in bounds if bound]
    if step.rounding == "factor" and step.short and step.long:  # PaddleDetection tests this bound after rounding
        factors[1] = g.Where(g.Greater(g.Round(g.Mul(factors[0], long)), step.long), factors[1], factors[0])
    factor = g.Min(*factors)
    if step.only:
        factor = g.Min(factor, 1) if step.only == "shrink" else g.Max(factor, 1)
    exact = g.Mul(picture.size, factor)
    size = _round_up(g, g.Max(whole_part(g, exact) if step.rounding == "down" else g.Round(exact), 1), step.multiple)
    size = g.Min(size, [bound or np.inf for bound in step.within])
    by_factor = None
    if step.rounding == "factor":
        is_rounded = g.Less(g.ReduceSum(g.Abs(g.Sub(size, g.Round(exact)))), 0.5)
        by_factor = g.Where(is_rounded, factor, g.Div(size, picture.size))
    has_one_bound = len(factors) == 1 and step.only != "shrink"
    least = step.short - (step.rounding == "down") if has_one_bound else 1
    return replace(_resized(g, picture, size, step.interpolation, by_factor), least=least)


def _cropped(g: Builder, step: Crop, picture: Picture) -> Picture:
    size = _pair(g, *step.size)
    if picture.least < max(step.size):
        factor = g.Max(g.ReduceMax(g.Div(size, picture.size), keepdims=0), 1)
        picture = _resized(g, picture, g.Round(g.Mul(picture.size, factor)), "linear")
    corner = whole_part(g, g.Div(g.Sub(picture.size, size), 2))
    bounds = g.cast(corner, "int64"), g.cast(g.Add(corner, size), "int64")
    planes = picture.window(corner, size) if picture.window else g.Slice(_planes(g, picture), *bounds, [1, 2])
    refine(planes, [len(picture.channels), *step.size])
    offset = g.Sub(picture.offset, corner)
    return replace(picture, pixels=planes, size=size, content=size, offset=offset, is_photo=False, window=None)


def _padded(g: Builder, step: Pad, picture: Picture) -> Picture:
    size = _round_up(g, g.Max(picture.size, step.size), step.multiple)
    room = g.Sub(size, picture.size)
    before = whole_part(g, g.Div(room, 2)) if step.centre else _pair(g, 0, 0)
    pads, fill = g.vector(0, before, 0, g.Sub(room, before)), np.resize(step.fill, (len(picture.channels), 1, 1))
    planes = _planes(g, picture)
    planes = g.Add(g.Pad(g.Sub(planes, fill), pads), fill) if fill.any() else g.Pad(planes, pads)
    refine(planes, [len(picture.channels), None, None])
    offset = g.Add(picture.offset, before)
    return replace(picture, pixels=planes, size=size, offset=offset, is_photo=False, is_bytes=False, window=None)


def _pair(g: Builder, first: float, second: float) -> Value:
    return g.const([first, second], "float64")


def _side(g: Builder, pair: Value, axis: int) -> Value:
    return g.Gather(pair, axis, axis=0)


def _round_up(g: Builder, size: Value, multiple: int | tuple[int, int]) -> Value:
    return g.Mul(whole_part(g, g.Div(g.Add(size, np.subtract(multiple, 1)), multiple)), multiple)
