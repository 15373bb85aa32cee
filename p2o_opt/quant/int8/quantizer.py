"""Static int8 (PTQ). `quantizer_for` takes the steps that are taken once, and `Quantizer.build` those of each model."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample, subsample
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.model import RESERVED, named_values, tidy
from p2o_opt.graph.query import sole_user
from p2o_opt.quant.int8.algorithms.cross_layer_equalization import equalize
from p2o_opt.quant.int8.algorithms.mse_ranges import Ranges
from p2o_opt.quant.int8.algorithms.reconstruction import FloatResults, reconstruct, targets_for
from p2o_opt.quant.int8.algorithms.smoothquant import smooth_quant
from p2o_opt.quant.int8.algorithms.stepper import Stepper
from p2o_opt.quant.int8.barriers import shield_float_layers
from p2o_opt.quant.int8.gated import gated, spell_out
from p2o_opt.quant.int8.plan import Plan
from p2o_opt.quant.int8.qdq import Editor
from p2o_opt.quant.int8.qparams import QParams
from p2o_opt.quant.int8.schemes import Scheme
from p2o_opt.quant.observers import HistogramObserver, Observer, observe
from p2o_opt.quant.qat import pin_qparams

Progress = Callable[[str, int, int], None]
_EQUALIZED_ON = 32  # samples
_REFIT_SAMPLES = 48
_MAX_REFIT_ELEMENTS = 30_000_000  # in all the samples that refitting runs
_COUNTED = 600_000  # values of each tensor, over all samples
_LEAST_WEIGHT = 0.02  # of a channel in the choice of its tensor's range, relative to the mean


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


def quantizer_for(
    model: ir.Model,
    scheme: Scheme,
    samples: Sequence[Sample],
    thresholds: Mapping[str, float],
    progress: Progress,
    shape_floats: Callable[[ir.Model], None] = lambda model: None,
) -> "Quantizer":
    """`model` is optimized, has float weights, and is not changed. `thresholds` are the ranges that training saw."""
    prepared, settings, sensitivity = model.clone(), scheme.settings, {}
    if not scheme.trained:
        some, equalizing = subsample(samples[::2], _EQUALIZED_ON), functools.partial(progress, "Equalizing")
        scheme.prepare(prepared)
        if not scheme.takes_graph_whole:
            smooth_quant(prepared, settings, scheme.layers(prepared.graph), some, equalizing)
        sensitivity = equalize(
            prepared, settings, set(scheme.layers(prepared.graph)), some, equalizing, scheme.for_cpu_kernels
        )
    reference = spell_out(prepared.clone())
    prepared.graph.meta[RESERVED] = set(named_values(reference))  # tensors are compared by name
    values = named_values(prepared)
    layers = {name: each for name in scheme.layers(prepared.graph) if (each := layer(values[name].producer()))}
    statistics = _calibrate(
        reference, scheme, layers, scheme.may_round(prepared, layers), sensitivity, samples, progress
    )
    pin_qparams(prepared, settings.activations)
    ranges = Ranges(settings.activations, settings.symmetric, statistics.histograms, thresholds)
    floats = (value for value in named_values(prepared).values() if value.dtype == ir.DataType.FLOAT)
    qparams = {value.name: grid for value in floats if (grid := scheme.qparams(ranges, value))}
    sizes = {name: _size(name, each, statistics.histograms) for name, each in layers.items()}
    return Quantizer(scheme, prepared, reference, sizes, statistics, qparams, progress, shape_floats)


@dataclass(frozen=True)
class Quantizer:
    """A calibrated model, which can be built for any choice of integer layers."""

    scheme: Scheme
    prepared: ir.Model
    reference: ir.Model  # the prepared model in standard operators, with the tensor names of the quantized ones
    layers: dict[str, LayerSize]  # those that may be quantized, in the graph's order
    statistics: Statistics
    qparams: Mapping[str | None, QParams]
    progress: Progress
    shape_floats: Callable[[ir.Model], None]

    def build(self, layers: Collection[str], refit: bool = True) -> IntegerModel:
        """It depends on no earlier build. Without `refit` it is quick and has the same kernels, for timing."""
        model, editor = self._written(layers)
        if refit and self.statistics.refit_samples:
            feeds = [sample() for sample in self.statistics.refit_samples]
            stepper = Stepper(model, feeds, literal=not self.scheme.for_cpu_kernels)
            progress = functools.partial(self.progress, "Refitting layers")
            reconstruct(stepper, editor.layers, self.statistics.targets, progress)
        self.scheme.finish(model, self.layers, self.shape_floats)
        tidy(model)
        return IntegerModel(model, editor.plan, list(editor.layers))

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
    scheme: Scheme,
    layers: Mapping[str, Layer],
    tensors: Collection[ir.Value],
    sensitivity: Mapping[str, np.ndarray],
    samples: Sequence[Sample],
    progress: Progress,
) -> Statistics:
    """One pass over the samples finds each tensor's histogram, and the targets that refitting aims at."""
    if not samples:
        return Statistics()
    size, counted = sum(array.size for array in samples[0]().values()), max(_COUNTED // len(samples), 2000)
    refitted = [] if scheme.trained else subsample(samples, max(2, min(_REFIT_SAMPLES, _MAX_REFIT_ELEMENTS // size)))
    targets = targets_for(layers, len(refitted)) if refitted else {}
    floats = [x for x in tensors if x.type == ir.TensorType(ir.DataType.FLOAT)]
    seen = {x.name or "": _histogram(x, counted, sensitivity.get(x.name or "")) for x in floats}
    observers: list[tuple[str, Observer]] = [*seen.items(), *((each.tensor, each) for each in targets.values())]
    observe(model, observers, list(dict.fromkeys([*refitted, *samples])), functools.partial(progress, "Calibrating"))
    return Statistics(seen, refitted, targets)


def _histogram(value: ir.Value, counted: int, sensitivity: np.ndarray | None) -> HistogramObserver:
    if sensitivity is None or not sensitivity.any():
        return HistogramObserver(counted)
    consumer = gated(sole_user(value))
    floors = None if consumer is None or consumer.gains is None else -consumer.reach * consumer.gains
    return HistogramObserver(counted, sensitivity / sensitivity.mean() + _LEAST_WEIGHT, floors)


def _size(name: str, source: Layer, seen: Mapping[str, HistogramObserver]) -> LayerSize:
    reads, makes = seen.get(source.x.name or ""), seen.get(name)
    positions = max(makes.elements // source.outputs if makes else 0, 1)
    pixels = reads.elements // source.inputs if reads and source.is_conv else 0
    return LayerSize(source.weight.size * positions, source.inputs, pixels, source.is_depthwise)
