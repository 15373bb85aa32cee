"""What calibration makes of the samples' gradients."""

import numpy as np

from p2o_opt.quant.int8.observers import ChannelObserver, HistogramObserver


def test_one_sample_on_a_tie_does_not_decide_which_channel_matters():
    observer, values = ChannelObserver(2), np.ones((1, 2, 4), np.float32)
    for slopes in [(1, 0)] * 11 + [(0, 1000)]:
        observer.add(values, values * np.float32(slopes)[:, None])
    first, second = observer.sensitivity
    assert np.isclose(first, 11 * second)


def test_one_sample_on_a_tie_does_not_decide_the_range():
    """It is faint, so a range that suited it would clip the others."""
    observer, random = HistogramObserver(), np.random.default_rng(0)
    for size, slope in [(1, 1)] * 11 + [(0.05, 1e4)]:
        values, gradient = np.float32([size * random.uniform(-1, 1, 4000), slope * random.normal(size=4000)])
        observer.add(values, gradient)
    (low, high), _ = observer.best_range(255)
    assert low < -0.9 and high > 0.9
