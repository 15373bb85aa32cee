"""How far a quantized model is from its float reference."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.graph.model import named_values
from p2o_opt.graph.query import reads
from p2o_opt.quant.placement import care
from p2o_opt.runtime.compare import after_decisions
from p2o_opt.runtime.session import Session

# From the float model's outputs and the quantized model's, for one sample, to an error: 0 is none.
Metric = Callable[[list[np.ndarray], list[np.ndarray]], float]


def smooth_results(model: ir.Model) -> list[str]:
    """The outputs or, where they follow a decision such as NMS or argmax, the float tensors that it is made on."""
    decided, learnt = after_decisions(model), set()
    names = [value.name for value in model.graph.outputs if value.name not in decided]
    for node in model.graph:
        sources = [value for value in reads(node) if value in learnt]
        if node.outputs[0].name in decided:
            names += [value.name for value in sources if value.name not in decided]
        if (sources and node.op_type != "Shape") or node.op_type in ("Conv", "ConvTranspose", "MatMul", "Gemm"):
            learnt.update(node.outputs)
    values = named_values(model)
    return [name for name in dict.fromkeys(names) if name and values[name].dtype == ir.DataType.FLOAT]


class Judge:
    """Holds the reference's answers for a few samples. Without a metric, the error is relative root-mean-square."""

    def __init__(self, reference: ir.Model, names: list[str], samples: Sequence[Sample], metric: Metric | None) -> None:
        self.samples, self.metric = samples, metric
        self.taps = None if metric or not names else names
        session = Session(reference, taps=self.taps, literal=True)
        self.answers = [list(session.run(sample()).values()) for sample in samples]

    def error(self, model: ir.Model, count: int | None = None) -> float:
        session = Session(model, taps=self.taps)
        pairs = ((list(session.run(s()).values()), a) for s, a in zip(self.samples[:count], self.answers, strict=False))
        if self.metric:
            return float(np.mean([self.metric(want, got) for got, want in pairs]))
        return float(_ratio(sum(np.array(list(map(_energies, *pair))) for pair in pairs)).max(initial=0))


def layer_errors(reference: ir.Model, model: ir.Model, names: Sequence[str], sample: Sample) -> dict[str, float]:
    """The error of each named tensor, over the values that its readers can tell apart."""
    values, ours = named_values(reference), named_values(model)
    names = [name for name in names if name in ours]
    if not names:
        return {}
    want, got = (Session(each, taps=names).run(sample()) for each in (reference, model))
    clipped = ((name, *(x[name].clip(*care(values[name])) for x in (got, want))) for name in names)
    return {name: float(_ratio(np.array(_energies(a, b)))) for name, a, b in clipped}


def _energies(got: np.ndarray, want: np.ndarray) -> tuple[float, float]:
    finite = np.isfinite(want)
    signal = float(np.square(want[finite], dtype=np.float64).sum())
    if got.shape != want.shape:
        return signal, signal
    return float(np.nan_to_num(np.square(got[finite].astype(np.float64) - want[finite]).sum(), nan=np.inf)), signal


def _ratio(energies: np.ndarray) -> np.ndarray:
    return np.sqrt(energies[..., 0] / np.maximum(energies[..., 1], 1e-30))
