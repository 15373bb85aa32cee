"""How a Paddle tensor array is held: as an ONNX sequence, or, before If and Loop took those, as its items stacked.

Either way, the value records what is proven of the shape that its items share.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder, data_type
from p2o_opt.graph.infer import refine
from p2o_opt.graph.nested import loop, parameter
from p2o_opt.graph.query import Dim, dims, same_dim

SEQUENCE_OPSET = 13
Sizes = tuple[Dim | None, ...] | None  # None for what is unknown: one size, or even the rank


@dataclass(frozen=True)
class Items:
    sizes: Sizes = None
    are_none: bool = False  # the array is certainly empty

    def __or__(self, other: "Items") -> "Items":
        """What holds of the items of both."""
        if self.are_none or other.are_none:
            return other if self.are_none else self
        return Items(shared_sizes(self.sizes, other.sizes))


def shared_sizes(a: Sizes, b: Sizes) -> Sizes:
    if a is None or b is None or len(a) != len(b):
        return None
    return tuple(p if same_dim(p, q) else None for p, q in zip(a, b, strict=True))


def items_of(value: ir.Value) -> Items | None:
    """None if the value is a plain tensor."""
    return value.meta.get("items")


def holding(array: ir.Value, items: Items | None) -> ir.Value:
    if items is not None:
        array.meta["items"] = items
    return array


def empty_array(g: Builder, dtype: Any) -> ir.Value:
    if g.opset < SEQUENCE_OPSET:
        return holding(g.const(np.empty(0), dtype), Items(are_none=True))
    return holding(g.SequenceEmpty(dtype=int(data_type(dtype))), Items(are_none=True))


def item_at(g: Builder, array: ir.Value, index: ir.Value) -> ir.Value:
    at = g.scalar(index, "int64")
    item = g.Gather(array, at, axis=0) if g.opset < SEQUENCE_OPSET else g.SequenceAt(array, at)
    refine(item, (items_of(array) or Items()).sizes)
    return item


def part_of(g: Builder, array: ir.Value, start: ir.Value, end: ir.Value) -> ir.Value:
    """`array[start:end]`."""
    if g.opset < SEQUENCE_OPSET:
        return holding(g.Slice(array, start, end, [0]), items_of(array))
    places = g.Slice(g.Range(0, g.SequenceLength(array), 1), start, end)
    body, count, first = Builder(g.opset), g.Size(places), g.const(0)
    step, part = parameter(first.type, ()), parameter(array.type, None)
    following, grown = body.Add(step, 1), body.SequenceInsert(part, body.SequenceAt(array, body.Gather(places, step)))
    results = [body.Less(following, count), following, grown]
    _, whole = loop(g, g.Less(first, count), [first, empty_array(g, array)], [step, part], (body, results))
    return holding(whole, items_of(array))


def stand_in(g: Builder, dtype: Any, sizes: Sequence[Dim | None]) -> ir.Value:
    """Zeros in place of a tensor that a program never reads. Its static sizes are kept, so that they stay proven."""
    return g.Expand(g.const(0, dtype), [size if isinstance(size, int) else 1 for size in sizes])


def absent_like(g: Builder, value: ir.Value) -> ir.Value:
    """What a variable holds on a path that does not write it, where another path writes this value."""
    if items_of(value) is None:
        return stand_in(g, value, dims(value) or ())
    if g.opset >= SEQUENCE_OPSET:
        return empty_array(g, value)
    return holding(stand_in(g, value, [0, *(dims(value) or ())[1:]]), Items(are_none=True))
