"""Reading and writing slices: `x[a:b:c]`, and `x[a:b:c] = y`."""

from collections.abc import Sequence
from typing import NamedTuple

from onnx_ir import Value

from p2o_opt.exporter.arrays import item_at, items_of, part_of
from p2o_opt.exporter.context import Context, Ints
from p2o_opt.exporter.ops.numeric import listed_values
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.infer import refine
from p2o_opt.graph.query import dims, scalar

END = 2**63 - 1  # beyond any size
_FAR = 10**9  # Paddle writes an open end as this or more

_BOUNDS = "Input StartsTensor|StartsTensorList*|@starts EndsTensor|EndsTensorList*|@ends"
legacy("slice", _BOUNDS)
legacy("strided_slice", f"{_BOUNDS} StridesTensor|StridesTensorList*|@strides", from_paddle2=True)
legacy("set_value", f"{_BOUNDS} StepsTensorList*|@steps ValueTensor", from_paddle2=True)
legacy("crop_tensor", "X ShapeTensor*|Shape|@shape OffsetsTensor*|Offsets|@offsets", to="crop")
legacy("crop", "X @shape Offsets|@offsets Y")


class Span(NamedTuple):
    """One axis of a slice. The bounds are vectors of one element, with the meaning that they have in Python."""

    axis: int
    start: Value
    end: Value
    step: Value
    is_index: bool  # it takes the one element at `start`


def _spans(
    g: Context,
    x: Value,
    axes: Sequence[int],
    bounds: Sequence[Ints | None],
    decreased: Sequence[int],
    from_paddle2: bool = False,
) -> list[Span]:
    spans, dropped = [], {g.axis(x, axis) for axis in decreased}
    for index, axis in enumerate(g.axis(x, axis) for axis in axes):
        start, end, step = (_item(g, bound, index) for bound in bounds)
        if (scalar(step) or -1) < 0:
            end = _backward_end(g, g.shape(x, axis), start, end, step, from_paddle2)
        if (scalar(end) or 0) >= _FAR and (scalar(step) or 0) > 0:
            end = g.vector(END)
        first, last = scalar(start), scalar(end)
        is_index = axis in dropped and (first is None or last is None or first == -1 or last == first + 1)
        spans.append(Span(axis, start, end, step, is_index))
    return spans


def _backward_end(g: Context, size: Value, start: Value, end: Value, step: Value, from_paddle2: bool) -> Value:
    """The end that makes ONNX stop where Paddle does, under a step that may be negative."""
    first, last = scalar(start), scalar(end)
    if not from_paddle2:  # as in Python, nothing lies before the first element
        is_safe = first is not None and first >= -(scalar(size) or 1)
        moved = end if is_safe else g.Where(g.Less(start, g.Neg(size)), [0], end)
    elif last is not None and (last == -1 or last <= -_FAR):  # how Paddle 2 and 3 say "through the first element"
        moved = g.vector(-END)
    elif last is not None and last >= 0:
        moved = end
    else:  # only a write reaches the first element by any other end
        bounded = g.Max(end, g.Neg(size)) if g.op.type == "strided_slice" else end
        moved = g.Where(g.Equal(end, -1), [-END], bounded)
    return moved if moved is end or scalar(step) is not None else g.Where(g.Less(step, 0), moved, end)


def _item(g: Context, bound: Ints | None, index: int) -> Value:
    if bound is None or g.ints(bound) == []:
        return g.vector(1)
    if isinstance(bound, list):
        return g.vector(bound[index])
    vector = g.vector(bound)
    return vector if g.size(vector, 0) == 1 else g.Gather(vector, [index])


def _is_whole(span: Span) -> bool:
    return [scalar(bound) for bound in (span.start, span.end, span.step)] == [0, END, 1]


def _cut(g: Context, x: Value, spans: Sequence[Span]) -> Value:
    if not (spans := [span for span in spans if not _is_whole(span)]):
        return x
    axes, starts, ends, steps, _ = zip(*spans, strict=True)
    has_steps = any(scalar(step) != 1 for step in steps)
    result = g.Slice(x, g.vector(starts), g.vector(ends), list(axes), g.vector(steps) if has_steps else None)
    refine(result, [None if axis in axes else size for axis, size in enumerate(dims(x) or ())])
    return result


def _read(g: Context, x: Value, spans: list[Span], decreased: Sequence[int]) -> Value:
    dropped, indices = {g.axis(x, axis) for axis in decreased}, {s.axis: s.start for s in spans if s.is_index}
    x = _cut(g, x, [span for span in spans if not span.is_index])
    for axis in sorted(dropped, reverse=True):
        x = g.Gather(x, g.Squeeze(indices[axis], axes=[0]) if axis in indices else 0, axis=axis)
    return x


@lowers("slice")
def slice_(
    g: Context, x: Value, starts: Ints, ends: Ints, *, axes: list[int], decrease_axis: Sequence[int] = ()
) -> Value:
    if items_of(x):
        is_item = not g.declared().is_array
        return item_at(g, x, g.vector(starts)) if is_item else part_of(g, x, g.vector(starts), g.vector(ends))
    return _read(g, x, _spans(g, x, axes, (starts, ends, None), decrease_axis), decrease_axis)


@lowers("strided_slice")
def strided_slice(
    g: Context,
    x: Value,
    starts: Ints,
    ends: Ints,
    strides: Ints,
    *,
    axes: list[int],
    decrease_axis: Sequence[int] = (),
    from_paddle2: bool = False,
) -> Value:
    return _read(g, x, _spans(g, x, axes, (starts, ends, strides), decrease_axis, from_paddle2), decrease_axis)


@lowers("crop")
def crop(g: Context, x: Value, shape: Ints | None, offsets: Ints | None, like: Value | None) -> Value:
    """A size of -1 takes all that follows the offset."""
    starts = g.vector([0] * g.rank(x) if offsets is None or g.ints(offsets) == [] else offsets)
    sizes = g.vector(shape) if like is None else g.shape(like)
    if (known := g.ints(sizes)) is not None:
        return g.Slice(x, starts, g.Add(starts, [_FAR if size < 0 else size for size in known]))
    return g.Slice(x, starts, g.Add(starts, g.Where(g.Less(sizes, 0), g.shape(x), sizes)))


@lowers("set_value")
def set_value(
    g: Context,
    x: Value,
    starts: Ints,
    ends: Ints,
    steps: Ints | None,
    value: Value | None,
    *,
    axes: list[int],
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    shape: Sequence[int] = (),
    from_paddle2: bool = False,
) -> Value:
    if value is None:
        numbers = listed_values(g)
        value = g.const(numbers[0], x) if len(numbers) == 1 else g.Reshape(g.const(numbers, x), list(shape))
    spans = _spans(g, x, axes, (starts, ends, steps), decrease_axes, from_paddle2)
    value = _aligned(g, g.cast(value, x), g.rank(x), [g.axis(x, axis) for axis in decrease_axes], none_axes)
    return _write(g, x, [span for span in spans if not _is_whole(span)], value)


@lowers("set_value_with_tensor")
def set_value_with_tensor(
    g: Context,
    x: Value,
    value: Value,
    starts: Ints,
    ends: Ints,
    steps: Ints,
    *,
    axes: list[int],
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
) -> Value:
    return set_value(g, x, starts, ends, steps, value, axes=axes, decrease_axes=decrease_axes, none_axes=none_axes)


def _aligned(g: Context, value: Value, rank: int, decreased: Sequence[int], none_axes: Sequence[int]) -> Value:
    """The value broadcasts against the slice as Python sees it. Give it the axes of the slice as it lies in `x`."""
    seen: list[int | None] = []
    for axis in range(rank + 1):
        seen += [None] * sum(min(new, rank) == axis for new in none_axes)
        seen += [axis] if axis < rank and axis not in decreased else []
    own = ([None] * g.rank(value) + seen)[len(seen) :]
    if extra := [position for position, axis in enumerate(own) if axis is None]:
        value = g.Squeeze(value, axes=extra)
    missing = [axis for axis in range(rank) if axis not in own]
    return g.Unsqueeze(value, axes=missing) if missing and g.rank(value) else value


def _write(g: Context, x: Value, spans: list[Span], value: Value) -> Value:
    """Write the later spans into the first one's slice, and put that slice back."""
    if not spans:
        return g.expand(value, x)
    span, axis = spans[0], spans[0].axis
    start, end = scalar(span.start), scalar(span.end)
    if span.is_index:
        part = g.Gather(x, span.start, axis=axis)
        end = None if start is None else start + 1 or END
    else:
        part = _cut(g, x, [span])
    part = _write(g, part, spans[1:], value)
    size = g.size(x, axis)
    if start is not None and end is not None and size is not None:
        start, end, _ = slice(start, end).indices(size)
        end = END if end == size else max(start, end)
    if start is not None and end is not None and (span.is_index or scalar(span.step) == 1) and _ordered(start, end):
        head = [g.Slice(x, [0], [start], [axis])] if start else []
        tail = [g.Slice(x, [end], [END], [axis])] if end != END else []
        result = g.Concat(*head, part, *tail, axis=axis)
    else:
        places = span.start if span.is_index else _cut(g, g.indices(x, axis), [span._replace(axis=0)])
        places = g.Reshape(places, [-1] + [1] * (g.rank(x) - axis - 1))
        result = g.ScatterElements(x, g.expand(places, part), part, axis=axis)
    refine(result, dims(x))
    return result


def _ordered(start: int, end: int) -> bool:
    """Whether the start is not past the end, whatever the size."""
    return start == 0 or end == END or 0 <= start <= end or start <= end < 0
