"""Activations, written with arithmetic."""

import math

from onnx_ir import Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.decompose import alternative, decomposes


@decomposes("HardSwish")
def hard_swish(g: Builder, x: Value) -> Value:
    return g.Mul(x, g.HardSigmoid(x, alpha=1 / 6, beta=0.5))


@decomposes("Gelu")
def gelu(g: Builder, x: Value, *, approximate: str = "none") -> Value:
    """Spelt as onnxruntime and the vendors' compilers recognize it."""
    if approximate == "tanh":
        gate = g.Tanh(g.Mul(g.Add(x, g.Mul(g.Pow(x, g.const(3, x)), 0.044715)), math.sqrt(2 / math.pi)))
        return g.Mul(g.Mul(x, 0.5), g.Add(gate, 1))
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1)), 0.5)


@decomposes("Mish")
def mish(g: Builder, x: Value) -> Value:
    return g.Mul(x, g.Tanh(g.Softplus(x)))


@decomposes("Celu")
def celu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.Add(g.Relu(x), g.Mul(g.Sub(g.Exp(g.Div(g.Min(x, 0), alpha)), 1), alpha))


# The rest exist in every opset, but onnxruntime has them for float32 alone.


@decomposes("Relu")
def relu(g: Builder, x: Value) -> Value:
    return g.Max(x, 0)


@decomposes("PRelu")
def prelu(g: Builder, x: Value, slope: Value | float) -> Value:
    return g.Where(g.Less(x, 0), g.Mul(x, slope), x)


@alternative("PRelu")
def prelu_of_relus(g: Builder, x: Value, slope: Value) -> Value:
    return g.Sub(g.Relu(x), g.Mul(g.Relu(g.Neg(x)), slope))


@decomposes("LeakyRelu")
def leaky_relu(g: Builder, x: Value, *, alpha: float = 0.01) -> Value:
    return prelu(g, x, alpha)


@decomposes("Elu")
def elu(g: Builder, x: Value, *, alpha: float = 1.0) -> Value:
    return g.Add(g.Relu(x), g.Mul(g.Sub(g.Exp(g.Min(x, 0)), 1), alpha))


@decomposes("Selu")
def selu(g: Builder, x: Value, *, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    return g.Mul(elu(g, x, alpha=alpha), gamma)


@decomposes("HardSigmoid")
def hard_sigmoid(g: Builder, x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return g.Clip(g.Add(g.Mul(x, alpha), beta), min=0, max=1)


@decomposes("Softplus")
def softplus(g: Builder, x: Value) -> Value:
    return g.Add(g.Relu(x), g.Log(g.Add(g.Exp(g.Neg(g.Abs(x))), 1)))


@decomposes("Softsign")
def softsign(g: Builder, x: Value) -> Value:
    return g.Div(x, g.Add(g.Abs(x), 1))


@decomposes("Tan")
def tan(g: Builder, x: Value) -> Value:
    return g.Div(g.Sin(x), g.Cos(x))


@decomposes("Cosh")
def cosh(g: Builder, x: Value) -> Value:
    return g.Mul(g.Add(g.Exp(x), g.Exp(g.Neg(x))), 0.5)


@decomposes("Sinh")
def sinh(g: Builder, x: Value) -> Value:
    return g.Mul(g.Tanh(x), cosh(g, x))
