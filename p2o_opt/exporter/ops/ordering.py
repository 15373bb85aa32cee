"""Sorting, ranking and searching."""

from collections.abc import Sequence

from onnx_ir import Value

from p2o_opt.exporter.context import Context, Ints
from p2o_opt.exporter.ops.numeric import swapped
from p2o_opt.exporter.ops.slicing import END
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.builder import data_type
from p2o_opt.graph.infer import refine
from p2o_opt.graph.query import dims, scalar

legacy("top_k top_k_v2", "X K|@k", "Out Indices", to="topk", k=1)
legacy("argsort kthvalue mode", "X", "Out Indices")
legacy("unique", "X", "Out Indices Index Counts")
legacy("unique_with_counts", "X", "Out - Index Count", to="unique")
legacy("unique_consecutive", "X", "Out Index Counts")
legacy("median", "x AxisTensor|AxisTensorList*", "out medians")
legacy("bincount", "X Weights @minlength")
legacy("searchsorted", "SortedSequence Values")


@lowers("topk")
def topk(g: Context, x: Value, k: Value, *, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    if g.rank(x) == 0:
        return x, g.const(0)
    if scalar(k) == 0:  # onnxruntime takes that only at run time
        none = g.Slice(x, [0], [0], [g.axis(x, axis)])
        return none, g.cast(none, "int64")
    values, indices = g.TopK(x, g.vector(k), axis=g.axis(x, axis), largest=None if largest else 0, outputs=2)
    refine(values, [None if index == g.axis(x, axis) else size for index, size in enumerate(dims(x) or ())])
    refine(indices, dims(values))
    return values, indices


@lowers("argsort")
def argsort(g: Context, x: Value, *, axis: int = -1, descending: bool = False) -> tuple[Value, Value]:
    results = topk(g, x, g.shape(x, axis) if g.rank(x) else x, axis=axis, largest=descending)
    for result in results:
        refine(result, dims(x))
    return results


@lowers("kthvalue")
def kthvalue(g: Context, x: Value, *, k: int = 1, axis: int = -1, keepdim: bool = False) -> tuple[Value, ...]:
    results = topk(g, x, g.const(k), axis=axis, largest=False)
    if g.rank(x) == 0:
        return results
    return tuple(g.Gather(result, [k - 1] if keepdim else k - 1, axis=g.axis(x, axis)) for result in results)


@lowers("mode")
def mode(g: Context, x: Value, *, axis: int = -1, keepdim: bool = False) -> tuple[Value, ...]:
    """The smallest of the commonest values, at the last place that has it."""
    if g.rank(x) == 0:
        return x, g.const(0)
    axis, ranked = g.axis(x, axis), argsort(g, x, axis=axis)
    equal = g.Equal(g.Unsqueeze(ranked[0], axes=[axis]), g.Unsqueeze(ranked[0], axes=[axis + 1]))
    counts = g.ReduceSum(g.cast(equal, "int32"), axes=[axis], keepdims=0)
    last = g.Add(g.ArgMax(counts, axis=axis), g.cast(g.Sub(g.ReduceMax(counts, axes=[axis]), 1), "int64"))
    results = [g.GatherElements(each, last, axis=axis) for each in ranked]
    return tuple(result if keepdim else g.Squeeze(result, axes=[axis]) for result in results)


@lowers("median")
def median(
    g: Context, x: Value, given: Ints | None, *, axis: Sequence[int] = (), keepdim: bool = False, mode: str = "avg"
) -> tuple[Value, Value]:
    axes = sorted(g.axis(x, each) for each in g.fixed(given, "axis") or axis or range(g.rank(x)))
    kept = [each for each in range(g.rank(x)) if each not in axes]
    rows = g.Flatten(g.Transpose(x, perm=kept + axes) if axes else x, axis=len(kept))
    (values, places), count = argsort(g, rows), g.shape(rows, 1)
    lower = g.Div(g.Sub(count, 1), 2)
    result, place = g.Gather(values, lower, axis=1), g.Gather(places, lower, axis=1)
    if mode == "avg":
        pair = [g.cast(each, g.declared().dtype) for each in (result, g.Gather(values, g.Div(count, 2), axis=1))]
        result = g.Div(g.Add(*pair), 2)
    if data_type(x).is_floating_point():
        is_nan = g.cast(g.IsNaN(rows), "int32")
        has_nan = g.cast(g.ReduceMax(is_nan, axes=[1]), "bool")
        result = g.Where(has_nan, g.const(float("nan"), result), result)
        place = g.Where(has_nan, g.ArgMax(is_nan, axis=1), place)
    shape = g.vector([g.shape(x, each) if each in kept else 1 for each in (range(g.rank(x)) if keepdim else kept)])
    return g.Reshape(result, shape), g.Reshape(place, shape)


@lowers("unique")
def unique(
    g: Context, x: Value, *, axis: Sequence[int] = (), dtype: str = "int64", is_sorted: bool = False
) -> tuple[Value, ...]:
    """Paddle compares slices after it has swapped their axis with the first."""
    along = g.axis(x, axis[0]) if axis else 0
    wide = g.cast(x, "int64") if data_type(x).is_integer() else x  # onnxruntime has few kernels
    values, *others = g.Unique(swapped(g, wide, 0, along), axis=0 if axis else None, sorted=int(is_sorted), outputs=4)
    return g.cast(swapped(g, values, 0, along), x), *(g.cast(other, dtype) for other in others)


@lowers("unique_consecutive")
def unique_consecutive(g: Context, x: Value, *, axis: Sequence[int] = (), dtype: str = "int64") -> tuple[Value, ...]:
    x, along = (x, g.axis(x, axis[0])) if axis else (g.Reshape(x, [-1]), 0)
    differs = g.cast(g.Not(g.Equal(g.Slice(x, [1], [END], [along]), g.Slice(x, [0], [-1], [along]))), "int64")
    if others := [each for each in range(g.rank(x)) if each != along]:
        differs = g.Min(g.ReduceSum(differs, axes=others, keepdims=0), g.const(1))
    begins = g.Slice(g.vector(1, differs), [0], g.shape(x, along))
    starts = g.Squeeze(g.NonZero(begins), axes=[0])
    counts = g.Sub(g.Slice(g.vector(starts, g.shape(x, along)), [1], [END]), starts)
    return g.Gather(x, starts, axis=along), g.cast(g.Sub(g.CumSum(begins, g.const(0)), 1), dtype), g.cast(counts, dtype)


@lowers("bincount")
def bincount(g: Context, x: Value, weights: Value | None, minlength: Ints | None) -> Value:
    is_real = weights is not None and data_type(weights).is_floating_point()
    updates = g.expand(g.const(1), x) if weights is None else weights if is_real else g.cast(weights, "int64")
    length = g.ReduceMax(g.vector(g.Add(x, 1), 0 if minlength is None else minlength))
    return g.ScatterElements(g.Expand(g.const(0, updates), length), x, updates, reduction="add")


@lowers("searchsorted")
def searchsorted(g: Context, edges: Value, values: Value, *, out_int32: bool = False, right: bool = False) -> Value:
    """Count the edges that come before each value."""
    if edges.dtype != values.dtype:
        edges, values = g.cast(edges, "float64"), g.cast(values, "float64")
    if g.rank(edges) > 1:
        edges = g.Unsqueeze(edges, axes=[g.rank(edges) - 1])
    last = g.rank(values)
    values = g.Unsqueeze(values, axes=[last])
    precedes = g.Not(g.Less(values, edges) if right else g.LessOrEqual(values, edges))
    return g.ReduceSum(g.cast(precedes, "int32" if out_int32 else "int64"), axes=[last], keepdims=0)
