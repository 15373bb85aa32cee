"""Transformers and recurrent layers."""

import numpy as np
from onnx_ir import DataType, Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import layer
from p2o_opt.graph.query import (
    UNARY,
    argument,
    attributes,
    constant,
    dims,
    operand,
    operands,
    private_producer,
    producer,
    rank,
    scalar,
)
from p2o_opt.optimize.affine import affine, biased_linear
from p2o_opt.optimize.engine import Pass

fold_attention_scale = Pass("fold_attention_scale", "Fold attention's scale into the weights that make the queries")
first_token_early = Pass("first_token_early", "Pick one token before the per-token layers, not after them")
fold_rnn_projection = Pass("fold_rnn_projection", "Fold a linear layer into the input weights of an LSTM or GRU")
count_with_range = Pass("count_with_range", "Write a running sum of a constant, as for position ids, as a Range")

_LAYOUT = ("Reshape", "Transpose")


def _scaled(g: Builder, value: Value | None, factor: float) -> Value | None:
    """value * factor, if it comes from a linear layer through nothing but reshapes and transposes."""
    if linear := biased_linear(value):
        return linear.scale_outputs(np.full(linear.outputs, factor)).emit(g)
    step = private_producer(value, *_LAYOUT)
    if step is None or (source := _scaled(g, step.inputs[0], factor)) is None:
        return None
    return g.emit(step.op_type, source, *step.inputs[1:], **attributes(step))


@fold_attention_scale.on("Mul", "Div")
def into_queries(g: Builder, node: Node) -> Value | None:
    after = affine(node)
    if after is None or after.scale.size > 1 or rank(after.x) != rank(node.outputs[0]):
        return None
    if scores := private_producer(after.x, "MatMul"):
        queries = _scaled(g, scores.inputs[0], after.scale.item())
        return g.MatMul(queries, scores.inputs[1]) if queries else None
    return _scaled(g, after.x, after.scale.item()) if producer(after.x, *_LAYOUT) else None


@first_token_early.on("Slice", "Gather")
def ahead_of_token_layers(g: Builder, node: Node) -> Value | None:
    """One position on the token axis of [batch, tokens, features], moved past one operator that treats each alone."""
    source = private_producer(node.inputs[0], "MatMul", "LayerNormalization", "Add", "Mul", "Div", *UNARY)
    shape = dims(node.inputs[0])
    if source is None or shape is None or len(shape) != 3 or len(source.outputs) > 1 or not _picks_one_token(node):
        return None
    if source.op_type == "MatMul" and layer(source) is None:
        return None
    if source.op_type == "LayerNormalization" and argument(source, "axis", -1) not in (-1, 2):
        return None
    inputs = operands(source)
    per_token = [constant(value) is None for value in inputs]
    for value, varies in zip(inputs, per_token, strict=True):
        own = dims(value)
        if own is None or (varies and (len(own) != 3 or own[1] != shape[1])):
            return None
        if not varies and len(own) > 1 and source.op_type != "MatMul":
            return None
    picked = [
        g.emit(node.op_type, value, *node.inputs[1:], **attributes(node)) if varies else value
        for value, varies in zip(inputs, per_token, strict=True)
    ]
    last_axis = {"axis": -1} if source.op_type == "LayerNormalization" else {}
    return g.emit(source.op_type, *picked, **attributes(source) | last_axis)


def _picks_one_token(node: Node) -> bool:
    if node.op_type == "Gather":
        return argument(node, "axis", 0) == 1 and scalar(node.inputs[1]) is not None and (rank(node.inputs[1]) or 0) < 2
    starts, ends = argument(node, "starts"), argument(node, "ends")
    return argument(node, "axes") == [1] and bool(starts and ends) and ends[0] - starts[0] == 1


@fold_rnn_projection.on("LSTM", "GRU")
def into_input_weights(g: Builder, node: Node) -> list[Value] | None:
    """Only where one product is less work than the two."""
    to_time_major = private_producer(node.inputs[0], "Transpose")
    if to_time_major and argument(to_time_major, "perm") != [1, 0, 2]:
        return None
    linear = biased_linear((to_time_major or node).inputs[0])
    weight, bias = constant(node.inputs[1]), constant(operand(node, 3))
    if linear is None or weight is None or bias is None:
        return None
    gates = weight.shape[0] * weight.shape[1]
    if linear.inputs * gates >= (linear.inputs + gates) * linear.outputs:
        return None
    if linear.bias is not None:
        bias = bias + np.pad(weight @ linear.bias, [(0, 0), (0, weight.shape[1])])
    x = g.Transpose(linear.x, perm=[1, 0, 2]) if to_time_major else linear.x
    inputs = [x, g.const(weight @ linear.weight.T, x), node.inputs[2], g.const(bias, x), *node.inputs[4:]]
    return g.emit(node.op_type, *inputs, outputs=len(node.outputs), **attributes(node))


@count_with_range.on("CumSum")
def running_count(g: Builder, node: Node) -> Value | None:
    fill, axis = producer(node.inputs[0], "ConstantOfShape", "Expand"), scalar(node.inputs[1])
    if fill is None or axis is None or argument(node, "exclusive", 0) or argument(node, "reverse", 0):
        return None
    ndim, result = rank(node.inputs[0]), node.outputs[0]
    if fill.op_type == "Expand":
        step, shape = scalar(fill.inputs[0]) if rank(fill.inputs[0]) in (0, 1) else None, fill.inputs[1]
    else:
        step, shape = argument(fill, "value").numpy().item() if "value" in fill.attributes else None, fill.inputs[0]
    if step != 1 or result.dtype != DataType.INT64 or not ndim or axis not in (-1, ndim - 1):
        return None
    return g.Expand(g.Range(1, g.Add(g.Gather(shape, ndim - 1), 1), 1), shape)
