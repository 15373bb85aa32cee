"""Cross-layer equalization and SmoothQuant: evening out a tensor's channels, so that one scale serves them all."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import layer, refill
from p2o_opt.graph.model import tidy
from p2o_opt.graph.query import operands, private_producer
from p2o_opt.optimize.engine import Pass, rewrite
from p2o_opt.quant.calibrate import watch
from p2o_opt.quant.placement import assign_roles, candidates, is_integer

_MOST_GAIN = 16  # a channel that the samples hardly wake may be louder on other inputs
_OUTLIER = 4  # times the median channel's peak
_DAMPING = 0.75  # the share of an outlier's excess, as a power, that the weights take over
_Progress = Callable[[int, int], None]


def equalize(model: ir.Model, samples: Sequence[Sample], progress: _Progress) -> None:
    """Scale quiet channels up in one convolution and down in the next, in place. Relu lets a positive factor pass.

    A depthwise reader has a scale for each channel, so it takes the whole factor; any other takes its square root.
    """
    pairs = {}
    for node in model.graph:
        if node.op_type == "Conv" and layer(node):
            activation = private_producer(node.inputs[0], "Relu", "LeakyRelu")
            if layer(first := private_producer((activation or node).inputs[0], "Conv")):
                pairs[operands(node)[0].name or ""] = first, node
    peaks = _peaks(model, list(pairs), 1, samples, progress)
    model.graph.initializers.clear()  # so that a replaced weight is freed at once
    for name, (first, second) in pairs.items():
        before, after = layer(first), layer(second)
        assert first and before and after
        gain = (peaks[name].max() / np.maximum(peaks[name], 1e-30)).clip(1, _MOST_GAIN) ** (
            1 if after.is_depthwise else 0.5
        )
        refill(first, before.scale_outputs(gain))
        refill(second, after.scale_inputs(1 / gain))
    tidy(model)


def smooth_quant(
    model: ir.Model, samples: Sequence[Sample], excluded: Callable[[ir.Node], bool], progress: _Progress
) -> None:
    """Scale a few loud channels down ahead of a matrix product, and its weights for them up, in place.

    Transformers have such channels, which would leave the others only a few scales (Xiao et al., "SmoothQuant", 2022).
    It costs a Mul, so it is only for an input that has them and is computed in float.
    """
    inputs = _float_inputs(model.graph, excluded)
    peaks = _peaks(model, list(dict.fromkeys(inputs.values())), -1, samples, progress)
    damped: dict[str, ir.Value] = {}
    rules = Pass("smooth_quant", "")

    @rules.on("MatMul", "Gemm")
    def ahead_of_product(g: Builder, node: ir.Node) -> ir.Value | None:
        product, source = layer(node), inputs.pop(node.outputs[0].name or "", None)
        if not (product and source):
            return None
        peak, usual = peaks[source], np.median(peaks[source])
        if not 0 < _OUTLIER * usual < peak.max() < np.inf:
            return None
        excess = np.maximum(peak / usual, 1) ** _DAMPING
        if source not in damped:
            damped[source] = g.Mul(product.x, (1 / excess).astype(np.float32))
        return replace(product.scale_inputs(excess), x=damped[source]).emit(g)

    rewrite(model, [rules])


def _float_inputs(graph: ir.Graph, excluded: Callable[[ir.Node], bool]) -> dict[str, str]:
    """For each integer product whose input is not in integers already, that input's name."""
    layers = candidates(graph, excluded, everywhere=False, trained=False)
    roles = assign_roles(graph, set(layers), lambda _: True)
    products = {name: source.x for name, source in layers.items() if not source.is_conv}
    return {name: x.name or "" for name, x in products.items() if not is_integer(x, roles)}


def _peaks(
    model: ir.Model, names: list[str], axis: int, samples: Sequence[Sample], progress: _Progress
) -> dict[str, np.ndarray]:
    """The largest magnitude in each channel of these tensors."""
    peaks: dict[str, np.ndarray] = {}
    for name, x in watch(model, names, samples, progress) if names else ():
        others = tuple(other for other in range(x.ndim) if other != axis % x.ndim)
        peaks[name] = np.maximum(peaks.get(name, 0), np.abs(x).max(others, initial=0))
    return peaks
