"""Giving back to float the layers that the error budget cannot afford."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from p2o_opt.evaluation.judge import Judge
from p2o_opt.quant.static import StaticQuantizer

_MOST_TRIALS = 48  # layers, or runs of layers, whose sensitivity is measured
_TRIAL_SAMPLES = 3


@dataclass(frozen=True)
class Choice:
    model: ir.Model
    layers: list[str]  # those in integers
    error: float


def within(quantizer: StaticQuantizer, budget: float, judge: Judge) -> Choice:
    """As many layers in integers as the budget allows.

    If it allows none, a trained model keeps its own rounding alone. Any other gets them all, with a warning.
    """
    whole = _choice(quantizer, list(quantizer.layers), judge)
    if whole.error <= budget or quantizer.settings.coverage == "all" or len(whole.layers) < 2:
        return whole
    runs = _by_sensitivity(quantizer, whole.layers, judge)
    best, low, high = None, 1, len(runs) - 1
    while low <= high:  # the fewest runs to give back; few are the likeliest, so the search starts there
        count = (low + high) // 2 if best else min(2 * low - 1, high)
        tried = _choice(quantizer, [name for run in runs[count:] for name in run], judge)
        if tried.error <= budget:
            best, high = tried, count - 1
        else:
            low = count + 1
    return best or (_choice(quantizer, [], judge) if quantizer.trained else whole)


def _by_sensitivity(quantizer: StaticQuantizer, names: list[str], judge: Judge) -> list[list[str]]:
    """Those first that cause the most error, when quantized alone, for the least work that they speed up."""
    most = _MOST_TRIALS // (3 if quantizer.trained else 1)
    runs = [run.tolist() for run in np.array_split(names, min(len(names), most))]
    usual, scores = np.mean(list(quantizer.layers.values())), []
    for done, run in enumerate(runs):
        quantizer.progress("Finding sensitive layers", done, len(runs))
        error = judge.error(quantizer.trial(run).model, _TRIAL_SAMPLES)
        scores.append(error**2 / (usual + sum(quantizer.layers[name] for name in run)))
    return [runs[index] for index in np.argsort(scores, kind="stable")[::-1]]


def _choice(quantizer: StaticQuantizer, names: list[str], judge: Judge) -> Choice:
    built = quantizer.build(names)
    return Choice(built.model, built.layers, judge.error(built.model))
