"""Reshaping, joining, repeating, rearranging and padding."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.recipes.record import PIR, bools, case, floats, ints, raw

WITH_SHAPE = {"Out": "float32", "XShape": "float32"}


@case(x=[floats(2, 3, 1, 4), floats(3, 3, 1, 2)], s=floats(), n=ints(1, low=3, high=4, dtype="int32"))
def reshapes(x, s, n):
    return [
        x.reshape([0, -1]),
        x.reshape([n, -1]),
        x.reshape(paddle.shape(x).flip(0)),
        s.reshape([1, 1]).reshape([]),
        *(x.flatten(start, stop) for start, stop in ((0, -1), (1, -1), (0, 1), (1, 2), (-2, -1), (2, 2))),
        s.flatten(),
        x.squeeze([-2, 1]),
        x[:1].squeeze(0),
        s.unsqueeze([0, -1]).squeeze(),
        s.squeeze(0),
        x.unsqueeze([0, -1]),
        x.unsqueeze([2, 1]),
        x.transpose([3, 0, 2, 1]),
        paddle.numel(x),
        paddle.shape(s),
        paddle.is_empty(x),
    ]


@case(x=[floats(0, 3, 2), floats(2, 3, 2)], only="pir")
def empty_tensors(x):
    return [
        x.reshape([-1, 6]),
        x.flatten(1),
        x.flatten(0, 1),
        x.transpose([1, 0, 2]).flatten(1),
        x.transpose([1, 0, 2]).flatten(0, 1),
        x.transpose([1, 2, 0]).flatten(0, 1),
        x.unsqueeze(1).tile([1, 2, 1, 1]),
        paddle.concat([x, x], 1),
        paddle.stack([x, x], -1),
        *paddle.split(x, [1, -1], 1),
        x.flip([0]),
        x.roll(1, 0),
        x.repeat_interleave(2, 1),
        x.repeat_interleave(2, 0),
    ]


@case(x=[floats(2, 6, 2), floats(4, 6, 2)], b=bools(2, 2), n=[np.array([2], "int32"), np.array([5], "int32")])
def joins(x, b, n):
    return [
        paddle.concat([x, x[:, :2]], paddle.full([1], -2, "int64")),
        paddle.concat([b, b], -1),
        paddle.stack([x, x + 1], -2),
        paddle.stack([x]),
        *paddle.split(x, [1, -1, 2], -2),
        *paddle.split(x, [n, -1], 1),
        *paddle.split(x, 2),
        *paddle.split(x, 1, 1),
        *paddle.unbind(x, -1),
        *paddle.unstack(x, 2),
    ]


@case(x=[floats(2, 1, 3), floats(1, 1, 3)], v=ints(3), s=floats(), n=[ints(1, low=k, high=k + 1) for k in (2, 3)])
def repeats(x, v, s, n):
    n, counts = n.astype("int32"), paddle.assign(np.array([2, 0, 1]))
    return [
        x.tile([2]),
        x.tile([2, 1, n, 1]),
        s.tile([2]),
        (v > 0).tile([2, 2]),
        x.expand([2, -1, n, -1]),
        x.expand(paddle.concat([n * 0 - 1, n, n * 0 + 3])),
        s.expand([2, 2]),
        paddle.expand_as(s, v),
        *paddle.broadcast_tensors([x, v.astype("float32").reshape([3, 1])]),
        *paddle.meshgrid(v, v[:2], paddle.arange(n, dtype="int64")),
        x.repeat_interleave(2),
        x.repeat_interleave(3, 0),
        x.repeat_interleave(counts, 2),
    ]


@case(x=[floats(2, 3, 4), floats(1, 4, 2)], m=ints(3, 4), v=floats(3), k=[np.array([-5]), np.array([2])])
def rearranges(x, m, v, k):
    return [
        x.flip([0, -1]),
        (m > 0).flip(1),
        x.roll(3),
        x.roll([1, -7], [1, -1]),
        m.roll([4, 1], [1, 0]),
        m.roll(k, 1),
        *(part(y, diagonal) for part in (paddle.tril, paddle.triu) for y, diagonal in ((x, 0), (m, -1), (m > 0, 2))),
        *(paddle.diagonal(x, offset, 2, 1) for offset in (-1, 0, 1)),
        paddle.diagonal(x, 0, 0, -1),
        paddle.trace(x, 1, 1, 2),
        paddle.trace(x, 1, -1, 1),
        paddle.diag(m, -1),
        paddle.diag(m, 2),
        paddle.diag(v, -2, padding_value=7),
        paddle.diag(v, 1),
        paddle.diag_embed(x[:, 0], 1, 2, 0),
    ]


@case(x=[floats(1, 2, 3, 4), floats(2, 2, 4, 3)], i=ints(1, 1, 2, 3), p=np.array([1, 0, 2, 1], "int32"))
def pads(x, i, p):
    return [
        *(
            F.pad(x, [2, 1, 0, 1], mode, value=1.5, data_format=layout)
            for mode in ("constant", "reflect", "replicate", "circular")
            for layout in ("NCHW", "NHWC")
        ),
        F.pad(x, [0, 1, 1, 0, 0, 0, 2, 1], value=float("-inf")),
        F.pad(i, [1, 1, 0, 1], value=3.0),
        F.pad(i, [1, 1, 0, 1], "replicate"),
        F.pad(x, p, "reflect"),
        F.pad(x, p, "circular"),
        F.pad(x[0], [5, 1], "circular", data_format="NCL"),
        *([F.pad(x, [-1, 1, 0, -1])] if PIR else []),
    ]


@case(x=[floats(2, 7), floats(3, 5)], tall=floats(7, 2), y=floats(2))
def windows(x, tall, y):
    fill = [(0, False), (1, False), (-1, False), (0, True), (-1, True)]
    shared = [paddle.signal.frame(x, 3, 2), paddle.signal.frame(tall, 2, 3, axis=0)]
    if not PIR:
        return [
            *shared,
            *(raw("fill_diagonal", {"X": tall}, value=5.0, offset=offset, wrap=wrap) for offset, wrap in fill),
            raw("fill_diagonal_tensor", {"X": tall, "Y": y}, offset=-2, dim1=0, dim2=1),
            raw("partial_concat", {"X": [tall, tall * 2]}, start_index=-1, length=1),
            raw("partial_sum", {"X": [tall, tall * 2]}, start_index=1, length=-1),
        ]
    return [
        *shared,
        *(paddle._C_ops.fill_diagonal(tall, 5.0, offset, wrap) for offset, wrap in fill),
        paddle._C_ops.fill_diagonal_tensor(tall, y, -2, 0, 1),
    ]


@case(x=[floats(2, 1, 3, 4), floats(1, 1, 3, 4)], only="legacy")
def fluid_shapes(x):
    return [
        raw("flatten2", {"X": x}, WITH_SHAPE, axis=2)[0],
        raw("flatten2", {"X": x}, WITH_SHAPE, axis=0)[0],
        raw("reshape2", {"X": x}, WITH_SHAPE, shape=[0, 0, -1])[0],
        raw("expand", {"X": x}, expand_times=[1, 2, 1, 2]),
        raw("reverse", {"X": x}, axis=[-1, 2]),
    ]


@case(x=[floats(3, 2, 1), floats(3, 2, 4)])
def nothing_left(x):
    return [paddle.diagonal(x, 2, 0, 2), x[:1].repeat_interleave(paddle.assign(np.array([0])), 0)]
