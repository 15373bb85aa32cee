"""Fourier transforms. A fixed length becomes matrix products, which every runtime has; any other needs ONNX's DFT."""

import math

import numpy as np
from onnx_ir import Value

from p2o_opt.exporter.complex_tensor import Complex, as_pairs, from_pairs
from p2o_opt.exporter.context import MAX_STORED, Context
from p2o_opt.exporter.ops.complex_numbers import times
from p2o_opt.exporter.ops.numeric import floating, swapped
from p2o_opt.exporter.ops.spatial import length, positions
from p2o_opt.exporter.ops.windows import sliding_windows
from p2o_opt.exporter.registry import legacy, lowers, lowers_complex
from p2o_opt.graph.infer import refine
from p2o_opt.graph.query import dims, scalar

legacy("fft_c2c fft_r2c fft_c2r")
legacy("stft", "X Window")

_ONE_MATRIX = 512  # a longer transform is split into two shorter ones
_LARGEST_PRIME = 2048  # one that cannot be split is still a matrix up to here


@lowers("fft_c2c")
@lowers_complex("fft_c2c")
def fft_c2c(g: Context, z: Complex, *, axes: list[int], normalization: str, forward: bool) -> Complex:
    for axis in axes:
        z = _along(g, z, axis, length(g, z.real, axis), None, normalization, forward)
    return z


@lowers("fft_r2c")
def fft_r2c(g: Context, x: Value, *, axes: list[int], normalization: str, forward: bool, onesided: bool) -> Complex:
    size = length(g, x, axes[-1])
    z = _along(g, floating(g, x), axes[-1], size, _bins(g, size) if onesided else None, normalization, forward)
    return fft_c2c(g, z, axes=axes[:-1], normalization=normalization, forward=forward)


@lowers("fft_c2r")
@lowers_complex("fft_c2r")
def fft_c2r(
    g: Context, z: Complex, *, axes: list[int], normalization: str, forward: bool, last_dim_size: int = 0
) -> Value:
    """Each bin but the first and the middle one stands for its mirror image too, so it counts twice."""
    z, axis = fft_c2c(g, z, axes=axes[:-1], normalization=normalization, forward=forward), g.axis(z.real, axes[-1])
    size = g.const(last_dim_size) if last_dim_size > 0 else g.Mul(g.Sub(length(g, z.real, axis), 1), 2)
    bins = positions(g, _bins(g, size))
    is_single = g.Or(g.Equal(bins, 0), g.Equal(g.Mul(bins, 2), size))
    weights = g.Reshape(g.Sub(2, g.cast(is_single, z.real)), [-1] + [1] * (g.rank(z.real) - axis - 1))
    z = Complex(*(g.Mul(_first(g, part, axis, _bins(g, size)), weights) for part in (z.real, z.imag)))
    return _along(g, z, axis, size, None, normalization, forward).real


@lowers("stft")
def stft(
    g: Context, x: Value, window: Value, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool
) -> Complex:
    frames = g.Mul(sliding_windows(g, x, 1, n_fft, hop_length), window)
    z = fft_r2c(g, frames, axes=[2], normalization="ortho" if normalized else "", forward=True, onesided=onesided)
    return _swapped(g, z, 1, 2)


def _bins(g: Context, size: Value) -> Value:
    return g.Add(g.Div(size, 2), 1)


def _first(g: Context, x: Value, axis: int, count: Value) -> Value:
    if scalar(count) is not None and scalar(count) == g.size(x, axis):
        return x
    result = g.Slice(x, [0], g.vector(count), [axis])
    refine(result, [scalar(count) if index == axis else size for index, size in enumerate(dims(x) or ())])
    return result


def _swapped(g: Context, z: Complex, first: int, second: int) -> Complex:
    return Complex(swapped(g, z.real, first, second), swapped(g, z.imag, first, second))


def _along(
    g: Context, x: Complex | Value, axis: int, size: Value, count: Value | None, normalization: str, forward: bool
) -> Complex:
    """The first `count` results of a transform of this size. A shorter axis is taken to go on with zeros."""
    last = g.rank(x.real if isinstance(x, Complex) else x) - 1
    axis %= last + 1
    x = _swapped(g, x, axis, last) if isinstance(x, Complex) else swapped(g, x, axis, last)
    power = {"ortho": -0.5, "forward" if forward else "backward": -1.0}.get(normalization, 0.0)
    return _swapped(g, _transform(g, x, size, count or size, -1 if forward else 1, power), axis, last)


def _transform(g: Context, x: Complex | Value, size: Value, count: Value, sign: int, power: float) -> Complex:
    """Along the last axis, with this sign in the exponent, times `size ** power`."""
    like, known = x.real if isinstance(x, Complex) else x, scalar(size)
    factor = _factor(known) if known is not None and _ONE_MATRIX < known <= MAX_STORED else None
    if factor is None and known is not None and known <= _LARGEST_PRIME:
        matrix = _roots(g, (g.size(like, -1) or known, scalar(count)), known, sign, known**power, like)
        return _times_matrix(g, x, matrix)

    def as_rows(part: Value) -> Value:
        rows, missing = g.Flatten(part, axis=g.rank(part) - 1), g.Sub(size, length(g, part, -1))
        is_whole = scalar(missing) == 0 or not isinstance(x, Complex)
        return rows if is_whole else g.Pad(rows, pads=g.vector(0, 0, 0, missing))

    rows = Complex(as_rows(x.real), as_rows(x.imag)) if isinstance(x, Complex) else as_rows(x)
    z = _by_dft(g, rows, size, sign, power) if factor is None else _cooley_tukey(g, rows, known, factor, sign, power)
    shape = g.vector([g.shape(like, axis) for axis in range(g.rank(like) - 1)], count)
    return Complex(*(g.Reshape(_first(g, part, 1, count), shape) for part in (z.real, z.imag)))


def _factor(size: int) -> int | None:
    """The largest divisor up to the square root, unless the size is prime."""
    return next((factor for factor in range(math.isqrt(size), 1, -1) if size % factor == 0), None)


def _roots(g: Context, shape: tuple[int, int], size: int, sign: int, scale: float, like: Value) -> Complex:
    """The roots of unity for each product of a row and a column. A real one is exactly so, which `angle` needs."""
    steps = np.outer(*map(np.arange, shape)) % size
    angles = steps * (sign * 2 * np.pi / size)
    sines = np.where(2 * steps % size == 0, 0, np.sin(angles))
    return Complex(g.const(np.cos(angles) * scale, like), g.const(sines * scale, like))


def _times_matrix(g: Context, x: Complex | Value, matrix: Complex) -> Complex:
    if isinstance(x, Value):
        return Complex(g.MatMul(x, matrix.real), g.MatMul(x, matrix.imag))
    real, imag = _times_matrix(g, x.real, matrix), _times_matrix(g, x.imag, matrix)
    return Complex(g.Sub(real.real, imag.imag), g.Add(real.imag, imag.real))


def _cooley_tukey(g: Context, x: Complex | Value, size: int, factor: int, sign: int, power: float) -> Complex:
    """Each row is laid out as a table, and transformed down its columns and then along its rows."""
    other = size // factor

    def table(part: Value) -> Value:
        return g.Transpose(g.Reshape(part, [-1, factor, other]), perm=[0, 2, 1])

    x = Complex(table(x.real), table(x.imag)) if isinstance(x, Complex) else table(x)
    z = _transform(g, x, g.const(factor), g.const(factor), sign, power)
    z = _swapped(g, times(g, z, _roots(g, (other, factor), size, sign, 1, z.real)), 1, 2)
    z = _swapped(g, _transform(g, z, g.const(other), g.const(other), sign, power), 1, 2)
    return Complex(g.Reshape(z.real, [-1, size]), g.Reshape(z.imag, [-1, size]))


def _by_dft(g: Context, x: Complex | Value, size: Value, sign: int, power: float) -> Complex:
    """In doubles: in floats, onnxruntime's keeps only three or four digits at a length that is no power of two."""
    pairs = as_pairs(g, x) if isinstance(x, Complex) else g.Unsqueeze(x, axes=[2])
    result = g.DFT(g.cast(pairs, "float64"), axis=1, inverse=int(sign > 0))
    refine(result, [None, None, 2])
    power += 1 if sign > 0 else 0  # the inverse has divided by the size already
    if power:
        result = g.Mul(result, g.Pow(g.cast(size, "float64"), g.const(power, "float64")))
    return from_pairs(g, g.cast(result, pairs))
