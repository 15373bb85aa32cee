"""Mixed precision: the runs of layers that go back to float, when the model loses too much with all in integers.

Each run's sensitivity is measured with it alone in integers, and sensitivities are taken to add up. The time that a
choice costs is estimated and not measured, so that the same samples always give the same model.
"""

import functools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from p2o_opt.quant.int8.quantizer import Quantizer

_FIRST_RUNS, _MOST_SPLITS = 8, 5  # each split costs two more trials
_MOST_STEPS = 4
_AIM = 0.7  # of the limit: the first layers cost little time, and a prediction that falls short costs a check

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Run:
    """Layers that follow each other in the graph."""

    layers: list[str]
    sensitivity: float
    saving: float  # of time, in integers
    conversion: float  # the time to convert its input, if the run before is in the other precision


class Fallback:
    """Chooses fewer and fewer of `layers` for integers. `distance` is a quick stand-in for a model's loss."""

    def __init__(self, quantizer: Quantizer, layers: Sequence[str], distance: Callable[[ir.Model], float]) -> None:
        self._measure = functools.partial(_measured_runs, quantizer, layers, distance)
        self._runs, self._kept, self._is_done, self._steps = list[_Run](), list[_Run](), not layers, 0

    def fewer(self, excess: float) -> list[str] | None:
        """The next choice, given by what factor the last one's sensitivity must fall. The last is of no layer.

        A step that falls short shows that the loss falls more slowly than the sensitivity, so the next one is longer.
        """
        if self._is_done:
            return None
        if not self._runs:
            self._runs = self._kept = self._measure()
        self._steps += 1
        allowed = _sensitivity(self._kept) * (_AIM / excess) ** self._steps if self._steps <= _MOST_STEPS else 0
        self._kept = next(each for each in _cheapest_choices(self._runs) if _sensitivity(each) < allowed or not each)
        self._is_done = not self._kept
        return [name for run in self._kept for name in run.layers]


def _sensitivity(runs: Sequence[_Run]) -> float:
    return sum(run.sensitivity for run in runs)


def _measured_runs(quantizer: Quantizer, layers: Sequence[str], distance: Callable[[ir.Model], float]) -> list[_Run]:
    """The layers in even runs, of which the most sensitive is then halved a few times."""
    total, settings = _FIRST_RUNS + 2 * _MOST_SPLITS, quantizer.scheme.settings
    trials = iter(range(total))
    sizes = quantizer.layers
    savings = {
        name: each.multiply_adds * (settings.depthwise_saving if each.is_depthwise else 1)
        for name, each in sizes.items()
    }

    def measured(names: Sequence[str], parts: int) -> Iterator[_Run]:
        for part in (each.tolist() for each in np.array_split(names, min(parts, len(names)))):
            quantizer.progress("Finding sensitive layers", next(trials), total)
            sensitivity = min(distance(quantizer.with_rounded_activations(part)), 1e30)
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
