"""Tensor arrays: the lists that a program appends to and stacks."""

from onnx_ir import Value

from p2o_opt.errors import NeedsOpset
from p2o_opt.exporter.arrays import SEQUENCE_OPSET, Items, empty_array, holding, item_at, items_of, part_of, stand_in
from p2o_opt.exporter.context import Context, Ints
from p2o_opt.exporter.ops.slicing import END
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.infer import refine
from p2o_opt.graph.nested import branch
from p2o_opt.graph.query import dims, scalar

legacy("write_to_array", ">Out X I", to="array_write")
legacy("read_from_array", "X I", to="array_read")
legacy("lod_array_length", to="array_length")
legacy("tensor_array_to_tensor", "X", "Out OutIndex", to="array_to_tensor")


@lowers("create_array")
def create_array(g: Context) -> Value:
    """Paddle may leave the type open. The first write settles it."""
    return empty_array(g, g.declared().dtype or "float32")


@lowers("assign_array")
def assign_array(g: Context, array: Value) -> Value:
    return array


@lowers("array_length")
def array_length(g: Context, array: Value) -> Value:
    length = g.shape(array, 0) if g.opset < SEQUENCE_OPSET else g.vector(g.SequenceLength(array))
    length.meta["length of"] = array
    return length


@lowers("array_write")
def array_write(g: Context, array: Value, x: Value, index: Value) -> Value:
    before = _items(array)
    items = before | Items(dims(x))
    appends = index.meta.get("length of") is array or (before.are_none and scalar(index) == 0)
    if g.opset < SEQUENCE_OPSET:
        if items.sizes is None or None in items.sizes:
            raise NeedsOpset("an array whose items may differ in shape", SEQUENCE_OPSET)
        return holding(_write_stacked(g, array, x, None if appends else g.scalar(index, "int64")), items)
    array = empty_array(g, x) if before.are_none else array
    if appends:
        return holding(g.SequenceInsert(array, x), items)
    at, replace, extend = g.scalar(index, "int64"), g.child(), g.child()
    replaced = replace.SequenceInsert(replace.SequenceErase(array, at), x, at)
    extended = extend.SequenceInsert(array, x, at)
    (result,) = branch(g, g.Less(at, g.SequenceLength(array)), (replace, [replaced]), (extend, [extended]))
    return holding(result, items)


def _write_stacked(g: Context, array: Value, x: Value, at: Value | None) -> Value:
    grown = g.Unsqueeze(x, axes=[0])
    if _items(array).are_none:
        length = g.const(0)
    else:
        length = g.scalar(g.shape(array, 0), "int64")
        grown = g.Concat(g.Reshape(array, g.vector(-1, g.shape(x) if g.rank(x) else [])), grown, axis=0)
    if at is not None:
        steps = g.Range(0, g.Max(length, g.Add(at, 1)), 1)
        grown = g.Gather(grown, g.Where(g.Equal(steps, at), length, g.Min(steps, length)), axis=0)
    refine(grown, [None, *(dims(x) or ())])
    return grown


@lowers("array_read")
def array_read(g: Context, array: Value, index: Value) -> Value:
    if _items(array).are_none:  # only an iteration or a branch that never runs can read it
        declared = g.declared()
        return stand_in(g, declared.dtype or array, [None] * len(declared.shape or ()))
    return item_at(g, array, index)


@lowers("slice_array")
def slice_array(g: Context, array: Value, starts: Ints, ends: Ints) -> Value:
    return part_of(g, array, g.vector(starts), g.vector(ends))


@lowers("slice_array_dense")
def slice_array_dense(g: Context, array: Value, starts: Ints) -> Value:
    return array_read(g, array, g.vector(starts))


@lowers("array_pop")
def array_pop(g: Context, array: Value, *, index: int = -1) -> tuple[Value, Value]:
    item = array_read(g, array, g.const(index))
    if g.opset >= SEQUENCE_OPSET:
        return holding(g.SequenceErase(array, index), _items(array)), item
    tail = [g.Slice(array, [index + 1], [END], [0])] if index != -1 else []
    return holding(g.Concat(g.Slice(array, [0], [index], [0]), *tail, axis=0), _items(array)), item


@lowers("array_to_tensor")
def array_to_tensor(g: Context, array: Value, *, axis: int = 0, use_stack: bool = False) -> Value:
    sizes = _items(array).sizes
    rank = len(g.declared().shape or ()) if sizes is None else len(sizes) + int(use_stack)
    axis %= max(rank, 1)
    if g.opset >= SEQUENCE_OPSET:
        result = g.ConcatFromSequence(array, axis=axis, new_axis=int(use_stack))
    else:
        order = [*range(1, axis + 1), 0, *range(axis + 1, g.rank(array))]
        result = g.Transpose(array, perm=order) if axis else g.Identity(array)
        if not use_stack:
            result = g.Reshape(result, g.vector([0] * axis, -1, [g.shape(array, i + 1) for i in range(axis + 1, rank)]))
    if sizes is not None:
        refine(result, [*sizes[:axis], None, *sizes[axis if use_stack else axis + 1 :]])
    return result


def _items(array: Value) -> Items:
    return items_of(array) or Items()
