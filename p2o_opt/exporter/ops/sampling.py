"""Random numbers, and the operators that use them only in training."""

from collections.abc import Sequence
from typing import Any

from onnx_ir import Value

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.context import Context, Ints
from p2o_opt.exporter.ops.activations import softmax
from p2o_opt.exporter.ops.creation import SHAPE, batch_shape, filled
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.query import scalar

legacy("dropout", "X - @dropout_prob", rename={"dropout_implementation": "mode"}, dropout_prob=0.5, is_test=True)
legacy("uniform_random", f"{SHAPE} @min @max", to="uniform", min=-1.0, max=1.0)
legacy("gaussian_random", SHAPE, to="gaussian")
legacy("uniform_random_batch_size_like", "Input")
legacy("randint", SHAPE)
legacy("randperm", "")
legacy("bernoulli rrelu gumbel_softmax")
legacy("multinomial", "X @num_samples", num_samples=1)

_LAST_OPSET = 21


def _draw(g: Context, op_type: str, shape: Value, **attributes: Any) -> Value:
    """Random float32 numbers, by default between 0 and 1."""
    if g.opset > _LAST_OPSET:
        raise Unsupported(f"onnxruntime draws random numbers only up to --opset {_LAST_OPSET}")
    g.inexact("it draws from Paddle's distribution, but ONNX's generator gives other numbers")
    return g.emit(op_type, filled(g, shape, 0, "float32"), seed=g.op.attrs.get("seed") or None, **attributes)


def _unit(g: Context, shape: Value) -> Value:
    return _draw(g, "RandomUniformLike", shape)


def _between(g: Context, shape: Value, low: Value, high: Value, dtype: Any) -> Value:
    if g.op.attrs.get("diag_num"):
        raise Unsupported("it sets a diagonal (diag_num), which only an initializer of weights does")
    low, high = g.scalar(low, dtype), g.scalar(high, dtype)
    return g.Add(g.Mul(g.cast(_unit(g, shape), dtype), g.Sub(high, low)), low)


def leave_out_dropout(g: Context, rate: float, is_test: bool) -> None:
    """For the layers that have one inside."""
    if rate and not is_test:
        g.inexact("it was saved in training mode, and its dropout is left out")


@lowers("dropout")
def dropout(
    g: Context,
    x: Value,
    seed: Value | None,
    rate: Value | None,
    *,
    p: float = 0.5,
    is_test: bool = False,
    mode: str = "downgrade_in_infer",
) -> Value:
    rate = g.scalar(rate or g.const(p), x)
    upscales = mode == "upscale_in_train"
    if scalar(rate) == 0 or (is_test and upscales):
        return x
    if is_test:
        return g.Mul(x, g.Sub(1, rate))
    dropped = g.Less(_unit(g, g.Shape(x)), g.cast(rate, "float32"))
    return g.Where(dropped, 0, g.Div(x, g.Sub(1, rate)) if upscales else x)


@lowers("rrelu")
def rrelu(g: Context, x: Value, *, lower: float = 1 / 8, upper: float = 1 / 3, is_test: bool = False) -> Value:
    if is_test:
        return g.LeakyRelu(x, alpha=(lower + upper) / 2)
    return g.PRelu(x, _between(g, g.Shape(x), g.const(lower), g.const(upper), x))


@lowers("uniform")
def uniform(g: Context, shape: Ints, low: Value, high: Value, *, dtype: str = "float32") -> Value:
    return _between(g, g.vector(shape), low, high, dtype)


@lowers("uniform_random_batch_size_like")
def uniform_batch_size_like(
    g: Context,
    x: Value,
    *,
    shape: Sequence[int],
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    min: float = -1.0,
    max: float = 1.0,
    dtype: str = "float32",
) -> Value:
    return _between(g, batch_shape(g, x, shape, input_dim_idx, output_dim_idx), g.const(min), g.const(max), dtype)


@lowers("gaussian")
def gaussian(g: Context, shape: Ints, *, mean: float = 0.0, std: float = 1.0, dtype: str = "float32") -> Value:
    return g.cast(_draw(g, "RandomNormalLike", g.vector(shape), mean=mean, scale=std), dtype)


@lowers("randint")
def randint(g: Context, shape: Ints, *, low: int = 0, high: int, dtype: str = "int64") -> Value:
    offset = g.Min(g.Floor(g.Mul(g.cast(_unit(g, g.vector(shape)), "float64"), high - low)), high - low - 1)
    return g.cast(g.Add(g.cast(offset, "int64"), low), dtype)


@lowers("randperm")
def randperm(g: Context, *, n: int, dtype: str = "int64") -> Value:
    return g.cast(g.TopK(_unit(g, g.vector(n)), [n], axis=0, outputs=2)[1], dtype)


@lowers("bernoulli")
def bernoulli(g: Context, x: Value) -> Value:
    return g.cast(g.Less(g.cast(_unit(g, g.Shape(x)), x), x), x)


def _waiting_times(g: Context, shape: Value) -> Value:
    """Exponentially distributed, and neither zero nor infinite."""
    return g.Neg(g.Log(g.Clip(_unit(g, shape), min=1e-30, max=1 - 2**-24)))


@lowers("multinomial")
def multinomial(g: Context, x: Value, count: Value, *, replacement: bool = False) -> Value:
    """Each category waits for a random time, shorter by its weight. The order of arrival is a draw."""
    weights, last = g.cast(x, "float32"), g.rank(x) - 1
    if not replacement:
        speeds = g.Div(weights, _waiting_times(g, g.Shape(x)))
        return g.TopK(speeds, g.vector(count), axis=last, outputs=2)[1]
    shape = g.vector(g.shape(x, range(last)), count, g.shape(x, last))
    return g.ArgMax(g.Div(g.Unsqueeze(weights, axes=[last]), _waiting_times(g, shape)), axis=last + 1, keepdims=0)


@lowers("gumbel_softmax")
def gumbel_softmax(g: Context, x: Value, *, temperature: float = 1.0, hard: bool = False, axis: int = -1) -> Value:
    noisy = g.Div(g.Sub(x, g.cast(g.Log(_waiting_times(g, g.Shape(x))), x)), temperature)
    if not hard or g.rank(x) == 0:
        return softmax(g, noisy, axis=axis)
    return g.cast(g.Equal(noisy, g.ReduceMax(noisy, axes=[g.axis(x, axis)])), x)
