"""The preparation and the decoding around a model, or as two small models of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from p2o_opt.data.preprocessing import Preprocessing
from p2o_opt.end_to_end.decoding import Reading, decoded
from p2o_opt.end_to_end.preparation import prepared
from p2o_opt.errors import Unsupported
from p2o_opt.graph.builder import Builder, data_type
from p2o_opt.graph.model import copy_of, new_model, opset_of, tidy
from p2o_opt.graph.signature import Port, port

PHOTO, GEOMETRY = "photo", "geometry"
END_TO_END = "p2o_opt.end_to_end"  # in the metadata of such a file: its task
_OPSET = 13  # the least


@dataclass(frozen=True)
class Whole:
    model: ir.Model
    probe: ir.Model  # it gives the plain model's inputs and outputs, and then the answer


def whole(model: ir.Model, preprocessing: Preprocessing | None, reading: Reading) -> Whole:
    """A copy of the model that takes a photo and gives its answer. Raises Unsupported, with a clause that says why."""
    if opset_of(model) < _OPSET:
        raise Unsupported(f"it needs opset {_OPSET}, which --opset would give it")
    model = model.clone()
    graph, photo, before, after = model.graph, _photo(), Builder(opset_of(model)), Builder(opset_of(model))
    feed, geometry = _prepared(before, photo, preprocessing, [port(value) for value in graph.inputs])
    outputs = list(graph.outputs)
    answer = decoded(after, outputs, geometry, reading)
    for value in graph.inputs:
        value.replace_all_uses_with(feed[value.name or ""])
    graph.insert_before(graph[0], before.nodes)
    graph.extend(after.nodes)
    graph.inputs.clear()
    graph.inputs.append(photo)
    graph.initializers.clear()  # a weight may have the name of a new port
    inner = {f"inner.{index}": value for index, value in enumerate([*feed.values(), *outputs])}
    _set_outputs(graph, inner | answer)
    tidy(model)
    probe = model.clone()
    _set_outputs(graph, answer)
    tidy(model)
    return Whole(model, probe)


def preparation(inputs: Sequence[Port], preprocessing: Preprocessing | None) -> ir.Model:
    """From a photo to these inputs, and to the geometry."""
    g, photo = Builder(_OPSET), _photo()
    feed, geometry = _prepared(g, photo, preprocessing, inputs)
    return _alone(g, [photo], feed | {GEOMETRY: geometry})


def decoding(outputs: Sequence[Port], reading: Reading) -> ir.Model:
    """From these outputs in their order, and last the geometry, to the answer."""
    values = [_input(f"output_{index}", each.dtype, each.shape) for index, each in enumerate(outputs)]
    g, geometry = Builder(_OPSET), _input(GEOMETRY, "float64", [4, 2])
    return _alone(g, [*values, geometry], decoded(g, values, geometry, reading))


def _prepared(
    g: Builder, photo: ir.Value, preprocessing: Preprocessing | None, inputs: Sequence[Port]
) -> tuple[dict[str, ir.Value], ir.Value]:
    if preprocessing is None:
        raise Unsupported("nothing says how to prepare a photo, which --preset would")
    if preprocessing.unknown_steps:
        raise Unsupported(f"its YAML has the unknown steps {', '.join(preprocessing.unknown_steps)}")
    return prepared(g, photo, preprocessing.parsed(), inputs)


def _photo() -> ir.Value:
    return _input(PHOTO, "uint8", ["height", "width", 3])


def _input(name: str, dtype: str, shape: Sequence[int | str | None]) -> ir.Value:
    return ir.Value(name=name, type=ir.TensorType(data_type(dtype)), shape=ir.Shape(shape))


def _alone(g: Builder, inputs: list[ir.Value], outputs: Mapping[str, ir.Value]) -> ir.Model:
    graph = ir.Graph(inputs, [], nodes=g.nodes, name="graph")
    _set_outputs(graph, outputs)
    return new_model(graph, g.opset)


def _set_outputs(graph: ir.Graph, outputs: Mapping[str, ir.Value]) -> None:
    graph.outputs.clear()
    for name, value in outputs.items():
        value = value if value.producer() else copy_of(value, graph)
        value.name = name
        graph.outputs.append(value)
