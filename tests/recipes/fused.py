"""Programs as Paddle Inference saves them after its CPU passes."""

import paddle
import paddle.nn.functional as F

from tests.recipes.record import PIR, case, floats, raw, weight

_ACTIVATIONS = [
    *(F.relu, F.relu6, F.hardswish, F.hardsigmoid, F.sigmoid, F.swish, F.mish, F.gelu, paddle.tanh, paddle.abs),
    lambda x: F.gelu(x, approximate=True),
    *([] if PIR else [lambda x: F.leaky_relu(x, 0.3)]),  # on which the passes of Paddle 3.3 crash
    lambda x: paddle.clip(x, -0.5, 1.5),
]


def _conv(x, seed, groups=1):
    return F.conv2d(x, weight(floats(4, 4 // groups, 3, 3, seed=seed) / 3), padding=1, groups=groups)


def _normed(x, seed):
    moments = weight(floats(4, seed=seed)), weight(floats(4, low=0.5, seed=seed))
    return F.batch_norm(x, *moments, weight(floats(4, seed=seed + 50)), weight(floats(4, seed=seed + 99)))


def _linear(x, columns, seed):
    return F.linear(x, weight(floats(x.shape[-1], columns, seed=seed) / 2), weight(floats(columns, seed=seed)))


@case(x=[floats(1, 4, 5, 5), floats(2, 4, 5, 5)], optimized="onednn")
def convolutions(x):
    biased = F.conv2d(x, weight(floats(4, 4, 1, 1)), weight(floats(4)))
    wider = F.conv2d_transpose(x, weight(floats(4, 4, 2, 2)), weight(floats(4, seed=1)), stride=2)
    return [
        *(activation(_normed(_conv(x, seed), seed)) for seed, activation in enumerate(_ACTIVATIONS)),
        F.relu(_normed(_conv(x, 20), 20) + F.relu(_normed(_conv(x, 21, groups=4), 21))),
        F.relu(paddle.concat([_conv(x, 22), _conv(x, 23)], 1)),
        F.relu(_normed(paddle.sin(x), 24)),
        F.relu(_normed(F.conv2d_transpose(x, weight(floats(4, 4, 2, 2, seed=2)), stride=2), 25)),
        F.conv3d(x.unsqueeze(2), weight(floats(2, 4, 1, 2, 2)), weight(floats(2))),
        F.hardswish(biased),
        F.relu(wider),
        x.reshape([-1, 2, 2, 5, 5]).transpose([0, 2, 1, 3, 4]).reshape([-1, 4, 5, 5]),
    ]


@case(x=[floats(1, 3, 4), floats(2, 3, 4)], y=[floats(1, 3, 4, low=0.5), floats(2, 3, 4, low=0.5)], optimized="onednn")
def elementwise(x, y):
    x = x * weight(floats(4))
    return [
        *(activation(x + y * (seed + 2)) for seed, activation in enumerate(_ACTIVATIONS)),
        *(F.relu(x - y), F.sigmoid(x * y), paddle.sqrt(y * y), (x / y) * 3.0, (paddle.sin(x) * y).unsqueeze([0, 2])),
        paddle.tanh(F.softplus(x, beta=2.0)),
        paddle.cos(x).transpose([0, 2, 1]).unsqueeze([1, 3]),
        paddle.exp(x).transpose([0, 2, 1]).reshape([0, 2, 6]),
        paddle.exp(y.unsqueeze(2)).squeeze(2).transpose([0, 2, 1]),
    ]


def _transformer(x, mask):
    def heads(seed):
        return _linear(x, 8, seed).reshape([0, 0, 2, 4]).transpose([0, 2, 1, 3])

    weights = F.softmax(paddle.matmul(heads(0) * 0.5, heads(1), transpose_y=True) + mask)
    mixed = paddle.matmul(weights, heads(2)).transpose([0, 2, 1, 3]).reshape([0, 0, 8])
    y = F.layer_norm(x + _linear(mixed, 8, 3), 8, weight(floats(8, seed=7)), weight(floats(8, seed=8)))
    packed = _linear(y, 24, 4).reshape([0, 3, 3, 2, 4]).transpose([2, 0, 3, 1, 4])
    query, key, value = packed[0], packed[1], packed[2]
    attended = paddle.matmul(F.softmax(paddle.matmul(query, key.transpose([0, 1, 3, 2])) * 0.3), value)
    return [_linear(F.gelu(_linear(y, 6, 5)), 8, 6) + y, attended.transpose([0, 2, 1, 3]).reshape([0, 3, 8])]


def _products(x, y):
    row = paddle.sin(x[:, 0])
    return [
        F.relu(_linear(F.relu(_linear(F.relu(_linear(row, 5, 10)), 4, 11)), 3, 12)),
        paddle.tanh(_linear(row, 6, 13)) * 2.0,
        _linear(x, 6, 14).reshape([0, 9, 2]),
        F.hardswish(paddle.matmul(x, y, transpose_y=True) * 0.7),
        F.relu(
            paddle.matmul(y, paddle.abs(x), transpose_x=True)
            + paddle.matmul(paddle.cos(x), paddle.sin(y), transpose_x=True)
        ),
    ]


_TOKENS = {"x": [floats(1, 3, 8), floats(2, 3, 8)], "mask": [floats(1, 2, 3, 3), floats(2, 2, 3, 3)]}


@case(**_TOKENS, optimized="onednn")
def transformer(x, mask):
    return _transformer(x, mask)


@case(x=_TOKENS["x"], optimized="onednn")
def products(x):
    return _products(x, paddle.exp(x))


@case(x=floats(3, 4), y=floats(4, 5), only="legacy")
def squared_mat_sub(x, y):
    results = dict.fromkeys(("SquaredX", "SquaredY", "SquaredXY", "Out"), "float32")
    return raw("fusion_squared_mat_sub", {"X": x, "Y": y}, results, scalar=0.5)[-1]
