"""Fluid's recurrent layers on LoD tensors, and their single steps."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.counted_loop import counted_loop
from p2o_opt.exporter.ops.packing import reversed_rows, to_packed, to_padded
from p2o_opt.exporter.ops.sequences import activated
from p2o_opt.exporter.ops.spatial import in_float32, length
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.infer import refine
from p2o_opt.graph.query import constant, dims, operands, producer, rank

legacy("lstm", "Input H0 C0 Weight Bias", "Hidden Cell")
legacy("fusion_lstm", "X WeightX WeightH Bias H0 C0", "Hidden Cell")
legacy("lstm_unit", "X C_prev", "C H")
legacy("gru", "Input H0 Weight Bias", "- - - Hidden")
legacy("fusion_gru", "X H0 WeightX WeightH Bias", "- - - - Hidden")
legacy("multi_gru", "X WeightX* WeightH* Bias*", "Hidden")
legacy("gru_unit", "Input HiddenPrev Weight Bias", "- - Hidden")

_NUMBERED = ("identity", "sigmoid", "tanh", "relu")  # gru_unit gives its activations by number


def _projection(g: Context, x: Value, bias: Value | None) -> tuple[Value, Value, Value | None]:
    """Features, a matrix and a bias that give `x + bias`.

    Fluid projects a layer's input beforehand, where ONNX's layers do so themselves. So they take over that product.
    """
    product, total = x, bias
    if (addition := producer(x, "Add")) is not None and rank(operands(addition)[1]) == 1:
        product, term = operands(addition)
        total = term if bias is None else g.Add(g.Reshape(bias, [-1]), term)
    if (node := producer(product, "MatMul")) is not None and constant(node.inputs[1]) is not None:
        features, matrix = operands(node)
        if rank(features) == rank(matrix) == 2 and (total is None or g.size(total, -1) == g.size(matrix, 1)):
            return features, matrix, total
    return x, g.const(np.eye(g.fixed(g.shape(x, 1), "width")[0]), x), bias


def _run(g: Context, x: Value, is_reverse: bool, layer: Callable[[Value], Value]) -> Value:
    """A layer on [step, sequence, feature], for the packed rows of the first operand's sequences."""
    lengths = g.lengths(0)
    steps = g.Transpose(to_padded(g, reversed_rows(g, x, lengths) if is_reverse else x, lengths), perm=[1, 0, 2])
    y = to_packed(g, g.Transpose(layer(steps), perm=[1, 0, 2]), lengths)
    refine(y, [(dims(x) or ())[0], None])
    return reversed_rows(g, y, lengths) if is_reverse else y


def _activations(*names: str) -> dict[str, Any]:
    """As attributes of ONNX's LSTM and GRU."""
    kinds = [{"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "identity": "Affine"}[name] for name in names]
    if kinds == ["Sigmoid", "Tanh", "Tanh"][: len(kinds)]:
        return {}
    count = kinds.count("Affine")
    return {"activations": kinds, "activation_alpha": [1] * count or None, "activation_beta": [0] * count or None}


def _gates(size: int, order: Sequence[int]) -> np.ndarray:
    return (np.array(order)[:, None] * size + np.arange(size)).ravel()


def _start(g: Context, state: Value | None, steps: Value, size: int) -> Value:
    start = state or g.Expand(g.const(0, steps), g.vector(g.shape(steps, 1), size))
    refine(start, [None, size])
    return start


def _layered(g: Context, *tensors: Value | None) -> list[Value | None]:
    """With the axis for the direction that ONNX wants first."""
    return [None if x is None else g.Unsqueeze(x, axes=[0]) for x in tensors]


def _lstm(
    g: Context, x: Value, matrix: Value, bias: Value, weight: Value, peepholes: Value | None, *state: Value | None
) -> tuple[Value, Value]:
    """Paddle's gates are the candidate, input, forget and output, and its peepholes are those of the last three."""
    attrs, size = g.op.attrs, g.fixed(g.shape(weight, 0), "size")[0]
    gate = attrs.get("gate_activation", "sigmoid")
    candidate, squash = attrs.get("candidate_activation", "tanh"), attrs.get("cell_activation", "tanh")

    def hidden(steps: Value) -> Value:
        order = _gates(size, [1, 3, 2, 0])
        w, r = (g.Transpose(g.Gather(each, order, axis=1)) for each in (matrix, weight))
        b = g.Concat(g.Gather(bias, order), g.const(np.zeros(4 * size), x), axis=0)
        p = None if peepholes is None else g.Gather(peepholes, _gates(size, [0, 2, 1]))
        inputs = _layered(g, w, r, b, None, *state, p)
        return g.Squeeze(g.LSTM(steps, *inputs, hidden_size=size, **_activations(gate, candidate, squash)), axes=[1])

    def cells(steps: Value) -> Value:
        """ONNX's LSTM gives only the last one. Few programs read them, and the others lose this loop."""
        projected = g.Add(g.MatMul(steps, matrix), bias)

        def step(g: Context, index: Value, h: Value, c: Value) -> list[Value | None]:
            sums = g.Add(g.Gather(projected, index, axis=0), g.MatMul(h, weight))
            sums = g.Split(sums, split=[size] * 4, axis=1, outputs=4)

            def opened(which: int, cell: Value) -> Value:
                if peepholes is None:
                    return activated(g, sums[which], gate)
                return activated(
                    g, g.Add(sums[which], g.Mul(cell, g.Gather(peepholes, _gates(size, [which - 1])))), gate
                )

            c = g.Add(g.Mul(activated(g, sums[0], candidate), opened(1, c)), g.Mul(c, opened(2, c)))
            return [None, g.Mul(opened(3, c), activated(g, c, squash)), c, c]

        return counted_loop(g, length(g, steps, 0), None, [_start(g, each, steps, size) for each in state], step)[2]

    return _run(g, x, attrs.get("is_reverse", False), hidden), _run(g, x, attrs.get("is_reverse", False), cells)


def _bias_and_peepholes(g: Context, bias: Value, weight: Value) -> tuple[Value, Value | None]:
    flat, end = g.Reshape(bias, [-1]), g.shape(weight, 1)
    peepholes = g.Slice(flat, end, g.shape(flat)) if g.op.attrs.get("use_peepholes", True) else None
    return g.Slice(flat, [0], end), peepholes


@lowers("lstm")
@in_float32
def lstm(g: Context, x: Value, h: Value | None, c: Value | None, weight: Value, bias: Value) -> tuple[Value, Value]:
    bias, peepholes = _bias_and_peepholes(g, bias, weight)
    features, matrix, total = _projection(g, x, bias)
    return _lstm(g, features, matrix, total or bias, weight, peepholes, h, c)


@lowers("fusion_lstm")
@in_float32
def fusion_lstm(
    g: Context, x: Value, matrix: Value, weight: Value, bias: Value, h: Value | None, c: Value | None
) -> tuple[Value, Value]:
    bias, peepholes = _bias_and_peepholes(g, bias, weight)
    return _lstm(g, x, matrix, bias, weight, peepholes, h, c)


@lowers("lstm_unit")
def lstm_unit(g: Context, x: Value, cell: Value, *, forget_bias: float = 0.0) -> tuple[Value, Value]:
    into, forget, out, candidate = g.Split(x, axis=1, num_outputs=4 if g.opset >= 18 else None, outputs=4)
    cell = g.Add(g.Mul(g.Sigmoid(g.Add(forget, forget_bias)), cell), g.Mul(g.Sigmoid(into), g.Tanh(candidate)))
    return cell, g.Mul(g.Sigmoid(out), g.Tanh(cell))


def _gru_weights(g: Context, weight: Value) -> tuple[int, Value, Value]:
    """Whatever its shape says, it holds one matrix for the update and reset gates, and then one for the candidate."""
    size, flat = g.fixed(g.shape(weight, 0), "size")[0], g.Reshape(weight, [-1])
    gates, candidate = g.Split(flat, split=[2 * size * size, size * size], axis=0, outputs=2)
    return size, g.Reshape(gates, [size, 2 * size]), g.Reshape(candidate, [size, size])


def _gru_step(g: Context, x: Value, h: Value, weight: Value, gate: str, squash: str) -> Value:
    size, for_gates, for_candidate = _gru_weights(g, weight)
    gates, candidate = g.Split(x, split=[2 * size, size], axis=1, outputs=2)
    gates = activated(g, g.Add(gates, g.MatMul(h, for_gates)), gate)
    update, reset = g.Split(gates, split=[size, size], axis=1, outputs=2)
    candidate = activated(g, g.Add(candidate, g.MatMul(g.Mul(reset, h), for_candidate)), squash)
    kept = update if g.op.attrs.get("origin_mode") else g.Sub(1, update)
    return g.Add(g.Mul(kept, h), g.Mul(g.Sub(1, kept), candidate))


def _gru(
    g: Context, x: Value, matrix: Value, bias: Value | None, weight: Value, h: Value | None, is_reverse: bool
) -> Value:
    """In ONNX the update gate says what to keep, and by default in Paddle what to replace: a sigmoid's opposite."""
    op, (size, *parts) = g.op, _gru_weights(g, weight)
    gate, squash = op.attrs.get("gate_activation", "sigmoid"), op.attrs.get("activation", "tanh")
    flat = g.const(np.zeros(3 * size), x) if bias is None else g.Reshape(bias, [-1])

    def by_onnx(steps: Value) -> Value:
        signs = np.repeat([1 if op.attrs.get("origin_mode") else -1, 1, 1], size)
        w, r = (g.Transpose(g.Mul(each, signs)) for each in (matrix, g.Concat(*parts, axis=1)))
        b = g.Concat(g.Mul(flat, signs), g.const(np.zeros(3 * size), x), axis=0)
        y = g.GRU(steps, *_layered(g, w, r, b, None, h), hidden_size=size, **_activations(gate, squash))
        return g.Squeeze(y, axes=[1])

    def by_loop(steps: Value) -> Value:
        projected = g.Add(g.MatMul(steps, matrix), flat)

        def step(g: Context, index: Value, h: Value) -> list[Value | None]:
            g.op = op
            h = _gru_step(g, g.Gather(projected, index, axis=0), h, weight, gate, squash)
            return [None, h, h]

        return counted_loop(g, length(g, steps, 0), None, [_start(g, h, steps, size)], step)[1]

    return _run(g, x, is_reverse, by_onnx if gate == "sigmoid" or op.attrs.get("origin_mode") else by_loop)


@lowers("gru")
@in_float32
def gru(
    g: Context, x: Value, h: Value | None, weight: Value, bias: Value | None, *, is_reverse: bool = False
) -> tuple[Value | None, ...]:
    return None, None, None, _gru(g, *_projection(g, x, bias), weight, h, is_reverse)


@lowers("fusion_gru")
@in_float32
def fusion_gru(
    g: Context, x: Value, h: Value | None, matrix: Value, weight: Value, bias: Value | None, *, is_reverse: bool = False
) -> tuple[Value | None, ...]:
    return None, None, None, None, _gru(g, x, matrix, bias, weight, h, is_reverse)


@lowers("multi_gru")
def multi_gru(g: Context, x: Value, matrices: list[Value], weights: list[Value], biases: list[Value] | None) -> Value:
    """Layers of both directions: each list has a forward and then a backward entry for each layer."""
    layers = [(matrices[index], biases[index] if biases else None, weight) for index, weight in enumerate(weights)]
    for forward, backward in zip(layers[::2], layers[1::2], strict=True):
        x = g.Concat(_gru(g, x, *forward, None, False), _gru(g, x, *backward, None, True), axis=1)
    return x


@lowers("gru_unit")
def gru_unit(
    g: Context, x: Value, h: Value, weight: Value, bias: Value | None, *, activation: int = 2, gate_activation: int = 1
) -> tuple[None, None, Value]:
    x = x if bias is None else g.Add(x, bias)
    return None, None, _gru_step(g, x, h, weight, _NUMBERED[gate_activation], _NUMBERED[activation])
