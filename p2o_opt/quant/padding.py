"""Channels padded to a multiple of 16 around depthwise convolutions, whose fast integer kernels take no other count.

The extra channels repeat the first ones, so their values are in range, and the convolutions that mix them ignore them.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import Layer, layer, refill
from p2o_opt.graph.model import tidy
from p2o_opt.graph.query import UNARY, argument, constant, dims, operands
from p2o_opt.optimize.engine import Pass, rewrite
from p2o_opt.profiles.quantize import Quantize
from p2o_opt.quant.gated import gated
from p2o_opt.quant.placement import gains_nothing, is_narrow

_WORTH_SLICING = 3500  # multiply-adds for each pixel
_ONE_OPERAND = (*UNARY, "Clip", "AveragePool", "GlobalAveragePool", "MaxPool", "Resize")
_TWO_OPERANDS = ("Add", "Mul")


def pad_channels(model: ir.Model, settings: Quantize, excluded: Callable[[ir.Node], bool]) -> None:
    """In place, wherever only convolutions lead in and out of the tensors that must share the new count."""
    seen: set[ir.Value] = set()
    multiple = settings.channel_multiple
    for node in model.graph:
        source = layer(node)
        if not (source and source.is_depthwise and source.outputs % multiple) or source.x in seen:
            continue
        if not (gains_nothing(source, settings) or is_narrow(source, settings) or excluded(node)):
            region, closed = _region(source.x, source.outputs)
            seen |= region
            if closed:
                _pad(region, np.arange(source.outputs + -source.outputs % multiple) % source.outputs)
    tidy(model)


def pad_single_layers(model: ir.Model, settings: Quantize, excluded: Callable[[ir.Node], bool]) -> None:
    """Where a tensor's count cannot change, a Slice after the convolution or a Pad before it makes up for that."""
    rules, multiple = Pass("pad_single_layers", ""), settings.channel_multiple

    @rules.on("Conv")
    def wider(g: Builder, node: ir.Node) -> ir.Value | None:
        conv = layer(node)
        if not conv or conv.groups > 1 or gains_nothing(conv, settings) or is_narrow(conv, settings) or excluded(node):
            return None
        count = max(conv.outputs + -conv.outputs % max(multiple // 2, 1), multiple)  # these kernels need only half
        if count == conv.outputs or count * conv.weight[0].size < _WORTH_SLICING:
            return None
        padded = with_outputs(conv, np.arange(count) % conv.outputs).emit(g)
        padded.name = f"{node.outputs[0].name}.padded"
        return g.Slice(padded, starts=[0], ends=[conv.outputs], axes=[1])

    @rules.on("Conv")
    def deeper(g: Builder, node: ir.Node) -> ir.Value | None:
        """An image's three channels, where the first layer is to be in integers. ARM's signed kernels take three."""
        conv, fewest = layer(node), multiple // 4
        if not conv or conv.groups > 1 or conv.ndim != 4 or conv.inputs >= fewest or settings.activations == "int8":
            return None
        if gains_nothing(conv, settings) or is_narrow(conv, settings) or excluded(node):
            return None
        x = g.Pad(conv.x, pads=[0, 0, 0, 0, 0, fewest - conv.inputs, 0, 0])
        return replace(with_inputs(conv, np.arange(fewest) % conv.inputs), x=x).emit(g)

    rewrite(model, [rules])


def with_outputs(conv: Layer, order: np.ndarray) -> Layer:
    return replace(conv, weight=conv.weight[order], bias=None if conv.bias is None else conv.bias[order])


def with_inputs(conv: Layer, order: np.ndarray) -> Layer:
    """It reads its channels in this order, and ignores any that come after those."""
    return replace(conv, weight=conv.weight[:, order] * (np.arange(len(order)) < conv.inputs)[:, None, None])


def resized(value: ir.Value, channels: int) -> ir.Shape:
    return ir.Shape(channels if axis == 1 else size for axis, size in enumerate(value.shape or ()))


def _region(start: ir.Value, channels: int) -> tuple[set[ir.Value], bool]:
    """The tensors tied to this one channel by channel, and whether all their makers and readers can be padded."""
    region, stack, closed = {start}, [start], True
    while stack:
        value = stack.pop()
        shape = dims(value) or ()
        closed &= len(shape) == 4 and shape[1] == channels and not value.is_graph_output()
        for node in (value.producer(), *value.consumers()):
            tied = _tied(node) if node is not None and node.graph is start.graph else None
            closed &= tied is not None
            stack += (fresh := [each for each in tied or () if each not in region])
            region.update(fresh)
    return region, closed


def _tied(node: ir.Node) -> list[ir.Value] | None:
    """The tensors whose channels the node maps one to one: none for a plain Conv, and None if it is of another kind."""
    inputs = operands(node)
    if source := layer(node):
        plain = source.op_type == "Conv" and source.groups == 1
        return [] if plain else [source.x, node.outputs[0]] if source.is_depthwise else None
    if gated(node):
        return [inputs[0], node.outputs[0]]
    if node.domain or len(node.outputs) > 1:
        return None
    if node.op_type == "Resize" and ("axes" in node.attributes or not argument(node, "scales")):
        return None
    if node.op_type in _ONE_OPERAND:
        return [inputs[0], node.outputs[0]]
    scalars = [value for value in inputs if (array := constant(value)) is not None and array.size == 1]
    return [*(v for v in inputs if v not in scalars), node.outputs[0]] if node.op_type in _TWO_OPERANDS else None


def _pad(region: set[ir.Value], order: np.ndarray) -> None:
    """`order` says which old channel each new one is."""
    for value in region:
        maker = value.producer()
        if maker is not None and (conv := layer(maker)):
            refill(maker, with_outputs(conv, order))
            if conv.is_depthwise:
                maker.attributes["group"] = ir.AttrInt64("group", len(order))
        for user in value.consumers():
            if (conv := layer(user)) and conv.groups == 1:
                refill(user, with_inputs(conv, order))
        value.shape = resized(value, len(order))
