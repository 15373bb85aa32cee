"""A line of text, read by CTC or by attention."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from rapidfuzz.distance import Levenshtein

from p2o_opt.data.samples import Feed
from p2o_opt.inference.decoders.common import probabilities
from p2o_opt.inference.decoders.text_recognition import BLANK, CTC, Alphabet, alphabet_of, in_written_order
from p2o_opt.tasks.endings import ends_in, is_float, shape, takes_image
from p2o_opt.tasks.regret import divergence, regret
from p2o_opt.tasks.statistics import SampleLoss
from p2o_opt.tasks.task import Answer, Outputs, Task

_UNLIKELY = 1e-3  # a character that no frame gives more is in no likely reading
_COMPARED = 3  # of the reference's likeliest texts, in a divergence; all others count as one
_RIVALS = 4  # readings besides its best, for each model


def plain(text: str) -> str:
    """Word accuracy goes by letters and digits in any case, and by marks, such as the vowels of Hindi and Thai."""
    return "".join(char for char in text.lower() if unicodedata.category(char)[0] in "LMN")


class Reading(NamedTuple):
    same_word: bool
    same_text: bool
    edits: int
    characters: int  # of the label


class TextRecognition(Task[Reading]):
    name, metric, layout = "text_recognition", "exact match", "scores [batch, frame, class]"

    @staticmethod
    def fits(model: ir.Model) -> bool:
        return is_float(model.graph.outputs[0]) and len(shape(model.graph.outputs[0])) == 3

    @staticmethod
    def recognizes(model: ir.Model, labels: Sequence[str]) -> bool:
        scores = model.graph.outputs[0]
        has_dictionary = bool(labels) and shape(scores)[2] in (len(labels) + 1, len(labels) + 2)
        return takes_image(model) and (has_dictionary or ends_in(scores, "Softmax", "LogSoftmax"))

    @staticmethod
    def classes(model: ir.Model) -> int | None:
        return shape(model.graph.outputs[0])[2]

    def summary(self, answer: Answer) -> str:
        return answer["text"]

    def tally(self, answer: Answer, truth: Answer) -> Reading:
        """A label of right-to-left text may be in the written order or, as for training, in the picture's."""
        got, label = (unicodedata.normalize("NFC", each["text"]).strip() for each in (answer, truth))
        want = min(label, in_written_order(label), key=lambda text: Levenshtein.distance(got, text))
        return Reading(plain(got) == plain(want), got == want, Levenshtein.distance(got, want), len(want))

    def scores(self, tallies: Sequence[Reading]) -> dict[str, float]:
        words, texts, edits, characters = map(sum, zip(*tallies, strict=True))
        return {
            "word accuracy": 100 * words / len(tallies),
            "exact match": 100 * texts / len(tallies),
            "character error rate": 100 * edits / max(characters, 1),
        }

    def shortfall(self, tally: Reading) -> float:
        """A wrong word is half of it, and its wrong characters the other half."""
        wrong_word = 0 if tally.same_word else 50
        return wrong_word + 50 * min(tally.edits / max(tally.characters, 1), 1)

    def _loss(self, reference: Outputs, candidate: Outputs, feed: Feed) -> SampleLoss:
        """Each line is a choice among the readings that either model finds likely."""
        return SampleLoss(sum(regret(*line) for line in self._choices(reference, candidate)), len(reference[0]))

    def _divergence(self, reference: Outputs, candidate: Outputs, feed: Feed) -> float:
        """Of the texts and not of the frames, since a character may move to the next frame at no cost."""
        likeliest = (line[:, np.argsort(line[0])[-_COMPARED:]] for line in self._choices(reference, candidate))
        return float(np.mean([divergence(*np.column_stack([line, 1 - line.sum(1)])) for line in likeliest]))

    def _choices(self, reference: Outputs, candidate: Outputs) -> Iterator[np.ndarray]:
        for line in zip(probabilities(reference[0]), probabilities(candidate[0]), strict=True):
            yield text_probabilities(np.stack(line), self.labels, alphabet_of(self.parameters))


def text_probabilities(lines: np.ndarray, dictionary: Sequence[str], alphabet: Alphabet = CTC) -> np.ndarray:
    """From one line's probabilities [model, frame, class] to those of the likely texts, as [model, text].

    Case, punctuation and inner spaces all tell one text from another.
    """
    every = np.arange(lines.shape[2])
    is_special = (every < alphabet.before) | (every >= len(every) - alphabet.after)
    classes = every[is_special | (lines.max(axis=(0, 1)) > _UNLIKELY)]
    lines, texts = lines[..., classes].clip(0, 1).astype(np.float64), dict[str, np.ndarray]()
    for reading in sorted(set().union(*(_likely_readings(frames, alphabet) for frames in lines))):
        text = "".join(alphabet.character(classes[index], dictionary) for index in reading).strip()
        likelihoods = [reading_probability(frames, reading, alphabet) for frames in lines]
        texts[text] = texts.get(text, 0) + np.array(likelihoods)
    return np.stack(list(texts.values()), axis=1)


def _likely_readings(frames: np.ndarray, alphabet: Alphabet) -> set[tuple[int, ...]]:
    """The best path's reading, and those of the best paths that leave it at one frame."""
    best = frames.argmax(axis=1)
    odds = frames / np.maximum(frames.max(axis=1, keepdims=True), 1e-30)
    readings = {tuple(best[alphabet.written(best, frames.shape[1])].tolist())}
    for place in np.argsort(-odds, axis=None, kind="stable"):
        if len(readings) > _RIVALS or odds.flat[place] < _UNLIKELY:
            break
        frame, rival = divmod(place, odds.shape[1])
        path = best.copy()
        path[frame] = rival
        readings.add(tuple(path[alphabet.written(path, frames.shape[1])].tolist()))
    return readings


def reading_probability(frames: np.ndarray, reading: tuple[int, ...], alphabet: Alphabet = CTC) -> float:
    """The sum over all paths that give the reading, by CTC's forward algorithm. Attention has only one path."""
    if alphabet.end is not None:
        path = [*reading, alphabet.end][: len(frames)]
        return float(frames[np.arange(len(path)), path].prod())
    states = np.full(2 * len(reading) + 1, BLANK)
    states[1::2] = reading
    may_skip = states[2:] != states[:-2]
    reached = np.zeros(len(states))
    reached[0] = 1
    for emitted in frames[:, states]:
        arriving = reached.copy()
        arriving[1:] += reached[:-1]
        arriving[2:] += reached[:-2] * may_skip
        reached = arriving * emitted
    return float(reached[-2:].sum())
