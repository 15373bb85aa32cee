"""A line of text, read at the width that it needs, and in pieces if that is more than the recognizer takes."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import cv2
import numpy as np

from ..decoders.text_recognition import CTC, alphabet_of, as_answer, characters
from ..preprocess import fixed_size, image_port, prepare, steps_at_size
from ..steps import Pad, ScaleLine

if TYPE_CHECKING:
    from ..decoders.common import Answer
    from ..decoders.text_recognition import Character
    from ..predictor import ModelPredictor

_FRAME = 8  # pixels of the input's width
_LEAST_WIDTH = 1  # in heights, as are the next two
_UNSQUEEZED = 2  # a line is squeezed to no less
_CONTEXT = 1  # a character nearer to the edge of a piece may be cut
_TOLERATED = 0.8  # a line is squeezed to this, and not cut into pieces


def unpadded(recognizer: ModelPredictor) -> ModelPredictor:
    """One that takes lines wider than its usual size takes narrower ones too."""
    step = _line_step(recognizer)
    if step is None or step.max_width <= step.size[1]:
        return recognizer
    least = Pad((step.size[0], _LEAST_WIDTH * step.size[0]), (1, _FRAME))
    return replace(recognizer, steps=[least if each == Pad(step.size) else each for each in recognizer.steps])


def read_line(recognizer: ModelPredictor, line: np.ndarray, squeeze: float = 1.0) -> Answer:
    step = _line_step(recognizer)
    if step is None:
        return recognizer.at_once(line)
    height, width = step.size[0], step.size[0] * line.shape[1] / line.shape[0]
    if squeeze < 1 and step.max_width > step.size[1] and width > _UNSQUEEZED * height:
        width = max(width * squeeze, _UNSQUEEZED * height)
    elif not is_in_pieces(recognizer, line):
        return recognizer.at_once(line)
    return as_answer(_in_pieces(recognizer, cv2.resize(line, (round(width), height)), step.max_width))


def is_in_pieces(recognizer: ModelPredictor, line: np.ndarray) -> bool:
    step = _line_step(recognizer)
    return step is not None and step.size[0] * line.shape[1] / line.shape[0] * _TOLERATED > step.max_width


def _line_step(recognizer: ModelPredictor) -> ScaleLine | None:
    """Only CTC says where each character is, and reads a line of any length."""
    image = image_port(recognizer.inputs)
    if image is None or alphabet_of(recognizer.parameters) != CTC:
        return None
    steps = steps_at_size(recognizer.steps, fixed_size(image))
    return next((step for step in steps if isinstance(step, ScaleLine)), None)


def _in_pieces(recognizer: ModelPredictor, line: np.ndarray, longest: int) -> list[Character]:
    """The pieces overlap. One hands over to the next in the widest gap between the characters near its end."""
    context = min(_CONTEXT * len(line), longest // 8)
    read: list[Character] = []
    start, cut = 0, 0.0
    while True:
        feed, geometry = prepare(line[:, start : start + longest], recognizer.steps, recognizer.inputs)
        scores, *_ = recognizer.engine.run(feed).values()
        found = characters(scores[0], CTC, recognizer.labels)
        found = [each._replace(place=start + each.place * geometry.input[1]) for each in found]
        found = [each for each in found if each.place >= cut]
        if start + longest >= line.shape[1]:
            return read + found
        first, last = start + longest - 3 * context, start + longest - context
        places = np.array([first, *(each.place for each in found if first < each.place < last), last])
        widest = int(np.diff(places).argmax())
        cut = float(places[widest : widest + 2].mean())
        read += [each for each in found if each.place < cut]
        start = (int(cut) - 2 * context) // _FRAME * _FRAME  # so that both pieces have their frames at the same places
