"""A scale for each tensor: from training where it chose one, else from calibration, else from its hints."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.query import producer, sole_user
from p2o_opt.optimize.affine import affine
from p2o_opt.quant.calibrate import HistogramObserver
from p2o_opt.quant.gated import gated
from p2o_opt.quant.placement import PINNED, Role, role, useful_range
from p2o_opt.quant.qparams import QParams, Range, qparams_over, symmetric_over

_COARSER = 1.5  # rounding twice has about as much error as rounding once to a scale this much coarser


@dataclass(frozen=True)
class Ranges:
    dtype: str
    symmetric: bool
    seen: Mapping[str, HistogramObserver]
    thresholds: Mapping[str, float]

    def qparams(self, value: ir.Value) -> QParams | None:
        if pinned := _next_pinned(value):
            return pinned.unbounded()
        span = self._span(value)
        if span is None:
            return None
        if self.symmetric:
            return symmetric_over(span, self.dtype)
        for user in value.consumers():  # a shift that follows moves the zero point, which must stay in the type's range
            if (root := _zero_after(user)) is not None:
                width = span[1] - span[0]
                span = (min(span[0], root), max(span[1], root)) if span[0] - width < root < span[1] + width else span
        gates = filter(None, map(gated, value.consumers()))
        anchor = next((gate.reach for gate in gates if gate.kind == "hard" and gate.gains is None), 0)
        own = qparams_over(span, self.dtype, anchor)
        joined = None if anchor else self._of_next_concat(value)
        return joined if joined and _can_stand_for(joined, own) else own

    def _of_next_concat(self, value: ir.Value) -> QParams | None:
        """A part that has the scale of the whole is copied into it, and not rounded a second time."""
        for user in value.consumers():
            result = user.outputs[0]
            if user.op_type == "Concat" and role(user) and result.name in self.seen:
                return self.qparams(result)
            if user.op_type in ("Relu", "MaxPool", "Resize") and (joined := self._of_next_concat(result)):
                return joined
        return None

    def _span(self, value: ir.Value) -> Range | None:
        (low, high), seen = useful_range(value), self.seen.get(value.name or "")
        if seen:
            return seen.best_range(
                int(np.iinfo(self.dtype).max) - int(np.iinfo(self.dtype).min), (low, high), self.symmetric
            )
        if saturates := _saturation(value):
            return max(saturates[0], low), min(saturates[1], high)
        hint = self._hint(value)
        return None if hint is None else (max(-hint, low), min(hint, high))

    def _hint(self, value: ir.Value) -> float | None:
        """The largest magnitude that training saw here, or that follows from what it saw next."""
        if producer(value, "Sigmoid", "HardSigmoid"):
            return 1
        pinned = [user.outputs[0].meta[PINNED].span[1] for user in value.consumers() if role(user) is Role.PINNED]
        if known := self.thresholds.get(value.name or "") or max(pinned, default=None):
            return known
        user = sole_user(value)
        if user is None or not (role(user) in (Role.CLAMPS, Role.MOVES) or user.op_type == "HardSwish"):
            return None
        after = self._hint(user.outputs[0])
        return after and max(after, 3 if user.op_type == "HardSwish" else 0)


def _can_stand_for(other: QParams, own: QParams) -> bool:
    """Whether it is hardly coarser, and clips hardly more."""
    (low, high), slack = own.span, 0.1 * np.ptp(own.span)
    return other.scale <= _COARSER * own.scale and other.span[0] <= low + slack and other.span[1] >= high - slack


def _saturation(value: ir.Value) -> Range | None:
    """The range before a HardSwish, beyond which the trained scale after it saturates anyway."""
    user = sole_user(value)
    pinned = _next_pinned(user.outputs[0]) if user and user.op_type == "HardSwish" else None
    return (-3, max(pinned.span[1], 3)) if pinned else None


def _next_pinned(value: ir.Value) -> QParams | None:
    """The trained scale that all readers round this value to, at once or after operators that commute with that."""
    qparams = set()
    for user in value.consumers():
        kind = role(user)
        if kind is Role.PINNED:
            qparams.add(user.outputs[0].meta[PINNED])
        elif kind in (Role.CLAMPS, Role.MOVES):
            qparams.update(map(_next_pinned, user.outputs))
        elif user.op_type != "Shape":
            return None
    return qparams.pop() if len(qparams) == 1 and not value.is_graph_output() else None


def _zero_after(node: ir.Node | None) -> float | None:
    """The input for which a run of scalar scales and shifts gives zero."""
    line = affine(node) if node and role(node) is Role.RELABELS else None
    if node is None or line is None:
        return None
    return ((_zero_after(sole_user(node.outputs[0])) or 0) - line.shift.item()) / line.scale.item()
