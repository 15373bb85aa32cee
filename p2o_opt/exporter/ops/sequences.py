"""Fluid's operators on LoD tensors, whose rows are sequences of different lengths, one after the other."""

import functools
from collections.abc import Sequence

import numpy as np
from onnx_ir import DataType, Value

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.gathering import embedding
from p2o_opt.exporter.ops.packing import (
    column,
    coordinates_of_rows,
    counts_of_kept,
    longest,
    neighbours,
    reversed_rows,
    rows_of_spans,
    rows_or_fill,
    starts,
    to_packed,
    to_padded,
)
from p2o_opt.exporter.ops.patches import unfold, window_count
from p2o_opt.exporter.ops.selecting import where_true
from p2o_opt.exporter.ops.slicing import END
from p2o_opt.exporter.ops.spatial import length, positions
from p2o_opt.exporter.program import variables
from p2o_opt.exporter.registry import legacy, lowers

_CONTEXT = {"contextLength": "context_length", "contextStart": "context_start", "paddingTrainable": "padding_trainable"}

legacy("sequence_pool sequence_softmax sequence_reshape sequence_enumerate sequence_erase add_position_encoding")
legacy("lod_reset sequence_expand sequence_expand_as im2sequence", "X Y")
legacy("sequence_pad", "X PadValue", "Out Length")
legacy("sequence_unpad", "X Length")
legacy("sequence_reverse", "X", "Y")
legacy("sequence_concat fusion_seqpool_concat", "X*")
legacy("sequence_slice", "X Offset Length")
legacy("sequence_scatter", "X Ids Updates")
legacy("sequence_conv", "X PaddingData Filter", rename=_CONTEXT)
legacy("row_conv", "X Filter")
legacy("fusion_seqconv_eltadd_relu", "X Filter Bias", rename=_CONTEXT)
legacy("fusion_seqexpand_concat_fc", "X* FCWeight FCBias")
legacy("fused_embedding_seq_pool", "W Ids")


@lowers("lod_lengths")
def lod_lengths(g: Context, x: Value) -> Value:
    return g.lengths(0)


@lowers("lod_reset")
def lod_reset(g: Context, x: Value, y: Value | None, *, target_lod: Sequence[int] = (), append: bool = False) -> Value:
    """`y` gives its own LoD, or else holds the offsets."""
    if y is not None and (y.dtype != DataType.INT32 or g.has_lod(1)):
        g.set_lod(*g.lod(1))
        return x
    offsets = g.vector(y or target_lod)
    outer = g.lod(0) if append and g.has_lod(0) else ()
    g.set_lod(*outer, g.Sub(g.Slice(offsets, [1], [END]), g.Slice(offsets, [0], [-1])))
    return x


@lowers("sequence_pad")
def sequence_pad(g: Context, x: Value, fill: Value, *, padded_length: int = -1) -> tuple[Value, Value]:
    lengths = g.lengths(0)
    g.set_lod(*g.lod(0)[:-1])
    padded = to_padded(g, x, lengths, fill, None if padded_length < 0 else g.const(padded_length))
    is_column = g.op.outputs[1] is not None and len(g.declared(1).shape or ()) == 2  # as before Paddle 1.6
    return padded, column(g, lengths) if is_column else lengths


@lowers("sequence_unpad")
def sequence_unpad(g: Context, x: Value, lengths: Value) -> Value:
    lengths = g.vector(lengths)
    g.set_lod(lengths)
    return to_packed(g, g.Unsqueeze(x, axes=[2]) if g.rank(x) == 2 else x, lengths)


@lowers("sequence_pool")
def sequence_pool(g: Context, x: Value, *, pooltype: str = "AVERAGE", pad_value: float = 0.0) -> Value:
    g.set_lod(*g.lod(0)[:-1])
    return _pooled(g, x, g.lengths(0), pooltype, pad_value)


def _pooled(g: Context, x: Value, lengths: Value, kind: str, empty: float = 0.0) -> Value:
    if kind in ("FIRST", "LAST"):
        rows = starts(g, lengths) if kind == "FIRST" else g.Add(starts(g, lengths), g.Sub(lengths, 1))
        return rows_or_fill(g, x, rows, g.Greater(lengths, 0), empty)
    reduce, neutral = ("ReduceMax", -np.inf) if kind == "MAX" else ("ReduceSum", 0)
    padded = to_padded(g, x, lengths, neutral, g.Max(longest(g, lengths), 1))
    result, counts = g.emit(reduce, padded, axes=[1], keepdims=0), column(g, g.cast(lengths, x), g.rank(x))
    if kind not in ("MAX", "SUM"):
        result = g.Div(result, {"AVERAGE": counts, "SQRT": g.Sqrt(counts)}[kind])
    return g.Where(g.Greater(counts, 0), result, empty)


@lowers("fusion_seqpool_concat")
def pool_and_concat(g: Context, parts: list[Value], *, pooltype: str = "SUM", axis: int = 1) -> Value:
    pooled = [_pooled(g, x, g.lod(var)[-1], pooltype) for x, var in zip(parts, variables(g.op.inputs), strict=True)]
    g.set_lod(g.expand(g.const(1), g.lengths(0)))
    return g.Concat(*pooled, axis=axis)


@lowers("fused_embedding_seq_pool")
def embed_and_pool(g: Context, table: Value, ids: Value, *, padding_idx: int = -1) -> Value:
    g.set_lod()
    return _pooled(g, g.Flatten(embedding(g, ids, table, padding_idx=padding_idx)), g.lengths(1), "SUM")


@lowers("sequence_softmax")
def sequence_softmax(g: Context, x: Value) -> Value:
    padded = to_padded(g, g.Reshape(x, [-1]), g.lengths(0), -np.inf)
    return g.Reshape(to_packed(g, g.Softmax(padded, axis=1), g.lengths(0)), g.shape(x))


@lowers("sequence_expand")
def sequence_expand(g: Context, x: Value, y: Value, *, ref_level: int = -1) -> Value:
    """Each sequence of `x`, or each row if it has no LoD, is repeated as often as its sequence in `y` is long."""
    sources = coordinates_of_rows(g, g.lod(1)[ref_level])[0]
    if not g.has_lod(0):
        g.set_lod()
        return g.Gather(x, sources, axis=0)
    return chosen_sequences(g, x, g.lengths(0), sources)


def chosen_sequences(g: Context, x: Value, lengths: Value, which: Value) -> Value:
    """These sequences of `x`, as the operator's result."""
    g.set_lod(chosen := g.Gather(lengths, which))
    return g.Gather(x, rows_of_spans(g, g.Gather(starts(g, lengths), which), chosen), axis=0)


@lowers("sequence_expand_as")
def sequence_expand_as(g: Context, x: Value, y: Value) -> Value:
    g.set_lod(*g.lod(1))
    return g.Gather(x, coordinates_of_rows(g, g.lengths(1))[0], axis=0)


@lowers("fusion_seqexpand_concat_fc")
def expand_concat_fc(
    g: Context, parts: list[Value], weight: Value, bias: Value | None, *, fc_activation: str = "identity"
) -> Value:
    sequence = coordinates_of_rows(g, g.lengths(0))[0]
    y = g.MatMul(g.Concat(parts[0], *(g.Gather(x, sequence, axis=0) for x in parts[1:]), axis=1), weight)
    return activated(g, y if bias is None else g.Add(y, bias), fc_activation)


def activated(g: Context, x: Value, name: str) -> Value:
    if name in ("identity", ""):
        return x
    return g.emit({"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}[name], x)


@lowers("sequence_reverse")
def sequence_reverse(g: Context, x: Value) -> Value:
    return reversed_rows(g, x, g.lengths(0))


@lowers("sequence_concat")
def sequence_concat(g: Context, parts: list[Value]) -> Value:
    """Sequence `i` of the result is sequence `i` of each part in turn."""
    each = [g.lod(var)[-1] for var in variables(g.op.inputs)]
    g.set_lod(functools.reduce(g.Add, each))
    lengths = g.Concat(*each, axis=0)
    spans = [g.Reshape(g.Transpose(g.Reshape(v, [len(parts), -1])), [-1]) for v in (starts(g, lengths), lengths)]
    return g.Gather(g.Concat(*parts, axis=0), rows_of_spans(g, *spans), axis=0)


@lowers("sequence_slice")
def sequence_slice(g: Context, x: Value, offsets: Value, lengths: Value) -> Value:
    g.set_lod(lengths := g.vector(lengths))
    return g.Gather(x, rows_of_spans(g, g.Add(starts(g, g.lengths(0)), g.vector(offsets)), lengths), axis=0)


@lowers("sequence_reshape")
def sequence_reshape(g: Context, x: Value, *, new_dim: int) -> Value:
    g.set_lod(g.Div(g.Mul(g.lengths(0), length(g, x, 1)), new_dim))
    return g.Reshape(x, [-1, new_dim])


@lowers("sequence_scatter")
def sequence_scatter(g: Context, x: Value, columns: Value, updates: Value) -> Value:
    """Sequence `i` of the updates is added to row `i`."""
    flat = g.Add(g.Mul(coordinates_of_rows(g, g.lengths(1))[0], length(g, x, 1)), g.vector(columns))
    g.set_lod()
    return g.Reshape(g.ScatterElements(g.Reshape(x, [-1]), flat, g.Reshape(updates, [-1]), reduction="add"), g.shape(x))


@lowers("sequence_enumerate")
def sequence_enumerate(g: Context, x: Value, *, win_size: int, pad_value: int = 0) -> Value:
    return neighbours(g, g.Reshape(x, [-1]), g.lengths(0), range(win_size), pad_value)


@lowers("sequence_erase")
def sequence_erase(g: Context, x: Value, *, tokens: Sequence[int] = ()) -> Value:
    kept = g.expand(g.const(True), flat := g.Reshape(x, [-1]))
    for token in tokens:
        kept = g.And(kept, g.Not(g.Equal(flat, token)))
    g.set_lod(*g.lod(0)[:-1], counts_of_kept(g, kept, g.lengths(0)))
    return column(g, g.Gather(flat, where_true(g, kept)))


@lowers("sequence_conv")
def sequence_conv(
    g: Context,
    x: Value,
    padding: Value | None,
    weight: Value,
    *,
    context_length: int,
    context_start: int = 0,
    padding_trainable: bool = False,
) -> Value:
    if padding_trainable:
        raise Unsupported("its padding is trained")
    windows = neighbours(g, x, g.lengths(0), range(context_start, context_start + context_length))
    return g.MatMul(g.Flatten(windows), weight)


@lowers("fusion_seqconv_eltadd_relu")
def sequence_conv_relu(
    g: Context, x: Value, weight: Value, bias: Value, *, context_length: int, context_start: int = 0
) -> Value:
    y = sequence_conv(g, x, None, weight, context_length=context_length, context_start=context_start)
    return g.Relu(g.Add(y, bias))


@lowers("row_conv")
def row_conv(g: Context, x: Value, weight: Value) -> Value:
    """Each feature is filtered over the steps that follow. Without a LoD, `x` is [sequence, step, feature]."""
    is_padded = g.rank(x) == 3
    lengths = g.Expand(g.shape(x, 1), g.shape(x, 0)) if is_padded else g.lengths(0)
    windows = neighbours(g, g.Flatten(x, axis=g.rank(x) - 1), lengths, range(g.fixed(g.shape(weight, 0), "size")[0]))
    y = g.ReduceSum(g.Mul(windows, weight), axes=[1], keepdims=0)
    return g.Reshape(y, g.shape(x)) if is_padded else y


@lowers("add_position_encoding")
def add_position_encoding(g: Context, x: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    steps = g.indices(x, 1) if g.rank(x) == 3 else coordinates_of_rows(g, g.lengths(0))[1]
    half = g.fixed(g.shape(x, -1), "width")[0] // 2
    periods = 10000.0 ** np.linspace(0, 1, half) if half > 1 else [10000.0]
    angles = g.Div(column(g, g.cast(steps, "float64")), periods)
    return g.Add(g.Mul(x, alpha), g.Mul(g.cast(g.Concat(g.Sin(angles), g.Cos(angles), axis=1), x), beta))


@lowers("im2sequence")
def im2sequence(
    g: Context,
    x: Value,
    sizes: Value | None,
    *,
    kernels: Sequence[int],
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0, 0, 0),
    out_stride: Sequence[int] = (1, 1),
) -> Value:
    """Each image is the sequence of its windows. In a batch of several, `sizes` says how much is not padding."""
    windows = unfold(g, x, kernel_sizes=kernels, strides=strides, paddings=paddings, dilations=(1, 1))
    rows, batch = g.Flatten(g.Transpose(windows, perm=[0, 2, 1]), axis=2), g.shape(x, 0)
    if sizes is None:
        g.set_lod(g.Expand(g.shape(windows, 2), batch))
        return rows
    inside = []
    for axis in (0, 1):
        whole, step = g.shape(x, 2 + axis), out_stride[axis]
        own = g.Div(g.Add(g.Gather(g.cast(sizes, "int64"), [axis], axis=1), step - 1), step)
        own = g.Where(g.Greater(batch, 1), own, whole)
        margin = paddings[axis] + paddings[2 + axis]
        most, count = (window_count(g, g.Add(size, margin), kernels[axis], strides[axis]) for size in (whole, own))
        inside.append(g.Unsqueeze(g.Less(positions(g, most), count), axes=[2 - axis]))
    kept = g.Flatten(g.And(*inside))
    g.set_lod(g.ReduceSum(g.cast(kept, "int64"), axes=[1], keepdims=0))
    return g.Gather(rows, where_true(g, kept), axis=0)
