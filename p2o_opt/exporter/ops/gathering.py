"""Reading elements by index or by mask."""

from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.query import same_shape, scalar

legacy("gather", "X Index Axis|@axis")
legacy("gather_nd index_sample", "X Index")
legacy("index_select", "X Index", rename={"dim": "axis"})
legacy("take_along_axis", "Input Index", "Result", rename={"Axis": "axis"})
legacy("lookup_table_v2", "Ids W", to="embedding")
legacy("lookup_table", "Ids W")
legacy("one_hot_v2", "X depth_tensor|@depth", to="one_hot")
legacy("one_hot", "X depth_tensor|@depth", to="one_hot_v1")
legacy("masked_select", "X Mask", "Y")
legacy("masked_fill", "x mask value", "out")
legacy("where_index", "Condition", to="nonzero")
legacy("sequence_mask", "X MaxLenTensor|@maxlen", "Y")
legacy("multiplex", "X* Ids")


@lowers("gather")
def gather(g: Context, x: Value, index: Value, axis: Value | None) -> Value:
    index = g.Squeeze(index, axes=[1]) if g.rank(index) == 2 else index
    return g.Gather(x, index, axis=0 if axis is None else g.axis(x, axis))


@lowers("index_select")
def index_select(g: Context, x: Value, index: Value, *, axis: int = 0) -> Value:
    return g.Gather(x, index if g.rank(index) == 1 else g.Reshape(index, [-1]), axis=g.axis(x, axis))


@lowers("gather_nd")
def gather_nd(g: Context, x: Value, index: Value) -> Value:
    if g.size(index, -1) == 0:
        return g.Expand(x, g.vector([g.shape(index, axis) for axis in range(g.rank(index) - 1)], g.shape(x)))
    return g.GatherND(x, g.cast(index, "int64"))


@lowers("index_sample")
def index_sample(g: Context, x: Value, index: Value) -> Value:
    return g.GatherElements(x, index, axis=1)


@lowers("take_along_axis")
def take_along_axis(g: Context, x: Value, index: Value, *, axis: int) -> Value:
    return g.GatherElements(x, index, axis=g.axis(x, axis))


@lowers("multiplex")
def multiplex(g: Context, choices: list[Value], index: Value) -> Value:
    rows = g.Add(g.Mul(g.vector(index), g.shape(choices[0], 0)), g.indices(index, 0))
    return g.Gather(g.Concat(*choices, axis=0), rows, axis=0)


@lowers("embedding")
def embedding(g: Context, ids: Value, table: Value, *, padding_idx: int = -1) -> Value:
    """The padding row reads as zeros, whatever the table holds there."""
    if padding_idx == -1:
        return g.Gather(table, ids, axis=0)
    if table.const_value is not None:
        rows = table.const_value.numpy()
        if rows[padding_idx].any():
            rows = rows.copy()
            rows[padding_idx] = 0
            table = g.const(rows)
        return g.Gather(table, ids, axis=0)
    is_padding = g.Unsqueeze(g.Equal(ids, padding_idx), axes=[g.rank(ids)])
    return g.Where(is_padding, g.const(0, table), g.Gather(table, ids, axis=0))


@lowers("lookup_table")
def lookup_table(g: Context, ids: Value, table: Value, *, padding_idx: int = -1) -> Value:
    return embedding(g, g.Squeeze(ids, axes=[g.rank(ids) - 1]), table, padding_idx=padding_idx)


@lowers("one_hot")
def one_hot(g: Context, x: Value, depth: Value) -> Value:
    return one_hot_v1(g, g.Unsqueeze(x, axes=[g.rank(x)]), depth)


@lowers("one_hot_v1")
def one_hot_v1(g: Context, x: Value, depth: Value) -> Value:
    classes = g.Range(0, g.Reshape(g.cast(depth, "int64"), []), 1)
    return g.cast(g.Equal(g.cast(x, "int64"), classes), g.declared().dtype or "float32")


@lowers("sequence_mask")
def sequence_mask(g: Context, lengths: Value, limit: Value | None) -> Value:
    if limit is None or (scalar(limit) or 0) < 0:
        limit = g.ReduceMax(lengths, keepdims=0)
    steps = g.cast(g.Range(0, g.Reshape(g.cast(limit, "int64"), []), 1), lengths)
    return g.cast(g.Less(steps, g.Unsqueeze(lengths, axes=[g.rank(lengths)])), g.declared().dtype)


@lowers("nonzero")
def nonzero(g: Context, x: Value) -> Value:
    return g.Transpose(g.NonZero(g.cast(x, "bool")), perm=[1, 0])


@lowers("masked_select")
def masked_select(g: Context, x: Value, mask: Value) -> Value:
    if not same_shape(x, mask):
        x = g.Expand(x, g.shape(mask))
        mask = g.expand(mask, x)
    return g.Gather(g.Reshape(x, [-1]), g.Squeeze(g.NonZero(g.Reshape(mask, [-1])), axes=[0]))


@lowers("masked_fill")
def masked_fill(g: Context, x: Value, mask: Value, value: Value) -> Value:
    return g.Where(g.cast(mask, "bool"), g.cast(value, x), x)
