"""Layers wider than the target takes, such as a recognizer's head, computed in parts."""

import itertools

import numpy as np
from onnx_ir import Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.query import argument, attributes, constant, dims, operand, operands, private_producer, rank
from p2o_opt.optimize.engine import Pass
from p2o_opt.targets.rules import channels

_ALIGNMENT = 32  # NPUs store channels in blocks, and join parts fastest on a block's edge


def split_heads(limit: int) -> Pass:
    splitting = Pass("split_heads", "Compute layers that are too wide for the target in parts")

    def parts(width: int) -> list[slice]:
        most = limit - limit % _ALIGNMENT or limit
        step = -(-width // -(-width // most))
        step = min(step + -step % _ALIGNMENT, most)
        return [slice(start, min(start + step, width)) for start in range(0, width, step)]

    @splitting.on("MatMul", "Gemm", "Conv")
    def layer(g: Builder, node: Node) -> Value | None:
        """The weights and the bias are constants, and a convolution has one group."""
        width, weights, bias = channels(node), constant(node.inputs[1]), operand(node, 2)
        if width <= limit or weights is None or weights.ndim < 2 or argument(node, "group", 1) != 1:
            return None
        if bias is not None and constant(bias) is None:
            return None
        by_row = node.op_type == "Conv" or argument(node, "transB", 0)
        results = [
            g.emit(
                node.op_type,
                node.inputs[0],
                g.const(weights[part] if by_row else weights[..., part]),
                None if bias is None else _columns(g, bias, part),
                **attributes(node),
            )
            for part in parts(width)
        ]
        return g.Concat(*results, axis=1 if node.op_type == "Conv" else g.rank(results[0]) - 1)

    @splitting.on("Add")
    def bias(g: Builder, node: Node) -> Value | None:
        """A constant that is added to a split matrix product goes into the parts."""
        for x, term in itertools.permutations(operands(node)):
            joined, shape = private_producer(x, "Concat"), dims(x)
            if joined is None or not shape or not isinstance(shape[-1], int) or shape[-1] <= limit:
                continue
            if constant(term) is not None and rank(term) == 1 and _joins(joined, parts(shape[-1])):
                pairs = zip(joined.inputs, parts(shape[-1]), strict=True)
                return g.Concat(*(g.Add(piece, _columns(g, term, part)) for piece, part in pairs), axis=len(shape) - 1)
        return None

    return splitting


def _columns(g: Builder, bias: Value, part: slice) -> Value:
    array = np.atleast_1d(np.asarray(constant(bias)))
    return bias if array.shape[-1] == 1 else g.const(array[..., part])


def _joins(concat: Node, spans: list[slice]) -> bool:
    """Whether it joins these spans of the last axis."""
    sizes = [shape[-1] if (shape := dims(piece)) else None for piece in concat.inputs]
    return sizes == [span.stop - span.start for span in spans]
