"""The sizes of input at which a graph changes its ways: the constants that it slices by, and compares sizes with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from p2o_opt.graph.model import all_nodes
from p2o_opt.graph.query import argument, constant, dims, operands, reads

_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Min", "Max", "Clip")
_SIZED_BY_DATA = ("NonZero", "NonMaxSuppression", "Compress", "Unique")
_OPEN_END = 2**31 - 1


@dataclass(frozen=True)
class Threshold:
    size: int
    stride: int  # how many of the input's elements make one of the sliced axis, as far as convolutions tell
    may_be_batch: tuple[bool, ...]  # whether the axis is the first; both answers where that is unknown
    is_compared: bool = False  # so that the size itself is a case of its own

    def missed_by(self, tried: Sequence[int]) -> list[int]:
        """Sizes of input on each side that none of these is on."""
        if not tried:
            return []
        below, at, above = ((self.size + step) * self.stride for step in (-1, 0, 1))
        is_missed = {below: min(tried) > below, at: self.is_compared and at not in tried, above: max(tried) < above}
        return [size for size, missed in is_missed.items() if missed]


def size_thresholds(model: ir.Model) -> Iterator[Threshold]:
    strides: dict[ir.Value, int] = {}
    sizes, by_data = set[ir.Value](), set[ir.Value]()  # values computed from shapes alone, and those after an NMS
    for node in all_nodes(model):
        if node.domain:
            continue
        if node.op_type in _SIZED_BY_DATA or by_data.intersection(reads(node)):
            by_data.update(node.outputs)
            continue
        computed = [value for value in operands(node) if constant(value) is None]
        stride = min((strides.get(value, 1) for value in computed), default=1)
        own = max(node.attributes.get_ints("strides") or [1]) if node.op_type != "ConvTranspose" else 1
        strides.update(dict.fromkeys(node.outputs, stride * own))
        is_of_sizes = bool(computed) and sizes.issuperset(computed)
        if is_of_sizes or node.op_type in ("Shape", "Size"):
            sizes.update(node.outputs)
        if node.op_type == "Slice" and computed:
            yield from _of_slice(node, stride)
        elif node.op_type in _COMPARISONS and is_of_sizes:
            arrays = [array for array in map(constant, node.inputs) if array is not None and array.size <= 4]
            for size in {int(n) for array in arrays for n in array.flat if 0 < n < _OPEN_END}:
                yield Threshold(size, stride, (False, True), is_compared=True)


def _of_slice(node: ir.Node, stride: int) -> Iterator[Threshold]:
    shape = dims(node.inputs[0]) or ()
    for bounds in filter(None, (argument(node, "starts"), argument(node, "ends"))):
        for axis, bound in zip(argument(node, "axes", range(len(bounds))) or (), bounds, strict=False):
            if -len(shape) <= axis < len(shape) and not isinstance(shape[axis], int) and 0 < abs(bound) < _OPEN_END:
                is_batch = axis % len(shape) == 0
                yield Threshold(abs(bound), 1 if is_batch else stride, (is_batch,))
