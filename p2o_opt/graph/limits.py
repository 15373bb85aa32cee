"""What a file may ask for. Past these limits, onnxruntime or a pass would take all the machine's memory or time."""

import functools
import math

import onnx_ir as ir

from p2o_opt.errors import Unsupported

MAX_ELEMENTS = 2**32  # of an input or a computed tensor
MAX_GENERATED = 2**28  # of one that is made from next to nothing, which onnxruntime does as it loads the model
MAX_INLINED = 500_000  # nodes
_GENERATORS = ("ConstantOfShape", "Expand", "Range", "Tile", "RandomNormal", "RandomUniform")
# Code that builds a graph takes well-formed input for granted, and fails on other input in any of these ways.
MALFORMED = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError),
    *(RuntimeError, StopIteration, TypeError, ValueError),
)


def check_size(value: ir.Value) -> None:
    """Of an input or a result. A stored weight has no limit, since its file holds it."""
    node, sizes = value.producer(), [size if isinstance(size, int) else None for size in value.shape or ()]
    limit = MAX_GENERATED if node is not None and node.op_type in _GENERATORS else MAX_ELEMENTS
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

    if max(map(inlined, [model.graph, *(function.graph for function in model.functions.values())])) > MAX_INLINED:
        raise Unsupported(f"its functions stand for more than the limit of {MAX_INLINED:,} nodes")
