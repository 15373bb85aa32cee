"""What a lower precision is held to: the task where it is known, and otherwise the error budget."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.errors import InputError
from p2o_opt.evaluation.decisions import after_decisions, smooth_results
from p2o_opt.evaluation.judge import ErrorJudge, Judge, MetricJudge, TaskJudge
from p2o_opt.profiles.schema import Profile
from p2o_opt.quant.qat import rounds_activations, without_rounding
from p2o_opt.stages.baseline import Baseline
from p2o_opt.tasks import Loss

DEFAULT_MAX_LOSS = 1.0  # points
_FLATTERED_BY = 16  # samples: a model that is fitted to this many loses about twice as much on others as on them
_BENEFIT_OF_DOUBT = 0.1  # of the default limit, at most: no speed is given up for an excess that may be chance
_SILENCE = 1.0  # the least energy that an output counts as having on made-up inputs, in which a detector finds nothing


@dataclass(frozen=True)
class Criterion:
    baseline: Baseline
    profile: Profile

    def __post_init__(self) -> None:
        if self.is_binding and not self.baseline.task_is_measurable:
            raise InputError(
                "--max-loss needs real samples in which the model finds something. Give --calib or --data."
            )

    @property
    def is_binding(self) -> bool:
        """Whether the user has set a loss, so that a model over it is refused."""
        return self.profile.quantize.judge == "task" and self.profile.quantize.max_loss is not None

    @property
    def by_task(self) -> bool:
        if self.baseline.metric or self.profile.quantize.judge != "task":
            return False
        return self.is_binding or (self.baseline.task.known and self.baseline.task_is_measurable)

    @property
    def limit(self) -> float:
        settings = self.profile.quantize
        if not self.by_task:
            return settings.error_budget
        return DEFAULT_MAX_LOSS if settings.max_loss is None else settings.max_loss

    def excess(self, loss: Loss) -> float:
        """A loss on the calibration samples, as a share of what it may be there if the limit is to hold on others."""
        if not self.by_task:
            return loss.points / self.limit
        fitted_to = len(self.baseline.dataset.calibration)
        flattery = 1 + _FLATTERED_BY / fitted_to if fitted_to else 1
        doubt = min(loss.margin / 2, loss.points)  # one standard error
        room = doubt if self.is_binding else -min(doubt, _BENEFIT_OF_DOUBT * self.limit)
        return (loss.points * flattery + room) / max(self.limit, 1e-12)

    def judge(self, reference: ir.Model, samples: Sequence[Sample]) -> Judge:
        if self.by_task:
            return TaskJudge(reference, samples, self._exact, self.baseline.task)
        return self.error_judge(reference, samples)

    def error_judge(self, reference: ir.Model, samples: Sequence[Sample]) -> Judge:
        """By the caller's metric, if there is one."""
        if self.baseline.metric:
            return MetricJudge(reference, samples, self._exact, self.baseline.metric)
        return self._rms_judge(reference, samples)

    def distance(self, reference: ir.Model, samples: Sequence[Sample]) -> Callable[[ir.Model], float]:
        """What ranks layers from a few samples: on what the task reads, unless that follows a decision such as NMS."""
        decided = after_decisions(without_rounding(reference))
        if self.by_task and not any(value.name in decided for value in reference.graph.outputs):
            judge: TaskJudge | ErrorJudge = TaskJudge(reference, samples, self._exact, self.baseline.task)
        else:
            judge = self._rms_judge(reference, samples)
        return functools.partial(judge.distance, count=len(samples))

    def _rms_judge(self, reference: ir.Model, samples: Sequence[Sample]) -> ErrorJudge:
        trained = rounds_activations(reference)
        taps = smooth_results(without_rounding(reference), logits=not trained and self.profile.precision != "fp16")
        least_signal = _SILENCE if trained and not self.baseline.dataset.has_samples else 0
        return ErrorJudge(reference, samples, self._exact, taps, least_signal)

    @property
    def _exact(self) -> bool:
        return self.profile.quantize.coverage != "fast"


def or_made_up(samples: Sequence[Sample], baseline: Baseline) -> Sequence[Sample]:
    """The samples or, if there are none, the inputs that verification used."""
    reference = baseline.reference
    feeds = reference.feeds if reference.real else reference.feeds[:2]  # the later made-up ones are edge cases
    return samples or [Sample("that verification used", feed.copy) for feed in feeds]
