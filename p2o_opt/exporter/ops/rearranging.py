"""Operators that move or mask elements by their position: flips, rolls, triangles and diagonals."""

from onnx_ir import Value

from p2o_opt.exporter.context import Context, Ints
from p2o_opt.exporter.ops.slicing import END
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.infer import refine
from p2o_opt.graph.query import dims

legacy("flip")
legacy("reverse", "X @axis")
legacy("roll", "X ShiftsTensor|@shifts")
legacy("tril_triu")
legacy("diag_v2", to="diag")
legacy("diag", "Diagonal")
legacy("diag_embed diagonal", "Input")
legacy("trace", "Input", from_paddle2=True)


@lowers("flip")
def flip(g: Context, x: Value, *, axis: list[int]) -> Value:
    if not axis or g.rank(x) == 0:
        return x
    axes = sorted({g.axis(x, each) for each in axis})
    result = g.Slice(x, [-1] * len(axes), [-END] * len(axes), axes, [-1] * len(axes))
    refine(result, dims(x))
    return result


@lowers("reverse")
def reverse(g: Context, x: Value, axis: Ints) -> Value:
    return flip(g, x, axis=g.fixed(axis, "axis"))


@lowers("roll")
def roll(g: Context, x: Value, shifts: Ints, *, axis: list[int] | None = None) -> Value:
    if not axis:
        return g.Reshape(roll(g, g.Reshape(x, [-1]), shifts, axis=[0]), g.shape(x)) if g.rank(x) else x
    result, amounts = x, g.vector(shifts)
    for index, along in enumerate(g.axis(x, each) for each in axis):
        back, size = g.Neg(g.Gather(amounts, [index])), g.size(x, along)
        if size and (known := g.ints(amounts)):
            cut = g.vector(-known[index] % size)
        else:
            cut = g.Mod(back, g.Max(g.shape(x, along), [1]))
        result = g.Concat(g.Slice(result, cut, [END], [along]), g.Slice(result, [0], cut, [along]), axis=along)
        refine(result, dims(x))
    return result


@lowers("tril")
def tril(g: Context, x: Value, *, diagonal: int = 0) -> Value:
    return tril_triu(g, x, diagonal=diagonal, lower=True)


@lowers("triu")
def triu(g: Context, x: Value, *, diagonal: int = 0) -> Value:
    return tril_triu(g, x, diagonal=diagonal, lower=False)


@lowers("tril_triu")
def tril_triu(g: Context, x: Value, *, diagonal: int = 0, lower: bool = True) -> Value:
    return g.Trilu(x, g.const(diagonal) if diagonal else None, upper=int(not lower))


@lowers("diagonal")
def diagonal(g: Context, x: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    plane = [g.axis(x, axis1), g.axis(x, axis2)]
    others = [axis for axis in range(g.rank(x)) if axis not in plane]
    x = g.Transpose(x, perm=others + plane)
    x = g.Slice(x, [max(-offset, 0), max(offset, 0)], [END, END], [len(others), len(others) + 1])
    length = g.Min(g.shape(x, -2), g.shape(x, -1))
    # Reshape would take a size of 0 for "as before", so the square is cut out before it is flattened.
    square = g.Slice(x, [0, 0], g.vector(length, length), [len(others), len(others) + 1])
    flat = g.Reshape(square, g.vector([0] * len(others), g.Mul(length, length)))
    return g.Slice(flat, [0], [END], [len(others)], g.Add(length, 1))


@lowers("trace")
def trace(
    g: Context, x: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1, from_paddle2: bool = False
) -> Value:
    """Paddle 2 takes the rows from the earlier of the two axes, whichever is named first."""
    if from_paddle2:
        axis1, axis2 = sorted([g.axis(x, axis1), g.axis(x, axis2)])
    line = diagonal(g, x, offset=offset, axis1=axis1, axis2=axis2)
    return g.ReduceSum(line, axes=[g.rank(line) - 1], keepdims=0)


@lowers("diag")
def diag(g: Context, x: Value, *, offset: int = 0, padding_value: float = 0.0) -> Value:
    if g.rank(x) == 2:
        return diagonal(g, x, offset=offset)
    return _on_diagonal(g, g.Reshape(x, [-1]), offset, padding_value)


@lowers("diag_embed")
def diag_embed(g: Context, x: Value, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    square = _on_diagonal(g, x, offset, 0)
    perm = list(range(g.rank(x) - 1))
    for position, axis in sorted([(g.axis(square, dim1), len(perm)), (g.axis(square, dim2), len(perm) + 1)]):
        perm.insert(position, axis)
    return g.Transpose(square, perm=perm)


def _on_diagonal(g: Context, x: Value, offset: int, fill: float) -> Value:
    """The last axis as a diagonal of a square. Each place looks up its element, or the filler put before them."""
    last = g.rank(x) - 1
    steps = g.Range(0, g.Squeeze(g.Add(g.shape(x, last), abs(offset)), axes=[0]), 1)
    rows = g.Unsqueeze(steps, axes=[1])
    index = g.Mul(g.cast(g.Equal(g.Add(rows, offset), steps), "int64"), g.Add(rows, 1 + min(offset, 0)))
    filler = g.Expand(g.const(fill, x), g.vector([g.shape(x, axis) for axis in range(last)], 1))
    return g.Gather(g.Concat(filler, x, axis=last), index, axis=last)
