"""Profiles for ARM: which cores can run their files, and what their summaries say."""

import numpy as np
import pytest
from click.testing import CliRunner

import p2o_opt
from p2o_opt.cli import main
from p2o_opt.inference import cores
from p2o_opt.inference.providers import open_session
from p2o_opt.profiles import load_profile
from tests.graphs import build, saved
from tests.support import DIGITS, session

SHAPE = (1, 32, 12, 12)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boards")
    saved(build(lambda g, x: g.conv(g.HardSwish(g.conv(x, 64)), 32), SHAPE), folder / "in.onnx")
    np.save(folder / "calib.npy", np.random.default_rng(0).standard_normal((24, *SHAPE[1:]), "float32"))
    return folder


@pytest.mark.parametrize(("profile", "tries_fp16"), [("arm", False), ("rpi4", False), ("rpi5", True)])
def test_auto_tries_fp16_only_where_every_core_has_it(profile, tries_fp16, work):
    report = p2o_opt.export(work / "in.onnx", work / "out.onnx", profile=profile, calib=work / "calib.npy")
    assert ("fp16" in [trial.name for trial in report.tuning.trials]) == tries_fp16


def test_plain_arm_loads_in_the_onnxruntime_that_apps_have(work):
    report = p2o_opt.export(work / "in.onnx", work / "out.onnx", profile="arm")
    assert int(report.min_onnxruntime.split(".")[1]) <= 21


@pytest.mark.parametrize(("board", "core"), [("rpi4", "Cortex-A72"), ("rpi5", "Cortex-A76")])
def test_a_summary_names_the_core_the_unit_and_the_next_step(board, core, work):
    command = ["export", str(work / "in.onnx"), "-o", str(work / "out.onnx"), "--profile", board]
    said = " ".join(CliRunner().invoke(main, command).stdout.split())
    assert f"M instructions on a {core}" in said and "--device ssh://" in said


def test_the_report_of_an_arm_file_has_no_time_from_this_machine(tmp_path):
    bundle = p2o_opt.package(DIGITS / "model", tmp_path / "bundle", profiles="rpi4")
    page = (tmp_path / "bundle/report.html").read_text(encoding="utf-8")
    assert "M instructions on a Cortex-A72" in page and "Median latency" not in page
    assert 0 < bundle.reports[0].estimate.exported <= bundle.reports[0].estimate.baseline


def test_eight_bit_weights_do_not_saturate_in_a_runners_session(tmp_path):
    """Without VNNI, two products of 255 and 127 overflow the 16 bits that x86 adds them in."""
    source = saved(build(lambda g, x: g.Conv(x, np.ones((32, 32, 1, 1), "float32")), SHAPE), tmp_path / "in.onnx")
    x = np.random.default_rng(0).uniform(0.8, 1, (24, *SHAPE[1:])).astype("float32")
    np.save(tmp_path / "calib.npy", x)
    p2o_opt.export(source, tmp_path / "arm.onnx", profile="arm:int8", calib=tmp_path / "calib.npy")
    (got,) = open_session(tmp_path / "arm.onnx").run(None, {"x": x[:1]})
    np.testing.assert_allclose(got[0, 0], x[0].sum(axis=0), rtol=0.02)
    p2o_opt.export(source, tmp_path / "any.onnx", profile="portable:int8", calib=tmp_path / "calib.npy")
    (got,) = session(tmp_path / "any.onnx").run(None, {"x": x[:1]})  # with no option at all
    np.testing.assert_allclose(got[0, 0], x[0].sum(axis=0), rtol=0.02)


@pytest.mark.parametrize("profile", ["arm", "rpi4", "npu", "rknn", "tensorrt", "web"])
def test_other_hardware_than_x86_keeps_eight_bits(profile):
    assert load_profile(profile).quantize.weight_bits == 8


@pytest.mark.parametrize(("system", "has"), [("Darwin", False), ("Windows", True)])
def test_onnxruntime_has_no_fp16_kernels_for_apple(system, has, monkeypatch, tmp_path):
    monkeypatch.setattr(cores, "_CPUINFO", tmp_path / "absent")
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    monkeypatch.setattr("platform.system", lambda: system)
    assert cores.has_fp16_cores() == has
