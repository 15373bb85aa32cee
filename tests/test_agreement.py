"""The commands are made of the same steps, so they take the same options and agree with each other."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image

import p2o_opt
from p2o_opt.cli import main
from p2o_opt.deploy import sources
from p2o_opt.errors import VerificationError
from p2o_opt.optimize.catalog import PASSES
from p2o_opt.optimize.engine import Declined, Pass
from tests.graphs import build, saved
from tests.support import CASES, DIGITS, ROOT, cases

MODEL, CALIB = DIGITS / "model", DIGITS / "calib.npy"


def cli(*args):
    return CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


def test_the_commands_take_the_same_model_options():
    wanted = {"--weights", "--outputs", "--freeze", "--opset", "--input-shape", "--cut-nms", "--mean", "--dictionary"}
    for name in ("export", "inspect", "verify", "package"):
        assert wanted <= {flag for option in main.commands[name].params for flag in option.opts}


def test_model_options_mean_the_same_everywhere(tmp_path):
    folder = shutil.copytree(MODEL, tmp_path / "model")
    inner = p2o_opt.inspect(MODEL, tensors=True).tensors[3].port.name
    options = {"weights": (folder / "inference.pdiparams").rename(tmp_path / "w"), "outputs": [inner], "opset": 13}
    report = p2o_opt.export(folder, tmp_path / "out.onnx", **options)
    assert p2o_opt.inspect(folder, **options).outputs == report.outputs
    assert list(p2o_opt.verify(folder, tmp_path / "out.onnx", **options).errors) == [inner]


def test_choices_ignore_letter_case(tmp_path):
    flags = ["--profile", "ARM", "--precision", "INT8-Weights", "--channels", "bgr", "--disable", "Fuse_Gemm"]
    assert "profile arm, int8-weights" in cli("export", MODEL, "-o", tmp_path / "out.onnx", *flags).stdout
    assert p2o_opt.verify(MODEL, tmp_path / "out.onnx", reference="Baseline").measure == "rms"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_every_command_takes_names_that_are_not_utf8(tmp_path):
    name = os.fsdecode("模型".encode("gbk") + b"\xff")
    (folder := tmp_path / name).mkdir()
    model, photo = folder / f"{name}.onnx", shutil.copy(DIGITS / "seven.png", folder / f"{name}.png")
    for arguments in [
        ["export", MODEL, "-o", model, "--profile", "none"],
        ["inspect", model],
        ["verify", MODEL, model],
        ["evaluate", MODEL, model, "--data", photo],
        ["package", model, "-o", folder / "bundle", "--profile", "none", "--ort", "--no-report"],
        ["verify", folder / "bundle"],
        ["bench", model, folder / "bundle/none/model.ort", "--runs", "2", "--save", folder / "times.json"],
        ["run", folder / "bundle", photo, "--draw", folder],
    ]:
        done = cli(*arguments, "--json")
        assert done.exit_code == 0, done.output
    (result,) = json.loads(done.stdout)["results"]
    assert result["answer"]["classes"][0]["label"] == "seven" and result["photo"].endswith("\ufffd.png")
    assert b"seven" in subprocess.check_output([sys.executable, folder / "bundle/run.py", photo])


def test_a_program_is_inspected_without_its_weights(tmp_path):
    shutil.copy(MODEL / "inference.json", tmp_path)
    bare, whole = (
        p2o_opt.inspect(each, profile="rknn", input_shapes={"image": (1, 1, 8, 8)}) for each in (tmp_path, MODEL)
    )
    assert (bare.operators, bare.outputs, bare.target.runs) == (whole.operators, whole.outputs, True)
    assert "weights are missing" in bare.warnings[0] and not whole.warnings
    with pytest.raises(p2o_opt.Error, match="no weights"):
        p2o_opt.export(tmp_path, tmp_path / "out.onnx")


@pytest.mark.parametrize("case", cases("quant")[::3], ids=lambda case: case.name)
def test_inspect_takes_what_export_takes(case, tmp_path):
    sample = np.load(case / "sample0.npz")
    options = {"profile": "rknn", "input_shapes": {key[3:]: sample[key].shape for key in sample if key[:3] == "in:"}}
    try:
        exports = bool(p2o_opt.export(case, tmp_path / "out.onnx", **options))
    except p2o_opt.Error:
        exports = False
    assert p2o_opt.inspect(case, **options).target.runs == exports


def test_an_approximated_erf_hides_no_other_fault(tmp_path, monkeypatch):
    source = saved(build(lambda g, x: g.Relu(g.Erf(x)), (1, 8, 4, 4)), tmp_path / "in.onnx")
    report = p2o_opt.export(source, tmp_path / "out.onnx", profile="npu")
    assert "Erf" in report.warnings[0] and 0 < report.verification.max_difference < 5e-5
    faulty = Pass("merge_casts", "")
    faulty.on("Relu")(lambda g, node: g.LeakyRelu(node.inputs[0], alpha=0.01))
    monkeypatch.setattr(PASSES["merge_casts"], "rules", faulty.rules)
    with pytest.raises(VerificationError, match="--disable merge_casts"):
        p2o_opt.export(source, tmp_path / "out.onnx", profile="npu")


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_a_narrow_constant_does_not_make_a_float_model_rounded(dtype, tmp_path):
    def masked(gain):
        def graph(g, x):
            mask = g.literal("Cast", g.const(np.ones((4, 8), dtype)), to=1)
            return g.Mul(g.MatMul(x, gain * np.eye(8, dtype="float32")), mask)

        return saved(build(graph, (4, 8)), tmp_path / f"{gain}.onnx")

    assert p2o_opt.verify(masked(1), masked(1)).tolerance == 1e-3
    with pytest.raises(VerificationError):
        p2o_opt.verify(masked(1), masked(1.01))


def test_verify_prepares_images_as_the_export_recorded(tmp_path):
    source = saved(build(lambda g, x: g.conv(x), (1, 3, "H", "W")), tmp_path / "in.onnx")
    Image.new("RGB", (8, 8), "orange").save(tmp_path / "0.png")
    p2o_opt.export(source, tmp_path / "out.onnx", mean=[0.5], std=[0.5], channels="RGB")
    assert p2o_opt.verify(source, tmp_path / "out.onnx", data=tmp_path / "0.png").data == "given"


def test_each_profile_of_a_bundle_has_its_own_precision(tmp_path):
    flags = [
        "--profile",
        "cpu:int8",
        "--profile",
        "rknn",
        "--profile",
        "cpu:int8-weights",
        "--input-shape",
        "image=1,1,8,8",
    ]
    result = cli("package", MODEL, "-o", tmp_path / "b", "--calib", CALIB, "--no-report", *flags)
    assert all(word in result.stdout for word in ("int8,", "fp32,", "int8-weights,", "error", "latency"))


def test_a_bundle_converts_once(tmp_path, monkeypatch):
    loads, load = [], sources.load
    monkeypatch.setattr(sources, "load", lambda *args, **options: loads.append(args) or load(*args, **options))
    p2o_opt.package(MODEL, tmp_path / "b", profiles=["cpu", "portable"])
    assert len(loads) == 1


def test_a_metric_of_nan_passes_no_budget(tmp_path):
    with pytest.raises(p2o_opt.Error, match="metric returns NaN"):
        p2o_opt.export(MODEL, tmp_path / "out.onnx", calib=CALIB, precision="int8", metric=lambda *_: float("nan"))


def test_real_data_is_not_asked_for_once_it_is_given(tmp_path):
    source = saved(build(lambda g, x: g.Sqrt(g.Sub(-1, g.Abs(x))), (2, 3)), tmp_path / "in.onnx")
    np.save(tmp_path / "x.npy", np.eye(2, 3, dtype="float32"))
    without, given = (p2o_opt.export(source, tmp_path / "o.onnx", data=data) for data in (None, tmp_path / "x.npy"))
    assert "Give real --data" in without.warnings[0]
    assert "is NaN" in given.warnings[0] and "--data" not in given.warnings[0]


def test_verbose_says_what_each_pass_did_and_why_not(tmp_path, monkeypatch):
    shy = Pass("merge_casts", "")
    shy.on("Softmax")(lambda g, node: Declined("it is shy"))
    monkeypatch.setattr(PASSES["merge_casts"], "rules", shy.rules)
    said = cli("export", MODEL, "-o", tmp_path / "out.onnx", "-v").stderr
    assert "fold_after_layer rewrote" in said and "alone: it is shy" in said
    assert "shy" not in cli("export", MODEL, "-o", tmp_path / "out.onnx").stderr


def test_the_graph_is_dumped_after_each_stage(tmp_path):
    p2o_opt.export(CASES / "ops/pir_batch_norm_nchw", tmp_path / "out.onnx", dump=tmp_path / "dump", precision="fp16")
    paths = sorted((tmp_path / "dump").iterdir())
    assert [paths[0].name, paths[-1].stem[3:]] == ["01-baseline.onnx", "quantized"]
    for path in paths:
        onnx.checker.check_model(path)


DEEP = """
import tracemalloc
import numpy as np
from p2o_opt.evaluation.departure import first_departure
from p2o_opt.evaluation.tolerance import FLOAT32
from tests.graphs import build

def deep(last):
    def graph(g, x):
        for _ in range(60):
            x = g.Sin(x)
        return g.Relu(g.emit(last, x))
    return build(graph, (512, 512))

def peak():
    return int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])

models = deep("Sin"), deep("Cos")
first_departure(*models, {"x": np.ones((512, 512), "float32")}, FLOAT32, skip=[f"t{n}" for n in range(1, 61)])
before = peak()
print(first_departure(*models, {"x": np.ones((512, 512), "float32")}, FLOAT32)[0], peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_first_departure_is_found_without_holding_every_tensor():
    """The two models' tensors come to 122 MB."""
    name, kilobytes = subprocess.check_output([sys.executable, "-c", DEEP], cwd=ROOT, text=True).split()
    assert name == "t60" and int(kilobytes) < 15_000


@pytest.mark.parametrize("command", ["export", "inspect", "verify", "package"])
def test_a_misspelt_keyword_is_an_error(command, tmp_path):
    output = [] if command == "inspect" else [tmp_path / "out"]
    with pytest.raises(TypeError, match="input_shape"):
        getattr(p2o_opt, command)(MODEL, *output, input_shape={})
