"""QDQ for an NPU that mixes integers with float16: around convolutions, and each operator that lies between them."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.model import opset_of, tidy
from p2o_opt.graph.query import operands
from p2o_opt.quant.int8.gated import gated, substitute
from p2o_opt.quant.int8.placement import Roles, assign_roles, on_one_pixel
from p2o_opt.quant.int8.qdq import Editor
from p2o_opt.quant.int8.qparams import QParams
from p2o_opt.quant.int8.schemes.every_operator import EveryOperator


class Convolutions(EveryOperator):
    takes_graph_whole, equalizes_gates = False, True

    def after_equalizing(self, model: ir.Model) -> None:
        """A HardSwish of scaled channels gets its gate from a depthwise convolution, which undoes the scales."""
        for node in list(model.graph):
            if (activation := gated(node)) and activation.gains is not None:
                g, count = Builder(opset_of(model)), len(activation.gains)
                slopes = (activation.slope / activation.gains).reshape(-1, 1, 1, 1)
                line = Layer("Conv", activation.x, slopes, np.full(count, 0.5), {"group": count}).emit(g)
                substitute(node, g.Mul(activation.x, g.Clip(line, min=0, max=1)), g)
        tidy(model)

    def layers(self, graph: ir.Graph) -> list[str]:
        sources = {node.outputs[0].name: layer(node) for node in graph}
        names = super().layers(graph)
        return [name for name in names if (each := sources[name]) and each.is_conv and not on_one_pixel(each)]

    def roles(self, graph: ir.Graph, layers: Collection[str], qparams: Mapping[str | None, QParams]) -> Roles:
        """A Mul of two integer tensors is one too. Rockchip's toolkit fails on an integer gate before a float Mul."""
        between = assign_roles(graph, layers, lambda x: x.name in qparams)

        def is_integer(node: ir.Node) -> bool:
            gates = node.op_type == "Mul" and all(x.producer() in between for x in operands(node))
            return bool(node in between or gates or layer(node))

        return {node: role for node, role in super().roles(graph, layers, qparams).items() if is_integer(node)}

    def write(self, editor: Editor) -> None:
        """Float nodes get a DQ of their own. Rockchip's toolkit makes a shared one float for all, and then fails."""
        in_float = set(editor.graph) - {node for node, _ in editor.planned()}
        super().write(editor)
        for x in editor.integers:
            reads = [use for use in x.uses() if use.node in in_float]
            if 0 < len(reads) < len(x.uses()) and (shared := x.producer()):
                g = Builder(editor.g.opset)
                own = g.DequantizeLinear(*shared.inputs)
                editor.graph.insert_after(shared, g.nodes)
                for node, index in reads:
                    node.replace_input_with(index, own)
