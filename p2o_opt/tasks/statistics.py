"""From samples to a figure, and how sure that figure is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

UNKNOWN_MARGIN = 100.0  # of a figure that the samples tell nothing about
# Student's t at 97.5%, by degrees of freedom
_STUDENT = {1: 12.71, 2: 4.303, 3: 3.182, 4: 2.776, 5: 2.571, 7: 2.365, 10: 2.228, 15: 2.131, 30: 2.042, 1000: 1.962}


class Loss(Struct, frozen=True):
    """Points out of 100 that a task's score falls by. The 95% confidence interval is `points ± margin`."""

    points: float
    margin: float


@dataclass(frozen=True)
class SampleLoss:
    """What one sample loses, out of what it had to lose. Arrays have an entry for each class or output."""

    lost: np.ndarray | float
    total: np.ndarray | float = 1.0


def margin(statistic: Callable[[np.ndarray], ArrayLike], count: int, groups: int = 100) -> np.ndarray:
    """Half the width of a 95% confidence interval, by the jackknife: each group of samples is left out in turn.

    `statistic` takes the indices of the samples to use.
    """
    groups = min(groups, count)
    if groups < 2:
        return np.array(UNKNOWN_MARGIN)
    indices = np.arange(count)
    partial = np.array([statistic(indices[indices % groups != group]) for group in range(groups)])
    student = np.interp(-1 / (groups - 1), [-1 / freedom for freedom in _STUDENT], list(_STUDENT.values()))
    return student * np.sqrt((groups - 1) * partial.var(axis=0))


def stacked(rows: Sequence[np.ndarray | float]) -> np.ndarray:
    """Rows as one table. A short one lacks the last classes, and is filled with zeros."""
    vectors = [np.atleast_1d(row) for row in rows]
    table = np.zeros((len(vectors), max(map(len, vectors))))
    for target, vector in zip(table, vectors, strict=True):
        target[: len(vector)] = vector
    return table


def shares(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    """For each column of two tables of samples, the sum of one over that of the other. Empty columns are left out."""
    part, whole = parts.sum(axis=0), wholes.sum(axis=0)
    return part[whole > 0] / whole[whole > 0] if whole.any() else np.zeros(1)
