"""Stand-ins for functions that a target lacks and that no decomposition gives exactly."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from p2o_opt.errors import VerificationError
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.model import new_model
from p2o_opt.graph.query import operands, place
from p2o_opt.optimize.engine import Pass
from p2o_opt.profiles.target import Target
from p2o_opt.runtime.session import Session
from p2o_opt.targets.operators import TargetBuilder
from p2o_opt.targets.rules import form_violation


@dataclass(frozen=True)
class Approximation:
    """One replaced node. `error` bounds the absolute error of that node's result."""

    note: str
    error: float


@dataclass(frozen=True)
class StandIn:
    name: str
    build: Callable[[Builder, ir.Value], ir.Value]
    error: float


def _erf(g: Builder, x: ir.Value) -> ir.Value:
    """The polynomial is a minimax fit up to 3.5, beyond which erf is within a millionth of 1."""
    x = g.Clip(x, min=-3.5, max=3.5)
    square = g.Mul(x, x)
    return g.Tanh(g.Mul(x, g.Add(g.Mul(g.Add(g.Mul(square, -0.00178648), 0.1040812), square), 1.1281434)))


STAND_INS = {"Erf": StandIn("a Tanh", _erf, 4e-5)}


def approximate_operators(target: Target, made: list[Approximation]) -> Pass:
    """Each replacement is added to `made`."""
    approximating = Pass("approximate_operators", "Replace the functions that the target lacks with close ones")

    @approximating.on(*STAND_INS)
    def lacking(g: Builder, node: ir.Node) -> ir.Value | None:
        x, stand_in = operands(node)[0], STAND_INS[node.op_type]
        if not form_violation(node, target, g.opset) or x.dtype != ir.DataType.FLOAT:
            return None
        result = stand_in.build(TargetBuilder(g, target), x)
        _check(node.op_type, stand_in, g.opset)
        note = f"the target has no {node.op_type}, so {stand_in.name} stands in for it, to within {stand_in.error:g}"
        made.append(Approximation(f"{place(node)}: {note}", stand_in.error))
        return result

    return approximating


@functools.cache
def _check(op_type: str, stand_in: StandIn, opset: int) -> None:
    """Hold the stand-in to its bound against the operator itself: densely near 0, and over float32's whole range."""
    magnitudes = np.concatenate([np.linspace(0, 16, 100_001), np.geomspace(1e-38, 1e38, 10_001)])
    points = np.concatenate([-magnitudes, magnitudes]).astype(np.float32)
    g, x = Builder(opset), ir.Value(name="x", type=ir.TensorType(ir.DataType.FLOAT), shape=ir.Shape(points.shape))
    gap = g.Sub(stand_in.build(g, x), g.emit(op_type, x))
    model = new_model(ir.Graph([x], [gap], nodes=g.nodes, name="approximation"), opset)
    (gaps,) = Session(model).run({"x": points}).values()
    largest = np.abs(gaps).max()
    if not largest <= stand_in.error:
        raise VerificationError(f"The stand-in for {op_type} is off by {largest:g}, over its bound {stand_in.error:g}.")
