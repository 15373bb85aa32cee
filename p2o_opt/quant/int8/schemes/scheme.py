"""What differs in static int8 from one kind of runtime to another."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from p2o_opt.graph.layers import layer
from p2o_opt.graph.model import named_values
from p2o_opt.graph.query import operands, producer
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.quant.int8.algorithms.mse_ranges import Ranges
from p2o_opt.quant.int8.placement import Roles
from p2o_opt.quant.int8.qdq import Editor
from p2o_opt.quant.int8.qparams import QParams


@dataclass(frozen=True)
class Scheme(ABC):
    """Which tensors are rounded, and how that is written."""

    settings: QuantConfig
    excluded: Callable[[ir.Node], bool]
    trained: bool  # the model holds the QDQ pairs of quantization-aware training

    for_cpu_kernels = False  # onnxruntime's own run it. Otherwise Q and DQ, run as written, stand in for the target.
    takes_graph_whole = False  # the target has no float to fall back to
    float_biases = False
    equalizes_gates = False  # equalization may add nodes, to pass through a HardSwish or a shift

    def prepare(self, model: ir.Model) -> None:  # noqa: B027
        """Exact rewrites of the float graph, in place."""

    def after_equalizing(self, model: ir.Model) -> None:  # noqa: B027
        """More of them."""

    def layers(self, graph: ir.Graph) -> list[str]:
        """Those that may compute in integers, each named as its result is."""
        nodes = [node for node in graph if layer(node) and not self.excluded(node)]
        return [node.outputs[0].name or "" for node in nodes if not self.trained or _is_rounded(operands(node)[0])]

    def may_round(self, model: ir.Model, layers: Collection[str]) -> Collection[ir.Value]:
        """The tensors that need a range."""
        return named_values(model).values()

    def sets_the_noise(self, value: ir.Value) -> bool:
        """Whether a tensor with a range counts towards the model's noise, of which a share goes to spare room."""
        return True

    def qparams(self, ranges: Ranges, value: ir.Value) -> QParams | None:
        return ranges.qparams(value)

    @abstractmethod
    def roles(self, graph: ir.Graph, layers: Collection[str], qparams: Mapping[str | None, QParams]) -> Roles:
        """Of the nodes that compute in integers if these layers do."""

    @abstractmethod
    def write(self, editor: Editor) -> None: ...

    def finish(self, model: ir.Model, layers: Collection[str], shape_floats: Callable[[ir.Model], None]) -> None:  # noqa: B027
        """Edit what has stayed in float, in place."""


def _is_rounded(x: ir.Value) -> bool:
    """Whether training rounded this input, perhaps with a constant factor or a reshape since."""
    while between := producer(x, "Reshape", "Flatten", "Transpose", "Mul", "Div"):
        x = operands(between)[0]
    return producer(x, "DequantizeLinear") is not None
