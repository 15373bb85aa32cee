"""The channels of feature maps: the nodes that pick or shuffle them, and the maps that must share their number."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from onnx_ir import AttrInt64, DataType, Node, Shape, Value

from p2o_opt.graph.builder import const
from p2o_opt.graph.layers import Layer, layer, refill
from p2o_opt.graph.patterns import match
from p2o_opt.graph.query import (
    UNARY,
    argument,
    constant,
    dims,
    operands,
    private_producer,
    rank,
    same_dim,
    same_shape,
    scalar,
)

BLOCK = 16  # channels that x86's kernels take at once
POOLS = ("MaxPool", "AveragePool")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")


def channels(value: Value) -> int | None:
    """Of a float feature map."""
    shape = dims(value) or ()
    is_map = len(shape) == 4 and value.dtype == DataType.FLOAT and constant(value) is None
    return shape[1] if is_map and isinstance(shape[1], int) and shape[1] else None


def set_channels(value: Value, count: int) -> None:
    value.shape = Shape(count if axis == 1 else size for axis, size in enumerate(dims(value) or ()))


def channel_slice(node: Node) -> slice | None:
    """The channels that a Slice takes, if it cuts no other axis."""
    if node.op_type != "Slice" or node.domain or argument(node, "axes") not in ([1], [-3]):
        return None
    starts, ends = argument(node, "starts"), argument(node, "ends")
    return slice(starts[0], ends[0]) if starts and ends and argument(node, "steps", [1]) == [1] else None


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


def is_activation(node: Node) -> bool:
    return not node.domain and node.op_type in (*UNARY, "Clip")


def dense_conv(node: Node | None) -> Layer | None:
    """A Conv in which each result reads every channel."""
    conv = layer(node)
    return conv if conv and conv.op_type == "Conv" and conv.groups == 1 else None


def conv_before(x: Value, activates: Callable[[Node], bool] = is_activation) -> Node | None:
    """The dense Conv that produces x, perhaps through an activation that is its only consumer."""
    node = x.producer()
    if node is not None and activates(node):
        node = private_producer(node.inputs[0], "Conv")
    return node if dense_conv(node) else None


def with_outputs(conv: Layer, order: np.ndarray) -> Layer:
    return replace(conv, weight=conv.weight[order], bias=None if conv.bias is None else conv.bias[order])


def with_inputs(conv: Layer, order: np.ndarray) -> Layer:
    """It reads its channels in this order, and ignores any that come after its old number."""
    weight = conv.weight[:, order]
    weight[:, conv.inputs :] = 0
    return replace(conv, weight=weight)


def padded_order(count: int, multiple: int) -> np.ndarray:
    """The extra channels repeat the first ones, so their values are in range."""
    return np.arange(count + -count % multiple) % count


def select_outputs_of(node: Node, order: np.ndarray) -> None:
    """Have a Conv or a Gather produce these of its channels, in place."""
    for index, array in enumerate(map(constant, node.inputs[1:]), 1):
        if array is not None:
            node.replace_input_with(index, const(array[order]))
    if node.attributes.get_int("group", 1) > 1:
        node.attributes.add(AttrInt64("group", len(order)))


@dataclass
class ChannelGroup:
    """Feature maps that are tied channel by channel, and the nodes whose constants have a slice for each channel."""

    channels: int
    values: set[Value] = field(default_factory=set)
    producers: set[Node] = field(default_factory=set)  # dense and depthwise convolutions, and Gathers
    consumers: dict[Node, Layer] = field(default_factory=dict)  # dense convolutions
    is_closed: bool = True  # nothing else produces or consumes them

    def select(self, order: np.ndarray) -> None:
        """In place. `order` says which old channel each new one is. The consumers ignore any beyond the old number."""
        for node, conv in self.consumers.items():
            refill(node, with_inputs(conv, order))
        for node in self.producers:
            select_outputs_of(node, order)
        for value in self.values:
            set_channels(value, len(order))


def channel_group(start: Value, count: int, activates: Callable[[Node], bool] = is_activation) -> ChannelGroup:
    group, stack = ChannelGroup(count), [start]
    while stack:
        value = stack.pop()
        if value in group.values:
            continue
        group.values.add(value)
        producer = value.producer()
        if producer is None or value.is_graph_output() or channels(value) != count:
            group.is_closed = False
            continue
        for node in (producer, *value.consumers()):
            conv = layer(node)
            if node.graph is not start.graph:
                group.is_closed = False
            elif node is producer and (dense_conv(node) or picked_channels(node) is not None):
                group.producers.add(node)
            elif conv and dense_conv(node):
                group.consumers[node] = conv
            elif conv and conv.is_depthwise:
                group.producers.add(node)
                stack += [conv.x, *node.outputs]
            elif activates(node) or _keeps_channels(node):
                stack += [operands(node)[0], node.outputs[0]]
            elif not node.domain and node.op_type in _ARITHMETIC:
                stack += [each for each in (*operands(node), *node.outputs) if scalar(each) is None]
            else:
                group.is_closed = False
    return group


def _keeps_channels(node: Node) -> bool:
    if node.domain or len(node.outputs) > 1:
        return False
    is_scaled = node.op_type == "Resize" and "axes" not in node.attributes and bool(argument(node, "scales"))
    return is_scaled or node.op_type in (*POOLS, "GlobalAveragePool")
