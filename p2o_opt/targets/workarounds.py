"""Other spellings for forms that a toolchain accepts and then gets wrong. A profile names those that it needs."""

import itertools
import math

import numpy as np
from onnx_ir import DataType, Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.decompose.resize import resize_by_axis
from p2o_opt.graph.decompose.windows import padded_outside
from p2o_opt.graph.query import argument, attributes, constant, dims, operand, operands, producer, rank, sole_user
from p2o_opt.optimize.channels import reordered
from p2o_opt.optimize.engine import Pass
from p2o_opt.targets.rules import attributes_with_defaults, is_static

_LARGEST = float(np.finfo(np.float32).max)  # the bound of a Clip that has none
_SHORT_SUM = 64  # terms
_LARGEST_EXPONENT = 80  # keeps Exp finite in float32

explicit_attributes = Pass("explicit_attributes", "Write out the attributes that have their default value")
aligned_ranks = Pass("aligned_ranks", "Give the operands of a broadcast the same rank")
guarded_inputs = Pass("guarded_inputs", "Keep a converter from dropping a Transpose of an input, by a Clip before it")
narrow_padding = Pass("narrow_padding", "Move a convolution's padding that is as wide as its kernel into a Pad")
whole_scales = Pass("whole_scales", "Write a Resize by a fraction as products with constant matrices")
forward_slices = Pass("forward_slices", "Write a Slice that steps backwards as a Gather")
plain_bool_casts = Pass("plain_bool_casts", "Cast from bool to float alone, and to bool by comparing with zero")
private_gates = Pass("private_gates", "Compute x * Sigmoid(x) without the Sigmoid's result, if others read that too")
pooled_convs = Pass("pooled_convs", "Keep a convolution of one pixel from becoming a fully connected layer")
explicit_splits = Pass("explicit_splits", "Write out the sizes of a Split into equal parts")
private_parts = Pass("private_parts", "Give a Concat its own copy of a model's input, and of a shared constant")
tiled_means = Pass("tiled_means", "Average a large feature map in steps, so that no sum in float16 grows long")
channel_major_shuffles = Pass("channel_major_shuffles", "Reorder a convolution's outputs for DepthToSpace's mode CRD")


@explicit_attributes.on()
def with_defaults(g: Builder, node: Node) -> list[Value] | None:
    defaults = attributes_with_defaults(node, g.opset)
    auto_pad = defaults.pop("auto_pad", None)
    if node.op_type in ("Conv", "ConvTranspose", "MaxPool", "AveragePool"):
        count = g.rank(operands(node)[0]) - 2
        defaults["strides"] = [1] * count
        if auto_pad == "NOTSET" and "output_shape" not in node.attributes:
            defaults["pads"] = [0] * 2 * count
        if node.op_type.startswith("Conv") and (kernel := dims(node.inputs[1])) and is_static(operands(node)[1]):
            defaults |= {"dilations": [1] * count, "kernel_shape": kernel[2:]}
    elif node.op_type == "Resize" and defaults["mode"] != "nearest" and "nearest_mode" in defaults:
        defaults["nearest_mode"] = "floor"  # it means nothing here, and pnnx takes no other
    elif node.op_type == "Transpose":
        defaults["perm"] = list(reversed(range(g.rank(operands(node)[0]))))
    if defaults.keys() <= node.attributes.keys() or node.op_type in ("If", "Loop", "Scan"):
        return None
    return g.emit(node.op_type, *node.inputs, outputs=len(node.outputs), **defaults | attributes(node))


@explicit_attributes.on("Clip")
def both_bounds(g: Builder, node: Node) -> Value | None:
    x = operands(node)[0]
    if g.opset < 11 or len(operands(node)) == 3 or x.dtype != DataType.FLOAT:
        return None
    return g.Clip(x, min=operand(node, 1) or -_LARGEST, max=operand(node, 2) or _LARGEST)


@aligned_ranks.on("Add", "Sub", "Mul", "Div")
def lower_rank_operand(g: Builder, node: Node) -> Value | None:
    """A constant number or row stays as it is, since toolchains look for those."""
    count, inputs = g.rank(node.outputs[0]), operands(node)
    for index, x in enumerate(inputs):
        array, extra = constant(x), list(range(count - g.rank(x)))
        if extra and array is None:
            inputs[index] = g.Unsqueeze(x, axes=extra)
        elif extra and array is not None and array.ndim > 1:
            inputs[index] = g.const(np.expand_dims(array, extra))
    return None if inputs == operands(node) else g.emit(node.op_type, *inputs)


@aligned_ranks.on("Expand")
def short_shape(g: Builder, node: Node) -> Value | None:
    shape, result = argument(node, "shape"), node.outputs[0]
    if shape is None or not is_static(result) or tuple(shape) == dims(result):
        return None
    return g.Expand(node.inputs[0], list(dims(result) or ()))


@guarded_inputs.on("Transpose")
def transposed_input(g: Builder, node: Node) -> Value | None:
    x = operands(node)[0]
    if not x.is_graph_input() or x.dtype != DataType.FLOAT:
        return None
    return g.Transpose(_copied(g, x), **attributes(node))


def _copied(g: Builder, x: Value) -> Value:
    """By a node that no converter drops."""
    return g.Clip(x, min=-_LARGEST, max=_LARGEST)


@narrow_padding.on("Conv")
def wide_padding(g: Builder, node: Node) -> Value | None:
    pads, kernel = argument(node, "pads", []), (dims(node.inputs[1]) or ())[2:]
    if not pads or not kernel or not all(isinstance(size, int) for size in kernel):
        return None
    reach = np.multiply(np.array(kernel) - 1, argument(node, "dilations", 1))
    if (pads <= np.tile(reach, 2)).all():
        return None
    return padded_outside(g, "Conv", *operands(node), **attributes(node))


@whole_scales.on("Resize")
def fractional_scale(g: Builder, node: Node) -> Value | None:
    """Where the size is rounded, a toolchain that keeps only the size samples other points."""
    scales, shape = argument(node, "scales"), dims(node.inputs[0])
    if not scales or not shape or not is_static(operands(node)[0]):
        return None
    if not (np.multiply(scales, np.array(shape)) % 1).any():
        return None
    return resize_by_axis(g, operands(node)[0], *node.inputs[1:], **attributes(node))


@forward_slices.on("Slice")
def backward_slice(g: Builder, node: Node) -> Value | None:
    x, starts, ends, steps = operands(node)[0], *(argument(node, name) for name in ("starts", "ends", "steps"))
    axes = argument(node, "axes", range(len(starts or ())))
    if None in (starts, ends, axes, steps) or min(steps) > 0 or not is_static(x):
        return None
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        size = g.size(x, axis) or 0
        x = g.Gather(x, np.arange(size)[max(start, -size) : end : step], axis=axis % g.rank(x))
    return x


@plain_bool_casts.on("Cast")
def bool_cast(g: Builder, node: Node) -> Value | None:
    x, result = operands(node)[0], node.outputs[0]
    if result.dtype == DataType.BOOL != x.dtype:
        return g.Not(g.Equal(x, 0))
    if x.dtype == DataType.BOOL and result.dtype not in (DataType.BOOL, DataType.FLOAT):
        return g.cast(g.cast(x, DataType.FLOAT), result)
    return None


@private_gates.on("Mul")
def shared_gate(g: Builder, node: Node) -> Value | None:
    for x, gate in itertools.permutations(operands(node)):
        sigmoid = producer(gate, "Sigmoid")
        if sigmoid is not None and sigmoid.inputs[0] is x and sole_user(gate) is None:
            return g.Div(x, g.Add(g.Exp(g.Clip(g.Mul(x, -1), max=_LARGEST_EXPONENT)), 1))
    return None


@pooled_convs.on("Conv")
def conv_of_one_pixel(g: Builder, node: Node) -> Value | None:
    """ncnn rounds an InnerProduct's weights to float16. A stride, idle here, keeps pnnx from writing one."""
    sizes = [(dims(value) or ())[2:] for value in node.inputs[:2]]
    if sizes != [(1, 1), (1, 1)] or any(argument(node, "pads", [])) or argument(node, "strides") == [2, 2]:
        return None
    return g.Conv(*node.inputs, **attributes(node) | {"strides": [2, 2]})


@explicit_splits.on("Split")
def equal_parts(g: Builder, node: Node) -> list[Value] | None:
    axis = argument(node, "axis", 0)
    sizes = [g.size(part, axis) for part in node.outputs]
    if argument(node, "split", []) != [] or None in sizes:
        return None
    return g.Split(node.inputs[0], split=sizes, axis=axis, outputs=len(sizes))


@private_parts.on("Concat")
def shared_part(g: Builder, node: Node) -> Value | None:
    """OpenCV 4.8 has each part's layer write into the result. An input has no layer, and a constant can have one."""
    parts = operands(node)
    for index, part in enumerate(parts):
        if (array := constant(part)) is not None and len(part.uses()) > 1:
            parts[index] = g.const(array.copy())
        elif part.is_graph_input() and part.dtype == DataType.FLOAT:
            parts[index] = _copied(g, part)
    return None if parts == operands(node) else g.Concat(*parts, **attributes(node))


@tiled_means.on("GlobalAveragePool", "ReduceMean")
def mean_of_plane(g: Builder, node: Node) -> Value | None:
    """MNN pools in float16, where a long sum stalls or overflows. Its ReduceMean is in float32, at 9 times the work."""
    x, is_pool = operands(node)[0], node.op_type == "GlobalAveragePool"
    if rank(x) != 4 or x.dtype != DataType.FLOAT or rank(node.outputs[0]) != 4:
        return None
    if not is_pool and sorted(axis % 4 for axis in argument(node, "axes") or ()) != [2, 3]:
        return None
    tiles = _tiles(g.size(x, 2), g.size(x, 3))
    if tiles is None:
        return g.ReduceMean(x, axes=[2, 3]) if is_pool else None
    if is_pool and not tiles:
        return None
    for tile in tiles:
        x = g.AveragePool(x, kernel_shape=tile, strides=tile)
    return g.GlobalAveragePool(x)


def _tiles(height: int | None, width: int | None) -> list[list[int]] | None:
    """The windows that divide a map evenly, one after the other, until its mean is a short sum. None if none do."""
    if not (height and width):
        return None
    tiles = []
    while height * width > _SHORT_SUM:
        sides = ([n for n in range(1, _SHORT_SUM + 1) if size % n == 0] for size in (height, width))
        rows, columns = max((t for t in itertools.product(*sides) if math.prod(t) <= _SHORT_SUM), key=math.prod)
        if rows * columns == 1:
            return None
        tiles.append([rows, columns])
        height, width = height // rows, width // columns
    return tiles


@channel_major_shuffles.on()  # as early as `lower_operators`, which would decompose it
def depth_major(g: Builder, node: Node) -> Value | None:
    if node.op_type != "DepthToSpace":
        return None
    x, size = operands(node)[0], argument(node, "blocksize")
    if argument(node, "mode", "DCR") != "DCR" or not (count := g.size(x, 1)):
        return None
    source = x if count == size**2 else reordered(g, x, np.arange(count).reshape(size**2, -1).T.reshape(-1))
    return source and g.DepthToSpace(source, blocksize=size, mode="CRD")


WORKAROUNDS = {
    workaround.name: workaround
    for workaround in (
        explicit_attributes,
        aligned_ranks,
        guarded_inputs,
        narrow_padding,
        whole_scales,
        forward_slices,
        plain_bool_casts,
        private_gates,
        pooled_convs,
        explicit_splits,
        private_parts,
        tiled_means,
        channel_major_shuffles,
    )
}
