"""Writing elements by index or by mask."""

from onnx_ir import DataType, Value

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.context import Context
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.builder import data_type
from p2o_opt.graph.decompose.tensor import flat_rows
from p2o_opt.graph.query import dims, same_shape

legacy("scatter", "X Ids Updates")
legacy("scatter_nd_add", "X Index Updates")
legacy("index_add", "X Index AddValue")
legacy("index_put", "x indices* value", "out")
legacy(
    "put_along_axis",
    "Input Index Value",
    "Result",
    rename={"Axis": "axis", "Reduce": "reduce", "Include_self": "include_self"},
    from_paddle2=True,
)

_REDUCTIONS = {"add": "add", "mean": "add", "mul": "mul", "multiply": "mul", "amin": "min", "amax": "max"}


@lowers("scatter")
def scatter(g: Context, x: Value, index: Value, updates: Value, *, overwrite: bool = True) -> Value:
    """Without `overwrite`, a row becomes the sum of its updates."""
    if g.rank(updates) < g.rank(x):
        updates = g.Unsqueeze(updates, axes=[0])
    index = g.Reshape(g.cast(index, "int64"), [-1, 1]) if g.rank(index) != 2 else g.cast(index, "int64")
    if (dims(index) or ())[:1] != (dims(updates) or ())[:1]:
        updates = g.Slice(updates, [0], g.shape(index, 0), [0])
    if overwrite:
        return g.ScatterND(x, index, updates)
    return scatter_nd_add(g, g.ScatterND(x, index, g.expand(g.const(0, x), updates)), index, updates)


@lowers("scatter_nd_add")
def scatter_nd_add(g: Context, x: Value, index: Value, updates: Value) -> Value:
    """Not ScatterND, whose threads in onnxruntime lose updates to a repeated index."""
    depth = g.size(index, -1)
    if depth is None:
        depth = g.rank(x) + g.rank(index) - 1 - g.rank(updates)
    if depth == 0:
        return g.Add(x, g.ReduceSum(updates, axes=list(range(g.rank(index) - 1)), keepdims=0))
    rows, row = g.Flatten(x, axis=depth), g.Reshape(flat_rows(g, x, index, depth), [-1, 1])
    updates = g.Flatten(updates, axis=g.rank(updates) - g.rank(x) + depth)
    return g.Reshape(g.ScatterElements(rows, g.expand(row, updates), updates, axis=0, reduction="add"), g.shape(x))


@lowers("index_add")
def index_add(g: Context, x: Value, index: Value, updates: Value, *, axis: int = 0) -> Value:
    axis = g.axis(x, axis)
    index = g.expand(g.Reshape(index, [-1] + [1] * (g.rank(x) - axis - 1)), updates)
    return g.ScatterElements(x, index, updates, axis=axis, reduction="add")


@lowers("index_put")
def index_put(g: Context, x: Value, indices: list[Value], value: Value, *, accumulate: bool = False) -> Value:
    value = g.cast(value, x)
    if len(indices) == 1 and _is_mask(indices[0]) and all(size == 1 for size in dims(value) or ()):
        mask, value = indices[0], g.Reshape(value, [])
        if trailing := list(range(g.rank(mask), g.rank(x))):
            mask = g.Unsqueeze(mask, axes=trailing)
        return g.Where(mask, g.Add(x, value) if accumulate else value, x)
    lines = [line for index in indices for line in _coordinates(g, index)]
    whole = lines[0]
    for line in lines[1:]:
        whole = whole if same_shape(whole, line) else g.Expand(whole, g.shape(line))
    index = g.Concat(*(g.Unsqueeze(g.expand(line, whole), axes=[g.rank(whole)]) for line in lines), axis=g.rank(whole))
    sizes = [g.shape(whole, axis) for axis in range(g.rank(whole))]
    sizes += [g.shape(x, axis) for axis in range(len(lines), g.rank(x))]
    if g.rank(value) > len(sizes):
        value = g.Squeeze(value, axes=list(range(g.rank(value) - len(sizes))))
    updates = g.Expand(value, g.vector(sizes))
    return scatter_nd_add(g, x, index, updates) if accumulate else g.ScatterND(x, index, updates)


def _is_mask(index: Value) -> bool:
    return index.dtype == DataType.BOOL


def _coordinates(g: Context, index: Value) -> list[Value]:
    """An index for each axis that this one covers."""
    if not _is_mask(index):
        return [g.cast(index, "int64")]
    coordinates = g.NonZero(index)
    return [g.Gather(coordinates, axis, axis=0) for axis in range(g.rank(index))]


@lowers("put_along_axis")
def put_along_axis(
    g: Context,
    x: Value,
    index: Value,
    values: Value,
    *,
    axis: int,
    reduce: str = "assign",
    include_self: bool = True,
    from_paddle2: bool = False,
) -> Value:
    axis, values = g.axis(x, axis), g.cast(values, x)
    if not same_shape(values, index):
        values = g.Slice(values, [0] * g.rank(values), g.shape(index)) if g.rank(values) == g.rank(index) else values
        values = g.expand(values, index)
    if reduce == "assign":
        return g.ScatterElements(x, index, values, axis=axis)
    if reduce not in _REDUCTIONS:
        raise Unsupported(f"ONNX has no reduction {reduce!r}")
    reduction = _REDUCTIONS[reduce]
    if not include_self:
        neutral = values if reduction in ("min", "max") else g.expand(g.const(int(reduction == "mul"), x), index)
        x = g.ScatterElements(x, index, neutral, axis=axis)
    total = g.ScatterElements(x, index, values, axis=axis, reduction=reduction)
    if reduce != "mean":
        return total
    own = g.expand(g.const(int(include_self), x), x)
    counts = g.ScatterElements(own, index, g.expand(g.const(1, x), index), axis=axis, reduction="add")
    counts = g.Max(counts, g.const(1, x))
    floors = data_type(x).is_integer() and not from_paddle2
    return g.Div(g.Sub(total, g.Mod(total, counts)) if floors else total, counts)
