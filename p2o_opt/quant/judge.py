"""How far a quantized model is from its float reference."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Feed, Sample
from p2o_opt.evaluation.compare import after_decisions
from p2o_opt.graph.layers import LAYER_OPS
from p2o_opt.graph.model import named_values
from p2o_opt.graph.query import operands, producer, reads
from p2o_opt.quant.placement import useful_range
from p2o_opt.runtime.session import Session

# From the float model's outputs and the quantized model's, for one sample, to an error: 0 is none.
Metric = Callable[[list[np.ndarray], list[np.ndarray]], float]


def smooth_results(model: ir.Model, logits: bool = True) -> list[str]:
    """The outputs or, where they follow a decision such as NMS or argmax, the float tensors that it is made on.

    With `logits`, its input stands in for a Softmax, whose own error says more about near ties than about the model.
    """
    decided = after_decisions(model)
    learnt: set[ir.Value] = set()
    results = [value for value in model.graph.outputs if value.name not in decided]
    for node in model.graph:
        sources = [value for value in reads(node) if value in learnt]
        if node.outputs[0].name in decided:
            results += [value for value in sources if value.name not in decided]
        if (sources and node.op_type != "Shape") or node.op_type in LAYER_OPS:
            learnt.update(node.outputs)
    if logits:
        results = [operands(last)[0] if (last := producer(value, "Softmax")) else value for value in results]
    return list(dict.fromkeys(value.name for value in results if value.name and value.dtype == ir.DataType.FLOAT))


class Judge:
    """Holds the reference's answers for a few samples. Without a metric, the error is relative root-mean-square."""

    def __init__(
        self, reference: ir.Model, names: list[str], samples: Sequence[Sample], metric: Metric | None, floor: float = 0
    ) -> None:
        self.samples, self.metric, self.floor = samples, metric, floor
        self.taps = None if metric or not names else names
        session = Session(reference, taps=self.taps, literal=True)
        self.answers = [session.run(sample()) for sample in samples]

    def error(self, model: ir.Model, count: int | None = None) -> float:
        present = named_values(model)
        taps = self.taps and ([name for name in self.taps if name in present] or None)
        session = Session(model, taps=taps)
        pairs = ((session.run(s()), want) for s, want in zip(self.samples[:count], self.answers, strict=False))
        if self.metric:
            return float(np.mean([self.metric(list(want.values()), list(got.values())) for got, want in pairs]))
        energies = [[_energies(got[name], want[name]) for name in got if name in want] for got, want in pairs]
        return float(_ratio(np.sum(energies, axis=0).reshape(-1, 2), self.floor).max(initial=0))


def layer_errors(reference: ir.Model, model: ir.Model, names: Sequence[str], feed: Feed) -> dict[str, float]:
    """The error of each named tensor, over the values that its readers can tell apart."""
    values, ours = named_values(reference), named_values(model)
    names = [name for name in names if name in ours and ours[name].dtype == values[name].dtype]
    if not names:
        return {}
    want, got = (Session(each, taps=names).run(feed) for each in (reference, model))
    spans = {name: useful_range(values[name]) for name in names}
    return {name: relative_error([(got[name].clip(*span), want[name].clip(*span))]) for name, span in spans.items()}


def first_lasting(model: ir.Model, errors: Mapping[str, float], limit: float) -> str | None:
    """The first tensor over the limit that no later layer makes good, as it would scaled or padded channels."""
    mended: set[ir.Value] = set()
    for node in reversed(model.graph):
        agrees = node.op_type in LAYER_OPS and errors.get(node.outputs[0].name or "", np.inf) <= limit
        if agrees or mended.intersection(node.outputs):
            mended.update(reads(node))
    names = {value.name for value in mended}
    return next((name for name, error in errors.items() if error > limit and name not in names), None)


def relative_error(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """Of one tensor over several samples, each as (got, wanted). For integers, it is the share that differs."""
    if pairs[0][1].dtype.kind != "f":
        return float(
            np.mean([np.mean(a != b) if a.shape == b.shape and a.size else a.shape != b.shape for a, b in pairs])
        )
    return float(_ratio(np.sum([_energies(*pair) for pair in pairs], axis=0)))


def _energies(got: np.ndarray, want: np.ndarray) -> tuple[float, float]:
    finite = np.isfinite(want)
    signal = float(np.square(want[finite], dtype=np.float64).sum())
    if got.shape != want.shape:
        return signal, signal
    return float(np.nan_to_num(np.square(got[finite].astype(np.float64) - want[finite]).sum(), nan=np.inf)), signal


def _ratio(energies: np.ndarray, floor: float = 0) -> np.ndarray:
    return np.sqrt(energies[..., 0] / np.maximum(energies[..., 1], floor or 1e-30))
