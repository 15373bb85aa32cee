"""A float32 graph for an engine that computes all of it in float16, and a stand-in for that which runs on any CPU."""

import math

import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import LAYER_OPS
from p2o_opt.graph.model import opset_of, tidy
from p2o_opt.graph.query import RESHAPES, argument, dims, operands

_KEY = "p2o_opt.in_fp16_of"
_EXACT = (*RESHAPES, "Transpose", "Split", "Slice", "DepthToSpace", "Relu", "MaxPool", "Identity")
_WINOGRAD = {"mnn": 3.5, "ncnn": 6.5}  # times a direct convolution's error, as measured on an emulated Cortex-A76


def mark_half(model: ir.Model, engine: str) -> None:
    model.metadata_props[_KEY] = engine


def computes_in_half(model: ir.Model) -> bool:
    return _KEY in model.metadata_props


def in_float32(model: ir.Model) -> ir.Model:
    """A copy without the mark."""
    model = model.clone()
    model.metadata_props.pop(_KEY, None)
    return model


def with_half_rounding(model: ir.Model) -> ir.Model:
    """A marked model with each result rounded as its engine would, under the same name. Any other is unchanged."""
    if not computes_in_half(model):
        return model
    model, winograd = in_float32(model), _WINOGRAD.get(model.metadata_props[_KEY], 1)
    for node in list(model.graph):
        for exact in node.outputs:
            if exact.dtype != ir.DataType.FLOAT or node.op_type in _EXACT:
                continue
            g, uses = Builder(opset_of(model)), list(exact.uses())
            error = g.Sub(g.cast(g.cast(exact, "float16"), "float32"), exact)
            growth = math.sqrt(max(_terms(node) / 2, 1))  # as in graph/fp16_kernels.py
            rounded = g.Add(exact, g.Mul(error, growth * (winograd if _suits_winograd(node) else 1)))
            rounded.name, exact.name = exact.name, None
            for user, index in uses:
                user.replace_input_with(index, rounded)
            for index, output in enumerate(model.graph.outputs):
                if output is exact:
                    model.graph.outputs[index] = rounded
            model.graph.insert_after(node, g.nodes)
    tidy(model)
    return model


def _suits_winograd(node: ir.Node) -> bool:
    if node.op_type != "Conv" or (dims(node.inputs[1]) or ())[2:] != (3, 3):
        return False
    return {argument(node, "group", 1), *argument(node, "strides", [1]), *argument(node, "dilations", [1])} == {1}


def _terms(node: ir.Node) -> int:
    """Of each sum, which is rounded after every one."""
    if node.op_type == "AveragePool":
        return math.prod(argument(node, "kernel_shape"))
    if node.op_type not in LAYER_OPS:
        return 1
    x, weight = (dims(value) or () for value in operands(node)[:2])
    sizes = {"Conv": weight[1:], "ConvTranspose": weight[:1]}.get(node.op_type, x[-1:])
    return math.prod(size if isinstance(size, int) else 64 for size in sizes)
