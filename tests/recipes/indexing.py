"""Gathering, scattering and ordering."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.recipes.record import PIR, bools, case, floats, ints, raw, weight

X = [floats(3, 4, 2), floats(5, 4, 2)]


@case(x=X, i=np.array([2, 0, 2], "int32"), k=np.array(1), along=ints(3, 2, 2, low=0, high=4))
def gathers(x, i, k, along):
    return [
        paddle.gather(x, i),
        paddle.gather(x, k, 1),
        paddle.gather(x, i.unsqueeze(1), paddle.full([1], 1, "int32")),
        paddle.gather_nd(x, i[:2]),
        paddle.gather_nd(x, along % 3),
        paddle.index_select(x, i, -2),
        paddle.index_sample(x[:3, :, 0], along[:, 0]),
        paddle.take_along_axis(x[:3].reshape([3, 4, 2]), along, 1),
        paddle.take_along_axis(along * 2, along[:, :1, :1] % 2, -2),
        paddle.take(x, along),
        paddle.multiplex([along[:, 0], along[:, 1], along[:, 0] + 1], i.unsqueeze(1)),
        paddle.masked_select(x, x > 0),
        paddle.masked_select(x, x[0] > 0 if PIR else x < 0),
        paddle.masked_select(x, x > 9),
        paddle.masked_fill(x, x[0] > 0, 3.0),
        paddle.nonzero(along),
        *paddle.nonzero(x[0] > 0, as_tuple=True),
    ]


@case(ids=[ints(2, 3, low=0, high=4), ints(1, 3, low=0, high=4)], table=floats(4, 2))
def lookups(ids, table):
    return [
        F.embedding(ids, table, padding_idx=-2),
        F.embedding(ids, weight(floats(4, 2, seed=1)), padding_idx=0),
        F.one_hot(ids.astype("int32"), 5),
        F.one_hot(ids, ids.max().astype("int32") + 1),
        F.one_hot(ids[0, 0], 4),
        F.sequence_mask(ids),
        F.sequence_mask(ids[0], 5, "float32"),
    ]


@case(ids=ints(3, 1, low=0, high=4), x=floats(2, 4), only="legacy")
def fluid_lookups(ids, x):
    return [
        raw("lookup_table", {"Ids": ids, "W": weight(floats(4, 2))}, padding_idx=1),
        *raw("top_k", {"X": x}, {"Out": "float32", "Indices": "int64"}, k=2),
    ]


@case(x=X, i=np.array([2, 0, 2], "int32"), u=floats(3, 4, 2, seed=1), n=ints(3, 4))
def scatters(x, i, u, n):
    pairs = paddle.stack([i, i], 1)
    return [
        paddle.scatter(x, i[:2], u[:2]),
        paddle.scatter(x, i, u, overwrite=False),
        paddle.scatter(x, i[0], u[0]),
        paddle.scatter_nd_add(x, pairs, u[:, 0]),
        paddle.scatter_nd_add(n, pairs, n[:, 0]),
        paddle.scatter_nd(i.unsqueeze(1), u, [4, 4, 2]),
        paddle.index_add(u, i, 1, u[:, :3]),
        paddle.index_fill(x, i, 1, 5.0),
    ]


@case(x=floats(3, 4), index=np.array([[0, 0, 3], [1, 2, 1], [3, 3, 3]]), values=floats(3, 3))
def puts(x, index, values):
    kinds = [(kind, own) for kind in ("add", "mul", "mean", "amin", "amax") for own in (True, False)]
    return [
        paddle.put_along_axis(x, index[:, :1], values[0, :1], -1),
        paddle.put_along_axis(x, index[:2, 1:], values, 1, broadcast=False),
        paddle.put_along_axis((x * 5).astype("int64"), index, index - 9, 1, "mean"),
        *(paddle.put_along_axis(x, index, values, 1, kind, own) for kind, own in kinds),
    ]


@case(x=[floats(2, 5), floats(3, 4)], k=[np.array([1], "int32"), np.array([3], "int32")], s=floats())
def ranks(x, k, s):
    return [
        *paddle.topk(x, k),
        *paddle.topk(x, 2, 0, largest=False),
        *paddle.topk(s, 1),
        paddle.argsort(x, 0),
        paddle.sort(x, descending=True),
        *paddle.kthvalue(x, 2),
        *paddle.kthvalue(x, 1, 0, keepdim=True),
    ]


@case(n=ints(4, 3, low=0, high=3), edges=np.array([[0, 1, 1, 2]] * 4), b=bools(5))
def ties(n, edges, b):
    rows = paddle.concat([n, n[:2]]).astype("float32")
    return [
        *paddle.topk(n, 2),
        paddle.argsort(n.astype("int32")),
        paddle.argsort(n, descending=True),
        paddle.argsort(b.astype("float32")),
        *paddle.unique(n, True, True, True),
        *paddle.unique(n.astype("int32"), return_counts=True, dtype="int32"),
        *paddle.unique(rows, True, True, True, axis=0),
        *paddle.unique_consecutive(n, True, True),
        *paddle.mode(n),
        *paddle.mode(rows, 0, keepdim=True),
        paddle.searchsorted(edges, n),
        paddle.searchsorted(edges[0], n, out_int32=True, right=True),
        paddle.bincount(n.flatten(), minlength=5),
        paddle.bincount(n.flatten(), rows[:4].flatten()),
    ]


@case(x=[floats(2, 4, 3), np.where(floats(3, 5, 3) > 1.8, np.nan, floats(3, 5, 3))], n=ints(2, 4), only="pir")
def medians(x, n):
    return [paddle.median(x, 1, True), paddle.median(x[:, 0]), *paddle.median(x, -1, mode="min"), paddle.median(n, 1)]


@case(ids=[ints(4, 2, 3), ints(1, 1, 3)], parents=[ints(4, 2, 3, low=0, high=3), ints(1, 1, 3, low=0, high=3)])
def beams(ids, parents):
    return F.gather_tree(ids, parents)


@case(n=ints(2, 3, 6, low=0, high=2), s=floats())
def odd_orders(n, s):
    return [*paddle.unique(n, True, True, True, axis=2), *paddle.mode(s)]


@case(
    x=[floats(0, 2), floats(2, 2)], i=[np.zeros((0, 1), "int64"), np.array([[1], [1]])], none=floats(2, 0), only="pir"
)
def no_rows(x, i, none):
    return [paddle.scatter_nd_add(x, i, x), paddle.sort(none), paddle.argsort(none)]
