"""Answers from outputs, against Paddle's recorded results and worked examples."""

import json

import cv2
import numpy as np
import pytest

from p2o_opt.inference.decoders import DECODERS, Geometry, decode, describe, draw, mask_of
from p2o_opt.inference.decoders.detection import detections
from p2o_opt.tasks import detect_task
from p2o_opt.workflow.load import load
from p2o_opt.workflow.options import ModelOptions
from tests.support import CASES, assert_close, session

SAME = Geometry((64, 96), (64, 96))
# A photo of 100x200, halved, with 7 rows of padding above it.
PADDED = Geometry((100, 200), (64, 100), (0.5, 0.5), (7, 0))


def text_map():
    heatmap = np.zeros((64, 96), np.float32)
    heatmap[12:18, 8:40] = 0.9
    heatmap[9:15, 56:90] = 0.8  # higher, but on the same line
    cv2.fillPoly(heatmap, [np.array([[20, 36], [60, 48], [58, 55], [18, 43]])], 0.95)
    heatmap[30:36, 70:90] = 0.4  # too faint
    heatmap[58:60, 4:30] = 1  # too thin
    return heatmap[None, None]


def test_classes_come_best_first_and_logits_become_probabilities():
    answer = decode("classification", [np.log(np.float32([[1, 6, 3]]))], SAME, {"top_k": 2}, ["a", "b", "c"])
    assert answer["classes"] == [
        {"id": 1, "label": "b", "score": pytest.approx(0.6)},
        {"id": 2, "label": "c", "score": pytest.approx(0.3)},
    ]


def test_ctc_drops_blanks_and_repeats_and_knows_the_space():
    frames = np.eye(4, dtype=np.float32)[[1, 1, 0, 1, 3, 2, 0]] * np.float32([0.9, 0.5, 1, 0.7, 0.8, 0.6, 1])[:, None]
    assert decode("text_recognition", [frames[None]], SAME, {}, "ab") == {"text": "aa b", "score": pytest.approx(0.75)}
    assert decode("text_recognition", [frames[None, 2:3]], SAME, {}, "ab") == {"text": "", "score": 0}


def test_text_boxes_are_those_of_db_with_clipper():
    """The corners are from RapidOCR 3.10's DBPostProcess, with pyclipper."""
    boxes = decode("text_detection", [text_map()], Geometry((128, 192), (64, 96), (0.5, 0.5)))["boxes"]
    assert [box["points"] for box in boxes] == [
        [[10, 18], [84, 18], [84, 40], [10, 40]],
        [[106, 12], [184, 12], [184, 34], [106, 34]],
        [[31, 57], [133, 87], [123, 123], [21, 93]],
    ]
    assert [box["score"] for box in boxes[:2]] == pytest.approx([0.9, 0.8])


def test_boxes_go_back_to_the_photo_unless_the_model_has_done_that():
    outputs = [np.float32([[0, 0.4, 0, 0, 9, 9], [1, 0.9, 10, 17, 30, 60]]), np.int32([2])]
    assert decode("detection", outputs, PADDED, {}, ["a", "b"])["objects"] == [
        {"id": 1, "label": "b", "score": pytest.approx(0.9), "box": [20, 20, 60, 100]}
    ]
    rescaled = Geometry((100, 200), (50, 100), (0.5, 0.5), rescaled=True)
    assert decode("detection", outputs, rescaled)["objects"][0]["box"] == [10, 17, 30, 60]
    assert decode("detection", [np.float32([[-1]])], SAME) == {"objects": []}
    shares = [np.float32([[1, 0.9, 0.25, 0.5, 0.5, 1]])]
    assert decode("detection", shares, SAME)["objects"][0]["box"] == [24, 32, 48, 64]


@pytest.mark.parametrize("case", ["ops/pir_multiclass_nms3_keep_top_k", "ops/legacy_multiclass_nms3_pixels"])
def test_a_cut_detector_gives_paddles_detections(case):
    baseline, sample = load(CASES / case, ModelOptions(cut_nms=True)), np.load(CASES / case / "sample0.npz")
    task = detect_task(baseline.model, baseline.config)
    boxes, scores = session(baseline.model).run(
        None, {each.name: sample[f"in:{each.name}"] for each in baseline.inputs}
    )
    rows = [detections([b[None], s[None]], (0, 0), task.parameters, 0) for b, s in zip(boxes, scores, strict=True)]
    assert task.name == "detection" and len(sample["out:0"]) > 1
    assert_close(np.concatenate(rows).astype(np.float32), sample["out:0"], {"compare": "rows"})


def test_matrix_nms_decays_a_score_by_its_overlap():
    boxes, scores = np.float32([[[0, 0, 10, 10], [0, 0, 10, 4], [20, 0, 30, 9]]]), np.float32([[[0.9, 0.8, 0.7]]])
    rows = detections([boxes, scores], (0, 0), {"method": "matrix_nms"}, 0.1)
    assert rows[:, 1] == pytest.approx([0.9, 0.7, 0.8 * (1 - 0.4)])


def test_picodet_without_post_processing():
    scores = [np.zeros((1, cells, 2), np.float32) for cells in (8 * 12, 4 * 6)]
    bins = [np.zeros((1, cells, 4, 8), np.float32) for cells in (8 * 12, 4 * 6)]
    scores[1][0, 1 * 6 + 2, 1] = 0.8  # the cell around x = 40, y = 24
    bins[1][0, 1 * 6 + 2, range(4), [2, 1, 3, 2]] = 50
    (entry,) = decode("detection", [*scores, *(each.reshape(1, -1, 32) for each in bins)], SAME)["objects"]
    assert (entry["id"], entry["box"]) == (1, pytest.approx([8, 8, 88, 56]))


@pytest.mark.parametrize("form", ["logits", "probabilities", "one channel", "classes"])
def test_a_mask_lies_on_the_photo_without_the_padding(form):
    inside = np.zeros((64, 100), bool)
    inside[:7] = inside[17:27, 10:30] = True
    both = np.float32([~inside, inside])
    output = {"logits": 9 * both - 3, "probabilities": both, "one channel": both[1:], "classes": np.int32(inside)}[form]
    answer = decode("segmentation", [output[None]], PADDED)
    wanted = np.zeros((100, 200), int)
    wanted[20:40, 20:60] = 1
    np.testing.assert_array_equal(mask_of(answer), wanted)
    assert [entry["share"] for entry in answer["classes"]] == [0.96, 0.04]


@pytest.mark.parametrize("task", DECODERS)
def test_an_answer_is_plain_json_that_can_be_described_and_drawn(task):
    output = {
        "classification": np.float32([[0.2, 0.8]]),
        "text_recognition": np.float32([[[0.2, 0.8]]]),
        "detection": np.float32([[0, 0.9, 5, 5, 40, 40]]),
    }.get(task, text_map())
    outputs, labels = [output], ["x", "y"]
    if task == "table":
        outputs, labels = [np.float32([[[0.1, 0.1, 0.5, 0.5]]]), np.float32([[[0, 1, 0]]])], ["<td></td>"]
    answer, photo = decode(task, outputs, SAME, {}, labels), np.zeros((64, 96, 3), np.uint8)
    assert json.loads(json.dumps(answer)) == answer and describe(task, answer)
    assert draw(task, answer, photo).any() == (task not in ("embedding", "sentence")) and not photo.any()


def test_a_lone_score_is_the_probability_of_the_second_class():
    best = [decode("classification", [np.float32([[x]])], SAME, {}, ["cat"])["classes"][0] for x in (-2, 0.9)]
    assert [(each["id"], each["label"]) for each in best] == [(0, "not cat"), (1, "cat")]
    assert [each["score"] for each in best] == pytest.approx([1 / (1 + np.exp(-2)), 0.9])


def test_right_to_left_text_comes_in_its_written_order():
    written = "\u0633\u0639\u0631 12.5 \u062f"
    seen = "\u062f 12.5 \u0631\u0639\u0633"  # from the left
    frames = np.eye(len(seen) + 1, dtype=np.float32)[1:]
    assert decode("text_recognition", [frames[None]], SAME, {}, seen)["text"] == written


def test_scores_are_resized_before_a_pixel_takes_its_class():
    logits = np.random.default_rng(0).normal(size=(3, 8, 12)).astype(np.float32) * 5
    wanted = cv2.resize(logits.transpose(1, 2, 0), (48, 32)).argmax(axis=2)
    answer = decode("segmentation", [logits[None]], Geometry((32, 48), (16, 24), (0.5, 0.5)))
    np.testing.assert_array_equal(mask_of(answer), wanted)
