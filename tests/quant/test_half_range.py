"""Epsilons and masks in float16, computed as a GPU does. onnxruntime's CPU provider would widen them."""

import numpy as np
import onnx_ir as ir
import pytest
from onnx.reference import ReferenceEvaluator

from p2o_opt.data.samples import Sample
from p2o_opt.quant.fp16.standard import to_half
from tests.graphs import build
from tests.support import session


def mix(g, x):
    return g.MatMul(x, g.weight(8, 8, spread=0.3))


def entropy(g, x):
    power = g.Mul(*[mix(g, x)] * 2)
    return mix(g, g.Mul(power, g.Log(g.Add(power, 1e-9))))


def clipped_length(g, x):
    rows = mix(g, x)
    return g.Div(rows, g.Clip(g.Mul(rows, rows), min=1e-12, max=3e4))


def reciprocal(g, x):
    rows = mix(g, x)
    return mix(g, g.Mul(rows, g.Reciprocal(g.Add(g.Abs(rows), 1e-10))))


def inverse_root(g, x):
    rows = mix(g, x)
    factor = g.Pow(g.Add(g.ReduceSum(g.Mul(rows, rows), axes=[1]), 1e-10), -0.5)
    return mix(g, g.Mul(rows, g.Mul(g.Expand(factor, [4, 8]), g.weight(8))))


def one_over(g, x):
    rows = mix(g, x)
    return mix(g, g.Mul(g.Div(1, g.Add(g.Abs(rows), 1e-6)), rows))


def filter_bank(g, x):
    quiet = g.Mul(*[mix(g, x)] * 2)
    return g.Log(g.Add(g.MatMul(quiet, np.eye(8, dtype="float32") + 1), 1e-10))


def tight_norm(g, x):
    return g.LayerNormalization(mix(g, x), g.weight(8), g.weight(8), epsilon=1e-12)


def tiny_scale(g, x):
    return g.Mul(g.Relu(g.Mul(mix(g, x), 1e-9)), 1e9)


def mask(g, x):
    padding = g.cast(g.Equal(x, 0), "float32")
    return mix(g, g.Softmax(g.Add(mix(g, g.Add(x, 1)), g.Mul(padding, -1e5))))


def selected_mask(g, x):
    return mix(g, g.Softmax(g.Add(mix(g, x), g.Where(g.Equal(x, 0), g.const(-1e9), g.const(0.0)))))


EPSILONS = [entropy, clipped_length, reciprocal, inverse_root, one_over, filter_bank, tight_norm]


@pytest.mark.parametrize("net", [*EPSILONS, tiny_scale, mask, selected_mask])
def test_silence_and_padding_that_the_samples_lack(net):
    model = build(net, (4, 8))
    loud = np.random.default_rng(0).standard_normal((4, 8), "float32")
    half = model.clone()
    converted, _ = to_half(half, [Sample("noise", lambda: {"x": loud})], lambda node: False, lambda *_: None)
    assert converted
    feed = {"x": loud * np.float32([[1], [1], [1e-3 if net is filter_bank else 1], [0]])}
    (want,), (got,) = session(model).run(None, feed), ReferenceEvaluator(ir.to_proto(half)).run(None, feed)
    np.testing.assert_allclose(got, want, rtol=0.05, atol=0.02)


def test_an_ordinary_shift_and_norm_are_converted():
    model = build(lambda g, x: g.LayerNormalization(g.Add(mix(g, x), 1e-3), g.weight(8), epsilon=1e-5), (4, 8))
    feed = {"x": np.ones((4, 8), "float32")}
    converted, kept = to_half(model, [Sample("ones", feed.copy)], lambda node: False, lambda *_: None)
    assert (len(converted), kept) == (3, [])
