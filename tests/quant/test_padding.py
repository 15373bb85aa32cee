"""Channels padded around depthwise convolutions: it fires, the numbers hold, and near misses are left alone."""

import pytest

from p2o_opt.graph.layers import layer
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.quant.int8.preparation.padding import pad_channels
from tests.graphs import assert_same_results, build


def padded(graph, seed=0, excluded=lambda node: False):
    """The groups of each grouped convolution afterwards."""
    before = build(graph, seed=seed)
    after = before.clone()
    pad_channels(after, QuantConfig(), excluded)
    assert_same_results(before, after)
    return [found.groups for found in map(layer, after.graph) if found and found.groups > 1]


def depthwise(g, x):
    channels = g.size(x, 1)
    return g.Conv(x, g.weight(channels, 1, 3, 3, spread=0.3), g.weight(channels), group=channels, pads=[1] * 4)


STEPS = [
    depthwise,
    lambda g, x: g.Add(g.Mul(g.HardSwish(x), 0.9), 0.2),
    lambda g, x: g.Mul(x, g.Sigmoid(g.conv(g.conv(g.GlobalAveragePool(x), 4), g.size(x, 1)))),
    lambda g, x: g.Add(x, g.conv(x, g.size(x, 1), 3)),
    lambda g, x: g.upsample(g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])),
    lambda g, x: g.Clip(x, min=-1, max=6),
]


@pytest.mark.parametrize("seed", range(12))
def test_all_that_shares_the_channels_is_padded(seed):
    channels, wanted = [(24, 32), (9, 16), (72, 80)][seed % 3]

    def graph(g, x):
        x = depthwise(g, g.conv(x, channels))
        for index in g.random.integers(len(STEPS), size=5):
            x = STEPS[index](g, x)
        return g.conv(x)

    assert set(padded(graph, seed)) == {wanted}


@pytest.mark.parametrize(
    "ending",
    [
        lambda g, x: [g.conv(x), g.Relu(x)],
        lambda g, x: g.conv(g.Softmax(x, axis=1)),
        lambda g, x: g.conv(g.bias(x)),
        lambda g, x: g.conv(g.Mul(x, g.conv(x, 1))),
        lambda g, x: [g.conv(x), g.literal("Shape", x)],
        lambda g, x: g.deconv(x),
        lambda g, x: g.conv(g.Concat(x, x, axis=1)),
        lambda g, x: g.conv(x, 24, groups=2),
    ],
    ids=["output", "softmax", "constant", "broadcast", "shape", "transposed", "concat", "grouped"],
)
def test_any_other_reader_keeps_the_count(ending):
    assert padded(lambda g, x: ending(g, depthwise(g, g.conv(x, 24))))[0] == 24


def test_a_layer_that_will_stay_float_is_not_padded():
    assert padded(lambda g, x: g.conv(depthwise(g, g.conv(x, 8)))) == [8]
    assert padded(lambda g, x: g.conv(depthwise(g, g.conv(x, 24))), excluded=lambda node: True) == [24]
