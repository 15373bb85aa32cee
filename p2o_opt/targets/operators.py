"""Operators that a target lacks, written with those that it has."""

from collections.abc import Iterator
from typing import Any

from onnx_ir import Node, Value

from p2o_opt.errors import Unsupported
from p2o_opt.graph.builder import DECOMPOSITIONS, Builder, detach
from p2o_opt.graph.query import attributes, is_read, place
from p2o_opt.optimize.engine import Pass
from p2o_opt.profiles.target import Target
from p2o_opt.targets.limits import form_fault
from p2o_opt.targets.spellings import WAYS, Way


def lower_operators(target: Target, approximations: list[str]) -> Pass:
    """A line is added to `approximations` for each rewrite that is not exact."""
    lowering = Pass("lower_operators", "Write the operators that the target lacks with those that it has")

    @lowering.on()
    def lacking(g: Builder, node: Node) -> Value | None:
        if not form_fault(node, target, g.opset) or any(is_read(v) for v in node.outputs[1:]):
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


def _ways(op_type: str) -> Iterator[Way]:
    yield from WAYS.get(op_type, ())
    if op_type in DECOMPOSITIONS:
        yield lambda g, node: DECOMPOSITIONS[op_type](g, *node.inputs, **attributes(node))
