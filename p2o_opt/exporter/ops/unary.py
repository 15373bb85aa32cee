"""Mathematical functions of one tensor."""

import math

from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.elementwise import power
from p2o_opt.exporter.ops.numeric import floating, is_float
from p2o_opt.exporter.registry import legacy, lowers

_REAL = "sqrt exp log erf reciprocal sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"

legacy(f"{_REAL} abs sign floor ceil trunc rsqrt square log2 log10 log1p expm1 logit")
legacy("round", from_paddle2=True)
legacy("rint", "x", "out")
legacy("conj")
legacy("pow", "X FactorTensor|@factor", factor=1.0)


@lowers(*_REAL.split())
def real(g: Context, x: Value) -> Value:
    return g.emit(g.op.type.title(), floating(g, x))


@lowers("abs", "sign")
def signed(g: Context, x: Value) -> Value:
    return g.emit(g.op.type.title(), x)


@lowers("conj")
def conj(g: Context, x: Value) -> Value:
    return x


@lowers("floor", "ceil")
def whole(g: Context, x: Value) -> Value:
    return g.emit(g.op.type.title(), x) if is_float(x) else x


@lowers("round", "rint")
def round_(g: Context, x: Value, *, decimals: int | None = None, from_paddle2: bool = False) -> Value:
    """Paddle 3, which always writes `decimals`, rounds halves to even. Paddle 2 rounds them away from zero."""
    if not is_float(x):
        return x
    if from_paddle2 and decimals is None:
        size = g.Abs(x)
        below = g.Floor(size)
        return g.Mul(g.Sign(x), g.Add(below, g.cast(g.GreaterOrEqual(g.Sub(size, below), 0.5), x)))
    if not decimals:
        return g.Round(x)
    unit = 10.0 ** abs(decimals)
    return g.Div(g.Round(g.Mul(x, unit)), unit) if decimals > 0 else g.Mul(g.Round(g.Div(x, unit)), unit)


@lowers("trunc")
def trunc(g: Context, x: Value) -> Value:
    return g.Mul(g.Sign(x), g.Floor(g.Abs(x))) if is_float(x) else x


@lowers("rsqrt")
def rsqrt(g: Context, x: Value) -> Value:
    return g.Reciprocal(g.Sqrt(floating(g, x)))


@lowers("square")
def square(g: Context, x: Value) -> Value:
    return g.Mul(x, x)


@lowers("pow")
def pow_(g: Context, x: Value, exponent: Value | None, *, y: float = 1.0) -> Value:
    return power(g, x, g.scalar(exponent or g.const(y, "float64"), x))


@lowers("log2", "log10")
def log_to_base(g: Context, x: Value) -> Value:
    """In doubles, so that a power of the base gives a whole number, which Floor and Cast rely on."""
    x = floating(g, x)
    base = int(g.op.type.removeprefix("log"))
    return g.cast(g.Div(g.Log(g.cast(x, "float64")), math.log(base)), x)


@lowers("log1p")
def log1p(g: Context, x: Value) -> Value:
    """Near zero, where 1 + x loses x's digits, the series takes over."""
    x = floating(g, x)
    return g.Where(g.Less(g.Abs(x), 1e-4), g.Sub(x, g.Mul(g.Mul(x, x), 0.5)), g.Log(g.Add(x, 1)))


@lowers("expm1")
def expm1(g: Context, x: Value) -> Value:
    x = floating(g, x)
    return g.Where(g.Less(g.Abs(x), 1e-4), g.Add(x, g.Mul(g.Mul(x, x), 0.5)), g.Sub(g.Exp(x), 1))


@lowers("logit")
def logit(g: Context, x: Value, *, eps: float = 1e-6) -> Value:
    if eps:
        x = g.Max(g.Min(x, 1 - eps), eps)
    return g.Log(g.Div(x, g.Sub(1, x)))
