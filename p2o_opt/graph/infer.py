"""Types and shapes, one node at a time, so that they stay current while a graph is built or rewritten.

ONNX's own inference does the work. Each dimension that it leaves unknown gets a symbol of its own, so that two
dimensions with one symbol are provably equal.
"""

import functools
import itertools
import math
from collections.abc import Sequence

import onnx
import onnx_ir as ir

from p2o_opt.graph.contents import SMALL, contents
from p2o_opt.graph.query import Dim, argument, dims, operands, same_dim, subgraphs

TEMPORARY = "?"  # the prefix of symbols that are never saved
_serial = itertools.count()


def fresh_dim() -> ir.SymbolicDim:
    return ir.SymbolicDim(f"{TEMPORARY}{next(_serial)}")


@functools.cache
def schema(op_type: str, opset: int) -> onnx.defs.OpSchema | None:
    """The operator's definition at this opset, if it has one."""
    if not onnx.defs.has(op_type, opset):
        return None
    definition = onnx.defs.get_schema(op_type, opset)
    return None if definition.deprecated else definition


def refine(value: ir.Value, shape: Sequence[Dim | None] | None) -> None:
    """Add to what is known of the value's shape."""
    old = dims(value)
    if shape is None:
        shape = old
    if shape is None:
        return
    if old is None or len(old) != len(shape):
        old = (ir.SymbolicDim(None),) * len(shape)
    value.shape = ir.Shape([_better(was, now) for was, now in zip(old, shape, strict=True)])


def _better(old: Dim, new: Dim | None) -> Dim:
    if isinstance(new, int):
        return new
    if isinstance(old, int):
        return old
    if new is not None and new.value is not None:
        return new
    return old if old.value is not None else fresh_dim()


def infer(node: ir.Node, opset: int) -> None:
    """Give the node's outputs their types and shapes. Raises onnx's errors if the inputs do not fit the operator."""
    if node.domain == "" and node.op_type in ("If", "Loop"):
        return _infer_control_flow(node)
    definition = schema(node.op_type, opset) if node.domain == "" else None
    if definition is None or any(subgraphs(node)) or any(value.type is None for value in operands(node)):
        return None
    proto, types, data = onnx.NodeProto(op_type=node.op_type), {}, {}
    for index, value in enumerate(node.inputs):
        name = "" if value is None else f"i{index}"
        proto.input.append(name)
        if value is not None:
            types[name] = _type_proto(value)
            if value.const_value is not None and value.const_value.size <= SMALL:
                data[name] = ir.serde.serialize_tensor(value.const_value)
    proto.output.extend(f"o{index}" for index in range(len(node.outputs)))
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    inferred = onnx.shape_inference.infer_node_outputs(
        definition, proto, types, data, opset_imports=[onnx.helper.make_opsetid("", opset)]
    )
    for name, value in zip(proto.output, node.outputs, strict=True):
        if name in inferred:
            value.type = ir.serde.deserialize_type_proto_for_type(inferred[name]) or value.type
            shape = ir.serde.deserialize_type_proto_for_shape(inferred[name])
            if shape is not None and isinstance(value.type, ir.TensorType):
                doubted = node.op_type == "Slice" and opset < 11  # its inference keeps the symbol of a sliced axis
                refine(value, [None if doubted and not isinstance(size, int) else size for size in shape])
    refine(node.outputs[0], _from_shape_tensor(node))
    if node.op_type == "Resize":
        refine(node.outputs[0], _unscaled(node))


def infer_from_siblings(node: ir.Node, opset: int) -> None:
    """A plugin's result may have no declared type. A consumer that needs it to match another operand tells it."""
    definition = schema(node.op_type, opset) if node.domain == "" else None
    if definition is None or all(value.type is not None for value in operands(node)):
        return
    pairs = [(formal.type_str, value) for formal, value in zip(definition.inputs, node.inputs, strict=False) if value]
    types = {kind: value.type for kind, value in pairs if value.type is not None}
    for kind, value in pairs:
        value.type = value.type or types.get(kind)
    if node.op_type in ("Conv", "ConvTranspose") and len(pairs) > 1 and (weight := dims(pairs[1][1])):
        refine(pairs[0][1], [None] * len(weight))


def _type_proto(value: ir.Value) -> onnx.TypeProto:
    assert value.type is not None
    proto = ir.serde.serialize_type(value.type)
    if value.shape is not None and isinstance(value.type, ir.TensorType):
        ir.serde.serialize_shape_into(proto, value.shape)
    return proto


def _from_shape_tensor(node: ir.Node) -> list[Dim | None] | None:
    """The result's shape, for operators that take it from a tensor which may be known only in part."""
    position = {"Reshape": 1, "ConstantOfShape": 0, "Expand": 1, "Resize": 3}.get(node.op_type, len(node.inputs))
    source = node.inputs[position] if position < len(node.inputs) else None
    known = None if source is None else contents(source)
    if known is None or known.ndim != 1:
        return None
    target, before = known.tolist(), dims(node.inputs[0])
    if node.op_type == "Reshape":
        return _reshaped(before, target, copies_zero=not argument(node, "allowzero", 0))
    if node.op_type == "Expand":
        if before is None:
            return None
        pairs = itertools.zip_longest(reversed(before), reversed(target), fillvalue=1)
        return [_broadcast(a, b) for a, b in pairs][::-1]
    if node.op_type == "Resize" and {"axes", "keep_aspect_ratio_policy"} & set(node.attributes):
        return None
    return target or None


def _unscaled(resize: ir.Node) -> list[Dim | None] | None:
    """The sizes that a Resize keeps, such as an open batch, whose symbol ONNX's inference drops."""
    scales, before = argument(resize, "scales"), dims(resize.inputs[0])
    is_cropped = argument(resize, "coordinate_transformation_mode") == "tf_crop_and_resize"
    if not scales or before is None or is_cropped or "axes" in resize.attributes:
        return None
    return [size if scale == 1 else None for size, scale in zip(before, scales, strict=True)]


def _broadcast(a: Dim | None, b: Dim | None) -> Dim | None:
    if a == 1 or (isinstance(b, int) and b != 1):
        return b
    return a if b == 1 or isinstance(a, int) or same_dim(a, b) else None


def _reshaped(before: tuple[Dim, ...] | None, target: list[Dim | None], copies_zero: bool) -> list[Dim | None]:
    if copies_zero:
        source = dict(enumerate(before or ()))
        target = [source.get(axis) if size == 0 else size for axis, size in enumerate(target)]
    if -1 not in target:
        return target
    free = target.index(-1)
    return [*target[:free], _quotient(before, target[:free] + target[free + 1 :]), *target[free + 1 :]]


def _quotient(whole: tuple[Dim, ...] | None, part: list[Dim | None]) -> Dim | None:
    """The product of `whole` over the product of `part`, where it is one number or one symbol."""
    if whole is None:
        return None
    left = [size for size in whole if not isinstance(size, int)]
    for size in part:
        if not isinstance(size, int):
            if not any(same_dim(size, other) for other in left):
                return None
            left = [*left[: left.index(size)], *left[left.index(size) + 1 :]]  # type: ignore[arg-type]
    top, bottom = (math.prod(size for size in sizes if isinstance(size, int)) for sizes in (whole, part))
    if bottom <= 0 or top % bottom:
        return None
    if not left:
        return top // bottom
    return left[0] if len(left) == 1 and top == bottom else None


def _common(a: ir.Value, b: ir.Value) -> list[Dim | None] | None:
    first, second = dims(a), dims(b)
    if first is None or second is None or len(first) != len(second):
        return None
    return [p if same_dim(p, q) else None for p, q in zip(first, second, strict=True)]


def _infer_control_flow(node: ir.Node) -> None:
    if node.op_type == "If":
        then, otherwise = (node.attributes[name].as_graph().outputs for name in ("then_branch", "else_branch"))
        for result, a, b in zip(node.outputs, then, otherwise, strict=True):
            result.type = a.type or b.type or result.type
            refine(result, _common(a, b))
        return
    starts = node.inputs[2:]
    for index, (result, last) in enumerate(zip(node.outputs, next(subgraphs(node)).outputs[1:], strict=True)):
        result.type = last.type or result.type
        if index >= len(starts):
            stacked = dims(last)
            refine(result, stacked and [None, *(size if isinstance(size, int) else None for size in stacked)])
        elif (start := starts[index]) is not None:
            refine(result, _common(start, last))
