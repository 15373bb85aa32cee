"""Ranks and widths over a target's limits."""

import numpy as np
import pytest

from tests.targets.models import legalized, write


def high(tmp_path, body, shape=(2, 3, 2, 2, 3, 2), **weights):
    """`body` takes `a` of this shape to `b`, between a flat input and a flat output."""
    text = f"(float[{np.prod(shape)}] x) => (float[?] y) {{ a = Reshape(x, shape) {body} y = Reshape(b, flat) }}"
    return write(tmp_path, text, shape=list(shape), flat=[-1], **weights)


@pytest.mark.parametrize("seed", range(25))
def test_any_transpose_fits_in_rank_4(tmp_path, seed):
    random = np.random.default_rng(seed)
    shape = random.integers(1, 4, random.integers(5, 9))
    path = high(tmp_path, f"b = Transpose<perm={random.permutation(len(shape)).tolist()}>(a)", shape)
    assert not legalized(path, max_rank=4, atol=0)[1]


@pytest.mark.parametrize(
    "body",
    [
        "c = Mul(a, w) b = Sigmoid(c)",
        "b = Softmax<axis=2>(a)",
        "b = ReduceMean<axes=[1,2,-1], keepdims=0>(a)",
        "b = ReduceSum(a, two)",
        "b = Concat<axis=-2>(a, a)",
        "c, d = Split<axis=3>(a) b = Sub(c, d)",
        "b = Gather<axis=4>(a, two)",
        "b = Slice(a, starts, two, axes)",
        "b = MatMul(a, matrix)",
        "c = Transpose<perm=[0,1,2,3,5,4]>(a) b = MatMul(a, c)",
        "c = Unsqueeze(a, six) b = Expand(c, three)",
    ],
)
def test_high_ranks_are_lowered(tmp_path, body):
    weights = {"w": (3, 2, 1, 1, 1), "matrix": (2, 4), "two": [2, 1], "starts": [1, 0], "axes": [1, -1]}
    assert not legalized(high(tmp_path, body, six=[6], three=[3], **weights), max_rank=4)[1]


def test_a_rank_within_the_limit_is_left_alone(tmp_path):
    path = high(tmp_path, "b = Transpose(a)")
    assert legalized(path, max_rank=6) == ({"Reshape": 2, "Transpose": 1}, [])


def test_axes_that_cannot_merge_are_refused(tmp_path):
    _, refused = legalized(high(tmp_path, "b = Mul(a, w)", w=(2, 1, 2, 1, 3, 1)), max_rank=5)
    assert "Mul -> 'b' has a tensor of rank 6, over the limit of 5" in refused


@pytest.mark.parametrize(
    ("shape", "body", "weights", "layer"),
    [
        ("2,3,8", "y = MatMul(x, w)", {"w": (8, 150)}, "MatMul"),
        ("2,3,8", "a = MatMul(x, w) c = Add(b, a) y = Softmax(c)", {"w": (8, 150), "b": (150,)}, "MatMul"),
        ("2,8", "y = Gemm<transB=1, beta=2.0>(x, w, b)", {"w": (150, 8), "b": (150,)}, "Gemm"),
        ("2,8", "y = Gemm(x, w, b)", {"w": (8, 150), "b": (2, 1)}, "Gemm"),
        ("1,4,3,3", "y = Conv(x, w, b)", {"w": (150, 4, 2, 2), "b": (150,)}, "Conv"),
    ],
)
def test_a_wide_head_is_split(tmp_path, shape, body, weights, layer):
    path = write(
        tmp_path, f"(float[{shape}] x) => (float[{','.join('?' * len(shape.split(',')))}] y) {{ {body} }}", **weights
    )
    operators, refused = legalized(path, max_channels=64)
    assert (operators[layer], operators["Concat"], refused) == (3, 1, [])
    assert "Concat" not in legalized(path, max_channels=150)[0]


def test_a_wide_product_of_two_inputs_is_refused(tmp_path):
    path = write(tmp_path, "(float[2,8] x, float[8,150] w) => (float[2,150] y) { y = MatMul(x, w) }")
    assert legalized(path, max_channels=64)[1] == ["MatMul -> 'y' has 150 channels, over the limit of 64"]


def test_the_rows_of_a_product_with_a_vector_are_no_channels(tmp_path):
    path = write(tmp_path, "(float[150,8] x) => (float[150] y) { y = MatMul(x, w) }", w=(8,))
    assert legalized(path, max_channels=64) == ({"MatMul": 1}, [])
