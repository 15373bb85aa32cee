"""The likeliest classes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .common import named, probabilities

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .common import Answer, Parameters
    from .geometry import Geometry


def decode(outputs: Sequence[np.ndarray], geometry: Geometry, parameters: Parameters, labels: Sequence[str]) -> Answer:
    """A lone score is the probability of class 1."""
    scores = probabilities(outputs[0][0].reshape(-1))
    if len(scores) == 1:
        scores = np.append(1 - scores, scores)
        labels = [f"not {labels[0]}", labels[0]] if len(labels) == 1 else labels
    best = np.argsort(-scores, kind="stable")[: int(parameters.get("top_k", 5))]
    return {"classes": [{**named(index, labels), "score": float(scores[index])} for index in best]}


def describe(answer: Answer) -> str:
    return "\n".join(f"{entry['score']:.3f}  {entry['label']}" for entry in answer["classes"])
