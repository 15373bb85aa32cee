"""Reading nodes as `scale * x + shift` with constant coefficients."""

from dataclasses import dataclass

import numpy as np
from onnx_ir import DataType, Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.query import argument, constant, operands, private_producer, rank, sole_user
from p2o_opt.optimize.engine import Declined

AFFINE_OPS = ("Add", "Sub", "Mul", "Div", "BatchNormalization")
_LARGE_SHIFT = 1000
_HUGE = 1e18
SWAMPED = Declined("a small constant would be lost in a large one")
_ONE, _ZERO = np.ones(()), np.zeros(())


@dataclass(frozen=True)
class Affine:
    x: Value
    scale: np.ndarray
    shift: np.ndarray
    nodes: int = 1  # how many it stands for

    def along(self, axis: int, channels: int, ndim: int | None = None) -> tuple[np.ndarray, np.ndarray] | None:
        """Scale and shift as vectors, if they vary on no other axis and leave the shape of x as it is."""
        ndim = rank(self.x) if ndim is None else ndim
        vectors = []
        for array in (self.scale, self.shift):
            if ndim is None or array.ndim > ndim:
                return None
            shape = (1,) * (ndim - array.ndim) + array.shape
            if array.size != 1 and not array.size == shape[axis] == channels:
                return None
            vectors.append(np.broadcast_to(array.reshape(-1), channels))
        return vectors[0], vectors[1]

    def emit(self, g: Builder) -> Value:
        """As a Mul and an Add, less whichever would do nothing."""
        x = self.x
        if (self.scale != 1).any() or self.scale.size > 1 or self.scale.ndim > (rank(x) or 0):
            x = g.Mul(x, g.const(self.scale, x))
        if self.shift.any() or self.shift.size > 1 or self.shift.ndim > (rank(x) or 0):
            x = g.Add(x, g.const(self.shift, x))
        return x


def affine(node: Node | None) -> Affine | None:
    """One float32 node as an affine map with finite coefficients."""
    if node is None or node.domain or node.op_type not in AFFINE_OPS or node.outputs[0].dtype != DataType.FLOAT:
        return None
    with np.errstate(all="ignore"):
        step = _batch_norm(node) if node.op_type == "BatchNormalization" else _arithmetic(node)
    return step if step and fits(step.scale, step.shift) else None


def chain(value: Value, shared: bool = False) -> Affine | None:
    """The longest run of affine nodes that ends in `value`, each with one consumer (but for the last, if `shared`)."""
    total = None
    while (shared and total is None) or sole_user(value) is not None:
        step = affine(value.producer())
        if step is None:
            break
        if total is not None:
            moved = total.scale * step.shift
            if _largest(moved) > _LARGE_SHIFT or ((step.scale == 1).all() and _largest(step.shift) > _LARGE_SHIFT):
                break  # it may cancel most of x, exactly, which no later shift could do
            if swamps(moved, total.shift):
                break
            step = Affine(step.x, total.scale * step.scale, moved + total.shift, total.nodes + 1)
            if not fits(step.scale, step.shift) or 0 < _largest(step.scale) < 1 / _HUGE:
                break
        total, value = step, step.x
    return total


def biased_linear(value: Value | None) -> Layer | None:
    """A MatMul or Gemm with its bias, if nothing else reads them."""
    bias = affine(private_producer(value, "Add"))
    product = layer(private_producer(bias.x if bias else value, "MatMul", "Gemm"))
    if product is None or bias is None:
        return product
    vectors = bias.along(-1, product.outputs)
    return None if vectors is None or swamps(product.bias, vectors[1]) else product.shift_outputs(vectors[1])


def fits(*arrays: np.ndarray) -> bool:
    """Whether constants are far enough from float32's limits to be multiplied with each other."""
    return all(_largest(array) < _HUGE for array in arrays)


def swamps(earlier: np.ndarray | None, later: np.ndarray | None) -> bool:
    """Whether the sum of two shifts would round away the later one, as in `1 - p + 1e-9`.

    The earlier one may cancel the input exactly, and then the later one is all that is left.
    """
    return earlier is not None and later is not None and 0 < _largest(later) * _LARGE_SHIFT < _largest(earlier)


def _largest(array: np.ndarray) -> float:
    return float(np.abs(array).max(initial=0))


def _arithmetic(node: Node) -> Affine | None:
    a, b = operands(node)
    swapped = constant(b) is None
    x, array = (b, constant(a)) if swapped else (a, constant(b))
    if array is None or constant(x) is not None or array.size > 1 << 20:
        return None
    array = array.astype(np.float64)
    match node.op_type:
        case "Add":
            return Affine(x, _ONE, array)
        case "Sub":
            return Affine(x, -_ONE, array) if swapped else Affine(x, _ONE, -array)
        case "Mul":
            return Affine(x, array, _ZERO)
    return None if swapped else Affine(x, np.asarray(1 / array), _ZERO)


def _batch_norm(node: Node) -> Affine | None:
    x, *parameters = operands(node)
    arrays = [array.astype(np.float64) for array in map(constant, parameters) if array is not None]
    ndim = rank(x)
    if len(arrays) != 4 or ndim is None or len(node.outputs) > 1 or argument(node, "training_mode", 0):
        return None
    gain, bias, mean, variance = (array.reshape(-1, *[1] * (ndim - 2)) for array in arrays)
    scale = gain / np.sqrt(variance + argument(node, "epsilon", 1e-5))
    return Affine(x, scale, bias - mean * scale)
