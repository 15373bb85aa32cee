"""What recorded cases cannot show: the nodes chosen, distributions, and operators that today's Paddle has dropped."""

import numpy as np
import pytest

import p2o_opt.exporter.ops  # noqa: F401 (fills the registry)
from p2o_opt.errors import Unsupported
from p2o_opt.exporter.convert import convert
from p2o_opt.exporter.program import Block, Op, Program, Var
from p2o_opt.graph.model import census
from tests.support import session

X = np.linspace(-7, 7, 24, dtype="float32").reshape(2, 3, 4)
DRAWS = 20_000


def lowered(op_type, x, *constants, opset=17, **attrs):
    """One operator on the input `x`. An operator that takes no tensor has `x` None."""
    inputs, result = [] if x is None else [Var("x", x.dtype.name, x.shape)], Var("y")
    op = Op(op_type, [*inputs, *(c if c is None else np.asarray(c) for c in constants)], [result], attrs)
    return convert(Program("pir", Block(inputs, [op], [result]), ["y"], []), opset)


def run(op_type, x, *constants, **attrs):
    return session(lowered(op_type, x, *constants, **attrs)[0]).run(None, {} if x is None else {"x": x})[0]


@pytest.mark.parametrize(
    ("op_type", "constants", "attrs", "nodes"),
    [
        ("hardswish", [], {}, {"HardSwish": 1}),
        ("hardswish", [], {"opset": 13}, {"HardSigmoid": 1, "Mul": 1}),
        ("relu6", [], {"opset": 10}, {"Clip": 1}),
        ("swish", [], {}, {"Sigmoid": 1, "Mul": 1}),
        ("gelu", [], {"opset": 20}, {"Gelu": 1}),
        ("softmax", [], {"opset": 11}, {"Softmax": 1}),
        ("softmax", [], {"axis": 1}, {"Softmax": 1}),
        ("scale", [[2.0]], {}, {"Mul": 1}),
        ("scale", [[1.0]], {"bias": 1.0}, {"Add": 1}),
        ("clip", [[0.0], [1.0]], {}, {"Clip": 1}),
        ("mean", [[1, 2]], {}, {"ReduceMean": 1}),
        ("dropout", [None, [0.3]], {"is_test": True}, {"Mul": 1}),
        ("matmul_with_flatten", [np.ones((4, 5), "float32")], {"x_num_col_dims": 2}, {"MatMul": 1}),
    ],
)
def test_common_operators_take_their_plain_form(op_type, constants, attrs, nodes):
    model, notes = lowered(op_type, X, *constants, **attrs)
    assert (census(model), notes.inexact) == (nodes, [])


def test_attributes_that_paddle_has_since_fixed():
    np.testing.assert_allclose(run("relu6", X, threshold=4.0), X.clip(0, 4))
    np.testing.assert_allclose(run("swish", X, beta=2.0), X / (1 + np.exp(-2 * X)), atol=1e-5)
    got = run("hardswish", X, threshold=5.0, scale=4.0, offset=2.0)
    np.testing.assert_allclose(got, X * (X + 2).clip(0, 5) / 4, atol=1e-5)


def test_operators_that_paddle_does_not_run_on_a_cpu():
    rows, other = X.reshape(6, 4), X[0, :1]
    cosines = rows @ other.T / np.linalg.norm(rows, axis=1, keepdims=True) / np.linalg.norm(other)
    np.testing.assert_allclose(run("cos_sim", rows, other), cosines, atol=1e-6)
    powers = np.exp(X + other)
    np.testing.assert_allclose(run("fused_softmax_mask", X, other), powers / powers.sum(-1, keepdims=True), atol=1e-6)
    odd = np.float32([1, np.inf])
    answers = [run(name, odd).tolist() for name in ("any_isnan", "any_isinf", "all_isfinite")]
    assert answers == [[False], [True], [False]]


def test_legacy_programs_that_paddle_3_writes():
    """It writes `x[::-1]` with the lowest int32 as the end, and may give `scale` its bias as a tensor."""
    backward = run("strided_slice", X, [2**31 - 1], [-(2**31)], [-1], axes=[1], from_paddle2=True)
    np.testing.assert_array_equal(backward, X[:, ::-1])
    np.testing.assert_allclose(run("scale", X, [2.0], [3.0], bias_after_scale=False), (X + 3) * 2)


def test_old_broadcast_drops_trailing_ones():
    column = np.float32([[1], [2], [3]])
    np.testing.assert_array_equal(
        run("add", X, np.float32([1, 2, 3, 4]).reshape(4, 1), axis=2), X + np.float32([1, 2, 3, 4])
    )
    np.testing.assert_array_equal(run("add", X, column, axis=1), X + column)


def test_numbers_beyond_an_integer_type_do_not_wrap():
    assert run("clip", np.array([-5, 2**40]), 0.0, np.finfo("float32").max).tolist() == [0, 2**40]
    assert run("full", None, shape=[1], value=float(2**63 - 1), dtype="int64").tolist() == [2**63 - 1]


def test_doubles_are_exact_or_say_so():
    x = X.astype("float64") / 7
    assert lowered("elu", x)[1].inexact == []
    np.testing.assert_allclose(run("elu", x), np.where(x > 0, x, np.expm1(x)), atol=1e-14)
    assert "Erf for float32 only" in lowered("erf", x)[1].inexact[0]


def test_random_operators_say_that_they_are_inexact():
    assert "other numbers" in lowered("multinomial", np.ones(3, "float32"), 2)[1].inexact[0]
    assert "other numbers" in lowered("dropout", X, None, 0.5, is_test=False)[1].inexact[0]


def test_random_numbers_have_paddles_distributions():
    uniform = run("uniform", None, [DRAWS], 2.0, 6.0, seed=1)
    np.testing.assert_allclose([uniform.min(), uniform.mean(), uniform.max()], [2, 4, 6], atol=0.05)
    normal = run("gaussian", None, [DRAWS], mean=1.0, std=3.0, seed=1)
    np.testing.assert_allclose([normal.mean(), normal.std()], [1, 3], atol=0.1)
    counts = np.bincount(run("randint", None, [DRAWS], low=-1, high=3, seed=1) + 1)
    np.testing.assert_allclose(counts / DRAWS, [0.25] * 4, atol=0.02)
    assert sorted(run("randperm", None, n=9, seed=1)) == list(range(9))
    assert run("bernoulli", np.full(DRAWS, 0.2, "float32"), seed=1).mean() == pytest.approx(0.2, abs=0.02)
    kept = run("dropout", np.ones(DRAWS, "float32"), None, 0.75, mode="upscale_in_train", seed=1)
    assert set(kept) == {0, 4} and kept.mean() == pytest.approx(1, abs=0.06)
    like = run("uniform_random_batch_size_like", X, shape=[5, -1], output_dim_idx=1, min=3.0, max=4.0, seed=1)
    assert like.shape == (5, 2) and (np.abs(like - 3.5) <= 0.5).all()


def test_multinomial_follows_the_weights():
    weights = np.float32([1, 0, 3, 6])
    drawn = run("multinomial", weights, DRAWS, replacement=True, seed=1)
    np.testing.assert_allclose(np.bincount(drawn) / DRAWS, weights / 10, atol=0.02)
    orders = run("multinomial", np.tile(weights, (DRAWS, 1)), 3, seed=1)
    assert (np.sort(orders) == [0, 2, 3]).all()
    assert (orders[:, :2] == [3, 2]).all(axis=1).mean() == pytest.approx(0.6 * 0.75, abs=0.02)


@pytest.mark.parametrize(
    ("op_type", "x", "constants", "attrs", "message"),
    [
        ("bernoulli", X, [], {"opset": 22}, "up to --opset 21"),
        ("sigmoid_cross_entropy_with_logits", X, [X, X], {}, "pos_weight"),
        ("relu", X.astype("complex64"), [], {}, "complex"),
        ("inverse", np.eye(200, dtype="float32"), [], {}, "up to 128"),
        ("legacy_matmul", X, [X], {"head_number": 2}, "export the plain model"),
        ("uniform", None, [[3, 3], 0.0, 1.0], {"diag_num": 2}, "diag_num"),
    ],
)
def test_refusals(op_type, x, constants, attrs, message):
    with pytest.raises(Unsupported, match=f"{op_type}.*{message}"):
        lowered(op_type, x, *constants, **attrs)
