"""The depthwise spellings, over kernels, strides, padding and sizes. onnxruntime's plain Conv is the reference."""

import numpy as np
import pytest

from p2o_opt.optimize.arm_float import banded_depthwise, depthwise_by_rows
from p2o_opt.optimize.engine import rewrite
from tests.graphs import build
from tests.support import session


@pytest.mark.parametrize("spelling", [banded_depthwise, depthwise_by_rows], ids=lambda each: each.name)
def test_random_depthwise_convolutions(spelling):
    random, fired = np.random.default_rng(0), 0
    for seed in range(40):
        kernel, strides, pads = random.integers(3, 8, 2), random.integers(1, 4, 2), random.integers(0, 4, 4)
        height, width = random.integers(7, 14, 2).tolist()
        shape = ("N", 3, height if spelling is banded_depthwise else "H", width if seed % 2 else "W")

        def net(g, x, settings={"strides": strides, "pads": pads}, kernel=kernel):  # noqa: B006
            return g.Clip(g.Conv(x, g.weight(3, 1, *kernel), g.weight(3), group=3, **settings), min=-2, max=3)

        before = build(net, shape, seed=seed, opset=11 + seed % 9)
        after = before.clone()
        fired += rewrite(after, [spelling]).total()
        feed = {"x": random.standard_normal((2, 3, height, width), "float32")}
        np.testing.assert_allclose(*(session(each).run(None, feed)[0] for each in (after, before)), atol=2e-5)
    assert fired > 10
