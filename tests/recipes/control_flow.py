"""Branches, loops and tensor arrays, from the static API and from Python functions that Paddle translates."""

from unittest import mock

import numpy as np
import paddle
from paddle.static.nn import cond, switch_case, while_loop
from paddle.tensor import array_length, array_read, array_write, create_array

from tests.recipes.record import PIR, case, floats, weight

X = [floats(2, 3), floats(1, 3), floats(3, 3)]
COUNTS = [np.array([3]), np.array([1]), np.array([0])]
TRIPS = [np.array([3]), np.array([1]), np.array([2])]


def zero():
    return paddle.zeros([1], "int64")


def translated(function, *inputs):
    """Trace a Python function as paddle.jit.save does."""
    base = paddle.base.dygraph.base
    guard = base.to_static_mode_guard if PIR else base._to_static_mode_guard_
    with guard(True), mock.patch.object(paddle.base.framework, "check_if_to_static_diff_with_dygraph"):
        return paddle.jit.dy2static.convert_to_static(function)(*inputs)


@case(x=X, n=COUNTS)
def branch_shapes(x, n):
    w = weight(floats(3, 3))
    return [
        *cond(n > 1, lambda: (x @ w, x), lambda: (x[:, :2], x * 2)),
        cond(n > 0, lambda: cond(n > 2, lambda: x + 1, lambda: paddle.concat([x, x])), lambda: w),
        cond(paddle.shape(w)[0] > 5, lambda: w * 2, lambda: w * 3),
        switch_case(n, {0: lambda: x, 1: lambda: x.exp(), 2: lambda: -x}, lambda: x.abs()),
    ]


@case(x=floats(2, 3), n=COUNTS)
def loop_shapes(x, n):
    """The declared shapes are those of the first iteration only."""

    def body(i, grown, kept, follower):
        return i + 1, paddle.concat([grown, x[:, : i[0] + 1]], 1), kept * 2, grown

    start = x[:, : n[0] * 0 + 3]
    _, grown, kept, follower = while_loop(lambda i, *_: i < n, body, [zero(), start + 0, x + 0, start + 1])
    return [grown, kept, follower, paddle.shape(grown), paddle.shape(follower)]


@case(x=X, n=TRIPS, only="pir")
def array_stacks(x, n):
    items = create_array("float32")

    def body(i, items):
        array_write(x * i.astype("float32"), array_length(items), items)
        return [i + 1, items]

    _, items = while_loop(lambda i, _: i < n, body, [zero(), items])
    array_write(x, zero(), items)
    stack = paddle.tensor.manipulation.tensor_array_to_tensor
    joined = [stack(items, axis, stacks)[0] for axis in (0, 1) for stacks in (True, False)]
    return [*joined, array_read(items, n - 1), array_length(items)]


@case(x=floats(4, 2), n=TRIPS)
def array_of_growing_items(x, n):
    items = create_array("float32")

    def body(i, items):
        array_write(x[: i[0] + 1], i, items)
        return [i + 1, items]

    _, items = while_loop(lambda i, _: i < n, body, [zero(), items])
    last = array_read(items, n - 1)
    return [last, paddle.shape(last), array_read(items, zero())]


@case(x=X, n=TRIPS)
def array_within_loop(x, n):
    """An array that a body makes is empty again in each iteration."""

    def body(i, total, count):
        items = create_array("float32")
        array_write(total + x, array_length(items), items)
        return i + 1, array_read(items, zero()), count + array_length(items)

    return while_loop(lambda i, *_: i < n, body, [zero(), x * 2, zero()])[1:]


def _search(x, n):
    total = step = paddle.zeros([3])
    for i in range(n):
        if i == 1:
            continue
        step = x.sum(0) * i.astype("float32")
        total = total + step
        if total.abs().sum() > 4:
            break
    return total, step


@case(x=X, n=[np.array([6]), np.array([1]), np.array([3])])
def python_break_continue(x, n):
    return translated(_search, x, n)


def _collect(x, n):
    rows = [x]
    for i in range(n):
        if i % 2 == 0:
            rows.append(rows[-1] * 2)
    rows.append(x + 1)
    dropped = rows.pop()
    return paddle.stack(rows), paddle.concat(rows, axis=1), dropped, rows[0]


@case(x=X, n=COUNTS, only="pir")
def python_lists(x, n):
    return translated(_collect, x, n)


def _list_parts(x, n):
    rows = []
    for i in range(n + 1):
        rows.append(x + i.astype("float32"))
    rows[0] = x * 3
    return paddle.concat(rows[1:]), rows[0]


@case(x=X, n=TRIPS, only="pir")
def python_list_parts(x, n):
    return translated(_list_parts, x, n)


def _set_in_loop(x, n):
    for i in range(n):
        total, best = (x * i.astype("float32")).sum(1), x.argmax(1)
    return total, best


@case(x=X, n=TRIPS, only="legacy")
def python_first_set_in_loop(x, n):
    return translated(_set_in_loop, x, n)


def _early_return(x, n):
    assert n >= 0
    if n == 0:
        return x
    if n > 1:
        x = x * 2
    return x - 1


@case(x=X, n=COUNTS)
def python_returns(x, n):
    return translated(_early_return, x, n)


def _fill(x, n):
    table = paddle.zeros([4, 3])
    for i in range(n):
        for j in range(i + 1):
            if j != 1:
                table[i, j] = x[0, j] + table[i - 1, 0]
    return table


@case(x=X, n=COUNTS)
def python_nested_writes(x, n):
    return translated(_fill, x, n)


@case(x=[floats(3), floats(2)], n=[np.array([0]), np.array([1])])
def one_branch_is_static(x, n):
    return paddle.shape(cond(n > 0, lambda: x.sum(0, keepdim=True), lambda: x * 2))
