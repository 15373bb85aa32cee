"""Models as they are downloaded, and outputs wherever a shell can point."""

import os
import shutil
import sys
import zipfile

import pytest
from click.testing import CliRunner

import p2o_opt
from p2o_opt.cli import main
from p2o_opt.cli.compat import translated
from p2o_opt.exporter.locate import locate, model_name
from p2o_opt.files import staged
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
