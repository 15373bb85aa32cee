"""One image at a time, for a toolchain whose tensors have no batch axis.

Its converter takes the first axis of every tensor for the batch, and drops it. So each computed tensor must start with
the batch, and no operator may work along that axis. A node that breaks this is computed with one more axis in front.
"""

from typing import Any

import numpy as np
from onnx_ir import Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.decompose.fixed import fixed_shape, known
from p2o_opt.graph.query import RESHAPES, argument, attributes, constant, dims, operands, producer, rank, same_dim
from p2o_opt.optimize.engine import Pass

ELEMENTWISE = (
    *("Abs", "Add", "And", "Atan", "Cast", "Ceil", "Celu", "Clip", "Cos", "Div", "Elu", "Equal", "Erf", "Exp", "Floor"),
    *("Gelu", "Greater", "HardSigmoid", "HardSwish", "Identity", "LeakyRelu", "Less", "Log", "Max", "Min", "Mul"),
    *("Neg", "Not", "Or", "Pow", "Reciprocal", "Relu", "Round", "Selu", "Sigmoid", "Sign", "Sin", "Softplus", "Sqrt"),
    *("Sub", "Sum", "Tanh", "Where"),
)
REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
_DEFAULT_AXIS = {"Concat": 0, "Gather": 0, "Split": 0, "Softmax": -1, "LogSoftmax": -1, "LayerNormalization": -1}

batch_first = Pass("batch_first", "Keep a batch of one as the first axis of every tensor")


def batch_violation(node: Node) -> str | None:
    computed = [value for value in (*operands(node), *node.outputs) if constant(value) is None]
    if not all(map(_starts_with_batch, computed)):
        return "has a tensor that does not start with a batch of one"
    if 0 in _axes(node):
        return "works along the batch axis"
    if node.op_type in (*ELEMENTWISE, "MatMul") and len(set(map(rank, computed))) > 1:
        return "broadcasts between ranks, which moves the batch axis"
    return None


def _starts_with_batch(value: Value) -> bool:
    """A batch that the model leaves open is 1 once the toolchain has converted it."""
    shape, graph = dims(value), value.graph
    if shape is None or len(shape) < 2:
        return False
    if isinstance(shape[0], int) or graph is None:
        return shape[0] == 1
    return any(same_dim(shape[0], (dims(feed) or [None])[0]) for feed in graph.inputs)


def _axes(node: Node) -> list[int]:
    """The axes of its first input that the node works along."""
    count = rank(node.inputs[0]) if node.inputs else None
    if not count:
        return []
    if node.op_type in _DEFAULT_AXIS:
        axes = [argument(node, "axis", _DEFAULT_AXIS[node.op_type])]
    elif node.op_type in (*REDUCTIONS, "Squeeze", "Slice"):
        axes = argument(node, "axes") or list(range(count))
    elif node.op_type == "Unsqueeze":
        return [axis % (rank(node.outputs[0]) or 1) for axis in argument(node, "axes") or [0]]
    elif node.op_type == "Transpose":
        axes = [axis for axis, source in enumerate(argument(node, "perm") or reversed(range(count))) if axis != source]
    elif node.op_type == "MatMul" and rank(node.inputs[1]) == 2 and constant(node.inputs[1]) is None:
        axes = [0]
    else:
        axes = []
    return [axis % count for axis in axes]


@batch_first.on("Gather")
def gather_before_transpose(g: Builder, node: Node) -> Value | None:
    """Attention moves the axis of query, key and value to the front and then picks each. This needs no fixed shape."""
    transpose, index = producer(node.inputs[0], "Transpose"), node.inputs[1]
    if transpose is None or rank(index) != 0 or _axes(node) != [0] or not argument(transpose, "perm"):
        return None
    picked, *others = argument(transpose, "perm")
    perm = [axis - 1 if axis > picked else axis for axis in others]
    x = g.Gather(transpose.inputs[0], index, axis=picked)
    return x if perm == sorted(perm) else g.Transpose(x, perm=perm)


@batch_first.on(*RESHAPES)
def one_reshape(g: Builder, node: Node) -> Value | None:
    x = operands(node)[0]
    if not batch_violation(node) or (node.op_type == "Reshape" and not producer(x, *RESHAPES)):
        return None
    return reshaped(g, x, fixed_shape(node.outputs[0]))


@batch_first.on(*ELEMENTWISE, *REDUCTIONS, *_DEFAULT_AXIS, "MatMul", "Slice", "Tile", "Transpose")
def behind_a_batch(g: Builder, node: Node) -> list[Value] | None:
    if not batch_violation(node):
        return None
    count = max(g.rank(value) for value in (*operands(node)[:1], *node.outputs))
    inputs: list[Any] = list(node.inputs)
    options = attributes(node)

    def lifted(x: Value) -> Value:
        shape = fixed_shape(x)
        return reshaped(g, x, [1] * (count + 1 - len(shape)) + shape)

    if node.op_type in (*ELEMENTWISE, "MatMul"):
        if node.op_type == "MatMul" and 1 in map(rank, inputs):
            return None
        inputs = [x if x is None or constant(x) is not None else lifted(x) for x in inputs]
    elif node.op_type == "Concat":
        inputs = [lifted(x) for x in inputs]
    else:
        inputs[0] = reshaped(g, inputs[0], [1, *fixed_shape(inputs[0])])

    shifted = [axis + 1 for axis in _axes(node)]
    if node.op_type in _DEFAULT_AXIS:
        options["axis"] = shifted[0]
    elif node.op_type in REDUCTIONS:
        if argument(node, "axes", []) is None or argument(node, "noop_with_empty_axes", 0):
            return None
        inputs, options = inputs[:1], {"axes": shifted, "keepdims": 1}
    elif node.op_type == "Slice":
        inputs[3:4] = [shifted[: len(known(inputs[1]))]]
    elif node.op_type == "Tile":
        inputs[1] = [1, *known(inputs[1])]
    elif node.op_type == "Transpose":
        options["perm"] = [0, *(axis + 1 for axis in options.get("perm", reversed(range(count))))]
    results = g.emit(node.op_type, *inputs, outputs=len(node.outputs), **options)
    return [reshaped(g, new, fixed_shape(old)) for new, old in zip(results, node.outputs, strict=True)]


def reshaped(g: Builder, x: Value, shape: list[int]) -> Value:
    """`x` in this shape, with no Reshape of a Reshape."""
    while (earlier := producer(x, *RESHAPES)) is not None:
        x = operands(earlier)[0]
    if (array := constant(x)) is not None:
        return g.const(np.reshape(array, shape))
    return x if dims(x) == tuple(shape) else g.Reshape(x, shape)
