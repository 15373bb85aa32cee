"""Resizing by nearest, linear and cubic interpolation."""

from collections.abc import Sequence

from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.spatial import from_layout, to_layout
from p2o_opt.exporter.registry import legacy, lowers

_KINDS = ("nearest", "linear", "bilinear", "trilinear", "bicubic")
for _kind in _KINDS:
    legacy(
        f"{_kind}_interp {_kind}_interp_v2",
        "X OutSize SizeTensor* Scale",
        to=f"{_kind}_interp",
        rename={"data_layout": "data_format"},
        interp_method=_kind,
    )


@lowers(*(f"{kind}_interp" for kind in _KINDS))
def interpolate(
    g: Context,
    x: Value,
    out_size: Value | None,
    size_list: list[Value] | None,
    factor: Value | None,
    *,
    interp_method: str,
    data_format: str = "NCHW",
    out_d: int = 0,
    out_h: int = 0,
    out_w: int = 0,
    scale: Sequence[float] | float = (),
    align_corners: bool = True,
    align_mode: int = 1,
) -> Value:
    x = from_layout(g, x, data_format)
    axes = g.rank(x) - 2
    if isinstance(scale, float):
        scale = [scale] * axes if scale > 0 else []
    mode = {"nearest": "nearest", "bicubic": "cubic"}.get(interp_method, "linear")
    how = (
        "align_corners"
        if align_corners
        else "asymmetric"
        if mode == "nearest" or (mode == "linear" and align_mode)
        else "half_pixel"
    )
    attrs = {
        "mode": mode,
        "coordinate_transformation_mode": how,
        "nearest_mode": "round_prefer_ceil" if align_corners else "floor",
    }
    empty = g.const([], "float32") if g.opset < 13 else None
    if scale and not size_list and out_size is None:
        return to_layout(g, g.Resize(x, empty, g.const([1, 1, *scale], "float32"), **attrs), data_format)
    sizes = g.vector(g.shape(x, [0, 1]), size_list or out_size or [out_d, out_h, out_w][-axes:])
    return to_layout(g, g.Resize(x, empty, empty, sizes, **attrs), data_format)
