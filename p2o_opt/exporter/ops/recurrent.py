"""Recurrent layers on padded batches."""

from typing import Any

import numpy as np
from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.sampling import leave_out_dropout
from p2o_opt.exporter.ops.spatial import in_float32
from p2o_opt.exporter.registry import legacy, lowers

legacy("rnn", "Input PreState* WeightList* SequenceLength", "Out - State*")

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
