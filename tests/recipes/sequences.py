"""Recurrent layers and Viterbi decoding."""

import numpy as np
import paddle

from tests.recipes.record import case, floats


@case(x=[floats(3, 4, 2), floats(2, 5, 2)], lengths=[np.int32([4, 1, 2]), np.int32([0, 3])])
def recurrent(x, lengths):
    state = paddle.stack([x[:, 0], x[:, 1], x[:, 2], x[:, 3]])
    y, (hidden, cell) = paddle.nn.LSTM(2, 2, 2, "bidirect")(x, (state, -state), lengths)
    return [
        y,
        hidden,
        cell,
        *paddle.nn.GRU(2, 3, 2, "bidirect")(x, sequence_length=lengths),
        *paddle.nn.GRU(2, 3, time_major=True)(x),
        *paddle.nn.SimpleRNN(2, 2, 2)(x, state[:2], lengths),
        *paddle.nn.SimpleRNN(2, 3, direction="bidirect", activation="relu")(x),
    ]


@case(
    emissions=[floats(4, 6, 5), floats(2, 3, 5), floats(1, 4, 5)],
    lengths=[np.int64([5, 1, 3, 0]), np.int64([1, 1]), np.int64([4])],
    transitions=floats(5, 5),
)
def viterbi(emissions, lengths, transitions):
    return [y for tagged in (False, True) for y in paddle.text.viterbi_decode(emissions, transitions, lengths, tagged)]
