"""Channels reordered or padded inside the weights of convolutions, at no cost at run time."""

from dataclasses import replace

import numpy as np
from onnx_ir import Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.patterns import match
from p2o_opt.graph.query import UNARY, argument, attributes, dims, operands, private_producer, same_dim, same_shape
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
    found = _feeding_conv(x)
    return found and _with_rows(g, *found, order)


def _channel_shuffle(node: Node | None) -> tuple[Value, np.ndarray] | None:
    """The input and the channel order of a Reshape, Transpose, Reshape that only shuffles channels."""
    found = node and match(node, ("Reshape", ("Transpose", ("Reshape", "x"))))
    if not node or not found or argument(transpose := found.all("Transpose")[0], "perm") != [0, 2, 1, 3, 4]:
        return None
    whole, split = dims(found["x"]), dims(transpose.inputs[0])
    if not whole or not split or len(whole) != 4 or not same_shape(found["x"], node.outputs[0]):
        return None
    groups, size = split[1:3]
    if not (isinstance(groups, int) and isinstance(size, int) and all(map(same_dim, whole[2:], split[3:]))):
        return None
    return (
        (found["x"], np.arange(groups * size).reshape(groups, size).T.reshape(-1))
        if whole[1] == groups * size
        else None
    )


@fold_channel_shuffle.on("Reshape")
def into_conv_before(g: Builder, node: Node) -> Value | None:
    found = _channel_shuffle(node)
    return found and reordered(g, *found)


@fold_channel_shuffle.on("Conv")
def into_conv_after(g: Builder, node: Node) -> Value | None:
    conv = layer(node)
    found = conv and conv.groups == 1 and _channel_shuffle(private_producer(conv.x, "Reshape"))
    return replace(conv, x=found[0], weight=conv.weight[:, np.argsort(found[1])]).emit(g) if conv and found else None


@align_channels.on("Conv")
def pad_between(g: Builder, node: Node) -> Value | None:
    """The extra channels repeat the first, so their values are in range, and the second convolution ignores them."""
    second = layer(node)
    if second is None or second.groups != 1 or second.inputs < _ALIGNMENT / 2 or not second.inputs % _ALIGNMENT:
        return None
    if (found := _feeding_conv(operands(node)[0])) is None:
        return None
    extra = -second.inputs % _ALIGNMENT
    wider = _with_rows(g, *found, np.pad(np.arange(second.inputs), (0, extra)))
    weight = np.pad(second.weight, [(0, 0), (0, extra), *[(0, 0)] * (second.weight.ndim - 2)])
    return replace(second, x=wider, weight=weight).emit(g)
