"""What is known of a value's contents before the model runs.

A constant is known whole. A shape tensor may be known in part: it is then an array of objects, each an integer, a
symbolic dimension, or None.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.query import argument, constant, dims, operands

SMALL = 64  # elements; no shape tensor is longer
_INDEX_TYPES = (ir.DataType.INT32, ir.DataType.INT64)
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "And": np.logical_and,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": np.maximum,
    "Min": np.minimum,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Or": np.logical_or,
    "Where": np.where,
}


def contents(value: ir.Value) -> np.ndarray | None:
    """The constant, or what is known of a short vector of integers."""
    if (array := constant(value)) is not None:
        return array
    if "contents" in value.meta:
        return value.meta["contents"]
    shape = _static_shape(value)
    if value.dtype in _INDEX_TYPES and shape is not None and len(shape) <= 1 and math.prod(shape) <= SMALL:
        return np.full(shape, None, object)
    return None


def evaluate(node: ir.Node, limit: int = SMALL) -> np.ndarray | None:
    """The node's result if it is known whole and has at most `limit` elements. Partial knowledge is kept on it."""
    result = node.outputs[0]
    shape = _static_shape(result)
    if node.domain or shape is None or math.prod(shape) > limit or not isinstance(result.type, ir.TensorType):
        return None
    with np.errstate(all="ignore"):
        array = _compute(node, shape)
    if array is None:
        return None
    array = np.asarray(array)
    if array.dtype == object and not all(isinstance(item, int) for item in array.flat):
        if result.type.dtype in _INDEX_TYPES:
            result.meta["contents"] = array
        return None
    with np.errstate(all="ignore"):
        return array.astype(result.type.dtype.numpy(), copy=False)


def _static_shape(value: ir.Value) -> tuple[int, ...] | None:
    return value.shape.numpy() if value.shape is not None and value.shape.is_static() else None


def _compute(node: ir.Node, shape: tuple[int, ...]) -> Any:
    inputs = operands(node)
    if node.op_type == "Shape":
        known = dims(inputs[0])
        return None if known is None else np.array(known, object)[argument(node, "start", 0) : argument(node, "end")]
    if node.op_type == "Size":
        sizes = _static_shape(inputs[0])
        return None if sizes is None else math.prod(sizes)
    if node.op_type == "ConstantOfShape":
        fill = argument(node, "value")
        return np.full(shape, 0 if fill is None else fill.numpy().item())
    arrays: list[Any] = [contents(value) for value in inputs]
    if not arrays or any(array is None for array in arrays):
        return None
    x, partial = arrays[0], any(array.dtype == object for array in arrays)
    match node.op_type:
        case "Identity" | "Reshape" | "Squeeze" | "Unsqueeze" | "Flatten" if x.size == math.prod(shape):
            return x.reshape(shape)
        case "Cast" if x.dtype.kind in "biufO" and node.outputs[0].dtype != ir.DataType.STRING:
            return x
        case "Expand":
            return np.broadcast_to(x, shape)
        case "ReduceProd" if not partial and x.ndim == 1 and x.dtype.kind == "i" and math.prod(shape) == 1:
            return x.prod().reshape(shape)
        case "Transpose":
            return x.transpose(argument(node, "perm"))
        case "Concat":
            return np.concatenate(arrays, argument(node, "axis"))
        case "Gather" if arrays[1].dtype != object:
            axis, indices = argument(node, "axis", 0), arrays[1]
            inside = ((-x.shape[axis] <= indices) & (indices < x.shape[axis])).all()
            return np.asarray(np.take(x, indices, axis), x.dtype) if inside else None
        case "Slice" if all(array.dtype != object for array in arrays[1:]):
            return _slice(node, x)
        case "Div" if x.dtype.kind == "f":
            return x / arrays[1]
        case "Div" | "Mod" if not partial and x.dtype.kind == "i" and (x >= 0).all() and (arrays[1] > 0).all():
            return x // arrays[1] if node.op_type == "Div" else x % arrays[1]
        case "Range" if not partial and x.dtype.kind == "i":
            return np.arange(x.item(), arrays[1].item(), arrays[2].item())
        case op_type if op_type in _ELEMENTWISE and not partial and (op_type == "Where" or len(arrays) <= 2):
            return _ELEMENTWISE[op_type](*arrays) if len(arrays) > 1 or op_type not in ("Min", "Max") else x
        case "Add" | "Sub" | "Mul":
            apply = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}[node.op_type]
            return _where_known(apply, *arrays) if partial else apply(*arrays)
    return None


def _where_known(apply: Callable[[int, int], int], a: np.ndarray, b: np.ndarray) -> np.ndarray:
    each = np.frompyfunc(lambda p, q: apply(p, q) if isinstance(p, int) and isinstance(q, int) else None, 2, 1)
    return np.asarray(each(a, b), object)


def _slice(node: ir.Node, x: np.ndarray) -> np.ndarray:
    starts, ends = argument(node, "starts"), argument(node, "ends")
    axes, steps = argument(node, "axes", range(len(starts))), argument(node, "steps", [1] * len(starts))
    index = [slice(None)] * x.ndim
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        index[axis] = slice(max(start, -x.shape[axis]), end, step)  # ONNX clamps a start that numpy would not
    return x[tuple(index)]
