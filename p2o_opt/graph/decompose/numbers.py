"""Arithmetic, comparing, rounding and bit operators, for the opsets, types and targets that lack them."""

import functools
from typing import Any

import numpy as np
from onnx_ir import DataType, Value

from p2o_opt.errors import Unsupported
from p2o_opt.graph.builder import Builder, data_type
from p2o_opt.graph.decompose import alternative, decomposes
from p2o_opt.graph.decompose.fixed import known
from p2o_opt.graph.query import constant, dims


def _values(g: Builder, *operands: Any) -> list[Value]:
    like = next(operand for operand in operands if isinstance(operand, Value))
    return [operand if isinstance(operand, Value) else g.const(operand, like) for operand in operands]


@alternative("Neg")
def negative(g: Builder, x: Value) -> Value:
    return g.Mul(x, -1)


@alternative("Abs")
def absolute(g: Builder, x: Value) -> Value:
    return g.Max(x, g.Neg(x))


@alternative("Sign")
def sign(g: Builder, x: Value) -> Value:
    return g.Sub(g.cast(g.Greater(x, 0), x), g.cast(g.Less(x, 0), x))


@alternative("Reciprocal")
def reciprocal(g: Builder, x: Value) -> Value:
    return g.Div(1, x)


@alternative("Ceil")
def ceiling(g: Builder, x: Value) -> Value:
    return g.Neg(g.Floor(g.Neg(x)))


@alternative("Sum")
def sum_(g: Builder, *terms: Value) -> Value:
    return functools.reduce(g.Add, terms)


@alternative("Pow")
def whole_power(g: Builder, x: Value, exponent: Value) -> Value:
    power = known(exponent)
    if power not in range(-8, 9) or not power or not data_type(x).is_floating_point():
        raise Unsupported("the exponent is no small whole number")
    product = functools.reduce(g.Mul, [x] * abs(int(power)))
    return product if power > 0 else g.Div(1, product)


@alternative("Cast")
def bytes_to_float(g: Builder, x: Value, *, to: int, **float8_options: object) -> Value:
    if (x.dtype, to) != (DataType.UINT8, DataType.FLOAT):
        raise Unsupported("it is no cast of bytes")
    return g.DequantizeLinear(x, g.const(1.0), g.const(0, "uint8"))


@alternative("Not")
def not_(g: Builder, x: Value) -> Value:
    return g.Less(g.cast(x, DataType.FLOAT), 0.5)


@alternative("Or")
def or_(g: Builder, a: Value, b: Value) -> Value:
    return g.Not(g.And(g.Not(a), g.Not(b)))


@decomposes("Equal")
def equal(g: Builder, a: Any, b: Any) -> Value:
    a, b = _values(g, a, b)
    differ = g.Or(g.Less(a, b), g.Greater(a, b))
    for operand in (a, b) if data_type(a).is_floating_point() else ():
        differ = g.Or(differ, g.IsNaN(operand))
    return g.Not(differ)


@decomposes("LessOrEqual")
def less_or_equal(g: Builder, a: Any, b: Any) -> Value:
    a, b = _values(g, a, b)
    if data_type(a).is_floating_point():  # NaN is neither
        return g.Or(g.Less(a, b), g.Equal(a, b))
    return g.Not(g.Greater(a, b))


@decomposes("GreaterOrEqual")
def greater_or_equal(g: Builder, a: Any, b: Any) -> Value:
    return less_or_equal(g, b, a)


@decomposes("Max")
def maximum(g: Builder, *operands: Any) -> Value:
    return functools.reduce(lambda a, b: g.Where(g.Less(a, b), b, a), _values(g, *operands))


@decomposes("Min")
def minimum(g: Builder, *operands: Any) -> Value:
    return functools.reduce(lambda a, b: g.Where(g.Less(b, a), b, a), _values(g, *operands))


@alternative("Max")
def clip_from_below(g: Builder, *operands: Value) -> Value:
    x, bound = _tensor_and_number(operands)
    return g.Clip(x, min=bound)


@alternative("Min")
def clip_from_above(g: Builder, *operands: Value) -> Value:
    x, bound = _tensor_and_number(operands)
    return g.Clip(x, max=bound)


def _tensor_and_number(operands: tuple[Value, ...]) -> tuple[Value, Value]:
    numbers = [value for value in operands if constant(value) is not None and dims(value) == ()]
    tensors = [value for value in operands if value not in numbers]
    if len(numbers) != 1 or len(tensors) != 1:
        raise Unsupported("neither side is a number")
    return tensors[0], numbers[0]


@decomposes("Clip")
def clip(g: Builder, x: Value, min: Any = None, max: Any = None) -> Value:
    x = x if min is None else g.Max(x, min)
    return x if max is None else g.Min(x, max)


@decomposes("Round")
def round_(g: Builder, x: Value) -> Value:
    """Halves go to the even neighbour."""
    below = g.Floor(x)
    rest, odd = g.Sub(x, below), g.Greater(below, g.Mul(g.Floor(g.Mul(below, 0.5)), 2))
    return g.Add(below, g.cast(g.Or(g.Greater(rest, 0.5), g.And(odd, g.Greater(rest, _under_half(x)))), x))


def _under_half(x: Value) -> np.ndarray:
    half = np.asarray(0.5, data_type(x).numpy())
    return np.nextafter(half, np.zeros_like(half))


@decomposes("BitwiseNot")
def bitwise_not(g: Builder, x: Value) -> Value:
    return g.Sub(-1, x)  # -1 has every bit set, in an unsigned type too


def _bit_by_bit(op_type: str, g: Builder, a: Any, b: Any) -> Value:
    """Spread each number's bits along a new axis, combine them as truth values, and add them up again."""
    a, b = _values(g, a, b)
    weights = np.left_shift(1, np.arange(data_type(a).bitwidth, dtype=np.int64))

    def bits(x: Value) -> Value:
        column = g.Unsqueeze(g.cast(x, "int64"), axes=[g.rank(x)])
        negative = g.Less(column, 0)
        plain = g.Where(negative, g.Sub(-1, column), column)
        return g.Xor(g.cast(g.Mod(g.Div(plain, weights), 2), "bool"), negative)

    return g.cast(g.MatMul(g.cast(g.emit(op_type, bits(a), bits(b)), "int64"), weights), a)


for _name in ("And", "Or", "Xor"):
    decomposes(f"Bitwise{_name}")(functools.partial(_bit_by_bit, _name))
