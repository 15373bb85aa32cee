"""Seeded random uses of the longer lowerings, against plain definitions."""

import numpy as np
import pytest

from p2o_opt.errors import Unsupported
from p2o_opt.graph.model import census
from tests.exporter.test_formulas import lowered, normal
from tests.support import session


def iou(a, b, pixel):
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    if (sides < 0).any():
        return 0
    common = np.prod(sides + pixel)
    return common / (np.prod(a[2:] - a[:2] + pixel) + np.prod(b[2:] - b[:2] + pixel) - common)


def greedy_nms(boxes, scores, candidates, keep, pixel):
    """Rows of (label, score, box) for one image. Class 1 is the background."""
    rows = []
    for label in set(range(len(scores))) - {1}:
        kept = []
        for box in np.argsort(-scores[label], kind="stable")[:candidates]:
            if scores[label, box] > 0.25 and all(iou(boxes[box], boxes[other], pixel) <= 0.4 for other in kept):
                kept.append(box)
        rows += [(label, scores[label, box], *boxes[box]) for box in kept]
    return sorted(sorted(rows, key=lambda row: -row[1])[:keep], key=lambda row: row[0])


@pytest.mark.parametrize(("candidates", "keep", "pixel"), [(5, 7, 0), (12, 99, 1), (99, 4, 0)])
def test_multiclass_nms_with_ties_crowded_classes_and_thin_boxes(candidates, keep, pixel):
    attrs = {"score_threshold": 0.25, "nms_threshold": 0.4, "background_label": 1, "normalized": not pixel}
    attrs |= {"nms_top_k": candidates, "keep_top_k": keep}
    runner = session(lowered("multiclass_nms3", [normal(1, 1, 4), normal(1, 1, 1)], 3, dynamic=True, **attrs)[0])
    random = np.random.default_rng(candidates)
    for _ in range(15):
        images, classes, count = random.integers(1, [4, 5, 30])
        low, sides = random.uniform(0, random.choice([2, 9]), (2, images, count, 2))
        boxes = np.concatenate([low, low + sides], -1).astype("float32")
        scores = (random.random((images, classes, count)) ** 2).round(1).astype("float32")
        table, _, counts = runner.run(None, {"in0": boxes, "in1": scores})
        wanted = [greedy_nms(*image, candidates, keep, pixel) for image in zip(boxes, scores, strict=True)]
        assert counts.tolist() == [len(rows) for rows in wanted]
        np.testing.assert_array_equal(table, np.float32([row for rows in wanted for row in rows]).reshape(-1, 6))


@pytest.mark.parametrize("size", [1, 2, 7, 513, 1031, 2053, 4096, 2 * 2053])
def test_a_real_transform_and_its_inverse_at_any_size(size):
    x, attrs = normal(2, size), {"axes": [1], "normalization": "ortho"}
    model = lowered("fft_r2c", [x], forward=True, onesided=True, **attrs)[0]
    (pairs,) = session(model).run(None, {"in0": x})
    np.testing.assert_allclose(pairs.view("complex64")[..., 0], np.fft.rfft(x, norm="ortho"), atol=2e-5)
    assert ("DFT" in census(model)) == (size % 2053 == 0)

    inverse = lowered("fft_c2r", [pairs.view("complex64")[..., 0]], forward=False, last_dim_size=size, **attrs)[0]
    np.testing.assert_allclose(session(inverse).run(None, {"in0": pairs})[0], x, atol=2e-5)


def test_a_transform_of_unknown_length_names_its_opset():
    with pytest.raises(Unsupported, match="--opset 17"):
        lowered("fft_r2c", [normal(4)], opset=13, dynamic=True, axes=[0], normalization="", forward=True, onesided=True)
