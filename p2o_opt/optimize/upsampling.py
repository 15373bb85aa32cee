"""Work moved to before an upsampling, where the tensor is small or in its convolution's own layout."""

from dataclasses import replace

import numpy as np
from onnx_ir import Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.pixels import repeats
from p2o_opt.graph.query import UNARY, argument, attributes, operands, private_producer
from p2o_opt.optimize.affine import AFFINE_OPS, Affine, affine
from p2o_opt.optimize.channels import concat_shares, reordered
from p2o_opt.optimize.engine import Pass

pixel_shuffle = Pass(
    "pixel_shuffle", "Write a ConvTranspose whose kernel is its stride as a 1x1 Conv, and put off its DepthToSpace"
)
conv_before_resize = Pass("conv_before_resize", "Run a 1x1 Conv before the Resize that enlarges its input")
conv_at_low_resolution = Pass(
    "conv_at_low_resolution", "Run a 3x3 Conv of repeated pixels as a 2x2 Conv before the repeat"
)

# For each of two positions, which of a kernel's three weights fall on the earlier pixel and which on the later one.
_TAPS = np.array([[[1, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 1, 1]]], np.float32)
_MIN_COARSE = 32  # input channels; with fewer, the shuffle costs what the smaller convolution saves
_MAX_DENSE = 64  # output channels up to which a block-diagonal convolution costs less than the shuffle it spares


@pixel_shuffle.on("ConvTranspose")
def without_overlap(g: Builder, node: Node) -> Value | None:
    up = layer(node)
    if up is None or up.weight.ndim != 4 or up.groups != 1 or up.is_padded or "output_shape" in up.attributes:
        return None
    size, settings = up.weight.shape[2], up.attributes
    if {up.weight.shape[3], *settings.get("strides", [1])} != {size} or set(settings.get("dilations", [1])) != {1}:
        return None
    if size == 1 or any(settings.get("output_padding", ())):
        return None
    weight = up.weight.transpose(2, 3, 1, 0).reshape(-1, up.inputs, 1, 1)
    bias = None if up.bias is None else np.tile(up.bias, size * size)
    return g.DepthToSpace(Layer("Conv", up.x, weight, bias, {}).emit(g), blocksize=size)


def _shuffle(value: Value | None) -> tuple[Value, int] | None:
    """The input and block size of a DepthToSpace, in its default mode, that has no other consumer."""
    node = private_producer(value, "DepthToSpace")
    if node is None or argument(node, "mode", "DCR") != "DCR":
        return None
    return operands(node)[0], argument(node, "blocksize")


@pixel_shuffle.on(*UNARY)
def activation_first(g: Builder, node: Node) -> Value | None:
    if (shuffle := _shuffle(node.inputs[0])) is None:
        return None
    x, size = shuffle
    return g.DepthToSpace(g.emit(node.op_type, x, **attributes(node)), blocksize=size)


@pixel_shuffle.on(*AFFINE_OPS)
def affine_first(g: Builder, node: Node) -> Value | None:
    after = affine(node)
    if after is None or (shuffle := _shuffle(after.x)) is None:
        return None
    (x, size), channels = shuffle, g.size(after.x, 1)
    if not channels or (vectors := after.along(1, channels)) is None:
        return None
    scale, shift = (np.tile(vector, size**2).reshape(-1, 1, 1) for vector in vectors)
    return g.DepthToSpace(Affine(x, scale, shift).emit(g), blocksize=size)


@pixel_shuffle.on("Conv")
def narrowing_conv_first(g: Builder, node: Node) -> Value | None:
    conv = layer(node)
    if conv is None or not conv.is_pointwise or (shuffle := _shuffle(conv.x)) is None:
        return None
    x, size = shuffle
    if conv.outputs >= conv.inputs or conv.outputs * size**2 > _MAX_DENSE:
        return None
    weight = np.kron(np.eye(size * size), conv.weight[:, :, 0, 0])[:, :, None, None]
    bias = None if conv.bias is None else np.tile(conv.bias, size * size)
    return g.DepthToSpace(Layer("Conv", x, weight, bias, {}).emit(g), blocksize=size)


@pixel_shuffle.on("DepthToSpace")
def one_shuffle(g: Builder, node: Node) -> Value | None:
    if argument(node, "mode", "DCR") != "DCR" or (shuffle := _shuffle(node.inputs[0])) is None:
        return None
    (x, first), second = shuffle, argument(node, "blocksize")
    if not (channels := g.size(x, 1)):
        return None
    order = np.arange(channels).reshape(first, first, second, second, -1).transpose(0, 2, 1, 3, 4).reshape(-1)
    source = reordered(g, x, order)
    return g.DepthToSpace(source, blocksize=first * second) if source else None


@conv_before_resize.on("Conv")
def pointwise_first(g: Builder, node: Node) -> Value | None:
    """Interpolation is linear and keeps constants, so it commutes with mixing channels.

    Of a Concat, each enlarged part gets its own share of the convolution, and the shares are added.
    """
    conv = layer(node)
    if conv is None or not conv.is_pointwise:
        return None
    shares = [(part, _enlargement(part), weight) for part, weight in concat_shares(g, conv)]
    enlarged = [weight.shape[1] for _, resize, weight in shares if resize]
    if not enlarged or conv.outputs > 2 * np.mean(enlarged):
        return None
    total = None
    for part, resize, weight in shares:
        x = operands(resize)[0] if resize else part
        share = replace(conv, x=x, weight=weight, bias=conv.bias if total is None else None).emit(g)
        if resize:
            share = g.Resize(share, *resize.inputs[1:], **attributes(resize))
        total = share if total is None else g.Add(share, total)
    return total


def _enlargement(value: Value) -> Node | None:
    node = private_producer(value, "Resize")
    if node is None or {"axes", "antialias", "keep_aspect_ratio_policy"} & set(node.attributes):
        return None
    if argument(node, "coordinate_transformation_mode", "") == "tf_crop_and_resize":
        return None
    scales = argument(node, "scales", [])
    return node if scales and scales[:2] == [1, 1] and min(scales[2:]) >= 2 else None


@conv_at_low_resolution.on("Conv")
def over_repeated_pixels(g: Builder, node: Node) -> Value | None:
    """Where pixels were repeated twice, a 3x3 window sees only 2x2 different ones.

    So a 2x2 convolution before the repeat, with weights for each of the four positions, does 4/9 of the work. Parts of
    a Concat that were not repeated keep their share of the 3x3 convolution.
    """
    conv = layer(node)
    if (
        conv is None
        or conv.weight.shape[2:] != (3, 3)
        or conv.groups != 1
        or list(argument(node, "pads", [])) != [1] * 4
    ):
        return None
    if {*argument(node, "strides", [1]), *argument(node, "dilations", [1])} != {1}:
        return None
    coarse, fine = [], []
    for part, weight in concat_shares(g, conv):
        resize = private_producer(part, "Resize")
        if resize and (factors := repeats(resize)) and not any(factor % 2 for factor in factors):
            coarse.append((resize, [factor / 2 for factor in factors], weight))
        else:
            fine.append((part, weight))
    if sum(weight.shape[1] for _, _, weight in coarse) < _MIN_COARSE:
        return None
    halves = [
        operands(resize)[0]
        if factors == [1, 1]
        else g.Resize(*resize.inputs[:2], g.const([1, 1, *factors], "float32"), **attributes(resize))
        for resize, factors, _ in coarse
    ]
    weight = np.einsum("pay,qbx,oiyx->pqoiab", _TAPS, _TAPS, np.concatenate([weight for _, _, weight in coarse], 1))
    bias = None if conv.bias is None else np.tile(conv.bias, 4)
    positions = Layer("Conv", _joined(g, halves), weight.reshape(-1, *weight.shape[3:]), bias, {"pads": [1] * 4}).emit(
        g
    )
    result = g.Slice(g.DepthToSpace(positions, blocksize=2), [1, 1], [-1, -1], [2, 3])
    if not fine:
        return result
    rest = replace(
        conv, x=_joined(g, [part for part, _ in fine]), weight=np.concatenate([w for _, w in fine], 1), bias=None
    )
    return g.Add(rest.emit(g), result)


def _joined(g: Builder, parts: list[Value]) -> Value:
    return g.Concat(*parts, axis=1) if len(parts) > 1 else parts[0]
