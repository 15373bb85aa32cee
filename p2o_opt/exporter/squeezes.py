"""Paddle's squeeze drops a dynamic axis only when its size is 1, so the rank of its result is not fixed.

ONNX's operators need a rank. So the axes stay while what follows is blind to them, as far as a Reshape or an output.
"""

from dataclasses import dataclass

import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.infer import infer
from p2o_opt.graph.query import UNARY, argument, constant, operands

UNSETTLED = "unsettled squeeze"  # in the meta of its result
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Clip", "Cast", "Identity", "Exp", "Log", "Sqrt", "Abs")
_IF_OF_TWO_RANKS = 11  # the opset


@dataclass(frozen=True)
class Unsettled:
    axes: list[int]  # those that go if their size is 1
    doubt: str  # the warning that holds while the rank is fixed, if any


def settle_squeezes(graph: ir.Graph, opset: int) -> list[str]:
    """Make them exact in place, where that can be done. Returns the warnings that no longer hold."""
    settled = []
    for node in list(graph):
        result = node.outputs[0]
        squeeze: Unsettled | None = result.meta.pop(UNSETTLED, None)
        if squeeze is None or (later := _blind_followers(result, squeeze.axes[0], opset)) is None:
            continue
        outputs = {value: value.shape for value in (result, *later) if value.is_graph_output()}
        if outputs and opset < _IF_OF_TWO_RANKS:
            continue
        node.op_type = "Identity"
        node.attributes.clear()
        node.resize_inputs(1)
        for value in (result, *later):
            value.shape = None
            infer(value.producer() or node, opset)
        for value, declared in outputs.items():
            g = Builder(opset)
            squeezed = _without_ones(g, value, squeeze.axes)
            squeezed.name, squeezed.shape, value.name = value.name, ir.Shape([None] * len(declared or ())), None
            graph.extend(g.nodes)
            graph.outputs[graph.outputs.index(value)] = squeezed
        for use in (use for value in (result, *later) for use in value.consumers() if use.op_type == "Reshape"):
            _forget_sizes(use, opset)
        settled.append(squeeze.doubt)
    return settled


def _blind_followers(value: ir.Value, first: int, opset: int) -> list[ir.Value] | None:
    """What is computed from the value up to each Reshape. None if some step counts on the axes from `first` on."""
    found = []
    for node, index in value.uses():
        if node.op_type == "Reshape" and index == 0 and (target := constant(node.inputs[1])) is not None:
            if 0 in target[first:]:
                return None
            continue
        is_alone = all(x is value or (constant(x) is not None and not x.shape) for x in operands(node))
        is_softmax = node.op_type == "Softmax" and opset >= 13 and 0 <= argument(node, "axis", -1) < first
        if not (is_alone and (is_softmax or node.op_type in (*UNARY, *_ARITHMETIC))):
            return None
        if node.graph is not value.graph or (later := _blind_followers(node.outputs[0], first, opset)) is None:
            return None
        found += [node.outputs[0], *later]
    return found


def _forget_sizes(start: ir.Node, opset: int) -> None:
    """A Reshape's -1, and whatever follows from it, was worked out for axes of size 1."""
    stale = {start}
    for node in start.graph or ():
        if node in stale:
            for value in node.outputs:
                value.shape = value.shape and ir.Shape([None] * len(value.shape))
                value.meta.pop("contents", None)
                stale.update(value.consumers())
            infer(node, opset)


def _without_ones(g: Builder, x: ir.Value, axes: list[int]) -> ir.Value:
    result = x
    for axis in reversed(axes):
        if g.size(x, axis) == 1:
            result = g.Squeeze(result, axes=[axis])
            continue
        drop, keep = Builder(g.opset), Builder(g.opset)
        then = ir.Graph([], [drop.Squeeze(result, axes=[axis])], nodes=drop.nodes, name="drop")
        otherwise = ir.Graph([], [keep.Identity(result)], nodes=keep.nodes, name="keep")
        result = g.custom("", "If", g.Equal(g.shape(x, axis), 1), like=x, then_branch=then, else_branch=otherwise)
        result.shape = None
    return result
