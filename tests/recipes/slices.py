"""Reading and writing with `x[...]`."""

import numpy as np
import paddle

from tests.recipes.record import PIR, bools, case, floats, ints, raw

X = [floats(3, 4, 5), floats(2, 4, 3)]
AT = [np.array(1), np.array(-1)]


def put(x, index, value):
    return paddle.static.setitem(x.clone(), index, value)


@case(x=X, i=AT)
def basic_reads(x, i):
    return [
        *(x[index] for index in (np.s_[-1], np.s_[0, 1, 2], np.s_[:, -2, 1:], np.s_[None, ..., -9:9, None])),
        *(x[index] for index in (np.s_[::-1, 1, ::2], np.s_[..., 3:0:-2], np.s_[:, -2::-1], np.s_[:, 3:-9:-1])),
        x[i],
        x[:, i:, i],
        x[:, :i],
        x[:, i::-1],
        paddle.slice(x, [-1, 0], paddle.stack([i, i * 0]), paddle.stack([i + 9, i * 0 + 1])),
        paddle.strided_slice(x, [1], [3], [-1 if not PIR else 0], [-2]),
        paddle.crop(x, [1, -1, 2], [1, 1, 0]),
        paddle.crop(x, paddle.shape(x).astype("int32") - 1, [1, 0, 1]),
        *([x[:, 3:1], x[:, 3:-1:-1], x[:, -9::-1]] if PIR else []),
    ]


@case(x=X, i=AT, row=floats(4), n=ints(2, 3))
def basic_writes(x, i, row, n):
    return [
        put(x, np.s_[-1], 2.5),
        put(x, np.s_[:, 1:3, -2:], float("-inf")),
        put(x, np.s_[..., 1:-1], 7),
        put(x, np.s_[::-1, 1::2], x[:, :2] * 2),
        put(x, np.s_[:, ::-1, 0], row),
        put(x, np.s_[0, :, 1], row.reshape([1, 1, 4])),
        put(x, np.s_[:, None, :, 1], row),
        put(x, np.s_[0, :, None, :2], row.reshape([4, 1, 1])),
        put(x, np.s_[:, :2, :2], np.array([[1, 2], [3, 4]], "float32")),
        put(x, np.s_[0, 1, 2], row[0]),
        put(x, np.s_[...], 3),
        put(x, np.s_[:, i + 1], x[:, 0] + 1),
        put(x, np.s_[i * i, :, i:], 9),
        put(x, np.s_[:, :i], -1),
        put(n, np.s_[:, 0], 2**40),
        put(n > 0, np.s_[1], True),
    ]


@case(
    x=[floats(3, 4, 2), floats(4, 4, 2)], a=np.array([2, 0]), b=np.array([[1], [-1 if PIR else 3]]), m=bools(4, seed=2)
)
def advanced_reads(x, a, b, m):
    indices = (a, [0, 2], np.s_[:, a], np.s_[a, b], np.s_[a, :, 1], np.s_[:, m], np.s_[1:, a, None], x > 0)
    return [*(x[index] for index in indices), x[x[:, :, 0] > 0], x[a, :, a // 2], x[True]]


@case(
    x=[floats(3, 4, 2), floats(4, 4, 2)], a=np.array([2, 0]), b=np.array([[1], [-1 if PIR else 3]]), m=bools(4, seed=2)
)
def advanced_writes(x, a, b, m):
    pair = x[0, 0] * 3
    return [
        put(x, a, 1.5),
        put(x, np.s_[:, a], pair),
        put(x, np.s_[a, b], pair),
        put(x, np.s_[a, :, 1], 4),
        put(x, np.s_[1:, a], 0),
        put(x, np.s_[:, m], 2),
        put(x, x > 0, 0),
        put(x, x[:, :, 0] > 0, pair),
        paddle.index_put(x, (x > 0,), x[x > 0] * 2),
        paddle.index_put(x, (a * 0, b), pair, accumulate=True),
    ]


@case(x=X, only="legacy")
def fluid_slices(x):
    return [
        raw("slice", {"Input": x}, axes=[1, 2], starts=[1, -2], ends=[10000000, -1]),
        raw("slice", {"Input": x}, axes=[1], starts=[-9], ends=[1], decrease_axis=[1]),
        raw("crop_tensor", {"X": x}, shape=[1, 2, 2], offsets=[1, 1, 0]),
    ]


@case(x=X, only="legacy3")
def meanings_that_changed(x):
    edges = paddle.nn.functional.hardshrink(x.clip(-1, 1), 1.0)
    return [x[::-1], x[:, 3:-1:-1], x[:, 3:-9:-1], x[:, -9::-1], paddle.trace(x, 1, 2, 1), edges]
