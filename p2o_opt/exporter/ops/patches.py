"""Moving values between the channels and the other axes of an image."""

import math
from collections.abc import Sequence

import numpy as np
from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.spatial import from_layout, length, padded, positions, to_layout
from p2o_opt.exporter.registry import legacy, lowers

legacy("pixel_shuffle pixel_unshuffle channel_shuffle temporal_shift")
legacy("shuffle_channel", to="channel_shuffle", rename={"group": "groups"}, group=1)
legacy("unfold fold", "X", "Y")


@lowers("pixel_shuffle")
def pixel_shuffle(g: Context, x: Value, *, upscale_factor: int = 1, data_format: str = "NCHW") -> Value:
    x, factor = from_layout(g, x, data_format), upscale_factor
    if g.opset >= 11:
        return to_layout(g, g.DepthToSpace(x, blocksize=factor, mode="CRD"), data_format)
    return to_layout(g, g.DepthToSpace(_regrouped(g, x, -1, factor**2), blocksize=factor), data_format)


@lowers("pixel_unshuffle")
def pixel_unshuffle(g: Context, x: Value, *, downscale_factor: int = 1, data_format: str = "NCHW") -> Value:
    y = g.SpaceToDepth(from_layout(g, x, data_format), blocksize=downscale_factor)
    return to_layout(g, _regrouped(g, y, downscale_factor**2, -1), data_format)


def _regrouped(g: Context, x: Value, rows: int, columns: int) -> Value:
    """The channels laid out in rows, and read by columns. One of the two counts is -1."""
    other = g.Div(g.shape(x, 1), max(rows, columns))
    split = g.Reshape(x, g.vector(0, [other if count < 0 else count for count in (rows, columns)], g.shape(x, [2, 3])))
    return g.Reshape(g.Transpose(split, perm=[0, 2, 1, 3, 4]), g.vector(0, g.shape(x, [1, 2, 3])))


@lowers("channel_shuffle", "shuffle_channel")
def channel_shuffle(g: Context, x: Value, *, groups: int = 0, group: int = 1, data_format: str = "NCHW") -> Value:
    return to_layout(g, _regrouped(g, from_layout(g, x, data_format), groups or group, -1), data_format)


@lowers("temporal_shift")
def temporal_shift(
    g: Context, x: Value, *, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW"
) -> Value:
    """A share of the channels comes from the frame before, and as many from the frame after."""
    x = from_layout(g, x, data_format)
    clips = g.Reshape(x, g.vector(-1, seg_num, g.shape(x, [1, 2, 3])))
    clips = g.Pad(clips, pads=[0, 1, 0, 0, 0] * 2)
    channels = g.shape(x, 1)
    cuts = [g.cast(g.Mul(g.cast(channels, "float32"), shift_ratio * times), "int64") for times in (0, 1, 2)]
    parts = [
        g.Slice(clips, g.vector(frame, start), g.vector(frame + seg_num, end), [1, 2])
        for frame, start, end in zip((0, 2, 1), cuts, [*cuts[1:], channels], strict=True)
    ]
    return to_layout(g, g.Reshape(g.Concat(*parts, axis=2), g.shape(x)), data_format)


def window_count(g: Context, size: Value, window: int, stride: int) -> Value:
    return g.Add(g.Div(g.Sub(size, window), stride), 1)


def _window_places(g: Context, size: Value, window: int, stride: int, dilation: int) -> Value:
    """What each tap of a window reads along one axis, as [tap, window]."""
    count = window_count(g, size, (window - 1) * dilation + 1, stride)
    return g.Add(g.Mul(positions(g, count), stride), np.arange(window)[:, None] * dilation)


@lowers("unfold")
def unfold(
    g: Context,
    x: Value,
    *,
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    y = padded(g, x, list(paddings[:2]), list(paddings[2:])) if any(paddings) else x
    rows, columns = (
        _window_places(g, length(g, y, 2 + axis), kernel_sizes[axis], strides[axis], dilations[axis]) for axis in (0, 1)
    )
    y = g.Transpose(g.Gather(g.Gather(y, columns, axis=3), rows, axis=2), perm=[0, 1, 2, 4, 3, 5])
    return g.Reshape(y, g.vector(0, g.Mul(g.shape(x, 1), math.prod(kernel_sizes)), -1))


@lowers("fold")
def fold(
    g: Context,
    x: Value,
    *,
    output_sizes: Sequence[int],
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    """A transposed convolution in which each tap of the window has a filter that selects it."""
    taps = math.prod(kernel_sizes)
    room = np.add(output_sizes, paddings[:2]) + paddings[2:] - (np.subtract(kernel_sizes, 1) * dilations + 1)
    y = g.ConvTranspose(
        g.Reshape(x, [-1, taps, *(room // strides + 1)]),
        g.const(np.eye(taps).reshape(taps, 1, *kernel_sizes), x),
        strides=strides,
        dilations=dilations,
        output_padding=room % strides,
        pads=paddings,
    )
    return g.Reshape(y, g.vector(-1, g.Div(g.shape(x, 1), taps), list(output_sizes)))
