"""Convolutions merged with each other, and with the padding before them."""

from dataclasses import replace

import numpy as np
from onnx_ir import Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.query import argument, attributes, operands, private_producer, producer, rank
from p2o_opt.optimize.affine import SWAMPED, swamps
from p2o_opt.optimize.engine import Declined, Pass

merge_convs = Pass("merge_convs", "Merge convolutions in a row or side by side, where that saves arithmetic")
fold_pads = Pass("fold_pads", "Move zero padding into the Conv or MaxPool that follows")


@merge_convs.on("Conv")
def then_pointwise(g: Builder, node: Node) -> Value | Declined | None:
    second = layer(node)
    first = layer(private_producer(node.inputs[0], "Conv"))
    if not second or not first or not second.is_pointwise or first.groups != 1:
        return None
    if first.weight[0].size * second.outputs >= first.weight.size + second.weight.size:
        return Declined("one convolution would be more work than the two")
    mixing = second.weight.reshape(second.outputs, -1).astype(np.float64)
    merged = replace(first, weight=np.tensordot(mixing, first.weight, 1), bias=second.bias)
    if first.bias is None:
        return merged.emit(g)
    shift = mixing @ first.bias
    return SWAMPED if swamps(shift, second.bias) else merged.shift_outputs(shift).emit(g)


@merge_convs.on("Add")
def side_by_side(g: Builder, node: Node) -> Value | None:
    """Two centred convolutions of one input, as in a RepVGG block that was exported unmerged."""
    branches = [layer(private_producer(value, "Conv")) for value in node.inputs]
    if branches[0] is None or branches[1] is None:
        return None
    small, large = sorted((branches[0], branches[1]), key=lambda branch: branch.weight.size)
    if small.x is not large.x or not (_is_centred(small) and _is_centred(large)):
        return None
    strides = [set(enumerate(each.attributes.get("strides", [1] * (each.weight.ndim - 2)))) for each in (small, large)]
    margins = [(p - q) // 2 for p, q in zip(large.weight.shape, small.weight.shape, strict=True)]
    if small.weight.shape[:2] != large.weight.shape[:2] or strides[0] != strides[1] or min(margins) < 0:
        return None
    merged = replace(large, weight=large.weight + np.pad(small.weight, [(margin, margin) for margin in margins]))
    return (merged if small.bias is None else merged.shift_outputs(small.bias)).emit(g)


def _is_centred(conv: Layer) -> bool:
    kernel = conv.weight.shape[2:]
    pads = list(conv.attributes.get("pads", [0] * 2 * len(kernel)))
    plain = set(conv.attributes.get("dilations", [1])) == {1} and conv.attributes.get("auto_pad", "NOTSET") == "NOTSET"
    return plain and [2 * pad + 1 for pad in pads] == [*kernel, *kernel]


@fold_pads.on("Conv", "MaxPool")
def absorb_pad(g: Builder, node: Node) -> Value | Declined | None:
    """MaxPool pads with minus infinity, which is the same as zero only if its input is never negative."""
    pad, ndim = private_producer(node.inputs[0], "Pad"), rank(node.inputs[0])
    if pad is None or ndim is None or len(pad.inputs) > 3 or argument(node, "auto_pad", "NOTSET") != "NOTSET":
        return None
    pads, fill = argument(pad, "pads"), argument(pad, "value" if g.opset < 11 else "constant_value", 0)
    if argument(pad, "mode", "constant") != "constant" or fill not in (0, [0]) or pads is None or min(pads) < 0:
        return Declined("the Pad does not add a fixed number of zeros")
    if any(pads[:2] + pads[ndim : ndim + 2]):
        return None
    total = np.add(pads[2:ndim] + pads[ndim + 2 :], argument(node, "pads", 0))
    if node.op_type == "MaxPool":
        inside = (total < np.tile(argument(node, "kernel_shape"), 2)).all()
        plain = (
            len(node.outputs) == 1 and not argument(node, "ceil_mode") and set(argument(node, "dilations", [1])) == {1}
        )
        if not (inside and plain and _is_never_negative(operands(pad)[0])):
            return None
    return g.emit(node.op_type, pad.inputs[0], *node.inputs[1:], **attributes(node) | {"pads": total})


def _is_never_negative(x: Value) -> bool:
    clip = producer(x, "Clip")
    bounds = [argument(clip, "min"), argument(clip, "max", 0)] if clip else [None]
    return bool(producer(x, "Relu", "Sigmoid", "HardSigmoid")) or all(n is not None and n >= 0 for n in bounds)
