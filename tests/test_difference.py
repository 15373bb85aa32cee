import numpy as np
import pytest

from p2o_opt.evaluation.difference import difference
from p2o_opt.evaluation.tolerance import FLOAT32


@pytest.mark.parametrize("seed", range(5))
def test_differences_add_up_to_the_textbook_errors(seed):
    random = np.random.default_rng(seed)
    want = random.normal(size=(3, 20, 30))
    got = want + random.normal(0, 0.01, want.shape)
    total = difference(got[0], want[0]) + difference(got[1:], want[1:])
    assert total.rms() == pytest.approx(np.linalg.norm(got - want) / np.linalg.norm(want))
    assert total.absolute == np.abs(got - want).max()


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)], ids=["channels first", "rows"])
def test_scores_beside_pixels_are_judged_by_their_own_size(axes):
    random = np.random.default_rng(0)
    want = np.concatenate([random.uniform(0, 640, (1, 4, 99)), random.uniform(0, 0.5, (1, 20, 99))], axis=1)
    got = want * (np.arange(24) < 4)[:, None]
    gap = difference(got.transpose(axes), want.transpose(axes))
    assert gap.rms() == pytest.approx(1) and not FLOAT32.allows(gap)


def test_the_quiet_channels_of_a_feature_map_are_not_scores():
    want = np.random.default_rng(0).uniform(size=(1, 12, 9, 9)) * np.geomspace(0.01, 100, 12)[:, None, None]
    assert difference(want + 0.05, want).rms() < 0.01


def test_integers_count_the_share_that_differs():
    assert difference(np.arange(8) % 6, np.arange(8)).rms() == 0.25
