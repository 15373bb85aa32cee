"""What lies between the convolutions on ARM's float16 path.

A rule returns whether it has computed the node's results, in some form of its own choice.
"""

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.fp16_kernels import DOMAIN, FUSED_CONV, to_first, to_last
from p2o_opt.graph.nested import parameter
from p2o_opt.graph.pixels import repeats
from p2o_opt.graph.query import RESHAPES, UNARY, argument, attributes, constant, dims, operand, operands, rank, same_dim
from p2o_opt.quant.fp16.arm_forms import PLAIN, Form, Forms
from p2o_opt.quant.fp16.ranges import LARGEST

_HALF, _LAST = Form(half=True), Form(last=True)
_LARGE_WINDOW = 64  # pixels, beyond which an average that is summed in float16 drifts
_TILE = 4  # the side of the windows in which a larger average is summed
_LARGE_TENSOR = 1 << 15  # elements, from which a cheaper pass over them pays for a few more nodes
_ELEMENTWISE = (
    *(*UNARY, "Add", "Sum", "Sub", "Mul", "Div", "Max", "Min", "Pow", "Clip", "PRelu"),
    *("Elu", "Selu", "Mish", "Softplus", "Exp", "Neg", "Abs", "Sqrt", "Reciprocal"),
)


def _activation(forms: Forms, node: ir.Node) -> bool:
    if node.op_type not in ("Relu", "LeakyRelu", "Gelu"):
        return False
    x = operands(node)[0]
    form = forms.native(x)
    if not form.half or (node.op_type == "Gelu" and form.scale != 1):
        return False
    forms.repeat(node, [forms.get(x, form)], form)
    return True


def _embedding(forms: Forms, node: ir.Node) -> bool:
    table = constant(node.inputs[0]) if node.op_type == "Gather" else None
    if table is None or table.size < _LARGE_TENSOR or not forms.fits(x := operands(node)[0]):
        return False
    form = forms.half(x, last=False)
    forms.repeat(node, [forms.get(x, form), node.inputs[1]], form)
    return True


def _product(forms: Forms, node: ir.Node) -> bool:
    """Of two computed tensors, as in attention."""
    factors = operands(node)
    if node.op_type != "MatMul" or any(constant(x) is not None for x in factors):
        return False
    in_range = all(forms.fits(x) and forms.peak(x) <= LARGEST for x in (*factors, *node.outputs))
    if not in_range or not any(forms.native(x).half for x in factors):
        return False
    forms.repeat(node, [forms.get(x, _HALF) for x in factors], _HALF)
    return True


def _max_pool(forms: Forms, node: ir.Node) -> bool:
    """onnxruntime turns it channels last and drops the transposes, but has that kernel for only one definition."""
    if node.op_type != "MaxPool" or not 12 <= forms.g.opset < 22 or not forms.native(x := operands(node)[0]).half:
        return False
    form = forms.half(x, last=False)
    forms.repeat(node, [forms.get(x, form)], form)
    return True


def _average_pool(forms: Forms, node: ir.Node) -> bool:
    """As a convolution, since onnxruntime cannot load its own float16 AveragePool from opset 19 on."""
    if node.op_type != "AveragePool" or not _has_half_pixels(forms, x := operands(node)[0]):
        return False
    window, settings = argument(node, "kernel_shape"), attributes(node)
    is_padded = any(settings.get("pads", ())) or settings.get("auto_pad", "NOTSET").startswith("SAME")
    if settings.get("ceil_mode") or (is_padded and not settings.get("count_include_pad")):
        return False
    pads = settings.get("pads", (0, 0, 0, 0))
    least = [(forms.g.size(x, 2 + axis) or 1) + pads[axis] + pads[2 + axis] for axis in (0, 1)]
    if math.prod(window) > _LARGE_WINDOW or np.less(least, window).any():  # a pool takes less than its window
        return False
    settings = {name: settings[name] for name in ("auto_pad", "pads", "strides", "dilations") if name in settings}
    forms.define(node.outputs[0], forms.native(x), _averaged(forms, x, window, **settings))
    return True


def _has_half_pixels(forms: Forms, x: ir.Value) -> bool:
    return rank(x) == 4 and forms.native(x).half and forms.native(x).last and forms.g.size(x, 1) is not None


def _averaged(forms: Forms, x: ir.Value, window: list[int], **settings: object) -> ir.Value:
    g, pixels, channels = forms.g, forms.get(x, forms.native(x)), forms.g.size(x, 1) or 0
    weight = g.const(np.full([channels, 1, *window], 1 / math.prod(window), "float16"))
    means = g.custom(DOMAIN, FUSED_CONV, pixels, weight, like=pixels, group=channels, **settings)
    means.shape = ir.Shape([g.size(x, 0), None, None, channels])
    return means


def _global_mean(forms: Forms, node: ir.Node) -> bool:
    """A sum in float16 stops growing after 2,048 terms, so only small tiles are summed in it."""
    if not _is_global_mean(node) or not _is_large_image(forms, x := operands(node)[0]):
        return False
    g, form, window = forms.g, forms.native(x), [_TILE, _TILE]
    tiles = _averaged(forms, x, window, strides=window, pads=[0, 0, _TILE - 1, _TILE - 1])
    total = g.ReduceSum(g.cast(g.Transpose(tiles, perm=to_first(4)), "float32"), axes=[2, 3])
    pixels = g.cast(g.ReduceProd(g.shape(forms.get(x, form), [1, 2])), "float32")
    forms.define(node.outputs[0], PLAIN, g.Mul(total, g.Div(_TILE**2 * form.scale, pixels)))
    return True


def _is_global_mean(node: ir.Node) -> bool:
    if node.op_type == "ReduceMean" and argument(node, "keepdims", 1):
        return sorted(axis % 4 for axis in argument(node, "axes") or ()) == [2, 3]
    return node.op_type == "GlobalAveragePool"


def _is_large_image(forms: Forms, x: ir.Value) -> bool:
    return rank(x) == 4 and forms.is_wide_half(x) and math.prod(forms.sizes(x)[1:]) >= _LARGE_TENSOR


def _gate(forms: Forms, node: ir.Node) -> bool:
    """The product in a squeeze-excite, as a 1x1 depthwise convolution whose weights are the gate."""
    if node.op_type != "Mul":
        return False
    g, (gate, x) = forms.g, sorted(operands(node), key=lambda each: math.prod(forms.sizes(each)))
    if not _is_large_image(forms, x) or (dims(gate) or ())[1:] != (channels := g.size(x, 1), 1, 1):
        return False
    form, is_shared = forms.native(x), g.size(gate, 0) == 1
    in_range = forms.fits(gate) and max(forms.peak(gate), forms.peak(node.outputs[0]) / form.scale) <= LARGEST
    if not in_range or (g.size(x, 0) == 1 and not is_shared):
        return False
    pixels, weights = forms.get(x, form), forms.get(gate, _HALF)
    if is_shared:
        gated = g.custom(
            DOMAIN, FUSED_CONV, pixels, g.Transpose(weights, perm=[1, 0, 2, 3]), like=pixels, group=channels
        )
    else:
        if not same_dim((dims(x) or ())[0], (dims(gate) or ())[0]):  # either may be one for all
            weights = g.Expand(weights, g.vector(g.shape(pixels, 0), 1, 1, 1))
            pixels = g.Expand(pixels, g.vector(g.shape(weights, 0), 1, 1, 1))
        gated = _gated_one_by_one(g, pixels, weights, channels)
    forms.define(node.outputs[0], form, gated)
    return True


def _gated_one_by_one(g: Builder, pixels: ir.Value, gates: ir.Value, channels: int | None) -> ir.Value:
    """Each image of a batch has its own weights. A Scan hands them over without a copy, but takes no empty batch."""
    inner, some, none = Builder(g.opset), Builder(g.opset), Builder(g.opset)
    image, gate = parameter(pixels.type, [1, None, None, channels]), parameter(gates.type, [channels, 1, 1, 1])
    gated = inner.custom(DOMAIN, FUSED_CONV, image, gate, like=image, group=channels, kernel_shape=[1, 1])
    body = ir.Graph([image, gate], [gated], nodes=inner.nodes, name="gate")
    images, weights = some.Unsqueeze(pixels, axes=[1]), some.Unsqueeze(gates, axes=[4])
    scanned = some.custom("", "Scan", images, weights, like=images, body=body, num_scan_inputs=2)
    then = ir.Graph([], [some.Squeeze(scanned, axes=[1])], nodes=some.nodes, name="some")
    otherwise = ir.Graph([], [none.Identity(pixels)], nodes=none.nodes, name="none")
    return g.custom("", "If", g.Greater(g.shape(pixels, 0), 0), like=pixels, then_branch=then, else_branch=otherwise)


def _move(forms: Forms, node: ir.Node) -> bool:
    """An operator that only moves data, at least half of which is float16."""
    data = operands(node) if node.op_type == "Concat" else operands(node)[:1]
    natives = [forms.native(x) for x in data]
    if not data or not all(map(forms.fits, data)) or 2 * sum(form.half for form in natives) < len(data):
        return False
    form = Form(True, any(form.last for form in natives), max(forms.half(x, False).scale for x in data))
    if form.last and _move_with_channels_last(forms, node, data, form):
        return True
    if node.op_type not in (*RESHAPES, "Concat", "Split", "Slice", "Transpose", "Gather"):
        return False
    form = replace(form, last=False)
    inputs = [forms.get(x, form) for x in data]
    if natives[0].last and node.op_type == "Reshape" and (rank(node.outputs[0]) or 0) > (rank(data[0]) or 0):
        inputs = [_kept_transposed(forms.g, *inputs)]
    forms.repeat(node, [*inputs, *node.inputs[len(data) :]], form)
    return True


def _kept_transposed(g: Builder, x: ir.Value) -> ir.Value:
    """x again, behind a Flatten. At fixed sizes onnxruntime moves a Transpose across a Reshape that splits axes.

    It merges it with the next one, as in a channel shuffle, and its kernel for several axes at once is far slower.
    """
    return g.Reshape(g.Flatten(x), g.shape(x), allowzero=1)


def _move_with_channels_last(forms: Forms, node: ir.Node, data: list[ir.Value], form: Form) -> bool:
    g, moved, others = forms.g, to_first(rank(data[0]) or 0), list(node.inputs[len(data) :])
    if node.op_type in ("Concat", "Split"):
        forms.repeat(node, [*(forms.get(x, form) for x in data), *others], form, axis=moved[argument(node, "axis", 0)])
    elif node.op_type == "Slice" and (axes := argument(node, "axes")):
        others[2] = g.const([moved[axis] for axis in axes], others[2])
        forms.repeat(node, [forms.get(data[0], form), *others], form)
    elif node.op_type == "Transpose" and (order := argument(node, "perm")):
        forms.repeat(node, [forms.get(data[0], form)], replace(form, last=False), perm=[moved[axis] for axis in order])
    elif node.op_type == "Pad" and (padded := _padded(g, node, forms.get(data[0], form), form.scale)):
        forms.define(node.outputs[0], form, padded)
    elif rank(data[0]) == 4 and (enlarged := _enlarged(g, node, forms.get(data[0], form))):
        forms.define(node.outputs[0], form, enlarged)
    else:
        return False
    return True


def _padded(g: Builder, node: ir.Node, pixels: ir.Value, scale: float) -> ir.Value | None:
    """A Pad of an image with a constant, as a Concat for each axis. Pad itself has no float16 kernel."""
    pads, fill = argument(node, "pads"), constant(operand(node, 2)) if operand(node, 2) else np.zeros(())
    if argument(node, "mode", "constant") != "constant" or operand(node, 3) or pads is None or fill is None:
        return None
    if len(pads) != 8 or min(pads) < 0 or any(pads[:2] + pads[4:6]) or not abs(fill.item()) <= LARGEST * scale:
        return None
    value = g.const(fill.item() / scale, "float16")
    for axis, before, after in ((2, pads[3], pads[7]), (1, pads[2], pads[6])):
        along = np.eye(4, dtype=np.int64)[axis]
        across = g.Mul(g.shape(pixels), 1 - along)
        borders = {width: g.Expand(value, g.Add(across, width * along)) for width in {before, after} - {0}}
        pixels = g.Concat(*filter(None, (borders.get(before), pixels, borders.get(after))), axis=axis)
    return pixels


def _enlarged(g: Builder, node: ir.Node, pixels: ir.Value) -> ir.Value | None:
    """A Resize that repeats pixels, or a DepthToSpace, of a tensor whose channels are last."""
    channels = g.size(node.outputs[0], 1) if rank(node.outputs[0]) == 4 else None
    if channels and (factors := repeats(node)):
        rows = g.Concat(*[g.Concat(*[pixels] * factors[1], axis=3)] * factors[0], axis=2)
    elif channels and node.op_type == "DepthToSpace" and argument(node, "mode", "DCR") == "DCR":
        factors = [argument(node, "blocksize")] * 2
        rows = g.Transpose(g.Reshape(pixels, [0, 0, 0, factors[0], factors[1] * channels]), perm=[0, 1, 3, 2, 4])
    else:
        return None
    return g.Reshape(rows, g.vector(g.Mul(g.shape(pixels, [0, 1, 2]), [1, *factors]), channels))


def _elementwise(forms: Forms, node: ir.Node) -> bool:
    """Broadcasting costs as much for each pixel as two transposes do for a hundred channels."""
    inputs, result = operands(node), node.outputs[0]
    if node.op_type not in _ELEMENTWISE or not any(forms.native(x).last for x in inputs):
        return False
    ndim, sizes = forms.g.rank(result), forms.sizes(result)
    broadcasts = any(math.prod(forms.sizes(x)) > 1 and forms.sizes(x) != sizes for x in inputs)
    if any(rank(x) != ndim and constant(x) is None for x in inputs) or (broadcasts and sizes[1] < 100):
        return False
    forms.repeat(node, [x and _with_channels_last(forms, x, ndim) for x in node.inputs], _LAST)
    return True


def _with_channels_last(forms: Forms, x: ir.Value, ndim: int) -> ir.Value:
    array = constant(x)
    if array is None:
        return forms.get(x, _LAST)
    if array.ndim == 0:
        return x
    return forms.g.const(array.reshape((1,) * (ndim - array.ndim) + array.shape).transpose(to_last(ndim)))


def _nearest(forms: Forms, node: ir.Node) -> bool:
    """onnxruntime's own kernel for channels last takes ten instructions for each element."""
    if node.op_type != "Resize" or rank(x := operands(node)[0]) != 4 or not forms.native(x).last:
        return False
    if enlarged := _enlarged(forms.g, node, forms.get(x, _LAST)):
        forms.define(node.outputs[0], _LAST, enlarged)
    return enlarged is not None


def _bilinear(forms: Forms, node: ir.Node) -> bool:
    if node.op_type != "Resize" or argument(node, "mode") != "linear" or dims(node.inputs[-1]) != (4,):
        return False
    x, crops = operands(node)[0], argument(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    if crops or "axes" in node.attributes or argument(node, "antialias", 0) or not forms.native(x).last:
        return False
    if forms.sizes(x)[:2] != forms.sizes(node.outputs[0])[:2] or forms.sizes(x)[1] < 8:
        return False
    sizes = forms.g.Gather(node.inputs[-1], to_last(4), axis=0)
    forms.repeat(node, [forms.get(x, _LAST), *node.inputs[1:-1], sizes], _LAST)
    return True


def shape_of(forms: Forms, node: ir.Node) -> dict[ir.Value, ir.Value]:
    """A Shape node again, on the tensor as it is computed, so that nothing is converted for its shape alone."""
    g, x = forms.g, operands(node)[0]
    form = forms.native(x)
    if form == PLAIN:
        return {}
    axes = to_first(g.rank(x)) if form.last else list(range(g.rank(x)))
    axes = axes[argument(node, "start", 0) : argument(node, "end", len(axes))]
    (whole,) = g.emit("Shape", forms.get(x, form), outputs=1)
    return {node.outputs[0]: g.emit("Gather", whole, axes, axis=0, outputs=1)[0]}


IN_HALF = (_activation, _embedding, _product, _max_pool, _average_pool, _global_mean, _gate, _move)
IN_FLOAT = (_elementwise, _nearest, _bilinear)  # in float32, but with the channels still last
