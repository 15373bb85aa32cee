"""Channels reordered inside the weights of convolutions, at no cost at run time."""

from dataclasses import replace

import numpy as np
from onnx_ir import Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.channels import channel_shuffle, conv_before, with_outputs
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.query import (
    argument,
    attributes,
    operands,
    private_producer,
    sole_user,
)
from p2o_opt.optimize.engine import Pass

fold_channel_shuffle = Pass("fold_channel_shuffle", "Fold a channel shuffle into the convolution before or after it")


def reordered(g: Builder, x: Value, order: np.ndarray) -> Value | None:
    """x[:, order], if a convolution that produces x for one consumer can produce that instead."""
    node, last = conv_before(x), x.producer()
    if (conv := layer(node)) is None or last is None or sole_user(x) is None:
        return None
    y = with_outputs(conv, order).emit(g)
    return y if last is node else g.emit(last.op_type, y, *last.inputs[1:], **attributes(last))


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
