import json

import numpy as np
import pytest

import p2o_opt
from p2o_opt.errors import InputError
from tests.support import session
from tests.targets.models import metadata, write

DETECTOR = """(float[N,3,4,4] image, float[N,2] scale_factor, int32[1] count) => (float[N,5] boxes, int32[1] total) {
    pooled = ReduceMean<axes=[2,3], keepdims=0>(image)
    boxes = Concat<axis=1>(pooled, scale_factor)
    total = Add(count, count)
}"""
IMAGES = np.random.default_rng(0).standard_normal((3, 3, 4, 4)).astype("float32")


def export(tmp_path, text=DETECTOR, **options):
    report = p2o_opt.export(write(tmp_path, text), tmp_path / "out.onnx", **options)
    return report, session(tmp_path / "out.onnx")


@pytest.mark.parametrize(("given", "row"), [((0.5, 2), [0.5, 2]), ((3,), [3, 3]), (3, [3, 3]), ([[1, 2]], [1, 2])])
def test_a_frozen_input_serves_any_batch(tmp_path, given, row):
    report, runner = export(tmp_path, freeze={"scale_factor": given, "count": (4.0,)})
    assert [port.name for port in report.inputs] == ["image"]
    boxes, total = runner.run(None, {"image": IMAGES})
    np.testing.assert_allclose(boxes, np.hstack([IMAGES.mean((2, 3)), [row] * 3]), atol=1e-6)
    assert total.tolist() == [8]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freeze": {"scale_factr": 1}}, "Did you mean 'scale_factor'"),
        ({"freeze": {"scale_factor": (1, 2, 3)}}, "3 values do not fill"),
        ({"freeze": {"scale_factor": ()}}, "0 values do not fill"),
        ({"freeze": {"scale_factor": "wide"}}, "only be frozen to numbers"),
        ({"freeze": {"scale_factor": float("nan")}}, "cannot hold"),
        ({"freeze": {"count": 1.5}}, "cannot hold"),
        ({"rename": {"pooled": "p"}}, "no input or output 'pooled'"),
        ({"rename": {"boxes": "image"}}, "used twice"),
        ({"rename": {"boxes": ""}}, "empty"),
        ({"image_input": True}, "Give --mean and --std"),
        ({"cut_nms": True}, "needs the Paddle model"),
    ],
)
def test_bad_requests(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        export(tmp_path, **options)


def test_rename_can_swap_names_and_take_an_inner_one(tmp_path):
    report, runner = export(tmp_path, rename={"image": "count", "count": "image", "boxes": "pooled"})
    assert [port.name for port in report.inputs + report.outputs] == [
        "count",
        "scale_factor",
        "image",
        "pooled",
        "total",
    ]
    feed = {"count": IMAGES, "scale_factor": np.ones((3, 2), "float32"), "image": np.int32([1])}
    np.testing.assert_allclose(runner.run(["pooled"], feed)[0][:, :3], IMAGES.mean((2, 3)), atol=1e-6)


@pytest.mark.parametrize(("shape", "order"), [("N,3,H,W", (0, 3, 1, 2)), ("N,H,W,3", (0, 1, 2, 3))])
def test_image_input_normalizes_in_the_graph(tmp_path, shape, order):
    mean, std = (0.2, 0.4, 0.6), (0.5, 0.25, 0.1)
    text = f"(float[{shape}] x) => (float[{shape}] y) {{ y = Tanh(x) }}"
    report, runner = export(tmp_path, text, image_input=True, mean=mean, std=std, channels="BGR")
    assert str(report.inputs[0]) == "x: uint8[?,?,?,3]"
    pixels = np.random.default_rng(0).integers(0, 256, (2, 5, 7, 3), np.uint8)
    want = np.tanh((pixels / 255 - mean) / std).transpose(order)
    np.testing.assert_allclose(runner.run(None, {"x": pixels})[0], want, atol=1e-5)
    left = json.loads(metadata(tmp_path / "out.onnx")["p2o_opt.preprocessing"])
    assert left["steps"] == [{"op": "Decode", "channels": "BGR", "as_float": False}]


def test_image_input_needs_an_image(tmp_path):
    with pytest.raises(InputError, match="float images"):
        export(tmp_path, "(float[2] x) => (float[2] y) { y = Tanh(x) }", image_input=True, mean=(0.5,))
