"""How far a model in a lower precision is from its float reference, as one number."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.errors import InputError
from p2o_opt.evaluation.difference import Difference, difference
from p2o_opt.graph.model import named_values
from p2o_opt.runtime.session import Session

# From the float model's outputs and the quantized model's, for one sample, to an error: 0 is none.
Metric = Callable[[list[np.ndarray], list[np.ndarray]], float]


class ErrorJudge:
    """The largest relative root-mean-square error among the named tensors or, with no names, among the outputs."""

    def __init__(self, reference: ir.Model, samples: Sequence[Sample], names: list[str], least_signal: float) -> None:
        self.samples, self.names, self.least_signal = samples, names, least_signal
        session = Session(reference, taps=names or None, literal=True)
        self.answers = [session.run(sample()) for sample in samples]

    def error(self, model: ir.Model, count: int | None = None) -> float:
        present = named_values(model)
        session = Session(model, taps=[name for name in self.names if name in present] or None)
        gaps: dict[str, Difference] = {}
        for sample, want in zip(self.samples[:count], self.answers, strict=False):
            for name, got in session.run(sample()).items():
                if name in want:
                    gaps[name] = gaps.get(name, Difference()) + difference(got, want[name])
        return max((gap.rms(self.least_signal) for gap in gaps.values()), default=0.0)


class MetricJudge:
    """The mean of the caller's metric."""

    def __init__(self, reference: ir.Model, samples: Sequence[Sample], metric: Metric) -> None:
        self.samples, self.metric = samples, metric
        session = Session(reference, literal=True)
        self.answers = [list(session.run(sample()).values()) for sample in samples]

    def error(self, model: ir.Model, count: int | None = None) -> float:
        session, errors = Session(model), []
        for sample, want in zip(self.samples[:count], self.answers, strict=False):
            errors.append(float(self.metric(want, list(session.run(sample()).values()))))
            if math.isnan(errors[-1]):
                raise InputError(f"The metric returns NaN for the sample {sample}. Make it return a number.")
        return float(np.mean(errors))


Judge = ErrorJudge | MetricJudge
