"""What every task can do."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Feed
from p2o_opt.errors import InputError
from p2o_opt.inference import decoders
from p2o_opt.tasks.statistics import UNKNOWN_MARGIN, Loss, SampleLoss, margin, shares, stacked

Outputs = Sequence[np.ndarray]  # in the model's order
Answer = dict[str, Any]  # as the task's decoder gives it
Tally = TypeVar("Tally")


@dataclass(frozen=True)
class Task(ABC, Generic[Tally]):
    name: ClassVar[str]
    metric: ClassVar[str]  # the score whose points `loss` counts
    layout: ClassVar[str]  # the outputs that it reads, for messages
    power: ClassVar[int] = 1  # the losses of separate layers add up once they are raised to this
    has_classes: ClassVar[bool] = False  # which `labels` name
    groups: ClassVar[int] = 100  # how many times the scores are taken again to find their margins

    parameters: Mapping[str, Any] = field(default_factory=dict)
    labels: Sequence[str] = ()  # the names of the classes, or a recognizer's dictionary
    known: bool = True  # False for the fallback, when nothing says what the outputs mean

    @staticmethod
    @abstractmethod
    def fits(model: ir.Model) -> bool:
        """Whether the outputs have shapes that this task can read."""

    @staticmethod
    @abstractmethod
    def recognizes(model: ir.Model, labels: Sequence[str]) -> bool:
        """Whether a model that fits also ends as this task's models do."""

    @staticmethod
    def classes(model: ir.Model) -> int | None:
        """How many classes a label may choose from, if the outputs tell."""
        return None

    def decode(self, outputs: Outputs, geometry: decoders.Geometry) -> Answer:
        try:
            return decoders.decode(self.name, outputs, geometry, self.parameters, self.labels)
        except ValueError as error:
            raise InputError(f"The outputs cannot be read as {self.name}: {error}. Give another --task.") from error

    def renumbered(self, answer: Answer, numbers: Sequence[int]) -> Answer:
        """The answer with each class under another model's number for it."""

        def entry(old: Answer) -> Answer:
            return {**old, "id": numbers[old["id"]] if old["id"] < len(numbers) else old["id"]}

        return {key: list(map(entry, entries)) for key, entries in answer.items()}

    def loss(self, reference: Outputs, candidate: Outputs, feed: Feed) -> SampleLoss:
        """What the candidate is expected to lose on one sample, going by the reference's probabilities."""
        if _is_broken(reference, candidate):
            total = self._loss(reference, reference, feed).total
            return SampleLoss(total, total)
        return self._loss(reference, candidate, feed)

    def divergence(self, reference: Outputs, candidate: Outputs, feed: Feed) -> float:
        """A smooth distance between what the task reads of both, by which a few samples rank candidates.

        It has no unit. It grows as the square of a small error, so that those of several layers add up.
        """
        return np.inf if _is_broken(reference, candidate) else float(self._divergence(reference, candidate, feed))

    def pool(self, samples: Sequence[SampleLoss]) -> Loss:
        lost, total = stacked([each.lost for each in samples]), stacked([each.total for each in samples])
        if not total.any():
            return Loss(0.0, UNKNOWN_MARGIN)  # no sample has an object, a text or a mask

        def points(indices: np.ndarray) -> float:
            return 100 * self._overall(shares(lost[indices], total[indices]))

        return Loss(points(np.arange(len(samples))), float(margin(points, len(samples))))

    def for_scoring(self) -> Self:
        """The task with the parameters under which its answers are scored."""
        return self

    def as_truth(self, answer: Answer) -> Answer:
        """An answer of `for_scoring()`, as the label that other models should agree with."""
        return answer

    @abstractmethod
    def tally(self, answer: Answer, truth: Answer) -> Tally:
        """What one sample adds to the scores. A label has the form of an answer, without scores."""

    @abstractmethod
    def scores(self, tallies: Sequence[Tally]) -> dict[str, float]:
        """Each out of 100. The first is the task's main one."""

    @abstractmethod
    def summary(self, answer: Answer) -> str:
        """An answer or a label in a few words."""

    def shortfall(self, tally: Tally) -> float:
        """How bad one sample's answer is, in points."""
        return 100 - next(iter(self.scores([tally]).values()))

    def _overall(self, lost_shares: np.ndarray) -> float:
        """One share from those of the classes."""
        return float(lost_shares.mean())

    @abstractmethod
    def _loss(self, reference: Outputs, candidate: Outputs, feed: Feed) -> SampleLoss: ...

    @abstractmethod
    def _divergence(self, reference: Outputs, candidate: Outputs, feed: Feed) -> float: ...


def _is_broken(reference: Outputs, candidate: Outputs) -> bool:
    """Whether an output has NaN or infinity where the reference's has none."""
    pairs = zip(reference, candidate, strict=False)
    return any(np.isfinite(want).all() and not np.isfinite(got).all() for want, got in pairs)


def array_geometry(feed: Feed) -> decoders.Geometry:
    """An array that is prepared already stands for its own photo."""
    image = next((array for array in feed.values() if array.ndim == 4), None)
    if image is None:  # tokens, of which a mask may tell the padding
        mask = next((array for name, array in feed.items() if "mask" in name and array.ndim == 2), None)
        count = sys.maxsize if mask is None else int(np.count_nonzero(mask[0])) or 1
        return decoders.Geometry((1, count), (1, count))
    height, width = image.shape[1:3] if image.shape[3] <= 3 < image.shape[1] else image.shape[2:]
    return decoders.Geometry((height, width), (height, width), rescaled="scale_factor" in feed)
