"""Each form that a toolchain gets wrong is rewritten exactly or refused, and its near miss is left alone."""

import itertools

import numpy as np
import pytest

from p2o_opt.errors import InputError
from p2o_opt.graph.load import load_onnx
from p2o_opt.profiles.target import Target
from p2o_opt.targets.legalize import legalize_exactly, violations
from tests.support import session
from tests.targets.models import legalized, write

WEIGHTS = {"up": (3, 2, 3, 3), "row": (5,), "each": (3, 1, 1), "matrix": (5, 2), "cube": np.float32(3)}
WEIGHTS |= {"whole": np.float32([1, 1, 2, 2]), "fraction": np.float32([1, 1, 1.7, 1.7]), "root": np.float32(0.5)}
WEIGHTS |= {"deeper": np.float32([1, 2, 1, 1]), "picks": [2, 0, 1], "last": [-1], "one": np.int64(1), "axis": [3]}
WEIGHTS |= {"end": [-100], "two": [2], "sides": [0, 0, 1, 1] * 2, "front": [0, 1, 0, 0] * 2}
FLOOR = 'Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">'


def image_model(tmp_path, call, shape="1,3,4,5"):
    return write(tmp_path, f"(float[{shape}] x) => (float[?,?,?,?] y) {{ y = {call} }}", **WEIGHTS)


def pool(op_type, options):
    return f"{op_type}<kernel_shape=[3,3], {options}>(x)"


@pytest.mark.parametrize(
    ("name", "call", "near_miss"),
    [
        ("uneven_pooling", pool("MaxPool", "pads=[0,1,1,1]"), pool("MaxPool", "pads=[0,1,0,1]")),
        ("counted_padding", pool("AveragePool", "pads=[1,1,1,1], count_include_pad=1"),
         pool("AveragePool", "pads=[1,1,1,1]")),
        ("uneven_cropping", "ConvTranspose<pads=[0,1,2,0]>(x, up)", "ConvTranspose<pads=[1,1,1,1]>(x, up)"),
        ("slopes_off_channels", "PRelu(x, row)", "PRelu(x, each)"),
        ("shifted_nearest", "Resize(x, , whole)", f"{FLOOR}(x, , whole)"),
        ("fractional_scales", f"{FLOOR}(x, , fraction)", f"{FLOOR}(x, , whole)"),
        ("resized_channels", f"{FLOOR}(x, , deeper)", f"{FLOOR}(x, , whole)"),
        ("padded_channels", "Pad(x, front)", "Pad(x, sides)"),
        ("whole_powers", "Pow(x, cube)", "Pow(x, root)"),
        ("deep_reductions", "ReduceMean<axes=[0]>(x)", "ReduceMean<axes=[1]>(x)"),
        ("asymmetric_linear", 'Resize<mode="linear", coordinate_transformation_mode="asymmetric">(x, , whole)',
         'Resize<mode="linear">(x, , whole)'),
        ("extremes_of_planes", "ReduceMax<axes=[2,3]>(x)", "ReduceMax<axes=[2]>(x)"),
        ("index_lists", "Gather<axis=1>(x, picks)", "Relu(x)"),
        ("backward_slices", "Slice(x, last, end, axis, last)", "Slice(x, end, last, axis, two)"),
        ("norm_without_bias", "LayerNormalization(x, row)", "LayerNormalization(x, row, row)"),
    ],
)  # fmt: skip
def test_a_pitfall_is_rewritten_and_its_near_miss_is_not(tmp_path, name, call, near_miss):
    def own(text):
        return {text.replace("<", "(").partition("(")[0]: 1}

    operators, refused = legalized(image_model(tmp_path, call), pitfalls=(name,))
    assert operators != own(call) and not refused
    assert legalized(image_model(tmp_path, near_miss), pitfalls=(name,)) == (own(near_miss), [])


def test_a_product_with_a_vector_becomes_one_with_a_column(tmp_path):
    path = write(tmp_path, "(float[1,4,5] x) => (float[1,4] y) { y = MatMul(x, row) }", **WEIGHTS)
    assert legalized(path, pitfalls=("vector_products",)) == ({"MatMul": 1, "Squeeze": 1}, [])


def test_a_vector_that_is_only_reshaped_is_never_made(tmp_path):
    text = "(float[4,5] x) => (float[2,2] y) { a = MatMul(x, row) y = Reshape(a, square) }"
    path = write(tmp_path, text, square=[2, 2], **WEIGHTS)
    assert legalized(path, ranks={"*": (2,)}) == ({"MatMul": 1, "Reshape": 1}, [])


@pytest.mark.parametrize(("shape", "is_merged"), [([-1, 2], True), ([0, -1], False)])
def test_a_vector_of_open_length_is_not_made_unless_its_length_is_copied(tmp_path, shape, is_merged):
    text = "(float[N,5] x) => (float[?,?] y) { a = MatMul(x, row) y = Reshape(a, shape) }"
    path = write(tmp_path, text, shape=shape, **WEIGHTS)
    model, target = load_onnx(path), Target(ranks={"*": (2,)})
    legalize_exactly(model, target)
    assert (not violations(model, target)) == is_merged
    feed = {"x": np.arange(30, dtype=np.float32).reshape(6, 5)}
    np.testing.assert_allclose(session(model).run(None, feed)[0], session(path).run(None, feed)[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("call", "is_kept"), [("MatMul(x, matrix)", True), ("MatMul(left, x)", False), ("MatMul(x, right)", False)]
)
def test_a_product_that_broadcasts(tmp_path, call, is_kept):
    text = f"(float[1,3,4,5] x, float[5,2] right) => (float[?,?,?,?] y) {{ y = {call} }}"
    operators, refused = legalized(write(tmp_path, text, left=(2, 4), **WEIGHTS), pitfalls=("broadcast_products",))
    assert (operators == {"MatMul": 1}) == is_kept and not refused


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "AveragePool counting"])
def test_every_uneven_pooling_keeps_its_numbers(tmp_path, op_type):
    paddings = ["pads=[0,1,2,0]", "pads=[0,0,1,1]", 'auto_pad="SAME_UPPER"', 'auto_pad="SAME_LOWER"']
    op_type, _, counts = op_type.partition(" ")
    for padding, stride, ceil_mode in itertools.product(paddings, (1, 2), (0, 1)):
        if ceil_mode and "SAME" in padding:
            continue
        options = f"{padding}, strides=[{stride},{stride}], ceil_mode={ceil_mode}"
        call = pool(op_type, f"{options}, count_include_pad=1" if counts else options)
        assert not legalized(image_model(tmp_path, call, "1,3,7,8"), pitfalls=("uneven_pooling",))[1]


@pytest.mark.parametrize("size", [6, 7])
def test_every_strided_slice_keeps_its_numbers(tmp_path, size):
    text = f"(float[1,2,{size},3] x) => (float[1,2,?,3] y) {{ y = Slice(x, start, end, axis, step) }}"
    for start, end, step in [(0, 99, 2), (1, 99, 2), (2, -1, 3), (-2, -99, -2)]:
        path = write(tmp_path, text, start=[start], end=[end], axis=[-2], step=[step])
        assert not legalized(path, pitfalls=("strided_slices", "index_lists"))[1]


def test_a_pitfall_that_cannot_be_rewritten_is_refused(tmp_path):
    path = write(tmp_path, "(float[1,2] x, float[1,2] e) => (float[1,2] y) { a = Abs(x) y = Pow(a, e) }")
    assert legalized(path, pitfalls=("whole_powers",))[1] == [
        "Pow -> 'y' may raise a negative number to a power, which the target does not compute"
    ]


@pytest.mark.parametrize(("number", "is_refused"), [(2**31, True), (-(2**31), False)])
def test_an_integer_past_32_bits_is_refused_unless_it_is_a_bound(tmp_path, number, is_refused):
    text = "(float[4] x) => (int64[3] y) { a = Slice(x, start, end) b = Cast<to=7>(a) y = Add(b, number) }"
    path = write(tmp_path, text, start=[1], end=[2**63 - 1], number=[number])
    assert len(legalized(path, pitfalls=("wide_integers",))[1]) == is_refused


def test_a_misspelt_pitfall(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'whole_powers'"):
        legalized(image_model(tmp_path, "Relu(x)"), pitfalls=("hole_powers",))
