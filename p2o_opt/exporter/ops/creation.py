"""Tensors made from numbers: constants, fills and ranges."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx_ir import DataType, Value

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.context import Context, Ints
from p2o_opt.exporter.ops.numeric import chosen_type, is_float, listed_values
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.builder import data_type
from p2o_opt.graph.query import scalar

SHAPE = "ShapeTensor|ShapeTensorList*|@shape"

_LARGEST_MATRIX = 4096**2  # whose triangle's indices are stored

legacy("fill_constant", f"ValueTensor {SHAPE}", to="full_with_tensor")
legacy("fill_constant_batch_size_like", "Input", to="full_batch_size_like")
legacy("fill_any_like", "X @value", to="full_like", value=0.0)
legacy("fill_zeros_like", to="zeros_like")
legacy("fill_any", "X @value_float|@value", to="fill")
legacy("empty", SHAPE)
legacy("assign_value", "")
legacy("range", "Start End Step", to="arange")
legacy("range_v2", "Start End Step")
legacy("linspace", "Start Stop Num")
legacy("logspace", "Start Stop Num Base")
legacy("tril_indices triu_indices", "", "out")
legacy("eye", "@num_rows @num_columns", num_columns=-1)


def _number(value: Any, dtype: Any) -> np.ndarray:
    """Paddle stores most numbers as doubles, in which the largest integer rounds up and out of its type."""
    kind = data_type(dtype).numpy()
    if isinstance(value, str):
        value = int(value) if value.lstrip("-").isdigit() else float(value)
    if kind == np.int64 and value == 2**63:
        value = 2**63 - 1
    with np.errstate(all="ignore"):
        return np.asarray(value).astype(kind)


def filled(g: Context, shape: Value, value: Any, dtype: Any) -> Value:
    """`value` is a number, or a tensor of one element."""
    known = scalar(value) if isinstance(value, Value) else value
    if known is None:
        return g.Expand(g.scalar(value, dtype), shape)
    number = _number(known, dtype)
    if g.size(shape, 0) == 0:
        return g.const(number)
    if data_type(dtype) == DataType.BFLOAT16:
        return g.cast(filled(g, shape, known, "float32"), dtype)
    return g.ConstantOfShape(shape, value=number.reshape(1))


def batch_shape(g: Context, x: Value, shape: Sequence[int], input_dim_idx: int, output_dim_idx: int) -> Value:
    """`shape`, with one size taken from `x`, the first operand. The batch of a LoD tensor counts its sequences."""
    sizes: list[Any] = list(shape)
    sizes[output_dim_idx] = g.shape(x, input_dim_idx)
    if input_dim_idx == 0 and g.op.type == "full_batch_size_like" and g.has_lod(0):
        sizes[output_dim_idx] = g.shape(g.lengths(0))
    return g.vector(sizes)


@lowers("full")
def full(g: Context, *, shape: Sequence[int], value: float, dtype: str = "float32") -> Value:
    return filled(g, g.vector(shape), value, dtype)


@lowers("full_with_tensor")
def full_with_tensor(
    g: Context, fill: Value | None, shape: Ints, *, value: float = 0.0, str_value: str = "", dtype: str = "float32"
) -> Value:
    return filled(g, g.vector(shape), fill or str_value or value, dtype)


@lowers("full_batch_size_like")
def full_batch_size_like(
    g: Context,
    x: Value,
    *,
    shape: Sequence[int],
    value: float = 0.0,
    str_value: str = "",
    dtype: str = "float32",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
) -> Value:
    return filled(g, batch_shape(g, x, shape, input_dim_idx, output_dim_idx), str_value or value, dtype)


@lowers("full_like", "fill")
def full_like(g: Context, x: Value, value: Value, *, dtype: str | None = None) -> Value:
    return filled(g, g.Shape(x), value, chosen_type(dtype, x))


@lowers("zeros_like", "empty_like", "ones_like")
def uniform_like(g: Context, x: Value, *, dtype: str | None = None) -> Value:
    return filled(g, g.Shape(x), g.op.type == "ones_like", chosen_type(dtype, x))


@lowers("empty")
def empty(g: Context, shape: Ints, *, dtype: str = "float32") -> Value:
    return filled(g, g.vector(shape), 0, dtype)


@lowers("full_int_array")
def full_int_array(g: Context, *, value: Sequence[int], dtype: str = "int64") -> Value:
    return g.const(value, dtype)


@lowers("assign_value")
def assign_value(g: Context, *, shape: Sequence[int], dtype: str) -> Value:
    return g.const(np.reshape(listed_values(g), shape), dtype)


@lowers("arange")
def arange(g: Context, start: Value, end: Value, step: Value, *, dtype: str | None = None) -> Value:
    start, end, step = (g.scalar(value, chosen_type(dtype, start)) for value in (start, end, step))
    if is_float(start) and scalar(step) not in (1, -1):
        return _counted(g, start, step, g.Ceil(g.Div(g.Sub(end, start), step)))
    return g.Range(start, end, step)


@lowers("range_v2")
def closed_range(g: Context, start: Value, end: Value, step: Value, *, dtype: str | None = None) -> Value:
    """`paddle.range`, which includes its end."""
    start, end, step = (g.scalar(value, chosen_type(dtype, start)) for value in (start, end, step))
    count = g.Add(g.Div(g.Sub(end, start), step), 1)
    if is_float(start):
        return _counted(g, start, step, g.Floor(count))
    return g.Range(start, g.Add(start, g.Mul(count, step)), step)


def _counted(g: Context, start: Value, step: Value, count: Value) -> Value:
    """Paddle counts in the result's type and onnxruntime in doubles, where 1 / 0.01f is just over 100."""
    return g.Range(start, g.Add(start, g.Mul(g.Sub(count, 0.5), step)), step)


@lowers("linspace")
def linspace(g: Context, start: Value, stop: Value, number: Value, *, dtype: str = "float32") -> Value:
    return g.cast(_spaced(g, start, stop, number, dtype), dtype)


@lowers("logspace")
def logspace(g: Context, start: Value, stop: Value, number: Value, base: Value, *, dtype: str = "float32") -> Value:
    return g.cast(g.Pow(g.cast(g.scalar(base, dtype), "float64"), _spaced(g, start, stop, number, dtype)), dtype)


def _spaced(g: Context, start: Value, stop: Value, number: Value, dtype: str) -> Value:
    """As Paddle does: in doubles, and each half from its own end."""
    start, stop = (g.cast(g.scalar(value, dtype), "float64") for value in (start, stop))
    count = g.scalar(number, "int64")
    index = g.cast(g.Range(0, count, 1), "float64")
    last = g.Max(g.cast(g.Sub(count, 1), "float64"), 1)
    step = g.Div(g.Sub(stop, start), last)
    rising, falling = g.Add(start, g.Mul(step, index)), g.Sub(stop, g.Mul(step, g.Sub(last, index)))
    return g.Where(g.Less(index, g.Mul(last, 0.5)), rising, falling)


@lowers("eye")
def eye(g: Context, rows: Value, columns: Value, *, dtype: str = "float32") -> Value:
    down, across = (
        g.Range(0, g.scalar(count, "int64"), 1) for count in (rows, rows if scalar(columns) == -1 else columns)
    )
    return g.cast(g.Equal(g.Unsqueeze(down, axes=[1]), across), dtype)


@lowers("tril_indices")
def tril_indices(g: Context, *, rows: int, cols: int, offset: int = 0, dtype: str = "int64") -> Value:
    return _triangle(g, np.tril_indices, rows, cols, offset, dtype)


@lowers("triu_indices")
def triu_indices(g: Context, *, row: int, col: int, offset: int = 0, dtype: str = "int64") -> Value:
    return _triangle(g, np.triu_indices, row, col, offset, dtype)


def _triangle(g: Context, indices: Callable[..., Any], rows: int, columns: int, offset: int, dtype: str) -> Value:
    if max(rows, 1) * max(columns, 1) > _LARGEST_MATRIX:
        raise Unsupported(f"its matrix is past the limit of {_LARGEST_MATRIX:,} elements")
    return g.const(indices(rows, offset, columns), dtype)
