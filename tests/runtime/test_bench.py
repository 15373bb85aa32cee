import json
import os
import platform
import sys

import msgspec
import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import p2o_opt
from p2o_opt.cli import main
from p2o_opt.runtime.measure import MARK, has_a_winner, settled
from p2o_opt.runtime.providers import options_by_provider, run_on
from p2o_opt.runtime.results import compared, paired_ratio, read_benchmark
from p2o_opt.runtime.workloads import workloads
from tests.boards import dense, text_model

SHAPE = {"x": (1, 4, 16)}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return dense(tmp_path_factory.mktemp("bench") / "模型 a.onnx")


@pytest.fixture(scope="module")
def measured(model):
    return p2o_opt.bench(
        model, threads=[1, 2], input_shapes=SHAPE, runs=20, operators=True, save=model.with_name("saved.json")
    )


def with_times(benchmark, *times, **changes):
    pairs = zip(benchmark.results, times, strict=True)
    return msgspec.structs.replace(
        benchmark, results=[msgspec.structs.replace(result, p50_ms=ms, **changes) for result, ms in pairs]
    )


def test_a_sweep_gives_every_figure(measured):
    first, second = measured.results
    assert [(r.provider, r.threads, r.runs) for r in measured.results] == [("cpu", 1, 20), ("cpu", 2, 20)]
    assert first.shapes == {"x": [1, 4, 16]} and measured.warnings == []
    assert 0 < first.p50_ms <= first.p90_ms <= first.p99_ms and min(first.load_ms, first.first_ms, first.per_second) > 0
    assert first.ratio is second.ratio is first.images_per_second is None and first.layers == []
    assert any("MatMul" in each.op or "Gemm" in each.op for each in first.operators) and first.fallback == []


@pytest.fixture(scope="module")
def light_and_heavy(tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("pair"), "(float[n,32,24,24] x) => (float[n,32,24,24] y)"
    heavy = f"{ports} {{ [wide] c = Conv<pads=[3,3,3,3]>(x, w)  [last] y = Neg(c) }}"
    return [
        str(text_model(folder / "light.onnx", f"{ports} {{ y = Neg(x) }}")),
        str(text_model(folder / "heavy.onnx", heavy, w=np.ones((32, 32, 7, 7), "f"))),
    ]


def test_each_shape_has_its_rows_and_its_own_ratios(light_and_heavy, tmp_path):
    flags = f"--input-shape x=1,32,24,24 --input-shape x=4,32,24,24 --runs 8 --layers --json --trace {tmp_path}/t.json"
    results = json.loads(CliRunner().invoke(main, ["bench", *light_and_heavy, *flags.split()]).stdout)["results"]
    assert [(each["shapes"]["x"][0], each["ratio"] is None) for each in results] == [
        (1, True), (1, False), (4, True), (4, False),
    ]  # fmt: skip
    assert results[3]["images_per_second"] == pytest.approx(4 * results[3]["per_second"])
    layers = results[3]["layers"]
    assert max(layers, key=lambda layer: layer["ms"])["op"] == "Conv" and "last" in [each["name"] for each in layers]
    events = [each for each in json.loads((tmp_path / "t.json").read_bytes())["traceEvents"] if each["pid"] == 4]
    assert "heavy.onnx" in events[0]["args"]["name"] and [e["name"] for e in events[1:]] == [e["name"] for e in layers]
    assert events[-1]["ts"] + events[-1]["dur"] == pytest.approx(1000 * sum(e["ms"] for e in layers), abs=len(layers))


def test_a_limit_fails_the_command(light_and_heavy):
    memory = [] if sys.platform == "win32" else ["--max-memory"]
    flags = ["--max-ratio", "--max-load", *memory]

    def run(models, *limits):
        words = [f"{flag}={limit}" for flag, limit in zip(flags, limits, strict=False)]
        return CliRunner().invoke(main, ["bench", *models, "--runs", "8", "--json", *words])

    assert run(light_and_heavy[::-1], 1.1, 1e5, 1e5).exit_code == 0
    done = run(light_and_heavy, 1.1, 1e-3, 1)
    assert done.exit_code == 1 and all(flag in json.loads(done.stdout)["error"] for flag in flags)


@pytest.mark.parametrize(
    "flags",
    [
        "--tolerance 0.05",
        "--seconds 1 --runs 5",
        "--max-ratio 1.1 --threads 1,2",
        "--save a.json --trace a.json",
        "--provider qnn --provider-option a=1 --provider-option a=2",
    ],
)
def test_no_option_is_ignored(model, flags):
    assert CliRunner().invoke(main, ["bench", str(model), *flags.split()]).exit_code == 2


@pytest.mark.skipif(sys.platform == "win32", reason="not measured there")
def test_peak_memory_is_each_models_own(tmp_path):
    text = "(float[1] x) => (float[1] y) { big = Expand(x, size) y = ReduceSum(big) }"
    paths = [text_model(tmp_path / f"{n}.onnx", text, size=np.array([n])) for n in (25_000_000, 1)]
    large, small = p2o_opt.bench(paths, runs=1, warmup=0).results
    assert 95e6 < large.peak_bytes - small.peak_bytes < 220e6


def test_the_interval_is_the_sign_tests():
    """Tables of the binomial give the 2nd and 9th of 10 values, the 40th and 61st of 100, and none for 5."""
    for count, bounds in {5: (None, None), 6: (1, 6), 10: (2, 9), 100: (40, 61)}.items():
        ratio = paired_ratio(np.arange(count, 0, -1.0), np.ones(count))
        assert (ratio.low, ratio.high, ratio.median) == (*bounds, (count + 1) / 2)


def test_the_interval_covers_the_truth_on_a_drifting_machine():
    random, covered = np.random.default_rng(0), 0
    for _ in range(300):
        drift = random.uniform(1, 5, 60)
        ratio = paired_ratio(*(drift * cost * random.lognormal(0, 0.05, 60) for cost in (1.2, 1)))
        covered += ratio.low <= 1.2 <= ratio.high
        assert ratio.high - ratio.low < 0.15
    assert covered >= 0.95 * 300


def test_a_race_goes_on_while_noise_blurs_a_ratio():
    random = np.random.default_rng(0)
    assert not settled(random.lognormal(0, 0.1, (2, 100)).tolist())
    assert settled(random.lognormal(0, 0.1, (2, 5000)).tolist()) and settled([[1.0, 9.0] * 5])


@pytest.mark.parametrize(("medians", "is_over"), [([2, 1], True), ([2, 2.02, 1], True), ([2, 1.02, 1], False)])
def test_a_choice_needs_only_its_fastest_cases_told_apart(medians, is_over):
    times = (np.c_[medians] * np.random.default_rng(0).lognormal(0, 0.1, (len(medians), 30))).tolist()
    assert has_a_winner(times) == is_over and not settled(times)


def test_saved_results_read_back(model, measured):
    assert read_benchmark(model.with_name("saved.json")) == measured


def test_only_a_slowdown_beyond_the_tolerance_is_a_regression(measured):
    verdict = compared(with_times(measured, 10.9, 11.1), with_times(measured, 10, 10, model="renamed.onnx"), 0.1)
    assert len(verdict.regressions) == 1 and "threads 2, x=1,4,16): 10 ms -> 11.1 ms" in verdict.regressions[0]
    assert [result.saved_p50_ms for result in verdict.results] == [10, 10]
    with pytest.raises(p2o_opt.Error, match="no result for"):
        compared(measured, with_times(measured, 1, 1, shapes={"x": [1, 5, 16]}), 0.1)


def test_a_regression_fails_the_command_and_keeps_the_saved_file(model, measured, tmp_path):
    saved = tmp_path / "saved.json"
    saved.write_bytes(before := msgspec.json.encode(with_times(measured, 1e-9, 1e-9)))
    arguments = f"--input-shape x=1,4,16 --runs 6 --json --compare {saved} --save {saved}".split()
    done = CliRunner().invoke(main, ["bench", str(model), *arguments])
    assert done.exit_code == 1 and "slower than saved" in done.stderr
    assert len(json.loads(done.stdout)["regressions"]) == 1 and saved.read_bytes() == before


def test_the_table_has_a_row_for_each_model(model):
    done = CliRunner().invoke(main, ["bench", str(model), str(model), "--runs", "6", "--operators"])
    assert done.exit_code == 0 and "p99" in done.stdout and "time ratio" in done.stdout
    assert done.stdout.count("模型 a.onnx") == 4 and "Dynamic sizes were guessed" in done.stderr


@pytest.mark.parametrize(
    ("text", "message"), [("{", "not a saved benchmark"), ("{}", "not a saved"), ('{"version": 2}', "version 1")]
)
def test_other_json_is_not_a_saved_benchmark(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(p2o_opt.Error, match=message):
        read_benchmark(tmp_path / "a.json")


def test_inputs_come_from_data_or_from_a_static_rival(model, tmp_path):
    np.save(tmp_path / "data.npy", rows := np.random.default_rng(0).random((3, 5, 16), np.float32))
    [load] = workloads([model], {}, tmp_path / "data.npy")
    np.testing.assert_array_equal(np.concatenate([feed["x"] for feed in load.feeds]), rows)
    static = text_model(tmp_path / "static.onnx", "(float[2,7,16] x) => (float[2,7,16] y) { y = Relu(x) }")
    assert [load.feeds[0]["x"].shape for load in workloads([model, static], {}, None)] == [(2, 7, 16)] * 2
    free = text_model(tmp_path / "free.onnx", "(float[n,t,c] x) => (float[n,t,c] y) { y = Relu(x) }")
    assert len({load.feeds[0]["x"].shape for load in workloads([model, free], {}, None)}) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"providers": "nonesuch"}, "no provider 'nonesuch'. It has: .*cpu"),
        ({"input_shapes": {"xx": (1,)}}, "Did you mean 'x'"),
        ({"input_shapes": {"x": (1, 4, 15)}}, "does not fit"),
        ({"threads": -1}, "0 or more"),
        ({"provider_options": {"a": "b"}}, "No chosen provider"),
        ({"python": "no-such-python"}, "was not found"),
        ({"compare": "no-such.json"}, "No such file"),
    ],
)
def test_bad_options_are_explained(model, arguments, message):
    with pytest.raises(p2o_opt.Error, match=message):
        p2o_opt.bench(model, runs=1, **arguments)


@pytest.mark.parametrize("name", ["cut.onnx", "cut.ort"])
def test_a_truncated_model_is_explained(model, tmp_path, name):
    (tmp_path / name).write_bytes(model.read_bytes()[:200])
    with pytest.raises(p2o_opt.Error, match="not a readable"):
        p2o_opt.bench(tmp_path / name)


def test_a_provider_that_takes_no_node_is_an_error(model):
    if "AzureExecutionProvider" not in pytest.importorskip("onnxruntime").get_available_providers():
        pytest.skip("this build has no provider that is sure to take nothing")
    with pytest.raises(p2o_opt.Error, match="takes no node"):
        p2o_opt.bench(model, providers="azure", runs=1)


def test_options_go_to_their_providers():
    assert options_by_provider(["cpu", "qnn", "CUDAExecutionProvider"], {"a": "1", "cuda:b": "2"}) == {
        "cpu": {},
        "qnn": {"a": "1"},
        "CUDAExecutionProvider": {"a": "1", "b": "2"},
    }


def test_run_on_returns_the_outputs_of_each_feed(model):
    weight = onnx.numpy_helper.to_array(onnx.load(model).graph.initializer[0])
    feeds = [{"x": np.random.default_rng(n).random((1, n, 16), np.float32)} for n in (2, 3)]
    outputs, notes = run_on(model, "CPUExecutionProvider", {}, feeds)
    for [got], feed in zip(outputs, feeds, strict=True):
        np.testing.assert_allclose(got, np.maximum(feed["x"] @ weight, 0), atol=1e-5)
    assert notes == []


def test_qnn_says_what_it_left_to_the_cpu(tmp_path):
    pytest.importorskip("onnxruntime_qnn")
    path = text_model(tmp_path / "m.onnx", "(float[1,8] x) => (float[1,8] y) { r = Relu(x) [odd] y = Erf(r) }")
    measured = p2o_opt.bench(path, providers="qnn", runs=1, warmup=0)
    assert [(node.name, node.op) for node in measured.results[0].fallback] == [("odd", "Erf")]
    assert (
        measured.results[0].simulated == (measured.system.machine == "x86_64") == ("simulator" in measured.warnings[0])
    )


@pytest.mark.skipif("P2O_OPT_OPENVINO_PYTHON" not in os.environ, reason="P2O_OPT_OPENVINO_PYTHON is not set")
def test_openvino_races_the_cpu(model):
    python = os.environ["P2O_OPT_OPENVINO_PYTHON"]
    measured = p2o_opt.bench(model, providers=["cpu", "openvino"], python=python, runs=6, operators=True)
    assert [each.op for each in measured.results[1].operators] == ["(openvino subgraph)"]
    assert measured.results[1].provider == "openvino" and measured.results[1].ratio.low > 0


def test_a_models_text_cannot_pass_for_the_answer(tmp_path):
    model = onnx.load(text_model(tmp_path / "m.onnx", "(float[2] x) => (float[2] y) { y = Relu(x) }"))
    model.graph.node[0].name = f"\n{MARK}[]"
    onnx.save(model, tmp_path / "m.onnx")
    assert [each.op for each in p2o_opt.bench(tmp_path / "m.onnx", runs=1, operators=True).results[0].operators] == [
        "Relu"
    ]


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="an ARM core may run it")
def test_an_fp16_model_for_arm_points_to_a_device(tmp_path):
    text = "(float16[1,1,1,1] x) => (float16[1,1,1,1] y) { y = com.microsoft.NhwcFusedConv(x, x) }"
    with pytest.raises(p2o_opt.Error, match=r"ARM cores with fp16.*--device"):
        p2o_opt.bench(text_model(tmp_path / "m.onnx", text))
