"""Mixed precision: the layers that go back to float, when the model loses too much with all in integers.

The sensitivity of a run of layers is measured with it alone in integers, and its layers share that as the gradients
tell. That sees large errors, but only in a few samples, and biases too that refitting will remove. So the gradients'
own estimate counts as much. Sensitivities are taken to add up. The time that a choice costs is estimated and not
measured, so that the same samples always give the same model.
"""

import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from p2o_opt.quant.int8.quantizer import Quantizer

_FIRST_RUNS, _MOST_SPLITS = 8, 3  # each split costs two more trials
_BY_GRADIENTS = 1.0  # their weight, against the measurements' of 1
_EVEN_SHARE = 0.1  # of a sensitivity goes to its layers alike, as a gradient says nothing of large errors
_MOST_STEPS = 4
_AIM = 0.9  # of the limit
_SHORTEST_STEP = 0.7  # of the sensitivity: the first layers cost little time, and a step that falls short costs a check
_WORTH_A_CHECK = 0.05  # of the time that integers save

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Layer:
    name: str
    sensitivity: float
    saving: float  # of time, in integers
    conversion: float  # the time to convert its input, if the layer before is in the other precision


class _Run(NamedTuple):
    layers: list[str]
    sensitivity: float


class Fallback:
    """Chooses fewer and fewer of `layers` for integers. `distance` is a quick stand-in for a model's loss."""

    def __init__(self, quantizer: Quantizer, layers: Sequence[str], distance: Callable[[ir.Model], float]) -> None:
        self._measure = functools.partial(_measured, quantizer, layers, distance)
        self._all, self._kept, self._is_done, self._steps = list[_Layer](), list[_Layer](), not layers, 0
        self._failed_sensitivity = self._failed_excess = 0.0  # of the choice before the last

    def fewer(self, excess: float) -> list[str] | None:
        """The next choice, given by what factor the last one's sensitivity must fall. The last is of no layer.

        A step that falls short shows that the loss falls more slowly than the sensitivity, so the next one is longer.
        """
        if self._is_done:
            return None
        if not self._all:
            self._all = self._kept = list(self._measure())
        self._steps += 1
        step = min(_AIM / excess, _SHORTEST_STEP) ** self._steps if self._steps <= _MOST_STEPS else 0
        self._failed_sensitivity, self._failed_excess = _sensitivity(self._kept), excess
        self._kept = self._cheapest_below(step * self._failed_sensitivity)
        self._is_done = not self._kept
        return [layer.name for layer in self._kept]

    def more(self, excess: float) -> list[str] | None:
        """After a choice that has passed with room to spare, a last one between it and the one that failed."""
        if self._is_done or not self._steps or excess >= _AIM:
            return None
        self._is_done = True
        kept = self._cheapest_below(
            np.interp(_AIM, [excess, self._failed_excess], [_sensitivity(self._kept), self._failed_sensitivity])
        )
        is_worth_a_check = _saving(kept) - _saving(self._kept) > _WORTH_A_CHECK * _saving(self._all)
        return [layer.name for layer in kept] if is_worth_a_check else None

    def _cheapest_below(self, sensitivity: float) -> list[_Layer]:
        return next(each for each in _cheapest_choices(self._all) if _sensitivity(each) < sensitivity or not each)


def _saving(layers: Sequence[_Layer]) -> float:
    return sum(layer.saving for layer in layers)


def _sensitivity(layers: Sequence[_Layer]) -> float:
    return sum(layer.sensitivity for layer in layers)


def _measured(quantizer: Quantizer, layers: Sequence[str], distance: Callable[[ir.Model], float]) -> Iterator[_Layer]:
    settings, runs = quantizer.scheme.settings, _runs(quantizer, layers, distance)
    measured = np.concatenate([run.sensitivity * _shares(quantizer, run.layers) for run in runs])
    blended = measured + _BY_GRADIENTS * measured.sum() * _shares(quantizer, layers)
    for name, sensitivity in zip(layers, blended.tolist(), strict=True):
        size = quantizer.layers[name]
        saving = size.multiply_adds * (settings.depthwise_saving if size.is_depthwise else 1)
        yield _Layer(name, sensitivity, saving, settings.conversion_cost * size.pixels * size.channels)


def _shares(quantizer: Quantizer, layers: Sequence[str]) -> np.ndarray:
    """Of their noise, as the gradients tell."""
    noises = np.array([quantizer.noises[name] for name in layers]) + 1e-300
    return (1 - _EVEN_SHARE) * noises / noises.sum() + _EVEN_SHARE / len(layers)


def _runs(quantizer: Quantizer, layers: Sequence[str], distance: Callable[[ir.Model], float]) -> list[_Run]:
    """The layers in even runs, each with its sensitivity. The most sensitive is then halved a few times."""
    total = _FIRST_RUNS + 2 * _MOST_SPLITS
    trials = iter(range(total))

    def measured(names: Sequence[str], parts: int) -> Iterator[_Run]:
        for part in (each.tolist() for each in np.array_split(names, min(parts, len(names)))):
            quantizer.progress("Finding sensitive layers", next(trials), total)
            sensitivity = min(distance(quantizer.with_rounded_activations(part)), 1e30)
            log.info("%d layers from %r have the sensitivity %.3g", len(part), part[0], sensitivity)
            yield _Run(part, sensitivity)

    runs = list(measured(layers, _FIRST_RUNS))
    for _ in range(_MOST_SPLITS):
        if divisible := [run for run in runs if len(run.layers) > 1]:
            place = runs.index(max(divisible, key=lambda run: run.sensitivity))
            runs[place : place + 1] = measured(runs[place].layers, 2)
    return runs


def _cheapest_choices(layers: Sequence[_Layer]) -> Iterator[list[_Layer]]:
    """The layers to keep in integers, as sensitivity gets dearer against time: from all of them to none."""
    prices = np.geomspace(1e-3, 1e6, 400) * _saving(layers) / max(_sensitivity(layers), 1e-30)
    # Viterbi, for all prices at once: the least cost so far, if the last layer is in float and if it is in integers.
    in_float, in_integers, switches = np.zeros(len(prices)), np.full(len(prices), np.inf), []
    for layer in layers:
        leaving, entering = in_integers + layer.conversion, in_float + layer.conversion
        switches.append((leaving < in_float, entering < in_integers))
        in_float = np.minimum(in_float, leaving) + layer.saving
        in_integers = np.minimum(in_integers, entering) + prices * layer.sensitivity
    kept = [in_integers < in_float]
    for leaves, enters in reversed(switches[1:]):
        kept.append(np.where(kept[-1], ~enters, leaves))
    for choice in np.array(kept[::-1]).T:
        yield [layer for layer, is_kept in zip(layers, choice, strict=True) if is_kept]
    yield []
