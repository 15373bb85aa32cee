"""SmoothQuant: a transformer's few loud channels are scaled down ahead of a matrix product."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import layer
from p2o_opt.optimize.engine import Pass, rewrite
from p2o_opt.profiles.quantize import Quantize
from p2o_opt.quant.calibrate import watch
from p2o_opt.quant.gated import spell_out
from p2o_opt.quant.placement import assign_roles, candidates, is_integer

_OUTLIER = 4  # times the median channel's peak
_DAMPING = 0.75  # the share of an outlier's excess, as a power, that the weights take over
_Progress = Callable[[int, int], None]


def smooth_quant(
    model: ir.Model,
    settings: Quantize,
    samples: Sequence[Sample],
    excluded: Callable[[ir.Node], bool],
    progress: _Progress,
) -> None:
    """Scale a few loud channels down ahead of a matrix product, and its weights for them up, in place.

    Transformers have such channels, which would leave the others only a few scales (Xiao et al., "SmoothQuant", 2022).
    It costs a Mul, so it is only for an input that has them and is computed in float.
    """
    inputs = _float_inputs(model.graph, settings, excluded)
    peaks = _peaks(model, list(dict.fromkeys(inputs.values())), samples, progress)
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


def _float_inputs(graph: ir.Graph, settings: Quantize, excluded: Callable[[ir.Node], bool]) -> dict[str, str]:
    """For each integer product whose input is not in integers already, that input's name."""
    layers = candidates(graph, settings, excluded, trained=False)
    roles = assign_roles(graph, set(layers), lambda _: True)
    products = {name: source.x for name, source in layers.items() if not source.is_conv}
    return {name: x.name or "" for name, x in products.items() if not is_integer(x, roles)}


def _peaks(model: ir.Model, names: list[str], samples: Sequence[Sample], progress: _Progress) -> dict[str, np.ndarray]:
    """The largest magnitude in each channel of these tensors."""
    peaks: dict[str, np.ndarray] = {}
    for name, x in watch(spell_out(model.clone()), names, samples, progress) if names else ():
        peaks[name] = np.maximum(peaks.get(name, 0), np.abs(x).reshape(-1, x.shape[-1]).max(0, initial=0))
    return peaks
