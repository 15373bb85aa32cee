"""Float32 graphs shaped for onnxruntime's fast paths."""

from onnx_ir import Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.pixels import shuffled, wide_shuffle
from p2o_opt.graph.query import dims, operands, private_producer, producer, sole_user
from p2o_opt.optimize.affine import AFFINE_OPS, affine, chain
from p2o_opt.optimize.engine import Pass, Stage

scale_as_conv = Pass(
    "scale_as_conv",
    "Write a scale and shift between convolutions as a depthwise Conv, in their blocked layout",
    Stage.TUNE,
)
shuffle_whole_pixels = Pass("shuffle_whole_pixels", "Write DepthToSpace as copies of whole pixels", Stage.TUNE)
fused_hard_swish = Pass("fused_hard_swish", "Use onnxruntime's own FusedConv for a Conv with HardSwish", Stage.TUNE)

# On x86, onnxruntime keeps tensors in blocks of channels through these, and converts them back for any other operator.
_KEEP_BLOCKS = ("Relu", "HardSwish", "HardSigmoid", "Sigmoid", "Tanh", "Clip", "LeakyRelu")
_READ_BLOCKS = ("Conv", "GlobalAveragePool", "AveragePool", "MaxPool")


@scale_as_conv.on(*AFFINE_OPS)
def between_convs(g: Builder, node: Node) -> Value | None:
    result = node.outputs[0]
    total, shape = chain(result, shared=True), dims(result)
    if total is None or affine(sole_user(result)) or shape is None or len(shape) != 4 or set(shape[2:]) == {1}:
        return None
    activation = producer(total.x, *_KEEP_BLOCKS)
    source = layer(producer(activation.inputs[0] if activation else total.x, "Conv"))
    vectors = source and source.outputs % 4 == 0 and total.along(1, source.outputs)
    if not source or not vectors or not any(user.op_type in _READ_BLOCKS for user in result.consumers()):
        return None
    return Layer("Conv", total.x, vectors[0].reshape(-1, 1, 1, 1), vectors[1], {"group": source.outputs}).emit(g)


@fused_hard_swish.on("HardSwish")
def conv_with_hard_swish(g: Builder, node: Node) -> Value | None:
    conv = private_producer(node.inputs[0], "Conv")
    if conv is None or layer(conv) is None:
        return None
    settings = {name: attribute.value for name, attribute in conv.attributes.items()}
    fused = {"activation": "HardSwish", "activation_params": [1 / 6, 0.5]}
    return g.custom("com.microsoft", "FusedConv", *conv.inputs, like=node.outputs[0], **settings, **fused)


@shuffle_whole_pixels.on("DepthToSpace")
def channels_last(g: Builder, node: Node) -> Value | None:
    wide = wide_shuffle(node)
    return wide and shuffled(g, operands(node)[0], *wide)
