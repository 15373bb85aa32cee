"""Between sequences whose rows are packed one after the other, as in a LoD tensor, and a padded batch of them."""

from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.spatial import length, positions
from p2o_opt.graph.infer import refine
from p2o_opt.graph.query import dims


def starts(g: Context, lengths: Value) -> Value:
    """The first row of each sequence."""
    return g.Sub(g.CumSum(lengths, g.const(0)), lengths)


def longest(g: Context, lengths: Value) -> Value:
    return g.ReduceMax(g.vector(lengths, 0), keepdims=0)


def column(g: Context, vector: Value, rank: int = 2) -> Value:
    """A vector that broadcasts along the first axis of a tensor of this rank."""
    return g.Unsqueeze(vector, axes=list(range(1, rank))) if rank > 1 else vector


def coordinates_of_rows(g: Context, lengths: Value) -> tuple[Value, Value]:
    """For each packed row, which sequence it is in, and at which step."""
    pairs = g.NonZero(g.Less(positions(g, longest(g, lengths)), column(g, lengths)))
    return g.Gather(pairs, 0, axis=0), g.Gather(pairs, 1, axis=0)


def rows_of_spans(g: Context, firsts: Value, lengths: Value) -> Value:
    """The rows from each of `firsts` on, as many as its length."""
    span, step = coordinates_of_rows(g, lengths)
    return g.Add(g.Gather(firsts, span), step)


def rows_or_fill(g: Context, x: Value, rows: Value, valid: Value, fill: Value | float = 0) -> Value:
    """`x[rows]` where that is valid, and `fill` elsewhere."""
    shape = g.vector(1, [g.shape(x, axis) for axis in range(1, g.rank(x))])
    filler = g.Expand(g.cast(fill, x) if isinstance(fill, Value) else g.const(fill, x), shape)
    return g.Gather(g.Concat(x, filler, axis=0), g.Where(valid, rows, length(g, x, 0)), axis=0)


def to_padded(g: Context, x: Value, lengths: Value, fill: Value | float = 0, width: Value | None = None) -> Value:
    """[row, ...] as [sequence, step, ...]."""
    steps = positions(g, width or longest(g, lengths))
    return rows_or_fill(g, x, g.Add(column(g, starts(g, lengths)), steps), g.Less(steps, column(g, lengths)), fill)


def to_packed(g: Context, x: Value, lengths: Value) -> Value:
    """[sequence, step, ...] as [row, ...]."""
    sequence, step = coordinates_of_rows(g, lengths)
    rows = g.Reshape(x, g.vector(-1, [g.shape(x, axis) for axis in range(2, g.rank(x))]))
    return g.Gather(rows, g.Add(g.Mul(sequence, length(g, x, 1)), step), axis=0)


def reversed_rows(g: Context, x: Value, lengths: Value) -> Value:
    """Each sequence back to front."""
    sequence, step = coordinates_of_rows(g, lengths)
    lasts = g.Sub(g.CumSum(lengths, g.const(0)), 1)
    result = g.Gather(x, g.Sub(g.Gather(lasts, sequence), step), axis=0)
    refine(result, dims(x))
    return result


def neighbours(g: Context, x: Value, lengths: Value, offsets: range, fill: float = 0) -> Value:
    """[row, offset, ...]: the rows at these distances from each, with `fill` outside its sequence."""
    sequence, step = coordinates_of_rows(g, lengths)
    steps = g.Add(column(g, step), list(offsets))
    valid = g.And(g.Greater(steps, -1), g.Less(steps, column(g, g.Gather(lengths, sequence))))
    return rows_or_fill(g, x, g.Add(column(g, g.Gather(starts(g, lengths), sequence)), steps), valid, fill)


def counts_of_kept(g: Context, kept: Value, lengths: Value) -> Value:
    """The lengths that are left once only the rows in the mask are kept."""
    before = g.vector(0, g.CumSum(g.cast(kept, "int64"), g.const(0)))
    firsts = starts(g, lengths)
    return g.Sub(g.Gather(before, g.Add(firsts, lengths)), g.Gather(before, firsts))
