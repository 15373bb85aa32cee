"""Operators that a target lacks, written with those that it has."""

from collections.abc import Collection
from typing import Any

from onnx_ir import Node, Value

from p2o_opt.errors import Unsupported
from p2o_opt.graph.builder import Builder, detach
from p2o_opt.graph.decompose import decompositions
from p2o_opt.graph.query import RESHAPES, attributes, is_read
from p2o_opt.optimize.engine import Pass
from p2o_opt.profiles.target import Target
from p2o_opt.targets.rules import form_violation


def lower_operators(target: Target, postponed: Collection[str] = ()) -> Pass:
    """A decomposition may use the `postponed` operators though the target lacks them: a later step replaces those."""
    lowering = Pass("lower_operators", "Write the operators that the target lacks with those that it has")

    @lowering.on()
    def lacking(g: Builder, node: Node) -> Value | None:
        if not form_violation(node, target, g.opset) or any(is_read(v) for v in node.outputs[1:]):
            return None
        consumers = {consumer.op_type for consumer in node.outputs[0].consumers()}
        is_reshaped = bool(consumers) and consumers <= set(RESHAPES) and node.op_type not in RESHAPES
        merged_later = ("Squeeze",) if is_reshaped else ()  # a last Squeeze becomes part of the consumer's Reshape
        return TargetBuilder(g, target, (*postponed, *merged_later)).decomposed(node)

    return lowering


class TargetBuilder(Builder):
    """Adds to another Builder's nodes, and only such as the target takes. It decomposes the others."""

    def __init__(self, outer: Builder, target: Target, postponed: Collection[str] = ()) -> None:
        super().__init__(outer.opset)
        self.nodes, self.target, self.postponed = outer.nodes, target, postponed
        self._in_progress: list[str] = []  # so that no operator is decomposed into itself

    def inexact(self, reason: str) -> None:
        raise Unsupported(reason)

    def emit(self, op_type: str, *inputs: Any, outputs: int | None = None, **keywords: Any) -> Any:
        result = super().emit(op_type, *inputs, outputs=outputs, **keywords)
        node = (result[0] if outputs else result).producer()
        if node is None or self.nodes[-1:] != [node] or op_type in self.postponed:
            return result
        if not form_violation(node, self.target, self.opset):
            return result
        self.nodes.pop()
        try:
            if outputs:
                raise Unsupported(f"the target lacks {op_type}")
            return self.decomposed(node)
        finally:
            detach(node)

    def decomposed(self, node: Node) -> Value:
        """The node's result, by its first decomposition that stays within the target."""
        if node.op_type not in self._in_progress:
            for decomposition in decompositions(node.op_type):
                start = len(self.nodes)
                self._in_progress.append(node.op_type)
                try:
                    return decomposition(self, *node.inputs, **attributes(node))
                except Unsupported:
                    for abandoned in self.nodes[start:]:
                        detach(abandoned)
                    del self.nodes[start:]
                finally:
                    self._in_progress.pop()
        raise Unsupported(f"the target lacks {node.op_type}")
