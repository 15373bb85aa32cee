"""`--precision auto`. A timer that counts operators stands in for timing, which a test cannot rely on."""

import json

import numpy as np
import onnx_ir as ir
import pytest
from click.testing import CliRunner

import p2o_opt
from p2o_opt.cli import main
from p2o_opt.graph.model import census
from p2o_opt.graph.query import producer
from p2o_opt.workflow.timer import Timer
from tests.graphs import build, saved
from tests.support import DIGITS
from tests.workflow.test_gate import fragile  # noqa: F401

MODEL, CALIB = DIGITS / "model", DIGITS / "calib.npy"


@pytest.fixture
def prices(monkeypatch):
    table = {}

    def times(self, models, feed):
        return [100 + sum(table.get(op, 0) * count for op, count in census(model).items()) for model, _ in models]

    monkeypatch.setattr(Timer, "times", times)
    return table


def test_the_fastest_within_the_loss_is_chosen_and_its_profile_builds_it_again(fragile, prices, tmp_path):  # noqa: F811
    prices["DequantizeLinear"] = -1
    report, lost = fragile(precision=None)
    names, chosen = zip(*((trial.name, trial.chosen) for trial in report.tuning.trials), strict=True)
    assert (names, chosen) == (("fp32", "int8", "int8, 1 layer back in float"), (False, False, True))
    assert report.precision == "int8" and lost < 1
    tuned = (tmp_path / "out.onnx").read_bytes()
    prices["DequantizeLinear"] = 5
    again, _ = fragile(precision=None, profile=(tmp_path / "out.tuned.toml").rename(tmp_path / "board.toml"))
    assert (tmp_path / "out.onnx").read_bytes() == tuned and again.tuning is None


def test_float_is_written_when_int8_does_not_pay(prices, tmp_path):
    prices["DequantizeLinear"] = 1
    report = p2o_opt.export(MODEL, tmp_path / "out.onnx", precision="auto", calib=CALIB)
    assert (report.precision, report.quantization) == ("fp32", None)
    p2o_opt.export(MODEL, tmp_path / "again.onnx", profile=report.tuning.profile, calib=CALIB)
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "again.onnx").read_bytes()


@pytest.mark.parametrize(("price", "kept"), [(10, False), (-10, True)])
def test_a_pass_is_left_out_where_it_is_slower(price, kept, prices, tmp_path):
    prices["Conv"] = price
    model = build(lambda g, x: g.conv(g.Add(g.HardSwish(g.conv(x, 32)), 0.2), 32, 3, groups=32))
    report = p2o_opt.export(saved(model, tmp_path / "in.onnx"), tmp_path / "out.onnx", precision="auto")
    assert ("scale_as_conv" in report.passes) == kept


@pytest.mark.parametrize(("large", "in_float"), [(50, 2), (-50, 0)])
def test_the_first_layers_stay_float_where_integers_are_slower_on_large_maps(large, in_float, monkeypatch, tmp_path):
    def price(node):
        is_integer = node.op_type == "Conv" and producer(node.inputs[1], "DequantizeLinear")
        return 0 if not is_integer else large if node.inputs[0].shape[2] == 16 else -200

    def graph(g, x):
        x = g.Relu(g.conv(g.Relu(g.conv(x, 16, 3)), 16, 3))
        x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
        return g.conv(g.Relu(g.conv(x, 32, 3)), 32, 3)

    monkeypatch.setattr(Timer, "times", lambda _, models, feed: [1000 + sum(map(price, m.graph)) for m, _ in models])
    source, calib = saved(build(graph, (1, 8, 16, 16)), tmp_path / "in.onnx"), tmp_path / "calib.npy"
    np.save(calib, np.random.default_rng(0).normal(size=(16, 8, 16, 16)).astype("float32"))
    report = p2o_opt.export(source, tmp_path / "out.onnx", precision="auto", calib=calib)
    assert sum(row.precision == "fp32" for row in report.quantization.layers) == in_float
    p2o_opt.export(source, tmp_path / "again.onnx", profile=report.tuning.profile, calib=calib)
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "again.onnx").read_bytes()


def test_tuning_ends_when_its_time_is_up(prices, tmp_path):
    prices["DequantizeLinear"] = -1
    report = p2o_opt.export(MODEL, tmp_path / "out.onnx", precision="auto", calib=CALIB, tune_seconds=1e-6)
    assert report.precision == "fp32" and any("--tune-seconds" in line for line in report.warnings)


@pytest.mark.parametrize(("profile", "precision"), [("npu", "int8"), ("rknn", "fp32")])
def test_a_target_that_cannot_be_timed_gets_the_lowest_precision_that_it_takes(profile, precision, tmp_path):
    report = p2o_opt.export(
        MODEL, tmp_path / "o.onnx", calib=CALIB, profile=profile, input_shapes={"image": (1, 1, 8, 8)}
    )
    assert (report.precision, report.tuning) == (precision, None)


def test_the_graph_that_is_chosen_is_dumped_with_its_plan(prices, tmp_path):
    prices["DequantizeLinear"] = -1
    report = p2o_opt.export(MODEL, tmp_path / "out.onnx", calib=CALIB, dump=tmp_path / "dump")
    (plan,), (graph,) = (list((tmp_path / "dump").glob(name)) for name in ("*-plan.tsv", "*-quantized.onnx"))
    assert census(ir.load(graph)) == report.after.operators
    roles = dict(line.split("\t")[:2] for line in plan.read_text().splitlines())
    assert {row.name for row in report.quantization.layers if row.precision == "int8"} == {
        n for n in roles if roles[n] == "conv"
    }


def test_the_summary_lists_the_candidates(prices, tmp_path):
    prices["DequantizeLinear"] = -1
    command = list(map(str, ["export", MODEL, "-o", tmp_path / "out.onnx", "--calib", CALIB, "--precision", "AUTO"]))
    printed = CliRunner().invoke(main, command).stdout
    assert all(part in printed for part in ("chosen", "out.tuned.toml"))


def test_with_the_real_timer(tmp_path):
    command = ["export", MODEL, "-o", tmp_path / "out.onnx", "--calib", CALIB, "--precision", "auto", "--json"]
    trials = json.loads(CliRunner().invoke(main, list(map(str, command))).stdout)["tuning"]["trials"]
    assert sum(trial["chosen"] for trial in trials) == 1 and all(trial["time"] > 0 for trial in trials)


def test_under_arm_the_host_chooses_nothing(tmp_path, monkeypatch):
    monkeypatch.delattr("p2o_opt.workflow.timer.take_turns")
    report = p2o_opt.export(MODEL, tmp_path / "out.onnx", profile="rpi5", precision="auto", calib=CALIB)
    assert "not timed" in report.tuning.where and {"fp32", "fp16"} <= {trial.name for trial in report.tuning.trials}
    assert len({trial.time for trial in report.tuning.trials}) == len(report.tuning.trials)
    speed = p2o_opt.export(MODEL, tmp_path / "out.onnx", profile="arm:int8", calib=CALIB).quantization.speed
    assert "not timed" in speed.where
