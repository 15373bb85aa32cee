import json
import subprocess
import sys

import onnx
import pytest
from click.testing import CliRunner

from p2o_opt.cli import main
from tests.support import CASES, DIGITS

MODEL = DIGITS / "model"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *args: CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


def test_the_summary(run):
    result = run("export", MODEL, "--calib", DIGITS / "calib.npy", "--precision", "int8")
    assert result.exit_code == 0
    assert all(word in result.stdout for word in ("model.onnx", "fold_after_layer", "nodes", "verified", "latency"))


def test_json_is_all_that_stdout_holds(run):
    report = json.loads(run("export", MODEL, "--profile", "arm", "--input-shape", "image=2,1,8,8", "--json").stdout)
    assert report["inputs"] == [{"name": "image", "dtype": "float32", "shape": [2, 1, 8, 8]}]
    assert report["after"]["nodes"] < report["before"]["nodes"]
    assert json.loads(run("verify", MODEL, "model.onnx", "--json").stdout)["samples"] >= 2


@pytest.mark.parametrize(
    ("args", "status"),
    [
        (["export", "nowhere"], 1),
        (["export", MODEL, "--profile", "gpu"], 1),
        (["export", MODEL, "-o", "no/folder.onnx"], 1),
        (["verify", MODEL], 1),
        (["export"], 2),
        (["export", MODEL, "--input-shape", "1x1x8x8"], 2),
        (["export", MODEL, "--precision", "int4"], 2),
        (["--save_file", "x.onnx"], 2),
    ],
)
def test_failures_are_short(args, status, run, tmp_path):
    result = run(*args)
    assert (result.exit_code, result.stdout) == (status, "")
    assert "Error: " in result.stderr and len(result.stderr) < 400
    assert not list(tmp_path.iterdir())


def test_text_from_a_model_cannot_steer_the_terminal(run, tmp_path):
    text = (CASES / "ops/pir_relu_sigmoid_tanh/model.json").read_text().replace('"x0"', '"x\\u001b[2J"')
    (tmp_path / "m.json").write_text(text)
    assert "x\\x1b[2J" in run("export", "m.json").stdout


def test_a_shown_profile_is_a_valid_profile(run, tmp_path):
    assert set(json.loads(run("profiles", "--json").stdout)) >= {"none", "cpu", "arm", "npu", "rknn", "bolt", "mslite"}
    for name in ("arm", "rknn"):
        (tmp_path / f"{name}.toml").write_text(run("profiles", name).stdout)
        assert run("profiles", f"{name}.toml", "--json").stdout == run("profiles", name, "--json").stdout
    assert json.loads(run("passes", "--profile", "rpi5", "--json").stdout)["fused_hard_swish"]["enabled"]


@pytest.mark.parametrize(
    "flags",
    [
        "--model_dir {} --model_filename inference.json --params_filename inference.pdiparams --save_file o.onnx "
        "--opset_version 11 --enable_onnx_checker True",
        "-m {} -mf inference.json -pf inference.pdiparams -s o.onnx -ov 11 --enable_auto_update_opset False",
        "{0}/inference.json {0}/inference.pdiparams o.onnx --opset 11",
    ],
)
def test_other_tools_command_lines(flags, run):
    assert run(*(word.format(MODEL) for word in flags.split())).exit_code == 0
    assert onnx.load("o.onnx").opset_import[0].version == 11


@pytest.mark.parametrize(("word", "halved"), [("1", True), ("True", True), ("0", False)])
def test_paddle2onnx_creates_the_folder_and_reads_its_booleans(run, word, halved):
    assert run("-m", MODEL, "-s", "new/folder/o.onnx", "-d", "onnxruntime", "--export_fp16_model", word).exit_code == 0
    types = {tensor.data_type for tensor in onnx.load("new/folder/o.onnx").graph.initializer}
    assert (onnx.TensorProto.FLOAT16 in types) == halved


def test_paddle2onnx_shapes_and_names(run):
    flags = ["--input_shape_dict", "{'image': [2, 1, 8, 8]}", "--output_names", "{'fetch_name_0': 'digits'}", "--json"]
    assert json.loads(run("-m", MODEL, *flags).stdout)["outputs"] == [
        {"name": "digits", "dtype": "float32", "shape": [2, 10]}
    ]


def test_help_imports_nothing_heavy_and_hides_the_old_flags(run):
    script = "import sys, p2o_opt.cli; print(sorted({'numpy', 'onnx', 'onnxruntime'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
    assert "model_dir" not in run("--help").stdout + run("export", "--help").stdout
