"""The embedding of a text, from an encoder that has its tokenizer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from p2o_opt.tasks.embedding import Embedding
from p2o_opt.tasks.task import Answer

_BLOCK = 1024  # sentences whose neighbours are sought at once


class Placed(NamedTuple):
    direction: np.ndarray
    group: str


class Sentence(Embedding):
    """A label is a group, such as a topic. A sentence is right if the nearest other one is of its group."""

    name, layout, groups = "sentence", "states [batch, token, channel], or vectors", 20

    def summary(self, answer: Answer) -> str:
        return answer["group"] if "group" in answer else super().summary(answer)

    def tally(self, answer: Answer, truth: Answer) -> Any:
        if "group" not in truth:
            return super().tally(answer, truth)
        vector = np.array(answer["values"][0], np.float32)
        return Placed(vector / max(float(np.linalg.norm(vector)), 1e-30), truth["group"])

    def scores(self, tallies: Sequence[Any]) -> dict[str, float]:
        if not isinstance(tallies[0], Placed):
            return super().scores(tallies)
        directions, groups = (np.array(column) for column in zip(*tallies, strict=True))
        nearest = []
        for start in range(0, len(tallies), _BLOCK):
            cosines = directions[start : start + _BLOCK] @ directions.T
            np.fill_diagonal(cosines[:, start:], -np.inf)
            nearest.extend(cosines.argmax(axis=1))
        return {"neighbour accuracy": 100 * float(np.mean(groups[nearest] == groups))}
