"""What a Builder emits in place of a missing operator or kernel agrees with NumPy."""

import numpy as np
import onnx_ir as ir
import pytest

from p2o_opt.errors import NeedsOpset, Unsupported
from p2o_opt.graph.builder import Builder, data_type
from p2o_opt.graph.model import census, copy_of, new_model
from tests.support import session

INTEGERS = ["int8", "uint8", "int16", "int32", "int64"]
FLOATS = ["float16", "float32", "float64"]


def built(build, opset, arrays, dynamic=False):
    inputs = [
        ir.Value(
            name=f"x{index}",
            type=ir.TensorType(data_type(array.dtype)),
            shape=ir.Shape([f"n{index}_{axis}" for axis in range(array.ndim)] if dynamic else array.shape),
        )
        for index, array in enumerate(arrays)
    ]
    g = Builder(opset)
    result = build(g, *inputs)
    graph = ir.Graph(inputs, [], nodes=g.nodes, name="main")
    graph.outputs.append(copy_of(result, graph, "result"))
    return new_model(graph, opset)


def check(build, opset, arrays, want, dynamic=False):
    arrays, want = [np.asarray(array) for array in arrays], np.asarray(want)
    (got,) = session(built(build, opset, arrays, dynamic)).run(None, {f"x{i}": a for i, a in enumerate(arrays)})
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind == "f":
        tolerance = 30 * np.finfo(want.dtype).eps
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(got, want)


ON_ANY_NUMBER = {
    "Add": (lambda g, a, b: g.Add(a, b), np.add),
    "Mul": (lambda g, a, b: g.Mul(a, b), np.multiply),
    "Max": (lambda g, a, b: g.Max(a, b), np.maximum),
    "Min": (lambda g, a, b: g.Min(a, b), np.minimum),
    "Equal": (lambda g, a, b: g.Equal(a, b), np.equal),
    "GreaterOrEqual": (lambda g, a, b: g.GreaterOrEqual(a, b), np.greater_equal),
    "Where": (lambda g, a, b: g.Where(g.Less(a, 2), a, b), lambda a, b: np.where(a < 2, a, b)),
    "Relu": (lambda g, a, b: g.Relu(a), lambda a, b: np.maximum(a, 0)),
    "Clip": (lambda g, a, b: g.Clip(a, min=1, max=3), lambda a, b: np.clip(a, 1, 3)),
    "ReduceMax": (lambda g, a, b: g.ReduceMax(a, axes=[1], keepdims=0), lambda a, b: a.max(1)),
    "ArgMin": (lambda g, a, b: g.ArgMin(a, axis=1, keepdims=0), lambda a, b: a.argmin(1)),
    "CumSum": (lambda g, a, b: g.CumSum(a, g.const(1)), lambda a, b: a.cumsum(1, a.dtype)),
    "MatMul": (lambda g, a, b: g.MatMul(a, b), np.matmul),
}


@pytest.mark.parametrize("opset", [10, 11, 12, 17, 21])
@pytest.mark.parametrize("name", ON_ANY_NUMBER)
def test_every_type_runs(name, opset):
    build, formula = ON_ANY_NUMBER[name]
    for dtype in INTEGERS + FLOATS:
        a, b = np.random.default_rng(0).integers(-5, 6, (2, 4, 4)).astype(dtype)
        check(build, opset, [a, b], formula(a, b))


def test_bfloat16_is_computed_as_float32():
    x = np.float32([-2, 0.5, 3])
    check(lambda g, x: g.cast(g.Relu(g.Add(g.cast(x, "bfloat16"), 1)), x), 17, [x], np.maximum(x + 1, 0))


def test_a_type_that_has_a_kernel_is_left_alone():
    model = built(lambda g, x: g.Where(g.Less(x, 0), g.Relu(x), x), 17, [np.zeros(3, "float32")])
    assert set(census(model)) == {"Less", "Relu", "Where", "Identity"}


def test_integers_are_never_rounded_through_floats():
    with pytest.raises(NeedsOpset, match="opset 11"):
        built(lambda g, x: g.TopK(x, [1], outputs=2)[0], 10, [np.arange(3)])
    with pytest.raises(Unsupported, match="Sqrt does not take"):
        built(lambda g, x: g.Sqrt(x), 17, [np.arange(3, dtype="int32")])


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("name", ["And", "Or", "Xor"])
def test_bits(name, dtype):
    limits = np.iinfo(dtype)
    a, b = np.random.default_rng(1).integers(limits.min, limits.max, (2, 50), dtype, endpoint=True)
    a[:3], b[1:4] = (limits.min, limits.max, 0), (limits.min, limits.max, 0)
    formula = getattr(np, f"bitwise_{name.lower()}")
    check(lambda g, a, b: g.emit(f"Bitwise{name}", g.BitwiseNot(a), b), 11, [a[:, None], b], formula(~a[:, None], b))


def test_round():
    halves = np.arange(-9, 10, dtype="float32") / 2
    x = np.concatenate([halves, np.nextafter(halves, np.float32(-99)), np.nextafter(halves, np.float32(99))])
    check(lambda g, x: g.Round(x), 10, [x], np.rint(x))


@pytest.mark.parametrize("bounds", [(0, 5, 1), (3, 3, 1), (4, 1, 2), (7, -4, -3), (0.5, 2.0, 0.25)])
def test_range(bounds):
    check(lambda g, *values: g.Range(*values), 10, bounds, np.arange(*bounds))
    check(lambda g: g.Range(*(g.const(np.array(bound)) for bound in bounds)), 10, [], np.arange(*bounds))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("size", [0, 1, 2, 7, 16, 17])
def test_running_totals(size, dynamic):
    x = np.random.default_rng(size).integers(-2, 3, (2, size))
    check(lambda g, x: g.CumProd(x, -1), 13, [x], x.cumprod(1), dynamic)
    check(lambda g, x: g.CumSum(x, 1, exclusive=1, reverse=1), 10, [x], x[:, ::-1].cumsum(1)[:, ::-1] - x, dynamic)


@pytest.mark.parametrize("seed", range(40))
def test_einsum(seed):
    random = np.random.default_rng(seed)
    sizes = dict(zip("abcd", random.integers(1, 4, 4), strict=True))
    terms = ["".join(random.choice(list(sizes), random.integers(0, 4))) for _ in range(random.integers(1, 4))]
    used = sorted(set("".join(terms)))
    result = "".join(random.permutation(used)[: random.integers(0, len(used) + 1)])
    arrays = [random.normal(size=[3, 2][random.integers(0, 3) :] + [sizes[label] for label in term]) for term in terms]
    equation = ",".join(f"...{term}" for term in terms) + (f"->...{result}" if seed % 4 else "")
    check(lambda g, *xs: g.Einsum(*xs, equation=equation), 11, arrays, np.einsum(equation, *arrays), seed % 2)
