"""How much a model in a lower precision loses against its float reference: by its task, its error, or a metric."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Feed, Sample, spread
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.evaluation.difference import Difference, difference
from p2o_opt.graph.model import named_values
from p2o_opt.runtime.session import Session
from p2o_opt.tasks import Loss, Task

# From the float model's outputs and the quantized model's, for one sample, to an error: 0 is none.
Metric = Callable[[list[np.ndarray], list[np.ndarray]], float]
Tensors = dict[str, np.ndarray]
_KEPT_BYTES = 400_000_000  # of the reference's answers; those beyond are computed again each time


class Judge(ABC):
    """It compares the outputs, or the `taps` if there are any.

    An `exact` judge runs Q and DQ nodes as written, for when this CPU's integer kernels are not the target's.
    """

    power = 1  # the losses of separate layers add up once they are raised to this

    def __init__(self, reference: ir.Model, samples: Sequence[Sample], exact: bool, taps: Sequence[str] = ()) -> None:
        self.samples, self.exact, self.taps = samples, exact, taps
        self._reference = Session(reference, taps=taps or None, exact=True)
        self._answers: dict[Sample, Tensors] = {}

    @abstractmethod
    def loss(self, model: ir.Model) -> Loss:
        """On all the samples. Only a task's has a margin."""

    def _pairs(self, model: ir.Model, count: int | None = None) -> Iterator[tuple[Feed, Tensors, Tensors]]:
        """For each sample, or for `count` of them: its feed, the reference's answer and the model's."""
        present = named_values(model)
        session = Session(model, taps=[name for name in self.taps if name in present] or None, exact=self.exact)
        for sample in spread(self.samples, count or len(self.samples)):
            feed = sample()
            yield feed, self._answer(sample, feed), session.run(feed)

    def _answer(self, sample: Sample, feed: Feed) -> Tensors:
        if sample in self._answers:
            return self._answers[sample]
        try:
            answer = self._reference.run(feed)
        except VerificationError as error:
            raise InputError(f"The model does not take the sample {sample}: {error}. Check its size.") from error
        if (len(self._answers) + 1) * sum(np.asarray(each).nbytes for each in answer.values()) <= _KEPT_BYTES:
            self._answers[sample] = answer
        return answer


class TaskJudge(Judge):
    """The points that the task is expected to lose, going by the reference's own probabilities."""

    def __init__(self, reference: ir.Model, samples: Sequence[Sample], exact: bool, task: Task) -> None:
        super().__init__(reference, samples, exact)
        self.task = task

    def loss(self, model: ir.Model) -> Loss:
        pairs = self._pairs(model)
        return self.task.pool([self.task.loss([*want.values()], [*got.values()], feed) for feed, want, got in pairs])

    def distance(self, model: ir.Model, count: int) -> float:
        pairs = self._pairs(model, count)
        return sum(self.task.divergence([*want.values()], [*got.values()], feed) for feed, want, got in pairs)


class ErrorJudge(Judge):
    """The largest relative root-mean-square error of a compared tensor."""

    power = 2

    def __init__(
        self, reference: ir.Model, samples: Sequence[Sample], exact: bool, taps: Sequence[str], least_signal: float = 0
    ) -> None:
        super().__init__(reference, samples, exact, taps)
        self.least_signal = least_signal

    def loss(self, model: ir.Model) -> Loss:
        return Loss(max(self._errors(model), default=0.0), 0.0)

    def distance(self, model: ir.Model, count: int) -> float:
        return sum(error**2 for error in self._errors(model, count))

    def _errors(self, model: ir.Model, count: int | None = None) -> list[float]:
        gaps: dict[str, Difference] = {}
        for _, want, got in self._pairs(model, count):
            for name in filter(want.__contains__, got):
                gaps[name] = gaps.get(name, Difference()) + difference(got[name], want[name])
        return [gap.rms(self.least_signal) for gap in gaps.values()]


class MetricJudge(Judge):
    """The mean of the caller's metric."""

    def __init__(self, reference: ir.Model, samples: Sequence[Sample], exact: bool, metric: Metric) -> None:
        super().__init__(reference, samples, exact)
        self.metric = metric

    def loss(self, model: ir.Model) -> Loss:
        errors = [float(self.metric([*want.values()], [*got.values()])) for _, want, got in self._pairs(model)]
        for sample, error in zip(self.samples, errors, strict=True):
            if math.isnan(error):
                raise InputError(f"The metric returns NaN for the sample {sample}. Make it return a number.")
        return Loss(float(np.mean(errors)), 0.0)
