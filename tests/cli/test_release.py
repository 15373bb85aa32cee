"""A release build: its config file, its record, its gates, and no option that is ignored."""

import hashlib
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.shell_completion import ShellComplete
from click.testing import CliRunner

import p2o_opt
from p2o_opt.cli import main
from tests.boards import dense, text_model
from tests.support import DIGITS

MODEL = DIGITS / "model"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "release").mkdir()
    shutil.copytree(MODEL, "release/model")
    np.save("release/calib.npy", np.load(DIGITS / "calib.npy")[:32])
    Path("release/names.txt").write_text("\n".join("abcdefghij"))

    def invoke(line, status=0, config=None):
        if config is not None:
            Path("release/p2o.toml").write_text(config, encoding="utf-8-sig", newline="\r\n")
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def test_a_file_and_flags_give_the_same_model_and_flags_override(run):
    config = """[export]
        model = "model"
        output = "a.onnx"
        profile = "own.toml:fp32"
        class_names = "names.txt"
        input-shape = { image = [2, 1, 8, 8] }
        mean = [0.5]
        disable = "onnxsim"
        strict = true
    """
    Path("release/own.toml").write_text('extends = "arm"')
    run("export --config release/p2o.toml", config=config)
    flags = "--class-names release/names.txt --input-shape image=2,1,8,8 --mean 0.5 --disable onnxsim"
    run(f"export release/model -o b.onnx --profile release/own.toml {flags}")
    assert sha256("release/a.onnx") == sha256("b.onnx")
    report = json.loads(run("export --input-shape image=3,1,8,8 --config release/p2o.toml -o c.onnx --json").stdout)
    assert (report["output"], report["inputs"][0]["shape"][0]) == ("c.onnx", 3)


@pytest.mark.parametrize(
    ("config", "status", "message"),
    [
        ("[export]\nprofle = 'arm'", 2, "Did you mean 'profile'"),
        ("[exprot]", 2, "Did you mean 'export'"),
        ("[bench]", 2, "no [export] table"),
        ("[export]\nonnxruntime = 1.20", 2, "Put it in quotes"),
        ("[export]\nstrict = 'no'", 2, "true or false"),
        ("[export]\nprecision = 'int3'", 2, "int3"),
        ('[export]\ncalib = "C:\\photos"', 1, "single quotes"),
        ("[export]\ncalib = 'nowhere'", 1, str(Path("release/nowhere"))),
    ],
)
def test_a_wrong_config_is_explained(run, config, status, message):
    assert message in run("export release/model --config release/p2o.toml", status, config).stderr


def test_an_argument_and_a_flag_of_one_name(run):
    shutil.copy(DIGITS / "seven.png", "release")
    run("package release/model -o release/b --no-report")
    config = "[run]\nmodel = 'b'\nname = 'model'\nprofile = 'cpu'\nphotos = 'seven.png'\njson = true"
    (result,) = json.loads(run("run --config release/p2o.toml", config=config).stdout)["results"]
    assert result["answer"]["classes"][0]["label"] == "seven"


def test_bench_takes_a_bundle_and_its_limits(run):
    shutil.copy(DIGITS / "seven.png", ".")
    run("package release/model -o b --no-report")
    done = run("bench b --data seven.png --max-load 0.001", 1)
    assert "a photo" in done.stdout and "cpu (threads 1)" in done.stderr
    for line in ("b", "b --data seven.png --runs 3", "b b --data seven.png", "b/cpu/model.onnx --profile cpu"):
        run(f"bench {line}", 2)


def test_the_config_is_an_input_too(run):
    dense(Path("release/m.onnx"))
    config = "[bench]\nmodels = ['m.onnx']\nruns = 2\nsave = 'p2o.toml'"
    assert "overwrite an input" in run("bench --config release/p2o.toml", 1, config).stderr


def test_one_profile_has_options_of_its_own(run):
    config = """[package]
        model = ["model"]
        output = "a"
        profile = ["cpu", "arm"]
        report = false
        [package.only.arm]
        input-shape = { image = [4, 1, 8, 8] }
        class-names = "names.txt"
        image-input = true
    """
    cpu, arm = json.loads(run("package --config release/p2o.toml --json", config=config).stdout)["manifest"]["models"]
    assert (cpu["inputs"][0]["shape"], cpu["labels"][0]) == ([None, 1, 8, 8], "zero")
    assert (arm["inputs"][0]["shape"], arm["labels"][0]) == ([4, 8, 8, 1], "a")
    only = "--only arm input-shape=image=4,1,8,8 --only arm class-names=release/names.txt --only arm image-input"
    run(f"package release/model -o b --profile cpu --profile arm --no-report {only}")
    assert sha256("release/a/SHA256SUMS") == sha256("b/SHA256SUMS")


@pytest.mark.parametrize("profile", ["cpu --end-to-end", "arm"])
def test_the_tuned_profile_alone_rebuilds_the_same_bytes(run, profile):
    Path("out").mkdir()
    flags = "--calib release/calib.npy --class-names release/names.txt --input-shape image=1,1,8,8 --rename image=x"
    run(f"export release/model -o out/a.onnx --profile {profile} --max-loss 2 --tune-seconds 20 {flags}")
    run("export release/model -o b.onnx --profile out/a.tuned.toml")
    assert sha256("out/a.onnx") == sha256("b.onnx")


def test_a_model_and_a_bundle_say_what_made_them(run):
    flags = "--calib release/calib.npy --precision int8 --class-names release/names.txt --max-loss 5"
    run(f"export release/model -o m.onnx {flags}")
    run(f"package release/model -o b.zip --no-report {flags}")
    alone, (bundled,) = p2o_opt.inspect("m.onnx"), p2o_opt.inspect("b.zip").models
    made = alone.provenance
    assert made.source == {
        "program": sha256(MODEL / "inference.json"),
        "weights": sha256(MODEL / "inference.pdiparams"),
    }
    assert made.calibration.sha256 == sha256("release/calib.npy")
    assert made.options == {"class_names": {"sha256": sha256("release/names.txt")}}
    assert (made.settings["precision"], made.settings["accuracy"]["max_loss"]) == ("int8", 5)
    assert (made, alone.profile, alone.min_onnxruntime) == (bundled.provenance, "cpu", bundled.min_onnxruntime)
    for name in ("m.onnx", "b.zip"):
        shown = run(f"inspect {name} --check").stdout
        assert all(word in shown for word in (made.source["weights"], "int8", "or later", p2o_opt.__version__))


def test_an_archive_is_recorded_by_its_own_sum(run):
    archive = shutil.make_archive("model", "gztar", "release", "model")
    run("export model.tar.gz -o m.onnx")
    assert p2o_opt.inspect("m.onnx").provenance.source == {"archive": sha256(archive)}


def test_inspect_fails_a_build_only_if_asked(run):
    run("inspect release/model --profile npu")
    result = json.loads(run("inspect release/model --profile npu --check --json", 1).stdout)
    assert "npu" in result["error"] and result["target"]["problems"]
    run("inspect release/model --profile npu --input-shape image=1,1,8,8 --check")
    run("package release/model -o b --no-report")
    Path("b/run.py").write_text("")
    assert "run.py is changed" in run("inspect b --check", 1).stdout


@pytest.mark.parametrize(
    "line",
    [
        "export release/model --precision fp32 --tune-seconds 5",
        "export release/model --precision int8-weights --tune-seconds 5",
        "export release/model --max-loss 0",
        "export release/model --exclude Conv",
        "export release/model --threads 2",
        "export release/model --profile arm --calib release/calib.npy --threads 2",
        "export release/model --profile cpu:fp32 --precision int8",
        "export release/model --profile cpu --profile arm",
        "export release/model --input-shape image=1,1,8,8 --input-shape image=2,1,8,8",
        "export release/model --enable onnxsim --disable onnxsim",
        "export release/model --characters 123",
        "export release/model --profile mnn -o m.mnn --onnxruntime 1.18",
        "package release/model --profile mnn -o b --ort",
        "bench m.mnn --layers",
        "export release/model --precision int8-weights --exclude Convv",
        "package release/model -o b --precision int8-weights --exclude Convv",
        "package release/model release/model -o b --characters 123",
        "package release/model -o b --error-budget 0.1",
        "package release/model -o b --only arm cut-nms",
        "package release/model -o b --only cpu calib=release/calib.npy",
        "package release/model -o b --profile cpu --profile arm:int8-weights --only cpu max-loss=1",
        "package release/model -o b --profile cpu:fp32 --precision int8",
    ],
)
def test_no_option_is_ignored(run, line):
    run(line, 2)
    assert [path.name for path in Path().iterdir()] == ["release"]


@pytest.mark.parametrize("name", main.commands)
def test_each_command_has_an_example_and_fails_in_json(run, name):
    assert f"p2o-opt {name}" in run(f"{name} --help").stdout.partition("Example")[2]
    assert "--nonsense" in json.loads(run(f"{name} --nonsense --json", 2).stdout)["error"]
    assert "nowhere" in json.loads(run(f"{name} --config nowhere --json", 1).stdout)["error"]


@pytest.mark.parametrize(
    ("words", "offer"),
    [
        ("export m --profile ar", "arm"),
        ("profiles rk", "rknn"),
        ("run m p --preset ppocr-r", "ppocr-rec"),
        ("inspect m --task seg", "segmentation"),
        ("package m --disable onnxsim,onnxo", "onnxsim,onnxoptimizer"),
        ("export m --precision int8-d", "int8-dynamic"),
    ],
)
def test_the_shell_completes_names(words, offer):
    *done, last = words.split()
    assert offer in [each.value for each in ShellComplete(main, {}, "p2o-opt", "").get_completions(done, last)]


@pytest.mark.parametrize("words", ["export m", "export m --calib p", "export m --profile ./my"])
def test_the_shell_completes_files(words):
    *done, last = words.split()
    assert [each.type for each in ShellComplete(main, {}, "p2o-opt", "").get_completions(done, last)] == ["file"]


def test_a_tuned_bundle_rebuilds_each_of_its_models(run):
    for seed, name in enumerate(["one", "two"]):
        weights = np.random.default_rng(seed).normal(size=(16, 8)).astype("f")
        text_model(Path(f"{name}.onnx"), "(float[n,16] x) => (float[n,8] y) { y = MatMul(x, w) }", w=weights)
    np.save("x.npy", np.random.default_rng(0).normal(size=(32, 16)).astype("f"))
    run("package one.onnx two.onnx -o a --calib x.npy --no-report --rename x=z")
    tuned = Path("a/cpu/two/model.tuned.toml")  # so that the two differ, whatever the timing chose
    tuned.write_text(re.sub(r"(?m)^precision = .*$", 'precision = "int8-weights"', tuned.read_text()))
    made = json.loads(run("package one.onnx two.onnx -o b --calib x.npy --no-report --profile a/cpu --json").stdout)
    assert sha256("a/cpu/one/model.onnx") == sha256("b/cpu/one/model.onnx")
    assert made["manifest"]["models"][1]["precision"] == "int8-weights"
    assert "no model/model.tuned.toml" in run("package one.onnx -o c --profile a/cpu", 1).stderr
