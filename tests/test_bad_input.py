"""Bad files and faults: a clear refusal, no partial output, and an existing one untouched."""

import contextlib
import errno
import io
import json
import pickle
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import p2o_opt
from p2o_opt.exporter.framework import ProgramDesc
from p2o_opt.exporter.locate import locate
from p2o_opt.source import load_source
from tests.graphs import build, saved
from tests.support import CASES, DIGITS

LEGACY, PIR = CASES / "ops/legacy_batch_norm_nchw", CASES / "ops/pir_batch_norm_nchw"
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 5\n"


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


@pytest.mark.parametrize(("case", "name"), [(PIR, "model.json"), (LEGACY, "model.pdmodel"), (PIR, "model.pdiparams")])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-7], "cut short"),
        (lambda data: b"", "empty|cut short|no outputs"),
        (lambda data: LFS, "git lfs pull"),
        (lambda data: b"<!DOCTYPE html><html>404</html>", "web page"),
        (lambda data: pickle.dumps({"w": 1}), "training checkpoint"),
    ],
    ids=["truncated", "empty", "lfs", "html", "pickle"],
)
def test_damaged_files(case, name, damage, message, tmp_path, refused):
    path = shutil.copytree(case, tmp_path / "model") / name
    path.write_bytes(damage(path.read_bytes()))
    refused(path.parent, message)


def test_missing_things(tmp_path, refused):
    refused(tmp_path / "nowhere", "no model at")
    folder = shutil.copytree(PIR, tmp_path / "model")
    (folder / "model.pdiparams").rename(folder / "best.pdparams")
    refused(folder, "has no weights")
    (folder / "model.json").unlink()
    refused(folder, "training checkpoint")


def test_another_models_weights(refused):
    refused(PIR, "another model", weights=CASES / "ops/pir_conv2d_nhwc/model.pdiparams")


def test_sizes_that_the_file_cannot_hold(tmp_path, refused):
    huge = b"\x08\x05" + b"\x10\xff\xff\xff\xff\x7f" * 2
    (tmp_path / "huge").write_bytes(bytes(16) + len(huge).to_bytes(4, "little") + huge + bytes(64))
    refused(PIR, "cut short or corrupt", weights=tmp_path / "huge")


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


def test_deep_nesting_and_cycles(tmp_path, refused):
    (tmp_path / "deep.json").write_text("[" * 200_000)
    refused(tmp_path / "deep.json", "corrupt")
    region = {"blocks": []}
    for _ in range(50):
        op = {"#": "1.if", "A": [], "I": [], "O": [], "regions": [region]}
        region = {"blocks": [{"#": "block_0", "args": [], "ops": [op]}]}
    (tmp_path / "nested.json").write_text(json.dumps({"program": {"regions": [region]}}))
    refused(tmp_path / "nested.json", "32 deep")
    program = ProgramDesc.FromString((CASES / "ops/legacy_while_counter/model.pdmodel").read_bytes())
    next(attr for op in program.blocks[0].ops for attr in op.attrs if attr.name == "sub_block").block_idx = 0
    (tmp_path / "cycle.pdmodel").write_bytes(program.SerializeToString())
    refused(tmp_path / "cycle.pdmodel", "corrupt")
    model = onnx.load(saved(build(lambda g, x: g.Relu(g.Tanh(x))), tmp_path / "cycle.onnx"))
    model.graph.node[0].input[0] = "y0"
    onnx.save(model, tmp_path / "cycle.onnx")
    refused(tmp_path / "cycle.onnx", "cycle")


def test_an_archive_stays_in_its_folder(tmp_path, refused):
    with tarfile.open(tmp_path / "model.tar", "w") as tar:
        member = tarfile.TarInfo("../escaped.pdmodel")
        tar.addfile(member, io.BytesIO())
    refused(tmp_path / "model.tar", "outside the destination")


@pytest.mark.parametrize("location", ["../weights.bin", "link.bin"])
def test_external_data_stays_in_its_folder(location, tmp_path, refused):
    (tmp_path / "model").mkdir()
    (tmp_path / "weights.bin").write_bytes(bytes(256))
    (tmp_path / "model/link.bin").symlink_to(tmp_path / "weights.bin")
    model = onnx.load(saved(build(lambda g, x: g.conv(x)), tmp_path / "model/in.onnx"))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    (tmp_path / "model/in.onnx").write_bytes(model.SerializeToString())
    refused(tmp_path / "model/in.onnx", "outside its folder")


def test_the_input_is_never_overwritten(tmp_path):
    source = saved(build(lambda g, x: g.Relu(x)), tmp_path / "in.onnx")
    (tmp_path / "alias.onnx").hardlink_to(source)
    for output in (source, tmp_path / "alias.onnx"):
        with pytest.raises(p2o_opt.Error, match="overwrite an input"):
            p2o_opt.export(source, output)


def test_a_full_disk(refused, monkeypatch):
    write = Path.write_bytes

    def half(path, data):
        if "out" not in path.parts:
            return write(path, data)
        write(path, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", half)
    refused(DIGITS / "model", "No space left")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL", "SIGSEGV"])
def test_dying_at_the_last_moment_harms_nothing(name, tmp_path):
    (tmp_path / "out.onnx").write_bytes(b"earlier")
    script = (
        "import signal, p2o_opt.verified as v, p2o_opt.cli as c\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"v.Verifier.check_file = lambda *_: signal.raise_signal({getattr(signal, name).value})\n"
        "c.main()"
    )
    command = [sys.executable, "-c", script, "export", DIGITS / "model", "--profile", "none", "-o", "out.onnx"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0 and "Traceback" not in done.stderr
    assert (tmp_path / "out.onnx").read_bytes() == b"earlier"
    assert name in ("SIGKILL", "SIGSEGV") or len(list(tmp_path.iterdir())) == 1


FUZZED = [
    (PIR, "model.json"),
    (PIR, "model.pdiparams"),
    (LEGACY, "model.pdmodel"),
    (CASES / "ops/pir_while_array_stack", "model.json"),
    (CASES / "ops/legacy_while_nested", "model.pdmodel"),
    (CASES / "quant/fake_ptq_channel", "model.pdmodel"),
]


def mutated(data, random):
    data = bytearray(data)
    digits = [index for index, byte in enumerate(data) if chr(byte) in "0123456789"]
    for _ in range(random.integers(1, 4)):
        if data.startswith(b"{") and random.random() < 0.8:  # stays JSON, so that it reaches the lowerings
            data[digits[random.integers(len(digits))]] = ord("0") + random.integers(10)
        else:
            data[random.integers(len(data))] = random.integers(256)
    return bytes(data)


@pytest.mark.parametrize(("case", "name"), FUZZED, ids=lambda each: getattr(each, "name", each))
def test_fuzzed_files_convert_or_are_refused(case, name, tmp_path, rounds=150):
    path, random, converted = shutil.copytree(case, tmp_path / "model") / name, np.random.default_rng(0), 0
    for _ in range(rounds):
        path.unlink()
        path.write_bytes(mutated((case / name).read_bytes(), random))
        with contextlib.suppress(p2o_opt.Error), locate(path.parent) as files:
            converted += len(load_source(files).model.graph.outputs) > 0
    assert 0 < converted < rounds
