"""A model's accuracy gate: which measure holds it, to what limit, and whether its samples can tell at all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from p2o_opt.data import perturb
from p2o_opt.data.dataset import USUALLY_HELD_OUT
from p2o_opt.data.samples import Sample, subsample
from p2o_opt.errors import InputError
from p2o_opt.evaluation.accuracy import AccuracyGate
from p2o_opt.evaluation.measures import Answers, Measure, Metric, MetricError, Subject, TaskLoss, TensorError
from p2o_opt.graph.plugins import plugins
from p2o_opt.inference.preprocess import image_port
from p2o_opt.profiles.accuracy import DEFAULT_MAX_LOSS, Accuracy
from p2o_opt.quant.qat import rounds_activations
from p2o_opt.workflow.baseline import Baseline

_LOOKED_AT = 32  # samples, for one with an answer
_ESTIMATED_ELEMENTS = 30_000_000  # in all the inputs of an estimate
_ESTIMATED_SAMPLES = 16, 256  # the bounds on their number
_PERTURBED_EACH = 3  # at most, for each sample
_POOL = 6  # times as many samples are looked at, to find the hardest
_SILENCE = 1.0  # the least energy of an output on synthetic inputs, in which a detector finds nothing
_OVERSHOOT, _LEAST_SPAN = 0.1, 0.6  # of the range that the model's preprocessing gives


@dataclass(frozen=True)
class ModelGate:
    gate: AccuracyGate[Subject]
    measure: Measure  # the gate's
    error: Measure  # the tensors' or the caller's, which is reported beside a task's loss
    distances: Callable[[Subject, Sequence[Sample]], list[float]]  # of each sample: a quick stand-in for its loss
    unfit: str  # why nothing may be fitted to the calibration samples, if so

    def hardest(self, subject: Subject, count: int) -> list[Sample]:
        """Of the samples that may steer a search, some on which the subject errs most. An easy one tells nothing."""
        real = self.gate.calibration or self.gate.held_out
        pool = subsample([*real, *subsample(self.gate.perturbed, len(real) // 2)], _POOL * count)
        return [pool[index] for index in np.argsort(self.distances(subject, pool), kind="stable")[-count:]]


def gate_for(baseline: Baseline, accuracy: Accuracy, metric: Metric | None = None) -> ModelGate:
    """By the task wherever that is known and the samples hold something to lose, and otherwise by the error."""
    dataset, task, answers = baseline.dataset, baseline.task, Answers(baseline.model)
    wants_task, is_given = accuracy.measure == "task", accuracy.max_loss is not None
    if metric and wants_task and is_given:
        raise InputError("max_loss limits the task's loss, and a metric is held to error_budget. Give one of them.")
    finds_something = (task.known or is_given) and not plugins(baseline.model) and _finds_something(baseline, answers)
    if wants_task and is_given and not finds_something:
        raise InputError("--max-loss needs real samples in which the model finds something. Give --calib or --data.")

    may_be_silent = not dataset.has_samples and (task.known or rounds_activations(baseline.model))
    tensors = TensorError(answers, _SILENCE if may_be_silent else 0)
    error = MetricError(answers, metric) if metric else tensors
    measure: Measure = error
    limit, distances = accuracy.error_budget, tensors.distances
    if wants_task and finds_something and not metric:
        measure = by_task = TaskLoss(answers, task)
        limit = DEFAULT_MAX_LOSS if accuracy.max_loss is None else accuracy.max_loss
        distances = by_task.distances if by_task.has_distance else distances

    gate = AccuracyGate(measure, limit, *_samples(baseline))
    return ModelGate(gate, measure, error, distances, _why_unfit(baseline, finds_something) if dataset.calib else "")


def _samples(baseline: Baseline) -> tuple[Sequence[Sample], Sequence[Sample], Sequence[Sample]]:
    """For the estimate, for the check, and the perturbed ones.

    On the few photos that a small folder can spare, one hard photo would decide. Perturbed ones make up their number.
    """
    dataset, picture = baseline.dataset, baseline.picture
    seen = dataset.calibration or dataset.data
    size = sum(array.size for array in seen[0]().values()) if seen else 1
    count = int(np.clip(_ESTIMATED_ELEMENTS // size, *_ESTIMATED_SAMPLES))
    perturbed = perturb.for_the_gate(seen, picture, min(count, _PERTURBED_EACH * len(seen))) if picture else []
    lacking = max(USUALLY_HELD_OUT - len(dataset.test), 0) if dataset.test and not dataset.data else 0
    held_out = baseline.or_synthetic([*dataset.test, *subsample(perturbed, lacking)])
    return subsample(dataset.calibration, count), held_out, perturbed


def _finds_something(baseline: Baseline, answers: Answers) -> bool:
    """A detector that finds nothing in the samples loses nothing either."""
    for sample in subsample(baseline.dataset.calibration or baseline.dataset.data, _LOOKED_AT):
        outputs = list(answers.of(sample, feed := sample()).values())
        if np.any(baseline.task.loss(outputs, outputs, feed).total):
            return True
    return False


def _why_unfit(baseline: Baseline, finds_something: bool) -> str:
    if not baseline.dataset.test:
        return "One sample leaves none to check the model on. Give 20 or more."
    if baseline.task.known and not finds_something:
        return "The model finds nothing in the samples. Give some like its real inputs."
    image, preprocessing = image_port(baseline.inputs), baseline.config.preprocessing
    if image is None or preprocessing is None or not image.dtype.startswith("float"):
        return ""
    ends = preprocessing.black_and_white
    images = (sample()[image.name] for sample in subsample(baseline.dataset.calibration, _LOOKED_AT))
    seen, width = np.array([(pixels.min(), pixels.max()) for pixels in images]), np.ptp(ends)
    if max(ends.min() - seen.min(), seen.max() - ends.max()) > _OVERSHOOT * width or np.ptp(seen) < _LEAST_SPAN * width:
        return (
            f"The samples run from {seen.min():.3g} to {seen.max():.3g}, but the model's preprocessing gives "
            f"{ends.min():.3g} to {ends.max():.3g}. Give photos in ordinary light, or arrays prepared that way."
        )
    return ""
