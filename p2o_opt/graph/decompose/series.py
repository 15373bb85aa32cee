"""Ranges and running totals, written with older operators."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx_ir import Value

from p2o_opt.errors import NeedsOpset
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.decompose import decomposes
from p2o_opt.graph.infer import refine
from p2o_opt.graph.nested import loop, parameter
from p2o_opt.graph.query import dims, scalar

Combine = Callable[[Builder, Value, Value], Value]


@decomposes("Range")
def range_(g: Builder, *bounds: Any) -> Value:
    like = next((bound for bound in bounds if isinstance(bound, Value)), None) or g.const(bounds)
    start, limit, delta = (bound if isinstance(bound, Value) else g.const(bound, like) for bound in bounds)
    steps = g.Div(g.Sub(g.cast(limit, "float64"), g.cast(start, "float64")), g.cast(delta, "float64"))
    known = scalar(steps)
    count = g.Relu(g.Ceil(steps)) if known is None else max(int(np.ceil(known)), 0)
    # One element more, then one less: NonZero gives an empty tensor no reliable shape.
    counted = g.Reshape(g.NonZero(g.ConstantOfShape(g.Add(g.vector(count), 1), value=np.ones(1, bool))), [-1])
    index = g.cast(g.Slice(counted, [0], [-1]), like)
    refine(index, None if known is None else [count])
    index = index if scalar(delta) == 1 else g.Mul(index, delta)
    return index if scalar(start) == 0 else g.Add(index, start)


@decomposes("CumSum")
def cumulative_sum(g: Builder, x: Value, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return running(g, lambda g, a, b: g.Add(a, b), 0, x, _fixed(axis, "CumSum", 14), exclusive, reverse)


@decomposes("CumProd")
def cumulative_product(g: Builder, x: Value, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Value:
    return running(g, lambda g, a, b: g.Mul(a, b), 1, x, _fixed(axis, "CumProd", 26), exclusive, reverse)


def _fixed(axis: Any, op_type: str, opset: int) -> int:
    known = scalar(axis) if isinstance(axis, Value) else axis
    if known is None:
        raise NeedsOpset(f"ONNX's {op_type}, along an axis that is computed at run time,", opset)
    return int(known)


def running(
    g: Builder, combine: Combine, neutral: float, x: Value, axis: int, exclusive: int = 0, reverse: int = 0
) -> Value:
    """A running total in log2(size) rounds. Each combines the totals with themselves, shifted twice as far."""
    axis %= g.rank(x)
    size, padding = g.shape(x, axis), g.Expand(g.const(neutral, x), g.Shape(x))

    def shifted(g: Builder, totals: Value, by: Any) -> Value:
        start = by if reverse else g.Sub(size, by)
        joined = g.Concat(*((totals, padding) if reverse else (padding, totals)), axis=axis)
        return g.Slice(joined, start, g.Add(size, start), [axis])

    totals = shifted(g, x, [1]) if exclusive else x
    if (known := g.size(x, axis)) is not None:
        for power in range(max(known - 1, 0).bit_length()):
            totals = combine(g, totals, shifted(g, totals, [2**power]))
    else:
        body, first = Builder(g.opset), g.const([1])
        by, so_far = parameter(first.type, [1]), parameter(x.type, dims(x))
        doubled = body.Add(by, by)
        results = [
            body.Reshape(body.Less(doubled, size), []),
            doubled,
            combine(body, so_far, shifted(body, so_far, by)),
        ]
        totals = loop(g, g.Reshape(g.Less(first, size), []), [first, totals], [by, so_far], (body, results))[1]
    refine(totals, dims(x))
    return totals
