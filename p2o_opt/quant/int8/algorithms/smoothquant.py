"""SmoothQuant: the outlier channels of a matrix product's input are scaled down, and its weights for them up.

Transformers have a few such channels, which would leave the others only a few steps (Xiao et al., "SmoothQuant", 2022).
The weights pay for it, so each input gets the strength at which the two roundings together add the least noise.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.graph.builder import Builder, const
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.model import opset_of, tidy
from p2o_opt.graph.query import constant, dims, operands, producer
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.quant.int8.gated import substitute
from p2o_opt.quant.int8.observers import ChannelObserver, observe
from p2o_opt.quant.int8.placement import assign_roles, is_integer
from p2o_opt.quant.weights import finest_scales, must_not_saturate, rows_of

_STRENGTHS = (0.25, 0.5, 0.75, 1)
_WORTH_A_MUL = 1.5  # times less noise
_HARMLESS = 0.03**2  # noise, relative to the results, on which no Mul is spent
_AFTER_GPTQ = 0.5  # the share of the weights' noise that is left
_ROWS = 256  # of the weights, on which their noise is estimated


def smooth_quant(
    model: ir.Model,
    settings: QuantConfig,
    layers: Collection[str],
    samples: Sequence[Sample],
    progress: Callable[[int, int], None],
) -> None:
    """In place, keeping the outputs. It is for inputs that are computed in float."""
    roles = assign_roles(model.graph, layers)
    consumers: dict[ir.Value, list[ir.Node]] = defaultdict(list)
    seen = {}
    for node in roles:
        if (product := layer(node)) and not product.is_conv and not is_integer(product.x, roles):
            consumers[product.x].append(node)
            seen[product.x] = ChannelObserver(product.inputs, axis=-1)
    if not seen:
        return
    observe(model, [(x.name or "", each) for x, each in seen.items()], samples, progress)
    model.graph.initializers.clear()
    for x, each in seen.items():
        _smooth(consumers[x], each, settings, opset_of(model))
    tidy(model)


def _smooth(consumers: list[ir.Node], seen: ChannelObserver, settings: QuantConfig, opset: int) -> None:
    products = [product for node in consumers if (product := layer(node))]
    peaks = np.maximum(seen.high, -seen.low)
    if not 0 < np.median(peaks) <= peaks.max() < np.inf:
        return
    excess = np.maximum(peaks / np.median(peaks), 1)
    noises = {power: _noise(products, seen, excess**power, settings) for power in (0, *_STRENGTHS)}
    strength, norm = min(noises, key=noises.__getitem__), _private_norm(products[0].x, consumers)
    if not strength or (norm is None and noises[0] < max(_WORTH_A_MUL * noises[strength], _HARMLESS)):
        return
    damping, g = (excess**strength).astype(np.float32), Builder(opset)
    if norm:
        for index, each in enumerate(operands(norm)[1:], 1):
            norm.replace_input_with(index, const(np.asarray(constant(each)) / damping))
    damped = products[0].x if norm else g.Mul(products[0].x, 1 / damping)
    for node, product in zip(consumers, products, strict=True):
        substitute(node, replace(product.scale_inputs(damping), x=damped).emit(g), g)
        g = Builder(opset)


def _noise(products: list[Layer], seen: ChannelObserver, damping: np.ndarray, settings: QuantConfig) -> float:
    """From rounding the products' input and their weights, relative to the variance of their results."""
    input_scale = ((seen.high / damping).max() - (seen.low / damping).min()) / 255
    total, signal = 0.0, 1e-30
    for product in products:
        rows = rows_of(product)[:: max(product.outputs // _ROWS, 1)] * damping
        scales = finest_scales(rows, must_not_saturate(product, settings), settings.per_channel)
        total += input_scale**2 * np.square(rows).sum(1).mean()
        total += _AFTER_GPTQ * np.square(scales, dtype=np.float64).mean() * (seen.variance / np.square(damping)).sum()
        signal += (np.square(rows / damping) @ seen.variance).mean()
    return total / 12 / signal


def _private_norm(x: ir.Value, consumers: list[ir.Node]) -> ir.Node | None:
    """The LayerNormalization that makes x for these consumers alone, so that its own gain can take the scales."""
    while not x.is_graph_output() and all(user in consumers or user.op_type == "Shape" for user in x.consumers()):
        if norm := producer(x, "LayerNormalization"):
            return norm if all(constant(value) is not None for value in operands(norm)[1:]) else None
        reshape = producer(x, "Reshape")
        if reshape is None or (dims(reshape.inputs[0]) or ())[-1:] != (dims(x) or [0])[-1:]:
            break
        x, consumers = operands(reshape)[0], [reshape]
    return None
