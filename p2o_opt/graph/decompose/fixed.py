"""What a decomposition needs to know before the model runs. Each raises Unsupported where that is not known."""

from typing import Any

from onnx_ir import Value

from p2o_opt.errors import Unsupported
from p2o_opt.graph.builder import Builder, detach
from p2o_opt.graph.query import constant, dims


def fixed_shape(value: Value) -> list[int]:
    shape = dims(value)
    sizes = [size for size in shape or () if isinstance(size, int) and size > 0]
    if shape is None or len(sizes) < len(shape):
        raise Unsupported("the shape is not fixed")
    return sizes


def result_shape(g: Builder, op_type: str, *inputs: Value | None, **options: Any) -> list[int]:
    """The shape that the operator itself would give."""
    trial = Builder(g.opset)
    result = trial.emit(op_type, *inputs, **options)
    for node in trial.nodes:
        detach(node)
    return fixed_shape(result)


def known(argument: object) -> Any:
    """An attribute, or the input that newer opsets have in its place, as plain Python."""
    if not isinstance(argument, Value):
        return argument
    array = constant(argument)
    if array is None:
        raise Unsupported("an argument is computed at run time")
    return array.tolist()
