"""What a target would refuse, node by node."""

import math
from collections.abc import Iterator
from typing import Any

import onnx
import onnx_ir as ir

from p2o_opt.graph.infer import schema
from p2o_opt.graph.query import argument, constant, dims, operand, operands, producer, rank
from p2o_opt.profiles.target import Target


def faults(node: ir.Node, target: Target, opset: int) -> list[str]:
    """Why the target does not take the node. Each reason reads on from the node's name."""
    if fault := form_fault(node, target, opset):
        return [fault]
    found, values = [], [*operands(node), *node.outputs]
    types = {value.dtype.numpy().name for value in values if value.dtype is not None}
    found += [f"computes in {name}" for name in target.refused_types if name in types]
    if target.max_rank and (highest := highest_rank(node)) > target.max_rank:
        found.append(f"has a tensor of rank {highest}, over the limit of {target.max_rank}")
    if target.max_channels and (count := channels(node)) > target.max_channels:
        found.append(f"has {count} channels, over the limit of {target.max_channels}")
    if target.static_shapes and all(map(is_static, operands(node))) and not all(map(is_static, node.outputs)):
        found.append("has a result whose shape is known only at run time")
    return found


def form_fault(node: ir.Node, target: Target, opset: int) -> str | None:
    """Why the target does not take this operator with these arguments, at any size."""
    if target.operators and ".".join(filter(None, (node.domain, node.op_type))) not in target.operators:
        return "is not among the target's operators"
    definition = schema(node.op_type, opset) if node.domain == "" else None
    if definition is None:
        return None
    for name, value in _settings(node, definition):
        allowed = target.attributes.get(f"{node.op_type}.{name}")
        if allowed is not None and not any(_same(value, each) for each in allowed):
            return f"has {name} = {value}, where the target takes {' or '.join(map(str, allowed))}"
    for index, formal in enumerate(definition.inputs):
        if f"{node.op_type}.{formal.name}" in target.constant_inputs and not _is_fixed(operand(node, index)):
            return f"computes its input {formal.name} at run time"
    return None


def highest_rank(node: ir.Node) -> int:
    return max(rank(value) or 0 for value in (*operands(node), *node.outputs))


def channels(node: ir.Node) -> int:
    """The width of a layer's result, or 0 if the node is no layer or that width is dynamic."""
    axis = {"Conv": 1, "ConvTranspose": 1, "Gemm": -1, "MatMul": -1}.get(node.op_type)
    if node.op_type == "Softmax":
        axis = argument(node, "axis", -1)
    shape = dims(node.outputs[0])
    size = shape[axis] if shape and axis is not None else 0
    return size if isinstance(size, int) else 0


def is_static(value: ir.Value) -> bool:
    left_out = value.name == "" and not value.uses()
    return left_out or (value.shape is not None and value.shape.is_static())


def _settings(node: ir.Node, definition: onnx.defs.OpSchema) -> Iterator[tuple[str, Any]]:
    """The node's attributes, with ONNX's defaults for those that it leaves out."""
    for name, declared in definition.attributes.items():
        if name in node.attributes:
            value = node.attributes[name].value
            yield name, tuple(value) if isinstance(value, list) else value
        elif declared.default_value.name:
            default = onnx.helper.get_attribute_value(declared.default_value)
            yield name, default.decode() if isinstance(default, bytes) else default


def _same(value: Any, allowed: Any) -> bool:
    if isinstance(value, float) and isinstance(allowed, int | float):
        return math.isclose(value, allowed, rel_tol=1e-6)
    return value == allowed


def _is_fixed(value: ir.Value | None) -> bool:
    stored = producer(value, "DequantizeLinear", "QuantizeLinear")
    return _is_fixed(stored.inputs[0]) if stored else value is None or constant(value) is not None
