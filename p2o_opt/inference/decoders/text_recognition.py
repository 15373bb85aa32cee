"""A line of text, from the likeliest class of each frame."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .common import probabilities

if TYPE_CHECKING:
    from collections.abc import Sequence

    from .common import Answer, Parameters
    from .geometry import Geometry

BLANK = 0


@dataclass(frozen=True)
class Alphabet:
    """A recognizer's classes: `before` special ones, the dictionary's entries, perhaps a space, and `after` more.

    An attention decoder gives a character a frame, up to the class `end`, which counts from the last if negative.
    CTC has no such class: it repeats a character over the frames that show it, and parts characters by the blank.
    """

    before: int
    after: int = 0
    end: int | None = None

    @property
    def specials(self) -> int:
        return self.before + self.after

    def written(self, path: np.ndarray, classes: int) -> np.ndarray:
        """For each frame of a path of classes, whether it adds a character."""
        is_character = (path >= self.before) & (path < classes - self.after)
        if self.end is None:
            return is_character & (np.diff(path, prepend=BLANK) != 0)
        return is_character & ~np.logical_or.accumulate(path == self.end % classes)

    def character(self, index: int, dictionary: Sequence[str]) -> str:
        entry = index - self.before
        if entry < len(dictionary):
            return dictionary[entry]
        return " " if dictionary and entry == len(dictionary) else f"<{index}>"


CTC = Alphabet(before=1)
ALPHABETS = {  # by the name of PaddleOCR's PostProcess
    "CTCLabelDecode": CTC,
    "DistillationCTCLabelDecode": CTC,
    "AttnLabelDecode": Alphabet(before=1, after=1, end=-1),  # start; end
    "SARLabelDecode": Alphabet(before=0, after=3, end=-2),  # unknown, end, padding
    "PRENLabelDecode": Alphabet(before=3, end=1),  # padding, end, unknown
    "ABINetLabelDecode": Alphabet(before=1, end=0),
}


class Character(NamedTuple):
    text: str
    score: float
    place: float  # of its frame, as a share of the input's width


def alphabet_of(parameters: Parameters) -> Alphabet:
    name = parameters.get("decoder", "CTCLabelDecode")
    if name not in ALPHABETS:
        raise ValueError(f"the decoder {name} is not one of {', '.join(ALPHABETS)}")
    return ALPHABETS[name]


def decode(outputs: Sequence[np.ndarray], geometry: Geometry, parameters: Parameters, labels: Sequence[str]) -> Answer:
    """The score is the mean probability of the characters. With no dictionary, each is written as `<number>`."""
    return as_answer(characters(outputs[0][0], alphabet_of(parameters), labels))


def characters(frames: np.ndarray, alphabet: Alphabet, dictionary: Sequence[str]) -> list[Character]:
    """From scores [frame, class]. Only the frames that add a character are worth a softmax over all the classes."""
    path = frames.argmax(axis=1)
    kept = np.flatnonzero(alphabet.written(path, frames.shape[1]))
    scores = probabilities(frames[kept])[np.arange(len(kept)), path[kept]]
    return [
        Character(alphabet.character(index, dictionary), score, (frame + 0.5) / len(frames))
        for frame, index, score in zip(kept.tolist(), path[kept].tolist(), scores.tolist())
    ]


def as_answer(line: Sequence[Character]) -> Answer:
    score = sum(each.score for each in line) / max(len(line), 1)
    return {"text": in_written_order("".join(each.text for each in line)), "score": score}


def in_written_order(text: str) -> str:
    """A recognizer reads from the left, so Arabic and Hebrew come out backwards, unlike the numbers among them.

    Unicode's bidi algorithm reverses the same stretches in either direction. A picture does not say which way its
    line runs as a whole, so that goes by the majority of its words.
    """
    if text.isascii():
        return text
    words = [{unicodedata.bidirectional(char) for char in word} for word in text.split()]
    leftward, rightward = (sum(bool(word & kinds) for word in words) for kinds in ({"R", "AL"}, {"L"}))
    if not leftward:
        return text
    from bidi.algorithm import get_display  # a device needs python-bidi only for these scripts

    return str(get_display(text, base_dir="R" if leftward >= rightward else "L"))


def describe(answer: Answer) -> str:
    return f"{answer['score']:.3f}  {answer['text']}"
