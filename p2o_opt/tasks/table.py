"""A table's rows and cells, which a model writes as HTML, a token at a time."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from rapidfuzz.distance import Levenshtein

from p2o_opt.data.samples import Feed
from p2o_opt.graph.model import census
from p2o_opt.inference.decoders.common import probabilities
from p2o_opt.inference.decoders.table import BOX_LENGTHS, boxes_and_scores, written_length
from p2o_opt.tasks.endings import is_float, shape, takes_image
from p2o_opt.tasks.regret import divergence, regret
from p2o_opt.tasks.statistics import SampleLoss
from p2o_opt.tasks.task import Answer, Outputs, Task

_CERTAIN = 0.9999  # where both models are this sure of a token, no neighbour of the sample changes it
_MISPLACED = 0.02  # of the input's side, which is about half a row


class Structure(NamedTuple):
    edits: int
    tags: int  # of the longer of the answer and the label


class _Steps(NamedTuple):
    """Of both models, up to the first token on which they differ. After that each continues another table."""

    want: np.ndarray
    got: np.ndarray
    shift: np.ndarray  # of each step's box


class Table(Task[Structure]):
    name, metric = "table", "structure accuracy"
    layout = "boxes [batch, step, 8] and scores [batch, step, token]"

    @staticmethod
    def fits(model: ir.Model) -> bool:
        outputs = model.graph.outputs
        if len(outputs) != 2 or not all(is_float(each) and len(shape(each)) == 3 for each in outputs):
            return False
        return any(shape(each)[2] in (*BOX_LENGTHS, None) for each in outputs)

    @staticmethod
    def recognizes(model: ir.Model, labels: Sequence[str]) -> bool:
        has_boxes = any(shape(each)[2] in BOX_LENGTHS for each in model.graph.outputs)
        return takes_image(model) and ("<tr>" in labels or (has_boxes and "Loop" in census(model)))

    @staticmethod
    def classes(model: ir.Model) -> int | None:
        return next((shape(each)[2] for each in model.graph.outputs if shape(each)[2] not in BOX_LENGTHS), None)

    def summary(self, answer: Answer) -> str:
        tags = _tags(answer["html"])
        return f"{tags.count('tr')} rows, {len(tags) - tags.count('tr')} cells"

    def tally(self, answer: Answer, truth: Answer) -> Structure:
        got, want = _tags(answer["html"]), _tags(truth["html"])
        return Structure(Levenshtein.distance(got, want), max(len(got), len(want), 1))

    def scores(self, tallies: Sequence[Structure]) -> dict[str, float]:
        return {
            "structure accuracy": 100 * float(np.mean([not each.edits for each in tallies])),
            "structure similarity": 100 - float(np.mean([self.shortfall(each) for each in tallies])),
        }

    def shortfall(self, tally: Structure) -> float:
        return 100 * tally.edits / tally.tags

    def _loss(self, reference: Outputs, candidate: Outputs, feed: Feed) -> SampleLoss:
        """Each token is a choice, which matters if the others are right. A table whose boxes move is lost too."""
        lost = 0.0
        for want, got, shift in _shared_steps(reference, candidate):
            best = want.max(axis=1)
            doubtful = np.flatnonzero(np.minimum(best, got[np.arange(len(got)), want.argmax(axis=1)]) < _CERTAIN)
            regrets = sum(regret(want[step], got[step]) * np.delete(best, step).prod() for step in doubtful)
            lost += min(regrets + np.mean(shift > _MISPLACED), 1)
        return SampleLoss(lost, len(reference[0]))

    def _divergence(self, reference: Outputs, candidate: Outputs, feed: Feed) -> float:
        tables = _shared_steps(reference, candidate)
        return float(np.mean([divergence(want, got).sum() + np.square(shift).sum() for want, got, shift in tables]))


def _shared_steps(reference: Outputs, candidate: Outputs) -> Iterator[_Steps]:
    for boxes, scores, new_boxes, new_scores in zip(
        *boxes_and_scores(reference), *boxes_and_scores(candidate), strict=True
    ):
        want, got = probabilities(scores).clip(0, 1), probabilities(new_scores).clip(0, 1)
        count = min(written_length(want.argmax(axis=1), want.shape[1]) + 1, len(want), len(got))
        differing = np.flatnonzero(want[:count].argmax(axis=1) != got[:count].argmax(axis=1))
        count = differing[0] + 1 if len(differing) else count
        yield _Steps(want[:count], got[:count], np.abs(boxes[:count] - new_boxes[:count]).mean(axis=1))


def _tags(html: str) -> list[str]:
    """Each row and each cell, with its spans. A header's are like any other, and their text does not count."""
    tags = []
    for name, attributes in re.findall(r"<(tr|td|th)\b([^<>]*)>", html.lower()):
        spans = re.findall(r"(col|row)span\s*=\s*[\"']?(\d+)", attributes)
        tags.append("tr" if name == "tr" else f"td{sorted(span for span in spans if span[1] != '1')}")
    return tags
