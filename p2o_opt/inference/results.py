"""An answer's fields, with their types. Coordinates are in the photo's pixels."""

from __future__ import annotations

from typing import Any, Dict, TypedDict  # noqa: UP035, RUF100

import numpy as np


class ClassScore(TypedDict, total=False):
    id: int
    label: str
    score: float
    share: float  # of a mask's pixels, in place of `score`


class Runs(TypedDict):
    size: list[int]  # height, width
    runs: list[int]  # row by row: a class, its number of pixels, the next class, and so on


class Region(TypedDict, total=False):
    """An object, a line of text, or a table's cell."""

    id: int
    label: str
    score: float
    box: list[float]  # x1, y1, x2, y2
    points: list[list[int]]  # around text, clockwise from the top left
    text: str
    mask: Runs  # of the photo's size
    keypoints: list[list[float]]  # x, y, score


class Answer(Dict[str, Any]):
    """The JSON object that `run --json` prints. Each key is an attribute too; a task has only its own."""

    classes: list[ClassScore]
    objects: list[Region]
    boxes: list[Region]
    cells: list[Region]
    keypoints: list[list[float]]
    text: str
    html: str
    complete: bool  # of a table
    score: float
    mask: np.ndarray  # of a segmenter: the class of each pixel

    @property
    def vector(self) -> np.ndarray:
        """An embedding's first output."""
        return np.array(self.__getattr__("values")[0], np.float32)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self:
            raise AttributeError(f"this answer has no {name!r}")
        return self[name]
