"""`p2o_opt.load`: a photo in any form, to a typed answer."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

import p2o_opt
from p2o_opt.inference.decoders import Geometry, decode
from tests.deploy.colours import write_models, write_page
from tests.support import DIGITS

SEVEN = DIGITS / "seven.png"


@pytest.fixture(scope="module")
def digits():
    return p2o_opt.load(DIGITS / "model")


def test_every_form_of_a_photo_has_one_answer(digits):
    frame = cv2.imread(str(SEVEN))
    forms = [SEVEN, str(SEVEN), SEVEN.read_bytes(), frame, frame[..., 0], cv2.cvtColor(frame, cv2.COLOR_BGR2BGRA)]
    answer = digits(SEVEN)
    assert answer.classes[0]["label"] == "seven" and digits(forms) == [answer] * 6 and not hasattr(answer, "text")
    assert json.loads(json.dumps(answer)) == p2o_opt.run(DIGITS / "model", SEVEN).results[0].answer


@pytest.mark.parametrize("photo", [None, 7, "missing.png", b"", b"text", np.zeros((3, 8, 8)), [[1, 2]], {}])
def test_a_wrong_kind_of_input_is_our_error(digits, photo):
    with pytest.raises(p2o_opt.Error):
        digits(photo)


@pytest.mark.parametrize("parameters", [{"topk": 1}, {"top_k": "1"}, {"top_k": -2}, {"top_k": [1]}, {"top_k": np.nan}])
def test_a_wrong_parameter_is_our_error(digits, parameters):
    with pytest.raises(p2o_opt.Error, match="top_k"):
        digits(SEVEN, **parameters)


def test_the_parameters_of_a_call_reach_no_other_thread(digits):
    counts = [1 + index % 10 for index in range(60)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda count: len(digits(SEVEN, top_k=count).classes), counts)) == counts


def test_a_pipeline_takes_its_own_parameters_and_its_models(tmp_path):
    det, _, rec = write_models(tmp_path)
    p2o_opt.package([det, rec], tmp_path / "b", profiles="none", dictionary=tmp_path / "keys.txt", report=False)
    read, page = p2o_opt.load(tmp_path / "b"), write_page(tmp_path / "a.png", ["rgb"])
    assert not read(page, drop_score=1.1).boxes and not read(page, box_thresh=1.1).boxes
    assert [box["text"] for box in read(page).boxes] == ["rgb"]


@pytest.mark.parametrize("seed", range(12))
def test_a_mask_is_the_best_of_the_resized_scores(seed):
    rng = np.random.default_rng(seed)
    classes, (height, width), photo = (
        [2, 3, 300][seed % 3],
        rng.integers(2, 12, 2),
        tuple(rng.integers(1, 70, 2).tolist()),
    )
    scores = rng.normal(size=(1, classes, height, width)).astype("f")
    wanted = np.argmax([cv2.resize(plane, photo[::-1]) for plane in scores[0]], axis=0)
    geometry = Geometry(photo, (height, width), (height / photo[0], width / photo[1]))
    assert np.mean(decode("segmentation", [scores], geometry).mask != wanted) < 0.002


def test_a_masks_keys_are_made_when_they_are_asked_for():
    answer = decode("segmentation", [np.int32([[[0, 0, 1]]])], Geometry((1, 3), (1, 3)), labels=["sky", "cat"])
    assert answer.mask.tolist() == [[0, 0, 1]] and "_entries" not in vars(answer)
    plain = json.loads(json.dumps(answer))
    assert plain["runs"] == [0, 2, 1, 1] and plain == answer == {**answer} == pickle.loads(pickle.dumps(answer))
    assert answer.classes[1] == {"id": 1, "label": "cat", "share": 1 / 3}
