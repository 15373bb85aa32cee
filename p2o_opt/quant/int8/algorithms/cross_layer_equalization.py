"""Cross-layer equalization: a scale for each channel of a feature map, folded into the convolutions around it.

A tensor has one scale, which leaves its quiet channels only a few steps. Where only operators such as Relu and Add lie
between convolutions, evening them out is free (Nagel et al., "Data-Free Quantization", 2019). A gate or a shift in
between has to undo or follow the scales, with a 1x1 depthwise convolution, so that is done where the noise is worth it.
"""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.channels import channels
from p2o_opt.graph.layers import layer, refill
from p2o_opt.graph.model import named_values, opset_of, tidy
from p2o_opt.optimize.affine import affine
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.quant.int8.algorithms.scale_groups import ScaleGroup, is_conv, scale_groups
from p2o_opt.quant.int8.gated import gated, substitute
from p2o_opt.quant.int8.observers import ChannelObserver, observe
from p2o_opt.quant.int8.placement import Roles, assign_roles, rounded_tensors, useful_range
from p2o_opt.quant.int8.qparams import EVERYTHING

THOROUGH = 1 / 8  # of `noise_per_time`, for a model that loses too much
_FILLING = 1.5  # times the root mean square of all parts: a channel with this part in the results fills the range
_LEAST_FILL = 1 / 8  # of the tensor's range, for a channel that hardly matters
_QUIETEST = 1 / 32  # of the median channel: one that the samples hardly wake may be larger on other inputs
_PRODUCTS_PER_ELEMENT = 100  # multiply-adds that take as long as one elementwise integer kernel takes for one element
_OTHER_NOISE = 0.003**2  # what the weights add, and no equalization removes
_KERNEL_START = 3000  # elements that take as long as starting a kernel
_TINY = 1e-30


@dataclass(frozen=True)
class _Map:
    """What is known of a feature map, for each channel."""

    seen: ChannelObserver

    @functools.cached_property
    def sensitivity(self) -> np.ndarray:
        return self.seen.sensitivity

    @property
    def elements(self) -> int:
        return self.seen.positions * len(self.sensitivity)

    def noise(self, gains: np.ndarray | float = 1.0) -> float:
        """The squared relative error of the results, from rounding this map to 8 bits."""
        width = (self.seen.high * gains).max() - (self.seen.low * gains).min()
        return float((width / 255) ** 2 / 12 * (self.sensitivity / np.square(gains)).sum())

    def extents(self) -> np.ndarray:
        """The range that each channel needs, with zero at the one place that suits them best."""
        above = np.linspace(0.02, 0.98, 25)[:, None]
        extents = np.maximum(self.seen.high / above, -self.seen.low / (1 - above))
        return extents[np.argmin(np.square(extents) @ self.sensitivity)]


@dataclass(frozen=True)
class _Option:
    group: ScaleGroup
    gains: np.ndarray  # for each label
    saved: float  # noise
    cost: int  # elements that get one more kernel


def equalize(
    model: ir.Model,
    settings: QuantConfig,
    layers: Collection[str],
    samples: Sequence[Sample],
    with_gradients: int,
    progress: Callable[[int, int], None],
    may_add_nodes: bool,
) -> float:
    """In place, keeping the outputs. The first `with_gradients` samples tell how much each channel matters.

    Returns the share of the remaining noise that would stay if it were THOROUGH.
    """
    maps = _measured(model, samples, progress, with_gradients)
    roles = assign_roles(model.graph, layers)
    rounded = [value for value in rounded_tensors(roles) if value in maps]
    options = [
        _option(group, maps, rounded, settings)
        for group in scale_groups(model.graph, maps)
        if any(value in group.labels for value in rounded) and _can_scale(group, roles, may_add_nodes)
    ]
    noise, time = sum(maps[value].noise() for value in rounded), _time(maps, rounded)
    chosen, left = _worth_their_time(options, noise, time, settings.noise_per_time)
    model.graph.initializers.clear()  # so that a replaced weight is freed at once
    for option in chosen:
        _apply(option, opset_of(model))
    tidy(model)
    return _worth_their_time(options, noise, time, THOROUGH * settings.noise_per_time)[1] / left


def _worth_their_time(
    options: Sequence[_Option], noise: float, time: float, noise_per_time: float
) -> tuple[list[_Option], float]:
    """With the noise that they leave."""
    chosen = []
    for option in sorted(options, key=lambda option: (option.cost > 0, -option.saved / max(option.cost, 1))):
        left = (max(noise - option.saved, 0) + _OTHER_NOISE) / (noise + _OTHER_NOISE)
        if option.cost and -np.log(left) * time <= noise_per_time * option.cost:
            continue
        noise -= option.saved
        chosen.append(option)
    return chosen, max(noise, 0) + _OTHER_NOISE


def _measured(
    model: ir.Model, samples: Sequence[Sample], progress: Callable[[int, int], None], with_gradients: int
) -> dict[ir.Value, _Map]:
    values = named_values(model).values()
    seen = {value: ChannelObserver(count, useful_range(value)) for value in values if (count := channels(value))}
    if not any(map(is_conv, model.graph)):
        return {}
    observe(model, [(value.name or "", each) for value, each in seen.items()], samples, progress, with_gradients)
    return {value: _Map(each) for value, each in seen.items() if np.isfinite([each.low, each.high]).all()}


def _time(maps: Mapping[ir.Value, _Map], rounded: Collection[ir.Value]) -> float:
    """Roughly, in elements of an elementwise kernel."""
    convs = ((layer(value.producer()), each) for value, each in maps.items())
    products = sum(conv.weight.size * each.seen.positions for conv, each in convs if conv)
    return products / _PRODUCTS_PER_ELEMENT + sum(maps[value].elements + _KERNEL_START for value in rounded)


def _can_scale(group: ScaleGroup, roles: Roles, may_add_nodes: bool) -> bool:
    """An exit undoes the scales in float, so it must be one that leaves the integers."""
    if not may_add_nodes:
        return not group.bent and not group.exits
    reads = [(node, node.inputs[index]) for node, index in group.exits]
    return all(x and node not in roles and node.graph is x.graph and useful_range(x) == EVERYTHING for node, x in reads)


def _option(
    group: ScaleGroup, maps: Mapping[ir.Value, _Map], rounded: Collection[ir.Value], settings: QuantConfig
) -> _Option:
    before = [value for value in rounded if value in group.labels]
    after = list(dict.fromkeys([*before, *(node.outputs[0] for node in group.bent if not gated(node))]))
    gains = _gains(group, {value: maps[value] for value in after})
    if not settings.per_channel:  # the weights have one scale too, and would pay for large differences
        gains = gains.clip(1 / 4, 4)
    saved = sum(maps[value].noise() for value in before)
    saved -= sum(maps[value].noise(gains[group.labels[value]]) for value in after)
    paid = [node.outputs[0] for node in group.bent] + [x for node, index in group.exits if (x := node.inputs[index])]
    return _Option(group, gains, saved, sum(maps[value].elements + _KERNEL_START for value in paid))


def _gains(group: ScaleGroup, maps: Mapping[ir.Value, _Map]) -> np.ndarray:
    """The channels that matter most fill the range.

    The others fill it as the square root of their part in the results. That shares the burden evenly with the
    weights that read them, as SmoothQuant does, and leaves them room for larger inputs.
    """
    peaks, sensitivity = np.zeros(group.size), np.zeros(group.size)
    for value, each in maps.items():
        extents = each.extents()
        usual = np.sqrt(np.average(np.square(extents), weights=each.sensitivity + _TINY)) + _TINY
        np.maximum.at(peaks, group.labels[value], extents / usual)
        np.add.at(sensitivity, group.labels[value], each.sensitivity * usual**2)
    if not (peaks.any() and sensitivity.any()):
        return np.ones(group.size)
    peaks = np.maximum(peaks, _QUIETEST * np.median(peaks[peaks > 0]))
    parts = peaks * np.sqrt(sensitivity)
    gains = np.sqrt(parts / (_FILLING * np.sqrt(np.mean(np.square(parts))))).clip(_LEAST_FILL, 1) / peaks
    return (gains / np.median(gains)).astype(np.float32).astype(np.float64)


def _apply(option: _Option, opset: int) -> None:
    group = option.group
    gains = {value: option.gains[labels] for value, labels in group.labels.items()}
    for value, each in gains.items():
        producer = value.producer()
        if producer is not None and (conv := layer(producer)):
            refill(producer, conv.scale_outputs(each))
        for consumer in value.consumers():
            if (conv := layer(consumer)) and conv.is_conv:
                refill(consumer, conv.scale_inputs(1 / each))
    for node, index in group.exits:
        g, x = Builder(opset), node.inputs[index]
        assert x is not None and node.graph is not None
        node.replace_input_with(index, g.Mul(x, (1 / gains[x]).astype(np.float32).reshape(-1, 1, 1)))
        node.graph.insert_before(node, g.nodes)
    for node in group.bent:
        g, each = Builder(opset), gains[node.outputs[0]]
        if activation := gated(node):
            substitute(node, replace(activation, gains=each).emit(g), g)
        elif line := affine(node):
            substitute(node, replace(line, shift=line.shift * each.reshape(-1, 1, 1)).emit(g), g)
