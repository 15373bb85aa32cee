"""The likeliest classes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .common import by_class, named, probabilities

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .common import Answer, Parameters
    from .geometry import Geometry

DEFAULTS: Parameters = {"top_k": 5, "score_threshold": None}


def decode(outputs: Sequence[np.ndarray], geometry: Geometry, parameters: Parameters, labels: Sequence[str]) -> Answer:
    """A lone score is the probability of class 1. With a `score_threshold`, all classes over it are given."""
    scores, threshold = class_probabilities(outputs[0][:1], parameters)[0], parameters.get("score_threshold")
    if len(scores) == 1 and not parameters.get("multi_label"):
        scores = np.append(1 - scores, scores)
        labels = [f"not {labels[0]}", labels[0]] if len(labels) == 1 else labels
    best = np.argsort(-scores, kind="stable")
    if threshold is None:
        best = best[: int(parameters.get("top_k", DEFAULTS["top_k"]))]
    else:
        best = best[scores[best] > by_class(threshold, best, 0.5)]
    return {"classes": [{**named(index, labels), "score": float(scores[index])} for index in best]}


def class_probabilities(output: np.ndarray, parameters: Parameters) -> np.ndarray:
    """[batch, class]. Each logit of a model that is `multi_label` stands alone."""
    scores = output.reshape(len(output), -1)
    return probabilities(scores[..., None])[..., 0] if parameters.get("multi_label") else probabilities(scores)


def describe(answer: Answer) -> str:
    return "\n".join(f"{entry['score']:.3f}  {entry['label']}" for entry in answer["classes"]) or "no class"
