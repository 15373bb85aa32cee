"""Chains of reshapes, transposes and casts, and the shape arithmetic that feeds them."""

from fractions import Fraction

import numpy as np
from onnx_ir import DataType, Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.contents import contents
from p2o_opt.graph.patterns import match
from p2o_opt.graph.query import (
    RESHAPES,
    UNARY,
    Dim,
    argument,
    attributes,
    constant,
    dims,
    operand,
    operands,
    private_producer,
    producer,
    rank,
    same_dim,
    same_shape,
    scalar,
)
from p2o_opt.optimize.engine import Pass

merge_reshapes = Pass("merge_reshapes", "Collapse a chain of Reshape, Squeeze, Unsqueeze and Flatten into one")
merge_transposes = Pass("merge_transposes", "Collapse Transposes in a row, or around a Softmax or an activation")
merge_casts = Pass("merge_casts", "Drop a Cast that loses nothing before another Cast")
fold_shapes = Pass("fold_shapes", "Replace shapes computed at run time by constants, for Reshape and Resize")


def constant_target(source: Value, wanted: tuple[Dim, ...] | None) -> list[int] | None:
    """A constant for Reshape that takes `source` to the shape `wanted`: sizes, 0 to copy one, and at most one -1."""
    have = dict(enumerate(dims(source) or ()))
    if wanted is None or 0 in wanted:
        return None
    target = [n if isinstance(n, int) else 0 if same_dim(n, have.get(axis)) else -1 for axis, n in enumerate(wanted)]
    return target if target.count(-1) <= 1 else None


def _reshaped(g: Builder, source: Value, node: Node) -> Value | None:
    """A -1 cannot be worked out beside a size of zero, as of an empty batch. So only the node's own may stay there."""
    target = constant_target(source, dims(node.outputs[0]))
    if target is None:
        return None
    own = contents(operands(node)[1]) if node.op_type == "Reshape" else None
    if -1 in target and 0 in target and (own is None or own.tolist()[target.index(-1)] != -1):
        return None
    return g.Reshape(source, target)


@merge_reshapes.on(*RESHAPES)
def one_reshape(g: Builder, node: Node) -> Value | None:
    first = producer(node.inputs[0], *RESHAPES)
    if first is None:
        return None
    source = operands(first)[0]
    return source if same_shape(source, node.outputs[0]) else _reshaped(g, source, node)


@merge_reshapes.on("Squeeze")
def pad_without_extra_axis(g: Builder, node: Node) -> Value | None:
    """Unsqueeze, Pad, Squeeze, which is how Paddle pads images."""
    matched = match(node, ("Squeeze", ("Pad", ("Unsqueeze", "x"))))
    if not matched or (ndim := rank(node.inputs[0])) is None:
        return None
    pad = matched.all("Pad")[0]
    pads, removed, added = argument(pad, "pads"), argument(node, "axes"), argument(matched.all("Unsqueeze")[0], "axes")
    if not (pads and removed and added) or len(pad.inputs) > 3:
        return None
    extra = {axis % ndim for axis in added}
    if extra != {axis % ndim for axis in removed} or any(n for i, n in enumerate(pads) if i % ndim in extra):
        return None
    kept = [n for i, n in enumerate(pads) if i % ndim not in extra]
    return g.Pad(matched["x"], **attributes(pad) | {"pads": kept, "constant_value": operand(pad, 2)})


@merge_transposes.on("Transpose")
def two_transposes(g: Builder, node: Node) -> Value | None:
    first, second = producer(node.inputs[0], "Transpose"), argument(node, "perm")
    if first is None or not second or not (perm := argument(first, "perm")):
        return None
    return g.Transpose(first.inputs[0], perm=[perm[axis] for axis in second])


@merge_transposes.on("Transpose")
def there_and_back(g: Builder, node: Node) -> Value | None:
    """Before opset 13, Softmax flattens the axes from its own on, so it cannot move."""
    middle = private_producer(node.inputs[0], *UNARY, *(["Softmax", "LogSoftmax"] if g.opset >= 13 else []))
    if middle is None or (first := private_producer(middle.inputs[0], "Transpose")) is None:
        return None
    there, back = argument(first, "perm"), argument(node, "perm")
    if not (there and back) or [there[axis] for axis in back] != sorted(back):
        return None
    moved = {} if middle.op_type in UNARY else {"axis": there[argument(middle, "axis", -1)]}
    return g.emit(middle.op_type, first.inputs[0], **attributes(middle) | moved)


@merge_transposes.on("Transpose")
def moves_only_ones(g: Builder, node: Node) -> Value | None:
    """A Transpose that keeps the order of all axes longer than 1 moves no data."""
    shape, perm = dims(node.inputs[0]), argument(node, "perm")
    long = [axis for axis in perm if shape[axis] != 1] if shape and perm else None
    return _reshaped(g, operands(node)[0], node) if long is not None and long == sorted(long) else None


@merge_casts.on("Cast")
def lossless_first(g: Builder, node: Node) -> Value | None:
    first = producer(node.inputs[0], "Cast")
    if first is None:
        return None
    x, middle = operands(first)[0], first.outputs[0].dtype
    widening = {(DataType.INT32, DataType.INT64), (DataType.FLOAT, DataType.DOUBLE), (DataType.FLOAT16, DataType.FLOAT)}
    lossless = (x.dtype == DataType.BOOL or (x.dtype, middle) in widening) and DataType.STRING not in (
        middle,
        node.outputs[0].dtype,
    )
    return g.cast(x, node.outputs[0]) if lossless else None


@fold_shapes.on("Reshape")
def known_target(g: Builder, node: Node) -> Value | None:
    return _reshaped(g, operands(node)[0], node) if constant(node.inputs[1]) is None else None


@fold_shapes.on("Resize")
def whole_factor(g: Builder, node: Node) -> Value | None:
    """Sizes that are the input's own times whole numbers. With other factors, the sampling positions would differ."""
    sizes, shape = operand(node, 3), dims(node.inputs[0])
    if sizes is None or shape is None or constant(sizes) is not None or "axes" in node.attributes:
        return None
    terms = _multiples(sizes)
    if terms is None or len(terms) != len(shape) or "keep_aspect_ratio_policy" in node.attributes:
        return None
    factors = [factor * _ratio(size, own) for (size, factor), own in zip(terms, shape, strict=True)]
    if not all(factor >= 1 and factor == int(factor) for factor in factors):
        return None
    return g.Resize(node.inputs[0], node.inputs[1], np.array(factors, np.float32), **attributes(node))


def _ratio(a: Dim, b: Dim) -> Fraction:
    """Zero where it is unknown."""
    if isinstance(a, int) and isinstance(b, int) and b:
        return Fraction(a, b)
    return Fraction(1 if same_dim(a, b) else 0)


def _multiples(value: Value) -> list[tuple[Dim, int]] | None:
    """Each element of a shape tensor as a dimension and its factor."""
    known, node = contents(value), value.producer()
    if known is not None and all(item is not None for item in known.flat):
        return [(item, 1) for item in known.reshape(-1).tolist()]
    if node is None or value.dtype not in (DataType.INT32, DataType.INT64):
        return None
    inputs = operands(node)
    if node.op_type in ("Cast", *RESHAPES):
        return _multiples(inputs[0])
    if node.op_type == "Concat" and rank(value) == 1:
        parts = list(map(_multiples, inputs))
        return [term for part in parts for term in part or ()] if all(parts) else None
    for x, factor in (inputs, inputs[::-1]) if node.op_type == "Mul" else ():
        if scalar(factor) is not None and (terms := _multiples(x)):
            return [(size, times * scalar(factor)) for size, times in terms]
    return None
