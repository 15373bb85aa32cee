"""Quantization steered by the task."""

from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

import p2o_opt
from p2o_opt.cli import main
from p2o_opt.data.dataset import Dataset
from p2o_opt.data.samples import find_samples
from p2o_opt.graph.signature import Port
from p2o_opt.profiles.quantize import Quantize
from p2o_opt.quant.search import _cheapest_choices, _Run
from p2o_opt.stages.judging import Criterion
from p2o_opt.tasks import Loss
from tests.graphs import build, saved
from tests.support import DIGITS, session


def fragile_classifier(g, x):
    """The third layer's result is a small difference of large numbers, which 8 bits cannot hold."""
    x = g.Tanh(g.conv(g.Relu(g.conv(x, 16, 3)), 16, 3))
    x = g.Sub(g.Abs(g.Add(g.conv(x, 16, 3), 300)), 300)
    x = g.conv(g.Tanh(g.conv(x, 16, 3)), 16, 3)
    return g.Softmax(g.Mul(g.linear(g.Flatten(x), 10), 8))


@pytest.fixture
def fragile(tmp_path):
    samples = np.random.default_rng(0).normal(size=(600, 8, 4, 4)).astype("float32")
    np.save(tmp_path / "calib.npy", samples[:96])
    np.save(tmp_path / "data.npy", samples[96:])
    source = saved(build(fragile_classifier, ("N", 8, 4, 4)), tmp_path / "in.onnx")

    def export(**options):
        """The report, and the true loss where float's probabilities are those of the labels."""
        report = p2o_opt.export(source, tmp_path / "out.onnx", calib=tmp_path / "calib.npy", **options)
        want, got = (session(each).run(None, {"x": samples[96:]})[0] for each in (source, tmp_path / "out.onnx"))
        return report, 100 * np.mean(want.max(1) - want[np.arange(len(want)), got.argmax(1)])

    return export


def test_the_layer_that_costs_the_task_goes_back_to_float(fragile, tmp_path):
    report, lost = fragile(data=tmp_path / "data.npy")
    account = report.quantization
    assert (report.task, len(account.sent_back), account.held_out_samples) == ("classification", 1, 256)
    assert lost < 1 < account.loss_without and account.loss.points < 1 and account.speed.all_quantized
    assert not any("LOSES" in line for line in report.warnings)


def test_the_estimate_is_near_the_true_loss(fragile, tmp_path):
    report, lost = fragile(max_loss=100, data=tmp_path / "data.npy")
    loss = report.quantization.loss
    assert lost > 5 and not report.quantization.sent_back
    assert abs(loss.points - lost) < 2 * loss.margin < lost


def test_over_the_default_is_a_warning_and_over_a_given_loss_a_refusal(fragile, tmp_path):
    (tmp_path / "all.toml").write_text('extends = "cpu"\n[quantize.layers]\n"*" = "int8"')
    report, _ = fragile(profile=tmp_path / "all.toml")
    assert any("LOSES ACCURACY" in line and "points of" in line for line in report.warnings)
    earlier = (tmp_path / "out.onnx").read_bytes()
    with pytest.raises(p2o_opt.Error, match="over the --max-loss of 2"):
        fragile(profile=tmp_path / "all.toml", max_loss=2)
    assert (tmp_path / "out.onnx").read_bytes() == earlier


def test_an_error_budget_judges_in_place_of_the_task(fragile):
    report, lost = fragile(error_budget=9)
    assert report.quantization.loss is None and lost > 5


def test_the_last_matching_rule_gives_a_layer_its_precision(fragile, tmp_path):
    (tmp_path / "own.toml").write_text('extends = "cpu"\n[quantize.layers]\n"*" = "fp32"\nt0 = "int8"')
    report, _ = fragile(profile=tmp_path / "own.toml", error_budget=9)
    assert sum(layer.precision == "int8" for layer in report.quantization.layers) == 1


def test_the_summary_gives_the_loss_and_how_sure_it_is(tmp_path):
    flags = ["-o", tmp_path / "out.onnx", "--calib", DIGITS / "calib.npy"]
    printed = CliRunner().invoke(main, list(map(str, ["export", DIGITS / "model", *flags]))).stdout
    assert "task loss" in printed and "±" in printed and "24 held-out samples" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [({"precision": "fp16", "max_loss": 1}, "real samples"), ({"max_loss": 1, "error_budget": 1}, "one of them")],
)
def test_a_loss_that_cannot_be_held_to_is_refused(options, message, tmp_path):
    with pytest.raises(p2o_opt.Error, match=message):
        p2o_opt.export(DIGITS / "model", tmp_path / "out.onnx", **options)


def test_nothing_is_reported_on_samples_that_were_chosen_on(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(80, dtype="float32").reshape(40, 2))
    ports = [Port("x", "float32", [1, 2])]
    dataset = Dataset(
        *(find_samples(path, ports) for path in (tmp_path / "x.npy", tmp_path / ".." / tmp_path.name / "x.npy"))
    )
    chosen_on, reported_on = ({sample()["x"][0, 0] for sample in part} for part in (dataset.calibration, dataset.test))
    assert (len(chosen_on), len(reported_on), chosen_on & reported_on) == (30, 10, set())


@pytest.mark.parametrize("seed", range(4))
def test_no_other_choice_of_runs_is_both_faster_and_safer(seed):
    random = np.random.default_rng(seed)
    runs = [_Run([str(index)], *random.uniform(0.1, 1, 3) * [1, 3, 1]) for index in range(7)]

    def time_and_sensitivity(flags):
        changes = sum(run.conversion for run, a, b in zip(runs, [False, *flags], flags, strict=False) if a != b)
        pairs = list(zip(runs, flags, strict=True))
        return changes + sum(r.saving for r, f in pairs if not f), sum(r.sensitivity for r, f in pairs if f)

    every = [time_and_sensitivity([bool(bits >> place & 1) for place in range(7)]) for bits in range(128)]
    for kept in list(_cheapest_choices(runs))[:-1:10]:
        time, sensitivity = time_and_sensitivity([run in kept for run in runs])
        assert not any(a < time - 1e-9 and b < sensitivity - 1e-9 for a, b in every)


def test_samples_in_which_nothing_is_found_do_not_pass_for_no_loss(tmp_path):
    def silent_detector(g, x):
        return g.Sigmoid(g.Add(g.conv(g.Relu(g.conv(g.Relu(g.conv(x, 16)), 16)), 1), -30))

    source = saved(build(silent_detector, ("N", 3, "H", "W")), tmp_path / "in.onnx")
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(12, 3, 32, 32)).astype("float32"))
    options = {"calib": tmp_path / "x.npy", "task": "text_detection"}
    report = p2o_opt.export(source, tmp_path / "out.onnx", **options)
    assert report.quantization.loss is None and any("finds nothing" in line for line in report.warnings)
    with pytest.raises(p2o_opt.Error, match="finds something"):
        p2o_opt.export(source, tmp_path / "out.onnx", max_loss=1, **options)


@pytest.mark.parametrize(
    ("max_loss", "points", "margin", "within"),
    [
        (None, 0.52, 0.2, True),
        (None, 0.52, 0.02, False),
        (None, 0.6, 9, False),
        (1, 0.48, 0.2, False),
        (1, 0.4, 0.2, True),
    ],
)
def test_doubt_counts_a_little_for_a_model_by_default_and_against_it_under_a_given_loss(
    max_loss, points, margin, within
):
    """A loss on 16 samples is taken to double on others."""
    baseline = SimpleNamespace(
        metric=None,
        task=SimpleNamespace(known=True),
        task_is_measurable=True,
        dataset=SimpleNamespace(calibration=[0] * 16),
    )
    criterion = Criterion(baseline, SimpleNamespace(quantize=Quantize(max_loss=max_loss)))
    assert (criterion.excess(Loss(points, margin)) <= 1) == within
