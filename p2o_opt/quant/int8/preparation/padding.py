"""Channels padded to a multiple of 16 around depthwise convolutions, whose fast integer kernels take no other count.

The extra channels repeat the first ones, so their values are in range, and the convolutions that mix them ignore them.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.channels import channel_group, padded_order, with_inputs, with_outputs
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.model import tidy
from p2o_opt.optimize.engine import Pass, rewrite
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.quant.int8.gated import activates
from p2o_opt.quant.int8.placement import gains_nothing, is_narrow

_WORTH_SLICING = 3500  # multiply-adds for each pixel


def pad_channels(model: ir.Model, settings: QuantConfig, excluded: Callable[[ir.Node], bool]) -> None:
    """In place, wherever only convolutions lead in and out of the tensors that must share the new count."""
    seen: set[ir.Value] = set()
    for node in model.graph:
        conv = _integer_conv(node, settings, excluded)
        if conv and conv.is_depthwise and conv.outputs % settings.channel_multiple and conv.x not in seen:
            group = channel_group(conv.x, conv.outputs, activates)
            seen |= group.values
            if group.is_closed:
                group.select(padded_order(conv.outputs, settings.channel_multiple))
    tidy(model)


def pad_single_layers(model: ir.Model, settings: QuantConfig, excluded: Callable[[ir.Node], bool]) -> None:
    """Where a tensor's count cannot change, a Slice after the convolution or a Pad before it makes up for that."""
    rules, multiple = Pass("pad_single_layers", ""), settings.channel_multiple

    @rules.on("Conv")
    def wider(g: Builder, node: ir.Node) -> ir.Value | None:
        conv = _integer_conv(node, settings, excluded)
        if not conv or conv.groups > 1:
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
        conv, fewest = _integer_conv(node, settings, excluded), multiple // 4
        if not conv or conv.groups > 1 or conv.ndim != 4 or conv.inputs >= fewest or settings.activations == "int8":
            return None
        x = g.Pad(conv.x, pads=[0, 0, 0, 0, 0, fewest - conv.inputs, 0, 0])
        return replace(with_inputs(conv, np.arange(fewest) % conv.inputs), x=x).emit(g)

    rewrite(model, [rules])


def _integer_conv(node: ir.Node, settings: QuantConfig, excluded: Callable[[ir.Node], bool]) -> Layer | None:
    conv = layer(node) if node.op_type == "Conv" and not excluded(node) else None
    return conv if conv and not gains_nothing(conv, settings) and not is_narrow(conv, settings) else None
