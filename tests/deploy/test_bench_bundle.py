"""A bundle timed from photo to answer."""

import pytest

import p2o_opt
from p2o_opt.commands.bench_bundle import bench_bundle, table
from p2o_opt.deploy.archive import pack
from p2o_opt.errors import InputError
from tests.boards import ssh_board
from tests.deploy.colours import write_models, write_page
from tests.support import DIGITS, ROOT


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("stages")
    write_page(work / "photos/a.png", ["rgb", "rggb"])
    write_page(work / "photos/b.png", ["rgb"])
    options = {"dictionary": work / "keys.txt", "resize": "max:960", "profiles": "none", "report": False}
    p2o_opt.package(write_models(work), work / "ocr", **options)
    return work


def test_the_stages_of_a_pipeline_add_up_to_a_photo(work, tmp_path):
    pack(work / "ocr", tmp_path / "ocr.zip")
    timed = bench_bundle(tmp_path / "ocr.zip", work / "photos", threads=[1, 2])
    for result, threads in zip(timed.results, (1, 2), strict=True):
        assert (result.profile, result.task, result.photos, result.threads) == ("none", "ocr", 2, threads)
        runs = {stage.name: stage.runs for stage in result.stages if stage.runs}
        assert runs == {"detector": 1, "classifier": 1.5, "recognizer": 1.5}
        assert sum(stage.ms for stage in result.stages) == pytest.approx(result.mean_ms, rel=0.2, abs=5)
    assert [row[0] for row in table(timed)][2:5] == ["file", "before the detector", "detector"]


def test_one_model_on_a_board(work, tmp_path, monkeypatch):
    with ssh_board(tmp_path, monkeypatch) as url:
        timed = bench_bundle(work / "ocr", work / "photos", name="det", device=url)
    assert timed.device == url
    assert [stage.name for stage in timed.results[0].stages] == ["file", "before the model", "model", "answer"]


def test_a_bundle_of_the_last_release():
    timed = bench_bundle(ROOT / "tests/stored/v2/bundle.zip", DIGITS / "seven.png")
    assert timed.results[0].task == "classification"


def test_a_broken_photo_is_named(work, tmp_path):
    (tmp_path / "torn.png").write_bytes(b"no picture")
    with pytest.raises(InputError, match=r"torn\.png"):
        bench_bundle(work / "ocr", tmp_path)
