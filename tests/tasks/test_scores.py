"""Each task's scores, against worked examples and pycocotools."""

import numpy as np
import pytest

from p2o_opt.inference.decoders.masks import MaskAnswer
from p2o_opt.tasks import TASKS
from p2o_opt.tasks.comparison import compared


def scores(name, answers, labels):
    task = TASKS[name]()
    return task.scores([task.tally(answer, label) for answer, label in zip(answers, labels, strict=True)])


def box(left, right, **more):
    return {"points": [[left, 0], [right, 0], [right, 10], [left, 10]], **more}


def test_words_ignore_case_and_punctuation_but_characters_do_not():
    answers, labels = (
        [{"text": text} for text in texts] for texts in (["Exit!", "cat", "é"], ["exit", "cart", "e\u0301"])
    )
    assert scores("text_recognition", answers, labels) == pytest.approx(
        {"word accuracy": 200 / 3, "exact match": 100 / 3, "character error rate": 100 * 3 / 9}
    )


def test_text_boxes_match_once_and_illegible_ones_do_not_count():
    labels = [{"boxes": [box(0, 10), box(20, 30), box(40, 60, ignored=True)]}, {"boxes": []}]
    answers = [{"boxes": [box(1, 10), box(0, 9), box(26, 36), box(42, 48)]}, {"boxes": []}]
    assert scores("text_detection", answers, labels) == pytest.approx(
        {"H-mean": 40, "precision": 100 / 3, "recall": 50}
    )


def test_miou_pools_the_images_and_leaves_ignored_pixels_out():
    answers = [MaskAnswer(np.array([[0, 1, 1, 1]])), MaskAnswer(np.array([[0, 3]]))]
    labels = [MaskAnswer(np.array([[0, 0, 1, 255]])), MaskAnswer(np.array([[0, 3]]))]
    assert scores("segmentation", answers, labels) == pytest.approx(
        {"mIoU": 100 * (2 / 3 + 1 / 2 + 1) / 3, "pixel accuracy": 80}
    )


def test_map_is_that_of_pycocotools_on_the_whole_set():
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    rng, annotations, results = np.random.default_rng(0), [], []
    for number in range(1, 60):
        bbox, place = rng.uniform(10, 60, 4), {"image_id": int(rng.integers(8)), "category_id": int(rng.integers(3))}
        annotations.append({"id": number, **place, "bbox": list(bbox), "area": 1, "iscrowd": int(number % 9 == 0)})
        for category in (place["category_id"], int(rng.integers(5))):
            results.append(
                {**place, "category_id": category, "bbox": list(bbox + rng.normal(0, 2, 4)), "score": rng.uniform()}
            )

    def objects(rows, image):
        own = [(row, *row["bbox"]) for row in rows if row["image_id"] == image]
        extras = [
            {"id": row["category_id"], "score": row.get("score"), "crowd": row.get("iscrowd", 0)} for row, *_ in own
        ]
        return {
            "objects": [
                {**extra, "box": [x, y, x + w, y + h]} for extra, (_, x, y, w, h) in zip(extras, own, strict=True)
            ]
        }

    ours = scores("detection", *([objects(rows, image) for image in range(9)] for rows in (results, annotations)))
    labels = coco.COCO()
    images, categories = ([{"id": index} for index in range(count)] for count in (9, 5))
    labels.dataset = {"info": {}, "images": images, "categories": categories, "annotations": annotations}
    labels.createIndex()
    whole = cocoeval.COCOeval(labels, labels.loadRes(results), "bbox")
    for step in (whole.evaluate, whole.accumulate, whole.summarize):
        step()
    assert list(ours.values()) == pytest.approx(100 * whole.stats[:2]) and 20 < ours["mAP"] < 80


def test_a_difference_is_paired():
    first = np.arange(100) % 2 == 0
    second = first & (np.arange(100) >= 10)
    old, new = (each["accuracy"] for each in compared(TASKS["classification"](), [first, second]))
    assert (old.value, old.difference, new.value, new.difference) == (50, None, 45, -5)
    assert new.difference_margin == pytest.approx(19.84 * np.std(first != second, ddof=1), rel=0.01)
    assert new.margin > 2 * new.difference_margin


def test_a_vowel_sign_is_part_of_its_word():
    assert scores("text_recognition", [{"text": "\u0915\u093f"}], [{"text": "\u0915\u093e"}])["word accuracy"] == 0


def test_a_right_to_left_label_may_be_in_either_order():
    labels = [{"text": text} for text in ("\u05d0\u05d1 12", "12 \u05d1\u05d0", "21 \u05d1\u05d0")]
    assert scores("text_recognition", [labels[0]] * 3, labels)["exact match"] == pytest.approx(200 / 3)
