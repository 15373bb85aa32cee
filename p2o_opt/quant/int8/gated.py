"""HardSwish, Swish and GELU as one kind of thing: x times a gate of x.

During quantization each is a single node in a private domain. `spell_out` writes standard operators again.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.channels import is_activation
from p2o_opt.graph.model import all_nodes, discard, opset_of, tidy
from p2o_opt.graph.patterns import match
from p2o_opt.graph.query import argument, operands, producer, rank, scalar
from p2o_opt.optimize.engine import Pass

_DOMAIN = "p2o_opt"
# GELU's gate has lighter tails than a sigmoid. So the sigmoid is stretched by a few steps at each end, and clipped.
# That is within 0.02 of GELU, and within 0.004 between -2 and 2, where a plain sigmoid(1.702 x) is off by 0.02.
GELU_STEPS, _GELU_SLOPE = 6, 1.56
_SIGMOID_REACH = 7  # beyond it, 8 bits hold a sigmoid as 0 or 1
_ERF_GATES = [("Add", ("Erf", scaled), 1) for scaled in (("Div", "x", math.sqrt(2)), ("Mul", "x", math.sqrt(0.5)))]
_GELU_ORDERS = [order for gate in _ERF_GATES for order in (("x", gate, 0.5), ("x", 0.5, gate), (gate, 0.5, "x"))]


@dataclass(frozen=True)
class Gated:
    """In integers it is `x * gate(slope * x / gains)`, where the gate is a sigmoid or, for "hard", a clipped line."""

    x: ir.Value
    kind: str  # "hard", "swish", or "gelu-" and Gelu's `approximate`
    slope: float
    gains: np.ndarray | None = None  # by which equalization has scaled each channel of x, and so of the result

    @property
    def is_gelu(self) -> bool:
        return self.kind.startswith("gelu")

    @property
    def reach(self) -> float:
        """The gate is shut below minus this, and open above it."""
        if self.is_gelu:
            return math.log(255 / GELU_STEPS) / self.slope
        return (0.5 if self.kind == "hard" else _SIGMOID_REACH) / self.slope

    def emit(self, g: Builder) -> ir.Value:
        """As the private node."""
        gains = {} if self.gains is None else {"gains": self.gains.tolist()}
        return g.custom(_DOMAIN, "Gated", self.x, like=self.x, kind=self.kind, slope=self.slope, **gains)

    def spelt(self, g: Builder) -> ir.Value:
        """Exactly, in float."""
        if self.gains is not None:
            gains = self.gains.astype(np.float32).reshape(-1, 1, 1)
            return g.Mul(Gated(g.Mul(self.x, 1 / gains), self.kind, self.slope).spelt(g), gains)
        if self.kind == "swish":
            return g.Mul(self.x, g.Sigmoid(self.x if self.slope == 1 else g.Mul(self.x, self.slope)))
        if self.is_gelu:
            return g.Gelu(self.x, approximate=self.kind.removeprefix("gelu-"))
        if math.isclose(self.slope, 1 / 6, rel_tol=1e-6):
            return g.HardSwish(self.x)
        return g.Mul(self.x, g.HardSigmoid(self.x, alpha=self.slope, beta=0.5))


def gated(node: ir.Node | None) -> Gated | None:
    if node is None:
        return None
    if (node.domain, node.op_type) == ("", "HardSwish"):
        return Gated(operands(node)[0], "hard", 1 / 6)
    if node.domain != _DOMAIN:
        return None
    settings = node.attributes
    gains = np.array(settings["gains"].value) if "gains" in settings else None
    return Gated(operands(node)[0], settings["kind"].value, settings["slope"].value, gains)


def activates(node: ir.Node) -> bool:
    """Whether it is an activation, a private one included."""
    return gated(node) is not None or is_activation(node)


def fuse_gated(gelu: bool) -> Pass:
    """Only on feature maps. After a MatMul the values are float already, where the runtime has its own fusions."""
    rules = Pass("fuse_gated", "")

    @rules.on("Mul", "Gelu")
    def on_feature_map(g: Builder, node: ir.Node) -> ir.Value | None:
        activation = _recognized(node) if node.outputs[0].dtype == ir.DataType.FLOAT else None
        if activation is None or (activation.is_gelu and not gelu):
            return None
        is_feature_map = rank(activation.x) == 4 or producer(activation.x, "Conv")
        return activation.emit(g) if is_feature_map else None

    return rules


def tanh_gelu(excluded: Callable[[ir.Node], bool]) -> Pass:
    """For a GELU that stays in float. It is within 0.0005, far under a rounding's step, and half the work on ARM."""
    rules = Pass("tanh_gelu", "")

    @rules.on("Mul", "Gelu")
    def of_exact(g: Builder, node: ir.Node) -> ir.Value | None:
        activation = _recognized(node) if node.outputs[0].dtype == ir.DataType.FLOAT and not excluded(node) else None
        return g.Gelu(activation.x, approximate="tanh") if activation and activation.kind == "gelu-none" else None

    return rules


def _recognized(node: ir.Node) -> Gated | None:
    if node.op_type == "Gelu":
        return Gated(operands(node)[0], f"gelu-{argument(node, 'approximate', 'none')}", _GELU_SLOPE)
    if matched := match(node, *(("Mul", ("Mul", a, b), c) for a, b, c in _GELU_ORDERS)):
        return Gated(matched["x"], "gelu-none", _GELU_SLOPE)
    if matched := match(node, ("Mul", "x", ("Sigmoid", "x"))):
        return Gated(matched["x"], "swish", 1.0)
    if matched := match(node, ("Mul", "x", ("Sigmoid", ("Mul", "x", "slope")))):
        slope = scalar(matched["slope"]) or 0
        return (
            Gated(matched["x"], "swish", slope) if slope > 0 and rank(matched["x"]) == rank(node.outputs[0]) else None
        )
    if matched := match(node, ("Mul", "x", ("HardSigmoid", "x"))):
        gate = matched.all("HardSigmoid")[0]
        slope = argument(gate, "alpha", 0.2)
        return Gated(matched["x"], "hard", slope) if slope > 0 and argument(gate, "beta", 0.5) == 0.5 else None
    return None


def spell_out(model: ir.Model) -> ir.Model:
    """Replace the private nodes, in place."""
    for node in list(all_nodes(model)):
        if node.domain == _DOMAIN and (activation := gated(node)):
            g = Builder(opset_of(model))
            substitute(node, activation.spelt(g), g)
    tidy(model)
    return model


def substitute(node: ir.Node, result: ir.Value, g: Builder) -> None:
    """Put the builder's nodes in the place of this one. The result keeps its name."""
    old = node.outputs[0]
    assert node.graph is not None
    result.name, result.shape = old.name, old.shape
    old.replace_all_uses_with(result, replace_graph_outputs=True)
    node.graph.insert_before(node, g.nodes)
    discard(node)
