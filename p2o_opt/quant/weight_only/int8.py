"""Int8 that needs no data: weights alone, or with inputs quantized as the model runs."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.query import argument, constant, operands
from p2o_opt.optimize.engine import Pass, rewrite
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.quant.weights import already_rounded, finest_scales, must_not_saturate, packed, rounded, rows_of

_WORTH_PACKING = 2048  # weights


def pack_weights(model: ir.Model, chosen: Callable[[ir.Node], bool], exactly: bool = False) -> list[str]:
    """Store the weights of float layers and embeddings in 8 bits; if `exactly`, only where that loses nothing."""
    rules, done = Pass("pack_weights", ""), []

    @rules.on("Conv", "ConvTranspose", "MatMul", "Gemm")
    def of_layer(g: Builder, node: ir.Node) -> ir.Value | None:
        source = layer(node)
        if source is None or not chosen(node) or (source.weight.size < _WORTH_PACKING and not exactly):
            return None
        rows = rows_of(source)
        weights = already_rounded(rows) if exactly else rounded(rows, finest_scales(rows))
        if weights is None:
            return None
        done.append(node.outputs[0].name or "")
        bias = None if source.bias is None else g.const(source.bias, "float32")
        return g.emit(source.op_type, source.x, packed(g, source, weights), bias, **source.attributes)

    @rules.on("Gather")
    def of_embedding(g: Builder, node: ir.Node) -> ir.Value | None:
        """A table of one column would only grow, since each row gets a scale."""
        table, ids = constant(node.inputs[0]), operands(node)[1]
        if table is None or table.dtype != np.float32 or table.ndim != 2 or argument(node, "axis", 0):
            return None
        if table.size < 16 * _WORTH_PACKING or table.shape[1] < 2 or not chosen(node):
            return None
        weights = already_rounded(table) if exactly else rounded(table, finest_scales(table))
        if weights is None:
            return None
        done.append(node.outputs[0].name or "")
        return g.Mul(
            g.cast(g.Gather(g.const(weights.rows, "int8"), ids), "float32"), g.Gather(weights.scales[:, None], ids)
        )

    rewrite(model, [rules])
    return done


def quantize_dynamically(model: ir.Model, chosen: Callable[[ir.Node], bool], settings: QuantConfig) -> list[str]:
    """Run MatMul and Gemm in integers, with each input's range taken from the input itself."""
    rules, done = Pass("quantize_dynamically", ""), []
    inputs: dict[tuple[ir.Value, object], list[ir.Value]] = {}

    @rules.on("MatMul", "Gemm")
    def product(g: Builder, node: ir.Node) -> ir.Value | None:
        source: Layer | None = layer(node)
        if source is None or not chosen(node) or source.weight.size < _WORTH_PACKING:
            return None
        rows = rows_of(source)
        weights = rounded(rows, finest_scales(rows, must_not_saturate(source, settings)))
        if (source.x, node.graph) not in inputs:
            inputs[source.x, node.graph] = g.DynamicQuantizeLinear(source.x, outputs=3)
        x, scale, zero_point = inputs[source.x, node.graph]
        whole = g.MatMulInteger(x, g.const(weights.rows.T, "int8"), zero_point, np.zeros(source.outputs, np.int8))
        result = g.Mul(g.cast(whole, "float32"), g.Mul(scale, weights.scales))
        done.append(node.outputs[0].name or "")
        return result if source.bias is None else g.Add(result, g.const(source.bias, "float32"))

    rewrite(model, [rules])
    return done
