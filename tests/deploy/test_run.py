"""From a photo to its answer: `run`, bundles of several models, and the runner that they carry."""

import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

import p2o_opt
from p2o_opt.cli import main
from p2o_opt.deploy import ocr
from p2o_opt.deploy.archive import pack
from p2o_opt.errors import InputError
from p2o_opt.inference.cores import has_fp16_cores
from p2o_opt.inference.ocr import crop_box
from p2o_opt.workflow.load import load
from p2o_opt.workflow.monitor import Monitor
from p2o_opt.workflow.options import ModelOptions
from tests.boards import ARM_PYTHON, needs_arm, text_model
from tests.deploy.colours import write_models, write_page
from tests.support import DIGITS

SEVEN = DIGITS / "seven.png"


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """The pipeline, given out of order, as the bundle `ocr`."""
    work = tmp_path_factory.mktemp("ocr")
    det, cls, rec = write_models(work)
    write_page(work / "photos/a.png", ["rgb", "bggr"])
    options = {"dictionary": work / "keys.txt", "resize": "max:960", "golden": work / "photos/a.png"}
    p2o_opt.package([rec, det, cls], work / "ocr", report=False, **options)
    return work


def runner(bundle, *arguments):
    """As `python run.py`, on a machine that has no p2o_opt."""
    start = "import runpy, sys; sys.argv = sys.argv[1:]; sys.path.insert(0, sys.argv[0][:-7]); "
    start += "sys.modules['p2o_opt'] = None; runpy.run_path(sys.argv[0], run_name='__main__')"
    return subprocess.run([sys.executable, "-c", start, bundle / "run.py", *arguments], capture_output=True, text=True)


def texts(answer):
    return [box["text"] for box in answer["boxes"]]


def test_a_picture_to_its_class(tmp_path):
    done = CliRunner().invoke(main, ["run", str(DIGITS / "model"), str(SEVEN), "--draw", str(tmp_path / "7.jpg")])
    assert (done.exit_code, done.stdout.split()[1], done.stderr) == (0, "seven", "")
    assert cv2.imread(str(tmp_path / "7.jpg")).shape[0] > 64  # with its caption


def test_class_names_reach_the_answer_and_the_export_if_their_number_fits(tmp_path):
    names = tmp_path / "names.txt"
    names.write_text("".join(f"{digit} digit {digit}\n" for digit in range(10)))
    done = CliRunner().invoke(main, ["run", str(DIGITS / "model"), str(SEVEN), "--class-names", str(names)])
    assert done.stdout.splitlines()[0].endswith("  digit 7")
    p2o_opt.export(DIGITS / "model", tmp_path / "named.onnx", profile="none", class_names=names)
    assert p2o_opt.run(tmp_path / "named.onnx", SEVEN).results[0].answer["classes"][0]["label"] == "digit 7"
    names.write_text("Names\n" + "".join(f"digit {digit}\n" for digit in range(10)))
    with pytest.raises(InputError, match="11 names, but the model has 10 classes"):
        p2o_opt.run(DIGITS / "model", SEVEN, class_names=names)


def test_the_pipeline_reads_a_page_and_turns_a_line_over(work, tmp_path):
    pack(work / "ocr", tmp_path / "ocr.tgz")
    ours = json.loads(
        CliRunner().invoke(main, ["run", str(tmp_path / "ocr.tgz"), str(work / "photos"), "--json"]).stdout
    )
    answer = ours["results"][0]["answer"]
    assert (ours["task"], texts(answer)) == ("ocr", ["rgb", "rggb"])
    done = runner(work / "ocr", work / "photos", "--json", "--draw", tmp_path / "drawn")
    (result,) = json.loads(done.stdout)["results"]
    assert [box["points"] for box in result["answer"]["boxes"]] == [b["points"] for b in answer["boxes"]]
    assert texts(result["answer"]) == ["rgb", "rggb"] and (tmp_path / "drawn/a.answer.png").is_file()
    assert p2o_opt.verify(work / "ocr").files  # running it left nothing behind


def test_the_runner_checks_each_model_of_a_pipeline(work):
    lines = runner(work / "ocr").stdout.splitlines()[1:]
    assert [line.split(":")[0] for line in lines] == [f"ok    cpu/{name}" for name in ("det", "cls", "rec")]


def test_later_models_get_the_lines_that_the_detector_cut(work):
    line = np.load(work / "ocr/cpu/rec/golden.npz")["in:x"][0]
    inked = line[:, 24, (line[:, 24].min(axis=0) < -0.9)].argmax(axis=0)
    assert line.shape == (3, 48, 168) and list(dict.fromkeys(inked)) == [2, 1, 0]
    assert line.shape[2] % 8 == 0 and np.all(line[:, 24, -8] != 0)  # it is padded to a whole frame and no further


def test_no_line_of_a_calibration_photo_is_reported_on(work, tmp_path):
    models = {
        role: ocr.in_role(
            load(work / role, ModelOptions()), role, ModelOptions(resize="none", dictionary=work / "keys.txt")
        )
        for role in ("det", "rec")
    }
    calib = write_page(tmp_path / "photos/a.png", ["rg", "rb"])
    write_page(tmp_path / "photos/b.png", ["rgb"])
    lines = ocr.with_pipeline_samples(models, calib, calib.parent, Monitor())["rec"].dataset
    assert (len(lines.calib), [str(line) for line in lines.test]) == (2, [f"{calib.with_name('b.png')}, box 1"])


def test_one_model_of_a_pipeline(work):
    answer = p2o_opt.run(work / "ocr", work / "photos/a.png", name="det").results[0].answer
    corners = np.array(answer["boxes"][0]["points"])
    assert len(answer["boxes"]) == 2 and corners.mean(axis=0) == pytest.approx([100, 42], abs=2)


def test_rapidocr_gets_the_recorded_preprocessing(work):
    settings = json.loads((work / "ocr/cpu/rapidocr.json").read_bytes())
    wanted = {
        "Det.model_path": "cpu/det/model.onnx",
        "Det.limit_side_len": 960,
        "Det.limit_type": "max",
        "Det.mean": [0.485, 0.456, 0.406],
        "Det.use_dilation": False,
        "Global.use_cls": True,
        "Rec.rec_img_shape": [3, 48, 320],
    }
    assert wanted.items() <= settings.items()


def test_each_model_of_a_pipeline_keeps_the_options_of_its_own_export(work, tmp_path):
    det, rec = tmp_path / "det.onnx", tmp_path / "rec.onnx"
    shapes = {"x": (1, 3, 320, 256)}
    p2o_opt.export(work / "det", det, profile="none", preset="ppocr-det", input_shapes=shapes, image_input=True)
    p2o_opt.export(work / "rec", rec, profile="none", preset="ppocr-rec", dictionary=work / "keys.txt")
    made = p2o_opt.package([det, rec], tmp_path / "b", profiles="none", report=False)
    assert str(made.manifest.models[0].inputs[0]) == "x: uint8[1,320,256,3]" and "RapidOCR cannot" in made.warnings[-1]
    assert runner(tmp_path / "b", work / "photos").stdout.split()[1::2] == ["rgb", "bggr"]


def test_vertical_text_is_laid_on_its_side():
    photo = np.arange(60, dtype="uint8").reshape(10, 2, 3)
    np.testing.assert_array_equal(crop_box(photo, [[0, 0], [2, 0], [2, 10], [0, 10]]), np.rot90(photo))


def test_models_that_are_no_pipeline_are_chosen_by_name(tmp_path):
    shutil.copytree(DIGITS / "model", tmp_path / "other/model")
    made = p2o_opt.package([DIGITS / "model", tmp_path / "other/model"], tmp_path / "b", profiles="none", report=False)
    assert [model.file for model in made.manifest.models] == ["none/model/model.onnx", "none/model-2/model.onnx"]
    with pytest.raises(InputError, match=r"model, model-2\. Choose one"):
        p2o_opt.run(tmp_path / "b", SEVEN)
    assert "seven" in runner(tmp_path / "b", SEVEN, "--model", "model-2").stdout.splitlines()[0]


def test_what_a_pipeline_cannot_use_is_explained(work, tmp_path):
    det, rec = work / "det/model.onnx", work / "rec/model.onnx"
    keys, blank = work / "keys.txt", write_page(tmp_path / "blank/a.png", [])
    for models, options, message in [
        ([det, rec], {}, "Give --dictionary"),
        ([det, rec, det], {"dictionary": keys}, "the same place"),
        ([det, rec], {"dictionary": keys, "rename": {"x": "a"}}, "Export each model"),
        ([det, rec], {"dictionary": keys, "calib": blank, "resize": "none"}, "finds no text"),
    ]:
        with pytest.raises(InputError, match=message):
            p2o_opt.package(models, tmp_path / "b", report=False, **options)


def test_what_run_cannot_use_is_explained(work, tmp_path):
    photo = shutil.copy(SEVEN, tmp_path)
    for model, photos, options, message in [
        (DIGITS / "model", tmp_path / "none.png", {}, "no photo at"),
        (DIGITS / "model", DIGITS / "README.md", {}, "not a readable image"),
        (DIGITS / "model", photo, {"draw": photo}, "would overwrite"),
        (DIGITS / "model", [photo, SEVEN], {"draw": tmp_path / "a.png"}, "Give --draw a folder"),
        (work / "cls/model.onnx", photo, {}, "Give --preset"),
        (work / "ocr", photo, {"profile": "arm"}, "It has: cpu"),
    ]:
        with pytest.raises(InputError, match=message):
            p2o_opt.run(model, photos, **options)


@pytest.fixture(scope="module")
def half(tmp_path_factory):
    path = tmp_path_factory.mktemp("half") / "bundle"
    p2o_opt.package(DIGITS / "model", path, profiles=["arm:fp16", "none"], data=SEVEN, report=False)
    return path


@pytest.mark.skipif(has_fp16_cores(), reason="this CPU has fp16 arithmetic")
def test_without_fp16_cores_the_other_model_answers(half):
    done = runner(half, SEVEN)
    assert done.stdout.split()[1] == "seven" and "in place of arm: this CPU has no fp16" in done.stderr
    done = runner(half)
    assert done.returncode == 0 and [line[:4] for line in done.stdout.splitlines()[1:]] == ["skip", "ok  "]
    assert runner(half, "--profile", "arm").returncode == 1
    assert p2o_opt.run(half, SEVEN).results[0].answer["classes"][0]["label"] == "seven"  # simulated


@needs_arm
def test_fp16_cores_give_the_simulated_golden_outputs(half):
    done = subprocess.run([ARM_PYTHON, half / "run.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("ok    ")) == (0, 2), done.stdout + done.stderr


@pytest.fixture
def labelled(tmp_path):
    """Two photos. Of their four words, the pipeline cannot read one that is not there and one that lies elsewhere."""
    write_page(tmp_path / "photos/a.png", ["rgb", "rbbg"])
    write_page(tmp_path / "photos/b.png", ["rgg"])

    def word(text, line):
        return {
            "transcription": text,
            "points": [[x, y + 70 * line] for x, y in [(50, 30), (99, 30), (99, 54), (50, 54)]],
        }

    words = {"a": [word("RGB!", 0), word("bbg rg", 1), word("###", 1)], "b": [word("rgr", 0), word("rgg", 1)]}
    (tmp_path / "labels.txt").write_text("".join(f"{name}.png\t{json.dumps(own)}\n" for name, own in words.items()))
    return {"data": tmp_path / "photos", "labels": tmp_path / "labels.txt"}


def test_a_bundles_pipeline_is_scored_by_the_words_that_it_reads(work, labelled):
    result = p2o_opt.evaluate(work / "ocr", **labelled)
    (model,) = result.models
    assert (result.task, model.model, model.scores["words read"].value) == ("ocr", str(work / "ocr/cpu"), 50)
    assert [(each.answer, each.expected) for each in model.worst] == [("rgg", "rgr rgg")]
    assert p2o_opt.evaluate(work / "ocr", name="det", **labelled).task == "text_detection"
    with pytest.raises(InputError, match="only with another"):
        p2o_opt.evaluate([work / "ocr", work / "det"], **labelled)


def test_package_scores_a_pipeline_on_the_labelled_photos_that_it_is_not_calibrated_on(work, labelled, tmp_path):
    options = {"dictionary": work / "keys.txt", "resize": "none", "profiles": "none:fp32", "report": False, **labelled}
    models = [work / "det", work / "rec"]
    (result,) = p2o_opt.package(models, tmp_path / "b", calib=labelled["data"] / "b.png", **options).evaluations
    assert (result.samples, [each.scores["words read"].value for each in result.models]) == (1, [100, 100])
    with pytest.raises(InputError, match="not in --calib"):
        p2o_opt.package(models, tmp_path / "b", calib=labelled["data"], **options)


def test_a_recognizer_borrows_only_a_dictionary_that_fits(work, tmp_path):
    p2o_opt.export(
        work / "rec", tmp_path / "rgb.onnx", profile="none", preset="ppocr-rec", dictionary=work / "keys.txt"
    )
    weight = np.zeros((3, 3, 48, 4), "f")
    text_model(
        tmp_path / "other.onnx",
        """(float[n,3,48,w] x) => (float[n,t,3] y) {
        a = Conv<strides=[48,4]>(x, k)  s = Squeeze(a, two)  t = Transpose<perm=[0,2,1]>(s)  y = Softmax(t) }""",
        k=weight,
        two=np.int64([2]),
    )
    (tmp_path / "two.txt").write_text("x\ny\n")
    line = tmp_path / "line.png"
    cv2.imwrite(str(line), cv2.imread(str(work / "photos/a.png"))[18:66, 40:160])
    same = p2o_opt.evaluate([work / "rec", tmp_path / "rgb.onnx"], data=line)
    assert same.models[1].scores["exact match"].value == 100 and "so it does as" in same.warnings[0]
    rivals = [tmp_path / "rgb.onnx", tmp_path / "other.onnx"]
    with pytest.raises(InputError, match=r"other\.onnx has no dictionary"):
        p2o_opt.evaluate(rivals, data=line)
    (worst,) = p2o_opt.evaluate(rivals, data=line, dictionary=tmp_path / "two.txt").models[1].worst
    assert (worst.answer, worst.expected) == ("", "rgb")
