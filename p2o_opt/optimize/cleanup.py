"""Work that need not be done at run time, or at all."""

import numpy as np
from onnx_ir import DataType, Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.contents import SMALL, evaluate
from p2o_opt.graph.query import argument, attributes, constant, dims, is_read, operands, same_shape, sole_user
from p2o_opt.optimize.engine import Pass

fold_constants = Pass("fold_constants", "Compute what is known before the model runs, if the file does not grow")
drop_noops = Pass("drop_noops", "Drop operators that return their input")
flush_denormals = Pass("flush_denormals", "Set denormal and vanishing weights to zero, since CPUs multiply them slowly")

_NEGLIGIBLE = 1e-15  # both outright and beside the largest weight; products of such weights are often denormal


@fold_constants.on()
def known_result(g: Builder, node: Node) -> Value | None:
    """The result may be as large as the constants that it frees."""
    freed = sum(v.const_value.nbytes for v in operands(node) if v.const_value is not None and sole_user(v) is node)
    dtype = node.outputs[0].dtype
    if dtype is None or dtype == DataType.STRING:
        return None
    result = evaluate(node, max(int(freed / dtype.itemsize), 64 * SMALL))
    return None if result is None else g.const(result)


@drop_noops.on("Identity", "Dropout")
def identity(g: Builder, node: Node) -> Value | None:
    mask_is_read = any(is_read(value) for value in node.outputs[1:])
    training = node.op_type == "Dropout" and argument(node, "training_mode", False) is not False
    return None if mask_is_read or training else node.inputs[0]


@drop_noops.on("Cast")
def same_type(g: Builder, node: Node) -> Value | None:
    x = operands(node)[0]
    return x if x.dtype == node.outputs[0].dtype else None


@drop_noops.on("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile")
def same_layout(g: Builder, node: Node) -> Value | None:
    return node.inputs[0] if same_shape(node.inputs[0], node.outputs[0]) else None


@drop_noops.on("Slice")
def whole_slice(g: Builder, node: Node) -> Value | None:
    starts, ends, steps = argument(node, "starts"), argument(node, "ends"), argument(node, "steps", [1])
    if steps is None or set(steps) != {1}:
        return None
    open_ended = starts is not None and ends is not None and not any(starts) and min(ends, default=0) >= 2**31 - 1
    return node.inputs[0] if open_ended or same_shape(node.inputs[0], node.outputs[0]) else None


@drop_noops.on("Transpose")
def same_order(g: Builder, node: Node) -> Value | None:
    perm = argument(node, "perm")
    return node.inputs[0] if perm is not None and perm == sorted(perm) else None


@drop_noops.on("Pad")
def no_padding(g: Builder, node: Node) -> Value | None:
    pads = argument(node, "pads")
    return node.inputs[0] if pads is not None and not any(pads) else None


@drop_noops.on("Concat", "Sum", "Split")
def single_part(g: Builder, node: Node) -> Value | None:
    return node.inputs[0] if len(node.outputs if node.op_type == "Split" else node.inputs) == 1 else None


@drop_noops.on("Add", "Sub", "Mul", "Div", "Pow")
def neutral_operand(g: Builder, node: Node) -> Value | None:
    """x + 0 and x * 1, unless the constant broadcasts x to a larger shape."""
    neutral, (a, b) = 0 if node.op_type in ("Add", "Sub") else 1, operands(node)
    for x, other in [(a, b), (b, a)] if node.op_type in ("Add", "Mul") else [(a, b)]:
        filled, producer = constant(other), other.producer()
        if producer is not None and producer.op_type == "ConstantOfShape" and "value" in producer.attributes:
            filled = argument(producer, "value").numpy()
        if filled is not None and (filled == neutral).all() and (dims(other) == () or same_shape(x, node.outputs[0])):
            return x
    return None


@flush_denormals.on("Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM", "GRU")
def denormal_weights(g: Builder, node: Node) -> list[Value] | None:
    inputs = list(node.inputs)
    for index, array in enumerate(map(constant, inputs)):
        if array is not None and array.dtype == np.float32:
            sizes = np.abs(array)
            tiny = sizes < np.clip(_NEGLIGIBLE * sizes.max(initial=0), np.finfo(np.float32).tiny, _NEGLIGIBLE)
            if array[tiny].any():
                inputs[index] = g.const(np.where(tiny, 0, array))
    if inputs == list(node.inputs):
        return None
    return g.emit(node.op_type, *inputs, outputs=len(node.outputs), **attributes(node))
