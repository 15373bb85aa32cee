"""Each barrier is still needed: without it, this onnxruntime runs other kernels."""

import numpy as np
import pytest

from p2o_opt.quant.int8 import barriers, quantizer
from tests.graphs import saved
from tests.quant.support import quantizer_for
from tests.support import as_run


def pooled_stem(g, x):
    return g.conv(g.MaxPool(g.Relu(g.conv(x, 32, 3)), kernel_shape=[3, 3], strides=[2, 2]), 32)


def residual(g, x):
    x = g.Relu(g.conv(x, 32, 3))
    for _ in range(3):
        x = g.Relu(g.Add(x, g.conv(x, 32, 3)))
    return g.conv(g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 32)


def narrow_between_wide(g, x):
    return g.conv(g.conv(g.conv(g.conv(x, 16), 8), 8), 16)


def clamped_product(g, x):
    return g.linear(g.Clip(g.Gemm(x, g.weight(256, 256, spread=0.1)), min=0.5, max=2), 256)


def two_trained_scales(g, x):
    def rounded(x, scale):
        return g.DequantizeLinear(g.QuantizeLinear(x, np.float32(scale), np.int8(0)), np.float32(scale), np.int8(0))

    return rounded(g.conv(rounded(rounded(g.conv(rounded(x, 0.05), 16), 0.05), 0.03), 16), 0.05)


IMAGE = ("N", 3, "H", "W")
CASES = {
    "after_float_pool": (pooled_stem, IMAGE, lambda g, x: x),
    "with_channels_last": (residual, IMAGE, lambda g, x, integers: integers),
    "between_scales": (two_trained_scales, ("N", 16, "H", "W"), lambda g, x, qparams: x),
    "shield_float_layers": (narrow_between_wide, ("N", 16, "H", "W"), lambda model: None),
    "shield_clamped_products": (clamped_product, ("N", 256), lambda model: None),
}
# What shows that it works, from the kernels with it and without it.
WORKS = {
    "after_float_pool": lambda on, off: (
        on.index("MaxPool") < on.index("QuantizeLinear") and off.index("QuantizeLinear") < off.index("MaxPool")
    ),
    "with_channels_last": lambda on, off: on.count("Transpose") < off.count("Transpose"),
    "between_scales": lambda on, off: on.count("QuantizeLinear") > off.count("QuantizeLinear"),
    "shield_float_layers": lambda on, off: on.count("QLinearConv") == 3 < off.count("QLinearConv"),
    "shield_clamped_products": lambda on, off: on.count("QGemm") > off.count("QGemm"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_barrier_is_needed(name, monkeypatch, tmp_path):
    function, shape, stub = CASES[name]
    made = quantizer_for(function, shape)[1]

    def kernels():
        return as_run(saved(made.build(made.layers).model, tmp_path / "int8.onnx"))

    on = kernels()
    for module in (barriers, quantizer):
        monkeypatch.setattr(module, name, stub, raising=False)
    assert WORKS[name](on, kernels())
