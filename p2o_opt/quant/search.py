"""Mixed precision: the runs of layers that go back to float, when the model loses too much with all in integers.

Each run's sensitivity is measured with it alone in integers, and sensitivities are taken to add up. The time that a
choice costs is estimated and not measured, so that the same samples always give the same model.
"""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from p2o_opt.evaluation.judge import Judge
from p2o_opt.quant.static import StaticQuantizer
from p2o_opt.tasks import Loss

_FIRST_RUNS, _MOST_SPLITS = 8, 5  # each split costs two more trials
_MOST_BUILDS = 4  # after the first
_AIM = 0.85  # of the limit, since a prediction that falls short costs another build

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    model: ir.Model
    layers: list[str]  # those in integers
    sent_back: list[str]  # to float
    loss: Loss  # on the samples that the search chose on


@dataclass(frozen=True)
class _Run:
    """Layers that follow each other in the graph."""

    layers: list[str]
    sensitivity: float
    saving: float  # of time, in integers
    conversion: float  # the time to convert its input, if the run before is in the other precision


def search(
    quantizer: StaticQuantizer,
    layers: Sequence[str],
    pinned: Sequence[str],
    judge: Judge,
    excess: Callable[[Loss], float],
    distance: Callable[[ir.Model], float],
) -> list[Choice]:
    """The choices that were built, from all of `layers` in integers to the first whose `excess` is at most 1.

    `excess` is a loss over its limit. `pinned` layers stay in integers. `distance` is a quick stand-in for the loss.
    """

    def built(names: Sequence[str]) -> Choice:
        result = quantizer.build(names)
        quantizer.progress("Judging", 0, 1)
        choice = Choice(
            result.model, result.layers, [name for name in layers if name not in names], judge.loss(result.model)
        )
        log.info("%d layers in integers lose %.3g ± %.2g", len(choice.layers), choice.loss.points, choice.loss.margin)
        return choice

    tried = [built(layers)]
    movable = [name for name in tried[0].layers if name not in pinned]
    if excess(tried[0].loss) <= 1 or len(movable) < 2:
        return tried
    runs = _measured_runs(quantizer, movable, distance)
    kept = runs
    for attempt in range(_MOST_BUILDS):
        allowed = _sensitivity(kept) * (_AIM ** (1 + attempt) / excess(tried[-1].loss)) ** judge.power
        kept = next(each for each in _cheapest_choices(runs) if _sensitivity(each) < allowed or not each)
        if not (kept or pinned or quantizer.trained):  # a trained model still has its own rounding
            break
        tried.append(built([*pinned, *(name for run in kept for name in run.layers)]))
        if excess(tried[-1].loss) <= 1 or not kept:
            break
    return tried


def _sensitivity(runs: Sequence[_Run]) -> float:
    return sum(run.sensitivity for run in runs)


def _measured_runs(
    quantizer: StaticQuantizer, layers: Sequence[str], distance: Callable[[ir.Model], float]
) -> list[_Run]:
    """The layers in even runs, of which the most sensitive is then halved a few times."""
    total, settings = _FIRST_RUNS + 2 * _MOST_SPLITS, quantizer.settings
    trials = iter(range(total))
    sizes = quantizer.layers
    savings = {
        name: each.multiply_adds * (settings.depthwise_saving if each.is_depthwise else 1)
        for name, each in sizes.items()
    }

    def measured(names: Sequence[str], parts: int) -> Iterator[_Run]:
        for part in (each.tolist() for each in np.array_split(names, min(parts, len(names)))):
            quantizer.progress("Finding sensitive layers", next(trials), total)
            sensitivity = min(distance(quantizer.trial(part)), 1e30)
            log.info("%d layers from %r have the sensitivity %.3g", len(part), part[0], sensitivity)
            conversion = settings.conversion_cost * sizes[part[0]].pixels * sizes[part[0]].channels
            yield _Run(part, sensitivity, sum(savings[name] for name in part), conversion)

    runs = list(measured(layers, _FIRST_RUNS))
    for _ in range(_MOST_SPLITS):
        if divisible := [run for run in runs if len(run.layers) > 1]:
            place = runs.index(max(divisible, key=lambda run: run.sensitivity))
            runs[place : place + 1] = measured(runs[place].layers, 2)
    return runs


def _cheapest_choices(runs: Sequence[_Run]) -> Iterator[list[_Run]]:
    """The runs to keep in integers, as sensitivity gets dearer against time: from all of them to none."""
    rate = sum(run.saving for run in runs) / max(_sensitivity(runs), 1e-30)
    for price in rate * np.geomspace(1e-3, 1e6, 400):
        # Viterbi: the least cost so far and its runs in integers, if the last run is in float and if it is in integers.
        in_float: tuple[float, list[_Run]] = (0.0, [])
        in_integers: tuple[float, list[_Run]] = (math.inf, [])
        for run in runs:
            to_float = min(in_float, (in_integers[0] + run.conversion, in_integers[1]), key=lambda path: path[0])
            to_integers = min(in_integers, (in_float[0] + run.conversion, in_float[1]), key=lambda path: path[0])
            in_float = to_float[0] + run.saving, to_float[1]
            in_integers = to_integers[0] + price * run.sensitivity, [*to_integers[1], run]
        yield min(in_float, in_integers, key=lambda path: path[0])[1]
    yield []
