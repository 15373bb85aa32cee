"""Nodes that change no value, and keep onnxruntime's optimizer from spoiling a quantized graph.

tests/quant/test_barriers.py shows that each is still needed.
"""

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import layer
from p2o_opt.graph.model import opset_of
from p2o_opt.graph.pixels import TO_NCHW, TO_NHWC
from p2o_opt.graph.query import dims, operands, producer, rank, scalar, sole_user
from p2o_opt.quant.int8.placement import Role, clamp, role
from p2o_opt.quant.int8.qparams import QParams


def after_float_pool(g: Builder, x: ir.Value) -> ir.Value:
    """It would move the next rounding above a MaxPool, and pool bytes with the channels first."""
    return _fenced(g, x) if producer(x, "MaxPool") else x


def with_channels_last(g: Builder, x: ir.Value, integers: ir.Value) -> ir.Value:
    """If a node other than a layer reads the integers of x, it would keep all that follows with the channels first."""
    if rank(x) != 4 or 1 in (dims(x) or ())[2:] or all(layer(user) for user in x.consumers()):
        return integers
    return g.Transpose(as_pixels(g, integers), perm=TO_NCHW)


def as_pixels(g: Builder, x: ir.Value) -> ir.Value:
    """x with its channels last. It would cancel a plain Transpose against the one that leads back."""
    return g.Reshape(g.Transpose(x, perm=TO_NHWC), [0, 0, 0, 0])


def between_scales(g: Builder, x: ir.Value, qparams: QParams) -> ir.Value:
    """It would merge the next rounding with the one that x has had, into a scale that is neither's."""
    return g.Clip(x, min=np.float32(qparams.span[0]))


def shield_float_layers(model: ir.Model) -> None:
    """It quantizes, crudely, any float layer that it finds between a DQ and a Q."""
    for node in model.graph:
        if layer(node) and producer(node.inputs[0], "DequantizeLinear") and _is_rounded_next(node.outputs[0]):
            _fence_input(model, node)


def shield_clamped_products(model: ir.Model) -> None:
    """It leaves a product in float if a Relu or Clip follows that the next rounding does not make needless."""
    for node in model.graph:
        product = producer(node.inputs[0], "MatMul", "Gemm") if role(node) is Role.CLAMPS else None
        rounding = sole_user(node.outputs[0]) if product and producer(product.inputs[1], "DequantizeLinear") else None
        if rounding and rounding.op_type == "QuantizeLinear":
            _, scale, zero_point = operands(rounding)
            qparams = QParams(scalar(scale), scalar(zero_point), str(zero_point.dtype).lower())
            if tuple(map(qparams.nearest, clamp(node))) != qparams.limits:
                _fence_input(model, node)


def _is_rounded_next(value: ir.Value) -> bool:
    return any(
        user.op_type == "QuantizeLinear" or (user.op_type in ("Relu", "Clip") and _is_rounded_next(user.outputs[0]))
        for user in value.consumers()
    )


def _fence_input(model: ir.Model, node: ir.Node) -> None:
    g = Builder(opset_of(model))
    node.replace_input_with(0, _fenced(g, operands(node)[0]))
    model.graph.insert_before(node, g.nodes)


def _fenced(g: Builder, x: ir.Value) -> ir.Value:
    """x again, behind a node that no rounding is moved across."""
    return g.Max(x, np.finfo(np.float32).min)
