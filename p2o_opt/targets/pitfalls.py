"""Forms of an operator that a toolchain gets wrong, and that no list of attribute values describes.

A profile names those of its toolchain. The legalizer decomposes such a node, or else the export is refused.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx_ir import DataType, Node

from p2o_opt.graph.query import argument, constant, dims, operand, operands, rank, scalar
from p2o_opt.targets.batch import REDUCTIONS

_POOLS = ("MaxPool", "AveragePool")
_READ_EXACTLY = ("Add", "Concat", "Div", "Equal", "Gather", "Identity", "Mod", "Mul", "Sub")  # unlike a Slice's bounds
_LONG_RANKING = 3840  # TensorRT's limit


@dataclass(frozen=True)
class Pitfall:
    operators: tuple[str, ...]
    applies: Callable[[Node], bool]
    reason: str  # reads on from the node's name


def _pads_unevenly(node: Node) -> bool:
    pads = argument(node, "pads", [])
    return pads[: len(pads) // 2] != pads[len(pads) // 2 :] or argument(node, "auto_pad", "").startswith("SAME")


def _counts_padding(node: Node) -> bool:
    is_padded = any(argument(node, "pads", [])) or argument(node, "auto_pad", "").startswith("SAME")
    return bool(argument(node, "count_include_pad", 0)) and (is_padded or bool(argument(node, "ceil_mode", 0)))


def _slopes_off_channels(node: Node) -> bool:
    x, slope = operands(node)
    array, axes = constant(slope), rank(x)
    if array is None or axes is None:
        return True
    shape = (1,) * (axes - array.ndim) + array.shape
    return array.size > 1 and (axes != 4 or shape[1] != array.size)


def _shifts_nearest(node: Node) -> bool:
    rule = argument(node, "coordinate_transformation_mode", "half_pixel"), argument(node, "nearest_mode", "")
    return argument(node, "mode", "nearest") == "nearest" and rule != ("asymmetric", "floor")


def _interpolates_asymmetrically(node: Node) -> bool:
    transform = argument(node, "coordinate_transformation_mode", "half_pixel")
    return argument(node, "mode", "nearest") != "nearest" and transform == "asymmetric"


def _rounds_resized_size(node: Node) -> bool:
    """The size is rounded down, and a toolchain that keeps only the size then samples other points."""
    scales, shape = argument(node, "scales", []), dims(node.inputs[0])
    if scales is None or shape is None:
        return True
    sizes = [size if isinstance(size, int) else 1 for size in shape]
    return bool(scales) and bool((np.multiply(scales, sizes) % 1).any())


def _resizes_channels(node: Node) -> bool:
    before, after = dims(node.inputs[0]) or (), dims(node.outputs[0]) or ()
    return any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in zip(before[:2], after, strict=False))


def _pads_channels(node: Node) -> bool:
    pads = argument(node, "pads")
    return pads is None or operand(node, 3) is not None or any(np.reshape(pads, (2, -1))[:, :2].flat)


def _may_have_negative_base(node: Node) -> bool:
    """A power that is no whole number has no negative base, or else it is NaN anyway."""
    exponent = constant(node.inputs[1])
    return exponent is None or bool((exponent % 1 == 0).any())


def _broadcasts_product(node: Node) -> bool:
    """A constant matrix on the right, as in a fully connected layer, is no such case."""
    a, b = operands(node)
    if constant(b) is not None and rank(b) == 2:
        return False
    pairs = zip((dims(a) or ())[:-2], dims(b) or (), strict=False)
    differ = any(isinstance(p, int) and isinstance(q, int) and p != q for p, q in pairs)
    return constant(a) is not None or rank(a) != rank(b) or differ


def _reduces_deeply(node: Node) -> bool:
    """Whether the kept axes, or the reduced ones, are more than two, leading axes of size 1 aside."""
    shape, axes = dims(node.inputs[0]), argument(node, "axes", [])
    if shape is None or axes is None:
        return True
    reduced = {axis % len(shape) for axis in axes}
    groups = [[size for axis, size in enumerate(shape) if (axis in reduced) == side] for side in (True, False)]
    return bool(axes) and any(size != 1 for sizes in groups for size in sizes[:-2])


def _has_several_axes(node: Node) -> bool:
    return len(argument(node, "axes") or ()) != 1


def _shifts_zero(node: Node) -> bool:
    zero_point = operand(node, 2)
    return zero_point is not None and ((array := constant(zero_point)) is None or bool(array.any()))


def _ranks_many(node: Node) -> bool:
    return (scalar(operand(node, 1)) or 0) >= _LONG_RANKING


def _has_wide_integer(node: Node) -> bool:
    arrays = [array for value in operands(node) if (array := constant(value)) is not None and array.dtype == np.int64]
    return any((array != array.astype(np.int32)).any() for array in arrays)


def _has_inner_bytes(node: Node) -> bool:
    inner = [x for x in operands(node) if x.producer()] + [y for y in node.outputs if y.uses()]
    return any(value.dtype == DataType.UINT8 for value in inner)


def _may_step_back(node: Node) -> bool:
    steps = argument(node, "steps", [1])
    return steps is None or min(steps, default=1) < 0


def _may_skip(node: Node) -> bool:
    steps = argument(node, "steps", [1])
    return steps is None or set(steps) != {1}


PITFALLS = {
    "uneven_pooling": Pitfall(_POOLS, _pads_unevenly, "pads one side more than the other"),
    "counted_padding": Pitfall(("AveragePool",), _counts_padding, "counts its padding"),
    "uneven_cropping": Pitfall(("ConvTranspose",), _pads_unevenly, "crops one side more than the other"),
    "slopes_off_channels": Pitfall(("PRelu",), _slopes_off_channels, "has slopes that are not one for each channel"),
    "shifted_nearest": Pitfall(("Resize",), _shifts_nearest, "picks pixels by another rule than asymmetric and floor"),
    "asymmetric_linear": Pitfall(("Resize",), _interpolates_asymmetrically, "interpolates asymmetrically"),
    "fractional_scales": Pitfall(("Resize",), _rounds_resized_size, "may scale to a size that is no whole number"),
    "resized_channels": Pitfall(("Resize",), _resizes_channels, "resizes the batch or the channels"),
    "padded_channels": Pitfall(("Pad",), _pads_channels, "pads the batch or the channels"),
    "whole_powers": Pitfall(("Pow",), _may_have_negative_base, "may raise a negative number to a power"),
    "vector_products": Pitfall(("MatMul",), lambda node: 1 in map(rank, node.inputs), "multiplies by a vector"),
    "broadcast_products": Pitfall(("MatMul",), _broadcasts_product, "broadcasts, or has a constant on the left"),
    "deep_reductions": Pitfall(REDUCTIONS, _reduces_deeply, "keeps or reduces more than two axes"),
    "several_new_axes": Pitfall(("Unsqueeze",), _has_several_axes, "adds more than one axis"),
    "extremes_of_planes": Pitfall(("ReduceMax", "ReduceMin"), _has_several_axes, "reduces more than one axis"),
    "index_lists": Pitfall(("Gather",), lambda node: rank(node.inputs[1]) != 0, "takes more than one index"),
    "backward_slices": Pitfall(("Slice",), _may_step_back, "steps backwards"),
    "strided_slices": Pitfall(("Slice",), _may_skip, "has a step other than 1"),
    "shifted_zero_points": Pitfall(
        ("QuantizeLinear", "DequantizeLinear"), _shifts_zero, "has a zero point other than 0"
    ),
    "wide_integers": Pitfall(_READ_EXACTLY, _has_wide_integer, "reads an integer of more than 32 bits"),
    "long_rankings": Pitfall(("TopK",), _ranks_many, f"keeps {_LONG_RANKING} elements or more"),
    "inner_bytes": Pitfall(("Cast",), _has_inner_bytes, "has a uint8 tensor that is no input or output of the model"),
    "norm_without_bias": Pitfall(("LayerNormalization",), lambda node: operand(node, 2) is None, "has no bias"),
}
