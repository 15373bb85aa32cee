"""Work that is done twice, or whose result nothing reads."""

from collections.abc import Hashable

import onnx_ir as ir

from p2o_opt.graph.contents import SMALL
from p2o_opt.graph.layers import LAYER_OPS
from p2o_opt.graph.model import discard, drop_dead, rebuilt
from p2o_opt.graph.query import RANDOM, UNARY, constant, is_read, operands, reads, subgraphs
from p2o_opt.optimize.engine import Pass

merge_duplicates = Pass("merge_duplicates", "Compute a common subexpression once")
prune_control_flow = Pass("prune_control_flow", "Drop the results of an If or a Loop that nothing reads")
hoist_invariants = Pass("hoist_invariants", "Compute before a Loop what is the same in each of its iterations")

_TOTAL = (*LAYER_OPS, *UNARY, "Add", "Sub", "Mul", "Cast", "Shape", "Transpose", "Unsqueeze", "Softmax")


@merge_duplicates.whole
def common_subexpressions(graph: ir.Graph) -> int:
    seen: dict[Hashable, ir.Node] = {}
    merged = 0
    for node in graph:
        if node.domain or node.op_type in (*RANDOM, "Dropout") or any(subgraphs(node)):
            continue
        settings = tuple((name, _setting(node.attributes[name].value)) for name in sorted(node.attributes))
        first = seen.setdefault((node.op_type, tuple(map(_identity, node.inputs)), settings, len(node.outputs)), node)
        if first is not node and not any(v.is_graph_output() or v.name == "" for v in (*node.outputs, *first.outputs)):
            for old, new in zip(node.outputs, first.outputs, strict=True):
                old.replace_all_uses_with(new)
            discard(node)
            merged += 1
    return merged


def _identity(value: ir.Value | None) -> Hashable:
    array = constant(value)
    return value if array is None or array.size > SMALL else (array.dtype.str, array.shape, array.tobytes())


def _setting(value: object) -> Hashable:
    return (value.dtype, str(value.shape), value.tobytes()) if isinstance(value, ir.TensorProtocol) else repr(value)


@prune_control_flow.whole
def unread_results(graph: ir.Graph) -> int:
    dropped = 0
    for node in graph:
        if node.domain == "" and node.op_type in ("If", "Loop"):
            kept = {i for i, value in enumerate(node.outputs) if is_read(value)}
            if kept and node.op_type == "Loop":
                kept = _with_what_they_need(node, kept)
            if kept and len(kept) < len(node.outputs):
                dropped += len(node.outputs) - len(kept)
                _narrow(node, kept)
    return dropped


def _with_what_they_need(loop: ir.Node, kept: set[int]) -> set[int]:
    """Add the carried values that the condition or a kept result depends on, over any number of iterations."""
    body = next(subgraphs(loop))
    carried = {value: index for index, value in enumerate(body.inputs[2:])}
    stack, seen = [body.outputs[0], *(body.outputs[1 + index] for index in kept)], set()
    while stack:
        value = stack.pop()
        if value not in seen:
            seen.add(value)
            if value in carried:
                stack.append(body.outputs[1 + carried[value]])
            elif (producer := value.producer()) is not None and producer.graph is body:
                stack += reads(producer)
    return kept | {index for value, index in carried.items() if value in seen}


def _narrow(node: ir.Node, kept: set[int]) -> None:
    is_loop, inputs = node.op_type == "Loop", list(node.inputs)
    for index in sorted(set(range(len(node.outputs))) - kept, reverse=True):
        for graph in subgraphs(node):
            graph.outputs.pop(index + 1 if is_loop else index)  # a body's first result is the condition
            if is_loop and index + 2 < len(inputs):
                graph.inputs.pop(index + 2)
                inputs.pop(index + 2)
    for graph in subgraphs(node):
        drop_dead(graph)
    rebuilt(node, inputs, [node.outputs[index] for index in sorted(kept)])


@hoist_invariants.whole
def out_of_loops(graph: ir.Graph) -> int:
    """Only operators that cannot fail on any values, since the loop might not have run them at all."""
    moved = 0
    for loop in [node for node in graph if node.op_type == "Loop" and not node.domain]:
        body = next(subgraphs(loop))
        for node in list(body):
            varies = any(value.graph is body for value in operands(node) if constant(value) is None)
            if not (varies or node.domain or node.op_type not in _TOTAL or node.outputs[0].is_graph_output()):
                body.remove(node)
                graph.insert_before(loop, node)
                moved += 1
    return moved
