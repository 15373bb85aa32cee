"""The one tolerance policy: how far a model may be from its reference, by the precision that it computes in."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import onnx_ir as ir

from p2o_opt.evaluation.difference import Difference
from p2o_opt.graph.layers import LAYER_OPS
from p2o_opt.graph.model import all_nodes
from p2o_opt.graph.query import RESHAPES, constant, operands, producer, scalar, sole_user
from p2o_opt.profiles.accuracy import Accuracy

_SIGMOID_ERROR = 2.0**-22  # onnxruntime's Sigmoid is good to this outright, however small its result
_MOVES = (*RESHAPES, "Transpose", "Concat", "Split", "Slice", "Gather", "Identity", "ReduceMax")  # keep the values
_INTEGER_OPS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "MatMulNBits")


@dataclass(frozen=True)
class Tolerance:
    measure: Literal["peak", "rms"]  # the field of a Difference that it bounds
    limit: float
    negligible: float = 1e-6  # a difference that counts as none, however small the tensor

    def error(self, gap: Difference) -> float:
        if self.measure == "rms":
            return gap.rms()
        return 0.0 if gap.absolute <= self.negligible and not gap.mismatch else gap.peak

    def allows(self, gap: Difference) -> bool:
        if self.measure == "peak" and gap.mismatch:
            return False
        return self.error(gap) <= self.limit


FLOAT32 = Tolerance("peak", 1e-3)  # reordered float32 arithmetic stays well below it
APPROXIMATED = Tolerance("peak", 0.05)  # for a graph that met FLOAT32 before a stand-in took an operator's place
FLOAT16 = Tolerance("rms", 0.02)  # also for another provider, which may compute in float16
INTEGER = Tolerance("rms", 2 * Accuracy().error_budget)  # the budget is of logits, and this of outputs


def tolerance_for(*models: ir.Model) -> Tolerance:
    """That of the narrowest type in which one of the models computes, or keeps its layers' weights."""
    nodes = [node for model in models for node in all_nodes(model)]
    stored = {dtype for node in nodes for dtype in _weight_types(node)}
    if ir.DataType.INT8 in stored or any(node.op_type in _INTEGER_OPS for node in nodes):
        return INTEGER
    computed = {value.dtype for node in nodes if node.op_type != "Cast" for value in node.outputs}
    return FLOAT16 if ir.DataType.FLOAT16 in stored | computed else FLOAT32


def by_tensor(tolerance: Tolerance, model: ir.Model) -> Mapping[str, Tolerance]:
    """The tolerance of each tensor. A score of `Sqrt(Sigmoid(a) * Sigmoid(b))` has the root of Sigmoid's error."""
    sigmoids, roots = set[ir.Value](), set[ir.Value]()
    for node in model.graph:
        computed = {value for value in operands(node) if constant(value) is None}
        is_of_sigmoids = node.op_type in (*_MOVES, "Mul", "Add") and computed and computed <= sigmoids
        if node.op_type == "Sigmoid" or is_of_sigmoids:
            sigmoids.update(node.outputs)
        is_root = node.op_type == "Sqrt" or (node.op_type == "Pow" and scalar(node.inputs[1]) == 0.5)
        if (is_root and node.inputs[0] in sigmoids) or (node.op_type in _MOVES and roots.intersection(node.inputs)):
            roots.update(node.outputs)
    of_roots = replace(tolerance, negligible=math.sqrt(_SIGMOID_ERROR))
    return defaultdict(lambda: tolerance, {value.name or "": of_roots for value in roots})


def _weight_types(node: ir.Node) -> set[ir.DataType | None]:
    """How a layer's weight or an embedding is stored. Other constants, such as a mask, say nothing of precision."""
    if node.op_type in LAYER_OPS:
        weight = operands(node)[1]
        while step := producer(weight, "Mul", "Cast"):
            weight = operands(step)[0]
        return set() if constant(weight) is None else {weight.dtype}
    if node.op_type == "Gather" and constant(node.inputs[0]) is not None:
        cast = sole_user(node.outputs[0])
        user = sole_user(cast.outputs[0]) if cast and cast.op_type == "Cast" else None
        if user and user.op_type == "Mul" and any(producer(scale, "Gather") for scale in user.inputs):
            return {node.outputs[0].dtype}
    return set()
