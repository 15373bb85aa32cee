"""Fused attention, on tensors of [batch, position, head, feature]."""

import numpy as np
from onnx_ir import DataType, Value

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.sampling import leave_out_dropout
from p2o_opt.exporter.ops.spatial import length, positions
from p2o_opt.exporter.registry import legacy, lowers

legacy("flash_attn", "q k v fixed_seed_offset attn_mask", "out")
legacy(
    "memory_efficient_attention", "query key value bias cu_seqlens_q cu_seqlens_k causal_diagonal seqlen_k", "output"
)


def attend(
    g: Context, query: Value, key: Value, value: Value, bias: Value | None, scale: float, ahead: Value | None
) -> Value:
    """Query `i` sees the keys up to `i + ahead`. A `scale` that is not positive stands for the usual one."""
    heads = length(g, query, 2)
    if g.size(query, 2) is None or g.size(query, 2) != g.size(key, 2):  # neighbouring heads share a key
        shared = g.Div(positions(g, heads), g.Div(heads, length(g, key, 2)))
        key, value = g.Gather(key, shared, axis=2), g.Gather(value, shared, axis=2)
    scores = g.MatMul(g.Transpose(query, perm=[0, 2, 1, 3]), g.Transpose(key, perm=[0, 2, 3, 1]))
    scores = g.Mul(scores, scale) if scale > 0 else g.Div(scores, g.Sqrt(length(g, query, 3, query)))
    if bias is not None:
        scores = g.Where(bias, scores, -np.inf) if bias.dtype == DataType.BOOL else g.Add(scores, g.cast(bias, scores))
    if ahead is None:
        weights = g.Softmax(scores, axis=3)
    else:
        last = g.Unsqueeze(g.Add(positions(g, length(g, query, 1)), ahead), axes=[1])
        weights = g.Softmax(g.Where(g.Greater(positions(g, length(g, key, 1)), last), -np.inf, scores), axis=3)
        if g.ints(ahead) != [0]:
            weights = g.Where(g.Less(last, 0), 0, weights)
    return g.Transpose(g.MatMul(weights, g.Transpose(value, perm=[0, 2, 1, 3])), perm=[0, 2, 1, 3])


@lowers("flash_attn")
def flash_attn(
    g: Context,
    query: Value,
    key: Value,
    value: Value,
    seed: Value | None,
    mask: Value | None,
    *,
    causal: bool = False,
    dropout: float = 0.0,
    is_test: bool = False,
) -> Value:
    leave_out_dropout(g, dropout, is_test)
    ahead = g.Sub(length(g, key, 1), length(g, query, 1)) if causal else None
    return attend(g, query, key, value, mask, 0, ahead)


@lowers("memory_efficient_attention")
def memory_efficient_attention(
    g: Context,
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None,
    *packing: Value | None,
    causal: bool = False,
    dropout_p: float = 0.0,
    scale: float = -1.0,
    is_test: bool = False,
) -> Value:
    if any(packing[:4]):
        raise Unsupported("it takes sequences that are packed into one")
    leave_out_dropout(g, dropout_p, is_test)
    return attend(g, query, key, value, bias, scale, g.const(0) if causal else None)
