"""The rules of a target, checked node by node."""

import math
from typing import Any

import onnx
import onnx_ir as ir

from p2o_opt.graph.infer import schema
from p2o_opt.graph.plugins import is_plugin
from p2o_opt.graph.query import attributes, constant, dims, operand, operands, producer, rank
from p2o_opt.profiles.target import Target
from p2o_opt.targets.batch import batch_violation
from p2o_opt.targets.pitfalls import PITFALLS

_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")  # their types are those of their inputs


def node_violations(node: ir.Node, target: Target, opset: int) -> list[str]:
    """Why the target does not take the node. Each reason reads on from the node's name."""
    if violation := form_violation(node, target, opset):
        return [violation]
    reasons = []
    if target.max_rank and (highest := highest_rank(node)) > target.max_rank:
        reasons.append(f"has a tensor of rank {highest}, over the limit of {target.max_rank}")
    if target.max_channels and (count := channels(node)) > target.max_channels:
        reasons.append(f"has {count} channels, over the limit of {target.max_channels}")
    if target.static_shapes and all(map(is_static, operands(node))) and not all(map(is_static, node.outputs)):
        reasons.append("has a result whose shape is known only at run time")
    if target.batch_first and (reason := batch_violation(node)):
        reasons.append(reason)
    return reasons


def form_violation(node: ir.Node, target: Target, opset: int) -> str | None:
    """Why the target does not take this operator with these arguments, at any size."""
    if target.plugins and is_plugin(node):
        return None
    if target.operators and ".".join(filter(None, (node.domain, node.op_type))) not in target.operators:
        return "is not among the target's operators"
    types, ranks = (table.get(node.op_type, table.get("*")) for table in (target.types, target.ranks))
    for value in (*operands(node), *node.outputs):
        if value.dtype is None or _is_constant(value):
            continue
        is_comparison_result = node.op_type in _COMPARISONS and value.producer() is node
        if types is not None and not is_comparison_result and value.dtype.numpy().name not in types:
            return f"works on {value.dtype.numpy().name}, where the target takes {_either(types)}"
        if ranks is not None and rank(value) not in ranks:
            return f"works on rank {rank(value)}, where the target takes {_either(ranks)}"
    definition = schema(node.op_type, opset) if node.domain == "" else None
    if definition is None:
        return None
    for name, value in attributes_with_defaults(node, opset).items():
        allowed = target.attributes.get(f"{node.op_type}.{name}")
        if allowed is not None and not any(_same(value, each) for each in allowed):
            return f"has {name} = {value}, where the target takes {_either(allowed)}"
    for index, formal in enumerate(definition.inputs):
        if f"{node.op_type}.{formal.name}" in target.constant_inputs and not _is_constant(operand(node, index)):
            return f"computes its input {formal.name} at run time"
    for pitfall in map(PITFALLS.__getitem__, target.pitfalls):
        if node.op_type in pitfall.operators and pitfall.applies(node):
            return f"{pitfall.reason}, which the target does not compute"
    return None


def highest_rank(node: ir.Node) -> int:
    return max(rank(value) or 0 for value in (*operands(node), *node.outputs))


def channels(node: ir.Node) -> int:
    """The width of a layer's result, or 0 if the node is no layer or that width is dynamic."""
    axis = {"Conv": 1, "ConvTranspose": 1, "Gemm": -1, "MatMul": -1}.get(node.op_type)
    shape = dims(node.outputs[0])
    if node.op_type == "MatMul" and rank(node.inputs[1]) == 1:  # one column, so the result's last axis counts rows
        return 1
    size = shape[axis] if shape and axis is not None else 0
    return size if isinstance(size, int) else 0


def is_static(value: ir.Value) -> bool:
    left_out = value.name == "" and not value.uses()
    return left_out or (value.shape is not None and value.shape.is_static())


def attributes_with_defaults(node: ir.Node, opset: int) -> dict[str, Any]:
    """The node's attributes, with ONNX's defaults for those that it leaves out."""
    definition, defaults = schema(node.op_type, opset), {}
    for name, declared in definition.attributes.items() if definition else ():
        if declared.default_value.type:
            default = onnx.helper.get_attribute_value(declared.default_value)
            defaults[name] = default.decode() if isinstance(default, bytes) else default
    return {name: tuple(v) if isinstance(v, list) else v for name, v in (defaults | attributes(node)).items()}


def _either(choices: tuple[Any, ...]) -> str:
    return " or ".join(map(str, choices))


def _same(value: Any, allowed: Any) -> bool:
    if isinstance(value, float) and isinstance(allowed, int | float):
        return math.isclose(value, allowed, rel_tol=1e-6)
    return value == allowed


def _is_constant(value: ir.Value | None) -> bool:
    stored = producer(value, "DequantizeLinear", "QuantizeLinear")
    return _is_constant(stored.inputs[0]) if stored else value is None or constant(value) is not None
