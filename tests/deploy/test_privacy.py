"""No photo, file name or path of the user's leaves in a model or a bundle."""

import cv2
import numpy as np
import onnx
import pytest

import p2o_opt
from p2o_opt.data.privacy import names_a_file
from p2o_opt.deploy.archive import files_under
from p2o_opt.deploy.bundle import seal
from tests.boards import dense, text_model
from tests.deploy import colours
from tests.support import DIGITS


def files_with(folder, text):
    return [name for name, path in files_under(folder).items() if text in path.read_bytes()]


def test_a_calibrated_bundle_holds_no_photo_and_no_name(tmp_path):
    (photos := tmp_path / "jane_doe").mkdir()
    pictures = np.random.default_rng(0).integers(256, size=(9, 8, 8), dtype="uint8")
    pictures[0] = 0  # which a warning names
    for index, picture in enumerate(pictures):
        cv2.imwrite(str(photos / f"passport{index}.png"), picture)
    (names := photos / "secret_names.txt").write_text("\n".join("abcdefghij"))
    (model := tmp_path / "secret_model").symlink_to(DIGITS / "model")
    made = p2o_opt.package(model, tmp_path / "b", calib=photos, class_names=names.rename(tmp_path / names.name))
    assert any("passport0" in warning for warning in made.warnings)
    for text in (b"jane_doe", b"passport", b"secret_", str(tmp_path).encode()):
        assert files_with(tmp_path / "b", text) == []
    golden = np.load(tmp_path / "b/cpu/golden.npz")["in:image"].ravel()
    assert max(abs(np.corrcoef(golden, picture.ravel())[0, 1]) for picture in pictures[1:]) < 0.5
    assert made.manifest.models[0].golden.data == "generated"


def test_no_advice_names_the_folder_that_the_bundle_was_made_in(tmp_path):
    (profile := tmp_path / "own.toml").write_text('version = 2\nextends = "cpu"\nnext_step = "Load {file} first."')
    made = p2o_opt.package(dense(tmp_path / "m.onnx"), tmp_path / "b", profiles=profile)
    assert made.reports[0].next_step == "Load own/model.onnx first."
    assert files_with(tmp_path / "b", tmp_path.name.encode()) == []


def test_no_tensor_of_the_users_is_the_golden_input(tmp_path):
    np.save(tmp_path / "x.npy", np.full((4, 1, 3, 16), 7.25, "float32"))
    p2o_opt.package(dense(tmp_path / "m.onnx"), tmp_path / "b", data=tmp_path / "x.npy", report=False)
    golden = np.load(tmp_path / "b/cpu/golden.npz")["in:x"]
    assert golden.shape == (1, 3, 16) and 7.25 not in golden


def test_a_named_photo_is_the_golden_input_of_a_whole_pipeline(tmp_path):
    models, page = colours.write_models(tmp_path), colours.write_page(tmp_path / "page.png", ["rgb"])
    made = p2o_opt.package(models, tmp_path / "b", dictionary=tmp_path / "keys.txt", golden=page, report=False)
    assert {model.golden.data for model in made.manifest.models} == {"given"}
    read = np.load(tmp_path / "b/cpu/rec/golden.npz")["out:0"][0].argmax(axis=1)
    assert list(dict.fromkeys(read[read > 0])) == [1, 2, 3]


def test_a_model_keeps_only_the_notes_that_name_no_file(tmp_path):
    text = """(float[2] x, bool c) => (float[2] y) {
        y = If<then_branch = a () => (float[2] p) { p = Add(x, w) },
               else_branch = b () => (float[2] q) { q = Neg(x) }>(c)
    }"""
    model = onnx.load(path := text_model(tmp_path / "m.onnx", text, w=np.float32([1, 2])))
    graph, trace = model.graph, "/home/jane_doe/net.py(12): forward"
    branches = [attribute.g for attribute in graph.node[0].attribute]
    nodes = [*graph.node, *(node for branch in branches for node in branch.node)]
    for each in [model, graph, *branches, *nodes, *graph.input, *graph.output, *graph.initializer]:
        each.doc_string = trace
        each.metadata_props.add(key="stack_trace", value=trace)
    graph.name = graph.node[0].attribute[0].doc_string = trace
    model.metadata_props.add(key="stride", value="32")
    onnx.save(model, path)
    p2o_opt.export(path, tmp_path / "out.onnx", profile="none")
    assert b"jane_doe" not in (tmp_path / "out.onnx").read_bytes()
    assert {each.key: each.value for each in onnx.load(tmp_path / "out.onnx").metadata_props}["stride"] == "32"


@pytest.mark.parametrize(
    "text", ["trained on /data/jane/set", r"C:\Users\jane", r"\\server\share", "~/runs/3", "from coco.yaml", "best.PT"]
)
def test_text_that_names_a_file(text):
    assert names_a_file(text)


@pytest.mark.parametrize(
    "text", ["https://example.org/a/license.txt", "{0: 'either/or/both'}", "8.3.1", "<s></s>", "1/2"]
)
def test_text_that_names_none(text):
    assert not names_a_file(text)


def test_a_file_that_is_not_on_the_list_does_not_ship(tmp_path):
    (tmp_path / "photo.jpg").touch()
    with pytest.raises(p2o_opt.Error, match=r"photo\.jpg is not on the list"):
        seal(tmp_path)
