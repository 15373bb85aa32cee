"""The tensors that cannot be compared value for value: those after a decision, such as NMS, or after chance."""

from collections.abc import Callable, Collection

import onnx_ir as ir

from p2o_opt.graph.layers import LAYER_OPS
from p2o_opt.graph.model import named_values
from p2o_opt.graph.query import RANDOM, argument, reads, subgraphs

# Operators whose result can jump when a float input moves by one rounding.
_DECISIONS = {
    *("ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "NonZero", "Unique", "Hardmax", "Sign", "Mod"),
    *("Floor", "Ceil", "Round", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "If", "Loop", "Scan"),
}
_ROUNDINGS = ("QuantizeLinear", "DynamicQuantizeLinear")


def after_decisions(model: ir.Model) -> set[str]:
    """The tensors that can jump when an input moves by one rounding."""
    return _downstream(model, lambda node: _decides(node) or node.op_type in _ROUNDINGS)


def after_chance(model: ir.Model) -> set[str]:
    """The tensors that depend on a random operator."""
    return _downstream(model, _draws)


def draws(model: ir.Model) -> list[str]:
    """The results of the random operators, or of the nodes that hold one in a subgraph."""
    return [value.name for node in filter(_draws, model.graph) for value in node.outputs if value.name]


def decisions_before_layers(model: ir.Model) -> list[str]:
    """The results of the decisions from which some layer is computed, as a vocoder is from rounded durations."""
    needed, found = set[ir.Value](), list[str]()
    for node in reversed(model.graph):
        if node.op_type in LAYER_OPS or needed.intersection(node.outputs):
            needed.update(reads(node))
            found += [value.name for value in node.outputs if value.name and _decides(node)]
    return found[::-1]


def smooth_results(model: ir.Model, pinned: Collection[str]) -> list[ir.Value]:
    """The outputs, and the float tensors that decisions are made on. Only a `pinned` decision precedes any."""
    decided = _downstream(model, _decides, pinned)
    learnt: set[ir.Value] = set()
    results = list(model.graph.outputs)
    for node in model.graph:
        sources = [value for value in reads(node) if value in learnt]
        if _decides(node) or node.outputs[0].name in decided:
            results += sources
        if (sources and node.op_type != "Shape") or node.op_type in LAYER_OPS:
            learnt.update(node.outputs)
    return [value for value in dict.fromkeys(results) if value.name not in decided and value.dtype == ir.DataType.FLOAT]


def with_pinned(model: ir.Model, names: Collection[str]) -> tuple[ir.Model, dict[str, str]]:
    """A copy that takes these tensors as inputs, so that it can be given another model's. Also, each input's tensor."""
    model, inputs = model.clone(), {}
    for name, value in named_values(model).items():
        if name in names and value.uses():
            model.graph.inputs.append(ir.Value(name=f"{name}.pinned", type=value.type, shape=value.shape))
            for node, index in list(value.uses()):
                node.replace_input_with(index, model.graph.inputs[-1])
            inputs[f"{name}.pinned"] = name
    return model, inputs


def _downstream(model: ir.Model, starts: Callable[[ir.Node], bool], pinned: Collection[str] = ()) -> set[str]:
    names: set[str] = set()
    for node in model.graph:
        if starts(node) or any(value.name in names for value in reads(node)):
            names.update(value.name or "" for value in node.outputs if value.name not in pinned)
    return names


def _draws(node: ir.Node) -> bool:
    return any(map(_is_random, (node, *(inner for body in subgraphs(node) for inner in body.all_nodes()))))


def _is_random(node: ir.Node) -> bool:
    return node.op_type in RANDOM or (node.op_type == "Dropout" and argument(node, "training_mode", False) is not False)


def _decides(node: ir.Node) -> bool:
    truncates = node.op_type == "Cast" and not _is_float(node.outputs[0])
    return (node.op_type in _DECISIONS or truncates) and any(map(_is_float, reads(node)))


def _is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()
