"""The logarithm of the gamma function and its derivative, as series in doubles."""

import functools
import math
from collections.abc import Sequence

from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.numeric import floating
from p2o_opt.exporter.registry import legacy, lowers

legacy("lgamma digamma")
legacy("gammaln", "x", "out")

_SHIFT = 8  # from here on, Stirling's series gives 13 digits
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730}


@lowers("lgamma", "gammaln")
def lgamma(g: Context, x: Value) -> Value:
    x = floating(g, x)
    wide = g.cast(x, "float64")
    *steps, z = _ladder(g, wide)
    series = g.Div(_polynomial(g, g.Reciprocal(g.Mul(z, z)), [b / (n * (n - 1)) for n, b in _BERNOULLI.items()]), z)
    # Each step is taken relative to z, so that their product cannot overflow.
    rise = g.Log(functools.reduce(g.Mul, [g.Div(step, z) for step in steps]))
    leading = g.Sub(g.Mul(g.Sub(z, _SHIFT + 0.5), g.Log(z)), g.Sub(z, math.log(2 * math.pi) / 2))
    plain = g.Sub(g.Add(leading, series), rise)
    reflected = g.Sub(g.Log(g.Div(math.pi, g.Abs(g.Sin(_angle(g, wide))))), plain)
    result = g.Where(g.Less(wide, 0), reflected, plain)
    return g.cast(g.Where(g.IsInf(wide), math.inf, result), x)


@lowers("digamma")
def digamma(g: Context, x: Value) -> Value:
    """It is NaN at the negative integers."""
    x = floating(g, x)
    wide = g.cast(x, "float64")
    *steps, z = _ladder(g, wide)
    series = _polynomial(g, g.Reciprocal(g.Mul(z, z)), [0, *(b / n for n, b in _BERNOULLI.items())])
    plain = g.Sub(g.Log(z), functools.reduce(g.Add, map(g.Reciprocal, steps), g.Add(series, g.Div(0.5, z))))
    angle = _angle(g, wide)
    reflected = g.Where(g.Equal(angle, 0), math.nan, g.Sub(plain, g.Div(math.pi, g.Tan(angle))))
    return g.cast(g.Where(g.Less(wide, 0), reflected, plain), x)


def _ladder(g: Context, x: Value) -> list[Value]:
    """x, x + 1 and so on up to where the series holds. A negative x is reflected to 1 - x first."""
    start = g.Where(g.Less(x, 0), g.Sub(1, x), x)
    return [start, *(g.Add(start, step) for step in range(1, _SHIFT + 1))]


def _angle(g: Context, x: Value) -> Value:
    """Pi times x, less whole half turns, so that it is exactly 0 at an integer."""
    return g.Mul(g.Sub(x, g.Round(x)), math.pi)


def _polynomial(g: Context, x: Value, coefficients: Sequence[float]) -> Value:
    """The lowest power comes first."""
    *lower, highest = coefficients
    return functools.reduce(lambda total, term: g.Add(g.Mul(total, x), term), reversed(lower), g.const(highest, x))
