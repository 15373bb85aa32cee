"""What one node asks of onnxruntime's CPU kernels: the kernel's name, and the amounts of work that it pays for.

A table of costs has one price for each amount. The first amount is always 1, the call itself.
"""

import math
from collections.abc import Mapping

import onnx_ir as ir

from p2o_opt.graph.query import RESHAPES, attributes, operands

Shape = tuple[int, ...]
Work = tuple[str, tuple[float, ...]]

_TYPES = {ir.DataType.FLOAT16: "fp16", ir.DataType.INT8: "int8", ir.DataType.UINT8: "int8"}
_WEIGHT_AT = {"QLinearConv": 3, "QLinearMatMul": 3, "QGemm": 3}  # the others have it second
_CONVS = ("Conv", "FusedConv", "NhwcFusedConv", "QLinearConv")
_INTEGER_PRODUCTS = ("QLinearMatMul", "QGemm", "MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul")
_PRODUCTS = ("MatMul", "FusedMatMul", "Gemm", "FusedGemm", *_INTEGER_PRODUCTS)
_RECURRENT = ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM")
_FREE = (*RESHAPES, "Shape", "Size", "Identity", "If", "Loop")  # subgraphs are the same in every precision
_COPIES = ("Concat", "QLinearConcat", "Split", "Slice", "Gather", "Pad", "Tile", "Expand")
_SAME_AS = {
    **dict.fromkeys(("Sub", "Mul", "Div", "Sum", "Max", "Min"), "Add"),
    **dict.fromkeys(("Tanh", "Exp", "Log"), "Sigmoid"),
    **dict.fromkeys(("BiasGelu", "Erf"), "Gelu"),
    "FastGelu": "QuickGelu",
    **dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceMax"), "GlobalAveragePool"),
    **dict.fromkeys(("LeakyRelu", "HardSigmoid"), "Clip"),
    "SkipLayerNormalization": "LayerNormalization",
    "NhwcMaxPool": "MaxPool",
    "QLinearLeakyRelu": "QLinearSigmoid",
}


def kernel_work(node: ir.Node, shapes: Mapping[str, Shape]) -> Work:
    """`shapes` has those of the tensors that are not constants."""
    inputs, results = [_shape(x, shapes) for x in node.inputs], [_shape(y, shapes) for y in node.outputs]
    if node.op_type in _FREE or not inputs:
        return "node", (1,)
    kind = "int8" if node.op_type.startswith("QLinear") else _precision(operands(node)[0])
    if node.op_type in _CONVS:
        weight = inputs[_WEIGHT_AT.get(node.op_type, 1)]
        if kind == "fp32":
            return _conv(node, inputs[0], weight, results[0])
        return _channels_last_conv(node, kind, weight, results[0], attributes(node).get("group", 1))
    if node.op_type == "ConvTranspose":
        multiplied = math.prod(inputs[0]) * math.prod(inputs[1][1:])
        return "fp32 ConvTranspose", (1, multiplied, multiplied / inputs[1][0] * attributes(node).get("group", 1))
    if node.op_type in _PRODUCTS:
        return _product(node, "int8" if node.op_type in _INTEGER_PRODUCTS else kind, inputs, results[0])
    if node.op_type in _RECURRENT:
        return _recurrent(node, inputs)
    if node.op_type == "Scan" and kind == "fp16":  # a squeeze-excite's gate
        return _channels_last_conv(node, kind, (results[0][-1], 1, 1, 1), results[0], groups=results[0][-1])
    name, elements, run = _pass_over(node, inputs, results)
    return f"{kind} {name}", (1, elements / max(run, 1), elements)


def _precision(x: ir.Value) -> str:
    """The tensors that onnxruntime adds have no type, so they take that of their source."""
    while x.dtype is None and (node := x.producer()) and node.inputs and node.op_type != "DequantizeLinear":
        if node.op_type.startswith(("QLinear", "QuantizeLinear")):
            return "int8"
        x = operands(node)[0]
    return _TYPES.get(x.dtype or ir.DataType.FLOAT, "fp32")


def _shape(value: ir.Value | None, shapes: Mapping[str, Shape]) -> Shape:
    if value is not None and value.const_value is not None:
        return tuple(value.const_value.shape.numpy())
    return () if value is None else shapes.get(value.name or "", ())


def _rounded_up(size: int, step: int) -> int:
    return -(-size // step) * step


def _conv(node: ir.Node, x: Shape, weight: Shape, y: Shape) -> Work:
    """For each group, the input is unfolded row by row into a matrix, which is packed and multiplied."""
    settings = attributes(node)
    groups, strides, kernel = settings.get("group", 1), settings.get("strides", (1,)), weight[2:]
    filters, depth, pixels = weight[0] // groups, math.prod(weight[1:]), math.prod(y[2:])
    is_dense = set(strides) == {1} and not any(settings.get("pads", ()))
    if is_dense and set(kernel) == {1}:
        name = "pointwise"
    elif is_dense and weight[1] == 1 and kernel[-1] == x[-1]:
        name = "full width"
    elif weight[1:] == (1, 3, 3) and filters == 1 and set(strides) == {1}:
        name = "depthwise 3x3"
    else:
        name = ("depthwise" if filters == 1 else "conv") + (" strided" if strides[-1] > 1 else "")
    calls = y[0] * groups
    rows = pixels / max(y[-1], 1) if name not in ("pointwise", "full width") else math.ceil(pixels / 16)
    multiplied = depth * _rounded_up(pixels, 8) * filters
    return f"fp32 {name}", (
        1,
        calls,
        *(calls * amount for amount in (depth * rows, depth * pixels, multiplied)),
        math.prod(y),
    )


def _channels_last_conv(node: ir.Node, kind: str, weight: Shape, y: Shape, groups: int) -> Work:
    """Pixel by pixel, on tiles of 16 outputs."""
    pixels, filters, taps = math.prod(y) / weight[0], weight[0] // groups, math.prod(weight[2:])
    activated = pixels if "activation" in node.attributes else 0
    if weight[1] == filters == 1:
        name, multiplied = "depthwise", pixels * taps * _rounded_up(groups, 8)
        read = pixels * taps * (groups % 8)  # one by one
        if kind == "int8":
            name += " ragged" if groups % 16 else {1: " 1x1", 9: " 3x3"}.get(taps, "")
    else:
        name, read = "pointwise" if taps == 1 and groups == 1 else "conv", pixels * taps * weight[1] * groups
        multiplied = pixels * groups * taps * _rounded_up(weight[1], 4 if taps == 1 else 1) * _rounded_up(filters, 16)
        if kind == "int8" and (groups > 1 or weight[1] % 4 or weight[1] < 8 or filters % 8):
            name += " ragged"  # the symmetric kernels do not take it
    return f"{kind} {name}", (
        1,
        pixels,
        pixels * taps,
        read,
        multiplied,
        math.prod(y),
        activated,
        activated * weight[0],
    )


def _product(node: ir.Node, kind: str, inputs: list[Shape], y: Shape) -> Work:
    """A right-hand side that is not a constant is packed on every call."""
    position = _WEIGHT_AT.get(node.op_type, 1)
    a, b, columns = inputs[0], inputs[position], y[-1] if y and len(inputs[position]) > 1 else 1
    depth = a[-2] if attributes(node).get("transA") else a[-1]
    rows, weight = math.prod(y) / max(columns, 1), node.inputs[position]
    packed = 0 if weight is not None and weight.const_value is not None else math.prod(b)
    multiplied = rows * depth * _rounded_up(columns, 16 if kind == "fp16" else 8)
    return f"{kind} {'vector' if rows == 1 else 'matrix'} product", (1, packed, rows * depth, multiplied, math.prod(y))


def _recurrent(node: ir.Node, inputs: list[Shape]) -> Work:
    """Each step multiplies by both matrices of weights."""
    steps, weights = math.prod(inputs[0][:2]), math.prod(inputs[1]) + math.prod(inputs[2])
    gates = steps * math.prod(inputs[1]) / inputs[0][2]
    return f"{'int8' if node.domain else 'fp32'} vector product", (1, 0, 0, steps * weights, gates)


def _pass_over(node: ir.Node, inputs: list[Shape], results: list[Shape]) -> tuple[str, float, float]:
    """The kernel, the elements that it visits, and how many of them it takes in one run."""
    settings, name, y = attributes(node), _SAME_AS.get(node.op_type, node.op_type), results[0]
    size = sum(map(math.prod, results))
    if name in _COPIES:
        if name == "Gather":
            return "copy", size, math.prod(inputs[0][settings.get("axis", 0) :][1:])
        if name in ("Concat", "Split"):  # the mean run, as the parts may differ in size
            parts = inputs if name == "Concat" else results
            return "copy", size, sum(math.prod(part[settings.get("axis", 0) :]) for part in parts) / len(parts)
        if name == "Expand" and math.prod(inputs[0]) == 1:
            return "copy", size, size
        whole = inputs[0]
        changed = [axis for axis in range(len(y)) if len(whole) != len(y) or whole[axis] != y[axis]]
        run = math.prod(min(whole, y, key=math.prod)[max(changed, default=0) :])
        return name if name == "QLinearConcat" else "copy", size, run
    if name == "Transpose":
        return _transpose(inputs[0], list(settings.get("perm", range(len(y))[::-1])))
    if name in ("Add", "QLinearAdd", "QLinearMul"):
        return name, size, _broadcast_run(inputs[::3][:2] if name != "Add" else inputs, y)
    if name.endswith("GlobalAveragePool"):
        return name, math.prod(inputs[0]), inputs[0][-1] if inputs[0] else 1
    if name.endswith("Pool"):
        return name, size * math.prod(settings.get("kernel_shape", ())), y[-1]
    if name == "Resize":
        is_last = len(y) == 4 and y[1] != inputs[0][1]
        return f"Resize {settings.get('mode', 'nearest')}{' last' * is_last}", size, y[-1]
    is_by_rows = name.endswith(("Softmax", "Normalization"))
    return name, max(size, math.prod(inputs[0])), y[-1] if y and is_by_rows else size


def _transpose(x: Shape, order: list[int]) -> tuple[str, float, float]:
    """Axes that stay neighbours count as one. The vector kernel works on tiles of eight by eight."""
    blocks: list[list[int]] = []
    for axis in order:
        if blocks and blocks[-1][-1] == axis - 1:
            blocks[-1].append(axis)
        else:
            blocks.append([axis])
    size, sizes = math.prod(x), {block[-1]: math.prod(x[axis] for axis in block) for block in blocks}
    read, written = (sizes[len(x) - 1], sizes[order[-1]]) if x else (1, 1)
    if order[-1:] == [len(x) - 1] and read > 4:
        return "copy", size, read
    return "Transpose narrow" if min(read, written) < 8 else "Transpose", size, size


def _broadcast_run(inputs: list[Shape], y: Shape) -> int:
    """Elementwise kernels take at once the last axes on which each input is either whole or a single number."""
    aligned = [(1,) * (len(y) - len(shape)) + shape for shape in inputs]
    for axis in range(len(y)):
        if all(shape[axis:] == y[axis:] or math.prod(shape[axis:]) == 1 for shape in aligned):
            return math.prod(y[axis:])
    return 1
