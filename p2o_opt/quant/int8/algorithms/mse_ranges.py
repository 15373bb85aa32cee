"""A scale for each tensor: from training where it chose one, else from calibration, else from its hints."""

import functools
import math
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.query import operands, producer, sole_user
from p2o_opt.optimize.affine import affine
from p2o_opt.quant.int8.gated import gated
from p2o_opt.quant.int8.observers import HistogramObserver
from p2o_opt.quant.int8.placement import PINNED, Role, role, useful_range
from p2o_opt.quant.int8.qparams import QParams, Range, qparams_over, symmetric_over

_FOR_ROOM = 0.05  # the share by which all the rounding's noise may grow, for values that no sample reached
_MOST_ROOM = 2  # times the extremes that were seen
_COARSER = 1.7  # than its own, for a tensor to share a scale; rounding twice would cost about as much


@dataclass(frozen=True)
class Ranges:
    dtype: str
    symmetric: bool
    seen: Mapping[ir.Value, HistogramObserver]
    thresholds: Mapping[str, float]
    sets_the_noise: Callable[[ir.Value], bool]
    _of_group: dict[ir.Value, QParams | None] = field(default_factory=dict)

    def qparams(self, value: ir.Value) -> QParams | None:
        if pinned := _next_pinned(value):
            return pinned.unbounded()
        span = self._span(value)
        if span is None:
            return None
        calibrated = span
        if self.symmetric:
            return symmetric_over(span, self.dtype)
        for user in value.consumers():  # a shift that follows moves the zero point, which must stay in the type's range
            if (root := _zero_after(user)) is not None:
                width = span[1] - span[0]
                span = (min(span[0], root), max(span[1], root)) if span[0] - width < root < span[1] + width else span
        gates = list(filter(None, map(gated, value.consumers())))
        anchor = next((gate.reach for gate in gates if gate.kind == "hard" and gate.gains is None), 0)
        own = qparams_over(span, self.dtype, anchor)
        shared = None if gates or span != calibrated else self._shared(value)
        return shared if shared and shared.scale <= _COARSER * own.scale else own

    def noise(self, value: ir.Value) -> float:
        """The squared relative error of the model's results from rounding this tensor, as the gradients estimate it."""
        return self._fitted[value][1] if value in self.seen else 0

    def _shared(self, value: ir.Value) -> QParams | None:
        """One scale for a Concat and its parts. They are then copied into it, and not rounded a second time."""
        if value not in self._of_group:
            group = _copied_together(value)
            made = [each for each in group if not _copies(each.producer())]
            spans = [self._span(each) for each in made if each in self.seen]
            shared = None
            if any(producer(each, "Concat") for each in group) and (known := list(filter(None, spans))):
                shared = qparams_over((min(low for low, _ in known), max(high for _, high in known)), self.dtype)
            self._of_group.update(dict.fromkeys(group, shared))
        return self._of_group[value]

    @functools.cached_property
    def _fitted(self) -> dict[ir.Value, tuple[Range, float]]:
        levels = int(np.iinfo(self.dtype).max) - int(np.iinfo(self.dtype).min)
        return {x: each.best_range(levels, useful_range(x), self.symmetric) for x, each in self.seen.items()}

    @functools.cached_property
    def _spare_noise(self) -> float:
        """What each tensor may add by a wider range. Most add next to none, and so get room for larger values."""
        noises = [noise for x, (_, noise) in self._fitted.items() if self.sets_the_noise(x)]
        return _FOR_ROOM * statistics.fmean(noises or [0])

    def _span(self, value: ir.Value) -> Range | None:
        (low, high), seen = useful_range(value), self.seen.get(value)
        if seen:
            (bottom, top), noise = self._fitted[value]
            room = math.sqrt(1 + self._spare_noise / noise) if noise else 1
            return max(bottom * room, seen.low * _MOST_ROOM, low), min(top * room, seen.high * _MOST_ROOM, high)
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


def _copies(node: ir.Node | None) -> bool:
    return node is not None and (
        role(node) in (Role.CLAMPS, Role.MOVES) or (node.op_type == "Concat" and role(node) is not None)
    )


def _copied_together(value: ir.Value) -> set[ir.Value]:
    """The tensors that only copying and clamping lie between."""
    group, stack = {value}, [value]
    while stack:
        each = stack.pop()
        for node in (each.producer(), *each.consumers()):
            if node is not None and _copies(node):
                data = operands(node) if node.op_type == "Concat" else operands(node)[:1]
                stack += (fresh := [other for other in (*data, *node.outputs) if other not in group])
                group.update(fresh)
    return group


def _saturation(value: ir.Value) -> Range | None:
    """The range before a HardSwish, beyond which the trained scale after it saturates anyway."""
    user = sole_user(value)
    pinned = _next_pinned(user.outputs[0]) if user and user.op_type == "HardSwish" else None
    return (-3, max(pinned.span[1], 3)) if pinned else None


def _next_pinned(value: ir.Value) -> QParams | None:
    """The trained scale that all consumers round this value to, at once or after operators that commute with that."""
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
