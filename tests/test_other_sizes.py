"""An export takes the sizes that its source takes, in every precision. onnxruntime on the source is the reference."""

import numpy as np
import onnx_ir as ir
import pytest

import p2o_opt
from p2o_opt.data.synthetic import verification_feeds
from p2o_opt.errors import VerificationError
from p2o_opt.graph.work import work
from p2o_opt.optimize.catalog import PASSES
from p2o_opt.optimize.engine import Pass
from p2o_opt.quant.fp16 import ranges
from p2o_opt.runtime.session import Session
from p2o_opt.workflow import other_sizes
from p2o_opt.workflow.load import load
from p2o_opt.workflow.options import ModelOptions
from tests.boards import text_model
from tests.graphs import IMAGE, build, random_graph, saved


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, "float32")


def exported(model, folder, profile, calib=None, **options):
    if calib is not None:
        np.save(folder / "calib.npy", calib)
        options["calib"] = folder / "calib.npy"
    return p2o_opt.export(saved(model, folder / "in.onnx"), folder / "out.onnx", profile=profile, **options)


def assert_agrees(model, folder, limit, *shapes):
    source, export = Session(model), Session(folder / "out.onnx")
    for shape in shapes:
        for want, got in zip(*(each.run({"x": noise(*shape)}).values() for each in (source, export)), strict=True):
            assert got.shape == want.shape
            assert np.linalg.norm(got - want) <= limit * np.linalg.norm(want)


@pytest.mark.parametrize("profile", ["cpu:int8", "arm:int8", "cpu:fp16", "arm:fp16"])
@pytest.mark.parametrize("seed", range(3))
def test_random_graphs(seed, profile, tmp_path, monkeypatch):
    monkeypatch.setattr(other_sizes, "_MOST_TIMES", 4)
    model, is_int8 = build(random_graph, seed=seed), "int8" in profile
    np.save(tmp_path / "data.npy", noise(2, 8, 12, 12))
    options = {"calib": noise(8, 8, 12, 12), "error_budget": 0.1} if is_int8 else {"data": tmp_path / "data.npy"}
    assert not [remark for remark in exported(model, tmp_path, profile, **options).remarks if "left out" in remark]
    assert_agrees(model, tmp_path, 0.3 if is_int8 else 0.02, (3, 8, 9, 21))


def gated(g, x):
    features = g.conv(x, 128)
    return g.Mul(features, g.Sigmoid(g.conv(g.GlobalAveragePool(features), 128)))


def flattened(g, x):
    y = g.conv(x, 16)
    return g.Reshape(y, g.vector(g.shape(y, [0, 1]), g.Mul(g.shape(y, 2), g.shape(y, 3))))


def pooled(g, x):
    return g.conv(g.AveragePool(g.Relu(g.conv(x, 32, 3)), kernel_shape=[3, 2], strides=[3, 2]))


def linear_attention(g, x):
    queries, keys, values = (g.Reshape(g.Sigmoid(g.conv(x)), [0, 8, -1]) for _ in range(3))
    mixed = g.MatMul(g.MatMul(values, g.Transpose(keys, perm=[0, 2, 1])), queries)
    return g.LayerNormalization(g.Transpose(mixed, perm=[0, 2, 1]), np.ones(8, "f"), np.zeros(8, "f"))


@pytest.mark.parametrize(
    ("net", "profile", "shape"),
    [
        (gated, "cpu", (0, 8, 8, 8)),
        (gated, "arm:fp16", (0, 8, 8, 8)),
        (flattened, "cpu", (0, 8, 8, 8)),
        (pooled, "arm:fp16", (1, 8, 2, 40)),
        (linear_attention, "arm:fp16", (1, 8, 400, 400)),
        (linear_attention, "cpu:fp16", (1, 8, 400, 400)),
    ],
)
def test_a_size_that_once_broke_a_rewrite(net, profile, shape, tmp_path, monkeypatch):
    monkeypatch.setattr(other_sizes, "_MOST_TIMES", 1)
    assert not [remark for remark in exported(build(net), tmp_path, profile).remarks if "left out" in remark]
    assert_agrees(build(net), tmp_path, 0.05, shape)


@pytest.mark.parametrize("shape", [("N", "T", 16), ("N", 6, "T", 16)])
def test_a_linear_layer_in_half_takes_no_tokens(shape, tmp_path):
    model = build(lambda g, x: g.Add(y := g.linear(x, 16), g.linear(y, 16)), shape)
    assert exported(model, tmp_path, "arm:fp16").after.operators["NhwcFusedConv"] == 2
    sizes = [[{"N": n, "T": t}.get(size, size) for size in shape] for n, t in [(2, 0), (0, 3), (2, 3)]]
    assert_agrees(model, tmp_path, 0.01, *sizes)


def test_an_overflow_on_a_large_image_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(ranges, "_growing", lambda nodes: set())
    np.save(tmp_path / "x.npy", noise(2, 8, 32, 32))
    with pytest.raises(VerificationError, match=r"which its source takes: it overflows"):
        exported(build(linear_attention), tmp_path, "arm:fp16", data=tmp_path / "x.npy")


def test_attention_with_a_softmax_stays_in_half():
    model = build(lambda g, x: g.MatMul(g.Softmax(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1]))), x), ("N", "T", 8))
    assert not ranges.delicate(model)


def test_a_pass_that_fails_on_one_row_is_left_out(tmp_path, monkeypatch):
    faulty = Pass("merge_casts", "")
    faulty.on("AveragePool")(
        lambda g, node: g.Conv(node.inputs[0], np.full((8, 1, 2, 2), 0.25), group=8, strides=[2, 2])
    )
    monkeypatch.setattr(PASSES["merge_casts"], "rules", faulty.rules)
    model = build(lambda g, x: g.AveragePool(x, kernel_shape=[2, 2], strides=[2, 2]))
    assert "merge_casts was left out" in exported(model, tmp_path, "cpu").remarks[0]
    assert_agrees(model, tmp_path, 1e-5, (1, 8, 1, 6))


@pytest.mark.parametrize(("height", "rows"), [(5, 3), (6, 4), (3, 2)])
def test_a_pool_has_no_window_that_starts_in_its_padding(height, rows, tmp_path):
    def net(g, x):
        y = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], pads=[1] * 4, ceil_mode=1)
        y.shape = ir.Shape([None] * 4)
        return y

    assert exported(build(net, ("N", 8, height, "W")), tmp_path, "arm").outputs[0].shape[2] == rows
    x = noise(1, 8, height, 7)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 2 * rows - height - 1), (1, 0)], constant_values=-np.inf)
    (got,) = Session(tmp_path / "out.onnx").run({"x": x}).values()
    np.testing.assert_array_equal(got, padded.reshape(1, 8, rows, 2, 4, 2).max((3, 5)))


def test_a_model_that_takes_one_size_is_not_passed_over(tmp_path):
    model = build(lambda g, x: g.MatMul(g.Flatten(x), g.weight(8 * 6 * 6, 2)))
    (warning,) = exported(model, tmp_path, "cpu").warnings
    assert "takes only x=[1, 8, 6, 6]" in warning and "MatMul" in warning


@pytest.mark.parametrize(("second", "broadcasts"), [("n", False), ("m", True)])
def test_batches_differ_only_where_their_names_do(second, broadcasts, tmp_path):
    text = f"(float[n,4] a, float[{second},4] b) => (float[?,4] y) {{ y = Add(a, b) }}"
    feeds = load(text_model(tmp_path / "m.onnx", text), ModelOptions()).reference.at_other_sizes.feeds
    assert any(len(feed["a"]) != len(feed["b"]) for feed in feeds) == broadcasts


def test_a_decoder_that_enlarges_gets_small_inputs():
    def decoder(g, x):
        for _ in range(4):
            x = g.conv(g.upsample(x), 128, 3)
        return x

    model = build(decoder, IMAGE)
    assert work(model, {"x": (1, 8, 1, 1)}) == pytest.approx(9 * 128 * (4 * 8 + 128 * (16 + 64 + 256)), rel=0.1)
    assert max(feed["x"].shape[2] for feed in verification_feeds(model, lambda feed: None)) <= 32


@pytest.mark.parametrize(
    "shrink",
    [
        lambda g, x: g.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2]),
        lambda g, x: g.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2]),
        lambda g, x: g.Slice(x, [1], [999], [3], [2]),
        lambda g, x: g.upsample(x, 0.5),
    ],
    ids=["max pool", "average pool", "slice", "resize"],
)
def test_a_size_that_leaves_no_pixel_is_not_tried(shrink, tmp_path):
    """It would end the process."""
    source = saved(build(lambda g, x: g.conv(shrink(g, g.Relu(g.conv(x, 32, 3))), 32)), tmp_path / "in.onnx")
    assert p2o_opt.export(source, tmp_path / "out.onnx").verification.max_difference < 1e-4
