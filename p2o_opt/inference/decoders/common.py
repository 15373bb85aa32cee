"""What several decoders need."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    Answer = dict[str, Any]  # plain JSON
    Parameters = Mapping[str, Any]


def softmax(logits: np.ndarray, axis: int = -1) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def are_probabilities(scores: np.ndarray) -> bool:
    """The slack is for quantized outputs, whose grid may end just past 0 or 1."""
    return bool(scores.min(initial=0) >= -0.02 and scores.max(initial=0) <= 1.02)


def probabilities(scores: np.ndarray, axis: int = -1) -> np.ndarray:
    """The scores themselves, or their softmax if they are logits. A lone logit gets a sigmoid."""
    scores = np.asarray(scores, np.float32)
    if are_probabilities(scores):
        return scores
    if scores.shape[axis] == 1:
        return 0.5 + 0.5 * np.tanh(scores / 2)
    return softmax(scores, axis)


def by_class(setting: Any, classes: np.ndarray, default: Any) -> np.ndarray:
    """A setting for each of these classes. It is one value, a list, or a dict by class that may have a "default"."""
    if not isinstance(setting, (dict, list, tuple)):
        return np.full(len(classes), setting)
    table = {str(key): value for key, value in (setting.items() if isinstance(setting, dict) else enumerate(setting))}
    return np.array([table.get(str(int(index)), table.get("default", default)) for index in classes], type(default))


def overlaps(first: np.ndarray, second: np.ndarray, of_first: bool = False) -> np.ndarray:
    """The intersection of each box of `first` with each of `second`, over their union or over the first one's area."""
    a, b = first[:, None], second[None]
    both = np.clip(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0, None).prod(axis=-1)
    area, other = (a[..., 2:] - a[..., :2]).prod(axis=-1), (b[..., 2:] - b[..., :2]).prod(axis=-1)
    return both / np.maximum(area if of_first else area + other - both, 1e-12)


def named(index: int, labels: Sequence[str]) -> Answer:
    """A class, by its number and its label. Without a label, the number stands in."""
    index = int(index)
    return {"id": index, "label": labels[index] if 0 <= index < len(labels) else str(index)}
