"""Sorting, ranking and searching."""

from collections.abc import Sequence

from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.infer import refine
from p2o_opt.graph.query import dims

legacy("top_k top_k_v2", "X K|@k", "Out Indices", to="topk", k=1)
legacy("argsort kthvalue", "X", "Out Indices")
legacy("unique", "X", "Out Indices Index Counts")
legacy("searchsorted", "SortedSequence Values")


@lowers("topk")
def topk(g: Context, x: Value, k: Value, *, axis: int = -1, largest: bool = True) -> tuple[Value, Value]:
    if g.rank(x) == 0:
        return x, g.const(0)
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


@lowers("unique")
def unique(
    g: Context, x: Value, *, axis: Sequence[int] = (), dtype: str = "int64", is_sorted: bool = False
) -> tuple[Value, ...]:
    values, *others = g.Unique(x, axis=g.axis(x, axis[0]) if axis else None, sorted=int(is_sorted), outputs=4)
    return values, *(g.cast(other, dtype) for other in others)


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
