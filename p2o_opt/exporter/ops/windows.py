"""Operators that read windows of a tensor, or write its diagonal."""

import functools

import numpy as np
from onnx_ir import Value

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.rearranging import diagonal
from p2o_opt.exporter.ops.slicing import END
from p2o_opt.exporter.registry import legacy, lowers

legacy("partial_concat partial_sum", "X*")
legacy("frame fill_diagonal")
legacy("fill_diagonal_tensor", "X Y")


@lowers("partial_concat")
def partial_concat(g: Context, parts: list[Value], *, start_index: int = 0, length: int = -1) -> Value:
    return g.Concat(*_columns(g, parts, start_index, length), axis=1)


@lowers("partial_sum")
def partial_sum(g: Context, parts: list[Value], *, start_index: int = 0, length: int = -1) -> Value:
    return functools.reduce(g.Add, _columns(g, parts, start_index, length))


def _columns(g: Context, parts: list[Value], start: int, length: int) -> list[Value]:
    return [g.Slice(part, [start], [END if length < 0 else start + length or END], [1]) for part in parts]


def _windows(g: Context, x: Value, axis: int, size: int, step: int) -> Value:
    """The axis becomes two: which window, and the place within it."""
    starts = g.Range(0, g.scalar(g.Sub(g.shape(x, axis), size - 1), "int64"), step)
    return g.Gather(x, g.Add(g.Unsqueeze(starts, axes=[1]), np.arange(size)), axis=axis)


@lowers("frame")
def frame(g: Context, x: Value, *, frame_length: int, hop_length: int, axis: int = -1) -> Value:
    last = g.rank(x) - 1
    if axis == 0:
        return _windows(g, x, 0, frame_length, hop_length)
    return g.Transpose(_windows(g, x, last, frame_length, hop_length), perm=[*range(last), last + 1, last])


@lowers("fill_diagonal")
def fill_diagonal(g: Context, x: Value, *, value: float = 0.0, offset: int = 0, wrap: bool = False) -> Value:
    """With `wrap`, the diagonal of a tall matrix starts again after each square, and one row more."""
    rank = g.rank(x)
    if rank > 2 and offset:
        raise Unsupported("it has an offset on more than two axes")
    rows, *others = (g.Reshape(g.indices(x, axis), [-1] + [1] * (rank - axis - 1)) for axis in range(rank))
    rows = g.Mod(rows, g.Add(g.shape(x, 1), 1)) if wrap else rows
    matches = [g.Equal(g.Add(rows, offset), other) for other in others]
    return g.Where(functools.reduce(g.And, matches, g.Less(rows, g.shape(x, 1))), g.const(value, x), x)


@lowers("fill_diagonal_tensor")
def fill_diagonal_tensor(g: Context, x: Value, y: Value, *, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    places = g.Reshape(g.Range(0, g.Size(x), 1), g.shape(x))
    line = g.Reshape(diagonal(g, places, offset=offset, axis1=dim1, axis2=dim2), [-1])
    return g.Reshape(g.ScatterElements(g.Reshape(x, [-1]), line, g.Reshape(y, [-1])), g.shape(x))
