"""Newer ONNX operators written with older ones, for low opsets and for targets that lack them."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from onnx_ir import Value

from p2o_opt.graph.builder import DECOMPOSITIONS, Builder

F = TypeVar("F", bound=Callable[..., Any])


def decomposes(op_type: str) -> Callable[[F], F]:
    """Register a function that takes the operator's inputs and attributes, under ONNX's names and defaults."""

    def register(function: F) -> F:
        DECOMPOSITIONS[op_type] = function
        return function

    return register


@decomposes("HardSwish")
def hard_swish(g: Builder, x: Value) -> Value:
    return g.Mul(x, g.HardSigmoid(x, alpha=1 / 6, beta=0.5))


@decomposes("Gelu")
def gelu(g: Builder, x: Value, *, approximate: str = "none") -> Value:
    """Spelt as onnxruntime and the vendors' compilers recognize it."""
    if approximate == "tanh":
        gate = g.Tanh(g.Mul(g.Add(x, g.Mul(g.Pow(x, g.const(3, x)), 0.044715)), math.sqrt(2 / math.pi)))
    else:
        gate = g.Erf(g.Div(x, math.sqrt(2)))
    return g.Mul(g.Mul(x, g.Add(gate, 1)), 0.5)


@decomposes("LayerNormalization")
def layer_normalization(
    g: Builder,
    x: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    axes = list(range(axis % g.rank(x), g.rank(x)))
    centred = g.Sub(x, g.ReduceMean(x, axes=axes))
    variance = g.ReduceMean(g.Pow(centred, g.const(2, x)), axes=axes)
    scaled = g.Mul(g.Div(centred, g.Sqrt(g.Add(variance, epsilon))), scale)
    return scaled if bias is None else g.Add(scaled, bias)
