"""Self-attention as onnxruntime's own Attention operator."""

import numpy as np
from onnx_ir import Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import Layer
from p2o_opt.graph.patterns import match
from p2o_opt.graph.query import argument, dims, private_producer, rank, same_dim
from p2o_opt.optimize.affine import biased_linear
from p2o_opt.optimize.engine import Declined, Pass

fused_attention = Pass("fused_attention", "Use onnxruntime's own Attention for self-attention with its projections")

_BY_HEAD, _KEYS_BY_HEAD = [0, 2, 1, 3], [0, 2, 3, 1]  # from [batch, tokens, heads, features]
_SCORES = ("MatMul", "queries", "keys")
_PATTERNS = [("Transpose", ("MatMul", ("Softmax", scores), "values")) for scores in (_SCORES, ("Add", _SCORES, "mask"))]


@fused_attention.on("Transpose")
def self_attention(g: Builder, node: Node) -> Value | Declined | None:
    """It saves the transposes and the separate sums. fold_attention_scale has put the scale in the weights."""
    matched = match(node, *_PATTERNS) if argument(node, "perm") == _BY_HEAD else None
    if matched is None or argument(matched.all("Softmax")[0], "axis", -1 if g.opset >= 13 else 1) not in (-1, 3):
        return None
    perms = {"queries": _BY_HEAD, "keys": _KEYS_BY_HEAD, "values": _BY_HEAD}
    projections = [each for name, perm in perms.items() if (each := _projection(matched[name], perm))]
    if len(projections) < 3 or len({(linear.x, linear.outputs, heads) for linear, heads in projections}) > 1:
        return Declined("its queries, keys and values are not three like projections of one tensor")
    linears, heads = [linear for linear, _ in projections], projections[0][1]
    x, width = linears[0].x, linears[0].outputs
    if width != linears[0].inputs:
        return Declined("its projections change the width")
    weight = np.concatenate([linear.weight for linear in linears], 1)
    bias = np.concatenate([np.zeros(width) if linear.bias is None else linear.bias for linear in linears])
    inputs: list[Value | None] = [x, g.const(weight, "float32"), g.const(bias, "float32")]
    if "mask" in matched.values:  # in full: onnxruntime 1.20 broadcasts it over the heads wrongly
        sizes = g.vector(g.shape(x, 0), heads, g.shape(x, [1, 1]))
        inputs += [None, None, g.Expand(matched["mask"], sizes)]
    result = g.custom("com.microsoft", "Attention", *inputs, like=x, num_heads=heads, scale=1.0)
    return g.Reshape(result, [0, 0, heads, width // heads])


def _projection(value: Value, perm: list[int]) -> tuple[Layer, int] | None:
    """The linear layer and the number of heads of a tensor that is projected, split into heads and transposed."""
    transpose = private_producer(value, "Transpose")
    if transpose is None or argument(transpose, "perm") != perm:
        return None
    split = private_producer(transpose.inputs[0], "Reshape")
    if split is None or (linear := biased_linear(split.inputs[0])) is None or rank(linear.x) != 3:
        return None
    heads, features = (dims(split.outputs[0]) or ())[2:] if rank(split.outputs[0]) == 4 else (None, None)
    if not (isinstance(heads, int) and isinstance(features, int) and heads * features == linear.outputs):
        return None
    keeps_tokens = all(map(same_dim, (dims(split.outputs[0]) or ())[:2], dims(linear.x) or ()))
    return (linear, heads) if keeps_tokens else None
