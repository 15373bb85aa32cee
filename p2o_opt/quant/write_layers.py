"""QDQ on what weighted layers read, for TensorRT and OpenVINO, which work out the rest of the integer path themselves.

Biases and results stay float, so that the runtime can fuse an activation and the next rounding into the layer.
"""

import onnx_ir as ir

from p2o_opt.graph.layers import layer
from p2o_opt.graph.query import operands, rank
from p2o_opt.quant.qdq import Editor


def write_layers(editor: Editor) -> None:
    for node in list(editor.graph):
        source, name = layer(node), node.outputs[0].name or ""
        if source and name in editor.plan.layers and source.x.name in editor.qparams:
            editor.replace(node, [editor.layer(name, source, editor.as_integers(source.x, editor.quantize))])
        elif (index := _shortcut(editor, node)) is not None:
            node.replace_input_with(index, editor.real(editor.as_integers(operands(node)[index], editor.quantize)))
            editor.flush(node)


def _shortcut(editor: Editor, node: ir.Node) -> int | None:
    """Which input of a residual Add bypasses an integer convolution. Once rounded, it fuses into that convolution."""
    if node.domain or node.op_type != "Add":
        return None
    for index, (shortcut, result) in enumerate((operands(node), operands(node)[::-1])):
        made = editor.layers.get(result.name or "")
        fuses = made is not None and made.source.is_conv and rank(shortcut) == rank(result)
        if fuses and shortcut.name in editor.qparams:
            return index
    return None
