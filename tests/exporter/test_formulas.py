"""Operators that Paddle cannot record on a CPU, and many random shapes of others, against their definitions."""

import numpy as np
import pytest

import p2o_opt.exporter.ops  # noqa: F401
from p2o_opt.errors import Unsupported
from p2o_opt.exporter.convert import convert
from p2o_opt.exporter.program import Block, Op, Program, Var
from p2o_opt.graph.model import census
from tests.support import session


def lowered(kind, arrays, results=1, opset=17, dynamic=False, **attrs):
    """A model of one operator, and its notes. An absent operand is None."""
    inputs = [
        None if array is None else Var(f"in{index}", array.dtype.name, (None,) * array.ndim if dynamic else array.shape)
        for index, array in enumerate(arrays)
    ]
    outputs = [Var(f"out{index}") for index in range(results)]
    block = Block([var for var in inputs if var], [Op(kind, inputs, outputs, attrs)], outputs)
    return convert(Program("pir", block, [var.name for var in outputs], []), opset)


def run(kind, arrays, **options):
    feeds = {f"in{index}": array for index, array in enumerate(arrays) if array is not None}
    return session(lowered(kind, arrays, **options)[0]).run(None, feeds)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def attention(query, key, value, bias, scale):
    key, value = (np.repeat(part, query.shape[2] // key.shape[2], axis=2) for part in (key, value))
    weights = np.exp(np.einsum("bqhd,bkhd->bhqk", query, key) * scale + bias)
    return np.einsum("bhqk,bkhd->bqhd", weights / np.maximum(weights.sum(-1, keepdims=True), 1e-30), value)


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("queries", [2, 4, 5])
def test_flash_attention_aligns_a_causal_mask_with_the_last_key(opset, dynamic, queries):
    parts = [normal(2, queries, 4, 9), normal(2, 4, 2, 9, seed=1), normal(2, 4, 2, 9, seed=2)]
    (got,) = run("flash_attn", parts, causal=True, opset=opset, dynamic=dynamic)
    bias = np.where(np.tri(queries, 4, 4 - queries), 0, -np.inf)
    np.testing.assert_allclose(got, attention(*parts, bias, 1 / 3), atol=1e-5)


def test_attention_adds_its_bias_after_the_scale():
    parts, bias = [normal(1, 3, 2, 4, seed=seed) for seed in range(3)], normal(1, 2, 3, 3)
    (got,) = run("memory_efficient_attention", [*parts, bias], scale=0.7)
    np.testing.assert_allclose(got, attention(*parts, bias, 0.7), atol=1e-5)
    (got,) = run("flash_attn", [*parts, None, bias])
    np.testing.assert_allclose(got, attention(*parts, bias, 0.5), atol=1e-5)


def test_rms_norm_in_both_of_its_signatures():
    def expected(x):
        return x / np.sqrt((x * x).mean((1, 2), keepdims=True) + 0.1)

    x, residual, scale, bias = normal(2, 3, 4), normal(2, 3, 4, seed=1), normal(3, 4, seed=2), normal(3, 4, seed=3)
    (got,) = run("rms_norm", [x, scale], normalized_shape=[3, 4], epsilon=0.1)
    np.testing.assert_allclose(got, expected(x) * scale, atol=1e-5)
    fused = [x, None, residual, scale.ravel(), bias.ravel()]
    got, total = run("rms_norm", fused, results=2, begin_norm_axis=1, epsilon=0.1)
    np.testing.assert_allclose(got, expected(x + residual) * scale + bias, atol=1e-5)
    np.testing.assert_array_equal(total, x + residual)


def test_box_clip_is_exact_for_one_image_and_says_so_for_more():
    arrays = [normal(5, 4) * 20, np.float32([[21, 30, 2]])]
    np.testing.assert_array_equal(run("box_clip", arrays)[0], arrays[0].clip(0, [14, 10, 14, 10]))
    assert not lowered("box_clip", arrays)[1].inexact
    assert "one image" in lowered("box_clip", arrays, dynamic=True)[1].inexact[0]


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_first_unpool_works_out_its_size(dynamic):
    x, places = normal(1, 1, 2, 2), [0, 3, 7, 14]
    attrs = {"ksize": [3, 3], "strides": [2, 2], "paddings": [1, 0]}
    (got,) = run("unpool", [x, np.int32(places).reshape(x.shape)], dynamic=dynamic, **attrs)
    np.testing.assert_array_equal(got, np.bincount(places, x.ravel()).reshape(1, 1, 3, 5))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_pad2d_takes_top_bottom_left_right(mode, layout):
    x, plane = normal(2, 4, 5, 4), [(1, 2), (3, 0)]
    (got,) = run("pad2d", [x, np.int32(plane).ravel()], mode=mode, pad_value=1.5, data_format=layout)
    widths = [(0, 0), (0, 0), *plane] if layout == "NCHW" else [(0, 0), *plane, (0, 0)]
    np.testing.assert_array_equal(
        got, np.pad(x, widths, mode, **{"constant_values": 1.5} if mode == "constant" else {})
    )


@pytest.mark.parametrize(("layers", "is_test", "warned"), [(2, False, True), (2, True, False), (1, False, False)])
def test_dropout_between_recurrent_layers_is_reported(layers, is_test, warned):
    x, state, matrix = (
        Var("x", "float32", (3, 1, 2)),
        Var("state", "float32", (layers, 1, 2)),
        Var("w", "float32", (2, 2)),
    )
    attrs = {"mode": "RNN_TANH", "hidden_size": 2, "num_layers": layers, "dropout_prob": 0.5, "is_test": is_test}
    block = Block([x, state, matrix], [Op("rnn", [x, [state], [matrix] * 2 * layers], [Var("y")], attrs)], [Var("y")])
    assert bool(convert(Program("pir", block, ["y"], []))[1].inexact) == warned


def test_matrix_nms_holds_only_the_boxes_that_pass():
    """A matrix of all these boxes would take 360 GB. They come in pairs, which overlap by a third."""
    count = 300_000
    left = (np.arange(count) // 2 * 4 + np.arange(count) % 2).astype("float32")
    boxes = np.stack([left, 0 * left, left + 2, 0 * left + 1], 1)[None]
    scores = np.zeros((1, 1, count), "float32")
    scores[..., :400] = np.tile([0.9, 0.6], 200)
    settings = {"score_threshold": 0.1, "nms_top_k": -1, "keep_top_k": -1, "background_label": -1}
    (table,) = run("matrix_nms", [boxes, scores], **settings)
    np.testing.assert_allclose(table[:, 1], [0.9] * 200 + [0.6 * (1 - 1 / 3)] * 200, rtol=1e-5)


def test_matrix_nms_refuses_polygons():
    with pytest.raises(Unsupported, match="polygons"):
        lowered("matrix_nms", [normal(1, 5, 8), normal(1, 2, 5)], score_threshold=0, nms_top_k=5, keep_top_k=5)


@pytest.mark.parametrize(("size", "out", "operator"), [(14, 28, "Resize"), (14, 9, "Resize"), (14, 4, "Gather")])
def test_nearest_is_a_resize_only_where_that_rounds_as_paddle_does(size, out, operator):
    x = normal(1, 1, 1, size)
    attrs = {"interp_method": "nearest", "out_h": 1, "out_w": out, "align_corners": False}
    assert {"Resize", "Gather"} & set(census(lowered("nearest_interp", [x], **attrs)[0])) == {operator}
    index = (np.float32(size) / np.float32(out) * np.arange(out, dtype="float32")).astype(int)
    np.testing.assert_array_equal(run("nearest_interp", [x], **attrs)[0], x[..., index])


@pytest.mark.parametrize("seed", range(60))
def test_pooling_windows(seed):
    random = np.random.default_rng(seed)
    kernel, stride, ceil_mode, exclusive = (int(random.integers(*span)) for span in ((1, 5), (1, 4), (2,), (2,)))
    before, after = random.integers(kernel, size=2).tolist()
    x, kind = normal(1, 1, 1, int(random.integers(kernel, 12))), ("max", "avg")[seed % 2]
    size = x.shape[3]
    attrs = {"strides": [1, stride], "paddings": [0, 0, before, after], "ceil_mode": ceil_mode, "exclusive": exclusive}
    got = run("pool2d", [x], kernel_size=[1, kernel], pooling_type=kind, dynamic=seed % 4 < 2, **attrs)[0].ravel()
    assert len(got) == (size + before + after - kernel + (stride - 1) * ceil_mode) // stride + 1
    for value, start in zip(got, range(-before, size, stride), strict=False):
        window = x.ravel()[max(start, 0) : start + kernel]
        counted = len(window) if exclusive else min(start + kernel, size + before) - start
        assert value == pytest.approx(window.max() if kind == "max" else window.sum() / counted, abs=1e-6)


def overlap(a, b, pixel):
    if (a[:2] > b[2:]).any() or (b[:2] > a[2:]).any():
        return 0
    common = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + pixel).prod()
    areas = [(box[2:] - box[:2] + pixel).prod() * (box[2:] >= box[:2]).all() for box in (a, b)]
    with np.errstate(all="ignore"):
        return common / (sum(areas) - common)


@pytest.mark.parametrize("seed", range(12))
def test_multiclass_nms_is_greedy_on_boxes_of_every_kind(seed):
    random, pixel = np.random.default_rng(seed), seed % 2
    low = random.integers(0, 12, (2, 25, 2)) / 2
    sides = random.integers((-2, 0, 4)[seed % 3], 9, low.shape) / 2
    sides[:, ::4, 0] -= 9 * (seed % 4 > 1)  # inside out one way
    boxes, scores = np.concatenate([low, low + sides], 2).astype("float32"), normal(2, 3, 25, seed=seed)
    expected = []
    for image in range(2):
        found = []
        for label in (1, 2):
            kept = []
            for box in np.argsort(-scores[image, label])[:12]:
                clear = all(overlap(boxes[image, box], boxes[image, other], pixel) <= 0.21 for other in kept)
                kept += [box] * int(clear and scores[image, label, box] > 0)
            found += [(label, -scores[image, label, box], image * 25 + box) for box in kept]
        expected += [index for *_, index in sorted(sorted(found, key=lambda row: row[1])[:10])]
    attrs = {"score_threshold": 0, "nms_top_k": 12, "keep_top_k": 10, "nms_threshold": 0.21, "normalized": not pixel}
    assert run("multiclass_nms3", [boxes, scores], results=2, dynamic=seed < 6, **attrs)[1].ravel().tolist() == expected


@pytest.mark.parametrize(
    ("kind", "shapes", "attrs"),
    [
        ("add", [(2, 3), (3,)], {"axis": 10**9}),
        ("conv2d", [(1, 1, 4, 4), (1, 1, 3, 3)], {"strides": [10**9, 1], "padding_algorithm": "SAME"}),
        ("tril_indices", [], {"rows": 10**5, "cols": 10**5}),
        ("density_prior_box", [(1, 1, 2, 2)] * 2, {"densities": [10**5], "fixed_sizes": [1.0], "fixed_ratios": [1.0]}),
    ],
)
def test_an_attribute_cannot_ask_for_a_huge_table(kind, shapes, attrs):
    with pytest.raises(Unsupported, match="limit"):
        lowered(kind, [normal(*shape) for shape in shapes], dynamic=True, **attrs)
