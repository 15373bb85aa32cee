"""Samples in other light, made from prepared tensors."""

import cv2
import numpy as np
import pytest

from p2o_opt.data import perturb
from p2o_opt.data.samples import Sample
from p2o_opt.graph.signature import Port

PORT = Port("x", "float32", (None, 3, None, None))


def samples_of(arrays):
    return [Sample(index, {"x": each}.copy) for index, each in enumerate(arrays)]


def pictures(low=-1, high=1, size=(160, 32)):
    random = np.random.default_rng(0)
    smooth = [cv2.resize(random.integers(0, 2, (4, 12, 3)).astype("float32"), size) for _ in range(8)]
    return [(low + (high - low) * each).transpose(2, 0, 1)[None] for each in smooth]


@pytest.mark.parametrize("made_by", [perturb.for_calibration, perturb.for_the_gate])
@pytest.mark.parametrize(("low", "high"), [(-1, 1), (0, 255), (-2.1, 2.6)])
def test_they_stay_between_black_and_white_and_repeat(made_by, low, high):
    samples = samples_of(pictures(low, high))
    picture = perturb.find_picture([PORT], None, samples)
    first, second = (np.concatenate([each()["x"] for each in made_by(samples, picture, 36)]) for _ in range(2))
    assert first.dtype == np.float32 and first.shape == (36, 3, 32, 160) and np.array_equal(first, second)
    pixels = (first - low) / (high - low)
    assert pixels.min() > -1e-5 and pixels.max() < 1 + 1e-5
    content = pixels[..., :32]
    assert content.max((1, 2, 3)).min() < 0.55 and content.min((1, 2, 3)).max() > 0.25  # one dark, and one hazy


def test_padding_stays_as_it_is_and_some_lines_get_shorter():
    samples = samples_of(np.pad(each, [(0, 0), (0, 0), (0, 0), (0, 40)]) for each in pictures())
    made = [each()["x"] for each in perturb.for_calibration(samples, perturb.find_picture([PORT], None, samples), 24)]
    assert not any(each[..., 160:].any() for each in made)
    assert 4 < sum(not each[..., 120:].any() for each in made) < 20


def test_what_is_no_picture_is_left_alone():
    noise = np.random.default_rng(0).normal(size=(8, 1, 3, 32, 32)).astype("float32")
    assert perturb.find_picture([PORT], None, samples_of(noise)) is None
