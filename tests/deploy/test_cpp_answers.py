"""The bundle's C++ program, beside run.py. CONTRIBUTING.md lists what these tests need."""

import json
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

import p2o_opt
from tests.boards import text_model
from tests.deploy.colours import write_models, write_page
from tests.deploy.test_cpp import ONNXRUNTIME, build, pytestmark  # noqa: F401
from tests.end_to_end.test_manual import export_as_the_manual_does, snippets
from tests.support import DIGITS

SEVEN = DIGITS / "seven.png"
# The manual's snippets run first, as the program starts, so that the headers are compiled once.
MANUAL = 'const bool manual = std::getenv("RUN_THE_MANUAL") && ([] {{ {{ {} }} {{ {} }} std::exit(0); }}(), true);\n'


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if not Path(ONNXRUNTIME, "include/nlohmann").exists():
        pytest.skip("needs libopencv and nlohmann_json in P2O_OPT_ONNXRUNTIME_ROOT")
    extra = {"run.cpp": MANUAL.format(*snippets("cpp"))}
    return build(tmp_path_factory.mktemp("cpp"), f"-DCMAKE_PREFIX_PATH={ONNXRUNTIME}", target="p2o_run", extra=extra)


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    bundle = tmp_path_factory.mktemp("digits") / "bundle"
    p2o_opt.package(DIGITS / "model", bundle, profiles=["arm:fp16", "cpu"], report=False)
    return bundle


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)


def assert_same(ours, theirs, slack=0):
    """Two releases of OpenCV may round a corner differently. The score is then that of another crop."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in theirs.keys() - ({"score"} if ours.get("points") != theirs.get("points") else set()):
            assert_same(ours[key], theirs[key], slack=int(key == "points"))
    elif isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, slack)
    else:
        assert ours == pytest.approx(theirs, abs=0.01 if isinstance(theirs, float) else slack)


def answers(program, bundle, photos, name=None):
    """They are run.py's too."""
    done = run(program, bundle, *photos, "--json", *(["--model", name] if name else []))
    assert done.returncode == 0, done.stderr
    ours = [each["answer"] for each in json.loads(done.stdout)["results"]]
    read = p2o_opt.load(bundle, **({"name": name} if name else {}))
    assert_same(ours, [json.loads(json.dumps(dict(read(photo)))) for photo in photos])
    return ours


def test_the_first_profile_that_loads_answers(program, digits):
    assert answers(program, digits, [SEVEN])[0]["classes"][0]["label"] == "seven"
    printed = json.loads(run(program, digits, SEVEN, "--json").stdout)
    assert list(printed) == ["task", "results", "warnings", "version", "failures"]


def test_the_manual(program, digits, tmp_path, monkeypatch):
    export_as_the_manual_does(tmp_path, monkeypatch)
    (tmp_path / "bundle").symlink_to(digits)
    monkeypatch.setenv("RUN_THE_MANUAL", "1")
    assert run(program).stdout == "7\n7\n"


@pytest.mark.parametrize("sizing", [{}, {"resize": "max:320"}], ids=str)
def test_a_page_is_read(program, sizing, tmp_path):
    p2o_opt.package(write_models(tmp_path), tmp_path / "b", dictionary=tmp_path / "keys.txt", report=False, **sizing)
    page = cv2.imread(str(write_page(tmp_path / "0.png", ["rgb", "rggb"])))
    wide = np.hstack([page[20:64, :50], *[page[20:64, 50:158]] * 30, page[20:64, :50]])  # read in pieces
    for index, picture in enumerate([np.rot90(page), np.tile(page, (3, 4, 1)), wide, page * 0 + 255, page[:9, :9]], 1):
        cv2.imwrite(str(tmp_path / f"{index}.png"), picture)
    read = answers(program, tmp_path / "b", sorted(tmp_path.glob("*.png")))
    assert [box["text"] for box in read[0]["boxes"]] == ["rgb", "rggb"]
    assert answers(program, tmp_path / "b", [tmp_path / "3.png"], "rec")[0]["text"] == "rgb" * 30


@pytest.mark.parametrize(
    ("task", "signature", "body", "key"),
    [
        ("segmentation", "float[1,3,?,?] y", "y = Softmax<axis=1>(x)", "runs"),
        ("detection", "float[2,6] y", "m = ReduceMean<keepdims=0>(x)  a = Mul(m, tiny)  y = Add(rows, a)", "objects"),
    ],
)
def test_masks_and_objects(program, task, signature, body, key, tmp_path):
    rows = np.float32([[1, 0.6, 3, 4, 20, 30], [0, 0.9, 10, 10, 900, 40]])
    weights = {"rows": rows, "tiny": np.float32([0, 0.01, 0, 0, 0, 0])} if task == "detection" else {}
    model = text_model(tmp_path / "m.onnx", f"(float[1,3,h,w] x) => ({signature}) {{ {body} }}", **weights)
    p2o_opt.package(model, tmp_path / "b", task=task, preset="paddleseg", report=False)
    assert len(answers(program, tmp_path / "b", [write_page(tmp_path / "0.png", ["rgb"])])[0][key]) > 1


def test_a_bad_photo_costs_only_its_own_answer(program, digits, tmp_path):
    cv2.imwrite(str(tmp_path / "clear.png"), np.zeros((8, 8, 4), "uint8"))
    (tmp_path / "cut.jpg").write_bytes(cv2.imencode(".jpg", cv2.imread(str(SEVEN)))[1].tobytes()[:-20])
    (tmp_path / "text.png").write_text("no photo")
    done = run(
        program, digits, *(tmp_path / name for name in ("clear.png", "cut.jpg", "text.png", "no")), SEVEN, "--json"
    )
    report = json.loads(done.stdout)
    assert done.returncode == 1 and len(report["results"]) == 1
    for failure, words in zip(report["failures"], ["transparency", "cut short", "decode", "not a file"], strict=True):
        assert words in failure["error"]


def test_bad_arguments_and_models_are_explained(program, digits, tmp_path):
    model = text_model(tmp_path / "m.onnx", "(float[2] x) => (float[2] y) { y = Relu(x) }")
    p2o_opt.package(model, tmp_path / "b", report=False)
    for arguments, status, words in [
        ([digits], 2, "usage"),
        ([digits, SEVEN, "--threads", "two"], 2, "usage"),
        ([digits, SEVEN, "--profile", "gpu"], 1, "no such profile"),
        ([tmp_path, SEVEN], 1, "not the folder of a bundle"),
        ([tmp_path / "b", SEVEN], 1, "takes no photo"),
    ]:
        done = run(program, *arguments)
        assert done.returncode == status and words in done.stderr, arguments
