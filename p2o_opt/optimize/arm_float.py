"""Float32 graphs shaped for onnxruntime on ARM, which has no blocked layout.

Its only direct kernel is the 3x3 depthwise one. Any other convolution copies its input once for each tap, row by row,
and multiplies that matrix. With one filter to a group, the copies cost four times the arithmetic.
"""

import math
from collections.abc import Callable

import numpy as np
from onnx_ir import DataType, Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.pixels import TO_NCHW, TO_NHWC, is_bilinear, resized_pixels
from p2o_opt.graph.query import argument, attributes, constant, dims, operands, private_producer, sole_user
from p2o_opt.optimize.engine import Declined, Pass

banded_depthwise = Pass("banded_depthwise", "Write a depthwise Conv over a short, fixed height as a banded product")
depthwise_by_rows = Pass("depthwise_by_rows", "Compute four rows of a large depthwise Conv from one copy of its input")
winograd_by_rows = Pass("winograd_by_rows", "Compute four rows of a wide Conv with Winograd's fewer multiplications")
resize_channels_last = Pass("resize_channels_last", "Run a bilinear Resize with the channels last")

_FUSED = ("Relu", "HardSwish", "Clip", "LeakyRelu", "HardSigmoid", "Sigmoid", "Tanh")  # must stay right after the Conv
_ROWS = 4  # that ARM's matrix kernel computes at once
_LONGEST_BAND = 140  # terms in a sum; beyond it the band's zeros cost more than the copies that it saves
_MOST_SWELLING = 8  # of a layer's weights, once they are loaded
_PIXELS_PER_WEIGHT = 5  # in each channel, for taller filters and the copies of their results to be worth the memory
_POINTS = (0, 1, -1, 0.5, -2, 2, -0.5)  # at which Winograd's polynomials are evaluated; these lose the fewest digits
_PER_ELEMENT, _PER_CHANNEL, _PER_CALL = 30, 12_000, 500_000  # what Winograd's transforms cost, in multiply-adds
# What a layer must save in each run to repay, in a few runs, the loading of its new nodes. Dynamic sizes need more.
_TO_LOAD, _TO_LOAD_DYNAMIC = 3_000_000, 15_000_000
_TEXT_LINE = Declined("the height is dynamic, and likely under four rows; --input-shape would fix it")

Activate = Callable[[Value], Value]


def _plain_conv(g: Builder, node: Node) -> tuple[Layer, Activate] | None:
    """The plain 2D Conv that ends in this node, and a function that applies its activation."""
    if node.op_type == "Conv":
        user = sole_user(node.outputs[0])
        conv = None if user and user.op_type in _FUSED else layer(node)
    else:
        conv = layer(private_producer(node.inputs[0], "Conv"))
    if conv is None or conv.ndim != 4 or dims(conv.x) is None:
        return None
    if conv.attributes.get("auto_pad", "NOTSET") != "NOTSET" or set(conv.attributes.get("dilations", [1])) != {1}:
        return None

    def activate(y: Value) -> Value:
        return y if node.op_type == "Conv" else g.emit(node.op_type, y, *node.inputs[1:], **attributes(node))

    return conv, activate


def _is_text_line(g: Builder, node: Node, x: Value) -> bool:
    """Whether x has a dynamic height, in a network that shrinks heights faster than widths.

    The strides of four rows and more are those that these passes have written.
    """
    strides = (argument(each, "strides", [1]) for each in node.graph or () if each.op_type == "Conv")
    return not g.size(x, 2) and any(each[-1] < each[0] < _ROWS for each in strides)


def _spread(g: Builder, conv: Layer, rows: np.ndarray, columns: np.ndarray) -> tuple[Value, Value | None]:
    """Weight and bias with several filters for each channel.

    `rows` and `columns` broadcast to [filters, height, width], and name the tap for each place, or none if they are
    out of range. The runtime gathers the weights as it loads the model, so the file does not grow.
    """
    channels, _, height, width = conv.weight.shape
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    taps = np.where(inside, rows * width + columns, height * width)
    table = np.pad(conv.weight.reshape(channels, -1), [(0, 0), (0, 1)])
    weight = g.Reshape(g.Gather(g.const(table), g.const(taps, "int32"), axis=1), [-1, 1, *taps.shape[1:]])
    return weight, None if conv.bias is None else g.const(np.repeat(conv.bias, len(taps)), "float32")


@banded_depthwise.on("Conv", *_FUSED)
def over_whole_columns(g: Builder, node: Node) -> Value | Declined | None:
    """Transposed, a few columns are one run of memory, which a filter as wide as its input reads with no copy."""
    if (match := _plain_conv(g, node)) is None or not match[0].is_depthwise:
        return None
    conv, activate = match
    (down, across), (top, left, bottom, right) = conv.attributes.get("strides", (1, 1)), _pads(conv)
    (tall, wide), height, width = conv.weight.shape[2:], g.size(conv.x, 2), g.size(conv.x, 3)
    steps = -(-wide // across)  # the filter's length, once `across` columns count as one
    if not height or tall * wide < 9 or steps * across * height > _LONGEST_BAND or (across > 1 and not width):
        return None
    if (tall, wide, across) == (3, 3, 1):  # as it is, it takes fewer instructions at every size
        return None
    if width:
        right = across * ((width + left + right - wide) // across + steps) - width - left
    outputs = (height + top + bottom - tall) // down + 1
    if outputs * steps * across * height > _MOST_SWELLING * tall * wide:
        return Declined("its band would take too much memory")
    columns = g.Pad(g.Transpose(conv.x, perm=[0, 1, 3, 2]), pads=[0, 0, left, 0, 0, 0, right, 0])
    if width and across > 1:
        columns = g.Reshape(columns, [0, 0, (left + width + right) // across, across * height])
    output, step, place = np.ogrid[:outputs, :steps, : across * height]
    weight, bias = _spread(g, conv, place % height - output * down + top, step * across + place // height)
    y = activate(g.Conv(columns, weight, bias, group=conv.groups, auto_pad="VALID"))  # or the Pad would be fused in
    batch = 0 if width else g.shape(y, 0)  # onnxruntime writes a lone unknown as -1, which fails on an empty batch
    return g.Reshape(y, g.vector(batch, conv.groups, outputs, g.shape(y, 2)))


def _pads(conv: Layer) -> tuple[int, ...]:
    return tuple(conv.attributes.get("pads", (0, 0, 0, 0)))


@depthwise_by_rows.on("Conv", *_FUSED)
def several_rows_at_once(g: Builder, node: Node) -> Value | Declined | None:
    """Each channel gets four taller filters, for four rows in a row. Their results are then interleaved."""
    if (match := _plain_conv(g, node)) is None or not match[0].is_depthwise or min(match[0].weight.shape[2:]) < 5:
        return None
    conv, activate = match
    if _is_text_line(g, node, conv.x):
        return _TEXT_LINE
    (down, across), (top, left, bottom, right) = conv.attributes.get("strides", (1, 1)), _pads(conv)
    (tall, wide), extra = conv.weight.shape[2:], (_ROWS - 1) * down
    pixels = [g.size(node.outputs[0], axis) for axis in (2, 3)]
    if all(pixels) and math.prod(filter(None, pixels)) < _ROWS * (tall + extra) * wide * _PIXELS_PER_WEIGHT:
        return Declined("its taller filters would take more memory than so few pixels repay")
    output, row, column = np.ogrid[:_ROWS, : tall + extra, :wide]
    weight, bias = _spread(g, conv, row - output * down, column)
    settings = {"group": conv.groups, "strides": [_ROWS * down, across], "pads": [top, left, bottom + extra, right]}
    y = activate(g.Conv(conv.x, weight, bias, **settings))
    sizes = g.shape(y, [2, 3])
    blocks = g.Reshape(y, g.vector(0, conv.groups, _ROWS, sizes))
    return _as_image(g, g.Transpose(blocks, perm=[0, 1, 3, 2, 4]), sizes, conv)


def _as_image(g: Builder, tiles: Value, sizes: Value, conv: Layer) -> Value:
    """The Conv's result, from tiles of four rows. `sizes` has their count and width. Spare rows are cut off."""
    rows = g.Reshape(tiles, g.vector(0, conv.outputs, g.Mul(sizes, [_ROWS, 1])))
    (top, _, bottom, _), down = _pads(conv), conv.attributes.get("strides", (1, 1))[0]
    height = g.Div(g.Add(g.shape(conv.x, 2), top + bottom - conv.weight.shape[2] + down), down)
    known = constant(height)
    return rows if known is not None and known.item() % _ROWS == 0 else g.Slice(rows, [0], height, [2])


@winograd_by_rows.on("Conv", *_FUSED)
def down_the_columns(g: Builder, node: Node) -> Value | Declined | None:
    """Four rows of a 3x3 Conv take six products by a row of weights, in place of twelve.

    Only the height is transformed, so every step works on whole rows. The runtime transforms the weights as it loads
    the model, so the file does not grow.
    """
    if (match := _plain_conv(g, node)) is None:
        return None
    conv, activate = match
    (outputs, inputs, tall, wide), (top, left, bottom, right) = conv.weight.shape, _pads(conv)
    points = _ROWS + tall - 1
    if conv.groups > 1 or set(conv.attributes.get("strides", [1])) != {1} or tall not in (3, 4, 5):
        return None
    if _is_text_line(g, node, conv.x):
        return _TEXT_LINE
    height, width = (g.size(node.outputs[0], axis) or 64 for axis in (2, 3))
    saved = inputs * outputs * wide * width * (tall * height - points * -(-height // _ROWS))
    saved -= _PER_ELEMENT * (inputs + outputs) * height * width + _PER_CHANNEL * inputs + _PER_CALL
    if saved < (_TO_LOAD if g.size(conv.x, 2) and g.size(conv.x, 3) else _TO_LOAD_DYNAMIC):
        return Declined("the transforms and their loading would cost what they save")

    to_points = np.tile(np.linalg.inv(_powers(points, points)).T, (inputs, 1))[:, None, :, None]
    settings = {"group": inputs, "strides": [_ROWS, 1], "pads": [top, 0, bottom + _ROWS - 1, 0]}
    tiles = g.Conv(conv.x, g.const(to_points, "float32"), **settings)
    sizes = g.shape(tiles, [2, 3])
    by_point = g.Transpose(g.Reshape(tiles, g.vector(0, inputs, points, sizes)), perm=[0, 2, 1, 3, 4])

    weight_rows = g.const(conv.weight.transpose(2, 0, 1, 3).reshape(tall, -1))
    weight = g.Reshape(g.MatMul(g.const(_powers(points, tall), "float32"), weight_rows), [-1, inputs, 1, wide])
    at_one = np.arange(points) == _POINTS.index(1)  # whose product is added to all four rows
    bias = None if conv.bias is None else g.const(np.kron(at_one, conv.bias), "float32")
    grouped = g.Reshape(by_point, g.vector(0, points * inputs, sizes))
    products = g.Conv(grouped, weight, bias, group=points, pads=[0, left, 0, right])

    to_rows = g.const(_powers(points, _ROWS).T[:, :, None, None], "float32")
    sizes = g.shape(products, [2, 3])
    y = activate(g.Conv(g.Reshape(products, g.vector(0, points, g.Mul(sizes, [outputs, 1]))), to_rows))
    return _as_image(g, g.Transpose(y, perm=[0, 2, 1, 3]), sizes, conv)


def _powers(points: int, terms: int) -> np.ndarray:
    """The matrix that evaluates a polynomial of so many terms at the first points, and at infinity."""
    return np.vstack([np.vander(_POINTS[: points - 1], terms, increasing=True), np.eye(terms)[-1]])


@resize_channels_last.on("Resize")
def bilinear(g: Builder, node: Node) -> Value | None:
    """With the channels first, it weighs the neighbours of each element anew."""
    if (x := operands(node)[0]).dtype != DataType.FLOAT or not is_bilinear(node):
        return None
    # In three dimensions, since onnxruntime would push a plain Transpose through the Resize and cancel it.
    flat = g.Reshape(x, g.Mul(g.ReduceProd(g.shape(x, [2, 3])), [0, 0, 1]))
    pixels = g.Reshape(g.Transpose(flat, perm=[0, 2, 1]), g.shape(x, TO_NHWC))
    return g.Transpose(resized_pixels(g, node, pixels), perm=TO_NCHW)
