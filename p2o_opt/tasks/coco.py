"""COCO's average precision, from pycocotools, an image at a time."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from p2o_opt.errors import InputError

Records = dict[int, dict[str, Any]]  # pycocotools' record of one image, for each class in it
_MOST = 100  # detections of a class in an image


def match(detections: Sequence[Mapping[str, Any]], labels: Sequence[Mapping[str, Any]]) -> Records:
    classes = sorted({entry["id"] for entry in (*detections, *labels)})
    if not classes:
        return {}
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator = _evaluator(classes, images=1)
        evaluator.cocoDt, evaluator.cocoGt = _dataset(detections), _dataset(labels)
        evaluator.evaluate()
    return dict(zip(classes, evaluator.evalImgs, strict=True))


def average_precisions(images: Sequence[Records]) -> np.ndarray:
    """For each IoU from 0.5 to 0.95, the mean over the classes that have labels. With no labels nothing is missed."""
    classes = sorted({index for image in images for index, record in image.items() if not record["gtIgnore"].all()})
    if not classes:
        return np.ones(1)
    evaluator = _evaluator(classes, len(images))
    evaluator.evalImgs = [image.get(index) for index in classes for image in images]
    evaluator._paramsEval = evaluator.params  # as `evaluate` leaves it
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator.accumulate()
    return evaluator.eval["precision"].mean(axis=(1, 2, 3, 4))


def _evaluator(classes: list[int], images: int) -> Any:
    try:
        from pycocotools.cocoeval import COCOeval
    except ImportError as error:
        raise InputError("mAP needs pycocotools. Run `pip install 'p2o-opt[coco]'`.") from error
    evaluator = COCOeval(iouType="bbox")
    settings = evaluator.params
    settings.catIds, settings.imgIds = classes, list(range(images))
    settings.areaRng, settings.maxDets = settings.areaRng[:1], [_MOST]  # objects of all sizes
    return evaluator


def _dataset(objects: Sequence[Mapping[str, Any]]) -> Any:
    from pycocotools.coco import COCO

    dataset, annotations = COCO(), []
    for number, entry in enumerate(objects, start=1):
        x1, y1, x2, y2 = entry["box"]
        annotations.append(
            {
                "id": number,
                "image_id": 0,
                "category_id": entry["id"],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "area": (x2 - x1) * (y2 - y1),
                "score": entry.get("score", 1.0),
                "iscrowd": int(entry.get("crowd", False)),
            }
        )
    dataset.dataset = {"images": [{"id": 0}], "annotations": annotations}
    dataset.createIndex()
    return dataset
