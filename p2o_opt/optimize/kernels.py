"""Graphs shaped for onnxruntime's fast paths."""

import numpy as np
from onnx_ir import DataType, Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.pixels import shuffled, wide_shuffle
from p2o_opt.graph.query import (
    argument,
    attributes,
    constant,
    dims,
    operands,
    private_producer,
    producer,
    rank,
    same_dim,
    sole_user,
)
from p2o_opt.optimize.affine import AFFINE_OPS, affine, chain
from p2o_opt.optimize.engine import Pass

scale_as_conv = Pass(
    "scale_as_conv", "Write a scale and shift between convolutions as a depthwise Conv, in their blocked layout"
)
shuffle_whole_pixels = Pass("shuffle_whole_pixels", "Write DepthToSpace as copies of whole pixels")
avoid_slow_kernels = Pass(
    "avoid_slow_kernels",
    "Rewrite Softmax over channels, MatMul by a vector, Conv to one channel, and others that onnxruntime runs slowly",
)
fused_hard_swish = Pass("fused_hard_swish", "Use onnxruntime's own FusedConv for a Conv with HardSwish")

# On x86, onnxruntime keeps tensors in blocks of channels through these, and converts them back for any other operator.
_KEEP_BLOCKS = ("Relu", "HardSwish", "HardSigmoid", "Sigmoid", "Tanh", "Clip", "LeakyRelu")
_MAPPING = "coordinate_transformation_mode"
_FEW_CLASSES = 32
_READ_BLOCKS = ("Conv", "GlobalAveragePool", "AveragePool", "MaxPool")


@scale_as_conv.on(*AFFINE_OPS)
def between_convs(g: Builder, node: Node) -> Value | None:
    result = node.outputs[0]
    total, shape = chain(result, shared=True), dims(result)
    if total is None or affine(sole_user(result)) or shape is None or len(shape) != 4 or set(shape[2:]) == {1}:
        return None
    activation = producer(total.x, *_KEEP_BLOCKS)
    source = layer(producer(activation.inputs[0] if activation else total.x, "Conv"))
    if source is None or source.outputs % 4:
        return None
    vectors = total.along(1, source.outputs)
    if vectors is None or not any(user.op_type in _READ_BLOCKS for user in result.consumers()):
        return None
    return Layer("Conv", total.x, vectors[0].reshape(-1, 1, 1, 1), vectors[1], {"group": source.outputs}).emit(g)


@fused_hard_swish.on("HardSwish")
def conv_with_hard_swish(g: Builder, node: Node) -> Value | None:
    conv = private_producer(node.inputs[0], "Conv")
    if conv is None or node.outputs[0].dtype != DataType.FLOAT:
        return None
    fused = {"activation": "HardSwish", "activation_params": [1 / 6, 0.5]}
    return g.custom("com.microsoft", "FusedConv", *conv.inputs, like=node.outputs[0], **attributes(conv), **fused)


@shuffle_whole_pixels.on("DepthToSpace")
def channels_last(g: Builder, node: Node) -> Value | None:
    wide = wide_shuffle(node)
    return shuffled(g, operands(node)[0], *wide) if wide else None


@avoid_slow_kernels.on("Softmax")
def over_channels(g: Builder, node: Node) -> Value | None:
    """onnxruntime transposes the tensor twice, and then works on rows of a few classes."""
    x, shape = operands(node)[0], dims(node.inputs[0])
    if (
        g.opset < 13
        or x.dtype != DataType.FLOAT
        or shape is None
        or len(shape) != 4
        or argument(node, "axis") not in (1, -3)
    ):
        return None
    if not isinstance(shape[1], int) or shape[1] > _FEW_CLASSES or 1 in shape[2:]:
        return None
    if shape[1] == 2 and not node.outputs[0].uses():  # no later Log can miss the digits of a faint probability
        return g.Sigmoid(g.Sub(x, g.Gather(x, [1, 0], axis=1)))
    powers = g.Exp(g.Sub(x, g.ReduceMax(x, axes=[1])))
    return g.Div(powers, g.ReduceSum(powers, axes=[1]))


@avoid_slow_kernels.on("Resize")
def plain_half_pixel(g: Builder, node: Node) -> Value | None:
    """PyTorch's mapping differs only for a result of one pixel, but the blocked kernel does not take it."""
    if argument(node, _MAPPING) != "pytorch_half_pixel" or "axes" in node.attributes or rank(node.outputs[0]) != 4:
        return None
    before, after = dims(node.inputs[0]) or (), dims(node.outputs[0]) or ()
    scales = argument(node, "scales") or [0] * 4
    for was, now, scale in zip(before, after, scales, strict=False):
        if not (same_dim(was, now) or scale == 1 or scale >= 2 or (isinstance(now, int) and now > 1)):
            return None
    return g.Resize(*node.inputs, **attributes(node) | {_MAPPING: "half_pixel"})


@avoid_slow_kernels.on("MatMul")
def by_a_vector(g: Builder, node: Node) -> Value | None:
    """With a vector, onnxruntime makes one call for each row."""
    vector = constant(node.inputs[1])
    if vector is None or vector.ndim != 1 or (rank(node.inputs[0]) or 0) < 2:
        return None
    return g.Squeeze(g.MatMul(node.inputs[0], g.const(vector[:, None])), axes=[-1])


@avoid_slow_kernels.on("Conv")
def to_one_channel(g: Builder, node: Node) -> Value | None:
    """One output channel takes as long as eight. A depthwise Conv and a sum do the same arithmetic with no waste."""
    conv = layer(node)
    if conv is None or conv.ndim != 4 or conv.outputs != 1 or conv.inputs < 16 or conv.weight[0, 0].size < 9:
        return None
    each = Layer("Conv", conv.x, conv.weight.swapaxes(0, 1), None, conv.attributes | {"group": conv.inputs}).emit(g)
    return Layer("Conv", each, np.ones((1, conv.inputs, 1, 1)), conv.bias, {}).emit(g)


@avoid_slow_kernels.on("Add")
def residual_sum(g: Builder, node: Node) -> Value | None:
    """onnxruntime would fuse an Add and a LayerNormalization into a kernel that is slower than the two."""
    result = node.outputs[0]
    normed = any(user.op_type == "LayerNormalization" for user in result.consumers())
    residual = all(constant(value) is None and rank(value) == 3 for value in node.inputs)
    return g.Sum(*node.inputs) if normed and residual and result.dtype == DataType.FLOAT else None
