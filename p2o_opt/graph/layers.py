"""Conv, ConvTranspose, MatMul and Gemm with constant float32 weights, seen as one kind of thing."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx_ir import Node, Value

from p2o_opt.graph.builder import Builder, const
from p2o_opt.graph.query import argument, attributes, constant, operand, operands, rank

LAYER_OPS = ("Conv", "ConvTranspose", "MatMul", "Gemm")


@dataclass(frozen=True)
class Layer:
    op_type: str
    x: Value
    weight: np.ndarray  # as the operator takes it; a Gemm's is [inputs, outputs], with no transpose or alpha
    bias: np.ndarray | None
    attributes: dict[str, Any]

    @property
    def is_conv(self) -> bool:
        return self.op_type in ("Conv", "ConvTranspose")

    @property
    def groups(self) -> int:
        return self.attributes.get("group", 1)

    @property
    def axis(self) -> int:
        """Where the input and the result have their channels."""
        return 1 if self.is_conv else -1

    @property
    def ndim(self) -> int | None:
        """The rank of the input and of the result."""
        return self.weight.ndim if self.is_conv else rank(self.x)

    @property
    def inputs(self) -> int:
        return self.weight.shape[1] * self.groups if self.op_type == "Conv" else self.weight.shape[0]

    @property
    def outputs(self) -> int:
        return self.weight.shape[0] if self.op_type == "Conv" else self.weight.shape[1] * self.groups

    @property
    def is_depthwise(self) -> bool:
        return self.op_type == "Conv" and self.groups == self.inputs == self.outputs > 1

    @property
    def is_padded(self) -> bool:
        return any(self.attributes.get("pads", ())) or self.attributes.get("auto_pad", "NOTSET").startswith("SAME")

    @property
    def is_pointwise(self) -> bool:
        """A Conv that mixes all channels at each pixel, and nothing else."""
        sizes = {*self.weight.shape[2:], *self.attributes.get("strides", ()), self.groups}
        return self.op_type == "Conv" and sizes == {1} and not self.is_padded

    def blocks(self) -> np.ndarray:
        """The weight as [groups, outputs of a group, inputs of a group, kernel positions]."""
        grouped = self.weight.reshape(self.groups, self.weight.shape[0] // self.groups, self.weight.shape[1], -1)
        return grouped if self.op_type == "Conv" else grouped.swapaxes(1, 2)

    def with_blocks(self, blocks: np.ndarray) -> "Layer":
        grouped = blocks if self.op_type == "Conv" else blocks.swapaxes(1, 2)
        return replace(self, weight=grouped.astype(np.float32, copy=False).reshape(self.weight.shape))

    def scale_outputs(self, scale: np.ndarray) -> "Layer":
        if (scale == 1).all():
            return self
        scaled = self.with_blocks(self.blocks() * scale.astype(np.float32).reshape(self.groups, -1, 1, 1))
        return replace(scaled, bias=None if self.bias is None else self.bias * scale)

    def scale_inputs(self, scale: np.ndarray) -> "Layer":
        if (scale == 1).all():
            return self
        return self.with_blocks(self.blocks() * scale.astype(np.float32).reshape(self.groups, 1, -1, 1))

    def shift_outputs(self, shift: np.ndarray) -> "Layer":
        return replace(self, bias=shift if self.bias is None else self.bias + shift) if shift.any() else self

    def response(self, level: np.ndarray) -> np.ndarray:
        """What each output gains when each input channel rises by `level`, away from any padding."""
        return np.einsum("goi,gi->go", self.blocks().sum(3), level.reshape(self.groups, -1)).reshape(-1)

    def emit(self, g: Builder) -> Value:
        weight, bias = g.const(self.weight, "float32"), None if self.bias is None else g.const(self.bias, "float32")
        if self.op_type != "MatMul":
            return g.emit(self.op_type, self.x, weight, bias, **self.attributes)
        product = g.MatMul(self.x, weight)
        return product if bias is None else g.Add(product, bias)


def layer(node: Node | None) -> Layer | None:
    if node is None or node.domain or node.op_type not in LAYER_OPS:
        return None
    x, weight, bias = operands(node)[0], constant(node.inputs[1]), constant(operand(node, 2))
    if weight is None or weight.dtype != np.float32 or not weight.size or (operand(node, 2) and bias is None):
        return None
    if node.op_type in ("Conv", "ConvTranspose"):
        return Layer(node.op_type, x, weight, bias, attributes(node))
    if weight.ndim != 2 or argument(node, "transA", 0) or argument(node, "alpha", 1.0) != 1:
        return None
    weight = weight.T if argument(node, "transB", 0) else weight
    if bias is not None:
        if bias.ndim == 2 and len(bias) > 1:
            return None
        bias = np.broadcast_to(bias.reshape(-1) * argument(node, "beta", 1.0), weight.shape[1])
    return Layer(node.op_type, x, weight, bias, {})


def refill(conv: Node, changed: Layer) -> None:
    """Give a convolution other weights, in place."""
    conv.replace_input_with(1, const(changed.weight, "float32"))
    if changed.bias is not None:
        conv.replace_input_with(2, const(changed.bias, "float32"))
