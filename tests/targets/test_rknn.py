"""An .rknn file. A stand-in toolkit tests the exchange, and P2O_OPT_RKNN_PYTHON names a Python with the real one."""

import json
import os
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

import p2o_opt
from p2o_opt.errors import InputError, Unsupported, VerificationError
from p2o_opt.runtime.native import open_file
from tests.graphs import build, saved
from tests.quant.support import quantizer_for, relative_errors
from tests.support import DIGITS, session

REAL = os.environ.get("P2O_OPT_RKNN_PYTHON")
ONE = {"input_shapes": {"image": (1, 1, 8, 8)}}
STAND_IN = """
import onnx, onnxruntime, os

class RKNN:
    def config(self, target_platform):
        print("toolkits print")
        self.platform = target_platform
    def load_onnx(self, path):
        self.session = onnxruntime.InferenceSession(path)
        rounding = [node for node in onnx.load(path).graph.node if node.op_type == "DequantizeLinear"]
        assert all(len(node.input) == 3 for node in rounding)
        self.is_int8 = bool(rounding)
        first = os.path.join(os.path.dirname(__file__), "met_int8")
        if os.environ.get("FAULT") == "crashes once" and rounding and not os.path.exists(first):
            open(first, "w").close()
            os.kill(os.getpid(), 9)
    def build(self, do_quantization):
        return os.environ.get("FAULT") == "refuses"
    def export_rknn(self, path):
        open(path, "w").write(f"{self.platform} {self.is_int8}")
    def init_runtime(self):
        pass
    def inference(self, inputs, data_format):
        (y,) = self.session.run(None, {"image": inputs[0]})
        return [y[:, ::-1] if self.is_int8 and os.environ.get("FAULT") == "wrong" else y]
"""
ON_A_BOARD = """
import onnxruntime

class RKNNLite:
    def load_rknn(self, path):
        self.session = onnxruntime.InferenceSession(path + ".onnx")
    def init_runtime(self):
        pass
    def inference(self, inputs):
        assert inputs[0].shape == (1, 8, 8, 1)
        return self.session.run(None, {"image": inputs[0].transpose(0, 3, 1, 2)})
"""
SITE = {
    "rknn/api.py": STAND_IN,
    "rknn_toolkit2-9.dist-info/METADATA": "Version: 9",
    "rknnlite/api.py": ON_A_BOARD,
    "rknn_toolkit_lite2-9.dist-info/METADATA": "Version: 9",
}


@pytest.fixture
def toolchain(tmp_path):
    if os.name == "nt":
        pytest.skip("the toolkit is for Linux")
    for name, text in SITE.items():
        (tmp_path / "site" / name).parent.mkdir(parents=True)
        (tmp_path / "site" / name).write_text(text)
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={shlex.quote(str(tmp_path / "site"))} exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    return python


def exported(folder, toolchain, profile="rk3576", **options):
    return p2o_opt.export(DIGITS / "model", folder / "m.rknn", profile=profile, toolchain=toolchain, **ONE, **options)


def top_class(answer):
    return answer["classes"][0]["id"]


@pytest.fixture
def calib(tmp_path):
    np.save(tmp_path / "calib.npy", np.load(DIGITS / "calib.npy")[:40])
    return tmp_path / "calib.npy"


def test_samples_give_int8_for_the_named_chip(tmp_path, toolchain, calib):
    report = exported(tmp_path, toolchain, calib=calib)
    assert (report.precision, (tmp_path / "m.rknn").read_text()) == ("int8", "rk3576 True")
    assert report.quantization.checked_in == "the simulator of rknn-toolkit2 9, for the RK3576"
    assert str(tmp_path) not in (tmp_path / "m.rknn.json").read_text()
    assert json.loads((tmp_path / "m.rknn.json").read_bytes())["inputs"][0]["shape"] == [1, 1, 8, 8]
    assert report.after.bytes == sum((tmp_path / name).stat().st_size for name in ("m.rknn", "m.rknn.json"))
    with pytest.raises(InputError, match=r"rknn-toolkit-lite2 on the board.*--toolchain"):
        p2o_opt.run(tmp_path / "m.rknn", DIGITS / "seven.png")


def test_the_commands_run_the_file_on_the_simulator(tmp_path, toolchain, calib, monkeypatch):
    file, source = exported(tmp_path, toolchain, calib=calib).output, DIGITS / "model"
    assert top_class(p2o_opt.run(file, DIGITS / "seven.png", toolchain=toolchain).results[0].answer) == 7
    assert p2o_opt.verify(source, file, data=calib, toolchain=toolchain).samples == 16
    assert p2o_opt.evaluate([source, file], data=calib, toolchain=toolchain).models[1].loss < 3
    monkeypatch.setenv("FAULT", "wrong")
    assert p2o_opt.evaluate([source, file], data=calib, toolchain=toolchain).models[1].loss > 90
    with pytest.raises(VerificationError, match="differs"):
        p2o_opt.verify(source, file, data=calib, toolchain=toolchain)


def test_the_simulator_takes_only_the_graph_and_the_release_that_made_the_file(tmp_path, toolchain):
    file = exported(tmp_path, toolchain).output
    with pytest.raises(VerificationError, match=r"is \[1, 1, 8, 9\], not \[1, 1, 8, 8\]"):
        open_file(tmp_path / "m.rknn", toolchain=toolchain).run({"image": np.zeros((1, 1, 8, 9), "float32")})
    with (tmp_path / "m.rknn.onnx").open("ab") as graph:
        graph.write(b"\0")
    with pytest.raises(VerificationError, match="has changed"):
        p2o_opt.load(file, toolchain=toolchain)
    (tmp_path / "site/rknn_toolkit2-9.dist-info/METADATA").write_text("Version: 10")
    with pytest.raises(InputError, match="9 wrote the model, and --toolchain has 10"):
        p2o_opt.load(file, toolchain=toolchain)


def test_a_bundle_runs_on_the_simulator_and_on_a_board(tmp_path, toolchain, calib, monkeypatch):
    archive, folder = tmp_path / "b.zip", tmp_path / "b"
    options = {"profiles": ["rk3588", "cpu"], "calib": calib, "precision": "int8", "toolchain": toolchain, **ONE}
    assert "rk3588/model.rknn" in p2o_opt.package(DIGITS / "model", archive, **options).files
    assert top_class(p2o_opt.load(archive, toolchain=toolchain)(DIGITS / "seven.png")) == 7
    shutil.unpack_archive(archive, folder)
    (runner,) = folder.rglob("run.py")
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in folder.rglob("*.*"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    checked = subprocess.run([sys.executable, runner, "--profile", "rk3588"], capture_output=True, text=True)
    assert checked.returncode == 0 and "ok    rk3588" in checked.stdout, checked
    timed = p2o_opt.bench([runner.parent / "rk3588/model.rknn"], runs=3)
    assert len(timed.results) == 1


def test_the_gate_judges_what_the_simulator_gives(tmp_path, toolchain, calib, monkeypatch):
    monkeypatch.setenv("FAULT", "wrong")
    report = exported(tmp_path, toolchain, calib=calib)
    assert (report.precision, (tmp_path / "m.rknn").read_text()) == ("fp16", "rk3576 False")
    assert any("int8 loses" in line for line in report.warnings)


def test_a_crash_on_one_mix_of_precisions_leads_to_the_next(tmp_path, toolchain, calib, monkeypatch):
    monkeypatch.setenv("FAULT", "crashes once")
    report = exported(tmp_path, toolchain, calib=calib)
    assert report.precision == "int8" and report.quantization.sent_back
    assert "int8 was left out: rknn-toolkit2 crashes." in report.warnings


def test_a_toolkit_that_fails_leaves_no_file(tmp_path, toolchain, monkeypatch):
    monkeypatch.setenv("FAULT", "refuses")
    with pytest.raises(VerificationError, match="refuses the model"):
        exported(tmp_path, toolchain)
    assert not list(tmp_path.glob("m.*"))


def test_mistakes_are_explained(tmp_path, toolchain):
    for python in (None, tmp_path / "absent", sys.executable):
        with pytest.raises(InputError, match="pip install rknn-toolkit2"):
            exported(tmp_path, python)
    with pytest.raises(InputError, match="rk3568 or rk3576 or rk3588"):
        exported(tmp_path, toolchain, profile="rknn")
    with pytest.raises(Unsupported, match="int8 or fp16"):
        exported(tmp_path, toolchain, precision="fp32")
    with pytest.raises(InputError, match="--toolchain has no effect"):
        p2o_opt.export(DIGITS / "model", tmp_path / "m.onnx", profile="rk3588", toolchain=toolchain, **ONE)
    with pytest.raises(InputError, match="--toolchain has no effect"):
        p2o_opt.load(DIGITS / "model", toolchain=toolchain)
    with pytest.raises(InputError, match="--toolchain has no effect"):
        p2o_opt.package(DIGITS / "model", tmp_path / "b", toolchain=toolchain)


@pytest.mark.skipif(not REAL, reason="P2O_OPT_RKNN_PYTHON is not set")
@pytest.mark.parametrize("profile", ["rk3588", "rk3576", "rk3568"])
def test_the_real_toolkit_keeps_the_task_in_int8(profile, tmp_path, calib):
    report = exported(tmp_path, REAL, profile, calib=calib)
    assert report.precision == "int8" and (tmp_path / "m.rknn").read_bytes().startswith(b"RKNN")


def test_channels_are_equalized_through_a_hard_swish(tmp_path):
    """One channel is 50 times as large as the others, which would leave them five steps each."""
    gains = np.float32([50] + [1] * 15).reshape(-1, 1, 1, 1)

    def net(g, x):
        hidden = g.HardSwish(g.Conv(x, g.random.normal(0, 0.4, (16, 8, 1, 1)).astype("float32") * gains))
        return g.Conv(hidden, g.random.normal(0, 0.3, (8, 16, 1, 1)).astype("float32") / gains.reshape(1, -1, 1, 1))

    source, x = (
        saved(build(net, (1, 8, 12, 12)), tmp_path / "in.onnx"),
        np.random.default_rng(0).normal(size=(33, 8, 12, 12)),
    )
    np.save(tmp_path / "calib.npy", np.float32(x[1:]))
    report = p2o_opt.export(source, tmp_path / "m.onnx", profile="rk3588:int8", calib=tmp_path / "calib.npy")
    got, want = (
        session(file, literal=True).run(None, {"x": np.float32(x[:1])})[0] for file in (tmp_path / "m.onnx", source)
    )
    assert not report.quantization.sent_back and np.linalg.norm(got - want) < 0.05 * np.linalg.norm(want)


def test_a_gate_in_integers_is_multiplied_in_integers_even_before_a_float_layer():
    def graph(g, x):
        uneven = np.geomspace(0.05, 5, 16, dtype=np.float32).reshape(-1, 1, 1, 1)
        loud = g.Conv(x, uneven * np.random.default_rng(0).normal(size=(16, 8, 1, 1)).astype(np.float32))
        return g.Conv(g.HardSwish(loud), np.tile(1 / uneven.swapaxes(0, 1), (8, 1, 1, 1)))

    source, quantizer = quantizer_for(graph, coverage="convolutions", activations="int8", noise_per_time=0)
    first, gate, last = quantizer.layers
    for layers, is_integer in (([first, gate], True), ([first], False)):
        built = quantizer.build(layers)
        (product,) = (node for node in built.model.graph if node.op_type == "Mul")
        assert [user.op_type == "QuantizeLinear" for user in product.outputs[0].consumers()] == [is_integer]
        assert last not in built.layers and relative_errors(source, built.model, literal=True)[0] < 0.05


def test_a_float_layer_and_an_integer_one_share_no_dequantize():
    def graph(g, x):
        shared = g.Relu(g.conv(x, 16))
        return g.Add(g.conv(shared, 16), g.conv(shared, 16, 3))

    source, quantizer = quantizer_for(graph, coverage="convolutions", activations="int8")
    for layers, inputs in ((list(quantizer.layers), 1), (list(quantizer.layers)[:2], 2)):
        model = quantizer.build(layers).model
        _, *branches = (node for node in model.graph if node.op_type == "Conv")
        assert len({node.inputs[0] for node in branches}) == inputs
        assert relative_errors(source, model, literal=True)[0] < 0.05
