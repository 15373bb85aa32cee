"""QDQ on what weighted layers read, for TensorRT and OpenVINO, which work out the rest of the integer path themselves.

Biases and results stay float, so that the runtime can fuse an activation and the next rounding into the layer.
"""

from collections.abc import Callable, Collection, Mapping

import onnx_ir as ir

from p2o_opt.graph.layers import layer
from p2o_opt.graph.query import operands, producer, rank
from p2o_opt.quant.int8.placement import Role, Roles
from p2o_opt.quant.int8.qdq import Editor
from p2o_opt.quant.int8.qparams import QParams
from p2o_opt.quant.int8.schemes.scheme import Scheme


class LayerInputs(Scheme):
    float_biases = True

    def sets_the_noise(self, value: ir.Value) -> bool:
        """Most tensors are never rounded here, and the loudest of those would double every range."""
        return any((each := layer(user)) and each.x is value for user in value.consumers())

    def roles(self, graph: ir.Graph, layers: Collection[str], qparams: Mapping[str | None, QParams]) -> Roles:
        roles: Roles = {}
        for node in graph:
            if (source := layer(node)) and node.outputs[0].name in layers and source.x.name in qparams:
                roles[node] = Role.LAYER
            elif _shortcut(node, lambda result: result.producer() in roles, qparams) is not None:
                roles[node] = Role.SHORTCUT
        return roles

    def write(self, editor: Editor) -> None:
        for node, _ in editor.planned():
            if source := layer(node):
                x = editor.as_integers(source.x, editor.quantize)
                editor.replace(node, [editor.layer(node.outputs[0].name or "", source, x)])
            elif (index := _shortcut(node, lambda result: result.name in editor.layers, editor.qparams)) is not None:
                node.replace_input_with(index, editor.real(editor.as_integers(operands(node)[index], editor.quantize)))
                editor.flush(node)


def _shortcut(node: ir.Node, is_integer: Callable[[ir.Value], bool], ranged: Collection[str | None]) -> int | None:
    """Which input of a residual Add bypasses an integer convolution."""
    if node.domain or node.op_type != "Add":
        return None
    for index, (shortcut, result) in enumerate((operands(node), operands(node)[::-1])):
        fuses = producer(result, "Conv", "ConvTranspose") and is_integer(result) and rank(shortcut) == rank(result)
        if fuses and shortcut.name in ranged:
            return index
    return None
