"""Loops, as ONNX's Loop.

The body is lowered on the assumption that each variable keeps the type and sizes with which it enters. Whatever the
body does not then preserve is given up, and it is lowered again, so the sizes that remain are proven by induction.
"""

from dataclasses import dataclass, replace
from typing import cast

from onnx_ir import SequenceType, Value

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.arrays import Items, Sizes, absent_like, holding, items_of, shared_sizes
from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.branches import passed_on
from p2o_opt.exporter.program import Op, Var
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.model import discard
from p2o_opt.graph.nested import loop, parameter
from p2o_opt.graph.query import dims, producer, scalar
from p2o_opt.limits import MAX_LOOP_DEPTH

legacy("while", "Condition", "")

_MAX_ATTEMPTS = 20


@dataclass(frozen=True)
class _State:
    """A variable that the body writes, and what is assumed of it in every iteration."""

    var: Var
    start: Value | None
    sizes: Sizes = None
    items: Items | None = None
    is_fixed: bool = False  # the body hands it on as it is

    @classmethod
    def entering(cls, var: Var, start: Value | None) -> "_State":
        return cls(var, start, dims(start), None if start is None else items_of(start))

    def loosened(self) -> "_State":
        return self if self.sizes is None else replace(self, sizes=(None,) * len(self.sizes))


@lowers("while")
def while_(g: Context, condition: Value, *starts: Value) -> tuple[Value | None, ...]:
    op = g.op
    if scalar(condition) is not None and not scalar(condition):
        return starts
    if len(g.scope.maps) > MAX_LOOP_DEPTH:
        raise Unsupported(f"it is nested more than {MAX_LOOP_DEPTH} blocks deep")
    states = [_State.entering(var, start) for var, start in zip(op.blocks[0].inputs, starts, strict=True)]
    states += [_State.entering(var, g.carried(var)) for var in op.carried]
    for _ in range(_MAX_ATTEMPTS):
        body, noted = g.child(), len(g.notes.inexact)
        try:
            parameters, ends = _lower_body(body, op, states)
            revised = [_revise(g, *each) for each in zip(states, parameters, ends, strict=True)]
        except Unsupported:  # the sizes of a start that the body does not use may not fit it
            if (revised := [state.loosened() for state in states]) == states:
                raise
        else:
            if revised == states:
                break
        for node in body.nodes:
            discard(node)
        del g.notes.inexact[noted:]
        states = revised
    else:
        raise Unsupported("the types of its variables do not settle")
    results = _emit(g, g.scalar(condition, "bool"), body, states, parameters, ends)
    for var, value in zip(op.carried, results[len(starts) :], strict=True):
        g.write(var, value)
    return tuple(results)


def _lower_body(body: Context, op: Op, states: list[_State]) -> tuple[list[Value | None], list[Value | None]]:
    parameters = [
        state.start
        if state.start is None or state.is_fixed
        else holding(parameter(state.start.type, state.sizes), state.items)
        for state in states
    ]
    for state, value in zip(states, parameters, strict=True):
        if value is not None:
            body.scope[state.var.name], body.lods[state.var.name] = value, ()
    body.lower(op.blocks[0])
    ends = [body.carried(var) for var in [*op.blocks[0].outputs[1:], *op.carried]]
    for index, (state, end) in enumerate(zip(states, ends, strict=True)):
        if end is not None and {state.sizes, dims(end)} == {(), (1,)} and not items_of(end):
            ends[index] = body.Reshape(end, list(state.sizes or ()))
    return parameters, ends


def _revise(g: Context, state: _State, given: Value | None, end: Value | None) -> _State:
    """What can still be assumed, now that the body has turned `given` into `end`."""
    while (copy := producer(end, "Identity")) is not None and copy.inputs[0] is given:
        end = given
    if end is None or end is given:
        return replace(state, is_fixed=end is not None)
    start, items = state.start, items_of(end)
    if start is None or state.is_fixed:
        return _State.entering(state.var, start or absent_like(g, end))
    if items is not None:
        is_unwritten = state.items is None or state.items.are_none
        if is_unwritten and (start.type != end.type or (shared_sizes(state.sizes, dims(end)) is None and dims(end))):
            state = _State.entering(state.var, absent_like(g, end))
        return replace(state, sizes=shared_sizes(state.sizes, dims(end)), items=(state.items or items) | items)
    if start.type != end.type:  # Paddle's placeholder for a variable that is first set inside the loop
        return replace(state, start=g.cast(start, end))
    return replace(state, sizes=shared_sizes(state.sizes, dims(end)))


def _emit(
    g: Context,
    condition: Value,
    body: Context,
    states: list[_State],
    parameters: list[Value | None],
    ends: list[Value | None],
) -> list[Value | None]:
    results = [state.start for state in states]
    moving = {
        index: (state.start, given, passed_on(body, end) if isinstance(end.type, SequenceType) else end)
        for index, (state, given, end) in enumerate(zip(states, parameters, ends, strict=True))
        if state.start and given and end and not state.is_fixed
    }
    if moving:
        starts, inputs, outputs = zip(*moving.values(), strict=True)
        goes_on = body.scalar(cast(Value, body.read(g.op.blocks[0].outputs[0])), "bool")
        for index, result in zip(moving, loop(g, condition, starts, inputs, (body, [goes_on, *outputs])), strict=True):
            results[index] = holding(result, states[index].items)
    return results
