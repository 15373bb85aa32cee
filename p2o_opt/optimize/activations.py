"""Activations and norms that arrive spelt out, as the single operators that runtimes have kernels for."""

import math

import numpy as np
from onnx_ir import DataType, Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.patterns import Match, Pattern, match
from p2o_opt.graph.query import (
    argument,
    attributes,
    constant,
    dims,
    is_read,
    operands,
    producer,
    rank,
    same_shape,
    scalar,
)
from p2o_opt.optimize.affine import chain
from p2o_opt.optimize.engine import Declined, Pass

fuse_activations = Pass("fuse_activations", "Write HardSwish, HardSigmoid, LeakyRelu and Gelu as one operator each")
fuse_layer_norm = Pass("fuse_layer_norm", "Write layer normalization as one operator, from opset 17")

_RELU6 = ("Clip", ("Add", "x", 3), 0, 6)
_ERF_GATES = [("Add", ("Erf", scaled), 1) for scaled in (("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5)))]


def _sixth(pattern: object) -> list[tuple]:
    return [("Div", pattern, 6), ("Mul", pattern, 1 / 6)]


def _match_float32(node: Node, *patterns: Pattern) -> Match | None:
    return match(node, *patterns) if node.outputs[0].dtype == DataType.FLOAT else None


@fuse_activations.on("Mul", "Div")
def spelt_hard_swish(g: Builder, node: Node) -> Value | None:
    matched = _match_float32(node, *_sixth(("Mul", "x", _RELU6)))
    return g.HardSwish(matched["x"]) if matched else None


@fuse_activations.on("Mul")
def gated_hard_swish(g: Builder, node: Node) -> Value | None:
    matched = match(node, ("Mul", "x", ("HardSigmoid", "x")))
    if not matched or g.opset < 14:
        return None
    gate = matched.all("HardSigmoid")[0]
    sixth = math.isclose(argument(gate, "alpha", 0.2), 1 / 6, rel_tol=1e-5)
    return g.HardSwish(matched["x"]) if sixth and argument(gate, "beta", 0.5) == 0.5 else None


@fuse_activations.on("Mul", "Div")
def spelt_hard_sigmoid(g: Builder, node: Node) -> Value | None:
    matched = _match_float32(node, *_sixth(_RELU6))
    return g.HardSigmoid(matched["x"], alpha=1 / 6, beta=0.5) if matched else None


@fuse_activations.on("Clip")
def clipped_line(g: Builder, node: Node) -> Value | None:
    """Clip(a*x + b, 0, top) with scalar a and b, where that takes fewer nodes."""
    top = argument(node, "max")
    line = chain(operands(node)[0]) if argument(node, "min") == 0 and isinstance(top, float) and 0 < top < 1e3 else None
    if line is None or line.scale.size > 1 or line.shift.size > 1 or rank(line.x) != rank(node.outputs[0]):
        return None
    if top != 1 and line.nodes == 1:
        return None
    gate = g.HardSigmoid(line.x, alpha=line.scale / top, beta=line.shift / top)
    return gate if top == 1 else g.Mul(gate, top)


@fuse_activations.on("PRelu")
def uniform_slope(g: Builder, node: Node) -> Value | None:
    slope = constant(node.inputs[1])
    if slope is None or slope.dtype != np.float32 or len(np.unique(slope)) != 1:
        return None
    return g.LeakyRelu(node.inputs[0], alpha=slope.flat[0])


@fuse_activations.on("Mul")
def spelt_gelu(g: Builder, node: Node) -> Value | Declined | None:
    for gate in _ERF_GATES:
        orders = [("Mul", ("Mul", a, b), c) for a, b, c in (("x", gate, 0.5), ("x", 0.5, gate), (gate, 0.5, "x"))]
        if matched := _match_float32(node, *orders):
            return g.Gelu(matched["x"]) if g.opset >= 20 else Declined("Gelu needs opset 20")
    return None


@fuse_layer_norm.on("Div")
def spelt_layer_norm(g: Builder, node: Node) -> Value | Declined | None:
    """Over the last axis, which is static. The gain and bias that follow are folded in by fold_after_layer."""
    centred = ("Sub", "x", ("ReduceMean", "x"))
    squares = [("Pow", centred, 2), ("Mul", centred, centred)]
    patterns = [("Div", centred, ("Sqrt", ("Add", ("ReduceMean", square), "epsilon"))) for square in squares]
    matched = _match_float32(node, *patterns)
    if not matched or scalar(matched["epsilon"]) is None or not (shape := dims(matched["x"])):
        return None
    if g.opset < 17:
        return Declined("LayerNormalization needs opset 17")
    last = ([-1], [len(shape) - 1])
    if not all(argument(mean, "axes") in last and argument(mean, "keepdims", 1) for mean in matched.all("ReduceMean")):
        return Declined("the means are not over the last axis alone")
    if not isinstance(shape[-1], int) or rank(node.outputs[0]) != len(shape):
        return None
    gain, bias = np.ones(shape[-1], np.float32), np.zeros(shape[-1], np.float32)
    return g.LayerNormalization(matched["x"], gain, bias, axis=-1, epsilon=scalar(matched["epsilon"]))


fuse_gate_shortcut = Pass("fuse_gate_shortcut", "Write x + x*s, a squeeze-excite with a shortcut, as x * (1 + s)")


@fuse_gate_shortcut.on("Add")
def gate_with_shortcut(g: Builder, node: Node) -> Value | None:
    """Only where the gate has one value to a channel, so that the new Add is small."""
    matched = _match_float32(node, ("Add", "x", ("Mul", "x", "gate")))
    if not matched or set((dims(matched["gate"]) or ())[2:]) != {1} or same_shape(matched["x"], matched["gate"]):
        return None
    return g.Mul(matched["x"], g.Add(matched["gate"], 1))


drop_softmax = Pass("drop_softmax", "Drop a Softmax of which only the place of the largest is used")


@drop_softmax.on("ArgMax", "TopK")
def order_only(g: Builder, node: Node) -> list[Value] | None:
    softmax, ndim = producer(node.inputs[0], "Softmax"), rank(node.inputs[0])
    values_are_read = node.op_type == "TopK" and is_read(node.outputs[0])
    if softmax is None or not ndim or values_are_read:
        return None
    if node.op_type == "TopK" and (scalar(node.inputs[1]) != 1 or not argument(node, "largest", 1)):
        return None  # small probabilities underflow to a tie
    axis = argument(node, "axis", -1 if node.op_type == "TopK" else 0) % ndim
    start = argument(softmax, "axis", -1 if g.opset >= 13 else 1) % ndim
    if start != axis:
        return None
    return g.emit(node.op_type, softmax.inputs[0], *node.inputs[1:], outputs=len(node.outputs), **attributes(node))
