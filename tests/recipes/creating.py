"""Constants, fills, ranges and random numbers."""

import numpy as np
import paddle
from paddle.nn import functional

from tests.recipes.record import PIR, case, floats, ints, raw


@case(x=[floats(2, 3), floats(4, 3)], value=np.float32([2.5]), size=[np.int32([2]), np.int32([0])])
def fills(x, value, size):
    kinds = ["bool", "uint8", "int16", "int32", "int64", "float16", "float64"]
    return [
        *(paddle.full([2], 3, kind) for kind in kinds),
        *(paddle.full_like(x, 1, kind) for kind in kinds[3:]),
        paddle.full([], -1.5),
        paddle.full([9, 9], -np.inf),
        paddle.full([2], 2**40 + 1, "int64"),
        paddle.full([size, 3], 7, "int32"),
        paddle.full(paddle.shape(x), value),
        paddle.full([2], value, "int64"),
        paddle.zeros_like(x),
        paddle.ones_like(x > 0),
        paddle.shape(paddle.empty_like(x)),
        paddle.shape(paddle.empty([size, 2])),
        *(paddle.assign(array) for array in (ints(2, 2), ints(3, dtype="int32"), floats(2, 1), ints(3) > 0)),
        paddle.assign(np.array([2**60 + 1])),
        *([paddle.full_like(x, value[0])] if PIR else [paddle.full([1], np.nan)]),
    ]


@case(x=[floats(2, 3), floats(4, 3)], only="legacy")
def older_fills(x):
    return [
        raw("fill_constant", {}, shape=[2], dtype=5, value=1.5),
        raw("fill_constant", {}, shape=[2], dtype=5, value=0.0, str_value="-1e-3"),
        raw("fill_constant_batch_size_like", {"Input": x}, shape=[2, -1], dtype=5, value=4.0, output_dim_idx=1),
        raw("fill_zeros_like", {"X": x}),
        raw("fill_any_like", {"X": x}, value=2.0),
    ]


@case(
    end=[np.float32([1.0]), np.float32([0.3]), np.float32([0.6])],
    step=[np.float32([0.01]), np.float32([0.1]), np.float32([0.2])],
    count=[np.int32([5]), np.int32([1]), np.int32([8])],
)
def ranges(end, step, count):
    return [
        paddle.arange(0, end, step, "float32"),
        paddle.arange(end, 0, -step, "float32"),
        paddle.arange(0, 1, 0.04, "float32"),
        paddle.arange(0, 1, 0.1, "float64"),
        paddle.arange(0.5, 4, 1, "float32"),
        paddle.arange(7, -3, -4, "int32"),
        paddle.arange(1, count, 3, "int64"),
        paddle.linspace(-1, 1, 7),
        paddle.linspace(end, step, count),
        paddle.linspace(-7, 10, count, "int32"),
        paddle.logspace(0, 3, 4, 2.0),
        paddle.eye(3),
        paddle.eye(2, 4, "int32"),
        paddle.eye(count),
        paddle.eye(3, count, "float64"),
    ]


@case(x=floats(3, 4))
def dropouts(x):
    modes = ["upscale_in_train", "downscale_in_infer"]
    return [functional.dropout(x + 1, rate, training=False, mode=mode) for mode in modes for rate in (0.3, 1.0)]


@case(x=[floats(2, 4, low=0, high=1), floats(3, 4, low=0, high=1)], rules={"compare": "shape"})
def random_numbers(x):
    return [
        paddle.uniform(paddle.shape(x), min=2, max=3),
        paddle.uniform([3], "float64"),
        paddle.normal(1.0, 2.0, paddle.shape(x)),
        paddle.randn([]),
        paddle.randint(-2, 3, [5], "int32"),
        paddle.randperm(6),
        paddle.bernoulli(x),
        paddle.multinomial(x, 3),
        paddle.multinomial(x[0], 7, replacement=True),
        functional.gumbel_softmax(x, hard=True),
    ]


@case(end=[np.float32(3), np.float32(0.7)], n=[np.array(6), np.array(1)], only="pir")
def closed_ranges(end, n):
    return [paddle.range(0, end, step) for step in (1, 0.1)] + [paddle.range(n, 0, -2, dtype="int64")]


@case(x=floats(2))
def triangle_indices(x):
    return [x + 1, paddle.tril_indices(3, 4, -1), paddle.triu_indices(3, 2, -1, "int32")]


@case(x=floats(2, 3), only="legacy")
def fill_in_place(x):
    return raw("fill_any", {"X": x}, value=2.5)
