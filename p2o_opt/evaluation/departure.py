"""Where two models part: their inner tensors, compared by name."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import onnx_ir as ir

from p2o_opt.data.samples import Feed
from p2o_opt.evaluation.difference import Difference, difference
from p2o_opt.evaluation.tolerance import Tolerance, by_tensor
from p2o_opt.graph.layers import LAYER_OPS
from p2o_opt.graph.model import named_values
from p2o_opt.graph.query import reads
from p2o_opt.runtime.stream import stream


def shared_names(reference: ir.Model, candidate: ir.Model) -> list[str]:
    """The computed tensors that both models have, in the reference's order."""
    theirs = named_values(candidate)
    return [name for name, value in named_values(reference).items() if name in theirs and _alike(value, theirs[name])]


def paired(
    reference: ir.Model, candidate: ir.Model, feed: Feed, names: Collection[str]
) -> Iterator[tuple[str, Any, Any]]:
    """Each shared tensor's name, its value in the candidate, and in the reference. Only a few are held at once."""
    names = set(names)
    theirs, early = stream(candidate, feed, names), dict[str, Any]()
    for name, want in stream(reference, feed, names):
        while name not in early:
            early.update([next(theirs)])
        yield name, early.pop(name), want


def first_departure(
    reference: ir.Model, candidate: ir.Model, feed: Feed, tolerance: Tolerance, skip: Collection[str] = ()
) -> tuple[str, Difference] | None:
    """The earliest shared tensor on which the models disagree."""
    names = [name for name in shared_names(reference, candidate) if name not in skip]
    tolerances = by_tensor(tolerance, reference)
    for name, got, want in paired(reference, candidate, feed, names):
        gap = difference(got, want)
        if not tolerances[name].allows(gap):
            return name, gap
    return None


def first_lasting(model: ir.Model, errors: Mapping[str, float], limit: float) -> str | None:
    """The first tensor over the limit that no later layer makes good, as it would scaled or padded channels."""
    repaired: set[ir.Value] = set()
    for node in reversed(model.graph):
        agrees = node.op_type in LAYER_OPS and errors.get(node.outputs[0].name or "", float("inf")) <= limit
        if agrees or repaired.intersection(node.outputs):
            repaired.update(reads(node))
    names = {value.name for value in repaired}
    return next((name for name, error in errors.items() if error > limit and name not in names), None)


def _alike(a: ir.Value, b: ir.Value) -> bool:
    """A name that `tidy` invented, such as `Add.3`, says nothing about what the tensor is."""
    first, second = a.producer(), b.producer()
    if first is None or second is None:
        return False
    invented = (a.name or "").partition(".")[0] in (first.op_type, second.op_type)
    return isinstance(a.type, ir.TensorType) and a.type == b.type and not invented
