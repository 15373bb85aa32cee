"""Operators that read a tensor's shape, or give its elements another one."""

import math
from typing import Any

from onnx_ir import Value

from p2o_opt.exporter.context import Context, Ints
from p2o_opt.exporter.program import Var
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.exporter.squeezes import UNSETTLED, Unsettled
from p2o_opt.graph.infer import refine
from p2o_opt.graph.query import dims

legacy("shape", "Input")
legacy("shape64", "input", "out")
legacy("size", "Input", to="numel")
legacy("is_empty")
legacy("reshape reshape2", "X ShapeTensor*|Shape|@shape", to="reshape")
legacy("flatten_contiguous_range", to="flatten")
legacy("flatten flatten2", to="flatten2")
legacy("squeeze squeeze2", "X @axes", to="squeeze")
legacy("unsqueeze unsqueeze2", "X AxesTensorList*|AxesTensor|@axes", to="unsqueeze")
legacy("transpose transpose2", to="transpose", rename={"axis": "perm"})


@lowers("shape64")
def shape64(g: Context, x: Value) -> Value:
    return g.shape(x) if dims(x) != () else g.vector()


@lowers("shape")
def shape(g: Context, x: Value) -> Value:
    return g.cast(shape64(g, x), g.declared().dtype or "int32")


@lowers("numel")
def numel(g: Context, x: Value) -> Value:
    return g.Size(x)


@lowers("is_empty")
def is_empty(g: Context, x: Value) -> Value:
    return g.Less(g.Size(x), 1)


@lowers("reshape")
def reshape(g: Context, x: Value, shape: Ints) -> Value:
    return g.Reshape(x, g.vector(shape))


@lowers("view_shape")
def view_shape(g: Context, x: Value, *, dims: list[int]) -> Value:
    return g.Reshape(x, dims)


@lowers("flatten")
def flatten(g: Context, x: Value, *, start_axis: int = 1, stop_axis: int = 1) -> Value:
    rank = g.rank(x)
    if rank == 0:
        return g.Reshape(x, [1])
    start, stop = start_axis % rank, stop_axis % rank + 1
    if stop - start == 1:
        return x
    if (start, stop) == (1, rank):
        return g.Flatten(x, axis=1)
    sizes = [g.size(x, axis) for axis in range(start, stop)]
    merged = math.prod(size or 0 for size in sizes) or -1
    after: Any = [g.size(x, axis) or -1 for axis in range(stop, rank)]
    if [merged, *after].count(-1) > 1:
        after = g.shape(x, range(stop, rank))
    result = g.Reshape(x, g.vector([0] * start, merged, after))
    known = dims(x) or ()
    refine(result, [*known[:start], None, *known[stop:]])
    return result


@lowers("flatten2")
def flatten_to_matrix(g: Context, x: Value, *, axis: int = 1) -> Value:
    return g.Flatten(x, axis=axis if axis >= 0 else axis + g.rank(x))


@lowers("squeeze")
def squeeze(g: Context, x: Value, axis: Ints | None) -> Value:
    """Paddle passes over an axis whose size is not 1. Of a dynamic one, the declared rank tells what it expects."""
    rank, named = g.rank(x), g.fixed(axis, "axis")
    axes = sorted({axis % rank for axis in named}) if named and rank else range(rank)
    ones = [axis for axis in axes if g.size(x, axis) == 1]
    dynamic = [axis for axis in axes if g.size(x, axis) is None]
    source, result = g.op.inputs[0], g.declared().shape
    stated = source.shape if isinstance(source, Var) and source.shape and len(source.shape) == rank else [None] * rank
    room = len(dynamic) if result is None else rank - len(ones) - len(result) + (result == (1,) and rank == 1)
    likely = sorted(dynamic, key=lambda axis: {1: 0, None: 1}.get(stated[axis], 2))[: max(room, 0)]
    doubt = ""
    if any(axis not in likely and stated[axis] is None for axis in dynamic):
        g.inexact("a dynamic axis is kept, which Paddle drops whenever its size is 1")
        doubt = g.notes.inexact[-1]
    is_open = any(stated[axis] is None for axis in dynamic) and len(ones + dynamic) < rank
    squeezed = g.Squeeze(x, axes=sorted(ones + likely)) if ones or likely else g.Identity(x) if is_open else x
    if is_open:
        squeezed.meta[UNSETTLED] = Unsettled(sorted(ones + dynamic), doubt)
    return squeezed


@lowers("unsqueeze")
def unsqueeze(g: Context, x: Value, axis: Ints) -> Value:
    """Paddle inserts the axes one after another, where ONNX counts them all in the result."""
    is_new = [False] * g.rank(x)
    for position in g.fixed(axis, "axis"):
        is_new.insert(position % (len(is_new) + 1), True)
    axes = [position for position, new in enumerate(is_new) if new]
    return g.Unsqueeze(x, axes=axes) if axes else x


@lowers("transpose")
def transpose(g: Context, x: Value, *, perm: list[int]) -> Value:
    perm = [axis % len(perm) for axis in perm]
    return x if perm == sorted(perm) else g.Transpose(x, perm=perm)
