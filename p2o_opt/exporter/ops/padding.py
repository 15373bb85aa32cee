"""Padding."""

from onnx_ir import Value

from p2o_opt.exporter.context import Context, Ints
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.builder import data_type
from p2o_opt.graph.infer import refine
from p2o_opt.graph.query import dims, scalar

legacy("pad", "X @pad_value")
legacy("pad2d", "X Paddings|@paddings")
legacy("pad3d", "X Paddings|@paddings", rename={"value": "pad_value"})
legacy("pad_constant_like", "X Y")

_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "edge": "edge", "circular": "wrap"}


@lowers("pad")
def pad(g: Context, x: Value, value: Value | None, *, paddings: list[int], pad_value: float = 0.0) -> Value:
    fill = g.const(pad_value, x) if value is None else g.Reshape(g.cast(value, x), [])
    return _pad(g, x, g.const(paddings[::2] + paddings[1::2]), "constant", fill)


@lowers("pad2d")
def pad2d(
    g: Context, x: Value, paddings: Ints, *, mode: str = "constant", pad_value: float = 0.0, data_format: str = "NCHW"
) -> Value:
    """The paddings are top, bottom, left, right."""
    return _pad_space(g, x, paddings, [0, 2], mode, pad_value, data_format)


@lowers("pad3d")
def pad3d(
    g: Context, x: Value, paddings: Ints, *, mode: str = "constant", pad_value: float = 0.0, data_format: str = "NCDHW"
) -> Value:
    """The paddings are left, right, top, bottom, front, back."""
    return _pad_space(g, x, paddings, [4, 2, 0], mode, pad_value, data_format)


@lowers("pad_constant_like")
def pad_constant_like(g: Context, x: Value, y: Value, *, pad_value: float = 0.0) -> Value:
    pads = g.vector([0] * g.rank(y), g.Sub(g.shape(x), g.shape(y)))
    return _pad(g, y, pads, "constant", g.const(pad_value, y))


def _pad_space(g: Context, x: Value, paddings: Ints, befores: list[int], mode: str, fill: float, layout: str) -> Value:
    """`befores` says where in `paddings` each spatial axis has its pair."""
    zero = 2 * len(befores)
    sides = [[index + side for index in befores] for side in (0, 1)]
    order = [[zero, zero, *side] if layout.startswith("NC") else [zero, *side, zero] for side in sides]
    result = _pad(g, x, g.Gather(g.vector(paddings, 0), order[0] + order[1]), _MODES[mode], g.const(fill, x))
    refine(result, [size if index == zero else None for size, index in zip(dims(x) or (), order[0], strict=True)])
    return result


def _pad(g: Context, x: Value, pads: Value, mode: str, fill: Value) -> Value:
    known = g.ints(pads)
    if known is not None and not any(known):
        return x
    if mode == "wrap":
        return _wrap(g, x, pads)
    if mode != "constant" or scalar(fill) == 0:
        return g.Pad(x, pads=pads, mode=mode)
    is_attribute = g.opset < 11 and known is not None and scalar(fill) is not None and data_type(x).is_floating_point()
    return g.Pad(x, pads=pads, value=fill) if is_attribute else g.Pad(x, pads=pads, constant_value=fill)


def _wrap(g: Context, x: Value, pads: Value) -> Value:
    """Look each place up modulo the size, which holds for any amount at any opset."""
    rank = g.rank(x)
    for axis in range(rank):
        before, after = g.Gather(pads, axis), g.Gather(pads, axis + rank)
        if (scalar(before), scalar(after)) != (0, 0):
            size = g.Gather(g.shape(x), axis)
            x = g.Gather(x, g.Mod(g.Range(g.Neg(before), g.Add(size, after), 1), size), axis=axis)
    return x
