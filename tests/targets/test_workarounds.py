import numpy as np
import pytest

from p2o_opt.errors import InputError
from p2o_opt.graph.load import load_onnx
from p2o_opt.graph.query import argument, attributes
from p2o_opt.optimize.engine import rewrite
from p2o_opt.targets.workarounds import WORKAROUNDS
from tests.targets.models import legalized, write

WEIGHTS = {"w": (2, 3, 3, 3), "whole": np.float32([1, 1, 0.5, 2]), "fraction": np.float32([1, 1, 1.7, 1.7])}
WEIGHTS |= {"start": [-1], "end": [-100], "axis": [3], "back": [-2], "ahead": [2], "top": np.float32(1)}


def image_model(tmp_path, body, opset=17):
    return write(tmp_path, f"(float[2,3,4,5] x) => (float[?,?,?,?] y) {{ {body} }}", opset, **WEIGHTS)


@pytest.mark.parametrize(
    ("name", "body", "new", "near_miss"),
    [
        ("aligned_ranks", "a = ReduceMax<axes=[0], keepdims=0>(x) y = Div(x, a)", "Unsqueeze", "y = Div(x, top)"),
        ("guarded_inputs", "y = Transpose(x)", "Clip", "a = Relu(x) y = Transpose(a)"),
        ("narrow_padding", "y = Conv<pads=[0,3,0,0]>(x, w)", "Pad", "y = Conv<pads=[2,2,2,2]>(x, w)"),
        ("whole_scales", 'y = Resize<mode="linear">(x, , fraction)', "MatMul", 'y = Resize<mode="linear">(x, , whole)'),
        ("forward_slices", "y = Slice(x, start, end, axis, back)", "Gather", "y = Slice(x, end, start, axis, ahead)"),
        ("private_gates", "s = Sigmoid(x) a = Mul(x, s) y = Add(a, s)", "Exp", "s = Sigmoid(x) y = Mul(x, s)"),
        ("plain_bool_casts", "a = Relu(x) b = Cast<to=9>(a) c = Cast<to=7>(b) y = Cast<to=1>(c)", "Equal",
         "b = Less(x, top) y = Cast<to=1>(b)"),
    ],
)  # fmt: skip
def test_a_workaround_rewrites_its_form_alone(tmp_path, name, body, new, near_miss):
    assert new in legalized(image_model(tmp_path, body), workarounds=(name,))[0]
    assert not rewrite(load_onnx(image_model(tmp_path, near_miss)), [WORKAROUNDS[name]])


def test_a_convolution_of_one_pixel_gets_a_stride(tmp_path):
    text = """(float[2,3,4,5] x) => (float[2,2,1,1] y, float[2,2,4,5] z) {
        a = GlobalMaxPool(x) y = Conv(a, w) z = Conv(x, w) }"""
    path = write(tmp_path, text, w=(2, 3, 1, 1))
    legalized(path, workarounds=("pooled_convs",))
    model = load_onnx(path)
    rewrite(model, [WORKAROUNDS["pooled_convs"]])
    assert [attributes(node).get("strides") for node in model.graph] == [None, (2, 2), None]


def test_a_concat_shares_no_input_and_no_constant(tmp_path):
    text = """(float[1,2] x) => (float[1,8] y) {
        a = Concat<axis=1>(x, both) b = Concat<axis=1>(a, both) y = Concat<axis=1>(b, own) }"""
    path = write(tmp_path, text, both=(1, 2), own=(1, 2))
    assert legalized(path, workarounds=("private_parts",)) == ({"Clip": 1, "Concat": 3}, [])
    model = load_onnx(path)
    assert rewrite(model, [WORKAROUNDS["private_parts"]]) == {"private_parts": 1}
    parts = [part for node in model.graph if node.op_type == "Concat" for part in node.inputs]
    assert len(set(parts)) == 6 and model.graph.inputs[0] not in parts


def test_equal_parts_get_their_sizes_once(tmp_path):
    path = image_model(tmp_path, "a, b = Split<axis=2>(x) y = Sub(a, b)")
    legalized(path, workarounds=("explicit_splits",))
    model = load_onnx(path)
    assert rewrite(model, [WORKAROUNDS["explicit_splits"]]) == {"explicit_splits": 1}
    assert argument(model.graph[0], "split") == [2, 2]


def test_defaults_are_written_out(tmp_path):
    path = image_model(tmp_path, "a = Conv(x, w) b = Clip(a, , top) c = Transpose(b) y = ReduceMean<axes=[1]>(c)", 12)
    legalized(path, workarounds=("explicit_attributes",))
    model = load_onnx(path)
    rewrite(model, [WORKAROUNDS["explicit_attributes"]])
    conv, clip, transpose, mean = model.graph
    assert attributes(conv) == {
        "group": 1,
        "strides": (1, 1),
        "pads": (0,) * 4,
        "dilations": (1, 1),
        "kernel_shape": (3, 3),
    }
    assert (
        None not in clip.inputs and attributes(transpose)["perm"] == (3, 2, 1, 0) and attributes(mean)["keepdims"] == 1
    )
    assert not rewrite(model, [WORKAROUNDS["explicit_attributes"]])


def test_a_misspelt_workaround(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'whole_scales'"):
        legalized(image_model(tmp_path, "y = Relu(x)"), workarounds=("hole_scales",))


@pytest.mark.parametrize(
    ("size", "body", "becomes"),
    [
        ("40,48", "y = GlobalAveragePool(x)", {"AveragePool": 1, "GlobalAveragePool": 1}),
        ("240,240", "y = ReduceMean<axes=[-1,2]>(x)", {"AveragePool": 2, "GlobalAveragePool": 1}),
        ("67,71", "y = GlobalAveragePool(x)", {"ReduceMean": 1}),
        ("7,7", "y = GlobalAveragePool(x)", {"GlobalAveragePool": 1}),
        ("40,48", "y = ReduceMean<axes=[1,2]>(x)", {"ReduceMean": 1}),
    ],
)
def test_no_pooling_has_a_long_sum(tmp_path, size, body, becomes):
    path = write(tmp_path, f"(float[1,3,{size}] x) => (float[?,?,?,?] y) {{ {body} }}")
    assert legalized(path, workarounds=("tiled_means",))[0] == becomes


@pytest.mark.parametrize(("source", "is_taken"), [("Conv(x, w)", True), ("Concat<axis=1>(x, x)", False)])
def test_a_shuffle_after_a_convolution_changes_its_mode(tmp_path, source, is_taken):
    text = f"(float[1,4,3,5] x) => (float[1,2,6,10] y) {{ a = {source} y = DepthToSpace<blocksize=2>(a) }}"
    limits = {"workarounds": ("channel_major_shuffles",), "attributes": {"DepthToSpace.mode": ("CRD",)}}
    operators, refused = legalized(write(tmp_path, text, w=(8, 4, 1, 1)), **limits)
    assert ("DepthToSpace" in operators, refused) == (is_taken, [])
