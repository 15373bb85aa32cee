"""Constant scales and shifts, batch norm among them, folded into each other and into the weights beside them."""

from dataclasses import replace

import numpy as np
from onnx_ir import Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import LAYER_OPS, layer
from p2o_opt.graph.query import (
    argument,
    attributes,
    constant,
    operand,
    operands,
    private_producer,
    producer,
    rank,
    sole_user,
)
from p2o_opt.optimize.affine import AFFINE_OPS, SWAMPED, Affine, affine, chain, swamps
from p2o_opt.optimize.engine import Declined, Pass

fold_after_layer = Pass("fold_after_layer", "Fold batch norm, bias and scale into the layer or norm before them")
fold_before_layer = Pass("fold_before_layer", "Fold a scale and a shift into the layer after them")
merge_scales = Pass("merge_scales", "Collapse a chain of constant Mul and Add, across Relu and Clip too")

_ROUNDERS = ("Floor", "Ceil", "Round", "Cast", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Range")
_MAX_OFFSET = 100  # of shift over scale; beyond it, x + shift / scale would round away too much of x


@fold_after_layer.on(*AFFINE_OPS)
def into_layer(g: Builder, node: Node) -> Value | Declined | None:
    after = chain(node.outputs[0], shared=True)
    if after is None or (before := layer(producer(after.x, *LAYER_OPS))) is None:
        return None
    if before.op_type == "MatMul" and node.op_type == "Add" and after.nodes == 1:
        return None  # that Add is the bias
    if sole_user(after.x) is None:
        return Declined("the layer's result has another consumer")
    vectors = after.along(before.axis, before.outputs, before.ndim)
    if vectors is None:
        return Declined("the constants vary on another axis than the channels")
    scaled = before.scale_outputs(vectors[0])
    return SWAMPED if swamps(scaled.bias, vectors[1]) else scaled.shift_outputs(vectors[1]).emit(g)


@fold_after_layer.on(*AFFINE_OPS)
def into_norm(g: Builder, node: Node) -> Value | None:
    after = affine(node)
    if after is None:
        return None
    norm = private_producer(after.x, "InstanceNormalization", "LayerNormalization")
    if norm is None or len(norm.outputs) > 1:
        return None
    gain, bias = constant(norm.inputs[1]), constant(operand(norm, 2)) if operand(norm, 2) else np.zeros(1)
    if gain is None or bias is None or gain.ndim != 1 or bias.ndim != 1:
        return None
    vectors = after.along(1 if norm.op_type == "InstanceNormalization" else -1, len(gain))
    if vectors is None or swamps(bias * vectors[0], vectors[1]):
        return None
    folded = (g.const(array, after.x) for array in (gain * vectors[0], bias * vectors[0] + vectors[1]))
    return g.emit(norm.op_type, norm.inputs[0], *folded, **attributes(norm))


@fold_before_layer.on(*LAYER_OPS)
def from_input(g: Builder, node: Node) -> Value | Declined | None:
    """Zero padding is added after the shift, so before a padded convolution `a*x + b` keeps an `x + b/a`."""
    after = layer(node)
    if after is None or (before := chain(after.x, shared=True)) is None:
        return None
    if after.x.is_graph_output() or not all(layer(use.node) and use.idx == 0 for use in after.x.uses()):
        return Declined("the scaled tensor has a consumer that is no layer")
    vectors = before.along(after.axis, after.inputs, after.ndim)
    if vectors is None or not _keeps_channels(before, after.axis, after.inputs):
        return Declined("the constants vary on another axis than the channels")
    if layer(private_producer(before.x, *LAYER_OPS)) or _is_gelu(before.x):
        return None  # that layer's own bias, or the half without which no runtime would know the GELU
    scale, shift = vectors
    folded = replace(after.scale_inputs(scale), x=before.x)
    if (np.abs(shift) > _MAX_OFFSET * np.abs(scale)).any():
        return Declined("the shift is so large that the input would lose digits")
    if not shift.any():
        return folded.emit(g)
    if not (after.is_padded or after.op_type == "ConvTranspose"):
        response = after.response(shift)
        return SWAMPED if swamps(response, after.bias) else folded.shift_outputs(response).emit(g)
    if (scale == 1).all() or not scale.all():
        return None
    return replace(folded, x=g.Add(before.x, g.const(before.shift / before.scale, before.x))).emit(g)


def _is_gelu(value: Value) -> bool:
    product = producer(value, "Mul")
    gates = [producer(factor, "Add") for factor in product.inputs] if product else []
    return any(producer(term, "Erf", "Tanh") for gate in gates if gate for term in gate.inputs)


def _keeps_channels(before: Affine, axis: int, channels: int) -> bool:
    """False if the constants may be what gives x its rank or its channels, by broadcasting."""
    shape = before.x.shape
    if shape is None or len(shape) < max(before.scale.ndim, before.shift.ndim):
        return False
    return before.scale.size == before.shift.size == 1 or shape[axis] == channels


@merge_scales.on(*AFFINE_OPS)
def one_scale_one_shift(g: Builder, node: Node) -> Value | Declined | None:
    total = chain(node.outputs[0], shared=True)
    if total is None or total.nodes == 1:
        return None
    if total.nodes == 2 and (total.scale != 1).any() and total.shift.any():
        return None  # it would still be a Mul and an Add
    if producer(total.x, *_ROUNDERS) or _is_rounded_soon(node.outputs[0]):
        return Declined("the result is rounded or compared, so its last bit matters")
    return total.emit(g)


def _is_rounded_soon(value: Value, depth: int = 6) -> bool:
    users = value.consumers()
    passing = (result for user in users if depth and user.op_type not in LAYER_OPS for result in user.outputs)
    return any(user.op_type in _ROUNDERS for user in users) or any(_is_rounded_soon(v, depth - 1) for v in passing)


@merge_scales.on("Mul", "Div")
def scale_ahead_of_activation(g: Builder, node: Node) -> Value | None:
    """A positive factor passes through Relu, LeakyRelu and Clip, to join the layer or the scale before them."""
    after = affine(node)
    if after is None or after.scale.size > 1 or after.scale.item() <= 0:
        return None
    if (activation := private_producer(after.x, "Relu", "LeakyRelu", "Clip")) is None:
        return None
    x, factor = operands(activation)[0], after.scale.item()
    before = chain(x)
    if not (layer(private_producer(x, *LAYER_OPS)) or (before and (before.scale != 1).any())):
        return None
    if after.scale.ndim > (rank(x) or 0):
        return None
    if activation.op_type != "Clip":
        return g.emit(activation.op_type, g.Mul(x, factor), **attributes(activation))
    low, high = argument(activation, "min", -np.inf), argument(activation, "max", np.inf)
    if low is None or high is None:
        return None
    return g.Clip(g.Mul(x, factor), min=np.float32(low * factor), max=np.float32(high * factor))
