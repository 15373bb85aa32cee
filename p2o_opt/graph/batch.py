"""Freeing the batch of a model that was exported for a fixed one.

An exporter writes the batch that it saw into constants, above all into each Reshape. To find them, the graph's shapes
are inferred side by side for that batch and for a larger one: an axis on which the two differ holds the batch.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import onnx
import onnx_ir as ir

from p2o_opt.graph.builder import Builder, const
from p2o_opt.graph.contents import evaluate
from p2o_opt.graph.infer import infer
from p2o_opt.graph.load import infer_afresh
from p2o_opt.graph.model import named_values, opset_of, tidy
from p2o_opt.graph.query import Dim, argument, constant, dims, operand, place
from p2o_opt.limits import MAX_RANK

_LARGER = 7  # times the exported batch
_SHAPE_OPERAND = {"Reshape": 1, "Resize": 3}
_STATE_OPERANDS = {"LSTM": (5, 6), "GRU": (5,), "RNN": (5,)}


@dataclass(frozen=True)
class _Repair:
    """One operand of a node, which must have `size` on an axis for each sample: as a shape, or by repeating it."""

    result: str
    operand: int
    axis: int
    size: int


@dataclass
class Trace:
    axes: dict[str, int] = field(default_factory=dict)  # for tensors that have their samples one after another
    lost: str | None = None  # the first node that takes a batch and gives none


def repair_batch(model: ir.Model, sizes: Mapping[str, Sequence[int]], batched: Sequence[str]) -> Trace:
    """Edit the model so that its constants follow the batch. `sizes` are those of inputs that it takes as it is."""
    tracer = _Tracer(model, sizes, batched)
    values = named_values(model)
    for repair in tracer.repairs:
        node = values[repair.result].producer()
        assert node is not None
        g = Builder(opset_of(model))
        size = g.shape(values[batched[0]], 0)
        _apply(g, node, repair, size if repair.size == 1 else g.Mul(size, repair.size))
    infer_afresh(model)
    tidy(model)
    return tracer.trace


def _apply(g: Builder, node: ir.Node, repair: _Repair, size: ir.Value) -> None:
    old = node.inputs[repair.operand]
    assert old is not None and node.graph is not None
    if node.op_type in _SHAPE_OPERAND:
        before, after = (g.Slice(old, starts=[a], ends=[b]) for a, b in ((0, repair.axis), (repair.axis + 1, MAX_RANK)))
        new = g.vector(before, size, after)
    else:
        repeats = g.Div(size, g.shape(old, repair.axis))
        new = g.Tile(old, g.vector([1] * repair.axis, repeats, [1] * (g.rank(old) - repair.axis - 1)))
    node.graph.insert_before(node, g.nodes)
    node.replace_input_with(repair.operand, new)


class _Tracer:
    def __init__(self, model: ir.Model, sizes: Mapping[str, Sequence[int]], batched: Sequence[str]) -> None:
        self.opset, self.batch = opset_of(model), sizes[batched[0]][0]
        self.trace, self.repairs = Trace(dict.fromkeys(batched, 0)), list[_Repair]()
        # By an axis's size, where it is [T, batch] merged into one: T. Such an axis is not in `trace.axes`.
        self.outer: dict[int, int] = {}
        larger = {name: [sizes[name][0] * _LARGER, *sizes[name][1:]] for name in batched}
        small, large = _with_inputs(model, sizes), _with_inputs(model, {**sizes, **larger})
        self.small: dict[ir.Value, ir.Value] = dict(zip(large.inputs, small.inputs, strict=True))
        for was, now in zip(list(small), list(large), strict=True):
            self.small.update(zip(now.outputs, was.outputs, strict=True))
            if not self._infer(was):
                continue
            self._repair(now, was)
            fits = self._infer(now)
            self._record(now, fits)

    def _infer(self, node: ir.Node) -> bool:
        for value in node.outputs:
            value.shape = value.shape and ir.Shape([None] * len(value.shape))
        try:
            infer(node, self.opset)
        except onnx.shape_inference.InferenceError:
            return False
        if (known := evaluate(node)) is not None:
            node.outputs[0].const_value = const(known).const_value
        return True

    def _axis(self, value: ir.Value | None) -> int | None:
        """The axis that grew with the batch."""
        if value is None or value not in self.small:
            return None
        pairs = enumerate(zip(dims(self.small[value]) or (), dims(value) or (), strict=False))
        return next((axis for axis, (a, b) in pairs if isinstance(a, int) and a and b == a * _LARGER), None)

    def _record(self, node: ir.Node, fits: bool) -> None:
        axes = {value: axis for value in node.outputs if (axis := self._axis(value)) is not None}
        for value, axis in axes.items():
            if (dims(self.small[value]) or ())[axis] not in self.outer:
                self.trace.axes[value.name or ""] = axis
        takes_batch = node.op_type not in ("Shape", "Size") and any(self._axis(x) is not None for x in node.inputs)
        is_static = node.outputs[0].shape is not None and node.outputs[0].shape.is_static()
        if takes_batch and not self.trace.lost and (not fits or (is_static and not axes)):
            self.trace.lost = place(node)

    def _repair(self, node: ir.Node, small: ir.Node) -> None:
        source = next((value for value in node.inputs if self._axis(value) is not None), None)
        if source is None or node.domain:
            return
        axis = self._axis(source)
        assert axis is not None
        if node.op_type in _SHAPE_OPERAND:
            if source is node.inputs[0]:
                self._repair_shape(node, small, axis)
        elif node.op_type == "Concat" and argument(node, "axis") % len(dims(source) or ()) != axis:
            self._repeat(node, small, range(len(node.inputs)), axis)  # as a transformer's class token needs
        elif node.op_type in _STATE_OPERANDS:
            self._repeat(node, small, _STATE_OPERANDS[node.op_type], axis)

    def _repair_shape(self, node: ir.Node, small: ir.Node, axis: int) -> None:
        index = _SHAPE_OPERAND[node.op_type]
        target, before, after = constant(operand(node, index)), _static(small.inputs[0]), _static(small.outputs[0])
        if target is None or not before or not after or len(target) != len(after):
            return
        if node.op_type == "Reshape":
            ahead = math.prod(before[:axis]) * self.outer.get(before[axis], 1)
            if (new_axis := _axis_after(ahead, self.batch, after)) is None:
                return
            if ahead > math.prod(after[:new_axis]):
                self.outer[after[new_axis]] = ahead // math.prod(after[:new_axis])
            is_copied = target[new_axis] == 0 and new_axis == axis
            if is_copied or target[new_axis] == -1:
                return
            axis = new_axis
        if target[axis] != after[axis] * _LARGER:
            repair = _Repair(node.outputs[0].name or "", index, axis, after[axis] // self.batch)
            self._try(node, repair)

    def _repeat(self, node: ir.Node, small: ir.Node, indices: Sequence[int], axis: int) -> None:
        for index in indices:
            sizes = _static(operand(small, index))
            if len(sizes) > axis and self._axis(node.inputs[index]) is None and sizes[axis] % self.batch == 0:
                self._try(node, _Repair(node.outputs[0].name or "", index, axis, sizes[axis] // self.batch))

    def _try(self, node: ir.Node, repair: _Repair) -> None:
        self.repairs.append(repair)
        node.outputs[0].shape = ir.Shape([None] * len(dims(self.small[node.outputs[0]]) or ()))
        _apply(Builder(self.opset), node, repair, const([repair.size * self.batch * _LARGER]))


def _with_inputs(model: ir.Model, sizes: Mapping[str, Sequence[int]]) -> ir.Graph:
    graph = model.clone().graph
    for value in graph.inputs:
        value.shape = ir.Shape(sizes[value.name or ""])
    return graph


def _static(value: ir.Value | None) -> list[int]:
    """Empty unless every size is known."""
    sizes: Sequence[Dim] = dims(value) or ()
    known = [size for size in sizes if isinstance(size, int)]
    return known if len(known) == len(sizes) else []


def _axis_after(ahead: int, batch: int, shape: Sequence[int]) -> int | None:
    """The axis of a reshaped tensor that the batch falls in, given the product of the sizes that were ahead of it.

    A batch of 1 could fall on either side of a boundary. It is taken to lead an axis, unless that is the last one.
    """
    starts = [math.prod(shape[:axis]) for axis in range(len(shape))]
    within = [a for a, start in enumerate(starts) if start and ahead % start == 0 == start * shape[a] % (ahead * batch)]
    leads = [axis for axis in within if starts[axis] == ahead]
    if leads and (leads[0] < len(shape) - 1 or shape[-1] == batch):
        return leads[0]
    return within[0] if within else None
