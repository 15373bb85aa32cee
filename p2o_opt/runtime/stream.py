"""A model's inner tensors, one after another, in about the memory that one inference takes."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import onnx_ir as ir

from p2o_opt.data.samples import Feed
from p2o_opt.graph.model import piece_of
from p2o_opt.graph.query import reads
from p2o_opt.runtime.session import Session


def stream(model: ir.Model, feed: Feed, names: Collection[str]) -> Iterator[tuple[str, Any]]:
    """The named tensors, in the graph's order. It runs as written, in pieces that each end at one of them."""
    held: dict[ir.Value, Any] = {value: feed[value.name or ""] for value in model.graph.inputs}
    consumers = Counter(value for node in model.graph for value in reads(node))  # those that have yet to run
    nodes: list[ir.Node] = []
    for node in model.graph:
        nodes.append(node)
        consumers.subtract(reads(node))
        wanted = [value for value in node.outputs if value.name in names]
        if not wanted:
            continue
        outputs = [value for each in nodes for value in each.outputs if consumers[value] or value in wanted]
        held |= _run(model, nodes, held, outputs)
        yield from ((value.name or "", held[value]) for value in wanted)
        held, nodes = {value: array for value, array in held.items() if consumers[value]}, []


def _run(
    model: ir.Model, nodes: Sequence[ir.Node], held: dict[ir.Value, Any], outputs: Sequence[ir.Value]
) -> dict[ir.Value, Any]:
    inputs = list(dict.fromkeys(value for node in nodes for value in reads(node) if value in held))
    piece = piece_of(model, nodes, inputs, outputs)
    for value, source in zip(piece.graph.inputs, inputs, strict=True):
        value.type = value.type or ir.TensorType(ir.DataType.from_numpy(held[source].dtype))
    session = Session(piece, literal=True, threads=1)
    results = session.run({value.name or "": held[value] for value in inputs})
    return {value: results[value.name or ""] for value in outputs}
