"""`evaluate`: models scored on their task, against labels or against the first one's answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct

from p2o_opt import pipeline
from p2o_opt.data.labels import Labels, read_labels
from p2o_opt.data.samples import Feed, Sample
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.files import StrPath, os_errors
from p2o_opt.inference.decoders import Geometry
from p2o_opt.runtime.session import Session
from p2o_opt.stages.baseline import Baseline
from p2o_opt.stages.options import ModelOptions, takes
from p2o_opt.tasks import Task, detect_task
from p2o_opt.tasks.comparison import Score, compared, shortfalls
from p2o_opt.tasks.task import Answer, array_geometry


class WorstSample(Struct, frozen=True):
    name: str
    points: float  # by which it is worse than its label or, for a later model, than the first model's answer
    answer: str
    expected: str


class ModelScores(Struct, frozen=True):
    model: str
    scores: dict[str, Score]  # the task's main one first
    worst: list[WorstSample]


class Evaluation(Struct, frozen=True):
    task: str
    against: str  # "labels", or "agreement" with the first model
    samples: int
    models: list[ModelScores]
    warnings: list[str]
    version: int = 1


@dataclass
class _Entrant:
    """A model, ready to answer."""

    baseline: Baseline
    task: Task
    session: Session

    def answer(self, index: int) -> Answer:
        sample = self.baseline.dataset.data[index]
        feed, geometry = sample.photo() if sample.photo else _array_feed(sample, self.task)
        try:
            return self.task.decode(list(self.session.run(feed).values()), geometry)
        except VerificationError as error:
            raise InputError(f"{self.baseline.source} does not take {sample}: {error}. Check its size.") from error


@takes(ModelOptions)
def evaluate(
    models: StrPath | Sequence[StrPath],
    *,
    data: StrPath,
    labels: StrPath | None = None,
    worst: int = 5,
    progress: Callable[[str, int, int], None] | None = None,
    **options: Any,
) -> Evaluation:
    """Score each model on `data`, and each later one against the first. Each prepares photos in its own way."""
    paths = list(models) if isinstance(models, Sequence) and not isinstance(models, str) else [models]
    if len(paths) < (1 if labels else 2):
        raise InputError("There is nothing to score against. Give a model and --labels, or two models.")
    with os_errors():
        entrants = _entrants([pipeline.load(path, ModelOptions(**options), data=data) for path in paths])
        task, samples = entrants[0].task, entrants[0].baseline.dataset.data
        given = _labels(Path(labels), entrants[0]) if labels else None
        indices = list(given.by_sample if given else range(len(samples)))

        def answers_and_truth(index: int) -> tuple[list[Answer], Answer]:
            answers = [entrant.answer(index) for entrant in entrants]
            return answers, given.by_sample[index]() if given else task.as_truth(answers[0])

        rows: list[list[Any]] = []
        for index in indices:
            if progress:
                progress("Evaluating", len(rows), len(indices))
            rows.append(_tallies(task, *answers_and_truth(index), samples[index]))
        tallies = list(zip(*rows, strict=True))

        results = []
        for column, (scores, points) in enumerate(zip(compared(task, tallies), shortfalls(task, tallies), strict=True)):
            listed = []
            for row in np.argsort(-points, kind="stable")[: min(max(worst, 0), np.count_nonzero(points > 1e-6))]:
                answers, truth = answers_and_truth(indices[row])
                got, want = task.summary(task.as_truth(answers[column])), task.summary(truth)
                listed.append(WorstSample(str(samples[indices[row]]), float(points[row]), got, want))
            results.append(ModelScores(str(paths[column]), scores, listed))
    notes = [note for entrant in entrants for note in entrant.baseline.notes] + (given.warnings if given else [])
    return Evaluation(task.name, "labels" if given else "agreement", len(indices), results, list(dict.fromkeys(notes)))


def _entrants(baselines: Sequence[Baseline]) -> list[_Entrant]:
    """A model that does not tell its task, its dictionary or its thresholds takes those of one that does."""
    tasks = [baseline.task for baseline in baselines]
    common = next((task for task in tasks if task.known), tasks[0])
    names = next((task.labels for task in tasks if task.labels), ())
    settings = next((task.parameters for task in tasks if task.known and task.parameters), {})
    entrants = []
    for baseline, own in zip(baselines, tasks, strict=True):
        if own.known and own.name != common.name:
            raise InputError(
                f"{baseline.source} does {own.name}, but an earlier model does {common.name}. If both do one task, "
                "name it with --task."
            )
        if len(baseline.dataset.data) != len(baselines[0].dataset.data):
            raise InputError(
                "The models take the samples in different batches. Give both one size, or a file a sample."
            )
        task = own if own.name == common.name else detect_task(baseline.model, baseline.config, common.name)
        task = replace(task, labels=task.labels or names, parameters={**settings, **task.parameters})
        entrants.append(_Entrant(baseline, task.for_scoring(), Session(baseline.model)))
    return entrants


def _labels(path: Path, entrant: _Entrant) -> Labels:
    task, baseline = entrant.task, entrant.baseline
    if task.name == "text_recognition" and not task.labels:
        raise InputError(f"{baseline.source} has no dictionary to spell its answers with. Give --dictionary.")
    return read_labels(path, baseline.dataset.data, task.name, task.labels, task.classes(baseline.model))


def _array_feed(sample: Sample, task: Task) -> tuple[Feed, Geometry]:
    feed = sample()
    if task.name != "embedding" and all(array.ndim > 1 and len(array) > 1 for array in feed.values()):
        raise InputError(f"{sample} is a batch, but answers are scored one by one. Give samples with a batch of 1.")
    return feed, array_geometry(feed)


def _tallies(task: Task, answers: Sequence[Answer], truth: Answer, sample: Sample) -> list[Any]:
    try:
        return [task.tally(answer, truth) for answer in answers]
    except ValueError as error:
        raise InputError(f"{sample} cannot be scored: {error}.") from error
