"""Static int8: calibrate, write QDQ, refit, and give back to float the layers that the error budget cannot afford."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample, spread
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import layer
from p2o_opt.graph.model import named_values, opset_of, tidy
from p2o_opt.graph.query import operands, producer
from p2o_opt.profiles.quantize import Quantize
from p2o_opt.quant.calibrate import calibrate
from p2o_opt.quant.compact import pack_weights
from p2o_opt.quant.everywhere import grid_for_compilers, write_everywhere
from p2o_opt.quant.fast import write_fast
from p2o_opt.quant.judge import Judge
from p2o_opt.quant.placement import candidates
from p2o_opt.quant.qdq import Editor, fenced
from p2o_opt.quant.ranges import Ranges
from p2o_opt.quant.refit import refit
from p2o_opt.quant.request import Progress
from p2o_opt.quant.trained import pin_grids, rounds_activations

_REFIT_SAMPLES = 48
_REFIT_BYTES = 120_000_000  # of the largest tensor, over all the samples that refitting holds
_MOST_TRIALS = 48  # layers, or runs of layers, whose sensitivity is measured
_TRIAL_SAMPLES = 3
_COVERAGES = {"fast": (Ranges.grid, write_fast), "all": (grid_for_compilers, write_everywhere)}


@dataclass(frozen=True)
class Candidate:
    model: ir.Model
    layers: list[str]  # those in integers
    error: float


class StaticQuantizer:
    """`model` is optimized, with float weights. It may hold the QDQ pairs that training put on its activations."""

    def __init__(
        self,
        model: ir.Model,
        settings: Quantize,
        samples: Sequence[Sample],
        thresholds: Mapping[str, float],
        excluded: Callable[[ir.Node], bool],
        progress: Progress,
    ) -> None:
        self.model, self.settings, self.excluded, self.progress = model, settings, excluded, progress
        self.trained = rounds_activations(model)
        seen = calibrate(model, samples, functools.partial(progress, "Calibrating")) if samples else {}
        self.pinned, ranges = model.clone(), Ranges(settings.activations, seen, thresholds)
        pin_grids(self.pinned, settings.activations)
        grid_of, self.write = _COVERAGES[settings.coverage]
        floats = (value for value in named_values(self.pinned).values() if value.dtype == ir.DataType.FLOAT)
        self.grids = {value.name: grid for value in floats if (grid := grid_of(ranges, value))}
        largest = 4 * max((histogram.elements for histogram in seen.values()), default=1)
        self.refit_samples = (
            [] if self.trained else spread(samples, max(2, min(_REFIT_SAMPLES, _REFIT_BYTES // largest)))
        )
        self.work = {}  # multiplications, for each layer that may be quantized
        for name, found in candidates(model.graph, excluded, settings.coverage == "all", self.trained).items():
            positions = seen[name].elements // found.outputs if name in seen else 1
            self.work[name] = found.weight.size * max(positions, 1)

    def within(self, budget: float, judge: Judge) -> Candidate:
        """As many layers in integers as the budget allows.

        If it allows none, a trained model keeps its own rounding alone. Any other gets them all, with a warning.
        """
        whole = self._candidate(list(self.work), judge)
        if whole.error <= budget or self.settings.coverage == "all" or len(whole.layers) < 2:
            return whole
        runs = self._by_sensitivity(whole.layers, judge)
        best, low, high = None, 1, len(runs) - 1
        while low <= high:  # the fewest runs to give back; few are the likeliest, so the search starts there
            count = (low + high) // 2 if best else min(2 * low - 1, high)
            tried = self._candidate([name for run in runs[count:] for name in run], judge)
            if tried.error <= budget:
                best, high = tried, count - 1
            else:
                low = count + 1
        return best or (self._candidate([], judge) if self.trained else whole)

    def _by_sensitivity(self, names: list[str], judge: Judge) -> list[list[str]]:
        """Those first that cause the most error, when quantized alone, for the least work that they speed up."""
        runs = [
            run.tolist() for run in np.array_split(names, min(len(names), _MOST_TRIALS // (3 if self.trained else 1)))
        ]
        usual, scores = np.mean(list(self.work.values())), []
        for done, run in enumerate(runs):
            self.progress("Finding sensitive layers", done, len(runs))
            error = judge.error(self._build(run, finish=False)[0], _TRIAL_SAMPLES)
            scores.append(error**2 / (usual + sum(self.work[name] for name in run)))
        return [runs[index] for index in np.argsort(scores, kind="stable")[::-1]]

    def _candidate(self, names: list[str], judge: Judge) -> Candidate:
        model, layers = self._build(names, finish=True)
        return Candidate(model, layers, judge.error(model))

    def _build(self, names: list[str], finish: bool) -> tuple[ir.Model, list[str]]:
        model = self.pinned.clone()
        editor = Editor(model, self.settings, self.grids)
        self.write(editor, set(names), self.trained)
        _shield_float_layers(model)
        tidy(model)
        if finish and self.refit_samples:
            feeds = [sample() for sample in self.refit_samples]
            refit(self.model, model, editor.layers, feeds, functools.partial(self.progress, "Refitting layers"))
        if finish and self.settings.coverage == "fast":
            keep_float = set() if self.trained else set(self.work)
            pack_weights(model, lambda n: not self.excluded(n) and n.outputs[0].name not in keep_float, self.trained)
        tidy(model)
        return model, list(editor.layers)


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
