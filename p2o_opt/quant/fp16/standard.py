"""Float16 where it is safe, subgraphs included. Inputs and outputs stay float32."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.infer import schema
from p2o_opt.graph.layers import LAYER_OPS
from p2o_opt.graph.model import graphs, opset_of, tidy
from p2o_opt.graph.query import RESHAPES, UNARY, constant
from p2o_opt.quant.fp16.ranges import measure_peaks, out_of_range

_STARTS = (*LAYER_OPS, "LSTM", "GRU")
_FOLLOWS = (
    *(*UNARY, *RESHAPES, "Add", "Sum", "Sub", "Mul", "Clip", "PRelu"),
    *("Softmax", "BatchNormalization", "LayerNormalization"),
    *("Concat", "Split", "Slice", "Gather", "Transpose", "DepthToSpace", "Resize", "Pad"),
    *("MaxPool", "AveragePool", "GlobalAveragePool"),
)
_FLOAT32 = ir.TensorType(ir.DataType.FLOAT)


def to_half(
    model: ir.Model,
    samples: Sequence[Sample],
    excluded: Callable[[ir.Node], bool],
    progress: Callable[[int, int], None],
) -> tuple[list[str], list[str]]:
    """Convert in place. Returns the results that are now float16, and those that it cannot hold."""
    unfit = out_of_range(model, measure_peaks(model, samples, progress))
    converted, kept = [], []
    for graph in list(graphs(model.graph)):
        halves: dict[ir.Value, ir.Value] = {}
        made_here: set[ir.Value] = set()
        for node in list(graph):
            data = _data_positions(node, opset_of(model))
            embeds = node.op_type == "Gather" and constant(node.inputs[0]) is not None
            wanted = node.op_type in _STARTS or embeds or (node.op_type in _FOLLOWS and made_here & set(node.inputs))
            if not data or not wanted or excluded(node):
                continue
            tensors = [*(node.inputs[index] for index in data), *node.outputs]
            if unfit.intersection(tensors):
                kept.append(node.outputs[0].name or "")
                continue
            converted.append(node.outputs[0].name or "")
            made_here.update(_convert(node, data, halves, opset_of(model)))
    tidy(model)
    return converted, kept


def _data_positions(node: ir.Node, opset: int) -> list[int]:
    """The inputs that share the float32 result's type."""
    definition = None if node.domain else schema(node.op_type, opset)
    if definition is None or not any(value.type == _FLOAT32 for value in node.outputs):
        return []
    kinds = [formal.type_str for formal in definition.inputs]
    shared = {definition.outputs[0].type_str, *(kinds if node.op_type == "BatchNormalization" else ())}
    return [index for index, value in enumerate(node.inputs) if value and kinds[min(index, len(kinds) - 1)] in shared]


def _convert(node: ir.Node, data: list[int], halves: dict[ir.Value, ir.Value], opset: int) -> list[ir.Value]:
    """Put the node between casts. A cast back that only another float16 node would read is left dead."""
    assert node.graph is not None
    before, after, restored = Builder(opset), Builder(opset), []
    for index in data:
        x = node.inputs[index]
        assert x is not None
        if x not in halves:
            halves[x] = before.cast(x, "float16") if (array := constant(x)) is None else before.const(array, "float16")
        node.replace_input_with(index, halves[x])
    for half in (value for value in node.outputs if value.type == _FLOAT32 and value.name):
        full = ir.Value(name=half.name, type=_FLOAT32, shape=half.shape)
        half.replace_all_uses_with(full, replace_graph_outputs=True)
        half.name, half.type, halves[full] = None, ir.TensorType(ir.DataType.FLOAT16), half
        after.nodes.append(ir.Node("", "Cast", [half], [ir.AttrInt64("to", int(ir.DataType.FLOAT))], outputs=[full]))
        restored.append(full)
    node.graph.insert_before(node, before.nodes)
    node.graph.insert_after(node, after.nodes)
    return restored
