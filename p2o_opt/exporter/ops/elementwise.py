"""Arithmetic on two tensors that broadcast."""

import functools
import math

import numpy as np
from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.numeric import floating, is_float, paired
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.contents import contents
from p2o_opt.graph.query import constant

legacy("elementwise_add grad_add", "X Y", to="add")
legacy("elementwise_sub minus", "X Y", to="subtract")
legacy("elementwise_mul", "X Y", to="multiply")
legacy("elementwise_div", "X Y", to="divide")
legacy("elementwise_floordiv", "X Y", to="floor_divide")
legacy("elementwise_mod", "X Y", to="remainder")
legacy("elementwise_max", "X Y", to="maximum")
legacy("elementwise_min", "X Y", to="minimum")
legacy("elementwise_fmax", "X Y", to="fmax")
legacy("elementwise_fmin", "X Y", to="fmin")
legacy("elementwise_heaviside", "X Y", to="heaviside")
legacy("elementwise_pow", "X Y")
legacy("copysign trunc_divide", "x y", "out")
legacy("atan2", "X1 X2")
legacy("lerp", "X Y Weight")
legacy("sum", "X*", to="add_n")

_DIRECT = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "maximum": "Max", "minimum": "Min"}


@lowers(*_DIRECT)
def direct(g: Context, x: Value, y: Value, *, axis: int = -1) -> Value:
    return g.emit(_DIRECT[g.op.type], *paired(g, x, y, axis))


@lowers("divide")
def divide(g: Context, x: Value, y: Value, *, axis: int = -1) -> Value:
    """Integers divide toward zero, unless the program declares a float for their quotient."""
    x, y = paired(g, x, y, axis)
    if "float" in (g.declared().dtype or ""):
        x, y = floating(g, x), floating(g, y)
    return g.Div(x, y)


@lowers("trunc_divide")
def trunc_divide(g: Context, x: Value, y: Value, *, axis: int = -1) -> Value:
    quotient = g.Div(*paired(g, x, y, axis))
    return g.Mul(g.Sign(quotient), g.Floor(g.Abs(quotient))) if is_float(quotient) else quotient


@lowers("floor_divide")
def floor_divide(g: Context, x: Value, y: Value, *, axis: int = -1) -> Value:
    x, y = paired(g, x, y, axis)
    if is_float(x):  # not Floor(x / y), which rounds 1 / 0.1 up to 10
        rest = g.Mod(x, y, fmod=1)
        whole = g.Sub(g.Round(g.Div(g.Sub(x, rest), y)), g.cast(_opposed(g, rest, y), x))
        return whole if _is_positive(y) else g.Where(g.Equal(y, 0), g.Div(x, y), whole)
    if (top := constant(x)) is not None and (bottom := constant(y)) is not None and bottom.all():
        return g.const(top // bottom, x)
    quotient = g.Div(x, y)
    if _is_size(x) and _is_size(y):
        return quotient
    return g.Sub(quotient, g.cast(_opposed(g, g.Sub(x, g.Mul(quotient, y)), y), x))


@lowers("remainder")
def remainder(g: Context, x: Value, y: Value, *, axis: int = -1) -> Value:
    """The result has the sign of the divisor."""
    x, y = paired(g, x, y, axis)
    if not is_float(x):
        return g.Mod(x, y)
    rest = g.Mod(x, y, fmod=1)
    return g.Where(_opposed(g, rest, y), g.Add(rest, y), rest)


def _opposed(g: Context, rest: Value, divisor: Value) -> Value:
    return g.Less(rest if _is_positive(divisor) else g.Mul(rest, g.Sign(divisor)), 0)


def _is_positive(x: Value) -> bool:
    return (known := constant(x)) is not None and bool((known > 0).all())


def _is_size(x: Value) -> bool:
    """Whether every element is a dimension of some tensor, or a number that is not negative."""
    known = contents(x)
    return known is not None and all(
        item >= 0 if isinstance(item, int | np.integer) else item is not None for item in known.flat
    )


@lowers("elementwise_pow")
def elementwise_pow(g: Context, x: Value, y: Value, *, axis: int = -1) -> Value:
    return power(g, *paired(g, x, y, axis))


def power(g: Context, x: Value, y: Value) -> Value:
    """Paddle raises integers as doubles, and rounds."""
    if is_float(x):
        return g.Pow(x, y)
    return g.cast(g.Round(g.Pow(g.cast(x, "float64"), g.cast(y, "float64"))), x)


@lowers("fmax", "fmin")
def ignoring_nan(g: Context, x: Value, y: Value, *, axis: int = -1) -> Value:
    x, y = paired(g, x, y, axis)
    if is_float(x):
        x, y = g.Where(g.IsNaN(x), y, x), g.Where(g.IsNaN(y), x, y)
    return g.Max(x, y) if g.op.type == "fmax" else g.Min(x, y)


@lowers("heaviside")
def heaviside(g: Context, x: Value, y: Value, *, axis: int = -1) -> Value:
    x, y = paired(g, x, y, axis)
    return g.Where(g.Equal(x, 0), y, g.cast(g.Greater(x, 0), x))


@lowers("copysign")
def copysign(g: Context, x: Value, y: Value) -> Value:
    x, y = paired(g, x, y)
    return g.Mul(g.Abs(x), _sign_bit(g, y))


def _sign_bit(g: Context, x: Value) -> Value:
    """-1 or 1. The reciprocal tells the two zeros apart."""
    negative = g.Less(g.Add(x, g.Reciprocal(x)) if is_float(x) else x, 0)
    return g.Where(negative, g.const(-1, x), g.const(1, x))


@lowers("atan2")
def atan2(g: Context, y: Value, x: Value) -> Value:
    y, x = (value if is_float(value) else g.cast(value, "float64") for value in paired(g, y, x))
    height, width = g.Abs(y), g.Abs(x)
    slope = g.Where(g.Equal(height, width), g.Sign(height), g.Div(height, width))  # also 0 / 0 and inf / inf
    angle = g.Atan(slope)
    return g.Mul(g.Where(g.Less(_sign_bit(g, x), 0), g.Sub(math.pi, angle), angle), _sign_bit(g, y))


@lowers("lerp")
def lerp(g: Context, x: Value, y: Value, weight: Value) -> Value:
    return g.Add(x, g.Mul(g.cast(weight, x), g.Sub(y, x)))


@lowers("add_n")
def add_n(g: Context, terms: list[Value]) -> Value:
    return functools.reduce(g.Add, terms)
