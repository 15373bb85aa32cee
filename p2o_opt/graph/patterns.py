"""Matching small expressions, such as `("Mul", "x", ("Sigmoid", "x"))`.

A tuple is an operator with its operands, a string names any value, and a number is a constant of one element. Add and
Mul match with their operands in either order. The nodes inside a match have no consumers outside it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from onnx_ir import Node, Value

from p2o_opt.graph.query import producer, rank, scalar

Pattern = Any


@dataclass(frozen=True)
class Match:
    values: dict[str, Value]
    nodes: tuple[Node, ...] = ()

    def __getitem__(self, name: str) -> Value:
        return self.values[name]

    def all(self, op_type: str) -> list[Node]:
        return [node for node in self.nodes if node.op_type == op_type]


def match(node: Node, *patterns: Pattern) -> Match | None:
    """The first of the patterns that ends in this node. Operands beyond those in a pattern are not looked at."""
    for pattern in patterns:
        for matched in _matches(node.outputs[0], pattern, Match({})):
            inner = [value for each in matched.nodes if each is not node for value in each.outputs]
            shared = any(value.is_graph_output() or set(value.consumers()) - set(matched.nodes) for value in inner)
            if not shared and rank(node.outputs[0]) in map(rank, matched.values.values()):  # no constant adds an axis
                return matched
    return None


def _matches(value: Value | None, pattern: Pattern, so_far: Match) -> Iterator[Match]:
    if value is None:
        return
    if isinstance(pattern, str):
        if so_far.values.get(pattern, value) is value:
            yield Match(so_far.values | {pattern: value}, so_far.nodes)
    elif not isinstance(pattern, tuple):
        number = scalar(value)
        if isinstance(number, int | float) and math.isclose(number, pattern, rel_tol=1e-5):
            yield so_far
    elif (node := producer(value, pattern[0])) and len(node.inputs) >= len(pattern) - 1:
        inputs = list(node.inputs)
        for order in [inputs, inputs[::-1]] if node.op_type in ("Add", "Mul") else [inputs]:
            yield from _each(order, pattern[1:], Match(so_far.values, (*so_far.nodes, node)))


def _each(values: list[Value | None], patterns: tuple[Pattern, ...], so_far: Match) -> Iterator[Match]:
    if not patterns:
        yield so_far
        return
    for matched in _matches(values[0], patterns[0], so_far):
        yield from _each(values[1:], patterns[1:], matched)
