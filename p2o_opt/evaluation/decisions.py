"""The tensors that cannot be compared value for value: those after a decision, such as NMS, or after chance."""

from collections.abc import Callable

import onnx_ir as ir

from p2o_opt.graph.layers import LAYER_OPS
from p2o_opt.graph.model import all_nodes, named_values
from p2o_opt.graph.query import RANDOM, argument, operands, producer, reads

# Operators whose result can jump when a float input moves by one rounding.
_DECISIONS = {
    *("ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "NonZero", "Unique", "Hardmax", "Sign", "Mod"),
    *("Floor", "Ceil", "Round", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "If", "Loop", "Scan"),
    *("QuantizeLinear", "DynamicQuantizeLinear"),
}


def after_decisions(model: ir.Model) -> set[str]:
    """The tensors that can jump when an input moves by one rounding."""
    return _downstream(model, _decides)


def after_chance(model: ir.Model) -> set[str]:
    """The tensors that depend on a random operator; all of them, if one is in a subgraph."""
    if any(node.op_type in RANDOM and node.graph is not model.graph for node in all_nodes(model)):
        return set(named_values(model))
    return _downstream(model, _is_random)


def smooth_results(model: ir.Model, logits: bool = True) -> list[str]:
    """The outputs or, where they follow a decision such as NMS or argmax, the float tensors that it is made on.

    With `logits`, its input stands in for a Softmax, whose own error says more about near ties than about the model.
    """
    decided = after_decisions(model)
    learnt: set[ir.Value] = set()
    results = [value for value in model.graph.outputs if value.name not in decided]
    for node in model.graph:
        sources = [value for value in reads(node) if value in learnt]
        if node.outputs[0].name in decided:
            results += [value for value in sources if value.name not in decided]
        if (sources and node.op_type != "Shape") or node.op_type in LAYER_OPS:
            learnt.update(node.outputs)
    if logits:
        results = [operands(last)[0] if (last := producer(value, "Softmax")) else value for value in results]
    return list(dict.fromkeys(value.name for value in results if value.name and value.dtype == ir.DataType.FLOAT))


def _downstream(model: ir.Model, starts: Callable[[ir.Node], bool]) -> set[str]:
    names: set[str] = set()
    for node in model.graph:
        if starts(node) or any(value.name in names for value in reads(node)):
            names.update(value.name or "" for value in node.outputs)
    return names


def _is_random(node: ir.Node) -> bool:
    return node.op_type in RANDOM or (node.op_type == "Dropout" and argument(node, "training_mode", False) is not False)


def _decides(node: ir.Node) -> bool:
    truncates = node.op_type == "Cast" and not _is_float(node.outputs[0])
    return (node.op_type in _DECISIONS or truncates) and any(map(_is_float, reads(node)))


def _is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()
