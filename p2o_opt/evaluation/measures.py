"""How much a model in a lower precision loses against float: by its task, by its tensors' error, or by a metric."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Feed, Sample
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.evaluation.decisions import after_decisions, decisions_before_layers, draws, smooth_results, with_pinned
from p2o_opt.evaluation.difference import Difference, difference
from p2o_opt.graph.model import census, named_values
from p2o_opt.graph.query import operands, producer
from p2o_opt.inference.engines import Engine
from p2o_opt.runtime.session import Session
from p2o_opt.tasks import Loss, SampleLoss, Task

# From the float model's outputs and the quantized model's, for one sample, to an error: 0 is none.
Metric = Callable[[list[np.ndarray], list[np.ndarray]], float]
Tensors = dict[str, np.ndarray]
Pairs = Iterator[tuple[Feed, Tensors, Tensors]]  # for each sample: its feed, the reference's tensors and the model's
_KEPT_BYTES = 400_000_000  # of a reference's answers; those beyond are computed again each time


@dataclass(frozen=True)
class Subject:
    """What is measured. The graphs are for inner tensors, which no engine gives."""

    engine: Engine  # it runs the written file
    graph: ir.Model  # that the file was written from
    float_graph: ir.Model  # with the same tensor names
    exact: bool = False  # Q and DQ are to run as written, since this CPU's integer kernels are not the target's
    losses: dict[Sample, SampleLoss] = field(default_factory=dict)  # of the task, as far as they are known


class Answers:
    """A float model's outputs, or its `taps`, for each sample."""

    def __init__(self, model: ir.Model, taps: Sequence[str] | None = None) -> None:
        self.model, self._taps = model, taps
        self._kept: dict[Sample, Tensors] = {}
        self._bytes = 0

    @functools.cached_property
    def _session(self) -> Session:
        return Session(self.model, taps=self._taps, exact=True)

    def of(self, sample: Sample, feed: Feed) -> Tensors:
        if sample in self._kept:
            return self._kept[sample]
        try:
            answer = self._session.run(feed)
        except VerificationError as error:
            raise InputError(f"The model does not take the sample {sample}: {error}. Check its size.") from error
        self._bytes += sum(np.asarray(each).nbytes for each in answer.values())
        if self._bytes <= _KEPT_BYTES:
            self._kept[sample] = answer
        return answer


class Measure(ABC):
    name: str  # of its unit
    power = 1  # the losses of separate layers add up once they are raised to this

    def __init__(self, baseline: Answers) -> None:
        self.baseline, self.is_noisy = baseline, bool(draws(baseline.model))
        self._probed: dict[tuple[object, ...], Answers] = {}

    @abstractmethod
    def loss(self, subject: Subject, samples: Sequence[Sample]) -> Loss:
        """Only a task's has a margin."""

    def _outputs(self, subject: Subject, samples: Sequence[Sample]) -> Pairs:
        """The engine's, unless the model draws random numbers, which both must then be given alike."""
        if self.is_noisy:
            names = [value.name or "" for value in subject.float_graph.graph.outputs]
            for feed, want, got in self._inner(subject, samples, names, draws(subject.float_graph)):
                yield feed, {name: want[name] for name in names}, got
        for sample in () if self.is_noisy else samples:
            feed = sample()
            yield feed, self.baseline.of(sample, feed), subject.engine.run(feed)

    def _inner(self, subject: Subject, samples: Sequence[Sample], taps: list[str], pinned: list[str]) -> Pairs:
        """From onnxruntime. The model gets the float one's values for the `pinned` tensors."""
        key = subject.float_graph, *taps
        if key not in self._probed:
            self._probed = {key: Answers(subject.float_graph, list(dict.fromkeys([*taps, *pinned])))}
        model, inputs = with_pinned(subject.graph, pinned)
        session = Session(model, taps=taps, exact=subject.exact)
        for sample in samples:
            want = self._probed[key].of(sample, feed := sample())
            got = session.run(feed | {name: want[tensor] for name, tensor in inputs.items()})
            yield feed, want, got | {name: want[name] for name in pinned if name in got}


class TaskLoss(Measure):
    """The points that the task is expected to lose, going by the float model's own probabilities."""

    def __init__(self, baseline: Answers, task: Task) -> None:
        super().__init__(baseline)
        self.task, self.name, self.power = task, f"points of {task.metric}", task.power

    def loss(self, subject: Subject, samples: Sequence[Sample]) -> Loss:
        new = [sample for sample in samples if sample not in subject.losses]
        for sample, (feed, want, got) in zip(new, self._outputs(subject, new), strict=True):
            subject.losses[sample] = self.task.loss([*want.values()], [*got.values()], feed)
        return self.task.pool([subject.losses[sample] for sample in samples])

    @property
    def has_distance(self) -> bool:
        """After a decision such as NMS, a few samples tell too little."""
        decided = after_decisions(self.baseline.model)
        return not any(value.name in decided for value in self.baseline.model.graph.outputs)

    def distances(self, subject: Subject, samples: Sequence[Sample]) -> list[float]:
        pairs = self._outputs(subject, samples)
        return [self.task.divergence([*want.values()], [*got.values()], feed) for feed, want, got in pairs]


class TensorError(Measure):
    """The largest relative root-mean-square error of an output, or of a tensor that a decision is made on.

    The layers after a decision are measured too, with the float model's decision in place of their own.
    """

    name, power = "error", 2

    def __init__(self, baseline: Answers, least_signal: float = 0) -> None:
        super().__init__(baseline)
        self.least_signal = least_signal

    def loss(self, subject: Subject, samples: Sequence[Sample]) -> Loss:
        totals = _over_samples(self._gaps(subject, samples))
        return Loss(max((total.rms(self.least_signal) for total in totals), default=0.0), 0.0)

    def distances(self, subject: Subject, samples: Sequence[Sample]) -> list[float]:
        """Each sample's share of the squared errors."""
        rows = self._gaps(subject, samples)
        totals = _over_samples(rows)
        shares = ([replace(total, noise=gap.noise) for gap, total in zip(row, totals, strict=True)] for row in rows)
        return [sum(share.rms(self.least_signal) ** 2 for share in row) for row in shares]

    def _gaps(self, subject: Subject, samples: Sequence[Sample]) -> list[list[Difference]]:
        """For each sample, and each tensor."""
        reference, present = subject.float_graph, named_values(subject.graph)
        pinned = [*draws(reference), *decisions_before_layers(reference)]
        results = smooth_results(reference, pinned)
        if "QuantizeLinear" not in census(reference):
            results = [_logits(value, present) for value in results]
        taps = list(dict.fromkeys(value.name or "" for value in results if value.name in present))
        is_inner = taps and (pinned or not all(value.is_graph_output() for value in results))
        names = taps or [value.name or "" for value in reference.graph.outputs]
        pairs = self._inner(subject, samples, taps, pinned) if is_inner else self._outputs(subject, samples)
        return [[difference(got[name], want[name]) for name in names] for _, want, got in pairs]


def _over_samples(rows: Sequence[Sequence[Difference]]) -> list[Difference]:
    """For each tensor."""
    return [sum(gaps, Difference()) for gaps in zip(*rows, strict=True)]


def _logits(value: ir.Value, present: dict[str, ir.Value]) -> ir.Value:
    """A Softmax's own error says more about near ties than about the model, so its input stands in for it."""
    softmax = producer(value, "Softmax")
    return operands(softmax)[0] if softmax and operands(softmax)[0].name in present else value


class MetricError(Measure):
    """The mean of the caller's metric."""

    name = "error"

    def __init__(self, baseline: Answers, metric: Metric) -> None:
        super().__init__(baseline)
        self.metric = metric

    def loss(self, subject: Subject, samples: Sequence[Sample]) -> Loss:
        pairs = self._outputs(subject, samples)
        errors = [float(self.metric([*want.values()], [*got.values()])) for _, want, got in pairs]
        for sample, error in zip(samples, errors, strict=True):
            if math.isnan(error):
                raise InputError(f"The metric returns NaN for the sample {sample}. Make it return a number.")
        return Loss(float(np.mean(errors)), 0.0)
