"""Building If and Loop nodes from what other Builders have emitted."""

from collections.abc import Sequence

import onnx_ir as ir

from p2o_opt.graph.builder import Builder, data_type
from p2o_opt.graph.infer import refine
from p2o_opt.graph.model import copy_of
from p2o_opt.graph.query import Dim

Branch = tuple[Builder, Sequence[ir.Value]]  # its nodes and its results


def parameter(kind: ir.TypeProtocol | None, sizes: Sequence[Dim | None] | None) -> ir.Value:
    """An input for a loop's body. The sizes must hold in every iteration."""
    value = ir.Value(type=kind)
    refine(value, sizes)
    return value


def branch(g: Builder, condition: ir.Value, then: Branch, otherwise: Branch) -> list[ir.Value]:
    first, second = _graph("then", [], *then), _graph("else", [], *otherwise)
    return g.If(condition, then_branch=first, else_branch=second, outputs=len(first.outputs))


def loop(
    g: Builder, condition: ir.Value, starts: Sequence[ir.Value], parameters: Sequence[ir.Value], body: Branch
) -> list[ir.Value]:
    """Run while the condition holds. The body's results are the next condition, and a value for each parameter."""
    counters = [parameter(ir.TensorType(data_type(dtype)), ()) for dtype in ("int64", "bool")]
    return g.Loop(None, condition, *starts, body=_graph("body", [*counters, *parameters], *body), outputs=len(starts))


def _graph(name: str, inputs: Sequence[ir.Value], g: Builder, results: Sequence[ir.Value]) -> ir.Graph:
    graph = ir.Graph(inputs, [], nodes=g.nodes, name=name)
    for value in results:
        node = value.producer()
        is_own = node is not None and node.graph is graph and not value.is_graph_output()
        graph.outputs.append(value if is_own else copy_of(value, graph))
    return graph
