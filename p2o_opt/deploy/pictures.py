"""The samples on which a quantized model loses the most, drawn for the report."""

import base64
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from p2o_opt.data.samples import Sample
from p2o_opt.inference.decoders import draw
from p2o_opt.runtime.session import Session
from p2o_opt.tasks import Task
from p2o_opt.tasks.task import Outputs, array_geometry
from p2o_opt.workflow.baseline import Baseline

_SHOWN = 4
_LEAST_POINTS = 0.01
_LONGEST_SIDE = 520  # pixels
_CAPTIONED = ("classification", "text_recognition")  # the page writes these answers itself, in any script


@dataclass(frozen=True)
class View:
    summary: str
    jpeg: str  # in base64; empty for a sample that is no photo


@dataclass(frozen=True)
class Comparison:
    name: str
    points: float
    reference: View
    candidate: View


def worst_samples(baseline: Baseline, model: Path) -> list[Comparison]:
    """Of the held-out samples, with both models' answers. There are none if the outputs are no answer."""
    task, samples = baseline.task, baseline.dataset.test
    if not samples or task.name == "embedding":
        return []
    sessions = Session(baseline.model), Session(model)

    def outputs(sample: Sample) -> list[Outputs]:
        feed = sample()
        return [list(session.run(feed).values()) for session in sessions]

    losses = []
    for sample in samples:
        reference, candidate = outputs(sample)
        losses.append(task.loss(reference, candidate, sample()))
    worst: list[Comparison] = []
    for index in np.argsort([-np.sum(loss.lost) for loss in losses], kind="stable"):
        sample, points = samples[index], task.pool([losses[index]]).points
        if points >= _LEAST_POINTS and len(worst) < _SHOWN:
            before, after = (_view(task, each, sample) for each in outputs(sample))
            if before != after:  # a sample near a tie has an expected loss even where the answer holds
                worst.append(Comparison(Path(str(sample)).name, points, before, after))
    return sorted(worst, key=lambda each: -each.points)


def _view(task: Task, outputs: Outputs, sample: Sample) -> View:
    answer = task.decode(outputs, sample.geometry() or array_geometry(sample()))
    if not sample.photo:
        return View(task.summary(answer), "")
    picture = sample.photo()
    if task.name not in _CAPTIONED:
        picture = draw(task.name, answer, picture)
    zoom = min(1, _LONGEST_SIDE / max(picture.shape))
    size = [max(1, round(side * zoom)) for side in picture.shape[1::-1]]
    _, jpeg = cv2.imencode(
        ".jpg", cv2.resize(picture, size, interpolation=cv2.INTER_AREA), [cv2.IMWRITE_JPEG_QUALITY, 80]
    )
    return View(task.summary(answer), base64.b64encode(jpeg.tobytes()).decode())
