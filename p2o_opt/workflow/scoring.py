"""Models scored on their task, against labels or against the first one's answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from p2o_opt.data.images import photo_errors
from p2o_opt.data.labels import Labels
from p2o_opt.data.samples import Feed, Sample
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.inference.decoders import Geometry
from p2o_opt.inference.engines import Engine
from p2o_opt.inference.predictor import Predictor
from p2o_opt.runtime.session import Session
from p2o_opt.tasks import Task
from p2o_opt.tasks.comparison import Score, compared, shortfalls
from p2o_opt.tasks.keypoints import Pose
from p2o_opt.tasks.ocr import Ocr
from p2o_opt.tasks.task import Answer, array_geometry
from p2o_opt.workflow.monitor import Monitor


class WorstSample(Struct, frozen=True):
    name: str
    points: float  # by which it is worse than its label or, for a later model, than the first model's answer
    answer: str
    expected: str


class ModelScores(Struct, frozen=True):
    model: str
    scores: dict[str, Score]  # the task's main one first
    worst: list[WorstSample]

    @property
    def loss(self) -> float:
        """The points of the main score by which it is behind the first model."""
        return -(next(iter(self.scores.values())).difference or 0.0)


class Evaluation(Struct, frozen=True):
    """What `evaluate` tells its caller. The fields are the keys of `--json`."""

    task: str
    against: str  # "labels", or "agreement" with the first model
    samples: int
    models: list[ModelScores]
    warnings: list[str]
    version: int = 1
    over_limit: list[str] = []  # the models that lose more than `max_loss`


@dataclass(frozen=True)
class Entrant:
    """A model or a pipeline, with the samples as it prepares them."""

    name: str
    task: Task
    samples: Sequence[Sample]
    read: Callable[[Sample], Answer]

    def answer(self, index: int) -> Answer:
        try:
            return self.read(self.samples[index])
        except VerificationError as error:
            raise InputError(f"{self.name} does not take {self.samples[index]}: {error}. Check its size.") from error


def model_entrant(name: str, model: ir.Model | Path | Engine, task: Task, samples: Sequence[Sample]) -> Entrant:
    session, task = Session(model) if isinstance(model, ir.Model | Path) else model, task.for_scoring()

    def read(sample: Sample) -> Answer:
        feed, geometry = sample.prepared() if sample.prepared else _array_feed(sample, task)
        return task.decode(list(session.run(feed).values()), geometry)

    return Entrant(name, task, samples, read)


def pipeline_entrant(name: str, pipeline: Predictor, samples: Sequence[Sample]) -> Entrant:
    def read(sample: Sample) -> Answer:
        if not sample.photo:
            raise InputError(f"{sample} is not a photo. A pipeline takes a folder of whole photos.")
        with photo_errors(sample):
            return pipeline(sample.photo())

    return Entrant(name, Pose() if pipeline.task == "pose" else Ocr(), samples, read)


def scored(entrants: Sequence[Entrant], labels: Labels | None, worst: int, monitor: Monitor) -> Evaluation:
    """The labels are by the index of a sample. Each model's `worst` samples are named."""
    task, samples = entrants[0].task, entrants[0].samples
    indices = list(labels.by_sample if labels else range(len(samples)))
    rows: list[list[Any]] = []
    summaries: list[list[str]] = []  # of each model's answer, and last of the truth
    for index in indices:
        monitor.progress("Scoring", len(rows), len(indices))
        answers = [entrant.answer(index) for entrant in entrants]
        truth = labels.by_sample[index]() if labels else task.as_truth(answers[0])
        try:
            rows.append([task.tally(answer, truth) for answer in answers])
        except ValueError as error:
            raise InputError(f"{samples[index]} cannot be scored: {error}.") from error
        summaries.append([*(task.summary(task.as_truth(answer)) for answer in answers), task.summary(truth)])
    tallies = list(zip(*rows, strict=True))

    results = []
    for column, (scores, points) in enumerate(zip(compared(task, tallies), shortfalls(task, tallies), strict=True)):
        named = [
            WorstSample(str(samples[indices[row]]), float(points[row]), summaries[row][column], summaries[row][-1])
            for row in np.argsort(-points, kind="stable")[: max(worst, 0)]
            if points[row] > 1e-6
        ]
        results.append(ModelScores(entrants[column].name, scores, named))
    against, warnings = ("labels", labels.warnings) if labels else ("agreement", [])
    return Evaluation(task.name, against, len(indices), results, warnings)


def _array_feed(sample: Sample, task: Task) -> tuple[Feed, Geometry]:
    feed = sample()
    if task.name != "embedding" and all(array.ndim > 1 and len(array) > 1 for array in feed.values()):
        raise InputError(f"{sample} is a batch, but answers are scored one by one. Give samples with a batch of 1.")
    return feed, array_geometry(feed)
