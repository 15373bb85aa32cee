"""Convolutions, pooling and norms."""

import numpy as np
import paddle
import paddle.nn.functional as F

from tests.recipes.record import case, floats, raw, weight

IMAGES = [floats(1, 2, 7, 8), floats(2, 2, 10, 5)]
IMAGE = floats(1, 2, 7, 8)
VOLUMES = [floats(1, 2, 4, 5, 3), floats(2, 2, 5, 4, 4)]


def last(x):
    return x.transpose([0, *range(2, x.ndim), 1])


def _convolutions(x):
    w = weight(floats(2, 2, 3, 2))
    return [
        F.conv2d(x, w, stride=[2, 3], padding="SAME"),
        F.conv2d(x, w, stride=[1, 4], padding="SAME"),
        F.conv2d(x, w, padding="SAME", dilation=2),
        F.conv2d(x, w[:, :, :1, :1], stride=4, padding="SAME"),
        F.conv2d(last(x), w, stride=2, padding=[1, 0, 2, 1], dilation=[2, 1], data_format="NHWC"),
        F.conv2d(x, weight(floats(4, 1, 3, 3)), weight(floats(4)), stride=2, padding="VALID", groups=2),
        F.conv2d_transpose(x, w, stride=[2, 1], padding="SAME"),
        F.conv2d_transpose(x, w, stride=[1, 2], padding=[1, 0, 0, 2], output_padding=[0, 1], dilation=[2, 1]),
        F.conv2d_transpose(last(x), w[:, :1], stride=2, padding="VALID", groups=2, data_format="NHWC"),
    ]


@case(x=IMAGES)
def conv_dynamic(x):
    return _convolutions(x)


@case(x=IMAGE)
def conv_static(x):
    return [*_convolutions(x), F.conv2d_transpose(x, weight(floats(2, 1, 3, 3)), stride=2, output_size=[16, 17])]


@case(x=floats(1, 2, 3, 4), size=[np.int32([8, 9]), np.int32([7, 10])], dynamic={"x": [2, 3]})
def conv_transpose_size_tensor(x, size):
    w = weight(floats(2, 1, 3, 3))
    return [F.conv2d_transpose(x, w, stride=2, output_size=wanted) for wanted in (size, [8, 10])]


@case(x=VOLUMES)
def volumes(x):
    w = weight(floats(2, 2, 2, 3, 2))
    return [
        F.conv3d(last(x), w, stride=2, padding="SAME", data_format="NDHWC"),
        F.conv3d(x, w[:, :1], padding=[0, 1, 0], groups=2),
        F.conv3d_transpose(x, w[:, :1], stride=[1, 1, 2], padding=1, output_padding=[0, 0, 1]),
        F.avg_pool3d(x, 2, 2, 1, exclusive=False),
        F.max_pool3d(last(x), 2, 2, ceil_mode=True, data_format="NDHWC"),
        F.adaptive_avg_pool3d(x, [3, 2, 2]),
        *F.adaptive_max_pool3d(x, [3, 2, 2], return_mask=True),
        *F.max_pool3d(x, 2, 2, return_mask=True),
    ]


def _pools(x):
    results = []
    for kernel, stride, padding in [(3, 2, 1), (2, 2, 0), (3, 2, [0, 1, 2, 1]), (3, 2, "SAME"), (2, 3, "SAME")]:
        for ceil_mode in (False, True) if padding != "SAME" else (False,):
            results.append(F.max_pool2d(x, kernel, stride, padding, ceil_mode=ceil_mode))
            if not (ceil_mode and isinstance(padding, list)):
                results += [
                    F.avg_pool2d(x, kernel, stride, padding, ceil_mode, exclusive) for exclusive in (True, False)
                ]
    return [
        *results,
        F.max_pool2d(x, 2, 2, 1, ceil_mode=True),  # the last window starts in the padding
        F.max_pool2d(x, 1, 2, ceil_mode=True),
        F.avg_pool2d(last(x), [2, 3], 2, data_format="NHWC"),
        F.adaptive_avg_pool2d(x, [3, 9]),
        F.adaptive_avg_pool2d(x, [1, 4]),
        F.adaptive_avg_pool2d(last(x), 1, data_format="NHWC"),
        *F.adaptive_max_pool2d(x.round(), [3, 4], return_mask=True),
        *F.adaptive_max_pool2d(x, 1, return_mask=True),
        *F.max_pool2d(x.round(), 3, 2, 1, return_mask=True),
    ]


@case(x=IMAGES, rules={"atol": 1e-5})
def pool_dynamic(x):
    return _pools(x)


@case(x=IMAGE, rules={"atol": 1e-5})
def pool_static(x):
    y, index = F.max_pool2d(x, 2, 2, return_mask=True)
    return [*_pools(x), F.max_unpool2d(y, index, 2), F.max_unpool2d(y, index, 2, output_size=[7, 8])]


@case(x=[floats(1, 2, 2, 6), floats(1, 2, 3, 4)], y=floats(1, 2, 2, 6))
def pool_window_taller_than_input(x, y):
    return [F.avg_pool2d(x, [3, 2], [3, 2]), F.avg_pool2d(y, [3, 2], [3, 2]), F.max_pool2d(y, [3, 2], [3, 2])]


@case(x=IMAGES, only="pir", rules={"atol": 1e-4})
def pool_newer(x):
    return [
        paddle._C_ops.pool2d(x, [2, 3], [1, 1], [0, 0], False, True, "NCHW", "max", False, True, "EXPLICIT"),
        F.lp_pool2d(x, 2.0, 3, 2, 1),
        F.lp_pool2d(x.abs(), 3.0, 2, 2, ceil_mode=True),
        *F.max_pool2d(x, 3, 2, 1, return_mask=True, ceil_mode=True),
        *F.max_pool2d(x, 2, 2, 1, return_mask=True, ceil_mode=True),
        F.adaptive_avg_pool2d(x, [paddle.shape(x)[2] // 2, paddle.shape(x)[3] - 2]),
    ]


@case(x=[floats(2, 4, 3, 2), floats(1, 4, 2, 5)], y=floats(3, 2, 4))
def norms(x, y):
    mean, variance = weight(floats(4)), weight(floats(4, low=0.5))
    scale, bias = weight(floats(4, seed=1)), weight(floats(4, seed=2))
    return [
        F.batch_norm(y[:, 0], mean, variance, scale, bias),
        F.batch_norm(y, mean, variance, scale, bias, data_format="NLC"),
        F.layer_norm(y, [2, 4], weight(floats(8)), weight(floats(8, seed=1))),
        F.layer_norm(y, [4]),
        F.layer_norm(y, [4], bias=bias),
        F.instance_norm(x),
        F.instance_norm(y[:, 0], weight=scale, bias=bias),
        F.instance_norm(x, weight=scale, bias=bias, eps=0.1),
        paddle.nn.GroupNorm(2, 4, weight_attr=False, bias_attr=False)(x),
        paddle.nn.GroupNorm(2, 4, weight_attr=paddle.nn.initializer.Normal(), data_format="NHWC")(last(x)),
        paddle.nn.SpectralNorm([3, 2, 4], dim=1, power_iters=2)(y),
    ]


@case(x=floats(2, 4, 3, 2), only="pir")
def norms_newer(x):
    mean, variance = weight(floats(4)), weight(floats(4, low=0.5))
    scale = weight(floats(4, seed=1))
    return [
        F.batch_norm(x, mean, variance),
        paddle._C_ops.batch_norm(x, mean * 1, variance * 1, scale, scale, True, 0.9, 1e-5, "NCHW", False, True)[0],
        paddle._C_ops.affine_channel(x, scale, mean, "NCHW"),
    ]


@case(x=floats(2, 4, 3), only="pir")
def batch_norm_shared(x):
    """As Paddle translates a layer that is used twice: the second use reads the moments that the first returns."""
    scale, moments = weight(floats(4, seed=1)), (weight(floats(4)), weight(floats(4, low=0.5)))
    for _ in range(2):
        x, *moments = paddle._C_ops.batch_norm(x, *moments, scale, scale, True, 0.9, 1e-5, "NCHW", True, False)[:3]
    return x


@case(x=floats(2, 4, 3, 4), only="legacy")
def old_attributes(x):
    scale, bias = weight(floats(4, seed=1)), weight(floats(4, seed=2))
    both = {"Out": "float32", "MidOut": "float32"}
    return [
        raw("affine_channel", {"X": x, "Scale": scale, "Bias": bias}, data_layout="NCHW"),
        raw("affine_channel", {"X": x, "Scale": scale, "Bias": bias}, data_layout="NHWC"),
        raw("affine_channel", {"X": x, "Scale": scale, "Bias": bias}),
        raw("lrn", {"X": x}, both, n=3, alpha=0.3, k=1.5, beta=0.6)[0],
        raw("lrn", {"X": x}, both, n=5, alpha=0.3, data_format="NHWC")[0],
        raw("pool2d", {"X": x}, pooling_type="max", ksize=[2, 2], global_pooling=True, paddings=[1, 1]),
        raw("pool2d", {"X": x}, pooling_type="max", ksize=[2, 3], adaptive=True),
    ]


@case(x=floats(1, 2, 4, 5, dtype="float64"))
def doubles(x):
    scale, variance = weight(floats(2, dtype="float64")), weight(floats(2, low=0.5, dtype="float64"))
    return [
        F.conv2d(x, weight(floats(1, 2, 2, 2, dtype="float64"))),
        F.avg_pool2d(x, 2),
        F.batch_norm(x, scale * 2, variance, scale, scale),
        F.layer_norm(x, [5]),
        F.instance_norm(x, weight=scale, bias=variance),
        F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        F.grid_sample(x, last(x) * 0.5),
        F.pixel_unshuffle(x[:, :, :, :4], 2),
    ]
