"""Reductions, norms and running totals."""

import numpy as np
import paddle

from tests.recipes.record import PIR, bools, case, floats, ints, raw

REDUCTIONS = [paddle.sum, paddle.mean, paddle.max, paddle.min, paddle.prod, paddle.amax, paddle.logsumexp]
TWO_SIZES = [floats(2, 3, 4), floats(5, 3, 1)]


@case(x=TWO_SIZES, s=floats())
def reductions(x, s):
    forms = [(x, {}), (x, {"keepdim": True}), (x, {"axis": [-1, 0]}), (x, {"axis": -2, "keepdim": True}), (s, {})]
    return [function(v, **form) for function in REDUCTIONS for v, form in forms]


@case(n=ints(3, 4), b=bools(3, 4), x=floats(3, 4))
def reductions_of_other_types(n, b, x):
    values = [n, n.astype("int32"), x.astype("float64")]
    return [
        *(function(v, axis=1) for function in (paddle.sum, paddle.max, paddle.amin, paddle.prod) for v in values),
        paddle.sum(b, 0),
        paddle.sum(x * 3, 0, dtype="int32"),
        paddle.sum(n, dtype="float32"),
        *(function(b, axis) for function in (paddle.all, paddle.any) for axis in (None, 0, [-1])),
        paddle.any(n.astype("float32"), 0, keepdim=True),
        *([paddle.mean(n, 1), paddle.sum(n.astype("uint8"), 1), paddle.sum(n.astype("int16"))] if PIR else []),
    ]


@case(n=np.array([[2**53 + 1, 2, 0], [-(2**60) - 1, 1, 2**31]]))
def reductions_of_large_integers(n):
    return [paddle.max(n, 1), paddle.min(n, 0), paddle.cumsum(n, 1), n.argmax(1)]


@case(x=[floats(0, 3), floats(2, 3)], only="pir")
def reductions_of_nothing(x):
    functions = [paddle.sum, paddle.prod, paddle.cumsum, lambda v, axis: paddle.all(v > 0, axis)]
    functions += [lambda v, axis: paddle.any(v > 0, axis)]
    return [*(function(x, axis) for function in functions for axis in (0, 1)), x.sum(), x.max(1), x.argmax(1)]


@case(x=floats(2, 3, 4), axis=[np.array([1]), np.array([-1])], only="pir")
def axis_at_run_time(x, axis):
    return [paddle.sum(x, axis, keepdim=True), paddle.max(x, axis), paddle.cumsum(x, axis)]


@case(x=TWO_SIZES, ties=ints(4, 6, low=0, high=3), s=floats())
def extreme_indices(x, ties, s):
    forms = [(x, {}), (x, {"keepdim": True}), (x, {"axis": -2, "keepdim": True}), (s, {})]
    forms += [(ties, {"axis": 1, "dtype": "int32"}), (ties.astype("float64"), {"axis": 0})]
    return [function(v, **form) for function in (paddle.argmax, paddle.argmin) for v, form in forms]


@case(x=TWO_SIZES, y=floats(3, 1))
def norms(x, y):
    orders = [0, 1, 2, 3, 0.5, np.inf, -np.inf]
    return [
        *(paddle.linalg.norm(x, order, axis=-2) for order in orders),
        *(paddle.dist(x, y, order) for order in orders),
        paddle.linalg.norm(x, 3, keepdim=True),
        paddle.linalg.norm(x, "fro", axis=[0, 2], keepdim=True),
        paddle.linalg.norm(x),
        paddle.nn.functional.normalize(x, axis=1),
        paddle.nn.functional.cosine_similarity(x, x + y),
        paddle.nn.clip.clip_by_norm(x, 1.5),
        paddle.nn.clip.clip_by_norm(x, 100.0),
        paddle.var(x, axis=[0, -2]),
        paddle.std(x, unbiased=False),
        paddle.nansum(paddle.sqrt(x), axis=1),
    ]


@case(x=floats(2, 3, 4), only="pir")
def newer_reductions(x):
    ops = paddle._C_ops
    return [
        ops.mean_all(x),
        ops.squared_l2_norm(x),
        ops.l1_norm(x),
        ops.norm(x, -1, 1e-3, True)[0],
        ops.var(x, [1], True, True, 2.0),
        ops.std(x, [], False, False, 0.0),
        ops.nansum(paddle.sqrt(x), [0], paddle.float32, False),
    ]


@case(x=floats(2, 3, 4), only="legacy")
def older_reductions(x):
    return [
        raw("reduce_sum", {"X": x}),
        raw("reduce_max", {"X": x}, dim=[1], reduce_all=True),
        raw("reduce_mean", {"X": x}, dim=[], keep_dim=True),
        raw("mean", {"X": x}),
        raw("squared_l2_norm", {"X": x}),
        raw("norm", {"X": x}, {"Out": "float32", "Norm": "float32"}, axis=1, epsilon=1e-3)[0],
    ]


@case(x=[floats(5, 3), floats(1, 3), floats(8, 3)], n=ints(2, 7, low=-2, high=3), s=floats())
def running_totals(x, n, s):
    def directed(name, exclusive, reverse):
        if PIR:
            return getattr(paddle._C_ops, name)(x, 0, False, exclusive, reverse)
        return raw(name, {"X": x}, axis=0, exclusive=exclusive, reverse=reverse)

    return [
        *(directed("cumsum", *flags) for flags in [(False, False), (True, False), (False, True), (True, True)]),
        directed("logcumsumexp", False, True),
        paddle.logcumsumexp(x * 50, -1),
        paddle.cumsum(x),
        paddle.cumsum(n, -1),
        paddle.cumsum(n.astype("int32"), 0),
        paddle.cumsum(s),
        paddle.cumsum(s, 0),
        paddle.cumprod(x, 0),
        paddle.cumprod(n, -1),
        *paddle.cummax(x, 0),
        *paddle.cummin(n, -1, dtype="int32"),
        *([paddle._C_ops.cumprod(x, 0, True, True)] if PIR else []),
    ]


@case(x=np.float32([[-np.inf, -900, -901], [-np.inf, 900, 0]]))
def masked_logsumexp(x):
    return [paddle.logsumexp(x, 1), paddle.logsumexp(x[0].astype("float64"))]
