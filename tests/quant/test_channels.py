"""Equalization, gates and shuffles: the prepared model is exact, and the integer one is close and unbroken."""

import math

import numpy as np
import pytest

from p2o_opt.graph.layers import layer
from tests.graphs import assert_same_results, operators, random_graph, saved
from tests.quant.support import quantizer_for, relative_errors
from tests.support import as_run, session

ACTIVATIONS = {
    "relu": lambda g, x: g.Relu(x),
    "hard swish": lambda g, x: g.HardSwish(x),
    "hard swish and shift": lambda g, x: g.Add(g.HardSwish(x), 0.1),
    "gate of slope 0.2": lambda g, x: g.Mul(x, g.HardSigmoid(x)),
    "swish": lambda g, x: g.Mul(x, g.Sigmoid(x)),
    "quick gelu": lambda g, x: g.Mul(x, g.Sigmoid(g.Mul(x, 1.702))),
    "gelu": lambda g, x: g.Gelu(x),
}
each_activation = pytest.mark.parametrize("activation", ACTIVATIONS.values(), ids=ACTIVATIONS)


def built(function, folder, **options):
    """The kernels that onnxruntime runs, and the error."""
    source, quantizer = quantizer_for(function, **options)
    assert_same_results(source, quantizer.reference, 1e-4)
    model = quantizer.build(quantizer.layers).model
    return as_run(saved(model, folder / "int8.onnx")), max(relative_errors(source, model))


def between_convs(activation, loudness):
    """Every fourth channel is loud, and the depthwise layer that reads it is as much quieter."""
    gains = np.where(np.arange(16) % 4, 1, loudness).astype("float32").reshape(16, 1, 1, 1)

    def block(g, x):
        x = g.Conv(x, g.random.normal(0, 0.3, (16, 8, 1, 1)).astype("float32") * gains)
        weight = g.random.normal(0, 0.3, (16, 1, 3, 3)).astype("float32") / gains
        return g.conv(g.Conv(activation(g, x), weight, group=16, pads=[1] * 4), 16)

    return block


@each_activation
def test_an_activation_does_not_break_the_integer_path(activation, tmp_path):
    kernels, error = built(between_convs(activation, 1), tmp_path, noise_per_time=1e9)
    assert (kernels.count("QuantizeLinear"), kernels.count("DequantizeLinear"), kernels.count("QLinearConv")) == (
        1,
        1,
        3,
    )
    assert error < 0.04


@each_activation
def test_quiet_channels_get_a_range_of_their_own(activation, tmp_path):
    kernels, error = built(between_convs(activation, 50), tmp_path)
    assert kernels.count("QuantizeLinear") == kernels.count("DequantizeLinear") == 1
    assert error < 0.05


def test_with_one_range_they_are_lost(tmp_path):
    assert built(between_convs(ACTIVATIONS["swish"], 50), tmp_path, noise_per_time=1e9)[1] > 0.15


@each_activation
def test_a_scaled_gate_is_exact_when_its_layers_go_back_to_float(activation):
    source, quantizer = quantizer_for(between_convs(activation, 50))
    assert_same_results(source, quantizer.with_rounded_activations([]), 1e-4)
    assert_same_results(source, quantizer.build([]).model, 1e-3 if activation is ACTIVATIONS["gelu"] else 1e-4)  # tanh


@pytest.mark.parametrize("activations", ["uint8", "int8"])
@pytest.mark.parametrize("opset", [17, 20])
def test_the_integer_gelu_follows_the_formula(opset, activations):
    def gelu(g, x):
        same = np.eye(16, dtype="float32")[..., None, None]
        return g.Conv(g.Gelu(g.Conv(x, same)), same)

    _, quantizer = quantizer_for(gelu, ("N", 16, "H", "W"), opset, activations=activations)
    x = np.linspace(-6, 4, 3200, dtype="float32").reshape(1, 16, 10, 20)
    got = session(quantizer.build(quantizer.layers).model).run(None, {"x": x})[0]
    error = got - x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2
    assert np.abs(error).max() < 0.09
    assert np.abs(error[x < -3.5]).max() < 0.001


def test_gelu_can_stay_float(tmp_path):
    kernels, _ = built(between_convs(ACTIVATIONS["gelu"], 1), tmp_path, integer_gelu=False)
    assert "QLinearSigmoid" not in kernels


@pytest.mark.parametrize("seed", range(12))
def test_preparation_keeps_the_results_of_random_graphs(seed):
    source, quantizer = quantizer_for(random_graph, seed=seed, noise_per_time=0)
    assert_same_results(source, quantizer.reference, 1e-4)


def test_one_head_for_boxes_and_scores_keeps_both():
    gains = np.where(np.arange(16) < 4, 300, 1).astype("float32").reshape(16, 1, 1, 1)

    def head(g, x):
        weight = g.random.normal(0, 0.2, (16, 16, 1, 1)).astype("float32") * gains
        return g.Reshape(g.Conv(g.Relu(g.conv(x, 16, 3)), weight), [0, 16, -1])

    source, quantizer = quantizer_for(head)
    assert relative_errors(source, quantizer.build(quantizer.layers).model, part=np.s_[:, 4:])[0] < 0.05


def test_a_build_does_not_depend_on_those_before(tmp_path):
    def fresh():
        return quantizer_for(between_convs(ACTIVATIONS["swish"], 50))[1]

    used = fresh()
    some = list(used.layers)[1:]
    used.build(used.layers)
    used.with_rounded_activations(some[:1])
    first, second = (saved(each.build(some).model, tmp_path / "model.onnx").read_bytes() for each in (used, fresh()))
    assert first == second


def test_a_mean_a_same_pad_and_a_pooled_stem_stay_in_integers(tmp_path):
    def stem(g, x):
        x, same = g.Relu(g.conv(x, 16, 3)), {"auto_pad": "SAME_UPPER"}
        side = g.Relu(g.Conv(x, g.weight(16, 16, 2, 2, spread=0.2), **same))
        x = g.conv(g.Concat(g.MaxPool(x, kernel_shape=[2, 2], **same), side, axis=1), 32)
        return g.conv(g.Mul(x, g.Sigmoid(g.conv(g.ReduceMean(x, axes=[2, 3]), 32))), 16)

    kernels, error = built(stem, tmp_path, shape=("N", 3, "H", "W"))
    assert {"NhwcMaxPool", "QLinearGlobalAveragePool"} <= set(kernels)
    assert error < 0.05


@pytest.mark.parametrize(("inputs", "outputs", "padded"), [(32, 4, 16), (64, 58, 64), (32, 24, 24)])
def test_an_odd_count_of_results_is_padded_and_sliced(inputs, outputs, padded):
    source, quantizer = quantizer_for(lambda g, x: g.Relu(g.conv(x, outputs, 3)), ("N", inputs, "H", "W"))
    assert [conv.outputs for conv in map(layer, quantizer.reference.graph) if conv] == [padded]
    assert relative_errors(source, quantizer.build(quantizer.layers).model)[0] < 0.03


def shuffle_stage(half, ending):
    def stage(g, x):
        left, right = g.Relu(g.conv(x, half)), g.HardSwish(g.conv(x, half))
        for unit in range(4):
            pairs = g.Reshape(g.Concat(left, right, axis=1), [2, 2, half, 12, 16])
            x = g.Reshape(g.Transpose(pairs, perm=[0, 2, 1, 3, 4]), [2, 2 * half, 12, 16])
            if unit < 3:
                left, right = g.Split(x, axis=1, split=[half, half], outputs=2)
                right = g.Relu(g.conv(g.conv(g.Relu(g.conv(right, half)), half, 3, groups=half), half))
        return ending(g, x)

    return stage


def downsampling(g, x):
    return [g.conv(x, 16), g.conv(g.conv(x, g.size(x, 1), 3, groups=g.size(x, 1), strides=[2, 2]), 16)]


@pytest.mark.parametrize("half", [16, 22, 29])
def test_shuffles_become_runs_of_channels(half):
    source, quantizer = quantizer_for(shuffle_stage(half, downsampling), (2, 8, 12, 16))
    assert "Transpose" not in operators(quantizer.reference)
    assert_same_results(source, quantizer.reference, 1e-4)
    assert max(relative_errors(source, quantizer.build(quantizer.layers).model)) < 0.06


@pytest.mark.parametrize(
    "ending", [lambda g, x: x, lambda g, x: g.conv(g.Softmax(x, axis=1)), lambda g, x: g.conv(x, 32, groups=2)]
)
def test_a_shuffle_that_another_reader_needs_stays(ending):
    source, quantizer = quantizer_for(shuffle_stage(16, ending), (2, 8, 12, 16))
    assert operators(quantizer.reference).count("Transpose") == 4
    assert_same_results(source, quantizer.reference, 1e-4)
