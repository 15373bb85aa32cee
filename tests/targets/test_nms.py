"""NMS written from its definition, with the recorded parameters, must give Paddle's detections."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import p2o_opt
from p2o_opt.errors import InputError
from tests.support import CASES, ROOT, assert_close, session
from tests.targets.models import metadata


def overlaps(box, others, pixel):
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    both, own, theirs = (np.prod(s + pixel, -1) * (s >= 0).all(-1) for s in (sides, *map(sizes, (box, others))))
    with np.errstate(all="ignore"):
        return np.where((sides < 0).any(1), 0, both / (own + theirs - both))


def sizes(boxes):
    return boxes[..., 2:] - boxes[..., :2]


def multiclass_nms(boxes, scores, nms):
    """Rows of (label, score, box) for one image."""
    rows = []
    for label, own in enumerate(scores):
        ranked = [index for index in np.argsort(-own, kind="stable") if own[index] > nms["score_threshold"]]
        kept, threshold = [], nms["nms_threshold"]
        for index in ranked[: nms["nms_top_k"]] if nms["nms_top_k"] >= 0 else ranked:
            if (overlaps(boxes[index], boxes[kept], not nms["normalized"]) <= threshold).all():
                kept.append(index)
                threshold *= nms["nms_eta"] if threshold > 0.5 else 1
        rows += [[label, own[index], *boxes[index]] for index in kept if label != nms["background_label"]]
    rows.sort(key=lambda row: -row[1])
    return rows[: nms["keep_top_k"]] if nms["keep_top_k"] >= 0 else rows


def assert_nms_restores(model, output, **options):
    report = p2o_opt.export(model, output, cut_nms=True, **options)
    assert [port.name.removesuffix(".1") for port in report.outputs] == ["boxes", "scores"]
    assert "NonMaxSuppression" not in report.after.operators
    nms, sample = json.loads(metadata(output)["p2o_opt.nms"]), np.load(model / "sample0.npz")
    assert nms["method"] == "multiclass_nms"
    boxes, scores = session(output).run(None, {port.name: sample[f"in:{port.name}"] for port in report.inputs})
    rows = [row for image in zip(boxes, scores, strict=True) for row in multiclass_nms(*image, nms)]
    assert rows
    assert_close(np.float32(rows), sample["out:0"], {"compare": "rows"})


@pytest.mark.parametrize(
    "case",
    [
        "ops/pir_multiclass_nms3_batch",
        "ops/pir_multiclass_nms3_keep_top_k",
        "ops/legacy_multiclass_nms3_pixels",
        "reports/nms_batch",
    ],
)
def test_recorded_parameters_restore_the_detections(case, tmp_path):
    assert_nms_restores(CASES / case, tmp_path / "out.onnx")


@pytest.mark.parametrize("folder", list(filter(None, os.environ.get("P2O_OPT_DETECTORS", "").split(os.pathsep))))
def test_real_detectors_for_the_npu(folder, tmp_path):
    """Each folder holds a PaddleDetection model, and Paddle's results for one image in sample0.npz."""
    sample = np.load(Path(folder) / "sample0.npz")
    options = {
        "input_shapes": {"image": sample["in:image"].shape},
        "freeze": {"scale_factor": sample["in:scale_factor"]},
    }
    assert_nms_restores(Path(folder), tmp_path / "out.onnx", profile="npu", **options)


def test_a_model_without_nms_is_refused(tmp_path):
    with pytest.raises(InputError, match="no NMS to cut"):
        p2o_opt.export(ROOT / "examples/digits/model", tmp_path / "out.onnx", cut_nms=True)
