"""Operators that move or blend pixels, spelt so that they take whole pixels at once, with their channels last."""

from onnx_ir import Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.query import argument, attributes, dims, same_dim

TO_NHWC, TO_NCHW = [0, 2, 3, 1], [0, 3, 1, 2]


def repeats(node: Node | None) -> list[int] | None:
    """The factors, in height and width, of a Resize that only repeats pixels."""
    if (
        node is None
        or node.op_type != "Resize"
        or "axes" in node.attributes
        or argument(node, "mode", "nearest") != "nearest"
    ):
        return None
    scales = argument(node, "scales")
    if not scales or len(scales) != 4 or scales[:2] != [1, 1] or any(scale % 1 for scale in scales):
        return None
    modes = argument(node, "coordinate_transformation_mode", "half_pixel"), argument(node, "nearest_mode", "round")
    exact = modes == ("asymmetric", "floor") or (modes[0] == "half_pixel" and modes[1].startswith("round"))
    return [int(scale) for scale in scales[2:]] if exact else None


def wide_shuffle(node: Node) -> tuple[int, int] | None:
    """The block size and the resulting channels of a DepthToSpace whose pixels are worth moving whole."""
    shape = dims(node.outputs[0]) if node.op_type == "DepthToSpace" else None
    if not shape or argument(node, "mode", "DCR") != "DCR" or not isinstance(shape[1], int) or shape[1] < 8:
        return None
    return argument(node, "blocksize"), shape[1]


def is_bilinear(node: Node) -> bool:
    """Whether it is a Resize that blends neighbouring pixels, with enough channels to move them whole."""
    if node.op_type != "Resize" or argument(node, "mode") != "linear" or dims(node.inputs[-1]) != (4,):
        return False
    before, after = dims(node.inputs[0]), dims(node.outputs[0])
    crops = argument(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    if crops or "axes" in node.attributes or argument(node, "antialias", 0) or not before or not after:
        return False
    return before[1] == after[1] and isinstance(before[1], int) and before[1] >= 8 and not same_dim(before[3], after[3])


def resized_pixels(g: Builder, node: Node, pixels: Value) -> Value:
    """Such a Resize, from and to channels last."""
    return g.Resize(pixels, *node.inputs[1:-1], g.Gather(node.inputs[-1], TO_NHWC, axis=0), **attributes(node))


def repeated(g: Builder, x: Value, factors: list[int]) -> Value:
    pixels = g.Transpose(x, perm=TO_NHWC)
    return _enlarged(
        g, g.Tile(g.Tile(pixels, [1, 1, 1, factors[1]]), [1, 1, factors[0], 1]), pixels, factors, g.size(x, 1)
    )


def shuffled(g: Builder, x: Value, size: int, channels: int) -> Value:
    """DepthToSpace, in its default mode, to `channels` channels."""
    pixels = g.Transpose(x, perm=TO_NHWC)
    rows = g.Transpose(g.Reshape(pixels, [0, 0, 0, size, size * channels]), perm=[0, 1, 3, 2, 4])
    return _enlarged(g, rows, pixels, [size, size], channels)


def _enlarged(g: Builder, data: Value, pixels: Value, factors: list[int], channels: int | None) -> Value:
    sizes = g.vector(g.Mul(g.shape(pixels, [0, 1, 2]), [1, *factors]), channels or -1)
    return g.Transpose(g.Reshape(data, sizes), perm=TO_NCHW)
