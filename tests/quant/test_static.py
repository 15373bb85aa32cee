"""Int8 from calibration."""

import numpy as np
import onnx
import pytest

import p2o_opt
from p2o_opt.data.samples import Sample
from p2o_opt.graph.model import named_values
from p2o_opt.inference.providers import FULL_WEIGHTS
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.quant.int8.algorithms.smoothquant import smooth_quant
from p2o_opt.quant.int8.observers import HistogramObserver
from p2o_opt.quant.int8.qparams import qparams_over
from tests.graphs import build, feed_for, random_graph, saved
from tests.quant.support import quantizer_for
from tests.support import DIGITS, as_run, integer_kernels, session


def quantized(function, folder, shape=("N", 8, "H", "W"), seed=0, **options):
    """The report, and the error on inputs that the export has not seen."""
    model = build(function, shape, seed=seed)
    (folder / "calib").mkdir(exist_ok=True)
    sizes = [{"N": 2, "H": 12, "W": 16, "T": 40}, {"N": 1, "H": 16, "W": 20, "T": 30}]
    for index in range(16):
        np.savez(folder / f"calib/{index}.npz", **feed_for(model, index, sizes[index % 2]))
    options = {"precision": "int8"} | options
    report = p2o_opt.export(saved(model, folder / "in.onnx"), folder / "out.onnx", calib=folder / "calib", **options)
    feed = feed_for(model, 99, sizes[0])
    pairs = zip(session(folder / "out.onnx").run(None, feed), session(model).run(None, feed), strict=True)
    return report, max(np.linalg.norm(got - want) / np.linalg.norm(want) for got, want in pairs)


def mobile_block(g, x):
    x = g.Add(g.Mul(g.HardSwish(g.norm(g.conv(x, 32))), 0.9), 0.2)
    x = g.HardSwish(g.norm(g.conv(x, 32, 3, groups=32)))
    x = g.Relu(g.bias(g.conv(g.Mul(x, g.gate(x)), 32)))
    small = g.Clip(g.conv(g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 32), min=0, max=6)
    return g.conv(g.Relu(g.conv(g.Concat(g.upsample(small), g.Add(x, g.conv(x, 32)), axis=1), 16, 3)))


@pytest.mark.parametrize("profile", ["cpu", "arm"])
def test_it_stays_in_integers_from_one_convolution_to_the_next(profile, tmp_path):
    _, error = quantized(mobile_block, tmp_path, profile=profile, error_budget=1)
    kinds = as_run(tmp_path / "out.onnx", signed=profile == "arm")
    assert error < 0.08
    assert kinds.count("Conv") + kinds.count("FusedConv") == 2  # those of the gate
    assert kinds.count("QuantizeLinear") == kinds.count("DequantizeLinear") == 2  # the ends, and around the gate


@pytest.mark.parametrize("seed", range(10))
def test_random_graphs_stay_close(seed, tmp_path):
    assert quantized(random_graph, tmp_path, seed=seed)[1] < 0.13


def test_no_two_products_can_overflow_16_bits(tmp_path):
    quantized(lambda g, x: g.conv(g.conv(x, 32, 3), 64, 3), tmp_path)
    weights = [onnx.numpy_helper.to_array(each) for each in onnx.load(tmp_path / "out.onnx").graph.initializer]
    rows = [np.sort(w.reshape(len(w), -1).astype(int)) for w in weights if w.dtype == np.int8 and w.ndim == 4]
    assert len(rows) == 2
    assert all(r.max() > 64 and 255 * max(r[:, -2:].sum(1).max(), -r[:, :2].sum(1).min()) < 2**15 for r in rows)


def test_arm_gets_signed_activations_and_full_weights_from_the_first_layer_on(tmp_path):
    report, _ = quantized(
        lambda g, x: g.conv(g.Relu(g.conv(x, 32, 3)), 64, 3), tmp_path, ("N", 3, "H", "W"), profile="arm"
    )
    arrays = [onnx.numpy_helper.to_array(each) for each in onnx.load(tmp_path / "out.onnx").graph.initializer]
    rows = [np.sort(w.reshape(len(w), -1).astype(int)) for w in arrays if w.dtype == np.int8 and w.ndim == 4]
    assert len(rows) == 2 and all(r[:, -2:].sum(1).max() > 200 for r in rows)
    assert not any(each.dtype == np.uint8 for each in arrays) and report.quantization.error < 0.03


@pytest.mark.parametrize("mapping", ["half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize(("scales", "conversions"), [((2, 2), 2), ((1, 1.5), 2), ((0.5, 0.5), 2), ((2, 1), 1)])
def test_a_bilinear_resize_blends_whole_pixels_in_float(scales, conversions, mapping, tmp_path):
    """One that keeps the width is left to the integer kernel."""

    def graph(g, x):
        options = {"mode": "linear", "coordinate_transformation_mode": mapping}
        return g.conv(g.Resize(g.conv(x, 32, 3), scales=np.float32([1, 1, *scales]), **options), 16, 3)

    _, error = quantized(graph, tmp_path, ("N", 8, "H", 16))
    kinds = as_run(tmp_path / "out.onnx")
    assert error < 0.04 and (kinds.count("QuantizeLinear"), kinds.count("Transpose")) == (conversions, 2)


@pytest.mark.parametrize("approximate", [True, False])
def test_a_gelu_that_stays_float_takes_the_quick_form(approximate, tmp_path):
    (tmp_path / "own.toml").write_text(f'extends = "cpu"\n[quantize]\ninteger_gelu = {str(approximate).lower()}')

    def graph(g, x):
        return g.linear(g.Gelu(g.linear(x, 256)), 256)

    _, error = quantized(graph, tmp_path, ("N", "T", 256), profile=tmp_path / "own.toml")
    assert error < 0.04 and ("FastGelu" if approximate else "Gelu") in as_run(tmp_path / "out.onnx")


def test_a_float_island_is_shaped_for_the_runtime(tmp_path):
    def graph(g, x):
        x = g.Add(g.HardSwish(g.conv(x, 32)), 0.2)
        return g.conv(g.Relu(g.conv(g.conv(x, 32, 3, groups=32), 32)), 32, 3)

    report, _ = quantized(graph, tmp_path)
    first = [row.name for row in report.quantization.layers if row.name != report.outputs[0].name]
    _, error = quantized(graph, tmp_path, exclude=first)
    assert error < 0.03 and integer_kernels(tmp_path / "out.onnx") == 1
    assert "Add" not in as_run(tmp_path / "out.onnx")  # the shift is a convolution now


def test_no_new_tensor_takes_the_name_of_one_that_is_gone():
    def graph(g, x):
        y = g.conv(x, 32, 3)
        y.name = "QuantizeLinear.1"  # a Relu follows, so it leaves no tensor in the quantized model
        return g.conv(g.Relu(y), 16, 3)

    _, quantizer = quantizer_for(graph)
    assert "QuantizeLinear.1" in named_values(quantizer.reference)
    assert "QuantizeLinear.1" not in named_values(quantizer.build(quantizer.layers).model)


def fragile(g, x):
    """The third layer's result is a small difference of large numbers, which 8 bits cannot hold."""
    x = g.Tanh(g.conv(g.Relu(g.conv(x, 16, 3)), 16, 3))
    large = g.Add(g.conv(x, 16, 3), 300)
    return g.conv(g.Tanh(g.conv(g.Sub(g.Abs(large), 300), 16, 3)), 16, 3)


def test_the_budget_keeps_the_sensitive_layer_in_float(tmp_path):
    assert quantized(fragile, tmp_path, error_budget=9)[1] > 0.2
    report, error = quantized(fragile, tmp_path, error_budget=0.1)
    assert error < 0.11
    assert sum(layer.precision == "fp32" for layer in report.quantization.layers) == 1
    assert integer_kernels(tmp_path / "out.onnx") == 4


def test_a_budget_out_of_reach_is_refused(tmp_path):
    with pytest.raises(p2o_opt.Error, match="--error-budget is 1e-09"):
        quantized(fragile, tmp_path, error_budget=1e-9)
    assert not (tmp_path / "out.onnx").exists()


def test_the_callers_metric_is_the_judge(tmp_path):
    def largest(reference, result):
        return float(np.abs(reference[0] - result[0]).max())

    report, _ = quantized(fragile, tmp_path, metric=largest, error_budget=1000)
    assert 0.3 < report.quantization.error < 1000
    assert all(layer.precision == "int8" for layer in report.quantization.layers)


def test_an_excluded_layer_stays_in_float_even_in_onnxruntime(tmp_path):
    report, _ = quantized(lambda g, x: g.conv(g.conv(g.conv(x, 8, 3), 8, 3), 8, 3), tmp_path, exclude=["t1"])
    assert {layer.name for layer in report.quantization.layers if layer.precision == "fp32"} == {"t1"}
    assert integer_kernels(tmp_path / "out.onnx") == 2


def test_equalization_rescues_a_quiet_channel(tmp_path):
    def uneven(g, x):
        gains = np.array([1, 0.03] * 4, "float32").reshape(8, 1, 1)
        return g.conv(g.Div(g.Relu(g.Mul(g.conv(x), gains)), gains), 8, 3, groups=8)

    assert quantized(uneven, tmp_path, error_budget=9)[1] < 0.04


def test_a_quiet_channel_is_rescued_where_a_map_leaves_the_integers_before_more_layers(tmp_path):
    def uneven(g, x):
        gains = np.array([1, 0.02] * 8, "float32").reshape(16, 1, 1)
        y = g.Relu(g.Mul(g.conv(x, 16), gains))
        return g.linear(g.Tanh(g.Div(g.Transpose(y, perm=[0, 2, 3, 1]), gains.ravel())), 16)

    assert quantized(uneven, tmp_path, error_budget=9)[1] < 0.05


def test_a_transformer_block(tmp_path):
    def block(g, x):
        hidden = g.Gelu(g.linear(g.LayerNormalization(x, np.ones(256, "float32")), 512))
        return g.Add(x, g.linear(hidden, 256))

    assert quantized(block, tmp_path, shape=("N", "T", 256))[1] < 0.02
    assert integer_kernels(tmp_path / "out.onnx") == 2


def with_outliers(loudness, readers, shortcut=True):
    """Two channels are loud, and the weights that read them are as much smaller."""
    gains = np.where(np.arange(256) % 128 == 5, loudness, 1).astype("float32")
    random = np.random.default_rng(1)

    def products(g, x):
        x = g.LayerNormalization(x, gains)
        results = [g.MatMul(x, random.standard_normal((256, 256), "float32") / gains[:, None]) for _ in range(readers)]
        return [*results, g.Neg(x)] if shortcut else results

    return products


@pytest.mark.parametrize(("readers", "shortcut", "muls"), [(1, True, 1), (3, True, 1), (2, False, 0)])
def test_outliers_are_damped_once_or_by_a_norm_that_only_products_read(readers, shortcut, muls, tmp_path):
    assert quantized(with_outliers(100, readers, shortcut), tmp_path, shape=("N", "T", 256), error_budget=9)[1] < 0.05
    assert integer_kernels(tmp_path / "out.onnx") == readers
    assert as_run(tmp_path / "out.onnx").count("Mul") == muls


@pytest.mark.parametrize(("loudness", "options"), [(2, {}), (100, {"exclude": ["MatMul"]})], ids=["even", "excluded"])
def test_no_mul_is_spent_where_it_gains_nothing(loudness, options, tmp_path):
    assert quantized(with_outliers(loudness, 1), tmp_path, shape=("N", "T", 256), **options)[1] < 0.03
    assert "Mul" not in as_run(tmp_path / "out.onnx")


@pytest.mark.parametrize("transposed", [0, 1])
def test_damping_keeps_the_float_results(transposed):
    def head(g, x):
        weight = np.random.default_rng(0).standard_normal((256, 256), "float32")
        return g.Gemm(x, weight, weight[0], transB=transposed)

    before = build(head, ("N", 256))
    after, feed = before.clone(), feed_for(before, 0, {"N": 8})
    feed["x"][:, 3] *= 50
    smooth_quant(after, QuantConfig(), ["y0"], [Sample("loud", feed.copy)], lambda *_: None)
    assert [node.op_type for node in after.graph] == ["Mul", "Gemm"]
    want = session(before).run(None, feed)[0]
    np.testing.assert_allclose(session(after).run(None, feed)[0], want, atol=1e-3)


def test_the_example_keeps_its_accuracy_and_its_bytes(tmp_path):
    test = np.load(DIGITS / "test.npz")
    for name in ("a.onnx", "b.onnx"):
        report = p2o_opt.export(DIGITS / "model", tmp_path / name, calib=DIGITS / "calib.npy", precision="int8")
    answers = session(tmp_path / "a.onnx").run(None, {"image": test["image"]})[0].argmax(1)
    assert np.mean(answers == test["label"]) >= np.mean(test["paddle_output"].argmax(1) == test["label"]) - 0.01
    assert (report.quantization.calibration_samples, report.quantization.held_out_samples) == (72, 56)
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


@pytest.mark.parametrize("seed", range(4))
def test_the_chosen_range_has_about_the_least_error(seed):
    values = np.random.default_rng(seed).laplace(0.5, 1, 200_000).astype("float32")
    histogram = HistogramObserver()
    for part in np.split(values, 4):
        histogram.add(part)

    def error(span):
        qparams = qparams_over(span, "uint8")
        return np.mean(np.square((np.rint(values / qparams.scale) * qparams.scale).clip(*qparams.span) - values))

    searched = min(error((values.min() * a, values.max() * b)) for a in np.linspace(0.5, 1, 8) for b in (0.6, 0.8, 1))
    assert error(histogram.best_range(255)[0]) <= 1.03 * searched


def test_a_recognizers_pool_and_head_run_in_integers(tmp_path):
    def recognizer(g, x):
        columns = g.AveragePool(g.Relu(g.conv(x, 64)), kernel_shape=[3, 2], strides=[3, 2])
        return g.Softmax(g.linear(g.Transpose(g.Squeeze(columns, axes=[2]), perm=[0, 2, 1]), 1100))

    assert quantized(recognizer, tmp_path, shape=("N", 8, 3, "W"))[1] < 0.1
    assert [kind for kind in as_run(tmp_path / "out.onnx") if kind.startswith(("QL", "QG"))] == [
        "QLinearConv",
        "QLinearAveragePool",
        "QGemm",
    ]


@pytest.mark.parametrize("height", ["H", 2])
def test_a_pool_that_may_overhang_its_input_stays_a_pool(height, tmp_path):
    def pooled(g, x):
        return g.conv(g.AveragePool(g.Relu(g.conv(x, 32)), kernel_shape=[3, 2], strides=[3, 2]), 32)

    quantized(pooled, tmp_path, shape=("N", 8, height, "W"))
    assert session(tmp_path / "out.onnx").run(None, {"x": np.ones((1, 8, 2, 6), "float32")})[0].shape == (1, 32, 1, 3)


@pytest.mark.parametrize(
    ("layers", "integer"),
    [
        (lambda g, x: g.conv(g.Relu(g.conv(x, 8, 3, groups=8)), 32), 1),
        (lambda g, x: g.conv(g.Relu(g.conv(g.Relu(g.conv(x, 16)), 96, 3, groups=16)), 32), 2),
    ],
    ids=["eight channels", "a channel multiplier"],
)
def test_convolutions_with_slow_integer_kernels_stay_float(layers, integer, tmp_path):
    assert quantized(layers, tmp_path)[1] < 0.05
    assert as_run(tmp_path / "out.onnx").count("QLinearConv") == integer


def test_the_pool_of_a_float_stem_stays_float(tmp_path):
    def stem(g, x):
        return g.conv(g.MaxPool(g.Relu(g.conv(x, 32, 3)), kernel_shape=[3, 3], strides=[2, 2]), 32)

    assert quantized(stem, tmp_path, shape=("N", 3, "H", "W"))[1] < 0.05
    kinds = as_run(tmp_path / "out.onnx")
    assert kinds.index("MaxPool") < kinds.index("QuantizeLinear")


def test_a_shortcut_from_a_float_stem_keeps_the_channels_last(tmp_path):
    def residual(g, x):
        x = g.Relu(g.conv(x, 32, 3))
        for _ in range(3):
            x = g.Relu(g.Add(x, g.conv(x, 32, 3)))
        return g.conv(g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 32)

    assert quantized(residual, tmp_path, shape=("N", 3, "H", "W"))[1] < 0.08
    kinds = as_run(tmp_path / "out.onnx")
    assert (kinds.count("Transpose"), kinds.count("NhwcMaxPool")) == (2, 1)


def test_nothing_is_clipped_before_a_bilinear_resize():
    """Calibration sees only inputs that need no resizing, on which the Relu could as well come first."""

    def graph(g, x):
        sizes = g.vector(g.shape(x, 0), 32, 12, 16)
        return g.conv(g.Relu(g.Resize(g.conv(x, 32, 3), sizes=sizes, mode="linear")), 16)

    source, quantizer = quantizer_for(graph)
    feed = feed_for(source, 99, {"N": 1, "H": 24, "W": 32})
    want, got = (session(each).run(None, feed)[0] for each in (source, quantizer.build(quantizer.layers).model))
    assert np.linalg.norm(got - want) < 0.06 * np.linalg.norm(want)


@pytest.mark.parametrize("opset", [13, 17])
@pytest.mark.parametrize(
    ("graph", "shape", "sizes"),
    [
        (
            lambda g, x: g.conv(g.AveragePool(g.conv(x, 32), kernel_shape=[2, 2], strides=[2, 2]), 16),
            ("N", 8, "H", "W"),
            {"N": 1, "H": 1, "W": 10},
        ),
        (lambda g, x: g.linear(x, 1024), ("N", "T", 64), {"N": 1, "T": 0}),
    ],
    ids=["one row", "no tokens"],
)
def test_it_takes_the_smallest_input_that_its_source_takes(graph, shape, sizes, opset):
    source, quantizer = quantizer_for(graph, shape, opset)
    feed = feed_for(source, 99, sizes)
    want, got = (session(each).run(None, feed)[0] for each in (source, quantizer.build(quantizer.layers).model))
    assert got.shape == want.shape and np.linalg.norm(got - want) <= 0.06 * np.linalg.norm(want)


@pytest.mark.parametrize(("profile", "is_marked"), [("cpu", False), ("arm", True)])
@pytest.mark.parametrize("precision", ["int8", "int8-dynamic"])
def test_only_weights_that_can_overflow_get_the_slower_kernels(profile, is_marked, precision, tmp_path):
    def graph(g, x):
        return g.linear(g.Transpose(g.conv(mobile_block(g, x), 128), perm=[0, 2, 3, 1]), 600)

    quantized(graph, tmp_path, profile=profile, precision=precision, error_budget=1)
    assert (FULL_WEIGHTS in {each.key for each in onnx.load(tmp_path / "out.onnx").metadata_props}) == is_marked
