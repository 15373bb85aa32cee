"""Channels reordered or padded inside the weights of convolutions, at no cost at run time."""

from dataclasses import replace

import numpy as np
from onnx_ir import Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.patterns import match
from p2o_opt.graph.query import (
    UNARY,
    argument,
    attributes,
    constant,
    dims,
    operands,
    private_producer,
    rank,
    same_dim,
    same_shape,
)
from p2o_opt.optimize.engine import Pass

fold_channel_shuffle = Pass("fold_channel_shuffle", "Fold a channel shuffle into the convolution before or after it")
align_channels = Pass("align_channels", "Pad the channels between two convolutions to a multiple of 8")

_ALIGNMENT = 8


def _feeding_conv(x: Value) -> tuple[Layer, Node | None] | None:
    """The ungrouped convolution that alone makes x, and the activation between them, if any."""
    activation = private_producer(x, *UNARY, "Clip")
    conv = layer(private_producer(activation.inputs[0] if activation else x, "Conv"))
    return (conv, activation) if conv and conv.groups == 1 else None


def _with_rows(g: Builder, conv: Layer, activation: Node | None, rows: np.ndarray) -> Value:
    y = replace(conv, weight=conv.weight[rows], bias=None if conv.bias is None else conv.bias[rows]).emit(g)
    return g.emit(activation.op_type, y, *activation.inputs[1:], **attributes(activation)) if activation else y


def reordered(g: Builder, x: Value, order: np.ndarray) -> Value | None:
    """x[:, order], if a convolution that makes x can make that instead."""
    feeding = _feeding_conv(x)
    return _with_rows(g, *feeding, order) if feeding else None


def channel_shuffle(node: Node | None) -> tuple[Value, np.ndarray] | None:
    """The input and the channel order of a Reshape, Transpose, Reshape that only shuffles channels."""
    if node is None or (matched := match(node, ("Reshape", ("Transpose", ("Reshape", "x"))))) is None:
        return None
    x, transpose = matched["x"], matched.all("Transpose")[0]
    whole, split = dims(x), dims(transpose.inputs[0])
    if argument(transpose, "perm") != [0, 2, 1, 3, 4] or not same_shape(x, node.outputs[0]):
        return None
    if not whole or not split or len(whole) != 4 or not all(map(same_dim, whole[2:], split[3:])):
        return None
    groups, size = split[1:3]
    if not (isinstance(groups, int) and isinstance(size, int) and whole[1] == groups * size):
        return None
    return x, np.arange(groups * size).reshape(groups, size).T.reshape(-1)


def picked_channels(node: Node | None) -> np.ndarray | None:
    """The indices of a Gather of whole feature maps."""
    if node is None or node.domain or node.op_type != "Gather" or argument(node, "axis") != 1:
        return None
    return constant(node.inputs[1]) if (rank(node.inputs[0]), rank(node.inputs[1])) == (4, 1) else None


def concat_shares(g: Builder, conv: Layer) -> list[tuple[Value, np.ndarray]]:
    """The parts that are joined to make the convolution's input, each with its weights."""
    concat = private_producer(conv.x, "Concat")
    parts = operands(concat) if concat and argument(concat, "axis") == 1 else []
    widths = [g.size(part, 1) or 0 for part in parts]
    if sum(widths) != conv.inputs:
        return [(conv.x, conv.weight)]
    return list(zip(parts, np.split(conv.weight, np.cumsum(widths)[:-1], 1), strict=True))


@fold_channel_shuffle.on("Reshape")
def into_conv_before(g: Builder, node: Node) -> Value | None:
    shuffle = channel_shuffle(node)
    return reordered(g, *shuffle) if shuffle else None


@fold_channel_shuffle.on("Conv")
def into_conv_after(g: Builder, node: Node) -> Value | None:
    conv = layer(node)
    if conv is None or conv.groups != 1 or (shuffle := channel_shuffle(private_producer(conv.x, "Reshape"))) is None:
        return None
    x, order = shuffle
    return replace(conv, x=x, weight=conv.weight[:, np.argsort(order)]).emit(g)


@align_channels.on("Conv")
def pad_between(g: Builder, node: Node) -> Value | None:
    """The extra channels repeat the first, so their values are in range, and the second convolution ignores them."""
    second = layer(node)
    if second is None or second.groups != 1 or second.inputs < _ALIGNMENT / 2 or not second.inputs % _ALIGNMENT:
        return None
    if (feeding := _feeding_conv(operands(node)[0])) is None:
        return None
    extra = -second.inputs % _ALIGNMENT
    wider = _with_rows(g, *feeding, np.pad(np.arange(second.inputs), (0, extra)))
    weight = np.pad(second.weight, [(0, 0), (0, extra), *[(0, 0)] * (second.weight.ndim - 2)])
    return replace(second, x=wider, weight=weight).emit(g)
