"""Channel shuffles with no shuffling: each convolution reads runs of channels straight from those that made them.

In a ShuffleNet every unit concatenates, interleaves and splits all channels, which takes a quarter of its time in
integers. Here each producer sorts its channels by who reads them, and each consumer's weights take up that order.
"""

from collections import defaultdict
from itertools import groupby

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.channels import (
    channel_shuffle,
    channel_slice,
    channels,
    conv_before,
    dense_conv,
    select_outputs_of,
    set_channels,
    with_inputs,
)
from p2o_opt.graph.layers import layer, refill
from p2o_opt.graph.model import opset_of, tidy
from p2o_opt.graph.query import argument, operands, producer, sole_user
from p2o_opt.quant.int8.gated import activates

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
        conv_before(x, activates) and set(x.consumers()) <= movers for x in shuffled
    ):
        return
    consumers = defaultdict(list)
    for index, (_, value) in enumerate(reads):
        for channel in routes[value]:
            consumers[channel].append(index)
    moved: dict[Channel, Channel] = {}
    for source in shuffled:
        uses = [consumers[source, index] for index in range(channels(source) or 0)]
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


def _mixer(consumer: ir.Node) -> ir.Node | None:
    """The dense convolution that takes up the channels' order: the consumer, or the one after a depthwise one."""
    node: ir.Node | None = consumer
    if (conv := layer(consumer)) and conv.is_depthwise:
        node = sole_user(consumer.outputs[0])
        if node is not None and activates(node):
            node = sole_user(node.outputs[0])
    return node if dense_conv(node) else None


def _split_by_use(source: ir.Value, uses: list[list[int]], multiple: int, opset: int) -> dict[Channel, Channel]:
    """Have it made in sorted order, and split by its sets of consumers. Returns where each channel went."""
    conv, last, g = conv_before(source, activates), source.producer(), Builder(opset)
    assert conv and last and last.graph
    order, extra = sorted(range(len(uses)), key=uses.__getitem__), -len(uses) % max(multiple // 2, 1)
    select_outputs_of(conv, np.resize(order, len(order) + extra))
    for value in (conv.outputs[0], source):
        set_channels(value, len(order) + extra)
    groups = [list(group) for _, group in groupby(order, uses.__getitem__)]
    sizes = [size for size in (*map(len, groups), extra) if size]
    parts = g.Split(source, axis=1, split=sizes, outputs=len(sizes)) if len(sizes) > 1 else [source]
    if g.nodes:
        last.graph.insert_after(last, g.nodes)
    return {
        (source, old): (part, new) for part, group in zip(parts, groups, strict=False) for new, old in enumerate(group)
    }


def _rewire(consumer: ir.Node, route: Route, multiple: int, opset: int) -> None:
    """Have it read its channels source by source, and the weights take up that order."""
    mixer, sources, g = _mixer(consumer), list(dict.fromkeys(source for source, _ in route)), Builder(opset)
    mixing = layer(mixer)
    assert mixer and mixing and consumer.graph
    order = sorted(range(len(route)), key=lambda index: (sources.index(route[index][0]), route[index][1]))
    extra = -len(order) % (max(multiple // 4, 1) if mixer is consumer else multiple)
    padded = np.resize(order, len(order) + extra)
    consumer.replace_input_with(0, _gathered(g, [route[index] for index in padded]))
    consumer.graph.insert_before(consumer, g.nodes)
    refill(mixer, with_inputs(mixing, padded))
    if mixer is not consumer:
        select_outputs_of(consumer, padded)
        for value in (consumer.outputs[0], operands(mixer)[0]):
            set_channels(value, len(padded))


def _gathered(g: Builder, route: Route) -> ir.Value:
    """These channels as one tensor, with a Slice for each run of neighbours."""
    parts = []
    for (source, _), run in groupby(enumerate(route), lambda each: (each[1][0], each[1][1] - each[0])):
        places = [place for _, (_, place) in run]
        is_whole = len(places) == channels(source)
        parts.append(source if is_whole else g.Slice(source, starts=[places[0]], ends=[places[-1] + 1], axes=[1]))
    return g.Concat(*parts, axis=1) if len(parts) > 1 else parts[0]
