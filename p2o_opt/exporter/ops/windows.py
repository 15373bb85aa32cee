"""Operators that read windows of a tensor, or write its diagonal."""

import functools

import numpy as np
from onnx_ir import Value

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.rearranging import diagonal
from p2o_opt.exporter.ops.slicing import END
from p2o_opt.exporter.ops.spatial import length
from p2o_opt.exporter.registry import legacy, lowers

legacy("partial_concat partial_sum", "X*")
legacy("frame overlap_add fill_diagonal")
legacy("fill_diagonal_tensor", "X Y")


@lowers("partial_concat")
def partial_concat(g: Context, parts: list[Value], *, start_index: int = 0, length: int = -1) -> Value:
    return g.Concat(*_columns(g, parts, start_index, length), axis=1)


@lowers("partial_sum")
def partial_sum(g: Context, parts: list[Value], *, start_index: int = 0, length: int = -1) -> Value:
    return functools.reduce(g.Add, _columns(g, parts, start_index, length))


def _columns(g: Context, parts: list[Value], start: int, count: int) -> list[Value]:
    return [g.Slice(part, [start], [END if count < 0 else start + count or END], [1]) for part in parts]


def sliding_windows(g: Context, x: Value, axis: int, size: int, step: int) -> Value:
    """The axis becomes two: which window, and the place within it."""
    starts = g.Range(0, g.scalar(g.Sub(g.shape(x, axis), size - 1), "int64"), step)
    return g.Gather(x, g.Add(g.Unsqueeze(starts, axes=[1]), np.arange(size)), axis=axis)


@lowers("frame")
def frame(g: Context, x: Value, *, frame_length: int, hop_length: int, axis: int = -1) -> Value:
    last = g.rank(x) - 1
    if axis == 0:
        return sliding_windows(g, x, 0, frame_length, hop_length)
    return g.Transpose(sliding_windows(g, x, last, frame_length, hop_length), perm=[*range(last), last + 1, last])


@lowers("overlap_add")
def overlap_add(g: Context, x: Value, *, hop_length: int, axis: int = -1) -> Value:
    """The inverse of `frame`. Each frame is cut into pieces of one hop, and piece k of all frames is shifted by k."""
    rank = g.rank(x)
    x = g.Transpose(x, perm=[*range(2, rank), 1, 0]) if axis == 0 else x  # [..., sample, frame]
    size, frames = length(g, x, -2), length(g, x, -1)
    pieces = g.Div(g.Add(size, hop_length - 1), hop_length)
    table = g.Reshape(x, g.vector(-1, size, frames))
    table = g.Pad(table, pads=g.vector(0, 0, 0, 0, g.Sub(g.Mul(pieces, hop_length), size), pieces))
    table = g.Transpose(g.Reshape(table, g.vector(0, pieces, hop_length, -1)), perm=[0, 1, 3, 2])
    # Read again in rows that are one hop shorter, each row starts one hop later than the row above it.
    row = g.Mul(g.Sub(g.Add(frames, pieces), 1), hop_length)
    skewed = g.Reshape(g.Slice(g.Flatten(table), [0], g.vector(g.Mul(pieces, row)), [1]), g.vector(0, pieces, row))
    total = g.vector(g.Add(g.Mul(g.Sub(frames, 1), hop_length), size))
    signal = g.Slice(g.ReduceSum(skewed, axes=[1], keepdims=0), [0], total, [1])
    signal = g.Reshape(signal, g.vector([g.shape(x, each) for each in range(rank - 2)], total))
    return g.Transpose(signal, perm=[rank - 2, *range(rank - 2)]) if axis == 0 else signal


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
