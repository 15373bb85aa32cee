"""Interpolation, warping, and moves between channels and space."""

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle.vision.ops import deform_conv2d

from tests.recipes.record import PIR, case, floats, raw, weight

_METHODS = [("nearest", False, 0), ("bicubic", False, 0), ("bicubic", True, 0)]
_METHODS += [("bilinear", False, 0), ("bilinear", False, 1), ("bilinear", True, 0)]


def _resized(x, methods=_METHODS, layout="NCHW", **target):
    return [
        F.interpolate(x, mode=mode, align_corners=corners, align_mode=align, data_format=layout, **target)
        for mode, corners, align in methods
    ]


def _targets(x):
    targets = [{"size": [1, 4]}, {"size": [5, 2]}, {"scale_factor": [0.7, 0.3]}, {"scale_factor": [2, 1]}]
    return [y for target in targets for y in _resized(x, **target)]


@case(x=floats(1, 1, 10, 14))
def interpolate_static(x):
    return _targets(x)


@case(x=[floats(1, 1, 3, 14), floats(2, 1, 4, 5)])
def interpolate_dynamic(x):
    return _targets(x)


@case(x=floats(1, 4, 14, 2), size=[np.int32([6, 4]), np.int32([1, 8])], scale=[np.float32([1.5]), np.float32([0.4])])
def interpolate_tensors(x, size, scale):
    some = [_METHODS[index] for index in (0, 1, 3, 5)]
    targets = [{"size": size}, {"size": [size[:1], 3]}, {"scale_factor": scale}]
    return [y for target in targets for y in _resized(x, some, "NHWC", **target)]


@case(x=[floats(1, 2, 7), floats(2, 2, 4)], y=floats(1, 1, 3, 4, 5))
def interpolate_other_ranks(x, y):
    lines = [("linear", *rest) for _, *rest in _METHODS[3:]]
    volumes = [("trilinear", *rest) for _, *rest in _METHODS[3:]] + _METHODS[:1]
    return [
        *_resized(x, lines, "NCW", size=[1]),
        *_resized(x, lines, "NCW", scale_factor=1.5),
        *_resized(y, volumes, "NCDHW", size=[1, 5, 3]),
        *_resized(y, volumes, "NCDHW", scale_factor=[2, 0.5, 0.7]),
    ]


@case(x=[floats(1, 1, 3, 5), floats(1, 1, 5, 7)], only="legacy")
def interpolate_first_version(x):
    return [
        raw(f"{method}_interp", {"X": x}, interp_method=method, scale=scale, align_corners=corners)
        for method in ("nearest", "bilinear")
        for scale in (1.5, 2.0)
        for corners in (False, True)
    ]


@case(x=[floats(1, 1, 2, width) for width in (10, 90)], y=floats(1, 1, 2, 90), scale=np.float32([0.7]))
def interpolate_rounding(x, y, scale):
    """Paddle 2 multiplies a size by its scale in float32, and Paddle 3.3 in float64."""
    some, factors = [_METHODS[0], _METHODS[3]], [[1, 0.7], [1, 1.3], [1, 1.7], scale]
    return [z for image in (x, y) for factor in factors for z in _resized(image, some, scale_factor=factor)]


@case(x=[floats(1, 6, 8, 2), floats(1, 4, 5, 2)], y=floats(1, 6, 8, 2))
def cubic_with_channels_last(x, y):
    targets = [{"size": [3, 5]}, {"size": [7, 9]}, {"scale_factor": 0.5}, {"scale_factor": 2}]
    return [z for image in (x, y) for target in targets for z in _resized(image, _METHODS[1:3], "NHWC", **target)]


@case(x=[floats(1, 2, 11, 7), floats(2, 2, 4, 9)], only="pir")
def antialiased(x):
    targets = [{"size": [3, 1]}, {"size": [5, 10]}, {"scale_factor": [0.3, 1.5]}, {"scale_factor": 1.05}]
    return [y for target in targets for y in _resized(x, [*_METHODS[1:4], _METHODS[5]], antialias=True, **target)]


@case(x=[floats(2, 2, 4, 5), floats(1, 2, 3, 6)], grid=[floats(2, 3, 4, 2, low=-3, high=3), floats(1, 2, 5, 2)])
def grid_sample(x, grid):
    return [
        F.grid_sample(x, grid, mode, padding, corners)
        for mode in ("bilinear", "nearest")
        for padding in ("zeros", "border", "reflection")
        for corners in (False, True)
    ]


@case(x=floats(1, 1, 5, 5), grid=np.float32([[[[-0.75, -0.25], [0.25, 0.75], [-0.25, 0.25], [1.25, -1.25]]]]))
def grid_sample_ties(x, grid):
    return F.grid_sample(x, grid, "nearest")


@case(x=floats(1, 1, 4, 4), grid=np.float32([[[[-1.5, 1.5], [2, -2], [2.5, -2.5], [1.5, 0]]]]))
def grid_sample_reflected_ties(x, grid):
    return F.grid_sample(x, grid, "nearest", "reflection", False)


@case(x=floats(2, 2, 3, 4, 2), grid=floats(2, 2, 1, 3, 3))
def grid_sample_volume(x, grid):
    return [F.grid_sample(x, grid, "bilinear", "zeros", False), F.grid_sample(x, grid, "nearest", "reflection")]


@case(theta=floats(2, 2, 3), solid=floats(1, 3, 4), shape=[np.int32([2, 1, 3, 2]), np.int32([2, 1, 2, 4])])
def affine_grid(theta, solid, shape):
    cases = [(theta, [2, 1, 3, 4]), (theta, shape), (solid, [1, 1, 2, 3, 2])]
    return [F.affine_grid(matrix, size, corners) for matrix, size in cases for corners in (False, True)]


@case(
    x=[floats(2, 4, 5, 6), floats(1, 4, 3, 4)],
    offset=[floats(2, 24, 3, 4), floats(1, 24, 2, 2)],
    mask=[floats(2, 12, 3, 4), floats(1, 12, 2, 2)],
)
def deformable(x, offset, mask):
    spacing = {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 2]}
    return [
        deform_conv2d(x, offset, weight(floats(4, 2, 3, 2)), mask=mask, deformable_groups=2, groups=2, **spacing),
        deform_conv2d(x, offset[:, :12], weight(floats(3, 4, 3, 2)), **spacing),
    ]


@case(x=[floats(2, 8, 2, 4), floats(4, 8, 4, 2)])
def patches(x):
    last, few = x.transpose([0, 2, 3, 1]), x[:, :2]
    old = paddle._C_ops.shuffle_channel(x, 4) if PIR else raw("shuffle_channel", {"X": x}, group=4)
    return [
        F.pixel_shuffle(x, 2),
        F.pixel_shuffle(last, 2, "NHWC"),
        F.pixel_unshuffle(few.reshape([-1, 2, 2, 4]), 2),
        F.pixel_unshuffle(last.reshape([-1, 4, 2, 8]), 2, "NHWC"),
        F.channel_shuffle(last, 2, "NHWC"),
        old,
        F.temporal_shift(x, 2),
        F.temporal_shift(last, 2, 0.2, data_format="NHWC"),
        F.unfold(few, [2, 3], [1, 2], [1, 2, 0, 1], [2, 1]),
    ]


@case(x=floats(2, 12, 8), y=floats(1, 4, 4))
def fold(x, y):
    return [F.fold(x, [4, 4], [2, 3], [1, 2], [1, 1], [2, 1]), F.fold(y, [5, 4], 2, 2)]
