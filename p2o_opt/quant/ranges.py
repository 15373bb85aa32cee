"""A grid for each tensor: from training where it chose one, else from calibration, else from its hints."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.query import producer, sole_user
from p2o_opt.optimize.affine import affine
from p2o_opt.quant.grid import Grid, Histogram, Range, grid_over
from p2o_opt.quant.placement import PINNED, Role, care, role


class Ranges:
    def __init__(self, dtype: str, seen: Mapping[str, Histogram], thresholds: Mapping[str, float]) -> None:
        self.dtype, self.seen, self.thresholds = dtype, seen, thresholds
        self._levels = int(np.iinfo(dtype).max) - int(np.iinfo(dtype).min)

    def grid(self, value: ir.Value) -> Grid | None:
        if pinned := _next_pinned(value):
            return pinned.unbounded()
        span = self._span(value)
        if span is None:
            return None
        for user in value.consumers():  # a shift that follows moves the zero point, which must stay an integer's value
            if role(user) is Role.RELABELS and (zero := _zero_after(user)) is not None:
                width = span[1] - span[0]
                span = (min(span[0], zero), max(span[1], zero)) if span[0] - width < zero < span[1] + width else span
        gated = any(user.op_type == "HardSwish" for user in value.consumers())
        return grid_over(span, self.dtype, anchor=3 if gated else 0)

    def _span(self, value: ir.Value) -> Range | None:
        (low, high), name = care(value), value.name or ""
        if name in self.seen:
            return self.seen[name].best_span(self._levels, (low, high))
        user = sole_user(value)
        after = self._after(user) if user else None
        if after is None and name in self.thresholds:
            after = -self.thresholds[name], self.thresholds[name]
        if after is None and producer(value, "Sigmoid", "HardSigmoid"):
            after = 0, 1
        return after and (max(after[0], low), min(after[1], high))

    def _after(self, user: ir.Node) -> Range | None:
        """The range that matters before a node, from what is known after it."""
        result = user.outputs[0]
        if (role(user) not in (Role.CLAMPS, Role.MOVES) and user.op_type != "HardSwish") or len(user.outputs) > 1:
            return None
        span = pinned.span if (pinned := _next_pinned(result)) else self._span(result)
        return span and (-3, max(span[1], 3)) if user.op_type == "HardSwish" else span


def _next_pinned(value: ir.Value) -> Grid | None:
    """The trained grid that all readers round this value to, at once or after operators that commute with that."""
    grids = set()
    for user in value.consumers():
        kind = role(user)
        if kind is Role.PINNED:
            grids.add(user.outputs[0].meta[PINNED])
        elif kind in (Role.CLAMPS, Role.MOVES):
            grids.update(map(_next_pinned, user.outputs))
        elif user.op_type != "Shape":
            return None
    return grids.pop() if len(grids) == 1 and not value.is_graph_output() else None


def _zero_after(node: ir.Node | None) -> float | None:
    """The input for which a run of scalar scales and shifts gives zero."""
    line = affine(node) if node and role(node) is Role.RELABELS else None
    if node is None or line is None:
        return None
    return ((_zero_after(sole_user(node.outputs[0])) or 0) - line.shift.item()) / line.scale.item()
