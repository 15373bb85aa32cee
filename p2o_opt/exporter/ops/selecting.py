"""Choosing and ranking the elements of vectors and tables, where only the run knows how many there are."""

from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.spatial import length, positions


def where_true(g: Context, mask: Value) -> Value:
    """The flat indices at which the mask holds, in order."""
    return g.Reshape(g.NonZero(g.Reshape(mask, [-1])), [-1])


def at(g: Context, x: Value, indices: Value) -> Value:
    """The elements at these flat indices."""
    return g.Gather(g.Reshape(x, [-1]), indices, axis=0)


def best(g: Context, scores: Value, limit: int, most: Value | None = None, in_order: bool = True) -> list[Value]:
    """The best of each row and their columns, ties in order: at most `most`, and `limit` unless it is negative."""
    count = length(g, scores, 1) if most is None else most
    count = g.vector(count if limit < 0 else g.Min(count, limit))
    if g.size(scores, 0) is None:  # onnxruntime 1.24 ends the process if it is asked for some of no rows
        count = g.Mul(count, g.Min(length(g, scores, 0), 1))
    return g.TopK(scores, count, axis=1, sorted=None if in_order or g.opset < 11 else 0, outputs=2)


def ordering(g: Context, keys: Value) -> Value:
    """The stable order that sorts a vector of whole numbers."""
    return g.TopK(g.Neg(g.cast(keys, "float64")), g.shape(keys), axis=0, outputs=2)[1]


def row_counts(g: Context, mask: Value) -> Value:
    return g.ReduceSum(g.cast(mask, "int32"), axes=[1], keepdims=0)


def counts_of(g: Context, owners: Value, total: Value) -> Value:
    """How often each number below `total` occurs in the vector `owners`, as int32."""
    return row_counts(g, g.Equal(g.Unsqueeze(positions(g, total), axes=[1]), owners))
