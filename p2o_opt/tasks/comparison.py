"""Several models' scores on the same samples, and how sure their differences are."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct

from p2o_opt.tasks.statistics import margin
from p2o_opt.tasks.task import Task


class Score(Struct, frozen=True):
    """Out of 100. A margin is half the width of a 95% confidence interval."""

    value: float
    margin: float
    difference: float | None = None  # from the first model's value
    difference_margin: float | None = None  # paired, so it is far smaller than either model's margin


def compared(task: Task, tallies: Sequence[Sequence[Any]]) -> list[dict[str, Score]]:
    """From each model's tallies to its scores, by name."""
    names = list(task.scores(tallies[0][:1]))

    def values_and_differences(indices: np.ndarray) -> np.ndarray:
        values = np.array([list(task.scores([own[index] for index in indices]).values()) for own in tallies])
        return np.stack([values, values - values[0]], axis=-1)

    count = len(tallies[0])
    figures = values_and_differences(np.arange(count))
    margins = np.broadcast_to(margin(values_and_differences, count, task.groups), figures.shape)
    rows = np.stack([figures, margins], axis=-1).reshape(len(tallies), len(names), 4).tolist()
    first = {name: Score(*row[:2]) for name, row in zip(names, rows[0], strict=True)}
    return [first, *({name: Score(*row) for name, row in zip(names, own, strict=True)} for own in rows[1:])]


def shortfalls(task: Task, tallies: Sequence[Sequence[Any]]) -> np.ndarray:
    """[model, sample]: the points by which the first model misses the label, and each other model the first."""
    points = np.array([[task.shortfall(tally) for tally in own] for own in tallies])
    points[1:] -= points[0]
    return points
