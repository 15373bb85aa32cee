"""How much an error in each element of each tensor matters to the model's results: its Fisher information.

A random change of the results is backpropagated, and each gradient's square estimates it (as in Li et al., "BRECQ",
2021). Only sizes matter, so pools and resizes count as averages, and an operator with no rule passes on noise.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.query import RESHAPES, argument, constant, operands
from p2o_opt.optimize.affine import affine
from p2o_opt.quant.int8.gated import gated
from p2o_opt.quant.int8.placement import before_layers

Array = np.ndarray
_TEMPERATURE = 1.5  # which gives sure answers some weight too
_AVERAGES = ("Resize", "AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool", "Pad")
_QUIET, _SILENT = 1 / 8, 1e-3  # of a result's size: a part that is quieter counts as that loud, until it is silent
_TINY = 1e-30


def needed_tensors(graph: ir.Graph) -> list[str]:
    """The names of all that `gradients` may read."""
    values = [*graph.inputs, *(value for node in graph for value in node.outputs)]
    return [x.name for x in values if x.name and isinstance(x.type, ir.TensorType) and constant(x) is None]


def gradients(graph: ir.Graph, tensors: Mapping[str, Array], seed: int) -> Iterator[tuple[str, Array]]:
    """For the float tensors that the results depend on, the last first.

    After the last layers, a Sigmoid or a Softmax starts the gradient anew, and an operator with no rule, such as NMS,
    ends it. A last layer that none reaches counts as a result.
    """
    random, inner, pending = np.random.default_rng(seed), before_layers(graph), dict[ir.Value, Array]()

    def held(value: ir.Value) -> Array:
        return tensors.get(value.name or "", np.empty(0)) if (known := constant(value)) is None else known

    def floats(values: Sequence[ir.Value]) -> list[ir.Value]:
        return [x for x in values if constant(x) is None and held(x).dtype == np.float32 and held(x).size]

    def shares(node: ir.Node, arriving: Mapping[ir.Value, Array], is_last: bool) -> Iterable[tuple[ir.Value, Array]]:
        inputs = floats(operands(node))
        if is_last and node.op_type in ("Sigmoid", "Softmax"):
            return [(x, _of_logits(node, held(x), random)) for x in inputs]
        if not (arriving and inputs):
            return ()
        if known := _backward(node, held, arriving):
            return [(x, share) for x, share in zip(operands(node), known, strict=False) if x in inputs]
        size = math.sqrt(sum(_energy(each) * each.size * _energy(held(y)) for y, each in arriving.items()))
        return () if is_last else [(x, size * _unit(_noise(random, held(x)), held(x))) for x in inputs]

    for node in reversed(graph):
        is_last = not inner.intersection(node.outputs)
        for y in floats(node.outputs):
            if y.is_graph_output() or (is_last and layer(node) and y not in pending):
                pending[y] = pending.get(y, 0) + _of_results(held(y), random)
        arriving = {y: pending.pop(y) for y in node.outputs if y in pending}
        yield from ((y.name or "", each) for y, each in arriving.items())
        for x, share in shares(node, arriving, is_last):
            summed = _summed_to(share, held(x).shape)
            pending[x] = pending[x] + summed if x in pending else summed
    yield from ((x.name or "", each) for x, each in pending.items())


def _energy(array: Array) -> float:
    return float(np.vdot(array, array)) / array.size


def _noise(random: np.random.Generator, like: Array) -> Array:
    return random.standard_normal(like.shape, np.float32)


def _unit(gradient: Array, x: Array) -> Array:
    """Scaled so that the errors that it weighs are relative to the size of x."""
    return gradient / math.sqrt(_energy(gradient) * gradient.size * _energy(x) + _TINY)


def _sigmoid(x: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(x / 2)


def _of_results(y: Array, random: np.random.Generator) -> Array:
    """One tensor may hold parts of very different sizes, such as boxes and their scores."""
    squares, loudness = np.square(y) / (_energy(y) + _TINY), np.ones(y.shape, np.float32)
    for axis in (axis for axis in range(1, y.ndim) if y.size >= 16 * y.shape[axis]):
        others = tuple(other for other in range(y.ndim) if other != axis)
        loudness = np.minimum(loudness, np.sqrt(squares.mean(others, keepdims=True)).clip(_SILENT) / _QUIET)
    return _unit(_noise(random, y), y) / loudness


def _of_logits(node: ir.Node, logits: Array, random: np.random.Generator) -> Array:
    """A logit matters as far as its probability is in doubt."""
    soft, noise = logits / _TEMPERATURE, _noise(random, logits)
    if node.op_type == "Sigmoid":
        return _unit(noise / np.cosh(soft.clip(-30, 30) / 2), logits)
    axis = argument(node, "axis", -1)
    chances = np.exp((soft - soft.max(axis, keepdims=True)).clip(-30))
    chances /= chances.sum(axis, keepdims=True)
    noise *= np.sqrt(chances)
    return _unit(noise - chances * noise.sum(axis, keepdims=True), logits)


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """Over the axes along which a tensor of this shape was broadcast."""
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1 < gradient.shape[axis])
    return (gradient.sum(axes) if axes else gradient).reshape(shape)


_SLOPES: dict[str, Callable[[ir.Node, Array, Array], Array]] = {  # from the node, its input and its result
    "Relu": lambda node, x, y: x > 0,
    "Clip": lambda node, x, y: x == y,
    "LeakyRelu": lambda node, x, y: np.where(x > 0, 1, np.float32(argument(node, "alpha", 0.01))),
    "HardSigmoid": lambda node, x, y: ((y > 0) & (y < 1)) * np.float32(argument(node, "alpha", 0.2)),
    "Sigmoid": lambda node, x, y: y * (1 - y),
    "Tanh": lambda node, x, y: 1 - y * y,
    "Erf": lambda node, x, y: np.exp(-x * x) * (2 / math.sqrt(math.pi)),
}


def _backward(node: ir.Node, held: Callable[[ir.Value], Array], arriving: Mapping[ir.Value, Array]) -> list[Array]:
    """The gradients of the node's first inputs, before broadcasting is undone. There are none if it has no rule."""
    inputs, (result, g) = list(map(held, operands(node))), next(iter(arriving.items()))
    op, x, y = node.op_type, inputs[0], held(result)
    if source := layer(node):
        return [_through_conv(source, g, x.shape) if source.is_conv else g @ source.weight.T]
    if activation := gated(node):
        gains = 1 if activation.gains is None else activation.gains.reshape(-1, 1, 1)
        z = x * np.float32(activation.slope / gains)
        if activation.kind == "hard":
            return [g * np.where(np.abs(z) < 0.5, 2 * z + 0.5, z > 0)]
        gate = _sigmoid(z)
        return [g * gate * (1 + z * (1 - gate))]
    if line := affine(node):
        return [g * line.scale.astype(np.float32)] * len(inputs)
    if op in _SLOPES:
        return [g * _SLOPES[op](node, x, y)]
    if op in (*RESHAPES, "Identity"):
        return [g.reshape(x.shape)]
    if op in _AVERAGES or (op == "ReduceMean" and x.ndim == y.ndim):
        return [_spread(g, x.shape)]
    match op:
        case "Add" | "Sum":
            return [g] * len(inputs)
        case "Sub":
            return [g, -g]
        case "Mul":
            return [g * inputs[1], g * x]
        case "MatMul" if x.ndim > 1 < inputs[1].ndim:
            return [g @ inputs[1].swapaxes(-1, -2), x.swapaxes(-1, -2) @ g]
        case "Softmax":
            return [y * (g - (g * y).sum(argument(node, "axis", -1), keepdims=True))]
        case "LayerNormalization":
            return [g * inputs[1] / np.sqrt(x.var(-1, keepdims=True) + argument(node, "epsilon", 1e-5))]
        case "Transpose":
            return [g.transpose(np.argsort(argument(node, "perm", range(x.ndim)[::-1])))]
        case "Concat":
            axis = argument(node, "axis")
            return np.split(g, np.cumsum([part.shape[axis] for part in inputs[:-1]]), axis)
        case "Split":
            parts = [arriving[y] if y in arriving else np.zeros_like(held(y)) for y in node.outputs]
            return [np.concatenate(parts, argument(node, "axis", 0))]
        case "Slice" if len(inputs) > 3:
            cuts, whole = [slice(None)] * x.ndim, np.zeros_like(x)
            for start, end, axis, *step in zip(*inputs[1:], strict=True):
                cuts[axis] = slice(start, end, *step)
            whole[tuple(cuts)] = g
            return [whole]
        case "DepthToSpace":
            size, (batch, _, height, width) = argument(node, "blocksize"), x.shape
            order = (0, 1, 3, 5, 2, 4) if argument(node, "mode") == "CRD" else (0, 3, 5, 1, 2, 4)
            return [g.reshape(batch, -1, height, size, width, size).transpose(order).reshape(x.shape)]
    return []


def _spread(gradient: Array, shape: tuple[int, ...]) -> Array:
    """For a result whose elements are the means of the parts of a tensor that they cover."""
    for axis, (have, want) in enumerate(zip(gradient.shape, shape, strict=True)):
        if have > want:
            gradient = np.add.reduceat(gradient, np.arange(want) * have // want, axis)
        elif have < want:
            gradient = (gradient * (have / want)).take(np.arange(want) * have // want, axis)
    return gradient


def _through_conv(conv: Layer, gradient: Array, shape: tuple[int, ...]) -> Array:
    """One kernel position at a time. Padding is taken to be even."""
    kernel, is_plain = conv.weight.shape[2:], conv.op_type == "Conv"
    strides, gaps = (conv.attributes.get(key, [1] * len(kernel)) for key in ("strides", "dilations"))
    small, large = (gradient.shape[2:], shape[2:]) if is_plain else (shape[2:], gradient.shape[2:])
    reach = [(n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(small, strides, kernel, gaps, strict=True)]
    padded = np.zeros((len(gradient), conv.inputs if is_plain else conv.outputs, *np.maximum(reach, large)), np.float32)
    starts = np.subtract(padded.shape[2:], large) // 2
    inside = (slice(None),) * 2 + tuple(map(slice, starts, starts + large))
    total, blocks = padded[inside] if is_plain else np.zeros(shape, np.float32), conv.blocks().swapaxes(1, 2)
    if not is_plain:
        padded[inside] = gradient
    for index, position in enumerate(itertools.product(*map(range, kernel))):
        cuts = zip(position, gaps, small, strides, strict=True)
        window = padded[(slice(None),) * 2 + tuple(slice(at * d, at * d + (n - 1) * s + 1, s) for at, d, n, s in cuts)]
        source, target = (gradient, window) if is_plain else (window, total)
        grouped, weights = source.reshape(len(source), conv.groups, blocks.shape[2], -1), blocks[..., index]
        share = grouped * weights if conv.is_depthwise else np.ascontiguousarray(weights) @ grouped
        target += share.reshape(target.shape)
    return np.ascontiguousarray(total)
