"""Models as they are downloaded, and outputs wherever a shell can point."""

import os
import shutil
import sys
import zipfile

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import p2o_opt
from p2o_opt.cli import main
from p2o_opt.cli.compat import translated
from p2o_opt.exporter.locate import locate, model_name
from p2o_opt.files import protecting, staged
from tests.boards import dense
from tests.graphs import build, saved
from tests.support import DIGITS

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs links, pipes and names of any bytes")


def assert_holds_digits(path):
    with locate(path) as files:
        assert files.program.name == "inference.json"
        assert files.weights.read_bytes() == (DIGITS / "model/inference.pdiparams").read_bytes()


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
@pytest.mark.parametrize("name", ["m.zip", "m.tar.xz", "m.tar (1).gz", "m.TAR.1", "m"])
def test_an_archive_is_known_by_its_contents(kind, name, tmp_path):
    shutil.move(shutil.make_archive(tmp_path / "made", kind, DIGITS, "model"), tmp_path / name)
    assert_holds_digits(tmp_path / name)
    assert model_name(tmp_path / name) == "m"


def test_a_zip_from_windows_or_macos(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.zip", "w") as archive:
        for path in (DIGITS / "model").iterdir():
            archive.write(path, f"model\\{path.name}")
            archive.writestr(f"__MACOSX/model/._{path.name}", "")
    assert_holds_digits(tmp_path / "m.zip")


@linux_only
def test_a_link_is_written_through(tmp_path):
    (tmp_path / "store").mkdir()
    (link := tmp_path / "latest.onnx").symlink_to("store/v1.onnx")
    for text in ("first", "second"):
        with staged(link) as draft:
            draft.write_text(text)
        assert link.is_symlink() and (tmp_path / "store/v1.onnx").read_text() == text


@linux_only
def test_a_pipe_is_written_into(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    source = saved(build(lambda g, x: g.Relu(x)), tmp_path / "small.onnx")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        for output in (pipe, tmp_path / "plain.onnx"):
            p2o_opt.export(source, output, profile="none")
        assert pipe.is_fifo() and reader.read() == (tmp_path / "plain.onnx").read_bytes()


@linux_only
def test_names_that_are_not_utf8(tmp_path):
    name = os.fsdecode("模型".encode("gbk") + b"\xff")
    folder = shutil.copytree(DIGITS / "model", tmp_path / name)
    result = CliRunner().invoke(main, ["export", str(folder), "-o", f"{folder}/{name}.onnx", "--profile", "none"])
    assert result.exit_code == 0, result.output
    assert (folder / f"{name}.onnx").is_file()


@pytest.mark.parametrize(
    "name", ["model/inference.yml", "model/inference.pdiparams", "names.txt", "photos/0.png", "parent", "linked"]
)
def test_no_output_replaces_an_input(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DIGITS / "model", "model")
    (tmp_path / "photos").mkdir()
    os.link(shutil.copy(DIGITS / "seven.png", "photos/0.png"), "linked")
    (tmp_path / "names.txt").write_text("\n".join("abcdefghij"))
    (tmp_path / "parent").write_text('extends = "cpu"')
    (tmp_path / "own.toml").write_text('extends = "parent"')
    before = (tmp_path / name).read_bytes()
    with pytest.raises(p2o_opt.Error, match=r"overwrite an input|name it \.onnx"):
        p2o_opt.export("model", name, class_names="names.txt", data="photos", profile="own.toml")
    assert (tmp_path / name).read_bytes() == before


def test_external_weights_and_dumped_graphs_are_inputs_too(tmp_path):
    model = onnx.load(dense(tmp_path / "m.onnx"))
    source = tmp_path / "01-baseline.onnx"
    onnx.save(model, source, save_as_external_data=True, location="weights", size_threshold=0)
    for output, options in [("weights", {}), ("out.onnx", {"dump": tmp_path})]:
        with pytest.raises(p2o_opt.Error, match="overwrite an input"):
            p2o_opt.export(source, tmp_path / output, **options)
    weights = [
        onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[0]) for path in (source, tmp_path / "m.onnx")
    ]
    np.testing.assert_array_equal(*weights)


def test_no_part_is_written_if_one_would_replace_an_input(tmp_path):
    (weights := tmp_path / "m.bin").write_text("mine")
    with pytest.raises(p2o_opt.Error, match=r"m\.bin"), protecting(weights), staged(tmp_path / "m.param") as draft:
        draft.write_text("graph")
        draft.with_suffix(".bin").write_text("weights")
    assert list(tmp_path.iterdir()) == [weights] and weights.read_text() == "mine"


@linux_only
def test_what_was_private_stays_private(tmp_path):
    model = dense(tmp_path / "m.onnx")
    modes = {"out.onnx": 0o600, "b": 0o700, "b/cpu/model.onnx": 0o640, "b.zip": 0o400}
    for again in (False, True):
        p2o_opt.export(model, tmp_path / "out.onnx")
        for name in ("b", "b.zip"):
            p2o_opt.package(model, tmp_path / name, report=False)
        for name, mode in () if again else modes.items():
            (tmp_path / name).chmod(mode)
    assert {name: (tmp_path / name).stat().st_mode & 0o777 for name in modes} == modes


def test_paddle2onnx_habits(tmp_path):
    output = str(tmp_path / "new/deep/a.onnx")
    args = translated(["-m", str(tmp_path), "-s", output, "-d", "rknn", "--export_fp16_model", "1"])
    assert args == ["export", str(tmp_path), "--output", output, "--precision", "fp16"]
    assert (tmp_path / "new/deep").is_dir()


@pytest.mark.parametrize(
    ("name", "head", "advice"),
    [
        ("model.onnx.gz", b"\x1f\x8b\x08", "Decompress it"),
        ("model.7z", b"7z\xbc\xaf\x27\x1c", "Unpack it"),
        ("model.zip", b"Rar!\x1a\x07", "Unpack it"),
        ("model.tar.zst", b"\x28\xb5\x2f\xfd", "Unpack it"),
    ],
)
def test_another_kind_of_archive_is_not_called_corrupt(tmp_path, name, head, advice):
    (tmp_path / name).write_bytes(head + bytes(64))
    with pytest.raises(p2o_opt.Error, match=advice):
        p2o_opt.export(tmp_path / name, tmp_path / "out.onnx")
