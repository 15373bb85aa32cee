"""How the samples are split."""

import pytest

from p2o_opt.data.dataset import Dataset
from p2o_opt.data.samples import Sample


def split(count):
    return Dataset([Sample(str(index), dict) for index in range(count)])


@pytest.mark.parametrize(("count", "held_out"), [(1, 0), (2, 1), (24, 6), (96, 24), (100, 28), (144, 72), (900, 256)])
def test_the_held_out_samples_are_the_ones_not_fitted_to(count, held_out):
    dataset = split(count)
    assert len(dataset.test) == held_out
    assert sorted(int(str(sample)) for sample in (*dataset.calibration, *dataset.test)) == list(range(count))


def test_classes_that_take_turns_are_on_both_sides_of_a_large_set():
    dataset = split(144)
    for side in (dataset.calibration, dataset.test):
        assert 24 < sum(int(str(sample)) % 2 for sample in side) < 48
