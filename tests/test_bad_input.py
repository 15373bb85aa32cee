"""Wrong options and faults: a clear refusal, no partial output, and an existing one untouched."""

import errno
import shutil
import signal
import subprocess
import sys

import pytest

import p2o_opt
from tests.graphs import build, saved
from tests.support import CASES, DIGITS

PIR = CASES / "ops/pir_batch_norm_nchw"


@pytest.fixture
def refused(tmp_path):
    """Exports over an existing file, and checks the message and that the folder is as it was."""
    (tmp_path / "out").mkdir()
    output = tmp_path / "out/model.onnx"
    output.write_bytes(b"earlier")

    def check(model, message, **options):
        with pytest.raises(p2o_opt.Error, match=message):
            p2o_opt.export(model, output, **options)
        assert {path.name: path.read_bytes() for path in output.parent.iterdir()} == {"model.onnx": b"earlier"}

    return check


def test_missing_things(tmp_path, refused):
    refused(tmp_path / "nowhere", "no model at")
    folder = shutil.copytree(PIR, tmp_path / "model")
    (folder / "model.pdiparams").rename(folder / "best.pdparams")
    refused(folder, "has no weights")
    (folder / "model.json").unlink()
    refused(folder, "training checkpoint")


def test_all_unsupported_operators_are_listed_at_once(tmp_path, refused):
    path = shutil.copytree(DIGITS / "model", tmp_path / "model") / "inference.json"
    path.write_text(path.read_text().replace('"1.softmax"', '"1.harden"').replace('"1.relu"', '"1.relax"'))
    refused(path, r"(?s)relax: operator \d+ of block 0.*harden: operator \d+.*--outputs")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_shapes": {"image": (1, 3, 8, 8)}}, "does not fit"),
        ({"input_shapes": {"image": (8, 8)}}, "Give 4 sizes"),
        ({"input_shapes": {"images": (1, 1, 8, 8)}}, "Did you mean 'image'"),
        ({"profile": "gpu"}, "no profile"),
        ({"opset": 7}, "from 10 to"),
        ({"outputs": ["nothing"]}, "no tensor"),
        ({"calib": "nowhere"}, "no data"),
    ],
)
def test_wrong_options(options, message, refused):
    refused(DIGITS / "model", message, **options)


def test_the_input_is_never_overwritten(tmp_path):
    source = saved(build(lambda g, x: g.Relu(x)), tmp_path / "in.onnx")
    (tmp_path / "alias.onnx").hardlink_to(source)
    for output in (source, tmp_path / "alias.onnx"):
        with pytest.raises(p2o_opt.Error, match="overwrite an input"):
            p2o_opt.export(source, output)


def test_a_full_disk(refused, monkeypatch):
    def half(source, target):
        target.write_bytes(source.read_bytes()[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("shutil.copyfile", half)
    refused(DIGITS / "model", "No space left")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL", "SIGSEGV"])
def test_dying_at_the_last_moment_harms_nothing(name, tmp_path):
    (tmp_path / "out.onnx").write_bytes(b"earlier")
    script = (
        "import signal, p2o_opt.files as v, p2o_opt.cli as c\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"v.keep_access = lambda *_: signal.raise_signal({getattr(signal, name).value})\n"
        "c.main()"
    )
    command = [sys.executable, "-c", script, "export", DIGITS / "model", "--profile", "none", "-o", "out.onnx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0 and "Traceback" not in done.stderr
    assert (tmp_path / "out.onnx").read_bytes() == b"earlier"
    assert name in ("SIGKILL", "SIGSEGV") or len(list(tmp_path.iterdir())) == 1
