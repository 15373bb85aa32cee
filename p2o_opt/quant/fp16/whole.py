"""Float16 for an engine that computes a whole graph in it, as MNN and ncnn do. No layer can stay behind in float32.

So feature maps that are too large, and the weights around them that are too small, are rescaled by powers of two, which
change no digit. The graph stays float32, with constants that float16 holds exactly.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.graph.builder import Builder, const
from p2o_opt.graph.channels import channels
from p2o_opt.graph.layers import LAYER_OPS, layer, refill
from p2o_opt.graph.model import named_values, opset_of, tidy
from p2o_opt.graph.query import constant, producer, scalar
from p2o_opt.optimize.affine import affine
from p2o_opt.quant.fp16.ranges import SMALLEST, measure_peaks, peak
from p2o_opt.quant.int8.algorithms.scale_groups import ScaleGroup, is_conv, scale_groups
from p2o_opt.quant.int8.gated import gated, substitute
from p2o_opt.runtime.half_engines import mark_half

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "PRelu", "Gather")
_LARGEST = 256  # of a feature map: Winograd's transform and a pooling's sum may make it over 100 times as large
_LARGEST_IF_COSTLY, _TOLERATED_IF_COSTLY = 2048, 2e-3  # where rescaling adds nodes: a peak, and the weights' error
_LEAST = 2.0**-4  # to which a map's peak is lowered for its weights' sake
_GAINS = sorted(2.0 ** np.arange(-40, 25), key=lambda gain: abs(np.log(gain)))
_SPOILT = 0.02  # a relative error of weights
_ROUNDING = 5e-4  # a relative error of weights that is no worse than that of any float16 number


@dataclass(frozen=True)
class WholeHalf:
    model: ir.Model
    rescaled: ir.Model  # in float32, with the same tensors
    layers: list[str]
    spoilt: list[str]  # those whose weights float16 does not hold, although their results matter


def to_whole_half(
    model: ir.Model, engine: str, samples: Sequence[Sample], progress: Callable[[int, int], None]
) -> WholeHalf:
    rescaled, peaks = model.clone(), measure_peaks(model, samples, progress)
    maps = {value for value in named_values(rescaled).values() if channels(value)}
    for group in list(scale_groups(rescaled.graph, maps)):
        if (gain := _gain(group, peaks)) != 1:
            _rescale(group, gain, opset_of(rescaled))
    tidy(rescaled)
    half, layers = rescaled.clone(), []
    for node in _outside_gelus(half.graph):
        for index, array in enumerate(map(constant, node.inputs)):
            if array is not None and array.dtype == np.float32 and node.op_type in (*LAYER_OPS, *_ARITHMETIC):
                node.replace_input_with(index, const(_stored(array) if layer(node) else _rounded(array), "float32"))
        if layer(node):
            layers.append(node.outputs[0].name or "")
    tidy(half)
    mark_half(half, engine)
    results = [node.outputs[0] for node in rescaled.graph if (each := layer(node)) and _error(each.weight) > _SPOILT]
    return WholeHalf(half, rescaled, layers, [y.name or "" for y in results if _matters(y, peaks)])


def _outside_gelus(graph: ir.Graph) -> list[ir.Node]:
    """A converter knows a GELU by the exact constants before its Erf or Tanh. Unfused, it is 20 times the work."""
    inside: set[ir.Node] = set()
    for node in reversed(graph):
        if node.op_type in ("Erf", "Tanh") or node in inside:
            inside.update(source for x in node.inputs if (source := producer(x, "Add", "Mul", "Div")))
    return [node for node in graph if node not in inside or all(scalar(x) is None for x in node.inputs)]


def _matters(result: ir.Value, peaks: Mapping[str, float]) -> bool:
    """Weight decay leaves layers whose weights are all but zero, and add nothing to their bias."""
    source = layer(result.producer())
    assert source
    largest_term = float(np.abs(source.weight).max()) * peak(source.x, peaks)
    return largest_term > _ROUNDING * max(peak(result, peaks), _LEAST)


def _error(weight: np.ndarray) -> float:
    return float(np.linalg.norm(_stored(weight) - weight) / (np.linalg.norm(weight) or 1))


def _stored(weight: np.ndarray) -> np.ndarray:
    """ncnn's converter would cut off a weight's digits, and makes zero of one that is subnormal."""
    return _rounded(np.where(np.abs(weight) < SMALLEST, 0, weight))


def _rounded(array: np.ndarray) -> np.ndarray:
    most = np.finfo(np.float16).max
    return array.clip(-most, most).astype(np.float16).astype(np.float32)


def _gain(group: ScaleGroup, peaks: Mapping[str, float]) -> float:
    """The one nearest to 1 that keeps the maps in range and costs the weights nothing, or else the least."""
    largest = max(peak(value, peaks) for value in group.labels)
    if not 0 < largest < np.inf:
        return 1
    producers = [conv.weight for value in group.labels if (conv := layer(value.producer()))]
    consumers = [conv.weight for value in group.labels for node in value.consumers() if (conv := layer(node))]

    def error(gain: float) -> float:
        weights = [*(each * np.float32(gain) for each in producers), *(each / np.float32(gain) for each in consumers)]
        return max(map(_error, weights))

    is_costly = bool(group.exits) or any(map(gated, group.bent))
    if is_costly and largest <= _LARGEST_IF_COSTLY and error(1) <= _TOLERATED_IF_COSTLY:
        return 1
    errors = {}
    for gain in (gain for gain in _GAINS if min(largest, _LEAST) <= largest * gain <= _LARGEST):
        errors[gain] = error(gain)
        if errors[gain] <= _ROUNDING:
            return gain
    return min(errors, key=errors.__getitem__, default=1)


def _rescale(group: ScaleGroup, gain: float, opset: int) -> None:
    for value in group.labels:
        if (node := value.producer()) and (conv := layer(node)):
            refill(node, conv.scale_outputs(np.full(conv.outputs, gain)))
        for node in filter(is_conv, value.consumers()):
            if conv := layer(node):
                refill(node, conv.scale_inputs(np.full(conv.inputs, 1 / gain)))
    for node, index in group.exits:
        g = Builder(opset)
        node.replace_input_with(index, g.Mul(node.inputs[index], 1 / gain))
        assert node.graph is not None
        node.graph.insert_before(node, g.nodes)
    for node in group.bent:
        g = Builder(opset)
        if activation := gated(node):
            substitute(node, replace(activation, slope=activation.slope / gain).spelt(g), g)
        elif line := affine(node):
            substitute(node, replace(line, shift=line.shift * gain).emit(g), g)
