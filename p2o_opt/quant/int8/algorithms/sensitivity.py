"""How much noise in each channel of each feature map matters to the model's results.

It is one backward pass that takes all errors as independent (LeCun et al., "Optimal Brain Damage", 1989). A channel's
sensitivity is the squared relative error of the results for each unit of variance that is added to it.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.channels import channel_slice
from p2o_opt.graph.layers import layer
from p2o_opt.graph.query import UNARY, argument, operands
from p2o_opt.optimize.affine import affine
from p2o_opt.quant.int8.gated import gated
from p2o_opt.quant.int8.placement import before_layers
from p2o_opt.quant.observers import ChannelObserver

_PASSING = ("Add", "Sub", "Sum", "AveragePool", "MaxPool", "GlobalMaxPool", "Resize", "Slice", "Pad", "Identity")
_TINY = 1e-30
_FAINT = 1e-4  # of a result's mean energy; a channel with less is judged as if it had this

Maps = Mapping[ir.Value, ChannelObserver]


def sensitivities(graph: ir.Graph, seen: Maps) -> dict[ir.Value, np.ndarray]:
    """A map that no layer follows is a result, and each of its channels is judged by its own size.

    Where an operator has no rule here, the relative error of its input stands for what it does to the results.
    """
    inner = before_layers(graph)
    total = {value: np.zeros(len(each.low)) for value, each in seen.items()}
    for value, each in seen.items():
        if value not in inner or value.is_graph_output():
            total[value] += 1 / (len(each.low) * np.maximum(each.energy, _FAINT * each.energy.mean()) + _TINY)
    for node in reversed(graph):
        if node.op_type == "Shape" or (not inner.intersection(node.outputs) and not layer(node)):
            continue
        for index, x in enumerate(operands(node)):
            if x in seen:
                share = _through(node, index, total, seen) if all(y in seen for y in node.outputs) else None
                total[x] += 1 / (seen[x].energy.sum() + _TINY) if share is None else share
    return total


def _through(node: ir.Node, index: int, total: Mapping[ir.Value, np.ndarray], seen: Maps) -> np.ndarray | None:
    """What one input of the node gets from its results."""
    inputs, y = operands(node), node.outputs[0]
    x, after = inputs[index], total[y]
    if (source := layer(node)) and source.is_conv:
        blocks = source.blocks()
        return np.einsum(
            "goi,go->gi", np.einsum("goik,goik->goi", blocks, blocks), after.reshape(source.groups, -1)
        ).reshape(-1)
    if node.op_type == "Concat" and argument(node, "axis") in (1, -3) and all(value in seen for value in inputs):
        start = sum(len(total[value]) for value in inputs[:index])
        return after[start : start + len(total[x])]
    if node.op_type == "Split" and argument(node, "axis", 0) in (1, -3):
        return np.concatenate([total[value] for value in node.outputs])
    if taken := channel_slice(node):
        share = np.zeros(len(total[x]))
        share[taken] = after
        return share
    if len(after) != len(total[x]):
        return None
    if gated(node) or affine(node) or node.op_type in (*UNARY, "Clip", "PRelu"):
        return (
            after * seen[y].variance / (seen[x].variance + 1e-9 * seen[x].energy + _TINY)
        )  # about the mean squared slope
    if node.op_type == "Mul" and inputs[1 - index] in seen:
        return after * seen[inputs[1 - index]].energy
    if node.op_type == "GlobalAveragePool":
        return after / max(seen[x].positions, 1) ** 0.75  # neighbours err alike, so the mean does not lose all of it
    return after if node.op_type in _PASSING else None
