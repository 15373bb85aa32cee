"""Operators that a target lacks, written with those that it has."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import onnx_ir as ir
from onnx_ir import Node, Value

from p2o_opt.errors import Unsupported
from p2o_opt.graph.builder import DECOMPOSITIONS, Builder, detach
from p2o_opt.graph.query import argument, attributes, dims, place
from p2o_opt.optimize.engine import Pass
from p2o_opt.profiles.target import Target
from p2o_opt.targets.limits import form_fault

_ERF_ERROR = 4e-4


def lower_operators(target: Target, approximations: list[str]) -> Pass:
    """A line is added to `approximations` for each rewrite that is not exact."""
    lowering = Pass("lower_operators", "Write the operators that the target lacks with those that it has")

    @lowering.on()
    def lacking(g: Builder, node: Node) -> Value | None:
        if not form_fault(node, target, g.opset) or any(v.uses() or v.is_graph_output() for v in node.outputs[1:]):
            return None
        within = _Within(target, g)
        result = within.rewritten(node)
        approximations.extend(f"{place(node)}: {reason}" for reason in within.inexact_steps)
        return result

    return lowering


class _Within(Builder):
    """Adds to another Builder's nodes, and only such as the target takes."""

    def __init__(self, target: Target, outer: Builder) -> None:
        super().__init__(outer.opset)
        self.target, self.nodes = target, outer.nodes
        self.inexact_steps: list[str] = []
        self._open: list[str] = []  # the operators being rewritten, so that none is rewritten into itself

    def inexact(self, reason: str) -> None:
        self.inexact_steps.append(reason)

    def emit(self, op_type: str, *inputs: Any, outputs: int | None = None, **keywords: Any) -> Any:
        result = super().emit(op_type, *inputs, outputs=outputs, **keywords)
        node = (result[0] if outputs else result).producer()
        if node is None or self.nodes[-1:] != [node] or not form_fault(node, self.target, self.opset):
            return result
        self.nodes.pop()
        try:
            if outputs:
                raise Unsupported(f"the target lacks {op_type}")
            return self.rewritten(node)
        finally:
            detach(node)

    def rewritten(self, node: Node) -> Value:
        """The first way to write the node that stays within the target."""
        for way in () if node.op_type in self._open else _ways(node.op_type):
            start, steps = len(self.nodes), len(self.inexact_steps)
            self._open.append(node.op_type)
            try:
                return way(self, node)
            except Unsupported:
                for made in self.nodes[start:]:
                    detach(made)
                del self.nodes[start:], self.inexact_steps[steps:]
            finally:
                self._open.pop()
        raise Unsupported(f"the target lacks {node.op_type}")


Way = Callable[[Builder, Node], Value]
_WAYS: dict[str, list[Way]] = {}


def _ways(op_type: str) -> Iterator[Way]:
    yield from _WAYS.get(op_type, ())
    if op_type in DECOMPOSITIONS:
        yield lambda g, node: DECOMPOSITIONS[op_type](g, *node.inputs, **attributes(node))


def _way(*op_types: str) -> Callable[[Way], Way]:
    def register(way: Way) -> Way:
        for op_type in op_types:
            _WAYS.setdefault(op_type, []).append(way)
        return way

    return register


def _input(node: Node) -> Value:
    assert node.inputs[0] is not None
    return node.inputs[0]


@_way("Erf")
def _erf(g: Builder, node: Node) -> Value:
    x = _input(node)
    g.inexact(f"the target has no Erf, so a Tanh stands in for it, to within {_ERF_ERROR:g}")
    return g.Tanh(g.Mul(x, g.Add(g.Mul(g.Mul(x, x), 0.10091), 2 / math.sqrt(math.pi))))


@_way("Flatten", "Squeeze", "Unsqueeze", "Identity")
def _reshape(g: Builder, node: Node) -> Value:
    shape = dims(node.outputs[0])
    if shape is None or 0 in shape or not all(isinstance(size, int) for size in shape):
        raise Unsupported("the shape is not fixed")
    return g.Reshape(_input(node), list(shape))


@_way("Neg")
def _negative(g: Builder, node: Node) -> Value:
    return g.Mul(_input(node), -1)


@_way("Abs")
def _absolute(g: Builder, node: Node) -> Value:
    return g.Max(_input(node), g.Neg(_input(node)))


@_way("Reciprocal")
def _reciprocal(g: Builder, node: Node) -> Value:
    return g.Div(1, _input(node))


@_way("Ceil")
def _ceiling(g: Builder, node: Node) -> Value:
    return g.Neg(g.Floor(g.Neg(_input(node))))


@_way("Sum")
def _sum(g: Builder, node: Node) -> Value:
    total = _input(node)
    for term in node.inputs[1:]:
        total = g.Add(total, term)
    return total


@_way("Not")
def _not(g: Builder, node: Node) -> Value:
    return g.Less(g.cast(_input(node), ir.DataType.FLOAT), 0.5)


@_way("Or")
def _or(g: Builder, node: Node) -> Value:
    return g.Not(g.And(*(g.Not(side) for side in node.inputs)))


@_way("ReduceL1", "ReduceL2", "ReduceSumSquare")
def _norm(g: Builder, node: Node) -> Value:
    x, axes = _input(node), argument(node, "axes", [])
    if axes is None or argument(node, "noop_with_empty_axes", 0):
        raise Unsupported("the axes are not fixed")
    terms = g.Abs(x) if node.op_type == "ReduceL1" else g.Mul(x, x)
    total = g.ReduceSum(terms, axes=axes or None, keepdims=argument(node, "keepdims", 1))
    return g.Sqrt(total) if node.op_type == "ReduceL2" else total


@_way("GlobalMaxPool")
def _global_max(g: Builder, node: Node) -> Value:
    return g.ReduceMax(_input(node), axes=list(range(2, g.rank(_input(node)))))
