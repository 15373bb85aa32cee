"""Paddle's rules for types and broadcasting, which the arithmetic families share."""

from typing import Any

from onnx_ir import DataType, Value

from p2o_opt.exporter.context import Context
from p2o_opt.graph.builder import data_type
from p2o_opt.graph.query import rank


def is_float(x: Value) -> bool:
    return data_type(x).is_floating_point()


def chosen_type(dtype: str | None, default: Value | str) -> DataType:
    """A `dtype` attribute, which Paddle may leave undefined."""
    return data_type(default if dtype is None or dtype.lower().startswith("undefined") else dtype)


def listed_values(g: Context) -> list[Any]:
    """The numbers that an operator holds. Legacy programs have a list for each type, of which one is filled."""
    return next((items for name, items in g.op.attrs.items() if name.endswith("values") and items), [])


def floating(g: Context, x: Value) -> Value:
    """Functions of real numbers take integers as float32."""
    return x if is_float(x) else g.cast(x, "float32")


def promoted(g: Context, x: Value, y: Value) -> tuple[Value, Value]:
    """Both in one type: a float before an integer before a bool, then a tensor before a scalar, then the wider."""
    if {x.dtype, y.dtype} == {DataType.FLOAT16, DataType.BFLOAT16}:
        return g.cast(x, "float32"), g.cast(y, "float32")
    winner = max(x, y, key=lambda v: (is_float(v), v.dtype != DataType.BOOL, rank(v) != 0, data_type(v).bitwidth))
    return g.cast(x, winner), g.cast(y, winner)


def paired(g: Context, x: Value, y: Value, axis: int = -1) -> tuple[Value, Value]:
    """Two operands, ready to broadcast. A legacy `axis` says where the shorter shape starts within the longer."""
    x, y = promoted(g, x, y)
    if axis == -1 or g.rank(x) == g.rank(y):
        return x, y
    if g.rank(x) < g.rank(y):
        return paired(g, y, x, axis)[::-1]
    end, missing = g.rank(y), g.rank(x) - g.rank(y) - axis if axis >= 0 else -1 - axis
    if missing < 0:  # Paddle 1 drops trailing sizes of one
        return x, g.Squeeze(y, axes=list(range(end + missing, end)))
    return x, g.Unsqueeze(y, axes=list(range(end, end + missing))) if missing and end else y


def scaled(g: Context, x: Value, factor: float) -> Value:
    return x if factor == 1 else g.Mul(x, factor)


def broadcast_indices(g: Context, x: Value, axis: int) -> Value:
    """The indices along an axis, shaped to broadcast against `x`."""
    line, after = g.indices(x, axis), g.rank(x) - axis - 1
    return g.Unsqueeze(line, axes=list(range(1, after + 1))) if after else line


def swapped(g: Context, x: Value, first: int, second: int) -> Value:
    """`x` with two of its axes exchanged."""
    order = list(range(g.rank(x)))
    if first == second or len(order) < 2:
        return x
    order[first], order[second] = order[second], order[first]
    return g.Transpose(x, perm=order)
