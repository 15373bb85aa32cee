"""Fourier transforms and complex numbers."""

import numpy as np
import paddle
from paddle import fft

from tests.recipes.record import PIR, case, floats, raw, weight


def _real(results):
    return [paddle.as_real(z) if paddle.is_complex(z) else z for z in results]


@case(x=[floats(2, 5, 6), floats(1, 5, 6)])
def transforms(x):
    z = paddle.complex(x, paddle.sin(x * 3))
    return _real(
        [
            *(fft.fft(z, axis=1, norm="ortho"), fft.ifft(z, n=4), fft.fft(x, n=7, norm="forward"), fft.ifft(x)),
            *(fft.rfft(x, axis=1), fft.ihfft(x, norm="forward"), fft.irfft(z), fft.irfft(z, n=7, axis=1, norm="ortho")),
            *(fft.hfft(z, n=5), fft.rfft2(x, norm="ortho"), fft.irfft2(z, s=(4, 9)), fft.ifftn(z, axes=(2, 1))),
            *(fft.rfftn(x, axes=(2, 1)), fft.hfft2(z, norm="forward"), fft.fftshift(fft.fft2(x), axes=(1, 2))),
        ]
    )


@case(x=[floats(2, 6, 7), floats(1, 8, 4)])
def transforms_of_any_length(x):
    spectrum = fft.rfft2(x, norm="ortho")
    return _real([spectrum, fft.irfft2(spectrum), fft.ifft(x, axis=1), fft.hfft(spectrum, norm="forward")])


@case(x=floats(1, 600))
def long_transforms(x):
    spectrum = fft.rfft(x, norm="ortho")
    return [paddle.as_real(spectrum), fft.irfft(spectrum, n=601), fft.irfft(spectrum * spectrum)]


@case(x=[floats(2, 37), floats(1, 37)])
def short_time(x):
    window = weight(np.hanning(12).astype("float32") + 0.1)
    type(window).__len__ = lambda _: 12  # which `stft` asks of it, and only an eager tensor has
    spectrum = paddle.signal.stft(x, 16, 5, 12, window, normalized=True)
    both = paddle.signal.stft(x, 9, 4, center=False, onesided=False)
    results = [spectrum, both, paddle.signal.istft(spectrum, 16, 5, 12, window, normalized=True)]
    if not PIR:
        attrs = {"n_fft": 12, "hop_length": 5, "normalized": True, "onesided": True}
        results.append(raw("stft", {"X": x, "Window": window}, {"Out": "complex64"}, **attrs))
    return _real(results)


@case(x=[floats(2, 5, 4), floats(3, 7, 2)])
def overlap_add(x):
    return [paddle.signal.overlap_add(y, hop, axis) for y, hop in ((x, 2), (x[0], 1)) for axis in (0, -1)]


@case(x=[floats(2, 3, 4), floats(1, 3, 4)], y=floats(4, 2))
def complex_arithmetic(x, y):
    z, w = paddle.complex(x, paddle.cos(x * 5)), paddle.as_complex(y)
    table = paddle.as_complex(weight(floats(4, 3, 2)))
    return _real(
        [
            *(z + w, z - w, z * w, z / w, z * x, x / z, z / x, x - w, -z, z * 2.0 + 1.0, paddle.conj(z)),
            *(z.abs(), z.angle(), x.angle(), z.real(), z.imag(), paddle.sgn(z)),
            *(z @ table, paddle.matmul(z, z, transpose_y=True)),
            *([paddle.einsum("bij,jk->bik", z, table)] if PIR else []),
            *(z.sum(1), x.astype("complex64"), z.astype("complex128")),
            paddle.polar(x.abs(), x * 3),
            paddle.complex(x, y[:, 0]),
            *([z.sqrt(), z.log(), z**2, z.square(), z.reciprocal(), z.cumsum(1), z == w, z + 1j] if PIR else []),
            *([z * (1 + 2j), z**w, z.exp(), z.tanh(), z.sin(), z.cos(), z.mean([0, 2])] if PIR else []),
        ]
    )


@case(x=[floats(2, 3, 4), floats(1, 3, 4)])
def complex_movement(x):
    z = paddle.complex(x, paddle.cos(x * 5))
    modes = paddle.zeros([paddle.shape(z)[0], 3, 6], "complex64")
    modes = paddle.static.setitem(modes, (slice(None), slice(None), slice(0, 2)), z[:, :, 1:3])
    results = [modes, z.reshape([-1, 12]), z.transpose([2, 0, 1]), z[:, 1], z[..., ::2], z.unsqueeze(1)]
    results += [paddle.static.setitem(z * z, (slice(None), 1), 2 - 1j), paddle.full([4], 2.5, "complex64")]
    if not PIR:  # whose functions refuse the rest
        return _real(results)
    return _real(
        [
            *results,
            *(paddle.concat([z, z * z], 1), paddle.stack([z, -z]), z.tile([1, 2, 1]), z.flip([1])),
            *(z.roll(1, 2), z.index_select(paddle.to_tensor([2, 0]), 1)),
            paddle.nn.functional.pad(z, [1, 2], value=0.5, data_format="NCL"),
            paddle.zeros_like(z) + paddle.ones_like(z),
            z * paddle.assign(np.complex64([1j, 2, 3 - 1j, 0])),
            *(paddle.where(x > 0, z, z * z), paddle.full([2], 1 + 2j, "complex64")),
        ]
    )
