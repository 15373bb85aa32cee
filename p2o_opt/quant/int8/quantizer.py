"""Static int8 (PTQ). `quantizer_for` takes the steps that are taken once, and `Quantizer.build` those of each model."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import onnx_ir as ir

from p2o_opt.data.samples import Sample, subsample
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.model import RESERVED, named_values, tidy
from p2o_opt.quant.int8.algorithms.cross_layer_equalization import equalize
from p2o_opt.quant.int8.algorithms.mse_ranges import Ranges
from p2o_opt.quant.int8.algorithms.reconstruction import FloatResults, reconstruct, targets_for
from p2o_opt.quant.int8.algorithms.smoothquant import smooth_quant
from p2o_opt.quant.int8.algorithms.stepper import Stepper
from p2o_opt.quant.int8.barriers import shield_float_layers
from p2o_opt.quant.int8.gated import spell_out
from p2o_opt.quant.int8.observers import HistogramObserver, Observer, observe
from p2o_opt.quant.int8.placement import assign_roles, rounded_tensors
from p2o_opt.quant.int8.plan import Plan
from p2o_opt.quant.int8.qdq import Editor
from p2o_opt.quant.int8.qparams import QParams
from p2o_opt.quant.int8.schemes import Scheme
from p2o_opt.quant.qat import pin_qparams

Progress = Callable[[str, int, int], None]
Halved = Callable[[ir.Model], tuple[ir.Model, Sequence[str]]]  # gives a model with some float layers in fp16, and those
_EQUALIZED_ON = 32  # samples
_REFIT_SAMPLES = 48
_MAX_REFIT_ELEMENTS = 16_000_000  # in all the samples that refitting runs
_COUNTED = 600_000  # values of each tensor, over all samples


@dataclass(frozen=True)
class LayerSize:
    multiply_adds: int
    channels: int  # of its input
    pixels: int  # of its input, if that is a feature map, and otherwise 0
    is_depthwise: bool


@dataclass(frozen=True)
class Statistics:
    """What calibration saw."""

    histograms: Mapping[str, HistogramObserver] = field(default_factory=dict)
    refit_samples: Sequence[Sample] = ()
    targets: Mapping[str, FloatResults] = field(default_factory=dict)  # of each layer, on those samples


@dataclass(frozen=True)
class IntegerModel:
    model: ir.Model
    plan: Plan
    layers: list[str]  # those in integers
    in_half: Sequence[str] = ()  # and those in float16


def quantizer_for(
    model: ir.Model,
    scheme: Scheme,
    samples: Sequence[Sample],
    thresholds: Mapping[str, float],
    progress: Progress,
    shape_floats: Callable[[ir.Model], None] = lambda model: None,
    is_draft: bool = False,
) -> "Quantizer":
    """`model` is optimized, has float weights, and is not changed. `thresholds` are the ranges that training saw.

    A draft is for timing: it has nearly the same kernels, and none of the steps that only make it accurate.
    """
    prepared, settings, thorough_noise = model.clone(), scheme.settings, 1.0
    if not scheme.trained:
        scheme.prepare(prepared)
    if is_fitted := not (scheme.trained or is_draft):
        some, equalizing = subsample(samples[::2], _EQUALIZED_ON), functools.partial(progress, "Equalizing")
        if not scheme.takes_graph_whole:
            smooth_quant(prepared, settings, scheme.layers(prepared.graph), some, equalizing)
        thorough_noise = equalize(
            prepared,
            settings,
            set(scheme.layers(prepared.graph)),
            *_weighed_first(some, 0.5),
            equalizing,
            scheme.equalizes_gates,
        )
        scheme.after_equalizing(prepared)
    reference = spell_out(prepared.clone())
    prepared.graph.meta[RESERVED] = set(named_values(reference))  # tensors are compared by name
    values = named_values(prepared)
    layers = {name: each for name in scheme.layers(prepared.graph) if (each := layer(values[name].producer()))}
    statistics = _calibrate(
        prepared, layers if is_fitted else {}, scheme.may_round(prepared, layers), samples, progress
    )
    pin_qparams(prepared, settings.activations)
    seen = {
        value: statistics.histograms[name]
        for name, value in named_values(prepared).items()
        if name in statistics.histograms
    }
    ranges = Ranges(settings.activations, settings.symmetric, seen, thresholds, scheme.sets_the_noise)
    floats = (value for value in named_values(prepared).values() if value.dtype == ir.DataType.FLOAT)
    qparams = {value.name: grid for value in floats if (grid := scheme.qparams(ranges, value))}
    sizes = {name: _size(name, each, statistics.histograms) for name, each in layers.items()}
    noises = {} if is_draft else _noises(prepared.graph, layers, ranges)
    return Quantizer(
        scheme, prepared, reference, sizes, noises, statistics, qparams, progress, shape_floats, thorough_noise
    )


@dataclass(frozen=True)
class Quantizer:
    """A calibrated model, which can be built for any choice of integer layers."""

    scheme: Scheme
    prepared: ir.Model
    reference: ir.Model  # the prepared model in standard operators, with the tensor names of the quantized ones
    layers: dict[str, LayerSize]  # those that may be quantized, in the graph's order
    noises: Mapping[str, float]  # what the roundings that each layer brings with it add to the results, estimated
    statistics: Statistics
    qparams: Mapping[str | None, QParams]
    progress: Progress
    shape_floats: Callable[[ir.Model], None]
    thorough_noise: float  # the share of its noise that thorough equalization would leave

    def build(self, layers: Collection[str], halved: Halved = lambda model: (model, ())) -> IntegerModel:
        """It depends on no earlier build."""
        model, editor = self._written(layers)
        if self.statistics.refit_samples:
            feeds = [sample() for sample in self.statistics.refit_samples]
            stepper = Stepper(model, feeds, literal=not self.scheme.for_cpu_kernels)
            progress = functools.partial(self.progress, "Refitting layers")
            reconstruct(stepper, editor.layers, self.statistics.targets, progress)
        model, in_half = halved(model)
        self.scheme.finish(model, self.layers, self.shape_floats)
        tidy(model)
        return IntegerModel(model, editor.plan, list(editor.layers), in_half)

    def with_rounded_activations(self, layers: Collection[str]) -> ir.Model:
        """These layers' weights stay float, since refitting would remove their errors."""
        model, editor = self._written(layers)
        for made in editor.layers.values():
            made.restore_floats()
        shield_float_layers(model)
        tidy(model)
        return model

    def plan(self, layers: Collection[str]) -> Plan:
        scheme = self.scheme
        roles = scheme.roles(self.prepared.graph, frozenset(layers), self.qparams)
        by_name = {node.outputs[0].name: role for node, role in roles.items()}
        return Plan(scheme.settings, by_name, self.qparams, scheme.trained, scheme.float_biases)

    def _written(self, layers: Collection[str]) -> tuple[ir.Model, Editor]:
        model = self.prepared.clone()
        editor = Editor(model, self.plan(layers))
        self.scheme.write(editor)
        shield_float_layers(spell_out(model))
        tidy(model)
        return model, editor


def _calibrate(
    model: ir.Model,
    layers: Mapping[str, Layer],
    tensors: Collection[ir.Value],
    samples: Sequence[Sample],
    progress: Progress,
) -> Statistics:
    """One pass over the samples finds each tensor's histogram, and the targets for refitting these layers."""
    if not samples:
        return Statistics()
    (ordered, count), counted = _weighed_first(samples), max(_COUNTED // len(samples), 2000)
    refitted = ordered[:count] if layers else []
    targets = targets_for(layers, count)
    seen = {x.name or "": HistogramObserver(counted) for x in tensors if x.type == ir.TensorType(ir.DataType.FLOAT)}
    observers: list[tuple[str, Observer]] = [*seen.items(), *((each.tensor, each) for each in targets.values())]
    observe(model, observers, ordered, functools.partial(progress, "Calibrating"), len(refitted))
    return Statistics(seen, refitted, targets)


def _weighed_first(samples: Sequence[Sample], share: float = 1) -> tuple[list[Sample], int]:
    """The samples, starting with as many from all over as gradients and refitting can afford; and how many that is."""
    size = sum(array.size for array in samples[0]().values()) if samples else 1
    first = subsample(samples, max(2, int(share * min(_REFIT_SAMPLES, _MAX_REFIT_ELEMENTS // size))))
    return list(dict.fromkeys([*first, *samples])), len(first)


def _noises(graph: ir.Graph, layers: Collection[str], ranges: Ranges) -> dict[str, float]:
    """A layer has the rounding of its result, and those since the layer before it."""
    rounded = set(rounded_tensors(assign_roles(graph, layers)))
    noises, pending = {}, 0.0
    for value in (*graph.inputs, *(value for node in graph for value in node.outputs)):
        pending += ranges.noise(value) if value in rounded else 0
        if value.name and value.name in layers:
            noises[value.name], pending = pending, 0.0
    return noises


def _size(name: str, source: Layer, seen: Mapping[str, HistogramObserver]) -> LayerSize:
    reads, makes = seen.get(source.x.name or ""), seen.get(name)
    positions = max(makes.elements // source.outputs if makes else 0, 1)
    pixels = reads.elements // source.inputs if reads and source.is_conv else 0
    return LayerSize(source.weight.size * positions, source.inputs, pixels, source.is_depthwise)
