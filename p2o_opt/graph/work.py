"""How much arithmetic a model does for inputs of given sizes, without running it."""

import math
from collections.abc import Mapping, Sequence

import onnx
import onnx_ir as ir

from p2o_opt.graph.contents import evaluate
from p2o_opt.graph.infer import infer
from p2o_opt.graph.model import opset_of
from p2o_opt.graph.query import dims

_PER_RESULT = 30  # multiply-adds that take as long as writing one number


def work(model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> float:
    """In multiply-adds. A size that only a run could tell counts as 1, and subgraphs count nothing."""
    sized, total = model.clone(), 0.0
    for value in sized.graph.inputs:
        value.shape = ir.Shape(shapes[value.name or ""])
    for node in sized.graph:
        try:
            infer(node, opset_of(sized))
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            break  # and so would the run
        if node.op_type != "Constant" and (known := evaluate(node)) is not None:
            node.outputs[0].const_value = ir.Tensor(known)
        total += _PER_RESULT * _count(node.outputs[0]) + _multiply_adds(node)
    return total


def _multiply_adds(node: ir.Node) -> int:
    match node.op_type:
        case "Conv":
            return _count(node.outputs[0]) * _count(node.inputs[1], start=1)
        case "ConvTranspose":
            return _count(node.inputs[0]) * _count(node.inputs[1], start=1)
        case "MatMul" | "Gemm":
            return _count(node.outputs[0]) * _count(node.inputs[0], start=-1)
    return 0


def _count(value: ir.Value | None, start: int = 0) -> int:
    return math.prod(max(size, 0) for size in (dims(value) or ())[start:] if isinstance(size, int))
