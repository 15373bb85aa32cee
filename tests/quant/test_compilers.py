"""QDQ for runtimes that compile the graph: coverage "layers" and "all"."""

import msgspec
import numpy as np
import pytest

from p2o_opt.graph.query import constant, producer
from p2o_opt.profiles.quantize import QuantConfig
from tests.quant.support import quantizer_for, relative_errors

SYMMETRIC = {"activations": "int8", "symmetric": True}


def residual(g, x):
    x = g.Relu(g.conv(x, 16, 3))
    return g.Sigmoid(g.conv(g.Relu(g.Add(g.conv(g.Relu(g.conv(x, 16, 3)), 16, 3), x)), 16))


@pytest.mark.parametrize("coverage", ["layers", "all"])
def test_every_symmetric_zero_point_is_int8_zero(coverage):
    source, quantizer = quantizer_for(residual, coverage=coverage, **SYMMETRIC)
    model = quantizer.build(quantizer.layers).model
    points = [constant(node.inputs[2]) for node in model.graph if node.op_type == "QuantizeLinear"]
    assert len(points) >= 4
    assert all(point.dtype == np.int8 and not point.any() for point in points)
    assert relative_errors(source, model, literal=True)[0] < 0.03


def test_layers_coverage_rounds_inputs_weights_and_shortcuts_only():
    _, quantizer = quantizer_for(residual, coverage="layers", **SYMMETRIC)
    graph = quantizer.build(quantizer.layers).model.graph
    rounded = {
        (node.op_type, *(producer(value, "DequantizeLinear") is not None for value in node.inputs))
        for node in graph
        if not node.op_type.endswith("Linear")
    }
    assert rounded == {("Conv", True, True, False), ("Add", False, True), ("Relu", False), ("Sigmoid", False)}


def test_the_cpu_kernels_take_no_symmetric_setting():
    with pytest.raises(msgspec.ValidationError, match="coverage"):
        msgspec.convert({"symmetric": True}, QuantConfig)


def boxes_and_scores(size):
    def head(g, x):
        x = g.Relu(g.conv(x, 16, 3))
        return g.Transpose(
            g.Concat(g.Mul(g.Tanh(g.conv(x, 4)), size), g.Sigmoid(g.conv(x, 4)), axis=1), perm=[0, 2, 3, 1]
        )

    return head


@pytest.mark.parametrize("activations", ["uint8", "uint16"])
@pytest.mark.parametrize(("size", "last"), [(640, "Transpose"), (1, "DequantizeLinear")])
def test_scores_beside_pixel_boxes_stay_float(size, last, activations):
    source, quantizer = quantizer_for(boxes_and_scores(size), opset=21, coverage="all", activations=activations)
    model = quantizer.build(quantizer.layers).model
    assert model.graph.outputs[0].producer().op_type == last
    assert relative_errors(source, model, literal=True, part=np.s_[..., 4:])[0] < 0.03


def loud_sum(g, x):
    """One channel of a product is far larger than the others, which would make its rounding coarse."""
    y = g.MatMul(x, g.weight(256, 256, spread=0.06))
    y = g.Gemm(g.Tanh(y), g.weight(256, 256, spread=0.06), np.float32([1000] + [0] * 255))
    return g.Tanh(y)


def test_under_layers_coverage_a_tensor_that_is_never_rounded_widens_no_range():
    _, quantizer = quantizer_for(loud_sum, (64, 256), coverage="layers")
    model = quantizer.build(quantizer.layers).model
    scales = [constant(node.inputs[1]) for node in model.graph if node.op_type == "QuantizeLinear"]
    assert len(scales) == 2 and scales[1] < 1.2 * 2 / 255  # a Tanh lies between -1 and 1
