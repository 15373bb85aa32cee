"""Questions about nodes and values, with answers that do not depend on the opset."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

Dim = int | ir.SymbolicDim
# Operators of one input that treat each element alone, and give finite results for finite inputs.
UNARY = ("Relu", "Sigmoid", "Tanh", "HardSwish", "HardSigmoid", "LeakyRelu", "Erf", "Gelu")
RESHAPES = ("Reshape", "Squeeze", "Unsqueeze", "Flatten")
RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli")


def constant(value: ir.Value | None) -> np.ndarray | None:
    """The value's contents, if they are fixed."""
    if value is None or value.const_value is None:
        return None
    return value.const_value.numpy()


def scalar(value: ir.Value | None) -> Any:
    """The number in a constant of one element, else None."""
    array = constant(value)
    return array.item() if array is not None and array.size == 1 else None


def dims(value: ir.Value | None) -> tuple[Dim, ...] | None:
    """The value's shape, or None when even its rank is unknown."""
    return None if value is None or value.shape is None else tuple(value.shape)


def rank(value: ir.Value | None) -> int | None:
    return None if value is None or value.shape is None else len(value.shape)


def same_dim(a: Dim | None, b: Dim | None) -> bool:
    """Whether two dimensions are provably equal."""
    return a is not None and a == b and (isinstance(a, int) or a.value is not None)


def same_shape(a: ir.Value | None, b: ir.Value | None) -> bool:
    first, second = dims(a), dims(b)
    return first is not None and second is not None and len(first) == len(second) and all(map(same_dim, first, second))


def operand(node: ir.Node, index: int) -> ir.Value | None:
    """An optional input."""
    return node.inputs[index] if index < len(node.inputs) else None


def operands(node: ir.Node) -> list[ir.Value]:
    """The inputs that are present."""
    return [value for value in node.inputs if value is not None]


def attributes(node: ir.Node) -> dict[str, Any]:
    return {name: attribute.value for name, attribute in node.attributes.items()}


@functools.cache
def _input_position(op_type: str, name: str) -> int | None:
    names = [formal.name for formal in onnx.defs.get_schema(op_type).inputs]
    return names.index(name) if name in names else None


def argument(node: ir.Node, name: str, default: Any = None) -> Any:
    """An attribute, or the input that newer opsets have in its place, as plain Python.

    It is `default` when the node has neither, and None when the input is computed at run time.
    """
    if name in node.attributes:
        value = node.attributes[name].value
        return list(value) if isinstance(value, tuple | list) else value
    position = _input_position(node.op_type, name)
    if position is None or operand(node, position) is None:
        return default
    array = constant(node.inputs[position])
    return None if array is None else (array.squeeze() if node.op_type == "Clip" else array).tolist()


def producer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """The standard node of one of these types that computes the value."""
    node = None if value is None else value.producer()
    return node if node is not None and node.domain == "" and node.op_type in op_types else None


def is_read(value: ir.Value) -> bool:
    """Whether a node or a graph's output needs the value."""
    return bool(value.uses()) or value.is_graph_output()


def sole_user(value: ir.Value) -> ir.Node | None:
    """The one node that reads the value, if nothing else does: no other node, subgraph or graph output."""
    uses = value.uses()
    if len(uses) != 1 or value.is_graph_output():
        return None
    user = next(iter(uses)).node
    return user if user.graph is value.graph else None


def private_producer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    """Like `producer`, but only where the value has a single consumer, so that a rewrite may absorb the node."""
    return producer(value, *op_types) if value is not None and sole_user(value) is not None else None


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            yield attribute.as_graph()


def reads(node: ir.Node) -> Iterator[ir.Value]:
    """The node's inputs, and all that its subgraphs read."""
    yield from operands(node)
    for graph in subgraphs(node):
        yield from graph.outputs
        for inner in graph:
            yield from reads(inner)


def place(node: ir.Node) -> str:
    """How a message points at a node."""
    return f"{node.op_type} -> {node.outputs[0].name!r}"
