"""A line of text, by greedy CTC decoding, as PaddleOCR's CTCLabelDecode reads it."""

from __future__ import annotations

import re
import unicodedata
from typing import TYPE_CHECKING

import numpy as np

from .common import probabilities

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .common import Answer, Parameters
    from .geometry import Geometry

BLANK = 0
_LATIN_OR_NUMBER = r"[A-Za-z\d](?:[A-Za-z\d :*./%+-]*[A-Za-z\d])?"


def decode(outputs: Sequence[np.ndarray], geometry: Geometry, parameters: Parameters, labels: Sequence[str]) -> Answer:
    """The score is the mean probability of the characters. With no dictionary, each is written as `<number>`."""
    frames = probabilities(outputs[0][0])
    path = frames.argmax(axis=1)
    kept = starts_character(path)
    score = frames.max(axis=1)[kept].mean() if kept.any() else 0
    text = "".join(character(index, labels) for index in path[kept])
    return {"text": in_written_order(text), "score": float(score)}


def in_written_order(text: str) -> str:
    """CTC reads from the left, so Arabic and Hebrew come out backwards. Latin words and numbers among them do not."""
    if not any(unicodedata.bidirectional(char) in ("R", "AL") for char in text):
        return text
    return "".join(reversed(re.findall(f"{_LATIN_OR_NUMBER}|.", text, re.DOTALL)))


def starts_character(path: np.ndarray) -> np.ndarray:
    """For each frame, whether its class is neither the blank nor a repeat."""
    return (path != BLANK) & (np.diff(path, prepend=BLANK) != 0)


def character(index: int, dictionary: Sequence[str]) -> str:
    """The classes are the blank, the dictionary's entries, and the space."""
    if 0 < index <= len(dictionary):
        return dictionary[index - 1]
    return " " if dictionary and index == len(dictionary) + 1 else f"<{index}>"


def describe(answer: Answer) -> str:
    return f"{answer['score']:.3f}  {answer['text']}"
