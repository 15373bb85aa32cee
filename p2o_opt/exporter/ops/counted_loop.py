"""A counted loop within one operator's lowering."""

from collections.abc import Callable

from onnx_ir import DataType, Graph, TensorType, Value

from p2o_opt.exporter.context import Context
from p2o_opt.graph.nested import parameter
from p2o_opt.graph.query import dims


def counted_loop(
    g: Context, trips: Value, condition: Value | None, state: list[Value], body: Callable[..., list[Value | None]]
) -> list[Value]:
    """A Loop whose state keeps its shapes. It returns the last state, and then the scan outputs.

    `body(g, iteration, *state)` returns whether to go on (None for always), the next state, and its scan outputs.
    """
    iteration, running = (parameter(TensorType(kind), ()) for kind in (DataType.INT64, DataType.BOOL))
    carried, inner = [parameter(value.type, dims(value)) for value in state], g.child()
    goes_on, *results = body(inner, iteration, *carried)
    outputs = [inner.Identity(value, outputs=1)[0] for value in (goes_on or running, *results)]
    graph = Graph([iteration, running, *carried], outputs, nodes=inner.nodes, name="body")
    return g.Loop(trips, condition or g.const(True), *state, body=graph, outputs=len(results))
