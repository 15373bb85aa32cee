"""Exact rewrites of a float graph, into forms that have faster integer kernels."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.query import argument, operands, private_producer, rank
from p2o_opt.optimize.affine import affine
from p2o_opt.optimize.engine import Pass, rewrite
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.quant.int8.gated import fuse_gated
from p2o_opt.quant.int8.placement import gains_nothing
from p2o_opt.quant.int8.preparation.padding import pad_channels, pad_single_layers
from p2o_opt.quant.int8.preparation.shuffles import undo_shuffles


def prepare(model: ir.Model, settings: QuantConfig, excluded: Callable[[ir.Node], bool]) -> None:
    rules = Pass("prepare", "")

    @rules.on("AveragePool")
    def pool_as_conv(g: Builder, node: ir.Node) -> ir.Value | None:
        """A small window that is never padded is a depthwise convolution.

        A pool also takes an input that is smaller than its window, and a Conv does not. So the input must be
        known to fill it.
        """
        x, kernel = operands(node)[0], argument(node, "kernel_shape")
        channels, plain = g.size(x, 1), set(node.attributes) <= {"kernel_shape", "strides", "pads", "count_include_pad"}
        if not (channels and plain) or any(argument(node, "pads", ())) or math.prod(kernel) > 25 or excluded(node):
            return None
        if x.dtype != ir.DataType.FLOAT or any((g.size(x, axis) or 1) < n for axis, n in enumerate(kernel, 2)):
            return None
        weight = np.full((channels, 1, *kernel), 1 / math.prod(kernel))
        return Layer("Conv", x, weight, None, {"group": channels, "strides": argument(node, "strides")}).emit(g)

    flattened: dict[tuple[ir.Value, object], tuple[ir.Value, ir.Value]] = {}

    @rules.on("Add")
    def product_as_gemm(g: Builder, node: ir.Node) -> ir.Value | None:
        """The integer Gemm adds its own bias, which saves a pass over the result and lets refitting correct it."""
        product = next(filter(None, (private_producer(value, "MatMul") for value in node.inputs)), None)
        source, line = layer(product), affine(node)
        if not (product and source and line) or gains_nothing(source, settings) or excluded(product):
            return None
        vectors, ndim = line.along(-1, source.outputs), source.ndim or 0
        may_be_empty = not all(g.size(source.x, axis) for axis in range(1, ndim - 1))
        if vectors is None or ndim < 3 or (may_be_empty and g.opset < 14):  # which has `allowzero`
            return None
        if (source.x, node.graph) not in flattened:  # once, for all the products that read it
            flattened[source.x, node.graph] = (
                g.Reshape(source.x, [-1, source.inputs]),
                g.shape(source.x, range(ndim - 1)),
            )
        x, leading = flattened[source.x, node.graph]
        rows = replace(source.shift_outputs(vectors[1]), op_type="Gemm", x=x).emit(g)
        rows.name = product.outputs[0].name
        return g.Reshape(rows, g.vector(leading, source.outputs), allowzero=1 if may_be_empty else None)

    @rules.on("ReduceMean")
    def mean_as_pool(g: Builder, node: ir.Node) -> ir.Value | None:
        x, axes = operands(node)[0], argument(node, "axes") or ()
        if rank(x) != 4 or x.dtype != ir.DataType.FLOAT or sorted(axis % 4 for axis in axes) != [2, 3]:
            return None
        pooled = g.GlobalAveragePool(x)
        return pooled if argument(node, "keepdims", 1) else g.Flatten(pooled)

    @rules.on("Conv")
    def explicit_pads(g: Builder, node: ir.Node) -> ir.Value | None:
        """Refitting needs to know them. With no stride, those of `auto_pad` do not depend on the input's size."""
        conv = layer(node)
        mode = argument(node, "auto_pad", "NOTSET")
        if conv is None or not mode.startswith("SAME") or set(argument(node, "strides", [1])) != {1}:
            return None
        total = (np.array(conv.weight.shape[2:]) - 1) * argument(node, "dilations", 1)
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        others = {name: value for name, value in conv.attributes.items() if name != "auto_pad"}
        return replace(conv, attributes=others | {"pads": [*before, *(total - before)]}).emit(g)

    rewrite(model, [rules, fuse_gated(settings.integer_gelu)])
    undo_shuffles(model, settings.channel_multiple)
    pad_channels(model, settings, excluded)
    pad_single_layers(model, settings, excluded)
