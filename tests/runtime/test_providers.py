"""Each provider is set up as its own documentation asks. Those that no test machine has meet a recording session."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import p2o_opt
from p2o_opt.inference import providers
from p2o_opt.inference.providers import CPU, CUDA, TENSORRT, XNNPACK, ProviderError, fallback_notes, profiled_nodes
from p2o_opt.runtime.providers import median_times
from tests.boards import dense, text_model

FEED = {"x": np.ones((1, 4, 16), np.float32)}


@pytest.fixture
def recorded(monkeypatch):
    """Opens a session in an onnxruntime that has every provider, and returns what it was asked for."""

    def session(model, options, providers, enable_fallback):
        names = [name for name, _ in providers]
        return SimpleNamespace(options=options, chain=providers, get_providers=lambda: names, disable_fallback=list)

    monkeypatch.setattr(providers, "_BUILT_IN", (TENSORRT, CUDA, XNNPACK, CPU))
    monkeypatch.setattr(providers.ort, "InferenceSession", session)
    return lambda *arguments: providers.open_session("m.onnx", *arguments)


def test_xnnpack_gets_the_threads_and_the_session_none(recorded):
    session = recorded("xnnpack", {}, 4)
    assert session.chain == [(XNNPACK, {"intra_op_num_threads": "4"})]
    assert session.options.intra_op_num_threads == 1
    assert session.options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert recorded("xnnpack", {}, 0).chain == [(XNNPACK, {"intra_op_num_threads": str(os.cpu_count())})]


def test_tensorrt_has_cuda_behind_it_on_the_same_gpu(recorded):
    settings = {"device_id": "1", "trt_int8_enable": "1"}
    assert recorded("TensorRT", settings).chain == [(TENSORRT, settings), (CUDA, {"device_id": "1"})]


def profile(*nodes):
    """Three runs of 100 microseconds, in which each node takes 30, then 10, then 20."""
    events = [{"cat": "Session", "name": "model_run", "ts": 100 * run, "dur": 99} for run in range(3)]
    for run, duration in enumerate([30, 10, 20]):
        for op, provider in nodes:
            about = {"op_name": op, "provider": provider}
            events.append({"cat": "Node", "name": f"{op}_kernel_time", "ts": 100 * run, "dur": duration, "args": about})
    return events


def test_a_profile_says_who_ran_each_node_and_for_how_long():
    nodes = profiled_nodes(profile(("TRTKernel", TENSORRT), ("NonZero", CUDA), ("Unique", CPU)), "tensorrt")
    assert [node.ms for node in nodes] == pytest.approx([0.015] * 3)
    assert fallback_notes(nodes, "tensorrt") == [
        "tensorrt left these nodes of the model to cuda: 1 NonZero.",
        "tensorrt left these nodes of the model to the CPU: 1 Unique.",
    ]


def test_a_provider_that_only_copies_has_not_run_the_model():
    with pytest.raises(ProviderError, match=r"takes no node.*run on cuda"):
        profiled_nodes(profile(("MemcpyFromHost", TENSORRT), ("Conv", CUDA)), TENSORRT)


def test_a_broken_plugin_stops_only_itself(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime_ep_broken.py").write_text("raise OSError('libdriver.so is missing')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    model = dense(tmp_path / "m.onnx")
    assert p2o_opt.bench(model, runs=1).results[0].provider == "cpu"
    with pytest.raises(p2o_opt.Error, match=r"onnxruntime_ep_broken does not load \(libdriver.so is missing\)"):
        p2o_opt.bench(model, providers="broken", runs=1)


def test_median_times_rank_the_files(tmp_path):
    text = "(float[1,4,16] x) => (float[1,1,1] y) { big = Tile(x, size) y = ReduceSum(big) }"
    paths = [text_model(tmp_path / f"{n}.onnx", text, size=np.array([n, 1, 1])) for n in (20_000, 1)]
    heavy, light = median_times(paths, FEED, seconds=0.01)
    assert heavy > light > 0  # a million additions against 64


def test_openvinos_device_is_chosen_by_its_metadata():
    devices = [SimpleNamespace(ep_metadata={"ov_device": name}) for name in ("NPU", "GPU.0", "GPU.1", "CPU")]
    for wanted, index in {"cpu": 3, "NPU": 0, "GPU": 1, "GPU.1": 2}.items():
        assert providers._openvino_device(devices, wanted) is devices[index]


def test_a_users_load_config_comes_before_ours():
    given = {"load_config": '{"CPU": {"INFERENCE_PRECISION_HINT": "bf16"}}', "num_of_threads": "3"}
    settings = providers._openvino_settings("CPU", given, threads=1)
    assert list(settings) == ["load_config"]
    assert json.loads(settings["load_config"]) == {
        "CPU": {"INFERENCE_PRECISION_HINT": "bf16", "INFERENCE_NUM_THREADS": "3"}
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"precision": "FP16"}, "INFERENCE_PRECISION_HINT"), ({"load_config": "[]"}, "not a JSON object")],
)
def test_what_the_openvino_plugin_would_ignore_is_refused(settings, message):
    with pytest.raises(ProviderError, match=message):
        providers._openvino_settings("CPU", settings, threads=1)


@pytest.fixture
def openvino_plugin(tmp_path):
    pytest.importorskip("onnxruntime_ep_openvino")
    try:
        p2o_opt.bench(dense(tmp_path / "probe.onnx"), providers="openvino", runs=1)
    except p2o_opt.Error as error:
        assert "finds no hardware" in str(error) and "onnxruntime-openvino" in str(error)
        pytest.skip("the plugin takes no CPU but Intel's")


def test_the_openvino_plugin_runs_on_the_device_asked_for_or_not_at_all(tmp_path, openvino_plugin):
    model = dense(tmp_path / "m.onnx")
    [result] = p2o_opt.bench(model, providers="openvino", runs=2, operators=True).results
    assert [each.op for each in result.operators] == ["(openvino subgraph)"] and not result.fallback
    with pytest.raises(p2o_opt.Error, match=r"no device 'NPU.9'. It has: .*CPU"):
        p2o_opt.bench(model, providers="openvino", provider_options={"device_type": "NPU.9"}, runs=1)


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() < 2, reason="it reads each thread's time from /proc")
def test_the_openvino_plugin_works_on_as_many_threads_as_asked(tmp_path, openvino_plugin):
    weight = np.ones((1024, 1024), np.float32)
    model = text_model(tmp_path / "m.onnx", "(float[512,1024] x) => (float[512,1024] y) { y = MatMul(x, w) }", w=weight)
    script = """
import pathlib, sys, numpy, providers
def times():
    return {path: int(path.read_text().split()[0]) for path in pathlib.Path("/proc/self/task").glob("*/schedstat")}
session, feed = providers.open_session(sys.argv[1], "openvino", threads=1), {"x": numpy.ones((512, 1024), "f")}
session.run(None, feed)
before = times()
for _ in range(20):
    session.run(None, feed)
spent = [ns - before.get(thread, 0) for thread, ns in times().items()]
print(max(spent) / sum(spent))
"""
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    folder = Path(providers.__file__).parent
    share = subprocess.check_output([sys.executable, "-c", script, model], cwd=folder, env=environment)
    assert float(share) > 0.9
