"""Emit ONNX nodes for one opset, in one spelling for all opsets."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from p2o_opt.errors import NeedsOpset, Unsupported
from p2o_opt.graph.contents import evaluate
from p2o_opt.graph.decompose import fallback
from p2o_opt.graph.dtypes import has_kernel, stand_ins
from p2o_opt.graph.infer import infer, schema
from p2o_opt.graph.query import constant, dims

_INFERRED_FROM = {"GreaterOrEqual": 16, "LessOrEqual": 16}  # their earlier definitions infer no shape


def data_type(dtype: Any) -> ir.DataType:
    """The ONNX type for an ONNX type, a numpy type or its name, or a value."""
    if isinstance(dtype, ir.Value):
        if dtype.dtype is None:
            raise Unsupported(f"the type of {dtype.name!r} is unknown")
        return dtype.dtype
    return dtype if isinstance(dtype, ir.DataType) else ir.DataType.from_numpy(np.dtype(dtype))


def const(value: Any, dtype: Any = None) -> ir.Value:
    """A constant. Without a type, Python's floats are float32 and its integers int64."""
    if dtype is not None:
        with np.errstate(over="ignore"):
            array = np.asarray(value).astype(data_type(dtype).numpy(), copy=False)
    elif isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
    else:
        array = np.asarray(value)
        if array.dtype.kind == "f":
            array = array.astype(np.float32 if array.size else np.int64)  # numpy takes [] for floats
    tensor = ir.Tensor(np.asarray(array, order="C"))
    return ir.Value(type=ir.TensorType(tensor.dtype), shape=ir.Shape(array.shape), const_value=tensor)


class Builder:
    """`g.Add(x, 1)` appends a node to `g.nodes` and returns its result, with type and shape inferred.

    - Numbers, lists and arrays become constants of the type that the operator requires.
    - A keyword is an attribute or a named input, whichever this opset has: `g.Squeeze(x, axes=[0])` suits all.
    - `outputs=N` returns a list of N results.
    - A small result that is known now comes back as a constant, and no node is added.
    - What the opset or onnxruntime lacks is decomposed, or computed in a wider type, or raises `NeedsOpset`.
    """

    const = staticmethod(const)

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[ir.Node] = []

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return functools.partial(self.emit, op_type)

    def emit(self, op_type: str, *inputs: Any, outputs: int | None = None, **keywords: Any) -> Any:
        keywords = {name: value for name, value in keywords.items() if value is not None}
        arguments = _bind(op_type, self.opset, inputs, keywords)
        if arguments is None:
            return self._substitute(op_type, inputs, keywords, outputs)
        node = ir.Node("", op_type, *arguments, num_outputs=outputs or 1)
        try:
            infer(node, max(self.opset, _INFERRED_FROM.get(op_type, 0)))
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            shapes = ", ".join(str(value.shape) for value in node.inputs if value is not None)
            raise Unsupported(f"{op_type} cannot take inputs of shapes {shapes}: {error}") from error
        if outputs is None and (known := evaluate(node)) is not None:
            detach(node)
            return const(known)
        self.nodes.append(node)
        return node.outputs[0] if outputs is None else list(node.outputs)

    def _substitute(self, op_type: str, inputs: Sequence[Any], keywords: dict[str, Any], outputs: int | None) -> Any:
        data = inputs[1:] if op_type == "Where" else inputs
        narrow = next((value.dtype for value in data if isinstance(value, ir.Value)), None)
        decomposition = fallback(op_type)
        if narrow is not None and (decomposition is None or narrow == ir.DataType.BFLOAT16):
            for wide in stand_ins(op_type, narrow):
                result = self._computed_in(wide, narrow, op_type, inputs, keywords, outputs)
                if result is not None:
                    return result
        if decomposition is not None:
            return decomposition(self, *inputs, **keywords)
        for opset in range(self.opset + 1, onnx.defs.onnx_opset_version() + 1):
            if _bind(op_type, opset, inputs, keywords):
                raise NeedsOpset(f"ONNX's {op_type}, as used here,", opset)
        types = ", ".join(str(value.dtype).lower() for value in inputs if isinstance(value, ir.Value))
        raise Unsupported(f"ONNX's {op_type} does not take ({types}) with {sorted(keywords)}")

    def _computed_in(
        self,
        wide: ir.DataType,
        narrow: ir.DataType,
        op_type: str,
        inputs: Sequence[Any],
        keywords: dict[str, Any],
        outputs: int | None,
    ) -> Any:
        """The operator between casts, or None if it does not take the type `wide` either."""
        definition = schema(op_type, self.opset)
        if definition is None:
            return None
        kinds = {formal.name: formal.type_str for formal in definition.inputs}
        order, trial = list(kinds), Builder(self.opset)

        def widened(name: str, value: Any) -> Any:
            is_data = kinds.get(name) in ("T", "T1") and isinstance(value, ir.Value) and value.dtype == narrow
            return trial.cast(value, wide) if is_data else value

        inputs = [widened(order[min(index, len(order) - 1)], value) for index, value in enumerate(inputs)]
        keywords = {name: widened(name, value) for name, value in keywords.items()}
        if not _bind(op_type, self.opset, inputs, keywords):
            for cast in trial.nodes:
                detach(cast)
            return None
        if narrow == ir.DataType.DOUBLE:
            self.inexact(f"onnxruntime has {op_type} for float32 only, so its doubles keep 7 digits")
        self.nodes += trial.nodes
        results = self.emit(op_type, *inputs, outputs=outputs or 1, **keywords)
        if definition.outputs[0].type_str == "T":
            results[0] = self.cast(results[0], narrow)
        return results if outputs else results[0]

    def inexact(self, reason: str) -> None:
        """Hears of a result that is not exact. A subclass that has a report to put it in overrides this."""

    def custom(
        self, domain: str, op_type: str, *inputs: ir.Value | None, like: ir.Value, **attributes: Any
    ) -> ir.Value:
        """A node from outside the standard, whose result has the type and shape of `like`."""
        node = ir.node(op_type, inputs, attributes, domain=domain)
        node.outputs[0].type, node.outputs[0].shape = like.type, like.shape
        self.nodes.append(node)
        return node.outputs[0]

    def cast(self, x: ir.Value, dtype: Any) -> ir.Value:
        """`x` in another type, given as for `data_type`."""
        return x if x.dtype == data_type(dtype) else self.Cast(x, to=int(data_type(dtype)))

    def scalar(self, x: ir.Value, dtype: Any) -> ir.Value:
        """A tensor of one element as a scalar of this type."""
        return self.cast(x if dims(x) == () else self.Reshape(x, []), dtype)

    def rank(self, x: ir.Value) -> int:
        known = dims(x)
        if known is None:
            raise Unsupported("the rank of an input is known only at run time")
        return len(known)

    def size(self, x: ir.Value, axis: int) -> int | None:
        """One dimension, if it is static."""
        known = dims(x)
        size = None if known is None else known[axis]
        return size if isinstance(size, int) else None

    def shape(self, x: ir.Value, axes: int | Sequence[int] | None = None) -> ir.Value:
        """Some dimensions as an int64 vector, which is a constant if they are static."""
        if axes is None:
            return self.Shape(x)
        chosen = [axes] if isinstance(axes, int) else list(axes)
        return self.Gather(self.Shape(x), [axis if axis >= 0 else axis + self.rank(x) for axis in chosen], axis=0)

    def vector(self, *parts: Any) -> ir.Value:
        """One int64 vector from numbers, scalars, vectors and lists of them."""
        pieces = []
        for part in parts:
            if isinstance(part, list | tuple):
                pieces.append(self.vector(*part))
            else:
                piece = self.cast(part, "int64") if isinstance(part, ir.Value) else const(part, "int64")
                pieces.append(piece if dims(piece) is not None and self.rank(piece) == 1 else self.Reshape(piece, [-1]))
        if len(pieces) > 1:
            return self.Concat(*pieces, axis=0)
        return pieces[0] if pieces else const([], "int64")


def detach(node: ir.Node) -> None:
    """Stop a discarded node from counting as a consumer of its inputs."""
    for index in range(len(node.inputs)):
        node.replace_input_with(index, None)


def _bind(
    op_type: str, opset: int, positional: Sequence[Any], keywords: dict[str, Any]
) -> tuple[list[ir.Value | None], list[ir.Attr]] | None:
    """A node's inputs and attributes, or None if the operator does not take these arguments at this opset."""
    definition = schema(op_type, opset)
    if definition is None:
        return None
    formals, declared, allowed = _signature(definition.name, definition.since_version)
    inputs, attributes = list(positional), []
    names = [formal.name for formal in formals]
    for name, value in keywords.items():
        if name in declared:
            if isinstance(value, ir.Value) and (value := constant(value)) is None:
                return None
            attributes.append(_attribute(name, value, declared[name]))
        elif name in names:
            inputs += [None] * (names.index(name) + 1 - len(inputs))
            inputs[names.index(name)] = value
        else:
            return None
    while inputs and inputs[-1] is None:
        inputs.pop()
    if not definition.min_input <= len(inputs) <= definition.max_input:
        return None
    kinds = [formals[min(index, len(formals) - 1)].type_str for index in range(len(inputs))]
    bound = {kind: value for kind, value in zip(kinds, inputs, strict=True) if isinstance(value, ir.Value)}
    for index, (kind, value) in enumerate(zip(kinds, inputs, strict=True)):
        if value is None:
            if formals[min(index, len(formals) - 1)].option == onnx.defs.OpSchema.FormalParameterOption.Single:
                return None
        elif not isinstance(value, ir.Value):
            fixed = {"tensor(int64)": "int64", "tensor(float)": "float32"}.get(kind)
            inputs[index] = const(value, bound.get(kind, fixed) if kind != "V" else None)
        elif isinstance(value.type, ir.TensorType):
            runs = kind != "T" or has_kernel(op_type, opset, value.type.dtype)
            if not runs or _type_name(value.type) not in allowed.get(kind, (kind,)):
                return None
    return inputs, attributes


@functools.cache
def _signature(op_type: str, opset: int) -> tuple[list[Any], dict[str, ir.AttributeType], dict[str, set[str]]]:
    definition = onnx.defs.get_schema(op_type, opset)
    attributes: dict[str, Any] = definition.attributes
    return (
        list(definition.inputs),
        {name: ir.AttributeType(attribute.type.value) for name, attribute in attributes.items()},
        {kind.type_param_str: set(kind.allowed_type_strs) for kind in definition.type_constraints},
    )


def _type_name(tensor: ir.TensorType) -> str:
    return f"tensor({tensor.dtype.name.lower()})"


def _attribute(name: str, value: Any, kind: ir.AttributeType) -> ir.Attr:
    match kind:
        case ir.AttributeType.INT:
            value = int(np.asarray(value).item())
        case ir.AttributeType.FLOAT:
            value = float(np.asarray(value).item())
        case ir.AttributeType.INTS:
            value = tuple(int(item) for item in value)
        case ir.AttributeType.FLOATS:
            value = tuple(float(item) for item in value)
        case ir.AttributeType.TENSOR if isinstance(value, np.ndarray):
            value = ir.Tensor(value)
    return ir.Attr(name, kind, value)
