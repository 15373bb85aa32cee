"""`evaluate`, and the label files that it reads."""

import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import p2o_opt
from p2o_opt.cli import main
from p2o_opt.data.labels import read_labels
from p2o_opt.data.samples import Sample
from p2o_opt.errors import InputError
from p2o_opt.inference.decoders import mask_of
from tests.graphs import build, saved
from tests.support import DIGITS


@pytest.fixture
def read(tmp_path):
    """The labels that a file's text gives to samples of these names, and the warnings."""

    def read(text, task, names=("a.jpg",), classes=(), file="labels.txt"):
        if text is not None:
            (tmp_path / file).write_bytes(text if isinstance(text, bytes) else text.encode())
        samples = [Sample(name, dict, tmp_path / "data" / name) for name in names]
        labels = read_labels(tmp_path / file, samples, task, classes, len(classes) or None)
        return {names[index]: label() for index, label in labels.by_sample.items()}, labels.warnings

    return read


@pytest.mark.parametrize(
    "text",
    [
        'my a.jpg\t"so", 5\n',
        '\ufeffdata/my a.jpg\t"so", 5\r\n\r\n',
        '.\\data\\my a.jpg "so", 5 ',
        'file,text\nmy a.jpg,"""so"", 5"\n',
        '"my a.jpg";"""so"", 5";\n;;\n',
    ],
)
def test_a_list_as_people_save_it(read, text):
    assert read(text, "text_recognition", ["my a.jpg"])[0] == {"my a.jpg": {"text": '"so", 5'}}


def test_a_list_may_have_the_label_first(read):
    assert read('text,file\n"a, b",a.jpg\n', "text_recognition")[0] == {"a.jpg": {"text": "a, b"}}


def test_folders_tell_namesakes_apart_and_gaps_are_reported(read):
    text = "x/1.jpg 0\ny/1.jpg dog\nelsewhere/2.jpg 1\ngone.jpg 1\n"
    labels, warnings = read(text, "classification", ["y/1.jpg", "x/1.jpg", "2.jpg", "3.jpg"], ["cat", "dog"])
    assert {name: label["classes"][0]["id"] for name, label in labels.items()} == {
        "y/1.jpg": 1,
        "x/1.jpg": 0,
        "2.jpg": 1,
    }
    assert [warning.split("such as ")[1] for warning in warnings] == [
        "elsewhere/2.jpg for 2.jpg.",
        "gone.jpg.",
        "3.jpg.",
    ]


@pytest.mark.parametrize(("classes", "label", "index"), [(["0", "90", "180"], "180", 2), (["1", "2", "3"], "1", 1)])
def test_classes_whose_names_are_numbers(read, classes, label, index):
    assert read(f"a.jpg {label}", "classification", classes=classes)[0]["a.jpg"]["classes"][0]["id"] == index


def test_paddleocrs_boxes(read):
    points = [[0, 0], [9, 0], [9, 5], [0, 5]]
    text = "a.jpg\t" + json.dumps([{"transcription": word, "points": points} for word in ("a, b", "###")])
    assert [box["ignored"] for box in read(text, "text_detection")[0]["a.jpg"]["boxes"]] == [False, True]


@pytest.mark.parametrize(("classes", "index"), [([], 1), (["dog", "bird", "cat"], 0), (["cat", "hound"], 1)])
def test_cocos_categories_go_by_name_or_else_by_order(read, classes, index):
    coco = {
        "images": [{"id": 7, "file_name": "a.jpg"}, {"id": 8, "file_name": "b.jpg"}],
        "categories": [{"id": 3, "name": "cat"}, {"id": 18, "name": " Dog "}],
        "annotations": [{"image_id": 7, "category_id": 18, "bbox": [1, 2, 3, 4], "iscrowd": 1}],
    }
    labels, _ = read(json.dumps(coco), "detection", ["a.jpg", "b.jpg"], classes, "coco.json")
    (entry,) = labels["a.jpg"]["objects"]
    assert (entry["id"], entry["box"], entry["crowd"], labels["b.jpg"]) == (index, (1, 2, 4, 6), True, {"objects": []})


@pytest.mark.parametrize(("text", "file"), [("data/a.jpg masks/a.png\n", "val.txt"), (None, "masks")])
def test_paddlesegs_masks_are_class_numbers_in_a_palette(read, tmp_path, text, file):
    (tmp_path / "masks").mkdir()
    mask = Image.fromarray(np.uint8([[0, 1], [2, 255]]))
    mask.putpalette([value for index in range(256) for value in (255 - index, 0, 77)])
    mask.save(tmp_path / "masks/a.png")
    labels, warnings = read(text, "segmentation", file=file)
    assert (mask_of(labels["a.jpg"]).tolist(), warnings) == ([[0, 1], [2, 255]], [])


@pytest.mark.parametrize(
    ("text", "task", "file", "message"),
    [
        ("a.jpg 2", "classification", "l.txt", "Line 1 .* classes are 0 to 1"),
        ("\na.jpg cow", "classification", "l.txt", "Line 2 .* 'cow' is neither"),
        ("a.jpg 0\na.jpg 1", "classification", "l.txt", "second, different label"),
        ("b.jpg 0", "classification", "l.txt", "labels none of the samples"),
        ("a.jpg\nb.jpg\t\n", "text_recognition", "l.txt", "has only names"),
        ("a.jpg,1,5", "text_recognition", "l.csv", "more than a name and a label"),
        ("a.jpg\té".encode("latin-1"), "text_recognition", "l.txt", "not UTF-8"),
        ('a.jpg\t[{"points": [[0, 0]]}]', "text_recognition", "l.txt", "a detector's labels"),
        ('a.jpg\t[{"points": [[0, 0]]}]', "text_detection", "l.txt", "Line 1 .* length >= 3"),
        ('a.jpg\t[{"points": [[0, 0], [1, 0], [1, 1]]}]', "ocr", "l.txt", "no transcription"),
        ("a.jpg none.png", "segmentation", "l.txt", "no mask 'none.png'"),
        ('{"images": []}', "detection", "l.json", "missing required field `annotations`"),
        ("[" * 100_000, "detection", "l.json", "neither COCO JSON"),
        ("a.jpg 0", "embedding", "l.txt", "takes no labels"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_label_is_named(read, text, task, file, message):
    with pytest.raises(InputError, match=message):
        read(text, task, classes=["cat", "dog"], file=file)


def test_accuracy_is_that_of_paddles_answers():
    test = np.load(DIGITS / "test.npz")
    wrong = np.flatnonzero(test["paddle_output"].argmax(axis=1) != test["label"])
    result = p2o_opt.evaluate(DIGITS / "model", data=DIGITS / "test.npz", labels=DIGITS / "test.npz")
    assert (result.task, result.against, result.samples) == ("classification", "labels", 397)
    assert result.models[0].scores["accuracy"].value == pytest.approx(100 - 100 * len(wrong) / 397)
    assert [each.name.split()[-1] for each in result.models[0].worst] == [str(row) for row in wrong]


@pytest.fixture
def colours(tmp_path, monkeypatch):
    """Photos of one colour each, a model that names the strongest channel, and one that is blind to blue."""
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    for name, colour in {"red": (200, 0, 9), "green": (0, 200, 9), "blue": (9, 0, 200), "lime": (99, 255, 0)}.items():
        Image.new("RGB", (8, 6), colour).save(f"photos/{name}.png")
    Path("labels.txt").write_text("red.png 0\ngreen.png 1\nblue.png 2\nlime.png 0\n")
    for name, gains in {"good": [9, 9, 9], "blind": [9, 9, 0]}.items():
        weights = np.diag(gains).astype(np.float32)
        model = build(
            lambda g, x, w=weights: g.Softmax(g.MatMul(g.Flatten(g.GlobalAveragePool(x)), w)), ("N", 3, "H", "W")
        )
        saved(model, Path(f"{name}.onnx"))
    return ["evaluate", "good.onnx", "blind.onnx", "--data", "photos", "--channels", "RGB"]


def test_two_models_on_labelled_photos(colours):
    printed = CliRunner().invoke(main, [*colours, "--labels", "labels.txt"]).stdout
    assert all(part in printed for part in ("75.00 ±", "50.00 ±", "-25.00 ±", "lime.png  '1', not '0'"))
    assert printed.split("Worst for blind.onnx")[1].count(".png") == 1 and "blue.png  '0', not '2'" in printed


def test_without_labels_the_first_model_is_the_truth(colours):
    result = json.loads(CliRunner().invoke(main, [*colours, "--json"]).stdout)
    assert result["against"] == "agreement"
    assert [model["scores"]["accuracy"]["value"] for model in result["models"]] == [100, 75]
    with pytest.raises(InputError, match="nothing to score against"):
        p2o_opt.evaluate("good.onnx", data="photos")
