"""QDQ for onnxruntime's CPU kernels: only what they speed up, and what keeps the tensors in integers between."""

from collections.abc import Callable, Collection, Mapping

import onnx_ir as ir

from p2o_opt.graph.layers import layer
from p2o_opt.graph.model import all_nodes, named_values
from p2o_opt.graph.query import operands
from p2o_opt.optimize.engine import rewrite
from p2o_opt.quant.int8 import barriers
from p2o_opt.quant.int8.gated import tanh_gelu
from p2o_opt.quant.int8.placement import (
    Roles,
    assign_roles,
    data_inputs,
    gains_nothing,
    is_narrow,
    on_one_pixel,
)
from p2o_opt.quant.int8.preparation.rewrites import prepare
from p2o_opt.quant.int8.qdq import Editor
from p2o_opt.quant.int8.qparams import QParams
from p2o_opt.quant.int8.schemes.cpu_writer import Writer
from p2o_opt.quant.int8.schemes.scheme import Scheme
from p2o_opt.quant.weight_only.int8 import pack_weights


class CpuKernels(Scheme):
    for_cpu_kernels = equalizes_gates = True

    def prepare(self, model: ir.Model) -> None:
        prepare(model, self.settings, self.excluded)

    def layers(self, graph: ir.Graph) -> list[str]:
        """Narrow ones stay float, unless that would leave none."""
        names = set(super().layers(graph))
        layers = {name: each for node in graph if (name := node.outputs[0].name) in names and (each := layer(node))}
        if self.trained:
            return [name for name, each in layers.items() if not on_one_pixel(each)]
        gaining = [name for name, each in layers.items() if not gains_nothing(each, self.settings)]
        return [name for name in gaining if not is_narrow(layers[name], self.settings)] or gaining

    def may_round(self, model: ir.Model, layers: Collection[str]) -> Collection[ir.Value]:
        if self.trained:
            return named_values(model).values()
        roles = assign_roles(model.graph, layers)
        return dict.fromkeys(x for node, kind in roles.items() for x in (*data_inputs(node, kind), *node.outputs))

    def roles(self, graph: ir.Graph, layers: Collection[str], qparams: Mapping[str | None, QParams]) -> Roles:
        return assign_roles(graph, layers, lambda value: value.name in qparams)

    def write(self, editor: Editor) -> None:
        writer = Writer(editor)
        for node, role in editor.planned():
            editor.replace(node, writer.results(node, role))
        for node in editor.graph:
            if node.op_type == "Shape" and (x := editor.integers.get(operands(node)[0])):
                node.replace_input_with(0, x.value)

    def finish(self, model: ir.Model, layers: Collection[str], shape_floats: Callable[[ir.Model], None]) -> None:
        """The float layers are shaped for the runtime, and the insensitive ones are stored in 8 bits."""
        kept = {node.outputs[0].name for node in all_nodes(model) if self.excluded(node)}
        kept.update(() if self.trained else layers)
        harmless = {(node.op_type, name) for node in all_nodes(model) if (name := node.outputs[0].name) not in kept}
        if self.settings.integer_gelu and not self.trained:
            rewrite(model, [tanh_gelu(self.excluded)])
        shape_floats(model)
        barriers.shield_clamped_products(model)
        barriers.shield_float_layers(model)
        pack_weights(model, lambda node: (node.op_type, node.outputs[0].name) in harmless, self.trained)
