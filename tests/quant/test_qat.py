"""Models that Paddle has quantized, against Paddle's own outputs."""

import numpy as np
import onnx
import pytest

import p2o_opt
from p2o_opt.quant.weights import already_rounded
from tests.graphs import saved
from tests.quant.support import quantizer_for
from tests.support import CASES, assert_matches_paddle, cases, integer_kernels, rules_of, session

each_case = pytest.mark.parametrize("case", cases("quant"), ids=lambda case: case.name)


@each_case
@pytest.mark.parametrize("opset", [11, 17])
def test_the_literal_import_matches_paddle(case, opset, tmp_path):
    p2o_opt.export(case, tmp_path / "out.onnx", profile="none", opset=opset)
    assert_matches_paddle(session(tmp_path / "out.onnx", literal=True), case)


@each_case
@pytest.mark.parametrize("profile", ["cpu", "arm"])
def test_the_completed_import_runs_on_integer_kernels(case, profile, tmp_path):
    p2o_opt.export(case, tmp_path / "out.onnx", profile=profile)
    rules = rules_of(case)
    assert_matches_paddle(session(tmp_path / "out.onnx"), case, atol=rules["integer_atol"])
    assert integer_kernels(tmp_path / "out.onnx") >= rules["integer_kernels"]


def activation_scales(path):
    model = onnx.load(path)
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    return {constants[node.input[1]].item() for node in model.graph.node if node.op_type == "QuantizeLinear"}


def test_the_trained_scales_are_kept(tmp_path):
    for profile in ("none", "cpu"):
        p2o_opt.export(CASES / "quant/fake_qat_channel", tmp_path / f"{profile}.onnx", profile=profile)
    assert activation_scales(tmp_path / "none.onnx") <= activation_scales(tmp_path / "cpu.onnx")


def test_a_quantized_model_can_go_back_to_float(tmp_path):
    report = p2o_opt.export(CASES / "quant/fake_qat_channel", tmp_path / "out.onnx", precision="fp32")
    assert not any("QuantizeLinear" in name or "Dequantize" in name for name in report.after.operators)


@pytest.mark.parametrize("seed", range(5))
def test_trained_integers_are_found_after_any_rescaling(seed):
    random = np.random.default_rng(seed)
    whole = random.integers(-1, 2, (6, 40)) * random.integers(0, random.integers(2, 128, (6, 1)), (6, 40))
    weights = (whole * random.normal(0, 1, (6, 1))).astype("float32")
    found = already_rounded(weights)
    np.testing.assert_allclose(found.values(), weights, rtol=1e-5)
    assert already_rounded(random.normal(0, 1, (6, 40)).astype("float32")) is None


def test_a_product_before_a_relu_and_a_symmetric_rounding_runs_in_integers(tmp_path):
    def rounded(g, x):
        return g.DequantizeLinear(g.QuantizeLinear(x, np.float32(0.06), np.int8(0)), np.float32(0.06), np.int8(0))

    def layers(g, x):
        for activation in (g.Relu, g.Tanh):
            x = activation(g.Gemm(rounded(g, x), g.weight(32, 32, spread=0.2), g.weight(32)))
        return x

    _, quantizer = quantizer_for(layers, ("N", 32))
    assert integer_kernels(saved(quantizer.build(quantizer.layers).model, tmp_path / "out.onnx")) == 2
