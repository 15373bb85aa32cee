"""What an OCR pipeline's final texts lose, without labels.

The float recognizer says how likely each word is, in the box where a pipeline read it. So a missed line and a misread
one both count, and a box that has only moved a little costs nothing on average.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from p2o_opt.data.samples import Sample
from p2o_opt.inference.decoders.common import probabilities
from p2o_opt.inference.decoders.text_recognition import BLANK, CTC, alphabet_of, in_written_order
from p2o_opt.inference.ocr import OcrPipeline
from p2o_opt.inference.ocr.lines import is_in_pieces, unpadded
from p2o_opt.inference.ocr.pipeline import Line
from p2o_opt.inference.preprocess import prepare
from p2o_opt.tasks import Loss, SampleLoss
from p2o_opt.tasks.ocr import Ocr
from p2o_opt.tasks.text_recognition import reading_probability

_WORD = 5  # characters that count as one word, since spaces are doubtful and Chinese has none
_ENOUGH_WORDS, _MOST_VIEWS = 600, 3
_SHIFT = 5  # pixels from one view to the next; no multiple of a detector's stride


class WordsLost:
    """As for the score `words read`, spaces usually do not count. The recognizer's own gate counts them."""

    name = "points of words read"

    def __init__(self, reference: OcrPipeline, counts_spaces: bool = False) -> None:
        self._ignored = "" if counts_spaces else " "
        self._judge = unpadded(reference.recognizer)
        self._alphabet = alphabet_of(self._judge.parameters)
        entries = [*self._judge.labels, " "]
        self._classes = {entry: index for index, entry in reversed(list(enumerate(entries, self._alphabet.before)))}
        self._in_float = functools.cache(lambda sample: self._words(reference, sample))
        self._judged = dict[tuple[Sample, str, str], float]()

    def loss(self, subject: OcrPipeline, samples: Sequence[Sample]) -> Loss:
        pairs = [(self._in_float(each), self._words(subject, each)[0]) for each in samples]
        return Ocr().pool([SampleLoss(right - kept, read) for (right, read), kept in pairs])

    def with_more_views(self, photos: Sequence[Sample]) -> list[Sample]:
        """Faint words come and go with any small change, so photos with few words are also read a little shifted."""
        words = sum(self._in_float(each)[1] for each in photos)
        views = min(math.ceil(_ENOUGH_WORDS / max(words, 1)), _MOST_VIEWS)
        return [*photos, *(_shifted(each, _SHIFT * view) for view in range(1, views) for each in photos)]

    def _words(self, pipeline: OcrPipeline, sample: Sample) -> tuple[float, float]:
        """Of the words that it reads in a photo, how many are expected to be right; and how many there are."""
        assert sample.photo
        right = read = 0.0
        for line in pipeline.lines(sample.photo()):
            key = sample, str(line.box["points"]), line.box["text"]
            if key not in self._judged:
                self._judged[key] = self._share_right(line)
            words = max(len(line.box["text"].replace(" ", "")) / _WORD, 1)
            right, read = right + words * self._judged[key], read + words
        return right, read

    def _share_right(self, line: Line) -> float:
        """A line that is too long for one run is taken at its own score."""
        if is_in_pieces(self._judge, line.pixels):
            return line.box["score"]
        scores, *_ = self._judge.engine.run(prepare(line.pixels, self._judge.steps, self._judge.inputs)[0]).values()
        frames, text = probabilities(scores[0]), in_written_order(line.box["text"])
        if self._alphabet != CTC:
            return reading_probability(frames, tuple(self._classes.get(char, 0) for char in text), self._alphabet)
        used, reading = np.unique(
            [BLANK, *(self._classes.get(char, BLANK) for char in text if char != self._ignored)], return_inverse=True
        )
        own, space = frames[:, used].astype(np.float64), self._classes[" "]
        if self._ignored:
            own[:, BLANK] += frames[:, space : space + 1].sum(axis=1)
        words = np.array_split(reading[1:], max(round((len(reading) - 1) / _WORD), 1))
        cuts = _first_frames(own, reading[1:])[np.cumsum([len(word) for word in words[:-1]], dtype=int)]
        likelihoods = [
            reading_probability(part, tuple(word)) for part, word in zip(np.split(own, cuts), words, strict=True)
        ]
        return float(np.clip(likelihoods, 0, 1).mean())


def _shifted(sample: Sample, pixels: int) -> Sample:
    def photo() -> np.ndarray:
        assert sample.photo
        return np.pad(sample.photo(), [(pixels, 0), (pixels, 0), (0, 0)], "edge")

    return replace(sample, photo=photo)


def _first_frames(frames: np.ndarray, reading: np.ndarray) -> np.ndarray:
    """Where each character starts on the likeliest of CTC's paths that give the reading."""
    states = np.full(2 * len(reading) + 1, BLANK)
    states[1::2] = reading
    best, steps = np.append(0.0, np.full(len(states) - 1, -np.inf)), []
    for emitted in np.log(frames[:, states].clip(1e-30)):
        arriving = np.full((3, len(states)), -np.inf)  # from the same state, the one before, or over a blank
        arriving[0], arriving[1, 1:] = best, best[:-1]
        arriving[2, 2:] = np.where(states[2:] != states[:-2], best[:-2], -np.inf)
        steps.append(arriving.argmax(axis=0))
        best = arriving.max(axis=0) + emitted
    path = [len(states) - 2 + best[-2:].argmax()]
    for step in steps[:0:-1]:
        path.append(path[-1] - step[path[-1]])
    return np.searchsorted(path[::-1], np.arange(1, len(states), 2))
