"""What an OCR pipeline's final texts lose, without labels.

The float recognizer says how likely each text is, in the box where a pipeline read it. So a missed line and a misread
one both count, and a box that has only moved a little costs nothing on average.
"""

from collections.abc import Sequence

import numpy as np

from p2o_opt.data.samples import Sample
from p2o_opt.inference.decoders.common import probabilities
from p2o_opt.inference.decoders.text_recognition import in_written_order
from p2o_opt.inference.ocr import OcrPipeline, crop_box
from p2o_opt.inference.predictor import Predictor
from p2o_opt.inference.preprocess import prepare
from p2o_opt.tasks import Loss, SampleLoss
from p2o_opt.tasks.ocr import Ocr
from p2o_opt.tasks.text_recognition import reading_probability


class WordsLost:
    name = "points of words read"

    def __init__(self, reference: OcrPipeline) -> None:
        self.reference, self._in_float = reference, dict[Sample, float]()
        self._classes = {char: index for index, char in enumerate([*reference.recognizer.labels, " "], 1)}

    def loss(self, subject: Predictor, samples: Sequence[Sample]) -> Loss:
        for sample in set(samples) - self._in_float.keys():
            self._in_float[sample] = self._words_read(self.reference, sample)
        wanted = [self._in_float[sample] for sample in samples]
        return Ocr().pool(
            [SampleLoss(n - self._words_read(subject, s), n) for n, s in zip(wanted, samples, strict=True)]
        )

    def _words_read(self, pipeline: Predictor, sample: Sample) -> float:
        """How many of the words that it reads in a photo are expected to be right."""
        assert sample.photo
        photo, recognizer, total = sample.photo(), self.reference.recognizer, 0.0
        for box in pipeline(photo)["boxes"]:
            line = self.reference.upright(crop_box(photo, box["points"]))
            scores, *_ = recognizer.engine.run(prepare(line, recognizer.steps, recognizer.inputs)[0]).values()
            reading = tuple(self._classes.get(char, 0) for char in in_written_order(box["text"]))
            words = len(box["text"].split())
            total += words * reading_probability(probabilities(scores[0]).astype(np.float64), reading) ** (1 / words)
        return total
