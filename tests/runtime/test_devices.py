import os
import shlex
import shutil
import subprocess
import sys
from pathlib import PurePosixPath

import onnx
import pytest

import p2o_opt
from p2o_opt.runtime.devices import Adb, Board, Ssh, find_device
from tests.boards import ARM_PYTHON, dense, needs_arm, put_on_path, ssh_board

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the boards are shell scripts")

# Like adb, it hands the words after `shell` to a shell as one line.
MOCK_ADB = """
[ "$1 $2" = "-s R58M" ] || { echo "adb: device '$2' not found" >&2; exit 1; }
verb=$3; shift 3
case $verb in push) cp "$1" "$2";; shell) exec sh -c "$*";; *) exit 1;; esac
"""


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The board's folder for temporary files."""
    (folder := tmp_path / "board's tmp").mkdir()
    for kind in (Ssh, Adb):
        monkeypatch.setattr(kind, "scratch", PurePosixPath(folder))
    return folder


@pytest.fixture(params=["ssh", "adb"])
def url(request, tmp_path, monkeypatch, scratch):
    monkeypatch.chdir(tmp_path)
    if request.param == "ssh":
        with ssh_board(tmp_path, monkeypatch) as address:
            yield address
    else:
        put_on_path(tmp_path / "bin", "adb", MOCK_ADB, monkeypatch)
        put_on_path(tmp_path / "bin", "python3", f'exec {shlex.quote(sys.executable)} "$@"', monkeypatch)
        yield "adb://R58M"


def test_a_board_measures_a_model_of_any_name_and_keeps_nothing(url, scratch, tmp_path):
    model = dense(tmp_path / "a b';touch stray;$(touch stray) 模型.onnx")
    onnx.save(onnx.load(model), model, save_as_external_data=True, location="w `touch stray`.data", size_threshold=0)
    measured = p2o_opt.bench(model, device=url, input_shapes={"x": (2, 3, 16)}, runs=5, operators=True)
    [result] = measured.results
    assert (measured.device, result.runs, result.shapes) == (url, 5, {"x": [2, 3, 16]}) and result.operators
    assert not list(scratch.iterdir()) and not list(tmp_path.rglob("stray"))


def test_a_board_without_python_is_explained_before_anything_is_copied(url, scratch, tmp_path, monkeypatch):
    monkeypatch.setattr(Board, "holding", lambda *_: pytest.fail("it began to copy"))
    with pytest.raises(p2o_opt.Error, match=r"status 127.*--python.*--binary"):
        p2o_opt.bench(dense(tmp_path / "m.onnx"), device=url, python="no python; touch stray")
    assert not list(scratch.iterdir()) and not list(tmp_path.rglob("stray"))


@pytest.mark.parametrize("url", ["ssh"], indirect=True)
def test_a_slow_board_times_out_and_is_cleaned(url, scratch, tmp_path):
    with pytest.raises(p2o_opt.Error, match=r"No answer from ssh.* within 3 s.*--timeout"):
        p2o_opt.bench(dense(tmp_path / "m.onnx"), device=url, warmup=10**9, timeout=3)
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("url", ["ssh"], indirect=True)
def test_a_killed_python_is_not_blamed_on_the_login(url, tmp_path, monkeypatch):
    put_on_path(tmp_path / "bin", "python3", "kill -9 $$", monkeypatch)
    with pytest.raises(p2o_opt.Error, match=r"status 137.*free memory"):
        p2o_opt.bench(dense(tmp_path / "m.onnx"), device=url)


@pytest.mark.parametrize("url", ["ssh"], indirect=True)
def test_a_refused_login_is_explained(url, tmp_path):
    (tmp_path / "user.pub").write_text("")
    with pytest.raises(p2o_opt.Error, match=r"Permission denied.*logs in without a prompt"):
        p2o_opt.bench(dense(tmp_path / "m.onnx"), device=url)


@pytest.mark.parametrize("url", ["adb"], indirect=True)
def test_an_unknown_serial_is_explained(url, tmp_path):
    with pytest.raises(p2o_opt.Error, match=r"not found.*adb devices"):
        p2o_opt.bench(dense(tmp_path / "m.onnx"), device="adb://other")


@needs_arm
@pytest.mark.parametrize("url", ["ssh"], indirect=True)
def test_the_remote_side_runs_on_aarch64(url, tmp_path):
    measured = p2o_opt.bench(dense(tmp_path / "m.onnx"), device=url, python=ARM_PYTHON, runs=3)
    assert (measured.system.machine, measured.results[0].runs) == ("aarch64", 3)


@pytest.mark.parametrize(
    "text",
    [
        "board",
        "ftp://board",
        "ssh://",
        "ssh://-oX=y",
        "ssh://a;b",
        "ssh://u:pw@b",
        "ssh://b:x",
        "ssh://b/c",
        "adb://-d",
    ],
)
def test_a_malformed_url_is_refused(text):
    with pytest.raises(p2o_opt.Error, match="A device is ssh://"):
        find_device(text, None, 1)


@pytest.mark.parametrize("text", ["ssh://pi@board.local:2222", "ssh://[::1]", "adb://", "adb://board:5555"])
def test_a_well_formed_url_is_kept(text):
    assert find_device(text, None, 1).name == text


@pytest.mark.skipif(not shutil.which("ssh"), reason="OpenSSH is not installed")
@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("ssh://pi@[::1]:2222", {"user pi", "hostname ::1", "port 2222"}),
        ("ssh://[::1%25lo]", {"hostname ::1%lo", "port 22"}),
        ("ssh://Pi@Board", {"user Pi", "host Board"}),
    ],
)
def test_openssh_reads_the_address_as_it_is_meant(text, settings):
    """With -G, ssh prints its settings and connects to nothing."""
    ssh, *arguments = find_device(text)._shell("true")
    assert settings <= set(subprocess.check_output([ssh, "-G", "-F", "none", *arguments], text=True).splitlines())


@pytest.mark.parametrize("url", ["adb"], indirect=True)
def test_the_dsp_finds_the_libraries_that_came_with_the_binary(url, tmp_path, monkeypatch):
    put_on_path(tmp_path / "build", "run_model", 'ls "${ADSP_LIBRARY_PATH%%;*}"', monkeypatch)
    (tmp_path / "build/libQnnHtpV75Skel.so").touch()
    (tmp_path / "job").mkdir()
    board = find_device(url, binary=tmp_path / "build/run_model")
    with board.holding(tmp_path / "job", {}) as folder:
        assert "libQnnHtpV75Skel.so" in board.run_binary(folder, [])
