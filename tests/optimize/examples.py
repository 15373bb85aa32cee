"""For each rewrite: a graph that it changes, what that becomes, and a near miss that it must leave alone."""

from dataclasses import dataclass

import numpy as np

from p2o_opt.graph.nested import branch, loop, parameter
from tests.graphs import IMAGE, Net

ROWS, TOKENS = ("N", 8), ("N", "T", 8)


@dataclass
class Example:
    passes: str
    graph: object  # from a Net, x, and whether to miss
    becomes: str
    shape: tuple = IMAGE
    opset: int = 17


EXAMPLES = {}


def example(*arguments, **keywords):
    def register(graph):
        EXAMPLES[graph.__name__] = Example(arguments[0], graph, *arguments[1:], **keywords)

    return register


def also(miss, result, other):
    """In the near miss, `other` has a second reader."""
    return [result, other] if miss else result


@example("fold_constants", "Add", (2, 3))
def constant_range(g, x, miss):
    count = g.literal("Range", 0, 30_000 if miss else 3, 1)
    return g.Add(g.ReduceSum(x, keepdims=0) if miss else x, g.literal("Cast", count, to=1))


@example("drop_noops", "Relu")
def scale_by_one(g, x, miss):
    return g.Relu(g.Add(g.Mul(x, 1.00001 if miss else 1), 1e-6 if miss else 0))


@example("drop_noops", "Relu", (1, 8))
def multiply_by_ones(g, x, miss):
    return g.Relu(g.Mul(x, np.ones((3 if miss else 1, 8), "float32")))


@example("drop_noops", "Relu")
def whole_slice(g, x, miss):
    return g.Relu(g.Slice(x, [0], [2**62], [2], [2 if miss else 1]))


@example("flush_denormals", "Conv")
def denormal_weights(g, x, miss):
    return g.Conv(x, np.full((8, 8, 1, 1), 1e-30 if miss else 1e-40, "float32"))


@example("fold_after_layer", "Conv")
def conv_batch_norm(g, x, miss):
    conv = g.conv(x, kernel=3, groups=2)
    return also(miss, g.norm(conv), conv)


@example("fold_after_layer", "ConvTranspose")
def transposed_conv_batch_norm(g, x, miss):
    conv = g.deconv(x, 12, kernel=3, groups=2)
    return also(miss, g.norm(g.bias(conv)), conv)


@example("fold_after_layer", "Conv Relu", ("N", 8, 4, 8))
def conv_bias(g, x, miss):
    return g.Relu(g.Add(g.conv(x), g.weight(8) if miss else g.weight(8, 1, 1)))


@example("fold_after_layer", "Conv")
def conv_scale(g, x, miss):
    conv = g.conv(x)
    return g.Div(3, conv) if miss else g.Sub(2, g.Div(g.Mul(conv, g.weight(1, 8, 1, 1)), 3))


@example("fold_after_layer", "Conv Add Relu")
def conv_residual(g, x, miss):
    return g.Relu(g.Add(g.conv(x) if miss else g.norm(g.bias(g.conv(x))), x))


@example("fold_after_layer", "InstanceNormalization Relu", ("N", 8, 4, 8))
def instance_norm_scale(g, x, miss):
    normal = g.InstanceNormalization(x, g.weight(8), g.weight(8))
    return g.Relu(g.Mul(normal, g.weight(8) if miss else g.weight(8, 1, 1)))


@example("fold_before_layer", "Conv")
def scale_before_conv(g, x, miss):
    scaled = g.Add(g.Mul(x, g.weight(8, 1, 1)), 0.01)
    return also(miss, g.conv(scaled, kernel=3, padded=False, groups=4), scaled)


@example("fold_before_layer", "Add Conv")
def scale_before_padded_conv(g, x, miss):
    return g.conv(g.Add(g.Mul(x, 1e-6 if miss else -2), 0.5), kernel=3)


@example("merge_scales", "Mul Add")
def scales_in_a_row(g, x, miss):
    return (
        g.Floor(g.Flatten(g.Div(g.Mul(x, 3), 3))) if miss else g.Add(g.Mul(g.Add(g.Mul(x, 2), 1), g.weight(8, 1, 1)), 4)
    )


@example("merge_scales", "Mul Clip")
def scale_across_activation(g, x, miss):
    return g.Mul(g.Clip(g.Mul(x, 2), min=0, max=6), -3 if miss else 3)


@example("fuse_activations", "HardSwish")
def hard_swish(g, x, miss):
    return g.Div(g.Mul(x, g.Clip(g.Add(x, 3), min=0, max=5 if miss else 6)), 6)


@example("fuse_activations", "HardSwish")
def gated_hard_swish(g, x, miss):
    return g.Mul(g.HardSigmoid(x, alpha=0.2 if miss else 1 / 6), x)


@example("fuse_activations", "HardSigmoid")
def clipped_scale(g, x, miss):
    return g.Clip(g.Add(g.Mul(x, 0.3), 0.4), min=-1 if miss else 0, max=1)


@example("fuse_activations fuse_gemm", "Gemm LeakyRelu", ROWS)
def uniform_prelu(g, x, miss):
    return g.PRelu(x, g.weight(8)) if miss else g.PRelu(g.linear(x, 4), np.full(4, 0.25, "float32"))


@example("fuse_activations", "Gelu", opset=20)
def gelu(g, x, miss):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 1.5 if miss else 2**0.5)), 1)), 0.5)


@example("fuse_layer_norm fold_after_layer", "LayerNormalization", TOKENS)
def layer_norm(g, x, miss):
    centred = g.Sub(x, g.ReduceMean(x, axes=[1 if miss else -1]))
    deviation = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[-1]), 1e-5))
    return g.Add(g.Mul(g.Div(centred, deviation), g.weight(8)), g.weight(8))


@example("fuse_gate_shortcut", "GlobalAveragePool Add Mul")
def gate_with_shortcut(g, x, miss):
    return g.Add(x, g.Mul(x, g.Sigmoid(x) if miss else g.GlobalAveragePool(x)))


@example("drop_softmax", "ArgMax")
def softmax_argmax(g, x, miss):
    return g.ArgMax(g.Softmax(x, axis=1), axis=2 if miss else 1)


@example("drop_softmax", "TopK", ROWS)
def softmax_topk(g, x, miss):
    _, indices = g.TopK(g.Softmax(x), [3 if miss else 1], outputs=2)
    return indices


@example("merge_convs", "Conv")
def conv_then_pointwise(g, x, miss):
    return g.conv(g.conv(x, 2 if miss else 16, kernel=3, strides=[2, 2]), 8)


@example("merge_convs", "Conv")
def parallel_convs(g, x, miss):
    small = g.Conv(x, g.weight(8, 8, 3, 3), pads=[2, 2, 0, 0]) if miss else g.conv(x)
    return g.Add(small, g.conv(x, kernel=3))


@example("fold_pads", "Conv")
def pad_conv(g, x, miss):
    return g.conv(g.Pad(x, pads=[0, 0, 1, 2, 0, 0, 0, 1], constant_value=g.const(float(miss))), kernel=3)


@example("fold_pads", "Relu MaxPool")
def pad_max_pool(g, x, miss):
    return g.MaxPool(g.Pad(x if miss else g.Relu(x), pads=[0, 0, 1, 1, 0, 0, 1, 1]), kernel_shape=[2, 2])


@example("pixel_shuffle fold_after_layer", "Conv Relu Conv Sigmoid DepthToSpace")
def transposed_head(g, x, miss):
    if miss:
        return g.deconv(x, kernel=3)
    return g.Sigmoid(g.bias(g.deconv(g.Relu(g.norm(g.deconv(x, 12))), 2)))


@example("conv_at_low_resolution", "Relu Resize Conv DepthToSpace Slice Conv Add", ("N", 32, "H", "W"))
def conv_of_repeated_pixels(g, x, miss):
    parts = g.upsample(g.Relu(x), 3 if miss else 2), g.upsample(x, 3 if miss else 2, "linear")
    return g.conv(g.Concat(*parts, axis=1), kernel=3)


@example("conv_before_resize", "Conv Resize")
def pointwise_after_resize(g, x, miss):
    return g.conv(g.upsample(x, mode="linear"), kernel=3 if miss else 1)


@example("conv_before_resize", "MaxPool Conv Resize Conv Add", ("N", 8, 4, 4))
def pointwise_after_concat(g, x, miss):
    small = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    return g.conv(g.Concat(g.upsample(small), x, axis=1), 64 if miss else 8)


def shuffled(g, x, perm):
    return g.Reshape(g.Transpose(g.Reshape(x, [0, 2, 4, 4, 6]), perm=perm), [0, 8, 4, 6])


@example("fold_channel_shuffle", "Conv", ("N", 8, 4, 6))
def shuffle_then_conv(g, x, miss):
    return g.conv(shuffled(g, x, [0, 1, 3, 2, 4] if miss else [0, 2, 1, 3, 4]))


@example("fold_channel_shuffle", "Conv Relu", ("N", 8, 4, 6))
def conv_then_shuffle(g, x, miss):
    return shuffled(g, g.Relu(g.conv(x, groups=2 if miss else 1)), [0, 2, 1, 3, 4])


@example("fuse_gemm", "Gemm Relu", ROWS)
def fully_connected(g, x, miss):
    return g.Relu(g.linear(g.Unsqueeze(x, axes=[0]) if miss else x, 4))


@example("fuse_gemm", "Squeeze Gemm", ("N", 8, 1, 1))
def squeeze_then_linear(g, x, miss):
    return g.linear(g.Squeeze(x, axes=[3] if miss else [2, 3]), 4)


@example("fuse_gemm", "Gemm", ROWS)
def transposed_product(g, x, miss):
    turned = g.Transpose(x, perm=[1, 0])
    return [g.MatMul(x, turned), turned] if miss else g.Mul(g.MatMul(x, turned), 0.5)


@example("fuse_gemm squeeze_excite_convs", "GlobalAveragePool Conv Relu Conv Sigmoid Mul")
def squeeze_excite(g, x, miss):
    hidden = g.Relu(g.Gemm(g.Flatten(g.GlobalAveragePool(x)), g.weight(8, 4), g.weight(4)))
    gate = g.Gemm(hidden, g.weight(4, 8), g.weight(8))
    return g.Mul(x, g.Unsqueeze(g.Softmax(gate) if miss else g.Sigmoid(gate), axes=[2, 3]))


@example("fold_attention_scale", "Transpose MatMul Add MatMul Softmax", TOKENS)
def attention_scale(g, x, miss):
    keys, queries = g.Transpose(x, perm=[0, 2, 1]), g.linear(x, 8)
    return also(miss, g.Softmax(g.Div(g.MatMul(queries, keys), 8**0.5)), queries)


@example("first_token_early", "Gather MatMul Add Tanh", TOKENS)
def first_token(g, x, miss):
    return g.Gather(g.Tanh(g.linear(x, 8)), 0, axis=2 if miss else 1)


@example("fold_rnn_projection", "Transpose LSTM", TOKENS)
def projected_lstm(g, x, miss):
    width = 2 if miss else 16
    steps = g.Transpose(g.linear(x, width), perm=[1, 0, 2])
    return g.LSTM(steps, g.weight(1, 12, width), g.weight(1, 12, 3), g.weight(1, 24), hidden_size=3, outputs=1)


@example("count_with_range", "Shape Gather Add Range Expand", ("N", "T"))
def position_ids(g, x, miss):
    return g.CumSum(g.ConstantOfShape(g.Shape(x), value=np.ones(1, "int64")), g.const(1), exclusive=int(miss))


@example("merge_reshapes", "Reshape Softmax", ("N", 8, 1, 1))
def reshape_chain(g, x, miss):
    return g.Softmax(g.Reshape(x if miss else g.Flatten(g.Squeeze(x, axes=[2])), [-1, 8]))


@example("merge_reshapes", "Pad")
def pad_in_five_dimensions(g, x, miss):
    padded = g.Pad(g.Unsqueeze(x, axes=[2]), pads=[0, 0, 0, 1, 2, 0, 0, 0, 2, 1], mode="reflect")
    return also(miss, g.Squeeze(padded, axes=[2]), padded)


@example("merge_transposes", "Transpose")
def transposes_in_a_row(g, x, miss):
    return g.Transpose(g.Transpose(x, perm=[0, 2, 3, 1]) if not miss else x, perm=[1, 0, 3, 2])


@example("merge_transposes", "Softmax")
def softmax_between_transposes(g, x, miss):
    return g.Transpose(g.Softmax(g.Transpose(x, perm=[0, 2, 3, 1])), perm=[0, 2, 3, 1] if miss else [0, 3, 1, 2])


@example("merge_casts", "Greater Cast")
def casts_in_a_row(g, x, miss):
    return g.cast(g.cast(x if miss else g.Greater(x, 0), "int32"), "float32")


@example("fold_shapes", "Conv Reshape")
def computed_reshape(g, x, miss):
    x = g.conv(x)
    return g.Reshape(x, g.vector(g.shape(x, [3, 2]), -1) if miss else g.vector(g.shape(x, 0), 8, -1))


@example("fold_shapes", "Resize")
def computed_resize(g, x, miss):
    doubled = g.Mul(g.shape(x, [3, 2] if miss else [2, 3]), 2)
    return g.Resize(x, None, None, g.vector(g.shape(x, [0, 1]), doubled), mode="linear")


@example("merge_duplicates", "LeakyRelu Mul Add")
def common_subexpression(g, x, miss):
    return g.Add(g.Mul(g.LeakyRelu(x, alpha=0.1), 2), g.Mul(g.LeakyRelu(x, alpha=0.2 if miss else 0.1), 2))


def positive(g, x):
    return g.Greater(g.ReduceSum(x, keepdims=0), 0)


@example("prune_control_flow", "ReduceSum Greater If Relu Tanh")
def unread_branch_result(g, x, miss):
    then, otherwise = Net(), Net()
    branches = (then, [then.Exp(x), then.Relu(x)]), (otherwise, [otherwise.Abs(x), otherwise.Tanh(x)])
    unread, read = branch(g, positive(g, x), *branches)
    return also(miss, read, unread)


@example("prune_control_flow", "Loop Add Less Tanh")
def unread_loop_value(g, x, miss):
    body, start = Net(), g.const(0.0)
    count, a, b = parameter(start.type, ()), parameter(x.type, [None] * 4), parameter(x.type, [None] * 4)
    more = body.Add(count, 1)
    results = [body.Less(more, 3), more, body.Sin(a), body.Tanh(body.Add(a, b) if miss else b)]
    return loop(g, g.const(True), [start, x, x], [count, a, b], (body, results))[2]


@example("fold_after_layer", "ReduceSum Greater If Conv Relu")
def inside_a_branch(g, x, miss):
    then, otherwise = Net(), Net()
    conv = (g if miss else then).conv(x)
    return branch(g, positive(g, x), (then, [then.norm(conv)]), (otherwise, [otherwise.Relu(x)]))


@example("scale_as_conv", "Conv HardSwish Conv Conv")
def shift_between_convs(g, x, miss):
    return g.conv(g.Add(g.HardSwish(x if miss else g.conv(x)), 0.3), kernel=3)


@example(
    "shuffle_whole_pixels", "Transpose Reshape Transpose Shape Gather Mul Concat Reshape Transpose", ("N", 32, "H", "W")
)
def wide_depth_to_space(g, x, miss):
    return g.DepthToSpace(x, blocksize=2, mode="CRD" if miss else "DCR")


@example("fused_hard_swish", "FusedConv")
def conv_hard_swish(g, x, miss):
    conv = g.conv(x, kernel=3)
    return also(miss, g.HardSwish(conv), conv)


@example("avoid_slow_kernels", "ReduceMax Sub Exp ReduceSum Div")
def channel_softmax(g, x, miss):
    return g.Softmax(x, axis=3 if miss else 1)


@example("avoid_slow_kernels", "MatMul Squeeze", TOKENS)
def vector_product(g, x, miss):
    return g.MatMul(x, g.weight(8, 2) if miss else g.weight(8))


@example("avoid_slow_kernels", "Conv Conv", ("N", 16, "H", "W"))
def conv_to_one_channel(g, x, miss):
    return g.Conv(x, g.weight(1 + miss, 16, 3, 5), g.weight(1 + miss), pads=[1, 2, 0, 2], strides=[2, 1])


@example("avoid_slow_kernels", "Tanh Sum LayerNormalization", TOKENS)
def residual_before_norm(g, x, miss):
    return g.LayerNormalization(g.Add(x, g.weight(8) if miss else g.Tanh(x)), g.weight(8))


@example("fold_before_layer", "Sigmoid Add Mul MatMul", TOKENS)
def half_before_linear(g, x, miss):
    """The near miss is a GELU, which runtimes know by its half."""
    return g.MatMul(g.Mul(g.Mul(x, g.Add(g.Erf(x) if miss else g.Sigmoid(x), 1)), 0.5), g.weight(8, 4))


@example("merge_gemms", "Gemm", ROWS)
def gemms_in_a_row(g, x, miss):
    width = 2 if miss else 16
    return g.Gemm(g.Gemm(x, g.weight(8, width), g.weight(width)), g.weight(width, 8), g.weight(8))


@example("hoist_invariants", "MatMul Tanh Loop Add Less Add", ROWS)
def loop_invariant(g, x, miss):
    body, start = Net(), g.const(0.0)
    count, total = parameter(start.type, ()), parameter(x.type, [None, 8])
    step, more = body.Tanh(body.MatMul(total if miss else x, g.weight(8, 8))), body.Add(count, 1)
    return loop(
        g, g.const(True), [start, x], [count, total], (body, [body.Less(more, 3), more, body.Add(total, step)])
    )[1]


@example("merge_scales", "Mul Add")
def shift_before_scale(g, x, miss):
    """The near miss subtracts a large offset, which is exact only if it comes first."""
    return g.Add(g.Mul(g.Sub(x, 1e6 if miss else 2), 0.7), 0.7)


@example("banded_depthwise", "Transpose Pad Gather Reshape Conv Relu Reshape", ("N", 64, 6, 20))
def short_depthwise(g, x, miss):
    return g.Relu(g.conv(x, 64, 5, groups=64, dilations=[1 + miss] * 2))


@example(
    "depthwise_by_rows",
    "Gather Reshape Conv Shape Gather Concat Reshape Transpose Mul Concat Reshape Shape Gather Add Div Slice",
    ("N", 64, "H", "W"),
)
def large_depthwise(g, x, miss):
    return g.conv(x, 64, 3 if miss else 5, groups=64)


@example(
    "winograd_by_rows",
    "Conv Reshape Transpose MatMul Reshape Reshape Conv Reshape Conv Relu Transpose Reshape",
    ("N", 64, 48, 48),
)
def wide_conv(g, x, miss):
    return g.Relu(g.conv(x, 64, 3, dilations=[1 + miss] * 2))


@example("resize_channels_last", "Shape Gather ReduceProd Mul Reshape Transpose Shape Gather Reshape Resize Transpose")
def bilinear(g, x, miss):
    return g.upsample(x, mode="cubic" if miss else "linear")


@example("avoid_slow_kernels", "Gather Sub Sigmoid", ("N", 2, "H", "W"))
def softmax_of_two_classes(g, x, miss):
    return g.Softmax(x, axis=2 if miss else 1)


@example("avoid_slow_kernels", "Resize")
def resize_as_pytorch_writes_it(g, x, miss):
    scales = g.const([1, 1, 0.25 if miss else 2, 3], "float32")
    return g.Resize(x, None, scales, mode="linear", coordinate_transformation_mode="pytorch_half_pixel")


def shuffled_halves(g, x, perm):
    return g.Reshape(g.Transpose(g.Reshape(x, [0, 2, 4, 4, 4]), perm=perm), [0, 8, 4, 4])


@example("shuffle_as_gather", "Gather Gather", ("N", 8, 4, 4))
def shuffle_and_split(g, x, miss):
    return g.Split(shuffled_halves(g, x, [0, 1, 3, 2, 4] if miss else [0, 2, 1, 3, 4]), [3, 5], axis=1, outputs=2)


@example("shuffle_as_gather", "Gather")
def slice_of_a_shuffle(g, x, miss):
    return g.Slice(g.Gather(x, [0, 4, 1, 5, 2, 6, 3, 7], axis=1), [-5], [2**31], [1], [2 if miss else 1])


@example("conv_per_part", "Conv Conv Conv Conv Add")
def conv_of_concat(g, x, miss):
    joined = g.Concat(g.conv(x, 24), g.conv(x, 20), axis=1)
    return g.Conv(joined, g.weight(64 if miss else 8, 44, 3, 3), g.weight(64 if miss else 8), pads=[1] * 4)


@example("conv_per_part", "Conv Conv Conv Conv Add")
def conv_of_partial_blocks(g, x, miss):
    return g.conv(g.Concat(g.conv(x, 16), g.conv(x, 32 if miss else 24), axis=1))


@example(
    "gate_in_weights",
    "GlobalAveragePool Conv Sigmoid Squeeze Mul Shape Gather ReduceProd Mul Reshape MatMul Concat Reshape",
)
def gate_after_widening(g, x, miss):
    wide = g.conv(x, 16, kernel=3 if miss else 1)
    return g.Mul(wide, g.Sigmoid(g.GlobalAveragePool(wide)))


@example("drop_unread_channels", "Conv Erf Mul Conv Conv")
def unread_channels(g, x, miss):
    wide = g.conv(x, 48)
    hidden = g.conv(g.Mul(wide, g.Erf(wide)), 48, 3, groups=48)
    weight = g.random.normal(0, 0.2, (8, 48, 1, 1)) * (np.arange(48) % 3 > 0)[:, None, None]
    weight[5, 3] = 1e-9 * miss
    return g.Conv(hidden, g.const(weight, "float32"))


@example("align_depthwise", "Gather Conv Add Conv")
def ragged_depthwise(g, x, miss):
    picked = g.Gather(x, [7, 6, 5, 4, 3, 2, 1, 0, 1, 2], axis=1)
    hidden = g.Conv(picked, g.weight(10, 1, 3, 3), g.weight(10), group=10, pads=[1] * 4)
    return g.conv(g.Add(hidden, g.weight(10, 1, 1) if miss else picked))


@example("align_for_avx512", "Conv MaxPool Div Conv")
def pool_of_a_partial_block(g, x, miss):
    pooled = g.MaxPool(g.conv(x, 24), kernel_shape=[2, 2])
    return also(miss, g.conv(g.Div(pooled, pooled)), pooled)


@example("shift_as_padding", "Pad Conv")
def shift_before_padding(g, x, miss):
    return g.conv(g.Add(x, g.weight(8, 1, 1) if miss else 0.4), 8, 3, groups=8, strides=[2, 1])


@example("rows_as_channels", "Pad Slice Slice Slice Concat Conv", (1, 3, 9, 8))
def strided_stem(g, x, miss):
    return g.conv(x, 8, 3, strides=[1, 2] if miss else [2, 2])


@example("rows_as_channels", "Relu Slice Slice Slice Slice Concat Conv", ("N", 2, "H", "W"))
def patches_of_any_size(g, x, miss):
    return g.Conv(g.Relu(g.conv(x, 2) if miss else x), g.weight(8, 2, 4, 2), strides=[3, 2])


@example("rows_as_channels", "Pad Slice Slice Concat Conv", (1, 1, 8, 7))
def stem_with_uneven_padding(g, x, miss):
    return g.Conv(x, g.weight(8, 1, 2, 3), strides=[2, 1], pads=[0, 2, 1, 0], dilations=[2 if miss else 1, 1])


@example("shuffle_as_transpose", "Reshape Transpose Reshape", (1, 4, 4, 6))
def shuffle_of_fixed_size(g, x, miss):
    return g.DepthToSpace(g.Concat(x, x, axis=1) if miss else x, blocksize=2)
