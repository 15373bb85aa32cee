"""A class for each pixel of the photo, from logits, probabilities or a map of classes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cv2
import numpy as np

from .common import named, probabilities

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .common import Answer, Parameters
    from .geometry import Geometry


def decode(outputs: Sequence[np.ndarray], geometry: Geometry, parameters: Parameters, labels: Sequence[str]) -> Answer:
    """The mask is in `runs`, row by row: a class, the number of pixels, the next class, and so on."""
    output = outputs[0][0]
    if output.dtype.kind != "f":
        return encode(_on_photo(class_map(output), geometry, cv2.INTER_NEAREST), labels)
    planes = output.reshape(-1, *output.shape[-2:])
    if len(planes) == 1:
        return encode(_on_photo(probabilities(planes, axis=0)[0], geometry, cv2.INTER_LINEAR) > 0.5, labels)
    best, mask = np.full(geometry.photo, -np.inf, np.float32), np.zeros(geometry.photo, np.int32)
    for index, plane in enumerate(planes):  # as in PaddleSeg, scores are resized before the best is taken
        scores = _on_photo(plane, geometry, cv2.INTER_LINEAR)
        mask[scores > best] = index
        best = np.maximum(best, scores)
    return encode(mask, labels)


def class_map(output: np.ndarray) -> np.ndarray:
    """One image's output as classes [height, width]. A single channel is the probability of class 1."""
    if output.dtype.kind != "f":
        return output.reshape(output.shape[-2:]).astype(np.int32)
    scores = output.reshape(-1, *output.shape[-2:])
    if len(scores) == 1:
        return (probabilities(scores, axis=0)[0] > 0.5).astype(np.int32)
    return scores.argmax(axis=0).astype(np.int32)


def _on_photo(plane: np.ndarray, geometry: Geometry, interpolation: int) -> np.ndarray:
    """Each pixel of the photo takes the value under its centre."""
    to_plane = np.divide(plane.shape, geometry.input)
    step = to_plane * geometry.scale
    start = to_plane * geometry.offset + step / 2 - 0.5
    return cv2.warpAffine(
        np.asarray(plane, np.float32),
        np.array([[step[1], 0, start[1]], [0, step[0], start[0]]]),
        geometry.photo[::-1],
        flags=interpolation | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )


def encode(mask: np.ndarray, labels: Sequence[str] = ()) -> Answer:
    flat = mask.reshape(-1).astype(np.int32, copy=False)
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    ids, lengths = flat[starts], np.diff(starts, append=flat.size)
    classes = [
        {**named(index, labels), "share": float(lengths[ids == index].sum() / flat.size)} for index in np.unique(ids)
    ]
    return {"size": list(mask.shape), "runs": np.column_stack([ids, lengths]).reshape(-1).tolist(), "classes": classes}


def mask_of(answer: Answer) -> np.ndarray:
    """The classes [height, width] of an answer."""
    runs = np.array(answer["runs"], np.int32)
    return np.repeat(runs[::2], runs[1::2]).reshape(answer["size"])


def describe(answer: Answer) -> str:
    return "\n".join(f"{entry['share']:6.1%}  {entry['label']}" for entry in answer["classes"])
