"""Sigmoids whose results are ranked. onnxruntime's own wavers near 1, and would reorder the surest boxes."""

import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import LAYER_OPS
from p2o_opt.graph.model import all_nodes, opset_of, tidy
from p2o_opt.graph.query import operands, reads


def spell_out_ranked_sigmoids(model: ir.Model) -> None:
    """Those that reach the scores of NMS or TopK with no layer between become 1 / (1 + exp(-x))."""
    nodes = list(all_nodes(model))
    stack = [operands(node)[node.op_type != "TopK"] for node in nodes if node.op_type in ("TopK", "NonMaxSuppression")]
    seen: dict[ir.Node, None] = {}
    while stack:
        node = stack.pop().producer()
        if node is not None and node not in seen and node.op_type not in (*LAYER_OPS, "Shape"):
            seen[node] = None
            stack += [] if node.op_type == "Sigmoid" else reads(node)
    sigmoids = [node for node in seen if node.op_type == "Sigmoid" and node.outputs[0].dtype == ir.DataType.FLOAT]
    for node in sigmoids:
        g, old = Builder(opset_of(model)), node.outputs[0]
        new = g.Reciprocal(g.Add(g.Exp(g.Neg(node.inputs[0])), 1))
        new.name = old.name
        assert node.graph is not None
        node.graph.insert_before(node, g.nodes)
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    if sigmoids:
        tidy(model)
