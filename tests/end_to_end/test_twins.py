"""Each step and decoder in ONNX beside its twin in inference/, which is itself tested against Paddle's toolkits."""

import cv2
import numpy as np
import pytest

from p2o_opt.data.preprocessing import Preprocessing
from p2o_opt.end_to_end.decoding import Reading
from p2o_opt.end_to_end.models import decoding, preparation
from p2o_opt.errors import Unsupported
from p2o_opt.graph.signature import Port
from p2o_opt.inference.decoders import Geometry, decode, mask_of
from p2o_opt.inference.preprocess import prepare
from p2o_opt.inference.steps import Crop, Decode, Normalize, Pad, Scale, ScaleLine, Stretch
from tests.support import session

ANY = [Port("x", "float32", [None, 3, None, None])]
TOLD = [*ANY, *(Port(name, "float32", [None, 2]) for name in ("im_shape", "scale_factor"))]
LEVELS = Normalize((10, 20, 30), (1, 1, 1), 1.0)
FILTERS = ("nearest", "linear", "cubic", "area", "lanczos", "pillow_linear", "pillow_cubic", "pillow_lanczos")
PREPARATIONS = [
    *(([Stretch((40, 56), name)], ANY) for name in FILTERS),
    ([], ANY),
    ([Stretch((32, 0))], ANY),
    ([Scale(short=48), Crop((40, 40)), LEVELS], ANY),
    ([Scale(short=20, rounding="down"), Crop((40, 44))], ANY),
    ([Crop((30, 30))], ANY),
    ([Scale(50, 80, rounding="factor", interpolation="cubic"), LEVELS, Pad(multiple=(32, 32))], TOLD),
    ([Scale(within=(64, 48), only="shrink", multiple=8), Pad((64, 64), fill=(114, 50, 3), centre=True)], TOLD),
    ([ScaleLine((16, 64), 100), LEVELS, Pad((16, 64))], ANY),
    ([Scale(long=64), LEVELS], [Port("x", "uint8", [2, 64, 64, 3])]),
    ([Normalize((0.5,), (0.004,))], [Port("x", "float32", [1, 1, 8, 8])]),
]


@pytest.mark.parametrize(("steps", "ports"), PREPARATIONS, ids=str)
def test_a_photo_is_prepared_as_in_python(steps, ports):
    random = np.random.default_rng(0)
    steps = [Decode("RGB" if len(steps) % 2 else "BGR"), *steps]
    runner = session(preparation(ports, Preprocessing.of(steps)))
    for height, width in [(1, 1), (80, 112), (7, 300), *random.integers(2, 200, (12, 2)).tolist()]:
        photo = cv2.resize(random.integers(50, 206, (height // 2 + 1, width // 2 + 1, 3), np.uint8), (width, height))
        *got, place = runner.run(None, {"photo": photo})
        feed, geometry = prepare(photo, steps, ports)
        np.testing.assert_allclose(place, [geometry.photo, geometry.input, geometry.scale, geometry.offset])
        for ours, want in zip(got, feed.values(), strict=True):
            assert (ours.dtype, ours.shape) == (want.dtype, want.shape)
            np.testing.assert_allclose(ours.astype(float), want, atol=2 if want.ndim == 4 else 1e-5)


@pytest.mark.parametrize("name", ["linear", "cubic"])
def test_bytes_are_rounded_as_by_opencv(name):
    steps, photo = (
        [Decode(), Stretch((60, 90), name)],
        np.random.default_rng(0).integers(0, 256, (131, 77, 3), np.uint8),
    )
    got, _ = session(preparation(ANY, Preprocessing.of(steps))).run(None, {"photo": photo})
    assert np.abs(got - prepare(photo, steps, ANY)[0]["x"]).mean() < 0.05


def both(task, outputs, parameters=None, labels=(), rescaled=False):
    """The outputs of the graph by name, and Python's answer."""
    geometry = Geometry((90, 70), (48, 40), (0.5, 0.5), (1.0, 2.0), rescaled)
    ports = [Port("", x.dtype.name, [None, *x.shape[1:]]) for x in outputs]
    runner = session(decoding(ports, Reading(task, parameters or {}, labels, rescaled)))
    place = np.float64([geometry.photo, geometry.input, geometry.scale, geometry.offset])
    results = runner.run(None, dict(zip([each.name for each in runner.get_inputs()], [*outputs, place], strict=True)))
    got = dict(zip([each.name for each in runner.get_outputs()], results, strict=True))
    return got, decode(task, outputs, geometry, parameters, labels)


def assert_same_entries(got, entries):
    assert got["classes"].tolist() == [entry["id"] for entry in entries]
    np.testing.assert_allclose(got["scores"], [entry["score"] for entry in entries], atol=1e-5)


@pytest.mark.parametrize("classes", [1, 3, 20])
@pytest.mark.parametrize("spread", [1, 9])
@pytest.mark.parametrize(
    "parameters", [{}, {"top_k": 2}, {"multi_label": True, "score_threshold": {"1": 0.9, "default": 0.3}}], ids=str
)
def test_classes(classes, spread, parameters):
    scores = np.random.default_rng(classes).uniform(1 - spread, spread, (1, classes)).astype("float32")
    got, answer = both("classification", [scores], parameters)
    assert_same_entries(got, answer["classes"])


@pytest.mark.parametrize("decoder", ["CTCLabelDecode", "AttnLabelDecode", "SARLabelDecode"])
@pytest.mark.parametrize("seed", range(4))
def test_text(decoder, seed):
    frames = np.random.default_rng(seed).normal(0, 3, (1, 20, 7)).astype("float32") * (seed > 0)
    got, answer = both("text_recognition", [frames], {"decoder": decoder}, ["a", "字", "é", "d"])
    assert "".join(got["text"]) == answer["text"] and got["score"] == pytest.approx(answer["score"], abs=1e-5)


def boxes(random, count, size):
    corners = random.uniform(-0.1, 0.8, (count, 2))
    return (size * np.hstack([corners, corners + random.uniform(0, 0.5, (count, 2))])).astype("float32")


@pytest.mark.parametrize(
    ("count", "size", "rescaled"), [(0, 1, True), (30, 100, True), (30, 50, False), (30, 1, False)]
)
@pytest.mark.parametrize("threshold", [0.5, [0.1, 0.9], 1.0])
def test_objects(count, size, rescaled, threshold):
    random = np.random.default_rng(0)
    rows = np.column_stack([random.integers(-1, 4, count), random.random(count), boxes(random, count, size)])
    got, answer = both("detection", [rows.astype("float32")], {"score_threshold": threshold}, rescaled=rescaled)
    assert_same_entries(got, answer["objects"])
    np.testing.assert_allclose(
        got["boxes"], np.reshape([each["box"] for each in answer["objects"]], (-1, 4)), atol=1e-3
    )


def test_fluid_says_that_there_are_no_objects():
    assert both("detection", [np.float32([[-1]])])[0]["boxes"].shape == (0, 4)


@pytest.mark.parametrize("parameters", [{}, {"keep_top_k": 4, "background_label": 0}, {"score_threshold": 1}], ids=str)
def test_objects_before_their_nms(parameters):
    random = np.random.default_rng(0)
    got, answer = both("detection", [boxes(random, 40, 40)[None], random.random((1, 3, 40), "float32")], parameters)
    assert_same_entries(got, answer["objects"])


@pytest.mark.parametrize(
    ("shape", "dtype", "parameters"),
    [
        *(((1, depth, 12, 10), "float32", {}) for depth in (1, 2, 5)),
        ((1, 1, 12, 10), "float32", {"threshold": 0.8}),
        ((1, 24, 20), "int64", {}),
    ],
)
def test_masks(shape, dtype, parameters):
    output = np.random.default_rng(0).normal(0, 3, shape)
    got, answer = both("segmentation", [(abs(output) if dtype == "int64" else output).astype(dtype)], parameters)
    assert got["mask"].shape == (90, 70) and len(np.unique(got["mask"])) > 1
    assert np.mean(got["mask"] != mask_of(answer)) < 1e-3


@pytest.mark.parametrize(
    ("task", "shape", "parameters", "labels", "words"),
    [
        ("text_detection", (1, 1, 8, 8), {}, (), "its task is text_detection"),
        ("detection", (1, 6), {"layout_nms": True}, (), "layout_nms"),
        ("detection", (1, 8), {}, (), "order of reading"),
        ("text_recognition", (1, 5, 29), {}, [chr(0x5D0 + n) for n in range(27)], "right to left"),
    ],
)
def test_what_onnx_cannot_decode_is_refused(task, shape, parameters, labels, words):
    with pytest.raises(Unsupported, match=words):
        both(task, [np.zeros(shape, "float32")], parameters, labels)
