"""Sigmoids whose results are ranked. onnxruntime's own wavers near 1, and would reorder the surest boxes."""

import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import LAYER_OPS
from p2o_opt.graph.model import all_nodes, opset_of, tidy
from p2o_opt.graph.query import operands, reads

_SCORES = {"TopK": 0, "NonMaxSuppression": 1}  # the input that each one ranks


def spell_out_ranked_sigmoids(model: ir.Model) -> None:
    """Each becomes 1 / (1 + exp(-x))."""
    sigmoids = _ranked_sigmoids(model)
    for node in sigmoids:
        g, old = Builder(opset_of(model)), node.outputs[0]
        new = g.Reciprocal(g.Add(g.Exp(g.Neg(node.inputs[0])), 1))
        new.name = old.name
        node.prepend(g.nodes)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    if sigmoids:
        tidy(model)


def _ranked_sigmoids(model: ir.Model) -> list[ir.Node]:
    """Those that reach the scores of NMS or TopK with no layer between."""
    waiting = [operands(node)[_SCORES[node.op_type]] for node in all_nodes(model) if node.op_type in _SCORES]
    seen: dict[ir.Node, None] = {}  # a set that keeps its order
    while waiting:
        node = waiting.pop().producer()
        if node is None or node in seen or node.op_type in (*LAYER_OPS, "Shape"):
            continue
        seen[node] = None
        if node.op_type != "Sigmoid":
            waiting += reads(node)
    return [node for node in seen if node.op_type == "Sigmoid" and node.outputs[0].dtype == ir.DataType.FLOAT]
