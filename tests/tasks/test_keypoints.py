"""Keypoints: peaks to joints, a detector and a keypoint model as one bundle, and OKS."""

import json

import cv2
import numpy as np
import pytest

import p2o_opt
from p2o_opt.deploy.pose import with_people
from p2o_opt.inference.decoders import Geometry, decode
from p2o_opt.tasks.keypoints import Keypoints
from p2o_opt.workflow.load import load
from p2o_opt.workflow.monitor import Monitor
from p2o_opt.workflow.options import ModelOptions
from tests.boards import text_model
from tests.deploy.test_run import runner


def heatmaps(points, sigma=2, size=(64, 48)):
    y, x = np.indices(size)
    return np.float32([[np.exp(-((x - px) ** 2 + (y - py) ** 2) / (2 * sigma**2)) for px, py in points]])


def test_a_peak_is_found_between_pixels():
    points = np.random.default_rng(0).uniform(6, 42, (17, 2))
    answer = decode("keypoints", [heatmaps(points)], Geometry((512, 384), (256, 192), (0.5, 0.5)))
    np.testing.assert_allclose(np.array(answer["keypoints"])[:, :2], 8 * points, atol=0.02)


def test_the_loss_grows_with_a_shift():
    points = np.full((17, 2), 24.0)
    losses = [Keypoints().loss([heatmaps(points)], [heatmaps(points + shift)], {}) for shift in (0, 0.1, 1, 15)]
    none, slight, some, all_of_it = (each.lost / each.total for each in losses)
    assert none == 0 < slight < 0.002 < some < 0.5 < all_of_it


def test_oks_is_cocos():
    cocoeval = pytest.importorskip("pycocotools.cocoeval")
    rng = np.random.default_rng(1)
    true = np.column_stack([rng.uniform(0, 99, (17, 2)), rng.integers(0, 3, 17)])
    found = true + rng.normal(0, 4, (17, 3))
    judge = cocoeval.COCOeval(iouType="keypoints")
    judge._gts[0, 0] = [{"keypoints": true.ravel(), "area": 3000, "bbox": [0, 0, 99, 99]}]
    judge._dts[0, 0] = [{"keypoints": found.ravel(), "score": 1}]
    labelled = {"objects": [{"keypoints": true, "area": 3000}] * 2}
    assert Keypoints().tally({"keypoints": found}, labelled) == pytest.approx([judge.computeOks(0, 0)[0, 0], 0])


def test_a_detector_and_a_keypoint_model_are_one_bundle(tmp_path):
    """The detector always finds a person at the photo's edge, and a dog. Each joint is where the crop is brightest."""
    for name in ("det", "pose", "photos"):
        (tmp_path / name).mkdir()
    rows = np.float32([[1, 0.9, 0, 20, 90, 180], [0, 0.8, 100, 20, 190, 90]])
    body = "(float[1,3,h,w] x) => (float[2,6] y) { m = ReduceMax<keepdims=0>(x)  z = Sub(m, m)  y = Add(k, z) }"
    text_model(tmp_path / "det/m.onnx", body, k=rows)
    (tmp_path / "det/infer_cfg.yml").write_text("arch: GFL\nPreprocess: [{type: Permute}]\nlabel_list: [dog, person]")
    body = "(float[n,3,256,192] x) => (float[n,17,64,48] y) { y = Conv<strides=[4,4]>(x, k) }"
    text_model(tmp_path / "pose/m.onnx", body, k=np.full((17, 3, 1, 1), 1 / 765, "f"))
    (tmp_path / "pose/infer_cfg.yml").write_text(
        "arch: HRNet\nPreprocess: [{type: TopDownEvalAffine, trainsize: [192, 256]}]"
    )
    photo = tmp_path / "photos/a.png"
    cv2.imwrite(str(photo), 255 * heatmaps([(60, 130)], 6, (200, 200))[0, 0])
    models = [tmp_path / "pose", tmp_path / "det"]
    p2o_opt.package(models, tmp_path / "b", profiles="none", report=False)

    person, dog = p2o_opt.load(tmp_path / "b")(photo).objects
    assert "keypoints" not in dog and np.abs(np.array(person["keypoints"]) - [60, 130, 1]).max() < 0.5
    printed = json.loads(runner(tmp_path / "b", photo, "--json", "--draw", tmp_path / "drawn").stdout)
    np.testing.assert_allclose(
        printed["results"][0]["answer"]["objects"][0]["keypoints"], person["keypoints"], atol=1e-3
    )

    label = {"image_id": 1, "category_id": 1, "bbox": [0, 20, 90, 160], "area": 9000, "keypoints": [60, 130, 2] * 17}
    coco = {"images": [{"id": 1, "file_name": "a.png"}], "annotations": [label], "categories": []}
    (tmp_path / "coco.json").write_text(json.dumps(coco))
    result = p2o_opt.evaluate(tmp_path / "b", data=photo, labels=tmp_path / "coco.json")
    assert result.task == "pose" and result.models[0].scores["OKS"].value > 99

    baselines = with_people({path.name: load(path, ModelOptions(), photo) for path in models}, Monitor())
    assert [sample.photo().shape for sample in baselines["pose"].dataset.calib] == [(200, 150, 3)]
