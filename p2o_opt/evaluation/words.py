"""What an OCR pipeline's final texts lose, without labels.

The float recognizer says how likely each text is, in the box where a pipeline read it. So a missed line and a misread
one both count, and a box that has only moved a little costs nothing on average.
"""

import functools
from collections.abc import Sequence

import numpy as np

from p2o_opt.data.samples import Sample
from p2o_opt.inference.decoders.common import probabilities
from p2o_opt.inference.decoders.text_recognition import alphabet_of, in_written_order
from p2o_opt.inference.ocr import OcrPipeline
from p2o_opt.inference.ocr.lines import is_in_pieces, unpadded
from p2o_opt.inference.ocr.pipeline import Line
from p2o_opt.inference.preprocess import prepare
from p2o_opt.tasks import Loss, SampleLoss
from p2o_opt.tasks.ocr import Ocr
from p2o_opt.tasks.text_recognition import reading_probability


class WordsLost:
    name = "points of words read"

    def __init__(self, reference: OcrPipeline) -> None:
        self._judge = unpadded(reference.recognizer)
        self._alphabet = alphabet_of(self._judge.parameters)
        entries = [*self._judge.labels, " "]
        self._classes = {entry: index for index, entry in reversed(list(enumerate(entries, self._alphabet.before)))}
        self._in_float = functools.cache(lambda sample: self._words_read(reference, sample))
        self._judged = dict[tuple[Sample, str, str], float]()

    def loss(self, subject: OcrPipeline, samples: Sequence[Sample]) -> Loss:
        return Ocr().pool(
            [
                SampleLoss(self._in_float(each) - self._words_read(subject, each), self._in_float(each))
                for each in samples
            ]
        )

    def _words_read(self, pipeline: OcrPipeline, sample: Sample) -> float:
        """How many of the words that it reads in a photo are expected to be right."""
        assert sample.photo
        total = 0.0
        for line in pipeline.lines(sample.photo()):
            key, words = (sample, str(line.box["points"]), line.box["text"]), len(line.box["text"].split())
            if key not in self._judged:
                self._judged[key] = self._probability(line)
            total += words * self._judged[key] ** (1 / words)
        return total

    def _probability(self, line: Line) -> float:
        """A space at either end is no part of a text. A line that is too long for one run is taken at its own score."""
        if is_in_pieces(self._judge, line.pixels):
            return line.box["score"]
        scores, *_ = self._judge.engine.run(prepare(line.pixels, self._judge.steps, self._judge.inputs)[0]).values()
        frames, text = probabilities(scores[0]), in_written_order(line.box["text"]).strip()
        has_space = self._classes[" "] < frames.shape[1] - self._alphabet.after
        total = 0.0
        for padded in (text, f" {text}", f"{text} ", f" {text} ")[: 4 if has_space else 1]:
            reading = tuple(self._classes.get(char, 0) for char in padded)
            total += reading_probability(frames, reading, self._alphabet)
        return float(np.clip(total, 0, 1))
