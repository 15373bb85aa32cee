"""A class for each pixel."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import onnx_ir as ir

from p2o_opt.data.annotations import IGNORED_PIXEL
from p2o_opt.data.samples import Feed
from p2o_opt.inference.decoders.common import probabilities
from p2o_opt.inference.decoders.masks import MaskAnswer, mask_of
from p2o_opt.inference.decoders.segmentation import class_map, with_even_odds
from p2o_opt.tasks.endings import ends_in, is_float, last_operators, shape, takes_image
from p2o_opt.tasks.statistics import SampleLoss, shares, stacked
from p2o_opt.tasks.task import Answer, Outputs, Task

_DOUBT = 0.01  # of a map's side: how far off the outlines of a map without probabilities are taken to be


class Areas(NamedTuple):
    """Pixels of each class."""

    shared: np.ndarray
    answered: np.ndarray
    labelled: np.ndarray


class Segmentation(Task[Areas]):
    name, metric = "segmentation", "IoU"
    layout = "scores [batch, class, height, width] or classes [batch, height, width]"
    has_classes = True

    @staticmethod
    def fits(model: ir.Model) -> bool:
        output = model.graph.outputs[0]
        return len(shape(output)) == 4 or (len(shape(output)) == 3 and not is_float(output))

    @staticmethod
    def recognizes(model: ir.Model, labels: Sequence[str]) -> bool:
        """Scores that are resized after the last layer are logits. A picture would be made at its full size."""
        output = model.graph.outputs[0]
        if not takes_image(model) or ends_in(output, "GridSample"):
            return False
        if not is_float(output):
            return ends_in(output, "ArgMax")
        classes = shape(output)[1]
        if ends_in(output, "Sigmoid"):
            return classes == 1
        if classes in (None, 1) or classes > 256:  # or the channels come last
            return False
        return ends_in(output, "Softmax", "LogSoftmax", "Exp") or last_operators(output)[:1] == ["Resize"]

    @staticmethod
    def classes(model: ir.Model) -> int | None:
        scores = model.graph.outputs[0]
        channels = shape(scores)[1] if is_float(scores) else None
        return 2 if channels == 1 else channels

    def renumbered(self, answer: Answer, numbers: Sequence[int]) -> Answer:
        mask = mask_of(answer)
        table = np.append(numbers, np.arange(len(numbers), int(mask.max()) + 1))
        return MaskAnswer(
            table[mask], [self.labels[numbers.index(n)] if n in numbers else "" for n in range(max(numbers) + 1)]
        )

    def summary(self, answer: Answer) -> str:
        largest = sorted(answer["classes"], key=lambda entry: -entry["share"])[:4]
        return ", ".join(f"{entry['share']:.0%} class {entry['label']}" for entry in largest)

    def tally(self, answer: Answer, truth: Answer) -> Areas:
        got, want = mask_of(answer), mask_of(truth)
        if got.shape != want.shape:
            raise ValueError(f"its mask's height and width are {list(want.shape)}, not {list(got.shape)}")
        counted = want != IGNORED_PIXEL
        got, want = got[counted], want[counted]
        return Areas(*(np.bincount(pixels, minlength=1) for pixels in (want[got == want], got, want)))

    def scores(self, tallies: Sequence[Areas]) -> dict[str, float]:
        """The mean is over the classes that occur in a label or an answer. PaddleSeg counts each other class as 0."""
        table = stacked([areas for tally in tallies for areas in tally])
        shared, answered, labelled = table[0::3], table[1::3], table[2::3]
        return {
            "mIoU": 100 * float(shares(shared, answered + labelled - shared).mean()),
            "pixel accuracy": 100 * float(shared.sum() / max(labelled.sum(), 1)),
        }

    def _loss(self, reference: Outputs, candidate: Outputs, feed: Feed) -> SampleLoss:
        reference, candidate = ([with_even_odds(each[0], self.parameters)] for each in (reference, candidate))
        images = [_lost_pixels(want, got) for want, got in zip(reference[0], candidate[0], strict=True)]
        lost, total = (stacked(part).sum(axis=0) for part in zip(*images, strict=True))
        return SampleLoss(lost, total)

    def _divergence(self, reference: Outputs, candidate: Outputs, feed: Feed) -> float:
        reference, candidate = ([with_even_odds(each[0], self.parameters)] for each in (reference, candidate))
        if reference[0].dtype.kind != "f":
            return float(np.mean(reference[0] != candidate[0])) ** 2
        pairs = zip(map(_class_probabilities, reference[0]), map(_class_probabilities, candidate[0]), strict=True)
        return float(np.mean([np.square(np.sqrt(want) - np.sqrt(got)).sum(axis=0).mean() for want, got in pairs]))


def _lost_pixels(reference: np.ndarray, candidate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each class, the regret of the pixels that join or leave it, and the union of its two masks.

    Of two classes only the second counts: the background is large and easy, and would halve the figure.
    """
    want, got = class_map(reference), class_map(candidate)
    rows, columns = np.nonzero(want != got)
    old, new = want[rows, columns], got[rows, columns]
    classes = max(want.max(), got.max()) + 1
    truth = _class_probabilities(reference) if reference.dtype.kind == "f" else _blurred(want, classes)
    regrets = (truth[old, rows, columns] - truth[new, rows, columns]).clip(0)
    lost = np.bincount(old, regrets, classes) + np.bincount(new, regrets, classes)
    union = np.bincount(want.reshape(-1), minlength=classes) + np.bincount(new, minlength=classes)
    if len(truth) <= 2:
        lost[0] = union[0] = 0
    return lost, union


def _class_probabilities(scores: np.ndarray) -> np.ndarray:
    table = probabilities(scores, axis=0).clip(0, 1)
    return np.concatenate([1 - table, table]) if len(table) == 1 else table


def _blurred(mask: np.ndarray, classes: int) -> np.ndarray:
    """Probabilities for a bare map of classes: how much of each lies around a pixel."""
    sigma = _DOUBT * np.sqrt(mask.size)
    blurred = np.zeros((classes, *mask.shape), np.float32)
    for index in np.unique(mask):
        blurred[index] = cv2.GaussianBlur((mask == index).astype(np.float32), (0, 0), sigma)
    return blurred
