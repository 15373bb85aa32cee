"""Find the lines of text, read each the right way up, and put them in the order of their page."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import cv2

from ..decoders.text_detection import in_reading_order
from ..threads import spread
from .crops import crop_box, is_vertical
from .lines import read_line, unpadded

if TYPE_CHECKING:
    import numpy as np

    from ..decoders.common import Answer
    from ..predictor import ModelPredictor, Predictor

_UPSIDE_DOWN = 1  # the direction classifier's class
_VOTERS, _MAJORITY = 5, 3  # of a page's longest lines
_SURE = 0.9  # a reading with this score is the right way up
_LEAST_SQUEEZE = 0.5
_ROTATIONS = {1: cv2.ROTATE_90_COUNTERCLOCKWISE, 2: cv2.ROTATE_180, 3: cv2.ROTATE_90_CLOCKWISE}


class Line(NamedTuple):
    box: Answer  # with its reading
    pixels: np.ndarray  # as they were read
    turns: int  # how many quarter turns against the clock that took


@dataclass(frozen=True)
class OcrPipeline:
    detector: Predictor
    classifier: Predictor | None
    recognizer: ModelPredictor
    cls_thresh: float = 0.9  # how sure the classifier must be, that a line is upside down
    drop_score: float = 0.5  # a reading that is less sure is left out
    squeeze: float = 1.0  # a line is read at this share of its width
    threads: int = 1  # that read lines

    task = "ocr"

    def __post_init__(self) -> None:
        if not _LEAST_SQUEEZE <= self.squeeze <= 1:
            raise ValueError(f"squeeze is from {_LEAST_SQUEEZE} to 1, not {self.squeeze}")

    def __call__(self, photo: np.ndarray) -> Answer:
        """The detector's answer, where each box has its `text`, and the recognizer's `score`."""
        lines = self.lines(photo)
        counts = Counter(line.turns for line in lines)
        return {"boxes": in_reading_order([line.box for line in lines], max(range(4), key=counts.__getitem__))}

    def lines(self, photo: np.ndarray) -> list[Line]:
        """The classifier sees the longest lines, which say how the page lies, and then those that read badly so.

        It only proposes: where it doubts a line's direction, the line is read both ways, and the surer reading stays.
        """
        boxes, recognizer = self.detector(photo)["boxes"], unpadded(self.recognizer)
        crops = [crop_box(photo, box["points"]) for box in boxes]
        longest_first = sorted(range(len(crops)), key=lambda index: crops[index].shape[0] / crops[index].shape[1])
        votes = {index: self.looks_turned(crops[index]) for index in longest_first[:_VOTERS]}
        page = 2 if sum(votes.values()) >= _MAJORITY else 0

        def read(index: int, turns: int) -> Line:
            pixels = cv2.rotate(crops[index], _ROTATIONS[turns % 4]) if turns % 4 else crops[index]
            reading = read_line(recognizer, pixels, self.squeeze)
            return Line({**boxes[index], **reading}, pixels, (turns + is_vertical(boxes[index]["points"])) % 4)

        def best(index: int) -> Line:
            first = read(index, page)
            readings, is_sure = [first], first.box["score"] >= _SURE
            if index in votes:
                is_doubted = votes[index] != bool(page) or (votes[index] and not is_sure)
            else:
                is_doubted = not is_sure and self.looks_turned(first.pixels)
            if is_doubted:
                readings.append(read(index, page + 2))
            if first.turns % 2 and not (is_sure and len(first.box["text"]) > 1):  # a lone digit is tall too
                readings.append(read(index, page - 1))
            return max(readings, key=lambda line: line.box["score"])

        lines = spread(best, longest_first, self.threads)
        return [line for line in lines if line.box["text"].strip() and line.box["score"] >= self.drop_score]

    def looks_turned(self, line: np.ndarray) -> bool:
        if self.classifier is None:
            return False
        direction = self.classifier(line)["classes"][0]
        return direction["id"] == _UPSIDE_DOWN and direction["score"] > self.cls_thresh
