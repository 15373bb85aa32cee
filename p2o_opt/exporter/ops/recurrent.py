"""Recurrent layers, and Viterbi decoding."""

from typing import Any

import numpy as np
from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.counted_loop import counted_loop
from p2o_opt.exporter.ops.sampling import leave_out_dropout
from p2o_opt.exporter.ops.spatial import in_float32, length, positions
from p2o_opt.exporter.registry import legacy, lowers

legacy("rnn", "Input PreState* WeightList* SequenceLength", "Out - State*")
legacy("viterbi_decode", "Input Transition Length", "Scores Path")

_GATES = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}  # Paddle's gates in ONNX's order


@lowers("rnn", "rnn_")
@in_float32
def rnn(
    g: Context,
    x: Value,
    states: list[Value],
    weights: list[Value],
    lengths: Value | None,
    *,
    hidden_size: int,
    mode: str,
    num_layers: int = 1,
    is_bidirec: bool = False,
    dropout_prob: float = 0.0,
    is_test: bool = False,
) -> tuple[Value, None, list[Value]]:
    """`weights` holds two matrices for each layer and direction, and after them all, two biases for each."""
    leave_out_dropout(g, dropout_prob if num_layers > 1 else 0, is_test)
    directions = 2 if is_bidirec else 1
    rows = (np.array(_GATES.get(mode, [0]))[:, None] * hidden_size + np.arange(hidden_size)).ravel()
    cells: dict[str, dict[str, Any]] = {
        "LSTM": {},
        "GRU": {"linear_before_reset": 1},
        "RNN_TANH": {"activations": ["Tanh"] * directions},
        "RNN_RELU": {"activations": ["Relu"] * directions},
    }

    def stacked(first: int) -> Value:
        chosen = weights[first : first + 2 * directions : 2]
        return g.Concat(*(g.Unsqueeze(g.Gather(weight, rows, axis=0), axes=[0]) for weight in chosen), axis=0)

    ends = []
    for layer in range(num_layers):
        matrix, bias = 2 * directions * layer, 2 * directions * (num_layers + layer)
        span = [layer * directions], [(layer + 1) * directions], [0]
        y, *last = g.emit(
            mode.partition("_")[0],
            x,
            stacked(matrix),
            stacked(matrix + 1),
            g.Concat(stacked(bias), stacked(bias + 1), axis=1) if bias < len(weights) else None,
            None if lengths is None else g.cast(lengths, "int32"),
            *(state if num_layers == 1 else g.Slice(state, *span) for state in states),
            hidden_size=hidden_size,
            direction="bidirectional" if is_bidirec else "forward",
            outputs=1 + len(states),
            **cells[mode],
        )
        ends.append(last)
        if is_bidirec:
            x = g.Reshape(g.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, 2 * hidden_size])
        else:
            x = g.Squeeze(y, axes=[1])
    finals = [g.Concat(*parts, axis=0) for parts in zip(*ends, strict=True)]
    if lengths is not None:  # an empty sequence keeps its state, where ONNX would clear it
        ran = g.Reshape(g.cast(lengths, "bool"), [-1, 1])
        finals = [g.Where(ran, final, state) for final, state in zip(finals, states, strict=True)]
    return x, None, finals


@lowers("viterbi_decode")
def viterbi_decode(
    g: Context, emissions: Value, transitions: Value, lengths: Value, *, include_bos_eos_tag: bool = True
) -> tuple[Value, Value]:
    """Past its length a sequence keeps its scores, and each tag points back at itself."""
    lengths = g.Reshape(g.cast(lengths, "int64"), [-1, 1])
    steps = g.ReduceMax(lengths, keepdims=0)
    emissions = g.Transpose(emissions, perm=[1, 0, 2])
    emissions = g.Concat(emissions, g.Slice(emissions, [0], [1], [0]), axis=0)  # the last step reads one ahead
    time = g.Reshape(positions(g, length(g, emissions, 0)), [-1, 1, 1])
    running, tags = g.Less(time, lengths), positions(g, length(g, emissions, 2))
    if include_bos_eos_tag:  # the last row of the transitions starts a sequence, and the one before it stops it
        start, stop = (g.Gather(transitions, g.Sub(length(g, transitions, 0), back), axis=0) for back in (1, 2))
        emissions = g.Add(emissions, g.Mul(g.cast(g.Equal(time, 0), emissions), start))
        emissions = g.Add(emissions, g.Mul(g.cast(g.Equal(g.Add(time, 1), lengths), emissions), stop))
    into = g.Transpose(transitions)

    def forward(g: Context, step: Value, scores: Value) -> list[Value | None]:
        step = g.Add(step, 1)
        paths, runs = g.Add(g.Unsqueeze(scores, axes=[1]), into), g.Gather(running, step, axis=0)
        best = g.Add(g.ReduceMax(paths, axes=[2], keepdims=0), g.Gather(emissions, step, axis=0))
        return [None, g.Where(runs, best, scores), g.Where(runs, g.ArgMax(paths, axis=2, keepdims=0), tags)]

    scores, pointers = counted_loop(g, steps, None, [g.Gather(emissions, 0, axis=0)], forward)
    firsts = g.Mul(positions(g, length(g, scores, 0)), length(g, scores, 1))
    backwards = g.Sub(g.Sub(steps, 1), positions(g, steps))
    pointers = g.Gather(g.Flatten(pointers, axis=1), backwards, axis=0)

    def backward(g: Context, step: Value, tag: Value) -> list[Value | None]:
        before = g.Gather(g.Gather(pointers, step, axis=0), g.Add(firsts, tag), axis=0)
        return [None, before, before]

    _, path = counted_loop(g, steps, None, [g.ArgMax(scores, axis=1, keepdims=0)], backward)
    path = g.Transpose(g.Gather(path, backwards, axis=0), perm=[1, 0])
    return g.ReduceMax(scores, axes=[1], keepdims=0), g.Mul(path, g.cast(g.Less(positions(g, steps), lengths), path))
