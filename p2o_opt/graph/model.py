"""Whole models: making them well formed after an edit, and saving them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import onnx
import onnx_ir as ir

from p2o_opt.graph.builder import detach
from p2o_opt.graph.infer import TEMPORARY
from p2o_opt.graph.query import is_read, operands, reads, subgraphs

EXTERNAL_ABOVE = 1_900_000_000  # bytes of weights; one protobuf file holds at most 2 GiB
RESERVED = "reserved names"  # in a graph's meta: those that `tidy` gives to no new value
_WEIGHT_ABOVE = 1024  # elements


def opset_of(model: ir.Model) -> int:
    return model.opset_imports[""]


def new_model(graph: ir.Graph, opset: int) -> ir.Model:
    graph.opset_imports[""] = opset
    model = ir.Model(graph, ir_version=onnx.IR_VERSION, producer_name="p2o-opt")
    tidy(model)
    return model


def piece_of(
    model: ir.Model, nodes: Sequence[ir.Node], inputs: Sequence[ir.Value], outputs: Sequence[ir.Value]
) -> ir.Model:
    """A copy of some of its nodes, with the constants that they read."""
    read = dict.fromkeys(value for node in nodes for value in reads(node))
    constants = [value for value in read if value.const_value is not None and value.producer() is None]
    for value in constants:
        value.name = value.name or f"val_{id(value)}"  # a placeholder, which `tidy` replaces
    graph = ir.GraphView(inputs, outputs, nodes=nodes, initializers=constants, name="piece").clone()
    graph.opset_imports.update(model.opset_imports)
    return ir.Model(graph, ir_version=model.ir_version)


def graphs(graph: ir.Graph) -> Iterator[ir.Graph]:
    """The graph and all those nested in it, outer ones first."""
    yield graph
    for node in graph:
        for inner in subgraphs(node):
            yield from graphs(inner)


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    return (node for graph in graphs(model.graph) for node in graph)


def census(model: ir.Model) -> dict[str, int]:
    """How many nodes there are of each operator, the commonest first."""
    return dict(Counter(node.op_type for node in all_nodes(model)).most_common())


def named_values(model: ir.Model) -> dict[str, ir.Value]:
    """The main graph's inputs and results by name, in order."""
    values = [*model.graph.inputs, *(value for node in model.graph for value in node.outputs)]
    return {value.name: value for value in values if value.name}


def weight_bytes(model: ir.Model) -> int:
    return sum(value.const_value.nbytes for value in model.graph.initializers.values() if value.const_value is not None)


def is_dead(node: ir.Node) -> bool:
    return not any(is_read(value) for value in node.outputs)


def discard(node: ir.Node) -> None:
    """Remove a node whose results nothing reads."""
    for graph in subgraphs(node):
        for inner in graph.all_nodes():
            detach(inner)
    detach(node)
    if node.graph is not None:
        node.graph.remove(node)


def rebuilt(node: ir.Node, inputs: Sequence[ir.Value | None], results: Sequence[ir.Value | None]) -> ir.Node:
    """An If or a Loop again, after its subgraphs' ports changed. `results` has its old ones, or None for a new one."""
    assert node.graph is not None
    fresh = ir.Node("", node.op_type, inputs, list(node.attributes.values()), num_outputs=len(results))
    for old, new in zip(results, fresh.outputs, strict=True):
        if old is not None:
            new.name, new.type, new.shape = old.name, old.type, old.shape
            old.replace_all_uses_with(new, replace_graph_outputs=True)
    node.graph.insert_before(node, fresh)
    node.attributes.clear()
    discard(node)
    return fresh


def tidy(model: ir.Model) -> None:
    """Drop dead nodes, store the constants in use, name all uniquely, and set the lowest IR version that fits."""
    drop_dead(model.graph)
    for graph in graphs(model.graph):
        graph.initializers.clear()
        _own_outputs(graph, is_main=graph is model.graph)
    nodes = list(all_nodes(model))
    constants = dict.fromkeys(
        v for node in nodes for v in operands(node) if v.const_value is not None and not v.producer()
    )
    inner = [value for graph in graphs(model.graph) for value in graph.inputs]
    values = dict.fromkeys([*model.graph.inputs, *model.graph.outputs, *inner, *constants])
    values.update(dict.fromkeys(value for node in nodes for value in node.outputs))
    _name(list(values), {*model.graph.inputs, *model.graph.outputs}, model.graph.meta.get(RESERVED, ()))
    for value in constants:
        model.graph.initializers.add(value)
    for node in nodes:
        node.name = node.outputs[0].name
    for value in values:
        value.meta.pop("contents", None)
        if value.shape is not None and not value.shape.is_static():
            value.shape = ir.Shape([None if _is_unnamed(size, model) else size for size in value.shape])
    used = {node.domain for node in nodes} | {""}
    for domain in set(model.opset_imports) - used:
        del model.opset_imports[domain]
    for domain in sorted(used):
        model.opset_imports.setdefault(domain, 1)
    lowest = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset_of(model))])
    model.ir_version = max(lowest, 4)  # below 4, every weight must also be an input


def _is_unnamed(size: int | ir.SymbolicDim, model: ir.Model) -> bool:
    """At opset 10, onnxruntime would take a Slice of a named dimension to keep its size."""
    return not isinstance(size, int) and (str(size).startswith(TEMPORARY) or opset_of(model) < 11)


def drop_dead(graph: ir.Graph) -> None:
    for node in reversed(graph):
        if is_dead(node):
            discard(node)
        else:
            for inner in subgraphs(node):
                drop_dead(inner)


def _own_outputs(graph: ir.Graph, is_main: bool) -> None:
    """Each output must be a distinct result of one of the graph's own nodes."""
    seen: set[ir.Value] = set()
    for index, value in enumerate(graph.outputs):
        node = value.producer()
        passes_through = value.is_graph_input() and (is_main or isinstance(value.type, ir.SequenceType))
        if (node is None or node.graph is not graph or value in seen) and not passes_through:
            graph.outputs[index] = copy_of(value, graph, value.name if is_main and value not in seen else None)
        seen.add(value)


def copy_of(value: ir.Value, graph: ir.Graph, name: str | None = None) -> ir.Value:
    """The value again, as the result of an Identity at the end of the graph."""
    copy = ir.Value(name=name, type=value.type, shape=value.shape)
    graph.append(ir.Node("", "Identity", [value], outputs=[copy]))
    return copy


def _name(values: list[ir.Value], ports: set[ir.Value], reserved: Iterable[str]) -> None:
    """Earlier values keep their names. Numbering follows the order of the graph, so it is the same on every run."""
    wanted, taken, counts = {*reserved, *(value.name for value in values)}, set(), Counter[str]()
    for value in values:
        if value.name == "" and not value.uses():
            continue  # an optional output that is left out
        own = value.name if value in ports or not is_placeholder(value.name) else None
        if not own or own in taken:
            node = value.producer()
            stem = own or (node.op_type if node else "input" if value.const_value is None else "const")
            counts[stem] += 1
            while f"{stem}.{counts[stem]}" in wanted:
                counts[stem] += 1
            value.name = f"{stem}.{counts[stem]}"
        taken.add(value.name)


def is_placeholder(name: str | None) -> bool:
    """Whether a name is missing, or one that onnx-ir makes up for a value that joins a graph without one."""
    return not name or (name.startswith("val_") and name[4:].isdigit())


def through_proto(model: ir.Model, transform: Callable[[onnx.ModelProto], onnx.ModelProto]) -> ir.Model:
    """A copy of the model, changed by a library that works on protos.

    The library sees weights as inputs, so it neither copies them nor folds away their quantization, at any size.
    """
    shell = model.clone()
    hidden = {}
    for value in list(shell.graph.initializers.values()):
        quantized = any(use.node.op_type == "DequantizeLinear" and use.idx == 0 for use in value.uses())
        if value.const_value is not None and (value.const_value.size > _WEIGHT_ABOVE or quantized):
            del shell.graph.initializers[value.name or ""]
            hidden[value.name], value.const_value = value.const_value, None
            shell.graph.inputs.append(value)
    result = ir.from_proto(transform(ir.to_proto(shell)))
    for value in [value for value in result.graph.inputs if value.name in hidden]:
        result.graph.inputs.remove(value)  # the graph remembers a former input, so the weight goes in a new value
        weight = ir.Value(name=value.name, type=value.type, shape=value.shape, const_value=hidden[value.name])
        value.replace_all_uses_with(weight, replace_graph_outputs=True)
    result.metadata_props.clear()
    result.metadata_props.update(model.metadata_props)
    tidy(result)
    return result


def save(model: ir.Model, path: Path, external_above: int = EXTERNAL_ABOVE) -> list[Path]:
    """Write the model, with its weights in a second file if one cannot hold them. Returns the files."""
    if weight_bytes(model) <= external_above:
        path.write_bytes(ir.to_proto(model).SerializeToString(deterministic=True))
        return [path]
    data = path.with_name(f"{path.name}.data")
    ir.save(model, path, format="protobuf", external_data=data.name, size_threshold_bytes=1024)
    return [data, path]


def serialized_bytes(model: ir.Model) -> int:
    """The size that the model would have on disk; for a large one, that of its weights."""
    weights = weight_bytes(model)
    return ir.to_proto(model).ByteSize() if weights < 100_000_000 else weights
