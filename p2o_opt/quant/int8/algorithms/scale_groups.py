"""Feature maps whose channels are tied together: scaling a channel of one scales that channel of them all."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.channels import POOLS, channel_slice, channels
from p2o_opt.graph.layers import layer
from p2o_opt.graph.query import argument, dims, operands, producer
from p2o_opt.optimize.affine import affine
from p2o_opt.quant.int8.gated import gated

# f(k x) = k f(x) for any positive k, channel by channel.
_HOMOGENEOUS = ("Relu", "LeakyRelu", "PRelu", *POOLS, "GlobalAveragePool", "GlobalMaxPool", "Identity")
_CHANNEL_AXES = (1, -3)


@dataclass(frozen=True)
class ScaleGroup:
    """Convolutions make all its channels, so their weights can take any scale for each."""

    labels: dict[ir.Value, np.ndarray]  # for each map, the number of each channel; tied channels have the same
    bent: list[ir.Node]  # the gates and shifts in it, which must be told of the scales
    exits: list[tuple[ir.Node, int]]  # the reads that are no convolution's, which need the scales undone

    @property
    def size(self) -> int:
        return 1 + max(int(each.max()) for each in self.labels.values())


def scale_groups(graph: ir.Graph, maps: Collection[ir.Value]) -> Iterator[ScaleGroup]:
    """Those that lie within `maps`, and hold no output of the graph."""
    computed = {value for node in graph for value in node.outputs}
    carried = {node: inputs if computed.issuperset(inputs := _carried(node)) else [] for node in graph}
    for values in _tied(carried):
        producers = list(dict.fromkeys(node for value in values if (node := value.producer())))
        is_inner = all(value in maps and not value.is_graph_output() for value in values)
        if is_inner and all(carried[node] or is_conv(node) for node in producers):
            bent = [node for node in producers if gated(node) or ((line := affine(node)) and line.shift.any())]
            reads = [use for value in values for use in value.uses() if value not in carried.get(use.node, ())]
            exits = [(node, index) for node, index in reads if node.op_type != "Shape" and not is_conv(node)]
            yield ScaleGroup(_labelled(producers, carried), bent, exits)


def _tied(carried: dict[ir.Node, list[ir.Value]]) -> list[list[ir.Value]]:
    """The sets of tensors between which nodes carry scales, each in the graph's order."""
    members = {value: [value] for node in carried for value in node.outputs}
    for node, inputs in carried.items():
        if inputs:
            sets = {id(members[value]): members[value] for value in (*inputs, *node.outputs)}
            joined = [value for each in sets.values() for value in each]
            members.update(dict.fromkeys(joined, joined))
    order = {value: index for index, value in enumerate(members)}
    return [sorted(each, key=order.__getitem__) for each in {id(each): each for each in members.values()}.values()]


def is_conv(node: ir.Node) -> bool:
    return node.op_type in ("Conv", "ConvTranspose") and layer(node) is not None


def _carried(node: ir.Node) -> list[ir.Value]:
    """The inputs whose scales the node's results take on."""
    inputs, count = operands(node), channels(node.outputs[0])
    if gated(node):
        return inputs
    if node.domain or count is None:
        return []
    if channel_slice(node):
        return inputs[:1]
    if node.op_type in ("Concat", "Split") and argument(node, "axis", 0) in _CHANNEL_AXES:
        return inputs if node.op_type == "Concat" else inputs[:1]
    if line := affine(node):
        inputs = [line.x] if line.along(1, count) else []
    elif node.op_type == "Mul":
        inputs = [value for value in inputs if not _is_gate(value)]
        inputs = inputs if len(inputs) == 1 else []
    elif node.op_type in _HOMOGENEOUS or _moves_pixels(node):
        inputs = inputs[:1]
    elif node.op_type not in ("Add", "Sub", "Sum"):
        return []
    return inputs if all(channels(value) == count for value in inputs) else []


def _is_gate(value: ir.Value) -> bool:
    return producer(value, "Sigmoid", "HardSigmoid") is not None or (dims(value) or ())[2:] == (1, 1)


def _moves_pixels(node: ir.Node) -> bool:
    if node.op_type == "Slice":
        return set(argument(node, "axes") or _CHANNEL_AXES).isdisjoint(_CHANNEL_AXES)
    return node.op_type == "Resize" and argument(node, "coordinate_transformation_mode") != "tf_crop_and_resize"


def _labelled(producers: list[ir.Node], carried: dict[ir.Node, list[ir.Value]]) -> dict[ir.Value, np.ndarray]:
    labels: dict[ir.Value, np.ndarray] = {}
    count, equal = 0, []
    for node in producers:
        parts, sizes = [labels[value] for value in carried[node]], [channels(value) or 0 for value in node.outputs]
        if not parts:
            parts, count = [count + np.arange(sizes[0])], count + sizes[0]
        elif taken := channel_slice(node):
            parts = [parts[0][taken]]
        elif node.op_type == "Concat":
            parts = [np.concatenate(parts)]
        equal += [(parts[0], other) for other in parts[1:]]
        labels.update(zip(node.outputs, np.split(parts[0], np.cumsum(sizes)[:-1]), strict=True))
    lowest = np.arange(count)
    while any((lowest[a] != lowest[b]).any() for a, b in equal):
        for a, b in equal:
            np.minimum.at(lowest, a, lowest[b])
            np.minimum.at(lowest, b, lowest[a])
    dense = np.unique(lowest, return_inverse=True)[1]
    return {value: dense[each] for value, each in labels.items()}
