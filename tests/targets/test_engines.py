"""Files in the own formats of MNN, ncnn and OpenVINO, in those engines. Paddle's recorded outputs are the reference."""

import importlib.util
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import p2o_opt
from p2o_opt.data.samples import Sample
from p2o_opt.errors import InputError, Unsupported, VerificationError
from p2o_opt.inference.engines.native import NativeEngine
from p2o_opt.quant.fp16.whole import to_whole_half
from tests.boards import ARM_PYTHON, needs_arm
from tests.graphs import build, feed_for, saved
from tests.support import DIGITS, ROOT, session

SUFFIXES = {"mnn": ".mnn", "ncnn": ".param", "openvino": ".xml"}
SEVEN, TEST = DIGITS / "seven.png", DIGITS / "test.npz"


def needs(*modules):
    lacking = [name for name in modules if not importlib.util.find_spec(name)]
    return pytest.mark.skipif(bool(lacking), reason=f"needs {' and '.join(lacking)}")


MNN, NCNN = pytest.param("mnn", marks=needs("MNN")), pytest.param("ncnn", marks=needs("ncnn", "pnnx"))
OPENVINO = pytest.param("openvino", marks=needs("openvino"))


def error(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.fixture(scope="module", params=[MNN, NCNN, OPENVINO])
def digits(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("engines") / f"my dígits{SUFFIXES[request.param]}"
    return path, p2o_opt.export(DIGITS / "model", path, profile=request.param)


def test_the_engine_gives_paddles_outputs(digits):
    path, report = digits
    test = np.load(TEST)
    (got,) = NativeEngine(path).run({"image": test["image"][:5]}).values()
    np.testing.assert_allclose(got, test["paddle_output"][:5], atol=1e-3)
    assert report.engine and not report.min_onnxruntime and f"{path.name}.json" in report.companions


def test_every_command_takes_the_file(digits):
    path, _ = digits
    assert p2o_opt.run(path, SEVEN).results[0].answer["classes"][0]["label"] == "seven"
    assert max(p2o_opt.verify(DIGITS / "model", path).errors.values()) < 1e-3
    assert p2o_opt.evaluate([DIGITS / "model", path], data=SEVEN).samples == 1
    assert p2o_opt.bench(path, runs=2).results[0].p50_ms > 0
    assert [port.name for port in p2o_opt.inspect(path).inputs] == ["image"]
    with pytest.raises(InputError, match="finished file"):
        p2o_opt.export(path, path.with_name("again.onnx"))


def test_bad_input_never_reaches_the_engine(digits, tmp_path):
    path, _ = digits
    with pytest.raises(Exception, match=r"is \[1, 3, 8, 8\], not"):
        NativeEngine(path).run({"image": np.zeros((1, 3, 8, 8), "float32")})
    with pytest.raises(InputError, match="with all its files"):
        p2o_opt.run(shutil.copy(path, tmp_path), SEVEN)
    for file in path.parent.iterdir():
        shutil.copy(file, tmp_path)
    weights = tmp_path / (path.name if path.suffix == ".mnn" else path.with_suffix(".bin").name)
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(p2o_opt.Error, match="has changed"):
        p2o_opt.run(tmp_path / path.name, SEVEN)


@pytest.mark.parametrize("profile", [MNN, NCNN])
def test_a_bundle_holds_and_runs_the_engines_file(profile, tmp_path):
    made = p2o_opt.package(DIGITS / "model", tmp_path / "b.zip", profiles=profile, calib=DIGITS / "calib.npy")
    (model,) = made.manifest.models
    assert (model.file, model.precision) == (f"{profile}/model{SUFFIXES[profile]}", "fp16")
    assert p2o_opt.load(tmp_path / "b.zip")(SEVEN)["classes"][0]["label"] == "seven"
    shutil.unpack_archive(tmp_path / "b.zip", tmp_path / "b")
    (runner,) = (tmp_path / "b").rglob("run.py")
    assert subprocess.run([sys.executable, runner], capture_output=True).returncode == 0
    printed = subprocess.run([sys.executable, runner, SEVEN, "--json"], capture_output=True).stdout
    assert json.loads(printed)["results"][0]["answer"]["classes"][0]["label"] == "seven"


@pytest.mark.parametrize("profile", [MNN, NCNN])
def test_open_sizes_stay_open(profile, tmp_path):
    model = build(lambda g, x: g.deconv(g.Relu(g.conv(g.Mul(x, g.gate(x)), 8, 3))))
    path = tmp_path / f"m{SUFFIXES[profile]}"
    p2o_opt.export(saved(model, tmp_path / "in.onnx"), path, profile=profile)
    feed = feed_for(model, sizes={"N": 1, "H": 13, "W": 21})
    assert error(NativeEngine(path).run(feed)["y0"], session(model).run(None, feed)[0]) < 1e-3


@needs("openvino")
def test_int8_is_gated_in_openvino_itself(tmp_path):
    report = p2o_opt.export(DIGITS / "model", tmp_path / "m.xml", profile="openvino:int8", calib=DIGITS / "calib.npy")
    assert (
        report.quantization.checked_in.startswith("OpenVINO") and b"FakeQuantize" in (tmp_path / "m.xml").read_bytes()
    )
    test = np.load(TEST)
    (got,) = NativeEngine(tmp_path / "m.xml").run({"image": test["image"]}).values()
    assert np.mean(got.argmax(1) == test["paddle_output"].argmax(1)) > 0.98


@pytest.mark.parametrize(("profile", "reporter"), [("mnn", "MNN.tools"), ("openvino", "openvino.tools.ovc")])
def test_nothing_that_reports_use_is_imported(profile, reporter):
    if not importlib.util.find_spec(reporter.partition(".")[0]):
        pytest.skip("needs the engine")
    script = f"import sys, p2o_opt.inference.engines.{profile}; sys.exit({reporter!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


@pytest.mark.parametrize(
    ("profile", "name", "message"),
    [("cpu", "m.param", "--profile ncnn"), ("ncnn", "m.mnn", "--profile mnn"), ("cpu", "m.tflite", "writes no")],
)
def test_no_file_gets_the_name_of_another_format(profile, name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        p2o_opt.export(DIGITS / "model", tmp_path / name, profile=profile)
    assert not list(tmp_path.iterdir())


def test_one_engine_does_not_overwrite_anothers_weights(tmp_path):
    (tmp_path / "m.xml").touch()
    with pytest.raises(InputError, match="holds the weights of"):
        p2o_opt.export(DIGITS / "model", tmp_path / "m.param", profile="ncnn")


def test_a_missing_engine_is_named_with_its_command(tmp_path, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "pnnx" else find(name))
    with pytest.raises(InputError, match="pip install --no-deps pnnx"):
        p2o_opt.export(DIGITS / "model", tmp_path / "m.param", profile="ncnn")
    assert p2o_opt.export(DIGITS / "model", tmp_path / "m.onnx", profile="ncnn").min_onnxruntime


@needs("MNN")
def test_a_precision_that_the_engine_lacks_is_refused(tmp_path):
    with pytest.raises(Unsupported, match="fp16 or fp32"):
        p2o_opt.export(DIGITS / "model", tmp_path / "m.mnn", profile="mnn:int4-weights")


@needs("MNN")
def test_a_file_that_the_engine_gets_wrong_is_not_written(tmp_path):
    """The profile would have decomposed this Resize."""
    (tmp_path / "own.toml").write_text('version = 2\nextends = "mnn"\n[target]\npitfalls = []')
    shifted = build(lambda g, x: g.Resize(x, None, np.float32([1, 1, 1.5, 1.5]), nearest_mode="ceil"), (1, 8, 6, 6))
    with pytest.raises(VerificationError, match=r"in MNN .* is off by"):
        p2o_opt.export(saved(shifted, tmp_path / "in.onnx"), tmp_path / "m.mnn", profile=tmp_path / "own.toml")
    assert not (tmp_path / "m.mnn").exists()


def loud(g, x):
    """As in a text detector: maps in the tens of thousands, a mean over many pixels, and then tiny weights."""
    x = g.Relu(g.Conv(x, g.weight(16, 8, 3, 3, spread=2000), pads=[1] * 4))
    gate = g.HardSigmoid(g.Conv(g.GlobalAveragePool(x), g.weight(16, 16, 1, 1, spread=1e-5)))
    return g.Conv(g.Mul(x, gate), g.weight(8, 16, 3, 3, spread=1e-5), pads=[1] * 4)


@needs("MNN")
def test_tiny_weights_are_rescaled_even_where_that_adds_nodes(tmp_path):
    def net(g, x):
        return g.Conv(g.HardSwish(g.Conv(x, g.weight(16, 8, 1, 1, spread=20))), g.weight(8, 16, 1, 1, spread=5e-5))

    model = build(net)
    p2o_opt.export(saved(model, tmp_path / "in.onnx"), tmp_path / "m.mnn", profile="mnn:fp16")
    feed = feed_for(model)
    assert error(NativeEngine(tmp_path / "m.mnn").run(feed)["y0"], session(model).run(None, feed)[0]) < 0.01


@needs("ncnn", "pnnx")
def test_a_gelu_stays_one_layer_in_fp16(tmp_path):
    def net(g, x):
        x = g.conv(x)
        return g.conv(g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1)), 0.5))

    p2o_opt.export(saved(build(net, (1, 8, 6, 6)), tmp_path / "in.onnx"), tmp_path / "m.param", profile="ncnn:fp16")
    assert "\nGELU " in (tmp_path / "m.param").read_text()


@pytest.mark.parametrize(("spread", "spoilt"), [(1, []), (5e-5, ["y0"]), (1e-9, [])])
def test_weights_that_no_rescaling_saves_are_named_if_they_matter(spread, spoilt):
    model = build(lambda g, x: g.MatMul(x, g.weight(8, 8, spread=spread)), (4, 8))
    samples = [Sample("large", lambda: {"x": np.full((4, 8), 1000, "float32")})]
    assert to_whole_half(model, "mnn", samples, lambda *_: None).spoilt == spoilt


@pytest.fixture(scope="module", params=[MNN, NCNN])
def halved(request, tmp_path_factory):
    model, folder = build(loud, (1, 8, 40, 48)), tmp_path_factory.mktemp("half")
    x = np.random.default_rng(0).standard_normal((5, 8, 40, 48), "float32")
    np.save(folder / "data.npy", x[1:])
    path, source = folder / f"m{SUFFIXES[request.param]}", saved(model, folder / "in.onnx")
    report = p2o_opt.export(source, path, profile=f"{request.param}:fp16", data=folder / "data.npy")
    return path, report, {"x": x[:1]}, session(model).run(None, {"x": x[:1]})[0]


def test_fp16_weights_keep_their_digits(halved):
    path, report, feed, want = halved
    assert error(NativeEngine(path).run(feed)["y0"], want) < 0.003
    assert "simulation" in report.quantization.checked_in and 0.001 < report.quantization.error < 0.03


@needs_arm
def test_fp16_arithmetic_on_arm_has_about_the_simulated_error(halved, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "benchmarks"), *sys.path])
    from arm_emulator import counted

    path, report, feed, want = halved
    (half, got), (full, _) = counted(Path(ARM_PYTHON).parent.parent, [(path, feed, True), (path, feed, False)])
    assert half < full and error(got.reshape(want.shape), want) < 2 * report.quantization.error
