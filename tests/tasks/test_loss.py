"""The loss that is estimated without labels, against the loss on labels drawn from the reference's probabilities."""

import itertools

import numpy as np
import pytest

from p2o_opt.inference.decoders.common import softmax
from p2o_opt.tasks import TASKS, Loss, SampleLoss
from p2o_opt.tasks.text_recognition import reading_probability

FEED = {"x": np.zeros((1, 3, 32, 32), np.float32)}


def estimate(task, reference, candidate):
    return task.pool(
        [task.loss([want[None]], [got[None]], FEED) for want, got in zip(reference, candidate, strict=True)]
    )


def outputs_of(name, noise, seed=0):
    """One sample's outputs, with the same error at any size."""
    rng = np.random.default_rng(seed)
    shape = {"classification": (8, 10), "text_recognition": (4, 12, 6), "detection": (20, 5)}.get(name, (1, 1, 32, 32))
    shape = {"table": (16, 4, 12), "keypoints": (4, 17, 16, 12)}.get(name, shape)
    logits = 3 * rng.normal(size=shape) + noise * rng.normal(size=shape)
    sigmoid = 1 / (1 + np.exp(-logits))
    if name == "table":
        return [softmax(logits), np.zeros((16, 4, 8))]
    if name == "keypoints":
        return [softmax(logits.reshape(4, 17, -1)).reshape(shape)]
    if name == "detection":
        corners = 30 * np.arange(20)[:, None] + [0, 0, 20, 20] + sigmoid[:, 1:]
        return [np.column_stack([np.zeros(20), sigmoid[:, 0], corners])]
    return [softmax(logits) if name in ("classification", "text_recognition") else sigmoid]


@pytest.mark.parametrize("name", TASKS)
def test_the_loss_starts_at_zero_and_grows_and_the_divergence_is_quadratic(name):
    task, reference = TASKS[name](), outputs_of(name, 0)
    losses = [task.pool([task.loss(reference, outputs_of(name, noise), FEED)]).points for noise in (0, 0.3, 1, 3)]
    assert losses[0] == 0 and np.all(np.diff(losses) > 0) and losses[-1] < 100
    small, double = (task.divergence(reference, outputs_of(name, noise), FEED) for noise in (0.01, 0.02))
    assert double / small == pytest.approx(4, rel=0.1)


@pytest.mark.parametrize("name", TASKS)
def test_nan_loses_everything(name):
    task, reference = TASKS[name](), outputs_of(name, 0)
    broken = [output * np.nan for output in reference]
    assert task.pool([task.loss(reference, broken, FEED)]).points == 100
    assert task.divergence(reference, broken, FEED) == np.inf


def test_a_calibrated_classifier_loses_what_is_estimated():
    rng = np.random.default_rng(0)
    logits = 3 * rng.normal(size=(200_000, 5))
    noisy = logits + rng.normal(size=logits.shape)
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    true = 100 * (np.mean(logits.argmax(axis=1) == labels) - np.mean(noisy.argmax(axis=1) == labels))
    loss = estimate(TASKS["classification"](), softmax(logits[:1000]), noisy[:1000])
    assert abs(loss.points - true) < loss.margin < true / 5


def test_independent_classes_are_judged_one_by_one():
    reference, candidate = np.float32([[0.999, 0.999, 0.001, 0.001]]), np.float32([[0.999, 0.001, 0.001, 0.001]])
    assert estimate(TASKS["classification"](), reference, candidate).points == pytest.approx(25, abs=0.2)


def test_a_readings_probability_is_the_sum_over_its_paths():
    frames, sums = softmax(np.random.default_rng(0).normal(size=(5, 3))), {}
    for path in itertools.product(range(3), repeat=5):
        reading = tuple(index for index, _ in itertools.groupby(path) if index)
        sums[reading] = sums.get(reading, 0) + frames[range(5), path].prod()
    assert {reading: reading_probability(frames, reading) for reading in sums} == pytest.approx(sums)


@pytest.mark.parametrize(
    ("path", "points"),
    [
        ([0, 1, 5, 3], 0),
        ([1, 5, 3, 5], 0),
        ([2, 5, 3, 0], 100),
        ([1, 0, 3, 0], 100),
        ([1, 5, 3, 4], 100),
        ([0] * 4, 100),
    ],
)
def test_case_spaces_and_punctuation_are_a_loss(path, points):
    """The reference reads "a b". Only a shift, or a space at the end, leaves the text as it is."""
    task, frames = TASKS["text_recognition"](labels="aAb."), np.eye(6, dtype=np.float32)
    assert estimate(task, [frames[[1, 5, 3, 0]]], [frames[path]]).points == pytest.approx(points)


def test_a_mask_loses_the_regret_of_its_changed_pixels():
    reference = np.zeros((1, 1, 10, 10), np.float32)
    reference[..., :4, :], reference[..., 4, :] = 1, 0.6
    for rows, points in [(4, 100 * 10 * (0.6 - 0.4) / 50), (3, 100 * (10 * (0.6 - 0.4) + 10) / 50)]:
        candidate = np.zeros_like(reference)
        candidate[..., :rows, :] = 1
        assert estimate(TASKS["segmentation"](), reference, candidate).points == pytest.approx(points)


def test_in_a_map_of_classes_a_hole_costs_more_than_a_moved_outline():
    reference = np.zeros((1, 200, 200), np.int32)
    reference[:, :100] = 1
    moved, holed = reference.copy(), reference.copy()
    moved[:, 99], holed[:, 40:50, 40:60] = 0, 0
    task = TASKS["segmentation"]()
    assert estimate(task, reference, moved).points < 0.3 and estimate(task, reference, holed).points == pytest.approx(1)


@pytest.mark.parametrize(
    ("second", "points"),
    [
        ([0, 1, 51, 1, 70, 20], 0),
        ([0, 0, 50, 0, 70, 20], 100 / 3),
        ([1, 1, 50, 0, 70, 20], 50),
        ([0, 1, 65, 0, 85, 20], 50),
    ],
)
def test_a_detector_loses_its_f_score(second, points):
    """The second object is moved a little, missed, given another class, or moved far."""
    task, reference = TASKS["detection"](), np.float32([[0, 1, 0, 0, 20, 20], [0, 1, 50, 0, 70, 20]])
    candidate = np.float32([reference[0], second])
    assert task.pool([task.loss([reference], [candidate], FEED)]).points == pytest.approx(points)


def test_faint_duplicates_cost_nothing_and_samples_without_objects_tell_nothing():
    task, rows = TASKS["detection"](), np.float32([[0, 1, 0, 0, 20, 20], [0, 0.4, 0, 0, 20, 9]])
    assert task.pool([task.loss([rows], [rows[:1]], FEED)] * 2) == Loss(0, 0)
    assert task.pool([task.loss([rows[:0]], [rows[:0]], FEED)] * 2) == Loss(0, 100)


def test_objects_do_not_match_across_the_images_of_a_batch():
    task, rows = TASKS["detection"](), np.float32([[0, 1, 0, 0, 20, 20]])
    assert task.pool([task.loss([rows, np.int32([1, 0])], [rows, np.int32([0, 1])], FEED)]).points == 100


def test_padding_is_no_part_of_a_sentence():
    task, states = TASKS["embedding"](), np.float32([[[3, 0], [1, 0], [5, 5]]])
    other = np.float32([[[3, 0.4], [1, 0], [-9, 9]]])
    loss = task.loss([states], [other], {"attention_mask": np.int64([[1, 1, 0]])})
    assert task.pool([loss]).points == pytest.approx(100 * 0.2**2 / 2**2)


def test_scores_beside_boxes_are_judged_by_their_own_size():
    task, reference = TASKS["embedding"]({"parts": {"0": (1, [4])}}, known=False), np.float32([[90, 90, 400, 400, 0.8]])
    assert task.pool([task.loss([reference], [reference * [1, 1, 1, 1, 0]], FEED)]).points == 100


def test_the_margin_is_students_interval():
    values = np.random.default_rng(0).uniform(size=11)
    loss = TASKS["classification"]().pool([SampleLoss(value) for value in values])
    assert (loss.points, loss.margin) == pytest.approx((100 * values.mean(), 222.8 * values.std(ddof=1) / 11**0.5))


def test_a_character_that_moves_to_the_next_frame_is_no_divergence():
    task = TASKS["text_recognition"]()
    line, moved, other = (
        [softmax(30.0 * np.eye(4)[path])[None]] for path in ([1, 0, 0, 2], [0, 1, 0, 2], [1, 0, 0, 3])
    )
    assert task.divergence(line, moved, FEED) < 1e-6 < 1 < task.divergence(line, other, FEED)
