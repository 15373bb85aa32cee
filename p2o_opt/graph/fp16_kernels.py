"""onnxruntime's float16 convolution for ARM, and a stand-in for it that runs on any CPU.

`NhwcFusedConv(x, weight, bias, addend)` is `activation(Conv(x, weight, bias) + addend)`, where x, the addend and the
result have their channels last. Only 64-bit ARM cores with fp16 arithmetic have a kernel for it.
"""

import math
from collections.abc import Sequence

import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.model import all_nodes, discard, opset_of, tidy
from p2o_opt.graph.query import attributes, constant, dims, operand, operands

DOMAIN, FUSED_CONV = "com.microsoft", "NhwcFusedConv"


def to_last(ndim: int) -> list[int]:
    """The permutation that moves the channels from axis 1 to the end."""
    return [0, *range(2, ndim), 1]


def to_first(ndim: int) -> list[int]:
    return [0, ndim - 1, *range(1, ndim - 1)]


def is_fused_conv(node: ir.Node) -> bool:
    return (node.domain, node.op_type) == (DOMAIN, FUSED_CONV)


def needs_fp16_cores(model: ir.Model) -> bool:
    return any(map(is_fused_conv, all_nodes(model)))


def simulated(model: ir.Model) -> ir.Model:
    """The model in standard operators, with the same tensors and about the same error. Any other model is unchanged."""
    if not needs_fp16_cores(model):
        return model
    model = model.clone()
    for node in list(all_nodes(model)):
        g = Builder(opset_of(model))
        if is_fused_conv(node):
            exact = _fused_conv(g, node)
        elif node.op_type == "MatMul" and node.outputs[0].dtype == ir.DataType.FLOAT16:
            a, b = (g.cast(x, "float32") for x in operands(node))
            exact = _with_rounding_of_sums(g, g.MatMul(a, b), _inner_size(a, b))
        else:
            continue
        result = g.cast(exact, "float16")
        result.name = node.outputs[0].name
        assert node.graph is not None
        node.graph.insert_before(node, g.nodes)
        node.outputs[0].replace_all_uses_with(result, replace_graph_outputs=True)
        discard(node)
    tidy(model)
    return model


def _inner_size(a: ir.Value, b: ir.Value) -> int:
    sizes = [*(dims(a) or ())[-1:], *(dims(b) or ())[-2:-1]]
    return next((size for size in sizes if isinstance(size, int)), 64)


def _fused_conv(g: Builder, node: ir.Node) -> ir.Value:
    def widened(x: ir.Value | None) -> ir.Value | None:
        if x is None:
            return None
        array = constant(x)
        return g.cast(x, "float32") if array is None else g.const(array, "float32")

    x, weight, bias, addend = (widened(operand(node, index)) for index in range(4))
    assert weight is not None
    settings, ndim = attributes(node), g.rank(weight)
    activation, parameters = settings.pop("activation", None), settings.pop("activation_params", ())
    y = g.Transpose(g.Conv(g.Transpose(x, perm=to_first(ndim)), weight, bias, **settings), perm=to_last(ndim))
    y = _with_rounding_of_sums(g, y, math.prod(g.size(weight, axis) or 1 for axis in range(1, ndim)))
    return _activated(g, y if addend is None else g.Add(y, addend), activation, parameters)


def _with_rounding_of_sums(g: Builder, y: ir.Value, terms: int) -> ir.Value:
    """ARM's kernels round to float16 after every term of a sum.

    The partial sums hold half the result's energy on average, so their errors add up to `sqrt(terms / 2)` times that
    of rounding the result once. That one error, magnified, stands in for them.
    """
    error = g.Sub(g.cast(g.cast(y, "float16"), "float32"), y)
    return g.Add(y, g.Mul(error, math.sqrt(terms / 2)))


def _activated(g: Builder, y: ir.Value, activation: str | None, parameters: Sequence[float]) -> ir.Value:
    match activation:
        case None:
            return y
        case "Clip":
            return g.Clip(y, min=parameters[0], max=parameters[1])
        case "LeakyRelu":
            return g.LeakyRelu(y, alpha=parameters[0])
        case "HardSigmoid":
            return g.HardSigmoid(y, alpha=parameters[0], beta=parameters[1])
    return g.emit(activation, y)
