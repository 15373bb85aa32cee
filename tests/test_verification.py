import contextlib

import numpy as np
import pytest

import p2o_opt
from p2o_opt.errors import VerificationError
from p2o_opt.runtime.in_paddle import has_paddle
from tests.graphs import build, saved
from tests.support import CASES, DIGITS


def test_an_export_agrees_with_its_source(tmp_path):
    p2o_opt.export(DIGITS / "model", tmp_path / "out.onnx", profile="arm", input_shapes={"image": (3, 1, 8, 8)})
    verdict = p2o_opt.verify(DIGITS / "model", tmp_path / "out.onnx", reference="baseline")
    assert (verdict.reference, verdict.measure) == ("the baseline conversion", "peak")
    assert max(verdict.errors.values()) < 1e-4


@pytest.mark.skipif(not has_paddle(), reason="needs the paddle extra")
@pytest.mark.parametrize("model", [DIGITS / "model", CASES / "ops/legacy_batch_norm_nchw"])
def test_paddle_is_the_reference_where_it_is_installed(model, tmp_path):
    p2o_opt.export(model, tmp_path / "out.onnx")
    assert p2o_opt.verify(model, tmp_path / "out.onnx").reference == "Paddle"


def test_the_first_tensor_to_depart_is_named(tmp_path):
    for name, slope in (("a", 0.1), ("b", 0.2)):
        saved(build(lambda g, x, slope=slope: g.conv(g.LeakyRelu(g.conv(x), alpha=slope))), tmp_path / f"{name}.onnx")
    with pytest.raises(VerificationError, match="first tensor to depart is 't1'"):
        p2o_opt.verify(tmp_path / "a.onnx", tmp_path / "b.onnx")


@pytest.mark.parametrize(
    ("gate", "shift", "agrees"), [("Sigmoid", 0.3, True), ("Sigmoid", 4, False), ("Exp", 0.3, False)]
)
def test_the_root_of_a_sigmoid_may_differ_by_the_root_of_its_error(tmp_path, gate, shift, agrees):
    """Near -17, onnxruntime's Sigmoid flickers between 0 and 1e-7, and so the root between 0 and 3e-4."""

    def scores(g, x, shift):
        faint = g.emit(gate, g.Add(g.Tanh(x), shift - 17.0))
        return g.Transpose(g.Concat(g.Sqrt(g.Add(g.Mul(faint, g.Sigmoid(x)), 1e-9)), g.Mul(g.Sigmoid(x), 0.01), axis=1))

    models = [saved(build(lambda g, x, s=s: scores(g, x, s), (16, 64)), tmp_path / f"{s}.onnx") for s in (0, shift)]
    with contextlib.nullcontext() if agrees else pytest.raises(VerificationError, match="differs"):
        assert not p2o_opt.verify(*models).warnings


def test_int8_is_judged_by_its_own_measure(tmp_path):
    p2o_opt.export(DIGITS / "model", tmp_path / "out.onnx", calib=DIGITS / "calib.npy", precision="int8")
    assert p2o_opt.verify(DIGITS / "model", tmp_path / "out.onnx", data=DIGITS / "test.npz").measure == "rms"
    with pytest.raises(VerificationError, match="first tensor to depart"):
        p2o_opt.verify(DIGITS / "model", tmp_path / "out.onnx", data=DIGITS / "test.npz", tolerance=1e-6)


def test_padded_channels_are_not_taken_for_the_departure(tmp_path):
    def graph(g, x, slope=0.1):
        x = g.conv(g.Relu(g.conv(g.Relu(g.conv(x, 24)), 24, 3, groups=24)), 16)
        return g.conv(g.LeakyRelu(x, alpha=slope), 16)

    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(16, 8, 8, 8)).astype("float32"))
    other = saved(build(lambda g, x: graph(g, x, 0.9)), tmp_path / "other.onnx")
    p2o_opt.export(other, tmp_path / "out.onnx", calib=tmp_path / "x.npy", precision="int8")
    with pytest.raises(VerificationError, match="first tensor to depart is 't5'"):
        p2o_opt.verify(saved(build(graph), tmp_path / "in.onnx"), tmp_path / "out.onnx", data=tmp_path / "x.npy")


def test_a_tie_is_excused_and_a_wrong_decision_is_not(tmp_path):
    def chooses(tilt, last=False):
        def graph(g, x):
            scores = g.Add(g.Concat(g.Tanh(x), g.Div(g.Sinh(x), g.Cosh(x)), axis=1), np.array([0, tilt], "float32"))
            return (g.ArgMin if last else g.ArgMax)(scores, axis=1)

        return saved(build(graph, (64, 1)), tmp_path / f"{tilt} {last}.onnx")

    assert "tie" in p2o_opt.verify(chooses(0), chooses(1e-6)).warnings[0]
    with pytest.raises(VerificationError, match="y0"):
        p2o_opt.verify(chooses(0.5), chooses(0.5, last=True))


def test_what_comes_before_a_random_operator_is_compared(tmp_path):
    def noisy(slope):
        model = build(lambda g, x: g.Add(g.LeakyRelu(x, alpha=slope), g.RandomNormalLike(x)))
        return saved(model, tmp_path / f"{slope}.onnx")

    assert "is random" in p2o_opt.export(noisy(0.1), tmp_path / "out.onnx").warnings[0]
    with pytest.raises(VerificationError, match="the tensor 't0' differs"):
        p2o_opt.verify(noisy(0.1), noisy(0.2))


def test_models_that_cannot_be_compared(tmp_path):
    other = saved(build(lambda g, x: g.Relu(x), ("N", 8)), tmp_path / "other.onnx")
    with pytest.raises(p2o_opt.Error, match=r"takes \(image"):
        p2o_opt.verify(DIGITS / "model", other)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (lambda g, x: g.Relu(x), lambda g, x: g.Identity(x)),
        (lambda g, x: g.RandomUniformLike(x), lambda g, x: g.literal("Shape", x)),
        (lambda g, x: g.Add(x, [0.0, 640]), lambda g, x: g.Add(x, [0.3, 640])),
    ],
    ids=["only for negative inputs", "another type than a random output", "a small column beside a large one"],
)
def test_differences_that_are_easy_to_miss(first, second, tmp_path):
    paths = [saved(build(graph, (9, 2)), tmp_path / f"{index}.onnx") for index, graph in enumerate((first, second))]
    with pytest.raises(VerificationError):
        p2o_opt.verify(*paths)
