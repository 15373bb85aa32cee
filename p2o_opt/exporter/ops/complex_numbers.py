"""Complex numbers. Operators that move, add or multiply elements take them too, and so do the common functions."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
from onnx_ir import Value

from p2o_opt.exporter.complex_tensor import REAL_TYPES, Complex, as_pairs, constant_of, from_pairs
from p2o_opt.exporter.context import Context, Lowered
from p2o_opt.exporter.ops.elementwise import atan2
from p2o_opt.exporter.ops.numeric import floating, paired
from p2o_opt.exporter.registry import LOWERINGS, legacy, lowers, lowers_complex
from p2o_opt.graph.query import scalar

legacy("real imag angle as_real as_complex")
legacy("complex", "X Y")

Number = Complex | Value

# The operators that treat the real and the imaginary parts alike, by which of their operands are the data.
_LINEAR = {
    (0,): "add_n assign concat crop cumsum diag diag_embed diagonal expand flatten flatten2 flip frame gather "
    "gather_nd index_sample index_select masked_select mean mean_all memcpy memcpy_d2h memcpy_h2d overlap_add pad2d "
    "pad3d print repeat_interleave repeat_interleave_with_tensor_index reshape reverse roll share_data slice split "
    "split_with_num squeeze stack strided_slice sum take_along_axis tile trace transpose tril tril_triu triu unbind "
    "unsqueeze unstack view_shape broadcast_tensors full_with_tensor assign_out_",
    (0, 1): "add subtract set_value_with_tensor pad expand_as",
    (0, 2): "index_put index_add masked_fill scatter scatter_nd_add",
    (0, 4): "set_value",
    (1, 2): "where",
    (): "full assign_value empty",
}
_DATA = {name: operands for operands, names in _LINEAR.items() for name in names.split()}


def _parts(g: Context, x: Any) -> tuple[Any, Any]:
    """The real and the imaginary part of a tensor, or of each in a list."""
    if isinstance(x, list):
        reals, imags = zip(*(_parts(g, item) for item in x), strict=True)
        return list(reals), list(imags)
    if isinstance(x, Complex):
        return x.real, x.imag
    return (None, None) if x is None else (x, g.expand(g.const(0, x), x))


def _joined(real: Any, imag: Any) -> Lowered:
    if isinstance(real, list | tuple):
        return type(real)(map(_joined, real, imag))
    return Complex(real, imag)


def _attribute_part(name: str, value: Any, part: str) -> Any:
    """An attribute as the lowering of the part "real" or "imag" sees it."""
    if name == "dtype":
        return REAL_TYPES.get(value, value)
    if not name.endswith(("value", "values")):
        return value
    if isinstance(value, list):
        return [getattr(item, part) for item in value]
    if isinstance(value, str):
        return value and str(getattr(complex(value), part))
    return getattr(value, part)


def _on_part(g: Context, part: str, operands: list[Any]) -> Any:
    """The operator's own lowering, for real operands."""
    op = g.op
    g.op = replace(op, attrs={name: _attribute_part(name, value, part) for name, value in op.attrs.items()})
    result = g.apply(LOWERINGS[op.type], operands)
    g.op = op
    return result


@lowers_complex(*_DATA)
def linear(g: Context, *operands: Any) -> Lowered:
    pairs = [_parts(g, x) if index in _DATA[g.op.type] else (x, x) for index, x in enumerate(operands)]
    return _joined(_on_part(g, "real", [x for x, _ in pairs]), _on_part(g, "imag", [x for _, x in pairs]))


@lowers_complex("multiply", "matmul", "legacy_matmul", "bmm", "mv", "dot", "kron", "einsum")
def product(g: Context, *operands: Any) -> Lowered:
    """One real product for each choice of parts, times i for each imaginary one among them."""
    is_list = isinstance(operands[0], list)
    factors = operands[0] if is_list else operands[:2]
    choices = [[(0, x.real), (1, x.imag)] if isinstance(x, Complex) else [(0, x)] for x in factors]
    sums: dict[int, Value] = {}
    for choice in itertools.product(*choices):
        power, chosen = sum(exponent for exponent, _ in choice), [part for _, part in choice]
        term = _on_part(g, "real", [chosen] if is_list else chosen)
        if power % 2 in sums:
            term = g.emit("Add" if power % 4 < 2 else "Sub", sums[power % 2], term)
        sums[power % 2] = term
    return Complex(sums[0], sums[1]) if 1 in sums else sums[0]


def times(g: Context, a: Complex, b: Complex) -> Complex:
    real = g.Sub(g.Mul(a.real, b.real), g.Mul(a.imag, b.imag))
    return Complex(real, g.Add(g.Mul(a.real, b.imag), g.Mul(a.imag, b.real)))


def _complex(g: Context, x: Number, like: Value | str | None = None) -> Complex:
    return Complex(*(g.cast(part, like or part) for part in _parts(g, x)))


def _squared_size(g: Context, z: Complex) -> Value:
    return g.Add(g.Mul(z.real, z.real), g.Mul(z.imag, z.imag))


def _polar(g: Context, size: Value, phase: Value) -> Complex:
    return Complex(g.Mul(size, g.Cos(phase)), g.Mul(size, g.Sin(phase)))


@lowers_complex("divide")
def divide(g: Context, x: Number, y: Number, *, axis: int = -1) -> Complex:
    if isinstance(y, Value):
        return Complex(*(g.Div(*paired(g, part, y, axis)) for part in _parts(g, x)))
    (a, c), (b, d) = (paired(g, top, bottom, axis) for top, bottom in zip(_parts(g, x), _parts(g, y), strict=True))
    return times(g, Complex(a, b), reciprocal(g, Complex(c, d)))


@lowers_complex("reciprocal")
def reciprocal(g: Context, z: Complex) -> Complex:
    size = _squared_size(g, z)
    return Complex(g.Div(z.real, size), g.Neg(g.Div(z.imag, size)))


@lowers_complex("scale")
def scale(
    g: Context, x: Number, factor: Number, shift: Value | None, *, bias: complex = 0, bias_after_scale: bool = True
) -> Complex:
    z = _complex(g, x)

    def shifted(z: Complex) -> Complex:
        real = bias.real if shift is None else g.scalar(shift, z.real)
        return Complex(g.Add(z.real, real) if real else z.real, g.Add(z.imag, bias.imag) if bias.imag else z.imag)

    z = z if bias_after_scale else shifted(z)
    real, imag = (g.scalar(part, z.real) for part in _parts(g, factor))
    if scalar(imag) != 0:
        z = times(g, z, Complex(real, imag))
    elif scalar(real) != 1:
        z = Complex(g.Mul(z.real, real), g.Mul(z.imag, real))
    return shifted(z) if bias_after_scale else z


@lowers_complex("cast")
def cast(g: Context, x: Number, *, dtype: str) -> Number:
    z = _complex(g, x, REAL_TYPES.get(dtype, dtype))
    if dtype == "bool":
        return g.Or(z.real, z.imag)
    return z if dtype in REAL_TYPES else z.real


@lowers_complex("shape", "shape64", "numel", "is_empty")
def measure(g: Context, z: Complex) -> Value:
    return _on_part(g, "real", [z.real])


@lowers_complex("full_like", "fill", "zeros_like", "ones_like", "empty_like")
def filled_like(g: Context, x: Number, value: Number | None) -> Number:
    like, (real_value, imag_value) = _parts(g, x)[0], _parts(g, value)
    real = _on_part(g, "real", [like, real_value])
    if g.declared().dtype not in REAL_TYPES:
        return real
    return _complex(g, real) if value is None else Complex(real, _on_part(g, "imag", [like, imag_value]))


@lowers_complex("equal", "not_equal")
def compare(g: Context, x: Number, y: Number) -> Value:
    answers = [_on_part(g, "real", list(pair)) for pair in zip(_parts(g, x), _parts(g, y), strict=True)]
    return g.And(*answers) if g.op.type == "equal" else g.Or(*answers)


@lowers("complex")
def complex_(g: Context, real: Value, imag: Value) -> Complex:
    whole = g.Add(real, imag)  # for its shape alone
    return Complex(g.expand(real, whole), g.expand(imag, whole))


@lowers("as_complex")
def as_complex(g: Context, x: Value) -> Complex:
    return from_pairs(g, x)


@lowers("as_real")
@lowers_complex("as_real")
def as_real(g: Context, z: Complex) -> Value:
    return as_pairs(g, z)


@lowers("real", "imag")
@lowers_complex("real", "imag")
def part(g: Context, x: Number) -> Value:
    return getattr(_complex(g, x), g.op.type)


@lowers("angle")
@lowers_complex("angle")
def angle(g: Context, x: Number) -> Value:
    z = x if isinstance(x, Complex) else _complex(g, g.Add(floating(g, x), 0))  # adding 0 clears the sign of a zero
    return atan2(g, z.imag, z.real)


@lowers_complex("abs")
def magnitude(g: Context, x: Number) -> Value:
    return g.Sqrt(_squared_size(g, x)) if isinstance(x, Complex) else g.Abs(x)


@lowers_complex("conj")
def conj(g: Context, z: Complex) -> Complex:
    return Complex(z.real, g.Neg(z.imag))


@lowers_complex("exp")
def exp(g: Context, z: Complex) -> Complex:
    return _polar(g, g.Exp(z.real), z.imag)


@lowers_complex("log")
def log(g: Context, z: Complex) -> Complex:
    return Complex(g.Log(magnitude(g, z)), angle(g, z))


@lowers_complex("square")
def square(g: Context, z: Complex) -> Complex:
    return times(g, z, z)


@lowers_complex("pow", "elementwise_pow", "sqrt")
def power(g: Context, x: Number, exponent: Number | None, *, y: complex = 0.5) -> Complex:
    z = _complex(g, x)
    w = _complex(g, exponent or constant_of(np.asarray(y)), z.real)
    size, phase = magnitude(g, z), angle(g, z)
    spiral = g.Mul(w.imag, g.Log(g.Where(g.Greater(size, 0), size, 1)))
    size = g.Div(g.Pow(size, w.real), g.Exp(g.Mul(w.imag, phase)))
    return _polar(g, size, g.Add(g.Mul(w.real, phase), spiral))


@lowers_complex("sin")
def sin(g: Context, z: Complex) -> Complex:
    return Complex(g.Mul(g.Sin(z.real), g.Cosh(z.imag)), g.Mul(g.Cos(z.real), g.Sinh(z.imag)))


@lowers_complex("cos")
def cos(g: Context, z: Complex) -> Complex:
    return Complex(g.Mul(g.Cos(z.real), g.Cosh(z.imag)), g.Neg(g.Mul(g.Sin(z.real), g.Sinh(z.imag))))


@lowers_complex("tanh")
def tanh(g: Context, z: Complex) -> Complex:
    """From the tangents of the two parts, which cannot overflow."""
    real, imag = g.Tanh(z.real), g.Tan(z.imag)
    return times(g, Complex(real, imag), reciprocal(g, Complex(g.const(1, real), g.Mul(real, imag))))
