"""Static int8 (PTQ): prepare and calibrate once, then build the model for any choice of integer layers."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from p2o_opt.data.samples import Sample, spread
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import layer
from p2o_opt.graph.model import named_values, opset_of, tidy
from p2o_opt.graph.query import operands, producer
from p2o_opt.profiles.quantize import Quantize
from p2o_opt.quant.calibrate import calibrate
from p2o_opt.quant.equalize import equalize, smooth_quant
from p2o_opt.quant.placement import candidates
from p2o_opt.quant.plan import Plan
from p2o_opt.quant.prepare import prepare
from p2o_opt.quant.qat import pin_qparams, rounds_activations
from p2o_opt.quant.qdq import Editor, fenced
from p2o_opt.quant.ranges import Ranges
from p2o_opt.quant.refit import refit
from p2o_opt.quant.weight_only import pack_weights
from p2o_opt.quant.write_all import qparams_for_compilers, write_all
from p2o_opt.quant.write_fast import write_fast
from p2o_opt.quant.write_layers import write_layers

_EQUALIZED_ON = 32  # samples
_REFIT_SAMPLES = 48
_REFIT_BYTES = 120_000_000  # of the largest tensor, over all the samples that refitting holds
_COVERAGES = {
    "fast": (Ranges.qparams, write_fast),
    "layers": (Ranges.qparams, write_layers),
    "all": (qparams_for_compilers, write_all),
}


@dataclass(frozen=True)
class Quantized:
    model: ir.Model
    layers: list[str]  # those in integers


class StaticQuantizer:
    """`model` is optimized, with float weights, and is not changed. It may hold QAT's QDQ pairs on its activations.

    `reference` is that model as prepared for integer kernels: float, with the same outputs, and with the tensor names
    of the quantized models. `layers` has the multiply-adds of each layer that may be quantized, in the graph's order.
    """

    def __init__(
        self,
        model: ir.Model,
        settings: Quantize,
        samples: Sequence[Sample],
        thresholds: Mapping[str, float],
        excluded: Callable[[ir.Node], bool],
        progress: Callable[[str, int, int], None],
    ) -> None:
        self.settings, self.excluded, self.progress = settings, excluded, progress
        self.trained = rounds_activations(model)
        self.reference = model.clone()
        if not self.trained:
            self._prepare(spread(samples, _EQUALIZED_ON))
        seen = calibrate(self.reference, samples, functools.partial(progress, "Calibrating")) if samples else {}
        self._pinned, ranges = (
            self.reference.clone(),
            Ranges(settings.activations, settings.symmetric, seen, thresholds),
        )
        pin_qparams(self._pinned, settings.activations)
        qparams_of, self._write = _COVERAGES[settings.coverage]
        floats = (value for value in named_values(self._pinned).values() if value.dtype == ir.DataType.FLOAT)
        self._qparams = {value.name: qparams for value in floats if (qparams := qparams_of(ranges, value))}
        largest = 4 * max((observer.elements for observer in seen.values()), default=1)
        affordable = max(2, min(_REFIT_SAMPLES, _REFIT_BYTES // largest))
        self._refit_samples = [] if self.trained else spread(samples, affordable)
        self._candidates = candidates(self.reference.graph, excluded, settings.coverage != "fast", self.trained)
        self.layers: dict[str, int] = {}
        for name, source in self._candidates.items():
            positions = seen[name].elements // source.outputs if name in seen else 1
            self.layers[name] = source.weight.size * max(positions, 1)

    def plan(self, layers: Collection[str]) -> Plan:
        return Plan(self.settings, frozenset(layers), self._qparams, self.trained)

    def trial(self, layers: Collection[str]) -> Quantized:
        """With these layers in integers and their weights rounded to the nearest: quick, for comparing choices."""
        model, editor = self._written(layers)
        return Quantized(model, list(editor.layers))

    def build(self, layers: Collection[str]) -> Quantized:
        """With these layers in integers, refitted. The result depends on nothing that was built before."""
        model, editor = self._written(layers)
        if self._refit_samples:
            feeds = [sample() for sample in self._refit_samples]
            refit(self.reference, model, editor.layers, feeds, functools.partial(self.progress, "Refitting layers"))
        if self.settings.coverage == "fast":
            sensitive = () if self.trained else self._candidates
            pack_weights(model, lambda n: not self.excluded(n) and n.outputs[0].name not in sensitive, self.trained)
        tidy(model)
        return Quantized(model, list(editor.layers))

    def _prepare(self, samples: Sequence[Sample]) -> None:
        progress = functools.partial(self.progress, "Equalizing")
        if self.settings.coverage == "fast":
            prepare(self.reference, self.excluded)
        equalize(self.reference, samples, progress)
        if self.settings.coverage == "fast":
            smooth_quant(self.reference, samples, self.excluded, progress)

    def _written(self, layers: Collection[str]) -> tuple[ir.Model, Editor]:
        model = self._pinned.clone()
        editor = Editor(model, self.plan(layers))
        self._write(editor)
        _shield_float_layers(model)
        tidy(model)
        return model, editor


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
