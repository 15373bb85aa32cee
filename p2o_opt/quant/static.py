"""Static int8 (PTQ): prepare and calibrate once, then build the model for any choice of integer layers."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample, spread
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.model import RESERVED, all_nodes, named_values, opset_of, tidy
from p2o_opt.graph.query import operands, producer, sole_user
from p2o_opt.optimize.engine import rewrite
from p2o_opt.profiles.quantize import Quantize
from p2o_opt.quant.calibrate import HistogramObserver, Observer, observe
from p2o_opt.quant.equalize import equalize
from p2o_opt.quant.gated import gated, spell_out, tanh_gelu
from p2o_opt.quant.placement import assign_roles, candidates, data_inputs, mark_attention_scores
from p2o_opt.quant.plan import Plan
from p2o_opt.quant.prepare import prepare
from p2o_opt.quant.qat import pin_qparams, rounds_activations
from p2o_opt.quant.qdq import Editor, fenced
from p2o_opt.quant.ranges import Ranges
from p2o_opt.quant.refit import FloatResults, refit, targets_for
from p2o_opt.quant.smoothquant import smooth_quant
from p2o_opt.quant.stepper import Stepper
from p2o_opt.quant.weight_only import pack_weights
from p2o_opt.quant.write_all import qparams_for_compilers, write_all
from p2o_opt.quant.write_fast import write_fast
from p2o_opt.quant.write_layers import write_layers

_EQUALIZED_ON = 32  # samples
_REFIT_SAMPLES = 48
_REFIT_INPUTS = 30_000_000  # numbers, in all the samples that refitting runs
_COUNTED = 600_000  # values of each tensor, over all samples
_LEAST_WEIGHT = 0.02  # of a channel in the choice of its tensor's range, relative to the mean
_COVERAGES = {
    "fast": (Ranges.qparams, write_fast),
    "layers": (Ranges.qparams, write_layers),
    "all": (qparams_for_compilers, write_all),
}


@dataclass(frozen=True)
class IntegerModel:
    model: ir.Model
    layers: list[str]  # those in integers


@dataclass(frozen=True)
class LayerSize:
    multiply_adds: int
    channels: int  # of its input
    pixels: int  # of its input, if that is a feature map, and otherwise 0
    is_depthwise: bool


class StaticQuantizer:
    """`model` is optimized, with float weights, and is not changed. It may hold QAT's QDQ pairs on its activations.

    `reference` is that model as prepared for integer kernels: float, with the same outputs, and with the tensor names
    of the quantized models. `layers` has the size of each layer that may be quantized, in the graph's order.
    """

    def __init__(
        self,
        model: ir.Model,
        settings: Quantize,
        samples: Sequence[Sample],
        thresholds: Mapping[str, float],
        excluded: Callable[[ir.Node], bool],
        progress: Callable[[str, int, int], None],
        shape_floats: Callable[[ir.Model], object] = lambda model: None,
    ) -> None:
        self.settings, self.excluded, self.progress, self.shape_floats = settings, excluded, progress, shape_floats
        self.trained = rounds_activations(model)
        self._refit_samples: list[Sample] = []
        self._targets: dict[str, FloatResults] = {}
        self._prepared = model.clone()
        sensitivity = {} if self.trained else self._prepare(spread(samples[::2], _EQUALIZED_ON))
        self.reference = spell_out(self._prepared.clone())
        self._prepared.graph.meta[RESERVED] = set(named_values(self.reference))  # tensors are compared by name
        self._candidates = candidates(self._prepared.graph, settings, excluded, self.trained)
        seen = self._calibrate(samples, sensitivity) if samples else {}
        pin_qparams(self._prepared, settings.activations)
        ranges = Ranges(settings.activations, settings.symmetric, seen, thresholds)
        qparams_of, self._write = _COVERAGES[settings.coverage]
        floats = (value for value in named_values(self._prepared).values() if value.dtype == ir.DataType.FLOAT)
        self._qparams = {value.name: qparams for value in floats if (qparams := qparams_of(ranges, value))}
        self.layers = {
            name: _size(source, seen.get(source.x.name or ""), seen.get(name))
            for name, source in self._candidates.items()
        }

    def plan(self, layers: Collection[str]) -> Plan:
        return Plan(self.settings, frozenset(layers), self._qparams, self.trained)

    def draft(self, layers: Collection[str]) -> IntegerModel:
        """With these layers in integers and their weights rounded to the nearest: quick, and good for timing."""
        return self._finished(*self._written(layers))

    def trial(self, layers: Collection[str]) -> ir.Model:
        """With the activations of these layers rounded, and not their weights, whose errors refitting would remove."""
        model, editor = self._written(layers)
        for made in editor.layers.values():
            made.restore_floats()
        _shield_float_layers(model)
        tidy(model)
        return model

    def build(self, layers: Collection[str]) -> IntegerModel:
        """With these layers in integers, refitted. The result depends on nothing that was built before."""
        model, editor = self._written(layers)
        if self._refit_samples:
            feeds = [sample() for sample in self._refit_samples]
            stepper = Stepper(model, feeds, literal=self.settings.coverage != "fast")  # this CPU's kernels may saturate
            refit(stepper, editor.layers, self._targets, functools.partial(self.progress, "Refitting layers"))
        return self._finished(model, editor)

    def _finished(self, model: ir.Model, editor: Editor) -> IntegerModel:
        """The layers that stay in float are shaped for the runtime, and those that nothing refits are made small."""
        if self.settings.coverage == "fast":
            sensitive = () if self.trained else self._candidates
            kept = {node.outputs[0].name for node in all_nodes(model) if self.excluded(node)}.union(sensitive)
            harmless = {(node.op_type, name) for node in all_nodes(model) if (name := node.outputs[0].name) not in kept}
            if self.settings.integer_gelu and not self.trained:
                rewrite(model, [tanh_gelu()])
            self.shape_floats(model)
            _shield_float_layers(model)
            pack_weights(model, lambda node: (node.op_type, node.outputs[0].name) in harmless, self.trained)
        tidy(model)
        return IntegerModel(model, list(editor.layers))

    def _prepare(self, samples: Sequence[Sample]) -> dict[str, np.ndarray]:
        """Returns the sensitivity of each feature map's channels."""
        model, settings, progress = self._prepared, self.settings, functools.partial(self.progress, "Equalizing")
        if settings.coverage == "fast":
            prepare(model, settings, self.excluded)
        if settings.coverage != "all":
            smooth_quant(model, settings, samples, self.excluded, progress)
        if settings.integer_attention:
            mark_attention_scores(model.graph)
        layers = set(candidates(model.graph, settings, self.excluded, trained=False))
        return equalize(model, settings, layers, samples, progress)

    def _calibrate(
        self, samples: Sequence[Sample], sensitivity: Mapping[str, np.ndarray]
    ) -> dict[str, HistogramObserver]:
        """One pass over the samples finds each tensor's histogram, and the targets that refitting aims at."""
        if not self.trained:
            size = sum(array.size for array in samples[0]().values())
            self._refit_samples = spread(samples, max(2, min(_REFIT_SAMPLES, _REFIT_INPUTS // size)))
            self._targets = targets_for(self._candidates, len(self._refit_samples))
        counted = max(_COUNTED // len(samples), 2000)
        seen = {x.name or "": _histogram(x, counted, sensitivity.get(x.name or "")) for x in self._may_be_rounded()}
        observers: list[tuple[str, Observer]] = [
            *seen.items(),
            *((each.tensor, each) for each in self._targets.values()),
        ]
        ordered = list(dict.fromkeys([*self._refit_samples, *samples]))
        observe(self.reference, observers, ordered, functools.partial(self.progress, "Calibrating"))
        return seen

    def _may_be_rounded(self) -> list[ir.Value]:
        values: Collection[ir.Value] = named_values(self._prepared).values()
        if self.settings.coverage == "fast" and not self.trained:
            roles = assign_roles(self._prepared.graph, self._candidates, lambda _: True)
            values = dict.fromkeys(x for node, kind in roles.items() for x in (*data_inputs(node, kind), *node.outputs))
        return [value for value in values if value.type == ir.TensorType(ir.DataType.FLOAT)]

    def _written(self, layers: Collection[str]) -> tuple[ir.Model, Editor]:
        model = self._prepared.clone()
        editor = Editor(model, self.plan(layers))
        self._write(editor)
        _shield_float_layers(spell_out(model))
        tidy(model)
        return model, editor


def _size(source: Layer, reads: HistogramObserver | None, makes: HistogramObserver | None) -> LayerSize:
    positions = max(makes.elements // source.outputs if makes else 0, 1)
    pixels = reads.elements // source.inputs if reads and source.is_conv else 0
    return LayerSize(source.weight.size * positions, source.inputs, pixels, source.is_depthwise)


def _histogram(value: ir.Value, counted: int, sensitivity: np.ndarray | None) -> HistogramObserver:
    if sensitivity is None or not sensitivity.any():
        return HistogramObserver(counted)
    reader = gated(sole_user(value))
    floors = None if reader is None or reader.gains is None else -reader.reach * reader.gains
    return HistogramObserver(counted, sensitivity / sensitivity.mean() + _LEAST_WEIGHT, floors)


def _shield_float_layers(model: ir.Model) -> None:
    """onnxruntime quantizes, crudely, any float layer that it finds between a DQ and a Q."""
    for node in model.graph:
        if layer(node) and producer(node.inputs[0], "DequantizeLinear") and _is_quantized_next(node.outputs[0]):
            g = Builder(opset_of(model))
            node.replace_input_with(0, fenced(g, operands(node)[0]))
            model.graph.insert_before(node, g.nodes)


def _is_quantized_next(value: ir.Value) -> bool:
    users = value.consumers()
    return any(
        u.op_type == "QuantizeLinear" or (u.op_type in ("Relu", "Clip") and _is_quantized_next(u.outputs[0]))
        for u in users
    )
