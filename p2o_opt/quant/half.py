"""Float16 where it is safe, subgraphs included. Inputs and outputs stay float32."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.infer import schema
from p2o_opt.graph.layers import LAYER_OPS
from p2o_opt.graph.model import copy_of, graphs, opset_of, rebuilt, tidy
from p2o_opt.graph.query import RESHAPES, UNARY, constant, subgraphs
from p2o_opt.quant.calibrate import watch

_LIMIT = 65504 / 4  # leaves room for inputs that are louder than the samples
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
    """Convert in place. Returns the results that are now float16, and those that would have overflowed."""
    peaks = _peaks(model, samples, progress)
    converted, too_large = [], []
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
            if max(_peak(value, peaks) for value in tensors if value is not None) > _LIMIT:
                too_large.append(node.outputs[0].name or "")
                continue
            converted.append(node.outputs[0].name or "")
            made_here.update(_convert(node, data, halves, opset_of(model)))
    tidy(model)
    return converted, too_large


def _data_positions(node: ir.Node, opset: int) -> list[int]:
    """The inputs that share the float32 result's type."""
    definition = None if node.domain else schema(node.op_type, opset)
    if definition is None or not any(value.type == _FLOAT32 for value in node.outputs):
        return []
    kinds = [formal.type_str for formal in definition.inputs]
    shared = {definition.outputs[0].type_str, *(kinds if node.op_type == "BatchNormalization" else ())}
    return [index for index, value in enumerate(node.inputs) if value and kinds[min(index, len(kinds) - 1)] in shared]


def _peak(value: ir.Value, peaks: dict[str, float]) -> float:
    array = constant(value)
    return peaks.get(value.name or "", 0) if array is None else float(max(array.max(initial=0), -array.min(initial=0)))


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


def _peaks(model: ir.Model, samples: Sequence[Sample], progress: Callable[[int, int], None]) -> dict[str, float]:
    """The largest magnitude of each float tensor, measured by a copy of the model that reports them all."""
    probe = model.clone()
    names, vector = _report_peaks(probe.graph, opset_of(probe))
    probe.graph.outputs.append(vector)
    tidy(probe)
    largest = np.zeros(len(names) + 1)
    for _, peaks in watch(probe, [probe.graph.outputs[-1].name or ""], samples, progress):
        largest = np.fmax(largest, peaks)
    return dict(zip(names, largest[1:].tolist(), strict=True))


def _report_peaks(graph: ir.Graph, opset: int) -> tuple[list[str], ir.Value]:
    """Add a vector to the graph: a zero, and then the peak of each of the tensors whose names are returned."""
    g, names = Builder(opset), []
    parts = [g.const([0.0])]
    for value in [*graph.inputs, *(value for node in graph for value in node.outputs)]:
        if value.type == _FLOAT32 and value.name:
            names.append(value.name)
            parts.append(g.ReduceMax(g.Concat(g.Abs(g.Reshape(value, [-1])), [0.0], axis=0), axes=[0]))
    for node in [node for node in graph if node.op_type in ("If", "Loop")]:
        inner = [(body, *_report_peaks(body, opset)) for body in subgraphs(node)]
        total, carried = sum(len(found) for _, found, _ in inner), len(node.inputs) - 2
        offset = 0
        for body, found, vector in inner:
            inside = Builder(opset)
            padded = inside.Pad(inside.Slice(vector, [1], [len(found) + 1]), pads=[offset, total - offset - len(found)])
            if node.op_type == "Loop":
                body.inputs.append(ir.Value(type=_FLOAT32, shape=ir.Shape([total])))
                padded = inside.Max(padded, body.inputs[-1])
            body.extend(inside.nodes)
            body.outputs.insert(carried + 1 if node.op_type == "Loop" else len(body.outputs), copy_of(padded, body))
            names += found
            offset += len(found)
        parts.append(_with_extra_result(node, total, carried))
    vector = g.Concat(*parts, axis=0)
    graph.extend(g.nodes)
    return names, copy_of(vector, graph)


def _with_extra_result(node: ir.Node, size: int, carried: int) -> ir.Value:
    is_loop = node.op_type == "Loop"
    start, place = ([Builder.const(np.zeros(size, np.float32))], carried) if is_loop else ([], len(node.outputs))
    extra = rebuilt(node, [*node.inputs, *start], [*node.outputs[:place], None, *node.outputs[place:]]).outputs[place]
    extra.type, extra.shape = _FLOAT32, ir.Shape([size])
    return extra
