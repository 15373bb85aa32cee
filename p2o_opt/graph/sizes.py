"""Checks that a graph is within the limits, past which onnxruntime or a pass would take all the memory or time."""

import functools
import math

import onnx_ir as ir

from p2o_opt.errors import Unsupported
from p2o_opt.limits import MAX_ELEMENTS, MAX_GENERATED_ELEMENTS, MAX_INLINED_NODES

_GENERATORS = ("ConstantOfShape", "Expand", "Range", "Tile", "RandomNormal", "RandomUniform")


def check_size(value: ir.Value) -> None:
    """Of an input or a result. A stored weight has no limit, since its file holds it."""
    node, sizes = value.producer(), [size if isinstance(size, int) else None for size in value.shape or ()]
    limit = MAX_GENERATED_ELEMENTS if node is not None and node.op_type in _GENERATORS else MAX_ELEMENTS
    if math.prod(max(size or 1, 1) for size in sizes) > limit:
        what = f"the input {value.name!r}" if node is None else f"the result of {node.op_type}"
        shape = ",".join("?" if size is None else str(size) for size in sizes)
        raise Unsupported(f"{what} has the shape [{shape}], past the limit of {limit:,} elements")


def check_functions(model: ir.Model) -> None:
    """Forty functions that each call the next twice stand for a trillion nodes. A cycle raises RecursionError."""

    @functools.cache
    def inlined(graph: ir.Graph) -> int:
        called = [model.functions.get(node.op_identifier()) for node in graph.all_nodes()]
        return sum(1 if function is None else 1 + inlined(function.graph) for function in called)

    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    if max(map(inlined, graphs)) > MAX_INLINED_NODES:
        raise Unsupported(f"its functions stand for more than the limit of {MAX_INLINED_NODES:,} nodes")
