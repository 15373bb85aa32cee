"""NMS written from its definition, with the recorded parameters, must give Paddle's detections."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import p2o_opt
import p2o_opt.exporter.ops
from p2o_opt.errors import InputError, Unsupported
from p2o_opt.exporter.convert import convert
from p2o_opt.exporter.program import Block, Op, Program, Var
from p2o_opt.graph.model import census
from p2o_opt.profiles.target import Target
from p2o_opt.targets.nms import with_plain_nms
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


PLAIN = {"score_threshold": 0.5, "nms_top_k": -1, "keep_top_k": -1, "nms_threshold": 0.4, "normalized": True}
PLAIN |= {"nms_eta": 1.0, "background_label": -1}


def plain_nms(nms, batch=1):
    inputs = [Var("boxes", "float32", (batch, 40, 4)), Var("scores", "float32", (batch, 3, 40))]
    outputs = [Var("table", "float32", (None, 6)), Var("index", "int32", (None, 1)), Var("count", "int32", (batch,))]
    block = Block(inputs, [Op("multiclass_nms3", [*inputs, None], outputs, nms)], outputs)
    return with_plain_nms(convert(Program("pir", block, ["table", "index", "count"], []))[0], Target(plain_nms=True))


@pytest.mark.parametrize(
    "changes",
    [
        *({}, {"nms_top_k": 6}, {"keep_top_k": 7}, {"keep_top_k": 100, "background_label": 1}),
        *({"score_threshold": 2.0}, {"normalized": False}),
    ],
)
def test_a_plain_nms_follows_the_definition(changes):
    model, warnings = plain_nms(PLAIN | changes)
    assert not {"Loop", "NonZero", "Where"} & set(census(model)) and "inside out" in warnings[0]
    random, runner = np.random.default_rng(0), session(model)
    for _ in range(10):
        corner = random.uniform(0, 20, (1, 40, 2))
        boxes = np.float32(np.concatenate([corner, corner + random.uniform(5, 15, (1, 40, 2))], axis=2))
        scores = random.random((1, 3, 40), np.float32)
        table, index, count = runner.run(None, {"boxes": boxes, "scores": scores})
        rows = sorted(multiclass_nms(boxes[0], scores[0], PLAIN | changes), key=lambda row: row[0])
        np.testing.assert_array_equal(table, np.float32(rows).reshape(-1, 6))
        np.testing.assert_array_equal(boxes[0, index[:, 0]], table[:, 2:])
        assert count.tolist() == [len(rows)]


@pytest.mark.parametrize(
    ("changes", "batch", "reason"),
    [({"nms_eta": 0.9, "nms_threshold": 0.7}, 1, "shrinks"), ({}, 2, "batch")],
)
def test_an_nms_that_is_not_plain_is_refused(changes, batch, reason):
    with pytest.raises(Unsupported, match=f"{reason}.*--cut-nms"):
        plain_nms(PLAIN | changes, batch)
