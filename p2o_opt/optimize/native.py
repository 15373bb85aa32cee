"""Spellings that are faster in MNN or in ncnn. The first also serves onnxruntime's float16 on ARM."""

from dataclasses import replace

import numpy as np
from onnx_ir import Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.decompose.tensor import depth_to_space
from p2o_opt.graph.layers import layer
from p2o_opt.graph.query import argument, attributes, operands, private_producer, same_shape
from p2o_opt.optimize.affine import SWAMPED, affine, swamps
from p2o_opt.optimize.engine import Declined, Pass

shift_as_padding = Pass("shift_as_padding", "Fold a shift into a padded Conv, by padding with its negative")
shuffle_as_transpose = Pass(
    "shuffle_as_transpose", "Write a DepthToSpace of a fixed size into one channel as a Transpose"
)
rows_as_channels = Pass("rows_as_channels", "Stack the rows that a strided Conv of an image reads, as its channels")
_IMAGE_CHANNELS = 4
_TO_THE_END = 2**31 - 1  # MNN's integers have 32 bits
_ROUNDING = 1e-6  # by which one shift differs among channels, once their scales have been changed and restored
_LARGEST_SHIFT = 16  # a larger one may cancel most of its tensor, which would then have lost its digits


@shift_as_padding.on("Conv")
def before_padded_conv(g: Builder, node: Node) -> Value | Declined | None:
    """Padding x + b with zeros is padding x with -b, and then adding b. ncnn copies a tensor to pad it anyway."""
    conv = layer(node)
    if conv is None or g.opset < 11 or conv.weight.ndim != 4 or not any(pads := conv.attributes.get("pads", ())):
        return None
    shift = affine(private_producer(conv.x, "Add"))
    if shift is None or not shift.shift.size or not same_shape(shift.x, conv.x):
        return None
    if np.ptp(shift.shift) > _ROUNDING * abs(amount := shift.shift.mean()):
        return None
    if abs(amount) > _LARGEST_SHIFT:
        return Declined("the shift is so large that the input would lose digits")
    if swamps(response := conv.response(np.full(conv.inputs, amount)), conv.bias):
        return SWAMPED
    padded = g.Pad(shift.x, [0, 0, *pads[:2], 0, 0, *pads[2:]], g.const(-amount, "float32"))
    return replace(conv, x=padded, attributes=conv.attributes | {"pads": [0] * 4}).shift_outputs(response).emit(g)


@shuffle_as_transpose.on("DepthToSpace")
def of_fixed_size(g: Builder, node: Node) -> Value | None:
    """Into one channel, MNN's own takes twice the work. Into many, it is the faster one."""
    if g.size(node.outputs[0], 1) != 1:
        return None
    return depth_to_space(g, operands(node)[0], **attributes(node))


@rows_as_channels.on("Conv")
def strided_stem(g: Builder, node: Node) -> Value | None:
    """MNN gathers each pixel of a window apart, as a vector that an image's channels do not fill. Whole rows copy fast.

    With a stride of 1 the copies cost as much as they save, and after another Conv they would undo its packing.
    """
    conv = layer(node)
    if conv is None or g.opset < 11 or conv.weight.ndim != 4 or conv.groups != 1 or conv.inputs > _IMAGE_CHANNELS:
        return None
    height, (down, across) = conv.weight.shape[2], argument(node, "strides", [1, 1])
    is_plain = set(argument(node, "dilations", [1])) == {1} and argument(node, "auto_pad", "NOTSET") == "NOTSET"
    if height == 1 or down == 1 or not is_plain or _follows_conv(conv.x):
        return None
    top, left, bottom, right = argument(node, "pads", [0] * 4)
    x = g.Pad(conv.x, [0, 0, top, 0, 0, 0, bottom, 0]) if top or bottom else conv.x
    rows = [g.Slice(x, [row], [row + 1 - height or _TO_THE_END], [2], [down]) for row in range(height)]
    weight = conv.weight.swapaxes(1, 2).reshape(conv.outputs, -1, 1, conv.weight.shape[3])
    window = {"kernel_shape": weight.shape[2:], "strides": [1, across], "pads": [0, left, 0, right]}
    return replace(conv, x=g.Concat(*rows, axis=1), weight=weight, attributes=window).emit(g)


def _follows_conv(x: Value | None) -> bool:
    while x is not None and (node := x.producer()) and node.inputs:
        if node.op_type in ("Conv", "ConvTranspose"):
            return True
        x = node.inputs[0]
    return False
