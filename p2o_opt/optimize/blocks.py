"""Keeping convolutions in onnxruntime's blocked layout on x86.

It stores channels in blocks of 8 (AVX2) or 16 (AVX-512). A shuffle, a gate and a Concat of partial blocks run outside
that layout, and each change of layout is one more copy of the tensor.
"""

import math
from dataclasses import replace

import numpy as np
from onnx_ir import Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.channels import BLOCK, channel_shuffle, channel_slice, picked_channels
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.query import argument, dims, operands, private_producer, producer, same_dim
from p2o_opt.optimize.channels import concat_shares
from p2o_opt.optimize.engine import Declined, Pass

shuffle_as_gather = Pass(
    "shuffle_as_gather", "Write a channel shuffle and the Split after it as one Gather for each part"
)
conv_per_part = Pass("conv_per_part", "Run a narrowing Conv on each part of a Concat, and add the results")
gate_in_weights = Pass(
    "gate_in_weights", "Put a squeeze-excite's gate on the weights of the widening 1x1 Conv before it"
)

_SUM_COST = 3  # of adding one more share to a result, in copies of it


@shuffle_as_gather.on("Reshape")
def whole_shuffle(g: Builder, node: Node) -> Value | None:
    shuffle = channel_shuffle(node)
    return g.Gather(*shuffle, axis=1) if shuffle else None


@shuffle_as_gather.on("Split", "Slice")
def parts_of_shuffle(g: Builder, node: Node) -> list[Value] | None:
    gather = producer(node.inputs[0], "Gather")
    if gather is None or (order := picked_channels(gather)) is None:
        return None
    if node.op_type == "Split":
        sizes = [g.size(part, 1) or 0 for part in node.outputs]
        if argument(node, "axis") not in (1, -3) or sum(sizes) != len(order):
            return None
        parts = np.split(order, np.cumsum(sizes)[:-1])
    elif taken := channel_slice(node):
        parts = [order[taken]]
    else:
        return None
    return [g.Gather(gather.inputs[0], part, axis=1) for part in parts]


@conv_per_part.on("Conv")
def without_concat(g: Builder, node: Node) -> Value | Declined | None:
    conv = layer(node)
    if conv is None or conv.groups != 1 or conv.ndim != 4 or len(shares := concat_shares(g, conv)) == 1:
        return None
    widths = [weight.shape[1] for _, weight in shares]
    if not any(width % BLOCK for width in widths):
        return Declined("its parts are whole blocks, which a Concat keeps in their layout")
    if any(width < BLOCK or width % 4 for width in widths):
        return Declined("a part has too few channels for the blocked layout")
    if _SUM_COST * conv.outputs * (len(shares) - 1) > conv.inputs * math.prod(argument(node, "strides", [1])):
        return Declined("the sums would cost more than the Concat")
    (part, weight), *others = shares
    total = replace(conv, x=part, weight=weight).emit(g)
    for part, weight in others:
        total = g.Add(replace(conv, x=part, weight=weight, bias=None).emit(g), total)
    return total


@gate_in_weights.on("Mul")
def gated_product(g: Builder, node: Node) -> Value | None:
    """The Mul would leave the blocked layout with the wide tensor. A MatMul leaves it with the narrow one."""
    for features, gate in (operands(node), operands(node)[::-1]):
        conv = _widening(private_producer(features, "Conv"))
        if conv and _is_gate(gate, conv):
            weight = g.Mul(g.Squeeze(gate, axes=[3]), conv.weight[:, :, 0, 0])
            sizes = g.shape(conv.x, [2, 3])
            flat = g.Mul(g.ReduceProd(sizes), [0, 0, 1])  # a -1 fails on an empty batch
            product = g.MatMul(weight, g.Reshape(conv.x, flat))
            return g.Reshape(product, g.vector(0, conv.outputs, sizes))
    return None


@gate_in_weights.on("GlobalAveragePool")
def pool_before_widening(g: Builder, node: Node) -> Value | None:
    """The mean of a 1x1 convolution's result is the convolution of the mean. The Mul is then its one consumer."""
    features = operands(node)[0]
    conv, others = _widening(producer(features, "Conv")), [user for user in features.consumers() if user is not node]
    if conv is None or features.is_graph_output() or [user.op_type for user in others] != ["Mul"]:
        return None
    is_gated = any(_is_gate(value, conv) for value in operands(others[0]))
    return replace(conv, x=g.GlobalAveragePool(conv.x)).emit(g) if is_gated else None


def _widening(node: Node | None) -> Layer | None:
    conv = layer(node)
    is_plain = conv is not None and conv.is_pointwise and conv.ndim == 4 and conv.bias is None
    return conv if conv and is_plain and 2 * conv.inputs <= conv.outputs else None


def _is_gate(value: Value, conv: Layer) -> bool:
    """Whether it has one number for each of the convolution's channels, in each sample."""
    shape = dims(value) or ()
    return shape[1:] == (conv.outputs, 1, 1) and same_dim(shape[0], (dims(conv.x) or (None,))[0])
