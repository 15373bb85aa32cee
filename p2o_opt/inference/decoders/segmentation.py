"""A class for each pixel of the photo, from logits, probabilities or a map of classes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import cv2
import numpy as np

from .common import probabilities
from .masks import MaskAnswer

if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from .common import Answer, Parameters
    from .geometry import Geometry

DEFAULTS: Parameters = {
    "threshold": 0.5,  # where a single channel is cut
    "opening": 0,  # the radius, in the output's pixels, of a disc that must fit in each region of a single channel
}


def decode(outputs: Sequence[np.ndarray], geometry: Geometry, parameters: Parameters, labels: Sequence[str]) -> Answer:
    """As in PaddleSeg, scores are resized before the best is taken."""
    output = outputs[0][0]
    if output.dtype.kind != "f":
        return MaskAnswer(classes_on_photo(class_map(output), geometry), labels)
    margins = _margins(with_even_odds(output, parameters))
    if len(margins) == 1 and (radius := int(parameters.get("opening", 0))):
        disc = (np.hypot(*np.mgrid[-radius : radius + 1, -radius : radius + 1]) <= radius).astype(np.uint8)
        return MaskAnswer(classes_on_photo(cv2.morphologyEx(_best(margins), cv2.MORPH_OPEN, disc), geometry), labels)
    return MaskAnswer(_best_on_photo(margins, geometry), labels)


def with_even_odds(output: np.ndarray, parameters: Parameters) -> np.ndarray:
    """A single channel as probabilities that reach 0.5 at its `threshold`. Any other output stays as it is."""
    if "threshold" not in parameters or output.dtype.kind != "f" or output.shape[-3:-2] not in ((), (1,)):
        return output
    is_distance = parameters.get("distance")  # as an anomaly's score, which has no upper bound
    scores = (output if is_distance else probabilities(output[None], axis=0)[0]).clip(0)
    return scores / np.maximum(scores + np.float32(parameters["threshold"]), np.float32(1e-30))


def class_map(output: np.ndarray) -> np.ndarray:
    """One image's output as classes [height, width]. A single channel is the probability of class 1."""
    if output.dtype.kind != "f":
        return output.reshape(output.shape[-2:]).astype(np.int32)
    return _best(_margins(output)).astype(np.int32)


def _margins(output: np.ndarray) -> np.ndarray:
    """By how much each later class beats class 0."""
    planes = np.asarray(output, np.float32).reshape(-1, *output.shape[-2:])
    return probabilities(planes, axis=0) - np.float32(0.5) if len(planes) == 1 else planes[1:] - planes[0]


def _best(margins: Iterable[np.ndarray]) -> np.ndarray:
    planes = iter(margins)
    best = next(planes)
    classes = (best > 0).view(np.uint8)
    for index, plane in enumerate(planes, 2):
        best = np.maximum(best, 0)
        classes = classes.astype(np.int32, copy=False) if index > 255 else classes
        classes[plane > best] = index
        best = np.maximum(best, plane)
    return classes


def _best_on_photo(margins: np.ndarray, geometry: Geometry) -> np.ndarray:
    """The best class after a bilinear resize, without the cost of resizing each plane to the photo.

    The planes are only widened. A class that wins in two neighbouring rows wins between them too, so scores are
    interpolated down a column only where its class changes.
    """
    ys, xs = (_centres(margins.shape[1:], geometry, axis).clip(0, margins.shape[axis + 1] - 1) for axis in (0, 1))
    wide = _best(_widened(plane, xs, geometry) for plane in margins)
    mask = wide.take(ys.astype(int), axis=0)
    rows, columns = np.divmod(np.flatnonzero(wide[:-1] != wide[1:]), len(xs))
    starts = np.searchsorted(ys, np.arange(len(wide)))  # the first row of the photo under each row of the planes
    counts = starts[rows + 1] - starts[rows]
    change = np.repeat(np.arange(len(rows)), counts)
    y = np.arange(len(change)) + (starts[rows] - (np.cumsum(counts) - counts))[change]
    x, down = xs[columns], _fraction(ys)[y]
    pairs = ((_along(plane, rows, x), _along(plane, rows + 1, x)) for plane in margins)
    mask.put(y * len(xs) + columns[change], _best(top[change] + (low - top)[change] * down for top, low in pairs))
    return mask


def _widened(plane: np.ndarray, xs: np.ndarray, geometry: Geometry) -> np.ndarray:
    if not geometry.offset[1] and abs(geometry.photo[1] * geometry.scale[1] - geometry.input[1]) < 1e-6:
        return cv2.resize(plane, (len(xs), len(plane)))
    return _along(plane, slice(None), xs)


def _along(plane: np.ndarray, rows: np.ndarray | slice, xs: np.ndarray) -> np.ndarray:
    """The values of these rows, at places between their columns."""
    left, right = plane[rows, xs.astype(int)], plane[rows, np.ceil(xs).astype(int)]
    return left + (right - left) * _fraction(xs)


def _fraction(places: np.ndarray) -> np.ndarray:
    return (places - np.floor(places)).astype(np.float32)


def classes_on_photo(classes: np.ndarray, geometry: Geometry) -> np.ndarray:
    """From a map over the model's input: each pixel of the photo takes the class under its centre."""
    if classes.min() >= 0 and classes.max() < 256:
        classes = classes.astype(np.uint8, copy=False)
    for axis in (1, 0):
        classes = classes.take((_centres(classes.shape, geometry, axis) + 0.5).astype(int), axis, mode="clip")
    return classes


def _centres(size: Sequence[int], geometry: Geometry, axis: int) -> np.ndarray:
    """Where the centres of the photo's rows or columns lie in a map of this size."""
    in_input = (np.arange(geometry.photo[axis]) + 0.5) * geometry.scale[axis] + geometry.offset[axis]
    return in_input * size[axis] / geometry.input[axis] - 0.5


def describe(answer: Answer) -> str:
    return "\n".join(f"{entry['share']:6.1%}  {entry['label']}" for entry in answer["classes"])
