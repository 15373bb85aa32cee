"""Fully connected layers."""

from dataclasses import replace

import numpy as np
from onnx_ir import DataType, Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.query import RESHAPES, UNARY, argument, attributes, dims, operands, private_producer, rank
from p2o_opt.optimize.affine import SWAMPED, chain, swamps
from p2o_opt.optimize.engine import Declined, Pass

fuse_gemm = Pass("fuse_gemm", "Write a two-dimensional MatMul with its bias, transposes or scale as one Gemm")
merge_gemms = Pass("merge_gemms", "Merge fully connected layers in a row, where that saves arithmetic")


@fuse_gemm.on("Add")
def with_bias(g: Builder, node: Node) -> Value | None:
    after = chain(node.outputs[0], shared=True)
    if after is None or (product := layer(private_producer(after.x, "MatMul"))) is None:
        return None
    vectors = after.along(-1, product.outputs)
    if product.ndim != 2 or vectors is None or not vectors[1].any():
        return None
    return replace(product, op_type="Gemm").scale_outputs(vectors[0]).shift_outputs(vectors[1]).emit(g)


@fuse_gemm.on("MatMul", "Gemm")
def with_transposes(g: Builder, node: Node) -> Value | None:
    inputs, flags = operands(node), {}
    if rank(inputs[0]) != 2 or rank(inputs[1]) != 2 or inputs[0].dtype != DataType.FLOAT:
        return None
    for index, flag in enumerate(("transA", "transB")):
        transpose = private_producer(inputs[index], "Transpose")
        if transpose and argument(transpose, "perm", [1, 0]) == [1, 0]:
            inputs[index], flags[flag] = operands(transpose)[0], 1 - argument(node, flag, 0)
    return g.Gemm(*inputs, **attributes(node) | flags) if flags else None


@fuse_gemm.on("Mul", "Div")
def with_scale(g: Builder, node: Node) -> Value | None:
    after = chain(node.outputs[0], shared=True)
    if after is None or after.scale.size > 1 or after.shift.any():
        return None
    product = private_producer(after.x, "MatMul", "Gemm")
    if product is None or len(product.inputs) > 2:
        return None
    if {rank(value) for value in (*product.inputs, node.outputs[0])} != {2}:
        return None
    alpha = np.float32(argument(product, "alpha", 1.0) * after.scale.item())
    return g.Gemm(*product.inputs, **attributes(product) | {"alpha": alpha})


@merge_gemms.on("Gemm")
def in_a_row(g: Builder, node: Node) -> Value | Declined | None:
    second = layer(node)
    first = layer(private_producer(node.inputs[0], "Gemm"))
    if not second or not first or first.inputs * second.outputs >= first.weight.size + second.weight.size:
        return None
    mixing = second.weight.astype(np.float64)
    merged = replace(second, x=first.x, weight=first.weight @ mixing)
    if first.bias is None:
        return merged.emit(g)
    shift = first.bias @ mixing
    return SWAMPED if swamps(shift, second.bias) else merged.shift_outputs(shift).emit(g)


squeeze_excite_convs = Pass("squeeze_excite_convs", "Write a squeeze-excite's linear layers as 1x1 convolutions")


@squeeze_excite_convs.on(*RESHAPES)
def without_reshapes(g: Builder, node: Node) -> Value | None:
    """From [N, C, 1, 1] through linear layers and activations, and back to [N, C, 1, 1]."""
    shape = dims(node.outputs[0])
    if shape is None or shape[2:] != (1, 1) or rank(node.inputs[0]) != 2 or not isinstance(shape[1], int):
        return None
    value, steps = operands(node)[0], []
    while step := private_producer(value, "Gemm", "MatMul", *UNARY):
        steps.append(step)
        value = operands(step)[0]
    flatten = private_producer(value, *RESHAPES)
    pooled = dims(flatten.inputs[0]) if flatten else None
    layers = [layer(step) for step in steps if step.op_type not in UNARY]
    if not flatten or not pooled or pooled[2:] != (1, 1) or not layers or not all(layers):
        return None
    if g.size(value, -1) != pooled[1] or rank(value) != 2 or g.size(operands(node)[0], 1) != shape[1]:
        return None
    x = operands(flatten)[0]
    for step in reversed(steps):
        if dense := layer(step):
            x = Layer("Conv", x, dense.weight.T[:, :, None, None], dense.bias, {}).emit(g)
        else:
            x = g.emit(step.op_type, x, **attributes(step))
    return x
