"""Running a graph a piece at a time on a few samples, so that each piece can be changed before it runs."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Feed
from p2o_opt.graph.model import piece_of
from p2o_opt.graph.query import producer, reads
from p2o_opt.runtime.session import Session


class Stepper:
    """Holds, for each sample, only the tensors that some node has yet to read, and those as integers if they are."""

    def __init__(self, model: ir.Model, feeds: Sequence[Feed], literal: bool = False) -> None:
        self.model, self.literal = model, literal
        self.held = {value: [feed[value.name or ""] for feed in feeds] for value in model.graph.inputs}
        self.count = len(feeds)
        self.order = {node: index for index, node in enumerate(model.graph)}
        self.consumers: dict[ir.Value, set[ir.Node]] = {}
        for node in model.graph:
            for value in reads(node):
                self.consumers.setdefault(_stored(value), set()).update([] if _is_view(node) else [node])

    def values(self, wanted: ir.Value) -> list[np.ndarray]:
        """The tensor for each sample; for the result of a DequantizeLinear, its integers."""
        wanted = _stored(wanted)
        if wanted not in self.held:
            self._run(self._missing(wanted))
        return self.held[wanted]

    def _missing(self, wanted: ir.Value) -> list[ir.Node]:
        nodes, stack = set(), [wanted]
        while stack:
            value = stack.pop()
            if value not in self.held and (node := value.producer()) in self.order and node not in nodes:
                nodes.add(node)
                stack += reads(node)
        return sorted(nodes, key=self.order.__getitem__)

    def _run(self, nodes: list[ir.Node]) -> None:
        read = dict.fromkeys(value for node in nodes for value in reads(node))
        for value in read:
            self.consumers.get(_stored(value), set()).difference_update(nodes)
        inputs = [value for value in read if value in self.held]
        outputs = [v for node in nodes for v in node.outputs if self.consumers.get(v) and not _is_view(node)]
        session = Session(piece_of(self.model, nodes, inputs, outputs), literal=self.literal)
        spent = [value for value in inputs if not self.consumers[value]]
        results: dict[ir.Value, list[np.ndarray]] = {value: [] for value in outputs}
        for index in range(self.count):
            answer = session.run({value.name or "": self.held[value][index] for value in inputs})
            for value in outputs:
                results[value].append(answer[value.name or ""])
            for value in spent:
                self.held[value][index] = np.empty(0)
        self.held = {value: arrays for value, arrays in self.held.items() if value not in spent} | results


def _is_view(node: ir.Node) -> bool:
    return node.op_type == "DequantizeLinear"


def _stored(value: ir.Value) -> ir.Value:
    dequantize = producer(value, "DequantizeLinear")
    return (dequantize and dequantize.inputs[0]) or value
