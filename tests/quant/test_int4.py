"""4-bit weights in MatMulNBits."""

import numpy as np
import pytest

from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.quant.weight_only.int4 import pack_int4
from tests.graphs import build, operators
from tests.quant.support import relative_errors


def packed(function, shape, chosen=lambda node: True, **settings):
    source = build(function, shape)
    model = source.clone()
    pack_int4(model, chosen, QuantConfig(min_product_weights=1000, **settings))
    return source, model


@pytest.mark.parametrize(("inputs", "block_size"), [(128, 32), (80, 16), (100, 64)])
def test_weights_of_16_levels_lose_nothing(inputs, block_size):
    """What is left is the kernel's 8-bit rounding of its input. Each block has its own scale and zero point."""
    random, blocks = np.random.default_rng(0), -(-inputs // block_size)
    levels = random.integers(0, 16, (blocks, block_size, 50))
    levels[:, :2] = [[0], [15]]
    weight = (levels - random.integers(0, 16, (blocks, 1, 50))) * random.uniform(0.1, 1, (blocks, 1, 50))
    weight = weight.reshape(-1, 50)[:inputs].astype("float32")
    source, model = packed(lambda g, x: g.MatMul(x, weight), ("N", "T", inputs), block_size=block_size)
    assert operators(model) == "MatMulNBits"
    assert relative_errors(source, model)[0] < 0.01


def test_a_gemm_keeps_its_bias_and_loses_what_4_bits_must():
    source, model = packed(lambda g, x: g.Gemm(x, g.weight(600, 64, spread=0.1), g.weight(600), transB=1), ("N", 64))
    assert operators(model) == "MatMulNBits Add"
    assert relative_errors(source, model)[0] < 0.08


@pytest.mark.parametrize(("outputs", "chosen"), [(8, True), (64, False)], ids=["small", "excluded"])
def test_other_products_are_left_alone(outputs, chosen):
    _, model = packed(lambda g, x: g.MatMul(x, g.weight(64, outputs)), ("N", 64), lambda node: chosen)
    assert operators(model) == "MatMul"
