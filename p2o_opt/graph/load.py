"""An ONNX file from any framework, as a graph whose every known size can be trusted."""

import contextlib
import functools
import logging
import mmap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from p2o_opt.errors import InputError, Unsupported, nearest
from p2o_opt.files import mapped, unreadable
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.infer import infer, infer_from_siblings
from p2o_opt.graph.model import all_nodes, graphs, named_values, opset_of, through_proto, tidy
from p2o_opt.graph.plugins import is_plugin
from p2o_opt.graph.query import argument, dims, operands, place, subgraphs
from p2o_opt.graph.signature import Shapes, port, set_input_shapes
from p2o_opt.graph.sizes import check_functions, check_size
from p2o_opt.limits import MAX_ONNX_BYTES

LOCATION = "location"  # in the meta of a tensor that was read from another file: that file, relative to the model
_OLDEST_RUNNABLE = 7  # onnxruntime has no kernels for most operators of earlier opsets
_ONNX_ERRORS = (onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError)
_NUMBERS = ("float_data", "int32_data", "int64_data", "uint64_data", "double_data", "string_data")

logging.getLogger("onnx_ir").addHandler(logging.NullHandler())  # or it prints what it finds amiss, in the model's words


def load_onnx(path: Path, shapes: Shapes | None = None, outputs: Sequence[str] | None = None) -> ir.Model:
    try:
        model = _read(path)
        _declare_inputs(model)
        set_input_shapes(model.graph.inputs, shapes or {})
        declared = {} if shapes else _plugin_outputs(model)
        infer_afresh(model)
        for value, shape in declared.items():
            value.shape = shape
        if outputs:
            select_outputs(model, outputs)
        tidy(model)
        for value in [*model.graph.inputs, *(value for node in all_nodes(model) for value in node.outputs)]:
            check_size(value)
        if opset_of(model) < _OLDEST_RUNNABLE:
            with contextlib.suppress(Unsupported):  # its own operators may still run
                model = at_opset(model, _OLDEST_RUNNABLE)
    except (DecodeError, onnx.checker.ValidationError) as error:
        raise unreadable(path, "ONNX model", " ".join(str(error).split())[:200].rstrip(".")) from error
    except onnx.shape_inference.InferenceError as error:
        raise InputError(
            f"The shapes in {path} do not fit together: {error}. Check --input-shape if you gave one."
        ) from error
    except Unsupported as error:
        raise Unsupported(f"{path} is refused: {error}. Export it again, or check --input-shape.") from error
    return model


def _read(path: Path) -> ir.Model:
    """A well-formed model, or DecodeError. onnx-ir and numpy report a corrupt one with the built-in errors below."""
    try:
        model = _parsed(path)
        _read_tensors(model, path)
        model.graph.sort()
    except RecursionError as error:
        raise DecodeError("it nests too deep, or has a cycle") from error
    except (ValueError, RuntimeError) as error:
        raise DecodeError(str(error)) from error
    for node in all_nodes(model):
        _check_node(node)
    return model


def _check_node(node: ir.Node) -> None:
    """Inference checks a node against its definition, but passes over those with subgraphs."""
    if not node.outputs:
        raise DecodeError(f"a {node.op_type} node has no results")
    if node.domain or node.op_type not in ("If", "Loop"):
        return
    if node.op_type == "If":
        wanted = dict.fromkeys(("then_branch", "else_branch"), (0, len(node.outputs)))
    else:
        wanted = {"body": (len(node.inputs), len(node.outputs) + 1)}
    bodies = {name: each.as_graph() for name, each in node.attributes.items() if each.type == ir.AttributeType.GRAPH}
    if {name: (len(body.inputs), len(body.outputs)) for name, body in bodies.items()} != wanted:
        raise DecodeError(f"the subgraphs of {place(node)} do not fit it")


def _parsed(path: Path) -> ir.Model:
    """The model without functions, and with every value defined."""
    if path.stat().st_size > MAX_ONNX_BYTES:
        raise DecodeError("it is over 2 GiB, which no ONNX file can be")
    try:
        proto = onnx.ModelProto.FromString(path.read_bytes())
    except DecodeError as error:
        raise DecodeError("it is cut short or corrupt") from error
    if not proto.graph.output:
        raise DecodeError("it has no outputs")
    _check_text(proto)
    model = ir.from_proto(proto)
    if model.functions:
        from onnx_ir.passes.common import InlinePass

        check_functions(model)
        InlinePass()(model)
        model.functions.clear()  # those that nothing calls
    model.opset_imports.setdefault("", 17)
    sparse = {tensor.values.name for tensor in proto.graph.sparse_initializer}  # which onnx-ir leaves out
    for graph in graphs(model.graph):
        for value in [*graph.outputs, *(value for node in graph for value in operands(node))]:
            is_given = value.is_initializer() or value.is_graph_input() or value.name in sparse
            if value.producer() is None and not is_given:
                raise DecodeError(f"nothing computes {value.name!r}")
    return model


def _check_text(message: Any) -> None:
    """protobuf hands over a string that is not UTF-8 as bytes, and refuses to write it again."""
    if isinstance(message, onnx.TensorProto):  # listing its fields would copy its data
        items = [message.name, message.doc_string, *message.metadata_props, *message.external_data]
    else:
        fields = [pair for pair in message.ListFields() if pair[0].type in (pair[0].TYPE_STRING, pair[0].TYPE_MESSAGE)]
        items = [item for field, value in fields for item in (value if field.is_repeated else [value])]
    for item in items:
        if isinstance(item, bytes):
            raise DecodeError(f"the text {item[:40]!r} is not UTF-8")
        if not isinstance(item, str):
            _check_text(item)


def infer_graph(graph: ir.Graph, opset: int) -> None:
    for node in graph:
        for inner in subgraphs(node):
            infer_graph(inner, opset)
        infer_from_siblings(node, opset)
        if node.op_type == "Range" and not node.domain:
            _take_scalars(node, graph, opset)
        if node.op_type in ("MaxPool", "AveragePool", "LpPool") and not node.domain:
            _drop_idle_padding(node)
        infer(node, opset)


def _drop_idle_padding(pool: ir.Node) -> None:
    """With `ceil_mode`, a last window that would start in the padding is left out. ONNX's inference counts it.

    So the padding is cut to what the other windows reach, after which every engine and every inference agree.
    """
    window, sizes = argument(pool, "kernel_shape"), dims(pool.inputs[0])
    if not (argument(pool, "ceil_mode") and window and sizes) or argument(pool, "auto_pad", "NOTSET") != "NOTSET":
        return
    ones, pads = [1] * len(window), argument(pool, "pads", [0] * 2 * len(window))
    axes = zip(sizes[2:], window, argument(pool, "strides", ones), argument(pool, "dilations", ones), strict=False)
    for axis, (size, taps, stride, dilation) in enumerate(axes):
        if isinstance(size, int) and stride > 0 and len(pads) == 2 * len(window):
            last = (size + pads[axis] - 1) // stride * stride - pads[axis]  # the start of the last window
            reach = last + (taps - 1) * dilation + 1 - size
            pads[len(window) + axis] = min(pads[len(window) + axis], max(reach, 0))
    pool.attributes["pads"] = ir.AttrInt64s("pads", pads)


def _take_scalars(node: ir.Node, graph: ir.Graph, opset: int) -> None:
    """onnxruntime runs a Range of one-element vectors, but refuses to load it once they are folded to constants."""
    g = Builder(opset)
    for index, value in enumerate(node.inputs):
        if value is not None and value.type is not None:
            node.replace_input_with(index, g.scalar(value, value))
    graph.insert_before(node, g.nodes)


def select_outputs(model: ir.Model, names: Sequence[str]) -> None:
    """Make these tensors the outputs, and drop the inputs that they do not need."""
    known = named_values(model)
    for name in names:
        if name not in known:
            raise InputError(f"The model has no tensor {name!r}. {nearest(name, known)}")
    model.graph.outputs.clear()
    model.graph.outputs.extend(known[name] for name in names)
    tidy(model)
    for value in [value for value in model.graph.inputs if not value.uses()]:
        model.graph.inputs.remove(value)


def at_opset(model: ir.Model, opset: int) -> ir.Model:
    """The model in another opset, by ONNX's own converter. Raises Unsupported, with its reason, where that fails."""
    if opset == opset_of(model):
        return model

    def convert(proto: onnx.ModelProto) -> onnx.ModelProto:
        _drop_idle_pad_values(proto.graph)
        return onnx.version_converter.convert_version(proto, opset)

    try:
        converted = through_proto(model, convert)
        _declare_inputs(converted)
        infer_afresh(converted)  # the converter's own inference gives one symbol to sizes that differ
    except (RuntimeError, *_ONNX_ERRORS) as error:
        reason = " ".join(str(error).rpartition("failed: ")[2].split())[:300].rstrip(".")
        raise Unsupported(f"ONNX cannot convert it from opset {opset_of(model)} to {opset}: {reason}") from error
    for old, new in zip(model.graph.outputs, converted.graph.outputs, strict=True):
        if old in _plugin_outputs(model):
            new.shape = old.shape
    tidy(converted)
    return converted


def _drop_idle_pad_values(graph: onnx.GraphProto) -> None:
    """The converter fails on a Pad that has a `value`, but a mode that does not use it."""
    for node in graph.node:
        settings = {attribute.name: attribute for attribute in node.attribute}
        if node.op_type == "Pad" and {"mode", "value"} <= set(settings) and settings["mode"].s != b"constant":
            node.attribute.remove(settings["value"])


def _plugin_outputs(model: ir.Model) -> dict[ir.Value, ir.Shape | None]:
    """The declared shapes of the outputs that a plugin writes last. Nothing else tells them, and no rule uses them."""
    last = [value for value in model.graph.outputs if not value.uses()]
    return {value: value.shape for value in last if (node := value.producer()) and is_plugin(node)}


def _read_tensors(model: ir.Model, path: Path) -> None:
    files = functools.cache(mapped)
    for graph in graphs(model.graph):
        for value in graph.initializers.values():
            value.const_value = value.const_value and _readable(value.const_value, path, files)
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR:
                    node.attributes[name] = ir.AttrTensor(name, _readable(attribute.value, path, files))
                elif attribute.type == ir.AttributeType.TENSORS:
                    node.attributes[name] = ir.AttrTensors(name, [_readable(t, path, files) for t in attribute.value])


def _readable(tensor: ir.TensorProtocol, path: Path, files: Callable[[Path], mmap.mmap]) -> ir.TensorProtocol:
    """The tensor, mapped if it is in another file. Raises if its data does not fill its shape."""
    if min(tensor.shape.numpy(), default=0) < 0:
        raise ValueError(f"the tensor {tensor.name!r} has a negative size")
    if isinstance(tensor, ir.serde.TensorProtoTensor) and tensor.size and _is_hollow(tensor.raw):
        raise ValueError(f"the tensor {tensor.name!r} has no values")
    if not isinstance(tensor, ir.ExternalTensor):
        return (
            tensor if tensor.dtype == ir.DataType.STRING else ir.Tensor(tensor.numpy(), tensor.dtype, name=tensor.name)
        )
    folder = path.absolute().parent
    file = (folder / tensor.location).resolve()
    if not file.is_relative_to(folder.resolve()):
        raise InputError(f"{path} keeps weights in {str(tensor.location)!r}, outside its folder. Move them in.")
    if tensor.length not in (None, tensor.nbytes):
        raise ValueError(f"the tensor {tensor.name!r} has {tensor.length} bytes, where its shape needs {tensor.nbytes}")
    if not file.is_file() or file.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
        raise InputError(f"{path} keeps weights in {file}, which is missing or cut short. Copy it again.")
    if tensor.dtype.bitwidth < 8 or not tensor.size:  # packed, so numpy cannot map it
        tensor.base_dir = folder
        array = tensor.numpy()
    else:
        array = np.frombuffer(files(file), tensor.dtype.numpy(), tensor.size, tensor.offset or 0)
    loaded = ir.Tensor(array.reshape(tensor.shape.numpy()), tensor.dtype, name=tensor.name)
    loaded.meta[LOCATION] = Path(tensor.location).as_posix()
    return loaded


def _is_hollow(proto: onnx.TensorProto) -> bool:
    """onnx-ir would take it for zeros."""
    return not (proto.HasField("raw_data") or any(len(getattr(proto, field)) for field in _NUMBERS))


def _declare_inputs(model: ir.Model) -> None:
    """Weights are no inputs, and each dynamic size has a name of its own."""
    for value in [value for value in model.graph.inputs if value.const_value is not None]:
        model.graph.inputs.remove(value)
    for value in model.graph.inputs:
        if value.shape is None or not isinstance(value.type, ir.TensorType):
            raise Unsupported(f"its input {value.name!r} is not a tensor of known rank")
        names = [str(size) for size in value.shape]
        names = [name if names.count(name) == 1 else "" for name in names]  # exporters reuse a name for "any size"
        value.shape = ir.Shape(
            size if size is not None else name if name.isidentifier() and name != "None" else f"{value.name}_dim{axis}"
            for axis, (size, name) in enumerate(zip(port(value).shape, names, strict=True))
        )


def infer_afresh(model: ir.Model) -> None:
    """Constants take one form, and declared sizes, which may be stale, give way to inferred ones."""
    for graph in graphs(model.graph):
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.type, value.shape = (
                    ir.TensorType(value.const_value.dtype),
                    ir.Shape(value.const_value.shape.numpy()),
                )
        inner = [] if graph is model.graph else graph.inputs
        for value in [*inner, *(value for node in graph for value in node.outputs)]:
            value.shape = value.shape and ir.Shape([None] * len(value.shape))
            value.meta.pop("contents", None)
        for node in graph:
            if node.op_type == "Constant" and (tensor := ir.convenience.get_const_tensor(node.outputs[0])) is not None:
                stored = ir.Value(
                    type=ir.TensorType(tensor.dtype), shape=ir.Shape(tensor.shape.numpy()), const_value=tensor
                )
                node.outputs[0].type, node.outputs[0].shape = stored.type, stored.shape
                if not node.outputs[0].is_graph_output():
                    node.outputs[0].replace_all_uses_with(stored)
    infer_graph(model.graph, opset_of(model))
