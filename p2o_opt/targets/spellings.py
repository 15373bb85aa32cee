"""Other ways to write an operator, for a target that lacks it or one of its forms.

A way raises Unsupported where it does not apply. graph/decompose.py has those that old opsets need too.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Node, Value

from p2o_opt.errors import Unsupported
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.model import new_model
from p2o_opt.graph.query import argument, attributes, constant, dims, operand, operands
from p2o_opt.optimize.affine import affine
from p2o_opt.runtime.session import Session

Way = Callable[[Builder, Node], Value]
WAYS: dict[str, list[Way]] = {}
_ERF_ERROR = 4e-5


def _way(*op_types: str) -> Callable[[Way], Way]:
    def register(way: Way) -> Way:
        for op_type in op_types:
            WAYS.setdefault(op_type, []).append(way)
        return way

    return register


def _input(node: Node) -> Value:
    assert node.inputs[0] is not None
    return node.inputs[0]


def _sizes(value: Value) -> list[int]:
    shape = dims(value)
    sizes = [size for size in shape or () if isinstance(size, int) and size > 0]
    if shape is None or len(sizes) < len(shape):
        raise Unsupported("the shape is not fixed")
    return sizes


@_way("Erf")
def _erf(g: Builder, node: Node) -> Value:
    """The polynomial is a minimax fit up to 3.5, beyond which erf is within a millionth of 1."""
    g.inexact(f"the target has no Erf, so a Tanh stands in for it, to within {_ERF_ERROR:g}")
    x = g.Clip(_input(node), min=-3.5, max=3.5)
    square = g.Mul(x, x)
    return g.Tanh(g.Mul(x, g.Add(g.Mul(g.Add(g.Mul(square, -0.00178648), 0.1040812), square), 1.1281434)))


@_way("Flatten", "Squeeze", "Unsqueeze")
def _reshape(g: Builder, node: Node) -> Value:
    return g.Reshape(_input(node), _sizes(node.outputs[0]))


@_way("Cast")
def _pixels(g: Builder, node: Node) -> Value:
    if (_input(node).dtype, node.outputs[0].dtype) != (ir.DataType.UINT8, ir.DataType.FLOAT):
        raise Unsupported("it is no cast of bytes")
    return g.DequantizeLinear(_input(node), g.const(1.0), g.const(0, "uint8"))


@_way("Neg")
def _negative(g: Builder, node: Node) -> Value:
    return g.Mul(_input(node), -1)


@_way("Abs")
def _absolute(g: Builder, node: Node) -> Value:
    return g.Max(_input(node), g.Neg(_input(node)))


@_way("Reciprocal")
def _reciprocal(g: Builder, node: Node) -> Value:
    return g.Div(1, _input(node))


@_way("Ceil")
def _ceiling(g: Builder, node: Node) -> Value:
    return g.Neg(g.Floor(g.Neg(_input(node))))


@_way("Sum")
def _sum(g: Builder, node: Node) -> Value:
    total = _input(node)
    for term in node.inputs[1:]:
        total = g.Add(total, term)
    return total


@_way("Not")
def _not(g: Builder, node: Node) -> Value:
    return g.Less(g.cast(_input(node), ir.DataType.FLOAT), 0.5)


@_way("Or")
def _or(g: Builder, node: Node) -> Value:
    return g.Not(g.And(*(g.Not(side) for side in node.inputs)))


@_way("ReduceL1", "ReduceL2", "ReduceSumSquare")
def _norm(g: Builder, node: Node) -> Value:
    x, axes = _input(node), argument(node, "axes", [])
    if axes is None or argument(node, "noop_with_empty_axes", 0):
        raise Unsupported("the axes are not fixed")
    terms = g.Abs(x) if node.op_type == "ReduceL1" else g.Mul(x, x)
    total = g.ReduceSum(terms, axes=axes or None, keepdims=argument(node, "keepdims", 1))
    return g.Sqrt(total) if node.op_type == "ReduceL2" else total


@_way("GlobalMaxPool")
def _global_max(g: Builder, node: Node) -> Value:
    return g.ReduceMax(_input(node), axes=list(range(2, g.rank(_input(node)))))


@_way("Sign")
def _sign(g: Builder, node: Node) -> Value:
    x = _input(node)
    return g.Sub(g.cast(g.Greater(x, 0), x), g.cast(g.Less(x, 0), x))


@_way("Max", "Min")
def _bound(g: Builder, node: Node) -> Value:
    """Against one number, it is a Clip."""
    bounds = [value for value in operands(node) if constant(value) is not None and dims(value) == ()]
    others = [value for value in operands(node) if value not in bounds]
    if len(bounds) != 1 or len(others) != 1:
        raise Unsupported("neither side is a number")
    return g.Clip(others[0], **{"min" if node.op_type == "Max" else "max": bounds[0]})


@_way("PRelu")
def _prelu(g: Builder, node: Node) -> Value:
    x, slope = operands(node)
    return g.Sub(g.Relu(x), g.Mul(g.Relu(g.Neg(x)), slope))


@_way("BatchNormalization")
def _batch_norm(g: Builder, node: Node) -> Value:
    if (line := affine(node)) is None:
        raise Unsupported("its statistics are not fixed")
    return line.emit(g)


@_way("InstanceNormalization")
def _instance_norm(g: Builder, node: Node) -> Value:
    x, scale, bias = operands(node)
    shape = _sizes(x)
    rows = g.Reshape(x, [*shape[:2], -1])
    centred = g.Sub(rows, g.ReduceMean(rows, axes=[2]))
    spread = g.Sqrt(g.Add(g.ReduceMean(g.Mul(centred, centred), axes=[2]), argument(node, "epsilon", 1e-5)))
    scale, bias = (g.Reshape(each, [1, -1, 1]) for each in (scale, bias))
    return g.Reshape(g.Add(g.Mul(g.Div(centred, spread), scale), bias), shape)


@_way("AveragePool")
def _counted_padding(g: Builder, node: Node) -> Value:
    """Padding that counts towards the average is a Pad of its own."""
    if not argument(node, "count_include_pad", 0) or argument(node, "auto_pad", "NOTSET") != "NOTSET":
        raise Unsupported("the padding does not count")
    result = padded_outside(g, node, count_include_pad=0)
    if _sizes(result) != _sizes(node.outputs[0]):  # with ceil_mode, a last window may start in the padding
        raise Unsupported("the windows differ")
    return result


def padded_outside(g: Builder, node: Node, **changes: int) -> Value:
    """A convolution or a pooling, after a Pad of zeros that takes the place of its own padding."""
    x, pads = _input(node), argument(node, "pads", [])
    if any(pads):
        x = g.Pad(x, pads=[0, 0, *pads[: len(pads) // 2], 0, 0, *pads[len(pads) // 2 :]])
    keywords: dict[str, Any] = attributes(node) | {"pads": [0] * len(pads) or None} | changes
    return g.emit(node.op_type, x, *node.inputs[1:], **keywords)


@_way("Pad")
def _pad_by_joining(g: Builder, node: Node) -> Value:
    x, pads = _input(node), argument(node, "pads")
    fill = argument(node, "value" if g.opset < 11 else "constant_value", 0)
    if argument(node, "mode", "constant") != "constant" or None in (pads, fill) or min(pads) < 0 or operand(node, 3):
        raise Unsupported("it adds no fixed blocks")
    for axis in range(g.rank(x)):
        shape = _sizes(x)
        before, after = (
            [g.const(np.full([*shape[:axis], width, *shape[axis + 1 :]], fill), x)] if width else []
            for width in pads[axis :: len(shape)]
        )
        x = g.Concat(*before, x, *after, axis=axis) if before or after else x
    return x


@_way("LayerNormalization")
def _layer_norm_of_rows(g: Builder, node: Node) -> Value:
    """Over the last axis alone, once the normalized axes are merged."""
    x, *weights = operands(node)
    shape = _sizes(x)
    axis = argument(node, "axis", -1) % len(shape)
    if any(_sizes(weight) != shape[axis:] for weight in weights):
        raise Unsupported("its weights broadcast")
    flat = [g.Reshape(each, [-1]) if (array := constant(each)) is None else g.const(array.ravel()) for each in weights]
    rows = g.LayerNormalization(g.Reshape(x, [*shape[:axis], -1]), *flat, axis=-1, epsilon=argument(node, "epsilon"))
    return g.Reshape(rows, shape)


@_way("Resize")
def resize_by_axis(g: Builder, node: Node) -> Value:
    """At fixed sizes, resizing one axis is a product with a constant matrix, or a Gather if each row picks one."""
    x, before, after = _input(node), _sizes(_input(node)), _sizes(node.outputs[0])
    special = {"axes", "keep_aspect_ratio_policy"} & set(node.attributes) or x.dtype != ir.DataType.FLOAT
    if special or argument(node, "coordinate_transformation_mode") == "tf_crop_and_resize":
        raise Unsupported("it is no plain resize")
    scales = argument(node, "scales", []) if g.opset > 10 else None
    if scales is None:
        raise Unsupported("its scales are not fixed")
    for axis in reversed(range(len(before))):
        if before[axis] == after[axis] and (not scales or scales[axis] == 1):
            continue
        matrix = _resize_matrix(node, g.opset, before[axis], after[axis], scales[axis] if scales else None)
        if argument(node, "mode", "nearest") == "nearest":
            x = g.Gather(x, matrix.argmax(axis=0), axis=axis)
        elif axis == len(before) - 1:
            x = g.MatMul(x, matrix)
        else:
            perm = [*range(axis), len(before) - 1, *range(axis + 1, len(before) - 1), axis]
            x = g.Transpose(g.MatMul(g.Transpose(x, perm=perm), matrix), perm=perm)
    return x


def _resize_matrix(node: Node, opset: int, before: int, after: int, scale: float | None) -> np.ndarray:
    """What the node makes of the rows of an identity matrix."""
    g, rows = Builder(opset), Value(name="rows", type=ir.TensorType(ir.DataType.FLOAT), shape=ir.Shape([before] * 2))
    empty = g.const([], "float32")
    size = {"scales": [1, scale]} if scale else {"scales": empty if opset < 13 else None, "sizes": [before, after]}
    result = g.Resize(rows, roi=empty if opset < 13 else None, **size, **attributes(node))
    model = new_model(ir.Graph([rows], [result], nodes=g.nodes, name="resize"), opset)
    return next(iter(Session(model).run({"rows": np.eye(before, dtype=np.float32)}).values()))
