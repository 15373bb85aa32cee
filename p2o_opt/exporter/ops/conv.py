"""Convolutions, forward and transposed."""

from collections.abc import Sequence

from onnx_ir import Value

from p2o_opt.exporter.context import Context, Ints
from p2o_opt.exporter.ops.spatial import (
    explicit_pads,
    extent,
    filter_size,
    from_layout,
    in_float32,
    padded,
    same_pads,
    same_pads_at_run_time,
    to_layout,
)
from p2o_opt.exporter.registry import legacy, lowers

legacy("conv2d depthwise_conv2d conv3d", "Input Filter Bias ResidualData", "Output")
legacy("conv2d_transpose depthwise_conv2d_transpose", "Input Filter @output_size Bias", "Output")
legacy("conv3d_transpose", "Input Filter", "Output")


def _flat(g: Context, bias: Value | None) -> Value | None:
    """One that Paddle Inference took from an addition still has the shape in which it broadcast."""
    return bias if bias is None or g.rank(bias) == 1 else g.Reshape(bias, [-1])


@lowers("conv2d", "depthwise_conv2d", "conv3d", "depthwise_conv3d", "depthwise_conv2d_bias", "depthwise_conv3d_bias")
@in_float32
def conv(
    g: Context,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    padding_algorithm: str = "EXPLICIT",
    dilations: Sequence[int] = (),
    groups: int = 1,
    data_format: str = "NCHW",
) -> Value:
    x, axes = from_layout(g, x, data_format), len(strides)
    pads: list[int] | None = explicit_pads(paddings, padding_algorithm, axes)
    if padding_algorithm == "SAME":  # under which Paddle ignores the dilations
        kernel, dilations = filter_size(g, weight), ()
        pads = same_pads(extent(g, x), kernel, strides)
        if pads is None and any(window < stride for window, stride in zip(kernel, strides, strict=True)):
            x, pads = padded(g, x, *same_pads_at_run_time(g, x, kernel, strides)), [0] * 2 * axes
    y = g.Conv(
        x,
        g.cast(weight, x),
        _flat(g, bias),
        kernel_shape=None if None in extent(g, weight) else extent(g, weight),
        strides=strides,
        pads=pads,
        auto_pad="SAME_UPPER" if pads is None else None,
        dilations=dilations or [1] * axes,
        group=max(groups, 1),
    )
    return to_layout(g, y, data_format)


@lowers("conv2d_transpose", "depthwise_conv2d_transpose", "conv3d_transpose")
@in_float32
def conv_transpose(
    g: Context,
    x: Value,
    weight: Value,
    size: Ints | None,
    bias: Value | None,
    *,
    strides: Sequence[int],
    paddings: Sequence[int],
    output_padding: Sequence[int] = (),
    output_size: Sequence[int] = (),
    padding_algorithm: str = "EXPLICIT",
    dilations: Sequence[int] = (),
    groups: int = 1,
    data_format: str = "NCHW",
) -> Value:
    x, axes, kernel = from_layout(g, x, data_format), len(strides), filter_size(g, weight)
    sizes, pads = extent(g, x), explicit_pads(paddings, padding_algorithm, axes)
    dilations = dilations if dilations and padding_algorithm != "SAME" else [1] * axes
    wanted = list(output_size) if size is None else g.ints(size)
    extra = list(output_padding) or [0] * axes
    known = same_pads(sizes, kernel, strides) if padding_algorithm == "SAME" else pads
    spread = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "group": max(groups, 1)}
    weight, bias = g.cast(weight, x), _flat(g, bias)

    if known is not None and (wanted == [] or (wanted and None not in sizes)):
        for axis, want in enumerate(wanted or ()):
            whole = ((sizes[axis] or 1) - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1
            extra[axis] = want - whole + known[axis] + known[axes + axis]
        y = g.ConvTranspose(x, weight, bias, pads=known, output_padding=extra if any(extra) else None, **spread)
        return to_layout(g, y, data_format)

    # The cut is known only at run time, so it is taken from the largest result that it could ask for.
    y = g.ConvTranspose(x, weight, bias, output_padding=[stride - 1 for stride in strides], **spread)
    before, after = same_pads_at_run_time(g, x, kernel, strides) if known is None else (known[:axes], known[axes:])
    if wanted == []:
        spare = [stride - 1 - more for stride, more in zip(strides, extra, strict=True)]
        ends = g.Sub(g.shape(y, range(2, 2 + axes)), g.Add(g.vector(after), spare))
    else:
        ends = g.Add(g.vector(before), g.vector(wanted or size))
    return to_layout(g, g.Slice(y, g.vector(before), ends, list(range(2, 2 + axes))), data_format)
