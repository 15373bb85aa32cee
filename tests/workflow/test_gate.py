"""The accuracy gate, and the search that it steers."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from click.testing import CliRunner

import p2o_opt
from p2o_opt.cli import main, shell
from p2o_opt.data.dataset import Dataset
from p2o_opt.data.samples import find_samples
from p2o_opt.evaluation.accuracy import AccuracyGate
from p2o_opt.graph.signature import Port
from p2o_opt.quant.int8.mixed_precision import Fallback, _cheapest_choices, _Layer, _measured
from p2o_opt.runtime.measure import cpu_name
from p2o_opt.tasks import Loss
from p2o_opt.workflow.static_int8 import _as_earlier
from p2o_opt.workflow.timer import Timer
from tests.graphs import build, saved
from tests.quant.support import quantizer_for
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
        options = {"precision": "int8", "calib": tmp_path / "calib.npy"} | options
        report = p2o_opt.export(source, tmp_path / "out.onnx", **options)
        want, got = (session(each).run(None, {"x": samples[96:]})[0] for each in (source, tmp_path / "out.onnx"))
        return report, 100 * np.mean(want.max(1) - want[np.arange(len(want)), got.argmax(1)])

    return export


def test_the_layer_that_costs_the_task_goes_back_to_float(fragile, tmp_path):
    report, lost = fragile(data=tmp_path / "data.npy")
    account = report.quantization
    assert (report.task, len(account.sent_back), account.held_out_samples) == ("classification", 1, 256)
    assert lost < 1 < account.loss_without and account.loss.points < 1 and account.speed.all_quantized


def test_the_estimate_is_near_the_true_loss(fragile, tmp_path):
    report, lost = fragile(max_loss=100, data=tmp_path / "data.npy")
    loss = report.quantization.loss
    assert lost > 5 and not report.quantization.sent_back
    assert abs(loss.points - lost) < 2 * loss.margin < lost


@pytest.mark.parametrize("max_loss", [None, 2])
def test_a_model_over_the_limit_is_never_written(max_loss, fragile, tmp_path):
    (tmp_path / "all.toml").write_text('extends = "cpu"\n[quantize.layers]\n"*" = "int8"')
    (tmp_path / "out.onnx").write_bytes(b"earlier")
    with pytest.raises(p2o_opt.Error, match=f"--max-loss is {max_loss or 1}"):
        fragile(profile=tmp_path / "all.toml", max_loss=max_loss)
    assert (tmp_path / "out.onnx").read_bytes() == b"earlier"


def test_a_model_that_fails_only_on_held_out_samples_gives_way_to_float(monkeypatch, tmp_path):
    """The samples of --data are twenty times as large as any that calibration saw."""
    monkeypatch.setattr(Timer, "times", lambda _, models, feed: [1 / (1 + len(model.graph)) for model, _ in models])
    source = saved(build(lambda g, x: g.conv(g.Relu(g.conv(x, 16, 3)), 16, 3), ("N", 8, 4, 4)), tmp_path / "in.onnx")
    samples = np.random.default_rng(0).normal(size=(32, 8, 4, 4)).astype("float32")
    np.save(calib := tmp_path / "calib.npy", samples)
    np.save(data := tmp_path / "data.npy", 20 * samples[::-1])
    assert p2o_opt.export(source, tmp_path / "out.onnx", calib=calib).precision == "int8"
    report = p2o_opt.export(source, tmp_path / "out.onnx", calib=calib, data=data)
    assert report.precision == "fp32" and any("stays float32" in line for line in report.warnings)
    with pytest.raises(p2o_opt.Error, match="--error-budget"):
        p2o_opt.export(source, tmp_path / "out.onnx", calib=calib, data=data, precision="int8")


@pytest.mark.parametrize("change", [lambda x: 255 * x, lambda x: 2 * x - 1, lambda x: x / 255])
def test_arrays_on_another_scale_than_the_yaml_says_give_float_or_a_refusal(change, tmp_path):
    np.save(calib := tmp_path / "calib.npy", change(np.load(DIGITS / "calib.npy")))
    report = p2o_opt.export(DIGITS / "model", tmp_path / "out.onnx", calib=calib, profile="arm")
    assert report.precision == "fp32" and any("gives 0 to 1" in line for line in report.warnings)
    with pytest.raises(p2o_opt.Error, match="gives 0 to 1"):
        p2o_opt.export(DIGITS / "model", tmp_path / "out.onnx", calib=calib, precision="int8")


def after_a_decision(decide):
    def graph(g, x):
        first = g.Relu(g.conv(x, 16, 3))
        x = g.Mul(first, decide(g, g.conv(first, 16, 3)))
        return g.conv(g.Sub(g.Abs(g.Add(g.conv(x, 16, 3), 300)), 300), 16, 3)

    return graph


@pytest.mark.parametrize("decide", [lambda g, x: g.Ceil(g.Sigmoid(x)), lambda g, x: g.Cast(g.Greater(x, -99), to=1)])
def test_the_layers_after_a_decision_are_measured(decide, tmp_path):
    source = saved(build(after_a_decision(decide), (1, 8, 4, 4)), tmp_path / "in.onnx")
    samples = np.random.default_rng(0).normal(size=(33, 8, 4, 4)).astype("float32")
    np.save(tmp_path / "calib.npy", samples[1:])
    report = p2o_opt.export(source, tmp_path / "out.onnx", calib=tmp_path / "calib.npy", precision="int8")
    want, got = (session(each).run(None, {"x": samples[:1]})[0] for each in (source, tmp_path / "out.onnx"))
    assert report.quantization.sent_back and np.linalg.norm(got - want) < 0.12 * np.linalg.norm(want)


def uneven_blocks(g, x):
    """Before each HardSwish, one channel is 50 times as large as the others."""
    gains = np.float32([50] + [1] * 63).reshape(-1, 1, 1, 1)
    for _ in range(6):
        hidden = g.HardSwish(g.Conv(x, g.random.normal(0, 0.15, (64, 64, 1, 1)).astype("float32") * gains))
        x = g.Conv(hidden, g.random.normal(0, 0.25, (64, 64, 1, 1)).astype("float32") / gains.reshape(1, -1, 1, 1))
    return x


def test_a_model_is_equalized_further_before_many_layers_go_back_to_float(tmp_path):
    source = saved(build(uneven_blocks, (1, 64, 12, 12)), tmp_path / "in.onnx")
    samples = np.random.default_rng(0).normal(size=(41, 64, 12, 12)).astype("float32")
    np.save(calib := tmp_path / "calib.npy", samples[1:])
    (tmp_path / "own.toml").write_text('extends = "arm"\n[quantize]\nnoise_per_time = 30.0')
    report = p2o_opt.export(source, tmp_path / "a.onnx", profile=tmp_path / "own.toml", calib=calib)
    tried = {trial.name: trial.chosen for trial in report.tuning.trials}
    assert tried == {"fp32": False, "int8": False, "int8, equalized further": True}
    p2o_opt.export(source, tmp_path / "b.onnx", profile=tmp_path / "a.tuned.toml", calib=calib)
    want, got, again = (
        session(each, literal=True).run(None, {"x": samples[:1]})[0]
        for each in (source, tmp_path / "a.onnx", tmp_path / "b.onnx")
    )
    assert np.linalg.norm(got - want) < 0.12 * np.linalg.norm(want) and np.array_equal(got, again)


def test_a_layer_that_equalization_adds_has_the_precision_of_the_one_before():
    assert _as_earlier(["a", "new", "b", "newer", "c"], {"a": False, "b": True, "c": False}) == ["b", "newer"]


def test_a_model_that_adds_noise_is_measured_with_the_same_draws(tmp_path):
    def vocoder(g, x):
        latent = g.conv(x, 16, 3)
        return g.conv(g.Add(latent, g.RandomNormalLike(latent)), 16, 3)

    source = saved(build(vocoder, (1, 8, 4, 4)), tmp_path / "in.onnx")
    assert 0 < p2o_opt.export(source, tmp_path / "out.onnx", precision="fp16").quantization.error < 0.005


def test_an_error_budget_judges_in_place_of_the_task(fragile):
    report, lost = fragile(error_budget=9)
    assert report.quantization.loss is None and lost > 5


def test_the_last_matching_rule_gives_a_layer_its_precision(fragile, tmp_path):
    (tmp_path / "own.toml").write_text('extends = "cpu"\n[quantize.layers]\n"*" = "fp32"\nt0 = "int8"')
    report, _ = fragile(profile=tmp_path / "own.toml", error_budget=9)
    assert sum(layer.precision == "int8" for layer in report.quantization.layers) == 1


def test_the_summary_gives_the_loss_and_how_sure_it_is(tmp_path):
    flags = ["-o", tmp_path / "out.onnx", "--calib", DIGITS / "calib.npy", "--precision", "int8"]
    printed = CliRunner().invoke(main, list(map(str, ["export", DIGITS / "model", *flags]))).stdout
    assert "task loss" in printed and "±" in printed and "56 held-out samples" in printed and "checked in" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "fp16", "max_loss": 1}, "real samples"),
        ({"max_loss": 1, "error_budget": 1}, "one of them"),
        ({"precision": "fp16", "max_loss": 1, "metric": lambda *_: 0}, "one of them"),
    ],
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
def test_no_other_choice_of_layers_is_both_faster_and_safer(seed):
    random = np.random.default_rng(seed)
    layers = [_Layer(str(index), *random.uniform(0.1, 1, 3) * [1, 3, 1]) for index in range(7)]

    def time_and_sensitivity(flags):
        changes = sum(each.conversion for each, a, b in zip(layers, [False, *flags], flags, strict=False) if a != b)
        pairs = list(zip(layers, flags, strict=True))
        return changes + sum(r.saving for r, f in pairs if not f), sum(r.sensitivity for r, f in pairs if f)

    every = [time_and_sensitivity([bool(bits >> place & 1) for place in range(7)]) for bits in range(128)]
    for kept in list(_cheapest_choices(layers))[:-1:10]:
        time, sensitivity = time_and_sensitivity([each in kept for each in layers])
        assert not any(a < time - 1e-9 and b < sensitivity - 1e-9 for a, b in every)


def test_the_layers_of_a_run_share_its_sensitivity_by_their_noise(monkeypatch):
    def graph(g, x):
        """One layer adds a large offset, which takes up most of its range, and the next removes it."""
        for index in range(40):
            offset = np.full(16, {20: 200, 21: -200}.get(index, 0), np.float32)
            x = g.Conv(x, np.eye(16, dtype=np.float32)[:, :, None, None], offset)
        return x

    _, quantizer = quantizer_for(graph, ("N", 16, "H", "W"))
    shares = [each.sensitivity for each in _measured(quantizer, list(quantizer.layers), lambda model: 1.0)]
    total = 2 * (8 + 3)  # every run measures 1, three are split, and the gradients count as much
    assert shares[20] > 0.7 * (1 + total / 2) and sum(shares) == pytest.approx(total)
    monkeypatch.setattr("p2o_opt.quant.int8.mixed_precision._BY_GRADIENTS", 0)
    shares = [each.sensitivity for each in _measured(quantizer, list(quantizer.layers), lambda model: 1.0)]
    assert shares[20] > 0.8 and sum(shares) == pytest.approx(8 + 3)


def test_a_step_that_overshoots_is_partly_taken_back():
    layers = [_Layer(str(index), 1, 1 + index, 0) for index in range(100)]

    def after(*excesses):
        fallback = Fallback(None, layers, None)
        fallback._measure = lambda: layers
        return fallback, [len(fallback.fewer(excess)) for excess in excesses]

    assert after()[0].more(0.1) is None  # nothing has gone back
    fallback, (kept,) = after(2.8)
    assert kept == pytest.approx(100 * 0.9 / 2.8, abs=4) and fallback.more(0.95) is None
    assert len(fallback.more(0.2)) == pytest.approx(kept + (100 - kept) * (0.9 - 0.2) / (2.8 - 0.2), abs=4)
    assert fallback.more(0.2) is None and fallback.fewer(1.1) is None
    assert after(2.8)[0].more(0.87) is None  # too little to gain for another check


def test_samples_in_which_nothing_is_found_do_not_pass_for_no_loss(tmp_path):
    def silent_detector(g, x):
        return g.Sigmoid(g.Add(g.conv(g.Relu(g.conv(g.Relu(g.conv(x, 16)), 16)), 1), -30))

    source = saved(build(silent_detector, ("N", 3, "H", "W")), tmp_path / "in.onnx")
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(12, 3, 32, 32)).astype("float32"))
    options = {"calib": tmp_path / "x.npy", "task": "text_detection"}
    report = p2o_opt.export(source, tmp_path / "out.onnx", **options)
    assert report.precision == "fp32" and any("finds nothing" in line for line in report.warnings)
    with pytest.raises(p2o_opt.Error, match="finds nothing"):
        p2o_opt.export(source, tmp_path / "out.onnx", precision="int8", **options)


def test_after_a_failed_check_the_next_must_pass_by_a_standard_error_and_few_may_try():
    gate = AccuracyGate(SimpleNamespace(loss=lambda losses, samples: losses[samples[0]]), 1, [0], [1])
    near = Loss(0.2, 0), Loss(0.9, 0.4)
    assert gate.verdict(near).passes
    assert not gate.verdict((Loss(1.01, 9), Loss(0, 0))).passes and gate.verdict(near).passes
    assert not gate.verdict((Loss(0, 0), Loss(1.01, 9))).passes
    assert gate.verdict((Loss(0.2, 0), Loss(0.7, 0.4))).passes and not gate.is_spent
    assert not (gate.verdict(near).passes or gate.verdict(near).passes) and gate.is_spent


def test_a_failed_checks_excess_has_the_doubt_that_the_next_must_overcome():
    gate = AccuracyGate(SimpleNamespace(loss=lambda losses, samples: losses[samples[0]]), 1, [0], [1])
    assert gate.verdict((Loss(0, 0), Loss(1.1, 0.4))).excess == pytest.approx(1.1 + 0.2)


def test_perturbed_samples_may_lose_half_as_much_again():
    gate = AccuracyGate(SimpleNamespace(loss=lambda losses, samples: Loss(losses[samples[0]], 0)), 2, [0], [1], [2])
    assert gate.verdict((1, 1, 2.9)).passes and not gate.verdict((1, 1, 3.1)).passes


def test_int8_holds_in_light_that_its_samples_lack(tmp_path):
    """Half of the channels wake only in the dark, and all the samples are bright but for one black spot."""

    def graph(g, x):
        weight = np.abs(g.random.normal(0, 0.1, (16, 3, 5, 5))) * np.repeat([1, -1], 8).reshape(16, 1, 1, 1)
        bias = -weight.sum((1, 2, 3)) * np.repeat([0.4, 0.6], 8)
        return g.conv(g.Relu(g.conv(g.Relu(g.Conv(x, weight.astype("float32"), bias.astype("float32"))), 32)), 16)

    random = np.random.default_rng(0)
    photos = np.stack([cv2.resize(random.uniform(0.6, 1, (4, 4, 3)), (48, 48)) for _ in range(17)])
    photos = photos.transpose(0, 3, 1, 2).astype("float32")
    photos[:, :, 0, 0] = 0
    np.save(tmp_path / "calib.npy", photos[:16])
    source, out = saved(build(graph, ("N", 3, 48, 48)), tmp_path / "in.onnx"), tmp_path / "out.onnx"
    account = p2o_opt.export(source, out, calib=tmp_path / "calib.npy", precision="int8").quantization
    want, got = (session(each).run(None, {"x": 0.3 * photos[16:]})[0] for each in (source, out))
    assert np.linalg.norm(got - want) < 0.05 * np.linalg.norm(want)
    assert account.perturbed_samples == 36 and not account.sent_back


def test_the_summary_says_what_it_was_timed_on_and_what_loading_takes(tmp_path):
    source = saved(build(lambda g, x: g.conv(x, 16, 3), ("N", 8, 4, 4)), tmp_path / "in.onnx")
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(8, 8, 4, 4)).astype("float32"))
    report = p2o_opt.export(source, tmp_path / "out.onnx", calib=tmp_path / "x.npy", threads=2)
    assert report.tuning.where == f"on 2 threads of {cpu_name()}" and report.footprint.load_ms > 0
    assert "threads = 2" in (tmp_path / "out.tuned.toml").read_text()


def test_a_log_gets_a_line_of_progress_every_few_seconds(monkeypatch, capsys):
    monkeypatch.setattr(shell, "time", SimpleNamespace(monotonic=iter([0, 1, 5, 6, 10]).__next__))
    with shell.progress_bar() as progress:
        for done in range(4):
            progress("Calibrating", done, 4)
    assert capsys.readouterr().err.splitlines() == ["[   5 s] Calibrating, 2 of 4", "[  10 s] Calibrating, 4 of 4"]
