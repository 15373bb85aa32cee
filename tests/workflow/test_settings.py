"""Settings are read as the toolkits read them, and checked against the model."""

import shutil
import unicodedata
from pathlib import Path

import cv2
import numpy as np
import pytest

import p2o_opt
from p2o_opt.data.drawn_text import drawn_line
from p2o_opt.data.names import read_class_names, read_dictionary
from p2o_opt.errors import InputError
from p2o_opt.inference.decoders import mask_of
from tests.boards import text_model
from tests.deploy.colours import write_models
from tests.support import DIGITS

PHOTO = np.full((100, 200, 3), 128, "uint8")
SIZED = "PreProcess: {transform_ops: [ResizeImage: {size: 8}]}\n"
DETECTOR = "arch: DETR\nPreprocess: [{type: Resize, target_size: [100, 200], keep_ratio: false}]\n"


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fixed(yaml, *outputs, name="m.onnx"):
    """A model that gives these outputs for any photo."""
    ports = ", ".join(f"float[{','.join(map(str, np.shape(each)))}] y{i}" for i, each in enumerate(outputs))
    sums = "  ".join(f"y{i} = Add(k{i}, nothing)" for i in range(len(outputs)))
    body = f"(float[1,3,h,w] x) => ({ports}) {{ m = ReduceMax<keepdims=0>(x)  nothing = Sub(m, m)  {sums} }}"
    text_model(Path(name), body, **{f"k{i}": np.float32(each) for i, each in enumerate(outputs)})
    Path("inference.yml").write_text(yaml)
    return name


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff"0","café"\r\n"1","hot dog"\r\n"2","a, b"\r\n',
        "My classes\nid;name;\n2;a, b;\n0;café;\n1;hot dog;\n;;\n",
        '"a, b",2\rhot dog,1\rcafé,0\r',
        "café\t0\nhot\u00a0dog\t1\na, b\t2",
        'id,name\n0.0,café\n1.0,hot dog\n2.0,"a, b"\n',
        '"café",\n"hot dog",\n"a, b"',
        "0. café\n1. hot dog\n2. a, b",
        'café;\nhot dog;\n"a, b";\n',
        unicodedata.normalize("NFD", "0 café\n1 hot dog\n2 a, b\n"),
    ],
)
def test_class_names_as_they_are_saved(text):
    Path("names").write_bytes(text.encode())
    assert read_class_names(Path("names")) == ("café", "hot dog", "a, b")


@pytest.mark.parametrize("text", ["1,cat\n2,dog\n", "cat;Katze\ndog;Hund\n", "0,cat,ok\n1,dog,ok\n", "0,\n1,\n"])
def test_class_names_whose_order_is_in_doubt(text):
    Path("names").write_text(text)
    with pytest.raises(InputError, match=r"not 0 to 1|several columns|more than names|without a name"):
        read_class_names(Path("names"))


def test_a_dictionary_that_a_spreadsheet_saved():
    Path("keys").write_bytes(b'a\r\n""""\r\n","\r\n" "\r\n;\r\n')
    assert read_dictionary(Path("keys")) == ("a", '"', ",", " ", ";")


def recognizer(space):
    """Whatever it sees, it reads the digits of the test line."""
    path = [index for digit in "4821903756" for index in (int(digit) + 1, 0)]
    yaml = (
        "PreProcess: {transform_ops: [RecResizeImg: {image_shape: [3, 48, 320]}]}\nPostProcess: {name: CTCLabelDecode}"
    )
    return fixed(yaml, np.eye(11 + space)[path][None])


@pytest.mark.parametrize(("space", "before"), [(True, ""), (False, ""), (True, "\n"), (False, "\n\n")])
def test_blank_lines_do_not_shift_a_dictionary(space, before):
    Path("keys").write_text(before + "\n".join("0123456789"))
    assert p2o_opt.load(recognizer(space), dictionary="keys")(drawn_line("x")).text == "4821903756"


@pytest.mark.parametrize(("entries", "line"), [(["Title", *"0123456789"], 1), ("012x3456789", 4)])
def test_a_stray_line_in_a_dictionary_is_named(entries, line):
    Path("keys").write_text("\n".join(entries))
    with pytest.raises(InputError, match=f"one line too many.* line {line} "):
        p2o_opt.load(recognizer(space=True), dictionary="keys")


def test_a_label_list_that_does_not_fit_is_never_used():
    model = fixed(SIZED + "PostProcess: {Topk: {label_list: [name, cat, dog]}}", [[0.9, 0.1]])
    with pytest.raises(InputError, match="3 names, but the model has 2 classes"):
        p2o_opt.load(model)
    assert "left out" in str(p2o_opt.export(model, "out.onnx").warnings)
    assert p2o_opt.load("out.onnx")(PHOTO).classes[0]["label"] == "0"


def test_an_unknown_setting_or_decoder_refuses_photos_after_an_export_too():
    for yaml, name in [(SIZED.replace("8}", "8, Mode: 1}"), "Mode"), (SIZED + "PostProcess: {name: Nrtr}", "Nrtr")]:
        p2o_opt.export(fixed(yaml, [[0.9, 0.1]]), "out.onnx")
        with pytest.raises(InputError, match=name):
            p2o_opt.load("out.onnx")(PHOTO)
    p2o_opt.export("out.onnx", "named.onnx", task="classification")
    assert p2o_opt.load("named.onnx")(PHOTO).classes[0]["id"] == 0


def test_a_guessed_preset_must_read_a_drawn_page():
    detector = write_models(Path())[0]
    shutil.copy(DIGITS / "model/inference.yml", detector.parent)  # another model's
    model = p2o_opt.load(detector)
    assert (model.task, model.warnings, len(model(drawn_line("Words")).boxes)) == ("text_detection", [], 1)
    body = "(float[1,3,h,w] x) => (float[1,1,h,w] y) { u = ConvTranspose(x, k, b)  y = Sigmoid(u) }"
    text_model(Path("bytes.onnx"), body, k=np.full((3, 1, 1, 1), -0.1, "f"), b=np.float32([40]))
    with pytest.raises(InputError, match="does not read a test picture"):
        p2o_opt.load("bytes.onnx")


@pytest.mark.parametrize(("threshold", "names"), [("0.5", "ca"), ("[0.7, 0.1, 0.5]", "cb"), ("{default: 0.95}", "")])
def test_a_model_with_many_labels_gives_all_over_their_threshold(threshold, names):
    post = f"PostProcess: {{MultiLabelThreshOutput: {{threshold: {threshold}, label_list: [a, b, c]}}}}"
    p2o_opt.export(fixed(SIZED + post, [[0.6, 0.2, 0.9]]), "out.onnx")
    assert "".join(each["label"] for each in p2o_opt.load("out.onnx")(PHOTO).classes) == names
    cv2.imwrite("a.png", PHOTO)
    Path("labels.txt").write_text("a.png\t1,0,1\n")
    score = p2o_opt.evaluate("out.onnx", data="a.png", labels="labels.txt").models[0].scores["accuracy"]
    assert score.value == (100 if names == "ca" else 0)


def test_an_anomaly_map_is_cut_at_a_hundredth_and_loses_its_specks():
    scores = np.full((1, 1, 100, 200), 0.005)
    scores[..., 20:60, 30:90], scores[..., 40, 50], scores[..., 80:84, 150:154] = 0.02, 3, 0.5
    yaml = "Global: {model_name: STFPM}\nDeploy: {transforms: [{type: Resize, target_size: [256, 256]}]}"
    model = p2o_opt.load(fixed(yaml, scores))
    mask = model(PHOTO).mask
    assert mask[24:56, 34:86].all() and not mask[60:].any() and model.predictor.steps[1].size == (256, 256)


ROWS = [[0, 0.9, 10, 10, 110, 90], [0, 0.8, 12, 10, 110, 90], [1, 0.7, 20, 20, 40, 40], [1, 0.3, 150, 50, 190, 70]]


@pytest.mark.parametrize(
    ("setting", "scores"),
    [
        ("", [9, 8, 7]),
        ("draw_threshold: {0: 0.85, 1: 0.2}", [9, 7, 3]),
        ("layout_nms: true", [9, 7]),
        ("layout_nms: true\nlayout_merge_bboxes_mode: large", [9]),
        ("layout_nms: true\nlayout_merge_bboxes_mode: small", [7]),
        ("layout_nms: true\nlayout_merge_bboxes_mode: {1: large}", [9, 7]),
        ("layout_nms: true\nlayout_merge_bboxes_mode: {1: small}", [7]),
    ],
)
def test_a_layouts_regions_are_thinned_as_its_yaml_says(setting, scores):
    objects = p2o_opt.load(fixed(DETECTOR + setting, ROWS))(PHOTO).objects
    assert [round(10 * each["score"]) for each in objects] == scores


def test_regions_are_enlarged_within_the_photo_and_keep_their_order_and_masks():
    rows, masks = np.column_stack([ROWS, [2, 1, 0, 3]]), np.zeros((4, 10, 20))
    masks[2, 2:4, 2:4] = 1
    objects = p2o_opt.load(fixed(DETECTOR + "layout_unclip_ratio: [2, 1]", rows, masks))(PHOTO).objects
    assert [each["box"] for each in objects] == [[10, 20, 50, 40], [0, 10, 159, 90], [0, 10, 160, 90]]
    assert mask_of(objects[0]["mask"])[20:40, 20:40].all() and mask_of(objects[0]["mask"]).sum() == 400


def test_classes_are_compared_by_name_and_a_loss_fails_the_build():
    Path("val").mkdir()
    cv2.imwrite("val/0.png", PHOTO)
    Path("labels.txt").write_text(unicodedata.normalize("NFD", "val/0.png thé\n"), encoding="utf-8")
    for name, labels, scores in [
        ("a", "eau, th\\xe9", [0, 1]),
        ("b", "th\\xe9, eau", [1, 0]),
        ("c", "eau, th\\xe9", [1, 0]),
    ]:
        names = ", ".join(f'"{each}"' for each in labels.split(", "))
        p2o_opt.export(fixed(SIZED + f"PostProcess: {{Topk: {{label_list: [{names}]}}}}", [scores]), f"{name}.onnx")
    result = p2o_opt.evaluate(["a.onnx", "b.onnx", "c.onnx"], data="val", labels="labels.txt", max_loss=2)
    assert ([each.scores["accuracy"].value for each in result.models], result.over_limit) == ([100, 100, 0], ["c.onnx"])


@pytest.mark.parametrize(("folder", "exists"), [("train", False), ("other", True)])
def test_the_labels_of_another_folder_are_refused(folder, exists):
    for name, photo in [("val", PHOTO), (folder, PHOTO // 2)][: 1 + exists]:
        Path(name).mkdir()
        cv2.imwrite(f"{name}/0.png", photo)
    Path("labels.txt").write_text(f"{folder}/0.png 1\n")
    with pytest.raises(InputError, match="which is not val"):
        p2o_opt.evaluate(DIGITS / "model", data="val", labels="labels.txt")


def test_a_mask_may_be_all_background_and_ignored_unless_all_are():
    model = fixed("Deploy: {transforms: [{type: Normalize}]}", np.zeros((1, 2, 4, 4)))
    for folder in ("val", "masks"):
        Path(folder).mkdir()
    for name, value in {"a": 255, "b": 1}.items():
        cv2.imwrite(f"val/{name}.png", PHOTO[:2, :2])
        cv2.imwrite(f"masks/{name}.png", np.uint8([[0, 0], [0, value]]))
    scores = p2o_opt.evaluate(model, data="val", labels="masks").models[0].scores
    assert scores["pixel accuracy"].value == pytest.approx(600 / 7)
    with pytest.raises(InputError, match="only 0 and 255"):
        p2o_opt.evaluate(model, data="val/a.png", labels="masks")


def test_a_detectors_names_are_counted_by_the_scores_before_its_nms():
    body = """(float[1,4,4] boxes, float[1,3,4] scores, int64[k] passing) => (float[m,6] rows) {
        some = Gather<axis=1>(scores, passing)  kept = NonMaxSuppression(boxes, some)
        twice = Concat<axis=1>(kept, kept)  rows = Cast<to=1>(twice) }"""
    text_model(Path("m.onnx"), body)
    Path("names").write_text("Classes\na\nb\nc\n")
    with pytest.raises(InputError, match="4 names, but the model has 3 classes"):
        p2o_opt.export("m.onnx", "out.onnx", task="detection", class_names="names")
