"""Convolutions respelt, over kernels, strides, padding and sizes. onnxruntime's plain Conv is the reference."""

import numpy as np
import pytest

from p2o_opt.optimize import arm_float
from p2o_opt.optimize.arm_float import banded_depthwise, depthwise_by_rows, resize_channels_last, winograd_by_rows
from p2o_opt.optimize.engine import rewrite
from tests.graphs import build
from tests.support import session


@pytest.fixture
def any_footprint(monkeypatch):
    monkeypatch.setattr(arm_float, "_MOST_SWELLING", 1000)
    for name in ("_PIXELS_PER_WEIGHT", "_TO_LOAD", "_TO_LOAD_DYNAMIC"):
        monkeypatch.setattr(arm_float, name, 0)


@pytest.mark.parametrize(
    ("spelling", "shape", "kernel", "groups"),
    [
        (banded_depthwise, (1, 64, 24, "W"), 5, 64),
        (depthwise_by_rows, (1, 64, 7, 7), 5, 64),
        (winograd_by_rows, (1, 16, "H", "W"), 3, 1),
    ],
)
def test_a_layer_that_would_not_repay_its_memory_or_loading_is_left_alone(spelling, shape, kernel, groups, request):
    model = build(lambda g, x: g.conv(x, shape[1], kernel, groups), shape)
    assert not rewrite(model, [spelling])
    request.getfixturevalue("any_footprint")
    assert rewrite(model, [spelling])


@pytest.mark.parametrize("spelling", [banded_depthwise, depthwise_by_rows], ids=lambda each: each.name)
def test_random_depthwise_convolutions(spelling, any_footprint):
    random, fired = np.random.default_rng(0), 0
    for seed in range(40):
        kernel, strides, pads = random.integers(3, 8, 2), random.integers(1, 4, 2), random.integers(0, 4, 4)
        height, width = random.integers(7, 14, 2).tolist()
        shape = ("N", 3, height if spelling is banded_depthwise or seed % 3 else "H", width if seed % 2 else "W")

        def net(g, x, settings={"strides": strides, "pads": pads}, kernel=kernel):  # noqa: B006
            return g.Clip(g.Conv(x, g.weight(3, 1, *kernel), g.weight(3), group=3, **settings), min=-2, max=3)

        before = build(net, shape, seed=seed, opset=11 + seed % 9)
        after = before.clone()
        fired += rewrite(after, [spelling]).total()
        feed = {"x": random.standard_normal((2, 3, height, width), "float32")}
        np.testing.assert_allclose(*(session(each).run(None, feed)[0] for each in (after, before)), atol=2e-5)
    assert fired > 10


@pytest.mark.parametrize("seed", range(18))
def test_random_wide_convolutions(seed, any_footprint):
    random = np.random.default_rng(seed)
    kernel, pads = (3 + seed % 3, int(random.integers(1, 5))), random.integers(0, 4, 4)
    height, width = random.integers(18, 26, 2).tolist() if seed % 2 else random.integers(5, 12, 2).tolist()

    def net(g, x):
        y = g.Conv(x, g.weight(130, 96, *kernel, spread=0.05), g.weight(130) if seed % 4 else None, pads=pads)
        return g.LeakyRelu(y, alpha=0.3) if seed % 5 else y

    before = build(net, ("N", 96, height, width) if seed % 2 else ("N", 96, "H", "W"), seed=seed, opset=10 + seed % 11)
    after = before.clone()
    assert rewrite(after, [winograd_by_rows]).total() == 1
    feed = {"x": random.standard_normal((2, 96, height, width), "float32")}
    np.testing.assert_allclose(*(session(each).run(None, feed)[0] for each in (after, before)), atol=3e-5)


SPELLINGS = {
    "banded": (banded_depthwise, lambda g, x: g.conv(x, 64, 5, groups=64)),
    "rows": (depthwise_by_rows, lambda g, x: g.conv(x, 64, 5, groups=64)),
    "winograd": (winograd_by_rows, lambda g, x: g.conv(x, 64, 3)),
    "resize": (resize_channels_last, lambda g, x: g.upsample(x, mode="linear")),
}


@pytest.mark.parametrize(("spelling", "net"), SPELLINGS.values(), ids=SPELLINGS)
def test_an_empty_batch(spelling, net, any_footprint):
    """As the heads of a two-stage detector get, for a photo with no objects."""
    before = build(net, ("N", 64, 14, "W"))
    after = before.clone()
    assert rewrite(after, [spelling]).total() == 1
    feed = {"x": np.zeros((0, 64, 14, 9), "float32")}
    assert session(after).run(None, feed)[0].shape == session(before).run(None, feed)[0].shape


@pytest.mark.parametrize("name", ["rows", "winograd"])
@pytest.mark.parametrize(("height", "strides", "fired"), [("H", [2, 1], 0), (48, [2, 1], 2), ("H", [2, 2], 2)])
def test_a_text_line_of_unknown_height_keeps_its_rows(name, height, strides, fired):
    spelling, net = SPELLINGS[name]
    model = build(lambda g, x: net(g, net(g, g.conv(x, 64, strides=strides))), ("N", 8, height, "W"))
    assert rewrite(model, [spelling]).total() == fired


@pytest.mark.parametrize(("channels", "size"), [(8, 160), (64, 4)])
def test_a_narrow_or_small_convolution_is_not_transformed(channels, size):
    assert not rewrite(build(lambda g, x: g.conv(x, channels, 3), (1, channels, size, size)), [winograd_by_rows])


def test_a_3x3_depthwise_convolution_keeps_its_direct_kernel():
    assert not rewrite(build(lambda g, x: g.conv(x, 64, 3, groups=64), (1, 64, 7, 7)), [banded_depthwise])
