"""What a graph's last nodes say of its outputs."""

import onnx_ir as ir

from p2o_opt.graph.layers import LAYER_OPS
from p2o_opt.graph.query import operands
from p2o_opt.graph.signature import port

# Operators that leave a tensor's meaning as it is.
_NEUTRAL = ("Identity", "Cast", "Dropout", "QuantizeLinear", "DequantizeLinear", "Reshape", "Squeeze", "Unsqueeze",
            "Flatten", "Transpose")  # fmt: skip
_DEEPEST = 64  # nodes, from an output back to the layer that makes it


def last_operators(value: ir.Value) -> list[str]:
    """The operators from a value back to the nearest layer with weights, that one included, but for neutral ones."""
    operators = []
    for _ in range(_DEEPEST):
        node = value.producer()
        if node is None:
            break
        if node.op_type not in _NEUTRAL:
            operators.append(node.op_type)
        computed = [source for source in operands(node) if not _is_constant(source)]
        if node.op_type in LAYER_OPS or not computed:
            break
        value = computed[0]
    return operators


def _is_constant(value: ir.Value, depth: int = 3) -> bool:
    """Weights may pass through a Reshape or a DequantizeLinear."""
    node = value.producer()
    if node is None:
        return value.const_value is not None
    return depth > 0 and all(_is_constant(source, depth - 1) for source in operands(node))


def ends_in(value: ir.Value, *op_types: str) -> bool:
    """Whether one of these operators comes after the last layer."""
    return any(operator in op_types for operator in last_operators(value))


def shape(value: ir.Value) -> list[int | None]:
    return port(value).shape


def is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()


def takes_image(model: ir.Model) -> bool:
    return any(len(shape(value)) == 4 for value in model.graph.inputs)
