"""Operators that repeat a tensor's elements."""

from onnx_ir import Value

from p2o_opt.exporter.context import Context, Ints
from p2o_opt.exporter.ops.reshaping import flatten
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.contents import contents
from p2o_opt.graph.infer import refine
from p2o_opt.graph.query import dims, rank, scalar

legacy("tile", "X RepeatTimes|repeat_times_tensor*|@repeat_times")
legacy("expand", "X ExpandTimes|expand_times_tensor*|@expand_times", to="tile")
legacy("expand_v2", "X Shape|expand_shapes_tensor*|@shape", to="expand")
legacy("expand_as_v2", "X Y|target_tensor", to="expand_as")
legacy("expand_as", "X target_tensor", to="tile_as")
legacy("broadcast_tensors meshgrid", "X*", "Out*")
legacy(
    "repeat_interleave", "X RepeatsTensor|@Repeats", to="repeat_interleave_with_tensor_index", rename={"dim": "axis"}
)


@lowers("tile")
def tile(g: Context, x: Value, repeat_times: Ints) -> Value:
    times = g.vector(repeat_times)
    extra = g.rank_of_shape(times) - g.rank(x)
    x = g.Unsqueeze(x, axes=list(range(extra))) if extra > 0 else x
    times = g.vector([1] * -extra, times) if extra < 0 else times
    if g.rank(x) == 0:
        return x
    result, known = g.Tile(x, times), contents(times)
    if known is not None:
        sizes = zip(dims(x) or (), known.tolist(), strict=True)
        refine(result, [size if count == 1 else count if size == 1 else None for size, count in sizes])
    return result


@lowers("tile_as")
def tile_as(g: Context, x: Value, target: Value) -> Value:
    return tile(g, x, g.Div(g.shape(target), g.shape(x)))


@lowers("expand")
def expand(g: Context, x: Value, shape: Ints) -> Value:
    """Paddle's -1 keeps a size, as ONNX's 1 does."""
    target = g.vector(shape)
    if (known := g.ints(target)) is not None:
        return g.Expand(x, [abs(size) for size in known])
    parts = contents(target)
    if parts is not None and all(size is not None and size != -1 for size in parts):
        return g.Expand(x, target)
    result = g.Expand(x, g.Abs(target))
    if parts is not None and rank(result) == len(parts):
        refine(result, [None if size in (-1, 1) or not isinstance(size, int) else size for size in parts])
    return result


@lowers("expand_as")
def expand_as(g: Context, x: Value, y: Value | None, *, target_shape: list[int] | None = None) -> Value:
    return expand(g, x, g.vector(target_shape) if y is None else g.shape(y))


@lowers("broadcast_tensors")
def broadcast_tensors(g: Context, parts: list[Value]) -> list[Value]:
    whole = parts[0]
    for part in parts[1:]:
        whole = g.Expand(whole, g.shape(part))
    return [whole, *(g.Expand(part, g.shape(whole)) for part in parts[1:])]


@lowers("meshgrid")
def meshgrid(g: Context, lines: list[Value]) -> list[Value]:
    lines = [line if g.rank(line) else g.Reshape(line, [1]) for line in lines]
    if len(lines) == 1:
        return lines
    shape = g.vector([g.shape(line) for line in lines])
    others = [[other for other in range(len(lines)) if other != axis] for axis in range(len(lines))]
    return [g.Expand(g.Unsqueeze(line, axes=axes), shape) for line, axes in zip(lines, others, strict=True)]


@lowers("repeat_interleave")
def repeat_interleave(g: Context, x: Value, *, repeats: int, axis: int = 0) -> Value:
    axis = g.axis(x, axis)
    copies = g.Expand(g.Unsqueeze(x, axes=[axis + 1]), [repeats] + [1] * (g.rank(x) - axis - 1))
    return flatten(g, copies, start_axis=axis, stop_axis=axis + 1)


@lowers("repeat_interleave_with_tensor_index")
def repeat_each(g: Context, x: Value, repeats: Value, *, axis: int = 0) -> Value:
    if count := scalar(repeats):  # not 0: onnxruntime drops an Expand from one element to none
        return repeat_interleave(g, x, repeats=count, axis=axis)
    axis = g.axis(x, axis)
    counts = g.Expand(g.vector(repeats), g.shape(x, axis))
    most = g.ReduceMax(g.vector(counts, 0), keepdims=0)
    is_copy = g.Less(g.Range(0, most, 1), g.Unsqueeze(counts, axes=[1]))
    return g.Gather(x, g.Gather(g.NonZero(is_copy), 0, axis=0), axis=axis)
