"""Operators that index and move elements, written with older or commoner ones."""

import functools
import math
from typing import Any

import numpy as np
from onnx_ir import Value

from p2o_opt.errors import NeedsOpset, Unsupported
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.decompose import alternative, decomposes
from p2o_opt.graph.decompose.fixed import fixed_shape, known, result_shape
from p2o_opt.graph.infer import refine
from p2o_opt.graph.nested import loop, parameter
from p2o_opt.graph.query import constant, dims

_MOST_PARTS = 64  # of a Concat that takes the place of another operator


def _positions(g: Builder, x: Value, axis: int, trailing: int = 0) -> Value:
    """0, 1, 2 and so on along an axis, followed by axes of size 1."""
    steps = g.Range(0, g.Squeeze(g.shape(x, axis), axes=[0]), 1)
    return g.Unsqueeze(steps, axes=list(range(1, trailing + 1))) if trailing else steps


def _from_front(g: Builder, indices: Value, sizes: Value) -> Value:
    """Indices that are not negative. onnxruntime refuses a modulus of 0, even with no indices to divide."""
    return g.Mod(g.cast(indices, "int64"), g.Max(sizes, [1]))


def _as_reshape(op_type: str, g: Builder, x: Value, *inputs: Value, **options: Any) -> Value:
    return g.Reshape(x, result_shape(g, op_type, x, *inputs, **options))


for _name in ("Flatten", "Squeeze", "Unsqueeze"):
    alternative(_name)(functools.partial(_as_reshape, _name))


@alternative("Gather")
def gather_by_slices(g: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    """Each run of consecutive indices is a Slice."""
    size, fixed = g.size(x, axis), np.array(known(indices), np.int64)
    if not size or not fixed.size:
        raise Unsupported("the axis has no fixed size")
    flat = fixed.ravel() % size
    runs = np.split(flat, np.flatnonzero(np.diff(flat) != 1) + 1)
    if len(runs) > _MOST_PARTS:
        raise Unsupported("it would take too many slices")
    parts = [g.Slice(x, [run[0]], [run[-1] + 1], [axis % g.rank(x)]) for run in runs]
    joined = g.Concat(*parts, axis=axis % g.rank(x)) if len(parts) > 1 else parts[0]
    return joined if fixed.ndim == 1 else g.Reshape(joined, result_shape(g, "Gather", x, indices, axis=axis))


@alternative("Slice")
def slice_by_reshapes(g: Builder, x: Value, *bounds: Value | None) -> Value:
    """Every n-th element is one column, once the axis is folded into rows of n."""
    for axis, picked in _ranges(x, *bounds):
        shape, length = fixed_shape(x), len(picked) * picked.step
        first = min(picked.start, shape[axis] - length)
        if length <= 0 or first < 0:
            raise Unsupported("the axis does not fold into whole rows")
        if length < shape[axis]:
            x = g.Slice(x, [first], [first + length], [axis])
        if picked.step > 1:
            rows = g.Reshape(x, [1, math.prod(shape[:axis]) * len(picked), picked.step, math.prod(shape[axis + 1 :])])
            column = g.Slice(rows, [picked.start - first], [picked.start - first + 1], [2])
            x = g.Reshape(column, [*shape[:axis], len(picked), *shape[axis + 1 :]])
    return x


@alternative("Slice")
def slice_by_gathers(g: Builder, x: Value, *bounds: Value | None) -> Value:
    for axis, picked in _ranges(x, *bounds):
        x = g.Gather(x, list(picked), axis=axis)
    return x


def _ranges(
    x: Value, starts: Value | None, ends: Value | None, axes: Value | None = None, steps: Value | None = None
) -> list[tuple[int, range]]:
    """Each axis of a Slice, with the indices that it picks there."""
    shape, count = fixed_shape(x), len(known(starts))
    bounds = zip(known(starts), known(ends), known(axes) or range(count), known(steps) or [1] * count, strict=True)
    return [
        (axis % len(shape), range(shape[axis])[max(start, -shape[axis]) : end : step])
        for start, end, axis, step in bounds
    ]


@alternative("Expand")
def expand_by_product(g: Builder, x: Value, shape: Value) -> Value:
    sizes = result_shape(g, "Expand", x, shape)
    if (array := constant(x)) is not None:  # OpenCV 4.8 cannot broadcast one constant against another
        return g.const(np.broadcast_to(array, sizes).copy())
    for axis, size in enumerate(reversed(sizes)):
        if axis >= g.rank(x) or g.size(x, -1 - axis) != size:
            x = g.Mul(x, np.ones([size] + [1] * axis))
    return x


@alternative("Tile")
def tile_by_joining(g: Builder, x: Value, repeats: Value) -> Value:
    for axis, count in enumerate(known(repeats)):
        if not 0 < count <= _MOST_PARTS:
            raise Unsupported("it would take too many copies, or none")
        if count > 1:
            x = g.Concat(*[x] * count, axis=axis)
    return x


@alternative("DepthToSpace")
def depth_to_space(g: Builder, x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = fixed_shape(x)
    depth = channels // blocksize**2
    if mode == "DCR":
        blocks = g.Transpose(g.Reshape(x, [batch, blocksize, blocksize, depth, height, width]), perm=[0, 3, 4, 1, 5, 2])
    else:
        blocks = g.Transpose(g.Reshape(x, [batch, depth, blocksize, blocksize, height, width]), perm=[0, 1, 4, 2, 5, 3])
    return g.Reshape(blocks, [batch, depth, height * blocksize, width * blocksize])


@alternative("SpaceToDepth")
def space_to_depth(g: Builder, x: Value, *, blocksize: int) -> Value:
    batch, channels, height, width = fixed_shape(x)
    rows, columns = height // blocksize, width // blocksize
    blocks = g.Transpose(g.Reshape(x, [batch, channels, rows, blocksize, columns, blocksize]), perm=[0, 3, 5, 1, 2, 4])
    return g.Reshape(blocks, [batch, channels * blocksize**2, rows, columns])


@decomposes("Trilu")
def trilu(g: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = _positions(g, x, -2, trailing=1), _positions(g, x, -1)
    edge = rows if k is None else g.Add(rows, k)
    return g.Where(g.Less(columns, edge) if upper else g.Less(edge, columns), g.const(0, x), x)


def _flat_elements(g: Builder, x: Value, indices: Value, axis: int) -> Value:
    """Where the elements that GatherElements would read lie in the flattened `x`."""
    rank, flat = g.rank(x), g.const(0)
    for each in range(rank):
        if each == axis % rank:
            index = _from_front(g, indices, g.shape(x, each))
        else:
            index = _positions(g, indices, each, trailing=rank - each - 1)
        flat = g.Add(g.Mul(flat, g.shape(x, each)), index) if each else index
    return flat


def flat_rows(g: Builder, x: Value, indices: Value, depth: int) -> Value:
    """Which rows GatherND would read, once the first `depth` axes of `x` are one."""
    indices, last = _from_front(g, indices, g.shape(x, range(depth))), g.rank(indices) - 1
    rows = g.Gather(indices, 0, axis=last)
    for axis in range(1, depth):
        rows = g.Add(g.Mul(rows, g.Gather(g.shape(x), axis)), g.Gather(indices, axis, axis=last))
    return rows


def _depth(g: Builder, indices: Value, op_type: str) -> int:
    depth = g.size(indices, -1)
    if depth is None:
        raise NeedsOpset(f"ONNX's {op_type}", 11)
    return depth


@decomposes("GatherElements")
def gather_elements(g: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    result = g.Gather(g.Reshape(x, [-1]), _flat_elements(g, x, indices, axis))
    refine(result, dims(indices))
    return result


@decomposes("GatherND")
def gather_nd(g: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    if batch_dims:
        raise NeedsOpset("ONNX's GatherND with batch_dims", 12)
    depth = _depth(g, indices, "GatherND")
    rows = g.Reshape(x, g.vector(-1, [g.shape(x, axis) for axis in range(depth, g.rank(x))]))
    return g.Gather(rows, flat_rows(g, x, indices, depth), axis=0)


@decomposes("ScatterND")
def scatter_nd(g: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    depth = _depth(g, indices, "ScatterND")
    rows = g.Reshape(flat_rows(g, x, indices, depth), [-1, 1])
    updates = g.Flatten(updates, axis=g.rank(indices) - 1)
    kind = None if reduction == "none" else reduction
    result = g.ScatterElements(g.Flatten(x, axis=depth), g.Expand(rows, g.shape(updates)), updates, reduction=kind)
    return g.Reshape(result, g.shape(x))


@decomposes("ScatterElements")
def scatter_elements(
    g: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    if reduction == "none":
        return g.Scatter(x, _from_front(g, indices, g.shape(x, axis)), updates, axis=axis)
    flat = [g.Reshape(value, [-1]) for value in (x, _flat_elements(g, x, indices, axis), updates)]
    return g.Reshape(_reduce_in_rounds(g, flat, reduction), g.shape(x))


def _reduce_in_rounds(g: Builder, starts: list[Value], reduction: str) -> Value:
    """Each round applies one of the waiting updates to every element, so there are as many as an index repeats."""
    b = Builder(g.opset)
    x, targets, updates = parameters = [parameter(start.type, [None]) for start in starts]
    order = _positions(b, targets, 0)
    is_chosen = b.Equal(b.Gather(b.ScatterElements(b.Expand(b.const(0), b.shape(x)), targets, order), targets), order)
    now, later = (b.Squeeze(b.NonZero(mask), axes=[0]) for mask in (is_chosen, b.Not(is_chosen)))
    reduced = b.emit(reduction.title(), b.Gather(x, b.Gather(targets, now)), b.Gather(updates, now))
    ends = [b.ScatterElements(x, b.Gather(targets, now), reduced), b.Gather(targets, later), b.Gather(updates, later)]
    has_work = g.Greater(g.Size(starts[1]), 0)
    return loop(g, has_work, starts, parameters, (b, [b.Greater(b.Size(later), 0), *ends]))[0]
