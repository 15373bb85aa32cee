"""The C++ example, built as its CMake file says. CONTRIBUTING.md lists what these tests need."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import p2o_opt
from p2o_opt.deploy.cpp_example import GOLDEN, add_golden, add_sources
from p2o_opt.runtime.devices import find_device
from p2o_opt.runtime.providers import median_times
from tests.boards import dense, put_on_path, ssh_board, text_model

ONNXRUNTIME = os.environ.get("P2O_OPT_ONNXRUNTIME_ROOT")
ARM_LIBRARY = os.environ.get("P2O_OPT_ARM_LIBRARY")
pytestmark = [
    pytest.mark.skipif(not (ONNXRUNTIME and shutil.which("cmake")), reason="needs cmake and P2O_OPT_ONNXRUNTIME_ROOT"),
    pytest.mark.xdist_group("cpp"),  # so that it is built once
]
# onnxruntime reads /proc/cpuinfo, and crashes on the host's.
CORTEX_A76 = """processor : {}
Features : fp asimd atomics fphp asimdhp asimdrdm asimddp
CPU implementer : 0x41
CPU architecture : 8
CPU variant : 0x0
CPU part : 0xd0b
CPU revision : 0

"""
X = np.float32([[1, -2, np.inf], [np.nan, 5, 6]])


def build(folder, *flags, target="run_model", extra=None):
    """`extra` has code for the end of a source file."""
    add_sources(folder)
    for name, code in (extra or {}).items():
        with (folder / "cpp" / name).open("a", encoding="utf-8") as file:
            file.write(code)
    flags = [f"-DONNXRUNTIME_ROOT={ONNXRUNTIME}", "-DCMAKE_BUILD_TYPE=None", "-DCMAKE_CXX_FLAGS=-Wall -Werror", *flags]
    subprocess.run(["cmake", "-S", "cpp", "-B", "build", *flags], cwd=folder, check=True)
    subprocess.run(["cmake", "--build", "build", "--target", target], cwd=folder, check=True)
    return folder / "build" / target


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    return build(tmp_path_factory.mktemp("cpp"))


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def check(binary, folder, wanted, tolerance, kind="float"):
    """The example's verdict on a Cast of X."""
    to = {"float": 1, "float16": 10, "bool": 9}[kind]
    model = text_model(folder / "m.onnx", f"(float[2,3] x) => ({kind}[2,3] y) {{ y = Cast<to={to}>(x) }}")
    add_golden(folder, {"x": X}, {"y": wanted}, [tolerance])
    return run(binary, "--runs", "2", model, folder / GOLDEN)


@pytest.mark.parametrize(
    ("kind", "wanted", "tolerance", "status", "words"),
    [
        ("float", X, 1e-3, 0, "ok    output 0 has error 0 (limit 0.001)"),
        ("float", X * 1.25, 0.21, 0, "error 0.2 "),
        ("float", X * 1.25, 0.19, 1, "FAIL  output 0 has error 0.2 "),
        ("float", np.nan_to_num(X), 0.4, 1, "error inf"),
        ("float", X.T, 0.4, 1, "error inf"),
        ("float", X.T, None, 0, "values not compared"),
        ("float", X[0], None, 1, "another type or rank"),
        ("float", X.astype(np.float64), 0.4, 1, "another type or rank"),
        ("float16", X.astype(np.float16) * 2, 0.4, 1, "error 0.5 "),
        ("bool", X != 5, 0.2, 0, "error 0.167 "),
    ],
)
def test_it_judges_outputs_as_the_python_runner_does(binary, tmp_path, kind, wanted, tolerance, status, words):
    got, printed = check(binary, tmp_path, wanted, tolerance, kind)
    assert got == status and words in printed and "of 2 runs" in printed


def test_bad_files_and_arguments_are_explained(binary, tmp_path):
    check(binary, tmp_path, X, 0.1)
    model, golden, cut = tmp_path / "m.onnx", tmp_path / GOLDEN, tmp_path / "cut.tensors"
    cut.write_bytes(golden.read_bytes()[:-9])
    for arguments, status, words in [
        ([model, cut], 1, "cut short"),
        ([model, model], 1, "not a .tensors file"),
        ([model, tmp_path / "none"], 1, "cannot read"),
        ([golden, golden], 1, "Protobuf parsing failed"),
        (["--provider", "Nonesuch", model, golden], 1, "Unknown provider"),
        (["--threads", "two", model, golden], 2, "two is no count"),
        ([model, golden, "--threads", "2"], 2, "options go before"),
        ([], 2, "usage"),
    ]:
        got, printed = run(binary, *arguments)
        assert got == status and words in printed, arguments


def test_bench_measures_with_it_here(binary, tmp_path):
    model = dense(tmp_path / "m.onnx")
    measured = p2o_opt.bench([model, model], binary=binary, input_shapes={"x": (2, 3, 16)}, runs=7, operators=True)
    first, second = measured.results
    assert (measured.system.python, first.runs) == ("", 7) and second.ratio.low > 0
    assert min(first.load_ms, first.first_ms, first.p50_ms) > 0
    assert any("MatMul" in each.op or "Gemm" in each.op for each in first.operators)
    with pytest.raises(p2o_opt.Error, match=r"fails on this machine.*Got: 15 Expected: 16"):
        median_times([model], {"x": np.ones((1, 1, 15), np.float32)}, device=find_device(None, binary=binary))
    with pytest.raises(p2o_opt.Error, match="cannot start the provider 'cuda'"):
        p2o_opt.bench(model, binary=binary, providers="cuda")


def test_bench_measures_with_it_on_a_board_without_python(binary, tmp_path, monkeypatch):
    model = text_model(tmp_path / "a 'b'.onnx", '(float[2] "in \\"x\\"") => (float[2] y) { y = Relu("in \\"x\\"") }')
    with ssh_board(tmp_path, monkeypatch) as url:
        put_on_path(tmp_path / "bin", "python3", "exit 127", monkeypatch)
        [result] = p2o_opt.bench(model, device=url, binary=binary, seconds=0.01).results
    assert result.runs >= 10 and result.shapes == {'in "x"': [2]} and result.peak_bytes > result.idle_bytes


@pytest.mark.skipif(
    not (ARM_LIBRARY and shutil.which("aarch64-linux-gnu-g++") and shutil.which("qemu-aarch64")),
    reason="needs Debian's g++-aarch64-linux-gnu and qemu-user, and P2O_OPT_ARM_LIBRARY",
)
def test_an_aarch64_build_runs_under_the_emulator(tmp_path, monkeypatch):
    cross = ["-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++"]
    program = build(tmp_path, *cross, f"-DONNXRUNTIME_LIBRARY={Path(ARM_LIBRARY).absolute()}")
    (tmp_path / "root/proc").mkdir(parents=True)
    (tmp_path / "root/lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    (tmp_path / "root/proc/cpuinfo").write_text("".join(CORTEX_A76.format(n) for n in range(os.cpu_count())))
    command = shlex.join(["qemu-aarch64", "-cpu", "cortex-a76", "-L", str(tmp_path / "root"), str(program)])
    emulated = put_on_path(tmp_path / "bin", "emulated", f'exec {command} "$@"', monkeypatch)
    status, printed = check(emulated, tmp_path, X, 1e-3)
    assert status == 0 and "ok    output 0" in printed
    assert p2o_opt.bench(dense(tmp_path / "d.onnx"), binary=emulated, runs=2).system.machine == "aarch64"
