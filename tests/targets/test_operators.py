import math

import numpy as np
import pytest

import p2o_opt
from p2o_opt.errors import Unsupported, VerificationError
from p2o_opt.graph.decompose import alternative, decomposes, decompositions
from p2o_opt.graph.load import load_onnx
from p2o_opt.graph.model import census
from p2o_opt.profiles.target import Target
from p2o_opt.targets.approximations import STAND_INS, StandIn
from p2o_opt.targets.legalize import approximate, legalize_exactly, violations
from tests.support import session
from tests.targets.models import legalized, write

BASIC = ("Add", "Sub", "Mul", "Div", "Clip", "Relu", "Sqrt", "Pow", "Erf", "Floor", "Max", "Reshape", "Concat", "Cast")
BASIC += ("ReduceMean", "ReduceSum", "ReduceMax", "Greater", "Less", "And", "MatMul", "Transpose", "Gather")
IMAGE = "(float[2,3,4,5] x) => (float[?,?,?,?] y)"


@pytest.mark.parametrize(
    "body",
    [
        "y = HardSwish(x)",
        "y = HardSigmoid<alpha=0.16667, beta=0.4>(x)",
        "y = Gelu(x)",
        "y = LayerNormalization(x, row, row)",
        "y = InstanceNormalization(x, three, three)",
        "y = BatchNormalization(x, three, three, three, variance)",
        "y = PRelu(x, row)",
        "y = Neg(x)",
        "y = Abs(x)",
        "y = Ceil(x)",
        "y = Sign(x)",
        "y = Reciprocal(x)",
        "y = Sum(x, row, x)",
        "y = Min(x, half)",
        "y = ReduceL1(x, axes)",
        "y = ReduceL2(x, axes)",
        "y = ReduceSumSquare(x, axes)",
        "y = GlobalMaxPool(x)",
        "a = Concat<axis=3>(x, x) y = SpaceToDepth<blocksize=2>(a)",
        "y = ReduceMin(x, axes)",
        "y = Tile(x, repeats)",
        "a = Concat<axis=0>(x, x) b = Transpose<perm=[1,0,2,3]>(a) y = DepthToSpace<blocksize=2>(b)",
        "a = ReduceMax(x, axes) y = Expand(a, shape)",
        "y = Pad(x, pads, half)",
        "a = Unsqueeze(x, axes) y = Squeeze(a, axes)",
        "a = Less(x, half) b = Greater(x, row) c = Or(a, b) y = Cast<to=1>(c)",
    ],
)
def test_a_lacking_operator_is_rewritten(tmp_path, body):
    weights = {
        "variance": np.float32([1, 2, 3]),
        "row": (5,),
        "three": (3,),
        "half": np.float32(0.5),
        "axes": [1],
        "repeats": [1, 2, 1, 3],
        "shape": [3, 1, 1],
        "pads": [0, 1, 2, 0, 1, 0, 0, 3],
    }
    operators, refused = legalized(write(tmp_path, f"{IMAGE} {{ {body} }}", 20, **weights), operators=BASIC)
    assert not refused and set(operators) <= set(BASIC)


@pytest.mark.parametrize(
    ("body", "taken"),
    [
        ("y = ReduceSum(x, axes)", ("ReduceMean", "Mul")),
        ("y = LogSoftmax<axis=1>(x)", ("ReduceMax", "ReduceSum", "Sub", "Exp", "Log")),
        ("a = Flatten(x) b = Gemm<transB=1, alpha=2.0, beta=3.0>(a, w, c) y = Unsqueeze(b, two)",
         ("Reshape", "MatMul", "Mul", "Add")),
    ],
)  # fmt: skip
def test_a_sum_or_a_product_is_rewritten(tmp_path, body, taken):
    path = write(tmp_path, f"{IMAGE} {{ {body} }}", axes=[1, 3], two=[0, 1], w=(7, 60), c=(7,))
    assert not legalized(path, atol=1e-4, operators=taken)[1]


def test_an_operator_that_the_target_has_is_left_alone(tmp_path):
    path = write(tmp_path, f"{IMAGE} {{ y = HardSwish(x) }}")
    assert legalized(path, operators=("HardSwish", *BASIC)) == ({"HardSwish": 1}, [])


@pytest.mark.parametrize(("alpha", "kept"), [("<alpha=0.2>", True), ("", True), ("<alpha=0.16667>", False)])
def test_an_attribute_decides_with_its_default(tmp_path, alpha, kept):
    path = write(tmp_path, f"{IMAGE} {{ y = HardSigmoid{alpha}(x) }}")
    operators, refused = legalized(path, attributes={"HardSigmoid.alpha": (0.2,)})
    assert ("HardSigmoid" in operators) == kept and not refused


def test_a_rewrite_that_leaves_the_target_is_not_made(tmp_path):
    path = write(tmp_path, f"{IMAGE} {{ y = Relu(x) }}")  # Relu is a Max, which is a Clip, which is a Max
    assert legalized(path, operators=("Add",)) == ({"Relu": 1}, ["Relu -> 'y' is not among the target's operators"])


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("transform", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("size", [", scales", ", , sizes"])
def test_resize_by_matrices(tmp_path, mode, transform, size):
    text = f'{IMAGE} {{ y = Resize<mode="{mode}", coordinate_transformation_mode="{transform}">(x, {size}) }}'
    path = write(tmp_path, text, scales=np.float32([1, 1, 1.7, 0.7]), sizes=[2, 3, 7, 3])
    assert not legalized(path, operators=BASIC)[1]


def test_padding_that_counts_leaves_the_pooling(tmp_path):
    path = write(tmp_path, f"{IMAGE} {{ y = AveragePool<kernel_shape=[3,3], pads=[1,0,1,2], count_include_pad=1>(x) }}")
    assert legalized(path, attributes={"AveragePool.count_include_pad": (0,)}) == ({"Pad": 1, "AveragePool": 1}, [])


def test_layer_norm_over_two_axes_becomes_one_over_the_last(tmp_path):
    path = write(tmp_path, f"{IMAGE} {{ y = LayerNormalization<axis=2>(x, w, b) }}", w=(4, 5), b=(4, 5))
    assert legalized(path, attributes={"LayerNormalization.axis": (-1,)}) == (
        {"Reshape": 2, "LayerNormalization": 1},
        [],
    )


def test_an_approximation_is_reported_and_strict_refuses_it(tmp_path):
    path = write(tmp_path, "(float[2001] x) => (float[2001] y) { y = Erf(x) }")
    with pytest.raises(Unsupported, match=r"--strict(.|\n)*Erf -> 'y'"):
        p2o_opt.export(path, tmp_path / "out.onnx", profile="npu", strict=True)
    assert not (tmp_path / "out.onnx").exists()
    report = p2o_opt.export(path, tmp_path / "out.onnx", profile="npu")
    assert "to within 4e-05" in report.warnings[0]
    x = np.linspace(-10, 10, 2001, dtype=np.float32)
    np.testing.assert_allclose(session(tmp_path / "out.onnx").run(None, {"x": x})[0], list(map(math.erf, x)), atol=4e-5)


def test_the_exact_rewrites_leave_an_erf_for_the_approximation(tmp_path):
    target = Target(operators=("Add", "Mul", "Div", "Clip", "Tanh"))
    model = load_onnx(write(tmp_path, f"{IMAGE} {{ y = Gelu(x) }}", 20))
    legalize_exactly(model, target)
    assert "Erf" in census(model) and "Gelu" not in census(model)
    assert [each.error for each in approximate(model, target)] == [4e-5]
    assert not violations(model, target)


def test_a_stand_in_that_misses_its_bound_is_refused(tmp_path, monkeypatch):
    monkeypatch.setitem(STAND_INS, "Erf", StandIn("a Tanh", lambda g, x: g.Tanh(x), 1e-3))
    model = load_onnx(write(tmp_path, f"{IMAGE} {{ y = Erf(x) }}"))
    with pytest.raises(VerificationError, match="over its bound"):
        approximate(model, Target(operators=("Tanh",)))


def test_a_second_registration_raises():
    with pytest.raises(ValueError, match="already"):
        decomposes("Relu")(lambda g, x: x)
    with pytest.raises(ValueError, match="already"):
        alternative("Neg")(decompositions("Neg")[0])


def test_an_expanded_constant_is_stored_whole(tmp_path):
    path = write(
        tmp_path, "(float[3,4] x) => (float[3,4] y) { a = Expand(row, shape) y = Sub(x, a) }", row=(4,), shape=[3, 4]
    )
    assert legalized(path, operators=("Sub", "Mul")) == ({"Sub": 1}, [])
