"""Refitting, GPTQ and bias correction each remove error that nothing else does."""

from dataclasses import replace

import numpy as np
import pytest

from p2o_opt.quant.int8.algorithms import reconstruction
from p2o_opt.quant.weights import rounded
from tests.graphs import feed_for
from tests.quant.support import SIZES, quantizer_for, relative_errors
from tests.support import session


def error_of(function):
    source, quantizer = quantizer_for(function)
    return relative_errors(source, quantizer.build(quantizer.layers).model)[0]


def on_correlated_channels(g, x):
    """64 channels are mixtures of 8, so one weight can take up another's error. An outlier makes the steps coarse."""
    weight = g.random.normal(0, 0.1, (16, 64, 1, 1)).astype("float32")
    weight[:, :2] = [[[6]], [[-6]]]
    mixing = g.random.normal(0, 0.3, (64, 8, 1, 1)).astype("float32")
    mixing[:2] /= 60
    return g.Conv(g.Tanh(g.Mul(g.Conv(x, mixing), 0.05)), weight)


def test_gptq_beats_rounding_to_the_nearest(monkeypatch):
    with_gptq = error_of(on_correlated_channels)

    def nearest(made, weights, inverse, bias):
        rows = weights.reshape(-1, weights.shape[2])
        return rounded(rows, made.scales_for(rows, bias))

    monkeypatch.setattr(reconstruction, "gptq", nearest)
    assert with_gptq < 0.7 * error_of(on_correlated_channels)


def after_coarse_weights(g, x):
    """An outlier makes the first layer's steps coarse. Its inputs are independent, so only the second can make up."""
    weight = g.random.normal(0, 0.1, (32, 9, 1, 1)).astype("float32")
    weight[:, 8] = 6
    return g.conv(g.Conv(g.Concat(x, g.Mul(g.Slice(x, [0], [1], [1]), 1e-3), axis=1), weight), 16)


def test_least_squares_undoes_an_error_upstream(monkeypatch):
    refitted = error_of(after_coarse_weights)
    monkeypatch.setattr(reconstruction, "_correction", lambda *_: 0)
    assert refitted < 0.7 * error_of(after_coarse_weights)


@pytest.mark.parametrize("seed", range(3))
def test_bias_correction_removes_the_mean_error(seed):
    source, quantizer = quantizer_for(lambda g, x: g.conv(g.Add(g.Tanh(x), 9), 16), seed=seed)
    unfitted = replace(quantizer, statistics=replace(quantizer.statistics, refit_samples=()))
    plain, refitted = (each.build(each.layers).model for each in (unfitted, quantizer))
    feed = feed_for(source, 99, SIZES)
    want = session(source).run(None, feed)[0]
    offsets = [np.abs((session(each).run(None, feed)[0] - want).mean((0, 2, 3))).mean() for each in (plain, refitted)]
    assert offsets[1] < 0.3 * offsets[0]
