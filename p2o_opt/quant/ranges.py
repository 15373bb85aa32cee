"""A scale for each tensor: from training where it chose one, else from calibration, else from its hints."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.query import producer, sole_user
from p2o_opt.optimize.affine import affine
from p2o_opt.quant.calibrate import HistogramObserver
from p2o_opt.quant.placement import PINNED, Role, role, useful_range
from p2o_opt.quant.qparams import QParams, Range, qparams_over, symmetric_over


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
        gated = any(user.op_type == "HardSwish" for user in value.consumers())
        return qparams_over(span, self.dtype, anchor=3 if gated else 0)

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
