"""`export --end-to-end`, on the digits and on a recognizer whose answer is known by construction."""

import cv2
import numpy as np
import onnx
import pytest

import p2o_opt
from p2o_opt.end_to_end import preparation
from p2o_opt.errors import Unsupported, VerificationError
from p2o_opt.runtime.session import Session
from p2o_opt.tasks import Loss
from p2o_opt.tasks.classification import Classification
from p2o_opt.workflow import end_to_end
from tests.deploy.colours import write_models, write_page
from tests.support import DIGITS

SEVEN = cv2.imread(str(DIGITS / "seven.png"))


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for index, digit in enumerate(np.load(DIGITS / "calib.npy")[:24, 0]):
        cv2.imwrite(str(folder / f"{index}.png"), np.kron(digit / digit.max() * 255, np.ones((4, 4))).astype("uint8"))
    return folder


@pytest.mark.parametrize("options", [{}, {"profile": "arm:fp16"}, {"image_input": True}, {"opset": 13}], ids=str)
def test_a_photo_gives_its_classes(options, tmp_path):
    report = p2o_opt.export(DIGITS / "model", tmp_path / "m.onnx", end_to_end=True, **options)
    assert [str(each) for each in report.inputs] == ["photo: uint8[?,?,3]"]
    assert report.after.bytes == (tmp_path / "m.onnx").stat().st_size
    answer = Session(tmp_path / "m.onnx").run({"photo": cv2.resize(SEVEN, (90, 120))})
    assert list(answer) == ["classes", "scores"] and answer["classes"][0] == 7 and answer["scores"][0] > 0.5
    assert "seven" in {each.key: each.value for each in onnx.load(tmp_path / "m.onnx").metadata_props}["p2o_opt.labels"]


def test_a_line_gives_its_text(tmp_path):
    recognizer = write_models(tmp_path)[2]
    options = {"dictionary": tmp_path / "keys.txt", "preset": "ppocr-rec"}
    p2o_opt.export(recognizer, tmp_path / "m.onnx", end_to_end=True, **options)
    line = cv2.imread(str(write_page(tmp_path / "page.png", ["rggb"])))[24:60]
    assert Session(tmp_path / "m.onnx").run({"photo": line})["text"].tolist() == ["r", "g", "g", "b"]


def test_the_gate_judges_the_whole_file(photos, tmp_path, monkeypatch):
    options = {"end_to_end": True, "calib": photos, "precision": "int8", "max_loss": 5}
    assert p2o_opt.export(DIGITS / "model", tmp_path / "m.onnx", **options).precision == "int8"
    checked = end_to_end._checked

    def with_a_loss(*arguments):
        monkeypatch.setattr(Classification, "pool", lambda *_: Loss(6.0, 0.0))
        return checked(*arguments)

    monkeypatch.setattr(end_to_end, "_checked", with_a_loss)
    with pytest.raises(VerificationError, match="From photo to answer, int8 loses 6"):
        p2o_opt.export(DIGITS / "model", tmp_path / "lossy.onnx", **options)
    assert not (tmp_path / "lossy.onnx").exists()


def test_a_preparation_that_departs_from_pythons_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(preparation, "_GREY", np.float32([1, 0, 0]))
    with pytest.raises(VerificationError, match="preprocessing gives another"):
        p2o_opt.export(DIGITS / "model", tmp_path / "m.onnx", end_to_end=True)


def test_what_cannot_be_whole_is_refused(tmp_path):
    with pytest.raises(Unsupported, match="for onnxruntime"):
        p2o_opt.export(DIGITS / "model", tmp_path / "m.onnx", end_to_end=True, profile="opencv")
    with pytest.raises(Unsupported, match="cannot be written from end to end"):
        p2o_opt.export(write_models(tmp_path)[0], tmp_path / "m.onnx", end_to_end=True, preset="ppocr-det")
