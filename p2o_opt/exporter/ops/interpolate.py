"""Resizing by nearest, linear and cubic interpolation."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx_ir import DataType, Value

from p2o_opt.exporter.context import MAX_STORED, Context
from p2o_opt.exporter.ops.spatial import extent, from_layout, positions, to_layout
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.query import constant

_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "trilinear": "linear", "bicubic": "cubic"}
for _kind in _MODES:
    legacy(
        f"{_kind}_interp {_kind}_interp_v2",
        "X OutSize SizeTensor* Scale",
        to=f"{_kind}_interp",
        rename={"data_layout": "data_format"},
        interp_method=_kind,
        is_legacy=True,
    )

_LONGEST = 1 << 14  # pixels along a dynamic axis for which a scale's rounding is checked


@dataclass
class Resizing:
    mode: str  # as in ONNX's Resize
    mapping: str  # its coordinate_transformation_mode
    sizes: Value  # of the result, after batch and channels
    factors: Value | None  # if these space the samples, and not the ratio of the sizes
    centres_single: bool  # whether a result of one pixel samples the middle; otherwise its spacing is 0


def _same_size(size: int | None, out: int | None, factor: np.floating) -> bool:
    """Whether Resize, whose scale is a float32, gives as many pixels as Paddle does."""
    sizes, rounded = np.arange(_LONGEST) if size is None else np.array([size]), np.float32(factor)
    counts = (sizes.astype(np.float32) * rounded).astype(int), (sizes.astype(factor.dtype) * factor).astype(int)
    return np.array_equal(*counts) and (size is None or int(size * float(rounded)) == out)


def _agrees(how: Resizing, size: int | None, out: int | None, factor: np.floating | None) -> bool:
    """Whether Resize reads the pixels that Paddle reads along one axis. The two round differently."""
    if factor is not None and not _same_size(size, out, factor):
        return False
    if how.mode == "cubic":  # onnxruntime moves a Transpose past it, and then has no kernel to shrink with
        growth = factor or (out / size if size and out else 0)
        may_be_single = out == 1 or (out is None and growth < 2)
        return bool(growth >= 1 and not (how.mapping == "half_pixel" and may_be_single))
    if how.mode == "linear":
        return True
    if (out or 0) > MAX_STORED:
        return False
    index = np.arange(out or _LONGEST, dtype=np.float32)
    if factor is not None:
        return np.array_equal(np.floor(index * np.float32(1 / float(factor))), np.floor(index / np.float32(factor)))
    if size is None or out is None or how.mapping == "align_corners":
        return False
    spacing, factor32 = np.float32(size) / np.float32(out), np.float32(out) / np.float32(size)
    return np.array_equal(np.floor(index * spacing), np.floor(index / factor32))


def _resize(g: Context, x: Value, how: Resizing) -> Value | None:
    """One Resize, where that is exact."""
    sizes, known = extent(g, x), constant(how.factors)
    if x.dtype not in (DataType.FLOAT, DataType.FLOAT16) or (how.factors is not None and known is None):
        return None
    factors: list[Any] = [None] * len(sizes) if known is None else list(known)
    outs: list[Any] = g.ints(how.sizes) or [None] * len(sizes)
    if not all(_agrees(how, *axis) for axis in zip(sizes, outs, factors, strict=True)):
        return None
    scales = None if known is None else g.const([1, 1, *factors], "float32")
    if g.opset < 11:
        enlarges = known is not None and how.mapping == "asymmetric" and min(factors) >= 1
        return g.Resize(x, scales, mode=how.mode) if enlarges else None
    mapping = how.mapping
    if mapping == "half_pixel" and not how.centres_single:
        never_single = all((out or factor or 0) >= 2 for out, factor in zip(outs, factors, strict=True))
        mapping = mapping if never_single else "pytorch_half_pixel"
    absent = g.const([], "float32") if g.opset < 13 else None
    target = (absent, g.vector(g.shape(x, [0, 1]), how.sizes)) if scales is None else (scales,)
    rounding = "floor" if how.mode == "nearest" else None
    return g.Resize(x, absent, *target, mode=how.mode, coordinate_transformation_mode=mapping, nearest_mode=rounding)


def _spacing(g: Context, x: Value, how: Resizing, axis: int) -> Value:
    """How far apart the result's pixels lie in the input along one axis, in Paddle's own float32 arithmetic."""
    size, out = g.cast(g.shape(x, axis + 2), "float32"), g.cast(g.Gather(how.sizes, [axis], axis=0), "float32")
    if how.mapping == "align_corners":
        spacing = g.Div(g.Sub(size, 1), g.Max(g.Sub(out, 1), 1))
    elif how.factors is None:
        spacing = g.Div(size, out)
    else:  # Paddle copies an input that keeps all its sizes
        resized = g.cast(g.ReduceSum(g.Abs(g.Sub(how.sizes, g.shape(x, range(2, g.rank(x)))))), "bool")
        spacing = g.Where(resized, g.cast(g.Div(1, g.Gather(how.factors, [axis], axis=0)), size), 1)
    return spacing if how.centres_single else g.Mul(spacing, g.cast(g.Greater(out, 1), spacing))


def _places(g: Context, x: Value, how: Resizing, axis: int) -> Value:
    index, spacing = positions(g, g.Gather(how.sizes, [axis], axis=0), "float32"), _spacing(g, x, how, axis)
    if how.mapping == "half_pixel":
        return g.Sub(g.Mul(g.Add(index, 0.5), spacing), 0.5)
    return g.Mul(index, spacing)


def _cubic_weights(g: Context, share: Value) -> list[Value]:
    """Keys' kernel with a = -0.75, for the four pixels around a place."""

    def near(t: Value) -> Value:
        return g.Add(g.Mul(g.Mul(g.Sub(g.Mul(t, 1.25), 2.25), t), t), 1)

    def far(t: Value) -> Value:
        return g.Mul(g.Mul(t, -0.75), g.Mul(g.Sub(1, t), g.Sub(1, t)))

    rest = g.Sub(1, share)
    return [far(share), near(share), near(rest), far(rest)]


def _gather(g: Context, x: Value, how: Resizing) -> Value:
    """The same from Gather, one axis at a time, and the slow last axis while the tensor is still small."""
    y = x if how.mode == "nearest" or x.dtype == DataType.DOUBLE else g.cast(x, "float32")
    for axis in range(g.rank(x) - 1, 1, -1):
        place, last = _places(g, x, how, axis - 2), g.cast(g.Sub(g.shape(x, axis), 1), "float32")
        low = g.Floor(g.Add(place, 0.5) if (how.mode, how.mapping) == ("nearest", "align_corners") else place)
        share = g.Reshape(g.cast(g.Sub(place, low), y), [-1] + [1] * (g.rank(x) - 1 - axis))
        steps = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[how.mode]
        taps = [g.Gather(y, g.cast(g.Min(g.Relu(g.Add(low, step)), last), "int64"), axis=axis) for step in steps]
        if how.mode != "nearest":
            weights = _cubic_weights(g, share) if how.mode == "cubic" else [g.Sub(1, share), share]
            taps = list(map(g.Mul, taps, weights))
        y = functools.reduce(g.Add, taps)
    return g.cast(y, x)


def _smoothed(g: Context, x: Value, how: Resizing) -> Value:
    """Antialiased: each axis is multiplied by a matrix whose rows hold the kernel, widened as far as it shrinks."""
    y = x
    for axis in (1, 0):
        spacing = _spacing(g, x, how, axis)
        centres = g.Mul(g.Add(positions(g, g.Gather(how.sizes, [axis], axis=0), "float32"), 0.5), spacing)
        offsets = g.Sub(g.Add(positions(g, g.shape(x, axis + 2), "float32"), 0.5), g.Unsqueeze(centres, axes=[1]))
        t = g.Div(g.Abs(offsets), g.Max(spacing, 1))
        weights = g.Relu(g.Sub(1, t))
        if how.mode == "cubic":  # Keys' kernel with a = -0.5
            near, rest = g.Add(g.Mul(g.Mul(g.Sub(g.Mul(t, 1.5), 2.5), t), t), 1), g.Relu(g.Sub(2, t))
            weights = g.Where(g.Less(t, 1), near, g.Mul(g.Mul(rest, rest), g.Mul(g.Sub(1, t), 0.5)))
        weights = g.cast(g.Div(weights, g.ReduceSum(weights, axes=[1])), x)
        y = g.MatMul(y, g.Transpose(weights)) if axis else g.MatMul(weights, y)
    return y


@lowers(*(f"{kind}_interp" for kind in _MODES), "interp_antialias")
def interpolate(
    g: Context,
    x: Value,
    out_size: Value | None,
    size_list: list[Value] | None,
    factors: Value | None,
    *,
    interp_method: str,
    data_format: str = "NCHW",
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    scale: Sequence[float] | float = (),
    align_corners: bool = True,
    align_mode: int = 1,
    is_legacy: bool = False,
) -> Value:
    """The first version of the operator has one number for `scale`, which only sets the sizes."""
    x, mode = from_layout(g, x, data_format), _MODES[interp_method]
    axes, given = g.rank(x) - 2, np.ravel(scale)
    if factors is None and given.size and given.min() > 0:
        wide = (given != given.astype(np.float32)).any()  # Paddle 3.3 stores doubles, and computes with them
        factors = g.const(given[:axes], "float64" if wide else "float32")
    elif factors is not None:
        factors = g.cast(factors, "float32" if is_legacy else "float64")
    if size_list or out_size or factors is None:
        sizes, factors = g.vector(size_list or out_size or [out_d, out_h, out_w][-axes:]), None
    else:
        factors = g.Expand(factors, [axes])
        sizes = g.cast(g.Mul(g.cast(g.shape(x, range(2, 2 + axes)), factors), factors), "int64")
        whole = (known := constant(factors)) is not None and not (known % 1).any()
        if (align_corners and mode == "nearest") or (not whole and (align_corners or isinstance(scale, float))):
            factors = None
    shifted = mode == "cubic" or (mode == "linear" and align_mode == 0)
    mapping = "align_corners" if align_corners else "half_pixel" if shifted else "asymmetric"
    if g.op.type == "interp_antialias":
        return to_layout(g, _smoothed(g, x, Resizing(mode, mapping, sizes, factors, not align_corners)), data_format)
    how = Resizing(mode, mapping, sizes, factors, not is_legacy and interp_method in ("linear", "trilinear"))
    return to_layout(g, _resize(g, x, how) or _gather(g, x, how), data_format)
