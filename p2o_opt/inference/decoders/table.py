"""A table's structure as HTML, and the boxes of its cells, as PaddleOCR's TableLabelDecode reads SLANet."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from .common import probabilities

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .common import Answer, Parameters
    from .geometry import Geometry

BOX_LENGTHS = (4, 8)  # two corners, or four
_SPANS = [f' {kind}span="{count}"' for kind in ("col", "row") for count in range(2, 21)]
_USUAL = ("<thead>", "</thead>", "<tbody>", "</tbody>", "<tr>", "</tr>", "<td>", "<td", ">", "</td>", *_SPANS)
_TOKEN = re.compile(r'</?(thead|tbody|tr|td)>|<td></td>|<td|>| (col|row)span="\d+"')
_CELLS = ("<td>", "<td", "<td></td>")
_PAST_THE_EDGE = 0.1  # of the input's side: how far into the padding a box may stray


def decode(outputs: Sequence[np.ndarray], geometry: Geometry, parameters: Parameters, labels: Sequence[str]) -> Answer:
    """`cells` are in the order of the HTML's. A table that the model could not finish is not `complete`."""
    boxes, scores = boxes_and_scores(outputs)
    frames, tokens = probabilities(scores[0]), tokens_of(labels, parameters, scores.shape[2])
    path = frames.argmax(axis=1)
    length = written_length(path, len(tokens))
    steps = [step for step in range(length) if tokens[path[step]]]
    of_cells = [step for step in steps if tokens[path[step]] in _CELLS]
    corners = _on_photo(boxes[0, of_cells].reshape(-1, boxes.shape[2] // 2, 2), geometry, parameters)
    return {
        "html": f"<table>{''.join(tokens[path[step]] for step in steps)}</table>",
        "cells": [
            {"box": [*points.min(axis=0).tolist(), *points.max(axis=0).tolist()], "score": float(frames[step].max())}
            for step, points in zip(of_cells, corners)
        ],
        "score": float(frames[steps].max(axis=1).mean()) if steps else 0.0,
        "complete": length < len(path),
    }


def boxes_and_scores(outputs: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    for boxes, scores in (outputs, outputs[::-1]) if len(outputs) == 2 else ():
        if boxes.ndim == scores.ndim == 3 and boxes.shape[2] in BOX_LENGTHS and boxes.shape[:2] == scores.shape[:2]:
            return boxes, scores
    raise ValueError("a table recognizer gives boxes [1, step, 8] and scores [1, step, token]")


def tokens_of(dictionary: Sequence[str], parameters: Parameters, classes: int) -> list[str]:
    """The text of each class. The first is the start and the last is the end, which have none."""
    entries = list(dictionary or _USUAL)
    if parameters.get("merge_no_span_structure", True):  # a plain cell is one token
        entries = [entry for entry in entries if entry != "<td>"] + ["<td></td>"] * ("<td></td>" not in entries)
    if len(entries) + 2 != classes:
        raise ValueError(f"the model has {classes} classes, which takes a dictionary of {classes - 2} tokens")
    if strange := [entry for entry in entries if not _TOKEN.fullmatch(entry)]:
        raise ValueError(f"the dictionary holds {strange[0]!r}, which is no part of a table")
    return ["", *entries, ""]


def written_length(path: np.ndarray, classes: int) -> int:
    """The steps before the end token."""
    ends = np.flatnonzero(path[1:] == classes - 1)
    return int(ends[0]) + 1 if len(ends) else len(path)


def _on_photo(shares: np.ndarray, geometry: Geometry, parameters: Parameters) -> np.ndarray:
    """SLANet gives shares of the photo's sides, and its successors shares of the padded input's.

    Where the YAML does not name the model, boxes that would lie in the padding tell which.
    """
    photo, padded = np.array(geometry.photo[::-1]), np.array(geometry.input[::-1])
    filled = photo * geometry.scale[::-1] / padded
    in_padding = bool((shares > filled + _PAST_THE_EDGE).any(axis=(1, 2)).sum() > len(shares) / 10)
    if parameters.get("boxes_in_photo", in_padding):
        return (shares * photo).clip(0, photo)
    return geometry.to_photo(shares * padded)


def describe(answer: Answer) -> str:
    return answer["html"] + ("" if answer["complete"] else "\nThe table has more rows than the model can write.")
