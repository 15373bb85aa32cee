"""Channel shuffles with no shuffling: each convolution reads runs of channels straight from those that made them.

In a ShuffleNet every unit concatenates, interleaves and splits all channels, which takes a quarter of its time in
integers. Here each maker sorts its channels by who reads them, and each reader's weights take up that order.
"""

from collections import defaultdict
from itertools import groupby

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import layer, refill
from p2o_opt.graph.model import opset_of, tidy
from p2o_opt.graph.query import UNARY, argument, operands, private_producer, producer, sole_user
from p2o_opt.optimize.channels import channel_shuffle
from p2o_opt.quant.gated import gated
from p2o_opt.quant.padding import resized, with_inputs, with_outputs
from p2o_opt.quant.regions import channel_slice, channels

Channel = tuple[ir.Value, int]
Route = list[Channel]  # where each channel of a tensor comes from


def undo_shuffles(model: ir.Model, multiple: int) -> None:
    """In place, if convolutions make and read all the shuffled channels. It pads their counts as padding.py would."""
    routes, movers, shuffled = _routes(model.graph)
    routes = {value: route for value, route in routes.items() if any(source in shuffled for source, _ in route)}
    reads = [(user, value) for value in routes for user in value.consumers() if user not in movers]
    reads = [(user, value) for user, value in reads if not _feeds_only(user, movers)]
    if not shuffled or any(value.is_graph_output() for value in (*routes, *shuffled)):
        return
    if not all(user.graph is model.graph and _mixer(user) for user, _ in reads) or not all(
        _maker(x) and set(x.consumers()) <= movers for x in shuffled
    ):
        return
    readers = defaultdict(list)
    for index, (_, value) in enumerate(reads):
        for channel in routes[value]:
            readers[channel].append(index)
    moved: dict[Channel, Channel] = {}
    for source in shuffled:
        uses = [readers[source, index] for index in range(channels(source) or 0)]
        moved |= _split_by_use(source, uses, multiple, opset_of(model))
    for user, value in reads:
        _rewire(user, [moved.get(channel, channel) for channel in routes[value]], multiple, opset_of(model))
    tidy(model)


def _routes(graph: ir.Graph) -> tuple[dict[ir.Value, Route], set[ir.Node], dict[ir.Value, None]]:
    """The routes of the tensors that are only moved together, the nodes that move them, and the shuffled sources."""
    routes: dict[ir.Value, Route] = {}
    movers, shuffled = set[ir.Node](), dict[ir.Value, None]()

    def route_of(x: ir.Value) -> Route:
        return routes.get(x) or [(x, index) for index in range(channels(x) or 0)]

    for node in graph:
        sizes = [channels(value) or 0 for value in node.outputs]
        if node.domain or not all(sizes):
            continue
        if shuffle := channel_shuffle(node):
            whole = route_of(shuffle[0])
            route = [whole[index] for index in shuffle[1]]
            shuffled |= dict.fromkeys(source for source, _ in route)
            movers.update(user for user in shuffle[0].consumers() if _starts(user, node))
        elif node.op_type in ("Concat", "Split") and argument(node, "axis", 0) in (1, -3):
            route = [channel for x in operands(node) for channel in route_of(x)]
        elif taken := channel_slice(node):
            route = route_of(operands(node)[0])[taken]
        else:
            continue
        if len(route) == sum(sizes):
            movers.add(node)
            for value, end, size in zip(node.outputs, np.cumsum(sizes), sizes, strict=True):
                routes[value] = route[end - size : end]
    return routes, movers, shuffled


def _feeds_only(node: ir.Node, movers: set[ir.Node]) -> bool:
    """Whether it computes sizes for the movers, and goes when they do."""
    results = node.outputs
    if any(value.dtype == ir.DataType.FLOAT or value.is_graph_output() for value in results):
        return False
    return all(user in movers or _feeds_only(user, movers) for value in results for user in value.consumers())


def _starts(first: ir.Node, shuffle: ir.Node) -> bool:
    transpose = producer(shuffle.inputs[0], "Transpose")
    return transpose is not None and first is producer(transpose.inputs[0], "Reshape")


def _is_activation(node: ir.Node | None) -> bool:
    return node is not None and (gated(node) is not None or (not node.domain and node.op_type in (*UNARY, "Clip")))


def _is_plain_conv(node: ir.Node | None) -> bool:
    conv = layer(node)
    return conv is not None and conv.op_type == "Conv" and conv.groups == 1


def _maker(x: ir.Value) -> ir.Node | None:
    """The ungrouped convolution that makes x, perhaps through an activation."""
    node = x.producer()
    if node is not None and _is_activation(node):
        node = private_producer(node.inputs[0], "Conv")
    return node if _is_plain_conv(node) else None


def _mixer(reader: ir.Node) -> ir.Node | None:
    """The ungrouped convolution that takes up the channels' order: the reader, or the one after a depthwise reader."""
    node: ir.Node | None = reader
    if (conv := layer(reader)) and conv.is_depthwise:
        node = sole_user(reader.outputs[0])
        if node is not None and _is_activation(node):
            node = sole_user(node.outputs[0])
    return node if _is_plain_conv(node) else None


def _split_by_use(source: ir.Value, uses: list[list[int]], multiple: int, opset: int) -> dict[Channel, Channel]:
    """Have it made in sorted order, and split into a part for each set of readers. Returns where each channel went."""
    maker, last, g = _maker(source), source.producer(), Builder(opset)
    conv = layer(maker)
    assert maker and conv and last and last.graph
    order, extra = sorted(range(len(uses)), key=uses.__getitem__), -len(uses) % max(multiple // 2, 1)
    refill(maker, with_outputs(conv, np.resize(order, len(order) + extra)))
    for value in (maker.outputs[0], source):
        value.shape = resized(value, len(order) + extra)
    groups = [list(group) for _, group in groupby(order, uses.__getitem__)]
    sizes = [size for size in (*map(len, groups), extra) if size]
    parts = g.Split(source, axis=1, split=sizes, outputs=len(sizes)) if len(sizes) > 1 else [source]
    if g.nodes:
        last.graph.insert_after(last, g.nodes)
    return {
        (source, old): (part, new) for part, group in zip(parts, groups, strict=False) for new, old in enumerate(group)
    }


def _rewire(reader: ir.Node, route: Route, multiple: int, opset: int) -> None:
    mixer, sources = _mixer(reader), list(dict.fromkeys(source for source, _ in route))
    conv, mixing = layer(reader), layer(mixer)
    assert mixer and conv and mixing and reader.graph
    order = sorted(range(len(route)), key=lambda index: (sources.index(route[index][0]), route[index][1]))
    extra = -len(order) % (multiple if conv.is_depthwise else max(multiple // 4, 1))
    padded = np.resize(order, len(order) + extra)
    g, parts = Builder(opset), []
    for (source, _), run in groupby(
        enumerate(route[index] for index in padded), lambda each: (each[1][0], each[1][1] - each[0])
    ):
        places = [place for _, (_, place) in run]
        is_whole = len(places) == channels(source)
        parts.append(source if is_whole else g.Slice(source, starts=[places[0]], ends=[places[-1] + 1], axes=[1]))
    reader.replace_input_with(0, g.Concat(*parts, axis=1) if len(parts) > 1 else parts[0])
    reader.graph.insert_before(reader, g.nodes)
    refill(mixer, with_inputs(mixing, padded))
    if mixer is not reader:
        refill(reader, with_outputs(conv, padded))
        reader.attributes["group"] = ir.AttrInt64("group", len(padded))
        for value in (reader.outputs[0], operands(mixer)[0]):
            value.shape = resized(value, len(padded))
