"""From a model's outputs for one photo to its answer, which is plain JSON. There is a module for each task."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import (
    classification,
    detection,
    embedding,
    keypoints,
    segmentation,
    sentence,
    table,
    text_detection,
    text_recognition,
)
from .drawing import draw
from .geometry import Geometry
from .masks import mask_of

if TYPE_CHECKING:
    from collections.abc import Sequence

    import numpy as np

    from .common import Answer, Parameters

__all__ = ["DECODERS", "Geometry", "decode", "describe", "draw", "mask_of"]

DECODERS = {
    "classification": classification,
    "text_recognition": text_recognition,
    "text_detection": text_detection,
    "detection": detection,
    "segmentation": segmentation,
    "table": table,
    "keypoints": keypoints,
    "sentence": sentence,
    "embedding": embedding,
}


def decode(
    task: str,
    outputs: Sequence[np.ndarray],
    geometry: Geometry,
    parameters: Parameters | None = None,
    labels: Sequence[str] = (),
) -> Answer:
    """`labels` are the names of the classes, or a recognizer's dictionary.

    Raises ValueError if the outputs are not laid out as the task's are.
    """
    return DECODERS[task].decode(outputs, geometry, parameters or {}, labels)


def describe(task: str, answer: Answer) -> str:
    """The answer as lines for a terminal."""
    return DECODERS[task].describe(answer)
