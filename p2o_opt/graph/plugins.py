"""Nodes that neither ONNX nor onnxruntime knows, such as a TensorRT plugin's. They are kept, but cannot be run."""

import functools

import onnx
import onnx_ir as ir

from p2o_opt.graph.fp16_kernels import DOMAIN, FUSED_CONV
from p2o_opt.graph.model import all_nodes, copy_of, tidy
from p2o_opt.graph.query import operands, reads, subgraphs


def is_plugin(node: ir.Node) -> bool:
    return not onnx.defs.has(node.op_type, node.domain) and (node.domain, node.op_type) not in _runtime_operators()


@functools.cache
def _runtime_operators() -> set[tuple[str, str]]:
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    kernels = get_all_opkernel_def()
    here = {(kernel.domain, kernel.op_name) for kernel in kernels if kernel.provider == "CPUExecutionProvider"}
    return here | {(DOMAIN, FUSED_CONV)}  # which only ARM has, and which is simulated elsewhere


def plugins(model: ir.Model) -> list[ir.Node]:
    return list(filter(is_plugin, all_nodes(model)))


def before_plugins(model: ir.Model) -> ir.Model:
    """The part of the model that can run. It returns the outputs that need no plugin, and the plugins' operands.

    Those are named after the plugin's result, so that they match between a model and its optimized form.
    """
    if not plugins(model):
        return model
    part = model.clone()
    blocked, operands_of_plugins = _blocked(part.graph), {}
    for node in filter(is_plugin, part.graph):
        for index, value in enumerate(operands(node)):
            if value.producer() not in blocked:
                operands_of_plugins[f"input {index} of {node.outputs[0].name}"] = value
    outputs = [value for value in part.graph.outputs if value.producer() not in blocked]
    outputs += [copy_of(value, part.graph, name) for name, value in sorted(operands_of_plugins.items())]
    part.graph.outputs.clear()
    part.graph.outputs.extend(outputs or part.graph.inputs)
    tidy(part)
    return part


def unverified(model: ir.Model) -> list[str]:
    """A warning about what `before_plugins` leaves out, if it leaves out anything."""
    if not (nodes := plugins(model)):
        return []
    blocked = _blocked(model.graph)
    names = ", ".join(sorted({f"{node.domain}.{node.op_type}".lstrip(".") for node in nodes}))
    outputs = [value.name for value in model.graph.outputs if value.producer() in blocked]
    return [
        f"NOT VERIFIED in full: onnxruntime cannot run {names}, which is kept as it is. Its inputs were compared, but "
        f"not the {len(blocked - set(nodes))} nodes after it, nor the outputs {outputs}. Check those in its runtime."
    ]


def _blocked(graph: ir.Graph) -> set[ir.Node]:
    """The nodes that are plugins, hold one, or need the result of one."""
    blocked: set[ir.Node] = set()
    for node in graph:
        own = [node, *(inner for body in subgraphs(node) for inner in body.all_nodes())]
        if any(map(is_plugin, own)) or any(value.producer() in blocked for value in reads(node)):
            blocked.add(node)
    return blocked
