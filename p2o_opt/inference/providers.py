"""Sessions on an execution provider, set up as the provider asks, with proof that it really runs the model.

This file stands alone, since `bench` sends it to boards. It needs Python 3.7, numpy and onnxruntime 1.16.
"""

from __future__ import annotations

import functools
import importlib
import json
import os
import pkgutil
import platform
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime as ort

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
OPENVINO, QNN, XNNPACK = "OpenVINOExecutionProvider", "QNNExecutionProvider", "XnnpackExecutionProvider"
# In the metadata of a model whose weights have all 8 bits. x86's usual kernels overflow on those, unless it has VNNI.
FULL_WEIGHTS = "p2o_opt.8_bit_weights"
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_BUILT_IN = tuple(ort.get_available_providers())  # later, this list has the registered plugins too
_OPENVINO_ELSEWHERE = "Its plugin is for Intel's hardware. On another CPU, use the package onnxruntime-openvino."
# Options of the built-in OpenVINO provider that the plugin passes over, and the properties that replace them.
_OPENVINO_PROPERTIES = {
    "cache_dir": "CACHE_DIR",
    "enable_opencl_throttling": "GPU_QUEUE_THROTTLE",
    "enable_qdq_optimizer": "NPU_QDQ_OPTIMIZATION",
    "model_priority": "MODEL_PRIORITY",
    "num_streams": "NUM_STREAMS",
    "precision": "INFERENCE_PRECISION_HINT",
}


class ProviderError(Exception):
    """The provider is missing, does not start, or would leave the whole model to another."""


class BytesPath:
    """For InferenceSession, which takes no name that is not UTF-8, and reads plain bytes as the model itself."""

    def __init__(self, path: str | Path) -> None:
        self.path = path

    def __fspath__(self) -> bytes:
        return os.fsencode(self.path)


class ProfiledNode(NamedTuple):
    """A node as onnxruntime ran it, after its own fusions."""

    name: str
    op: str
    provider: str
    ms: float


def short_name(provider: str) -> str:
    return provider.lower().replace("executionprovider", "")


def full_name(provider: str) -> str:
    """onnxruntime's name for a provider that is installed. Plugins are imported only if no built-in one matches."""
    for name in _BUILT_IN:
        if short_name(name) == short_name(provider):
            return name
    plugins, broken = _plugins()
    for name in plugins:
        if short_name(name) == short_name(provider):
            return name
    present = ", ".join(sorted({short_name(name) for name in [*_BUILT_IN, *plugins]}))
    raise ProviderError(
        f"onnxruntime {ort.__version__} has no provider {provider!r}. It has: {present}. "
        + "".join(f"The plugin {package} does not load ({cause}). " for package, cause in broken.items())
        + "Choose one, or install its plugin or a build of onnxruntime that has it."
    )


def require_provider(provider: str) -> None:
    """Raises ProviderError unless it is installed and finds its hardware."""
    if full_name(provider) not in _BUILT_IN:
        _add_plugin(ort.SessionOptions(), full_name(provider), {}, 0)


def open_session(
    model: str | Path,
    provider: str = CPU,
    settings: Mapping[str, str] | None = None,
    threads: int = 0,
    profile_folder: str | None = None,
) -> ort.InferenceSession:
    """A session on which the provider has started. With 0 threads, it chooses."""
    provider, settings = full_name(provider), dict(settings or {})
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it takes cores from the next session
    if profile_folder:
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(profile_folder, "profile"))
    if provider == QNN:
        settings.setdefault("offload_graph_io_quantization", "0")
    if provider in _BUILT_IN:
        chain = _built_in_chain(options, provider, settings, threads)
    else:
        chain = None
        _add_plugin(options, provider, settings, threads)
    session = ort.InferenceSession(BytesPath(model), options, providers=chain, enable_fallback=False)
    if provider == CPU and _IS_X86 and FULL_WEIGHTS in session.get_modelmeta().custom_metadata_map:
        del session
        options.add_session_config_entry("session.x64quantprecision", "1")  # slower kernels, but only without VNNI
        session = ort.InferenceSession(BytesPath(model), options, providers=chain, enable_fallback=False)
    session.disable_fallback()
    if provider not in session.get_providers():
        raise ProviderError(
            f"The provider {short_name(provider)} did not start. Check its libraries, its driver and its options."
        )
    return session


def checked_session(
    model: str | Path,
    feed: Mapping[str, np.ndarray],
    provider: str = CPU,
    settings: Mapping[str, str] | None = None,
    threads: int = 0,
    timed_runs: int = 0,
) -> tuple[ort.InferenceSession, list[ProfiledNode]]:
    """A session on which the provider has been seen to run nodes, and where each node ran.

    onnxruntime lists a provider even when it takes no node, so only a profile can tell. The profiling is over when
    this returns. The CPU provider needs no proof, and its nodes are listed only with `timed_runs`.
    """
    provider = full_name(provider)
    if provider == CPU and not timed_runs:
        return open_session(model, provider, settings, threads), []
    with tempfile.TemporaryDirectory() as folder:
        session = open_session(model, provider, settings, threads, profile_folder=folder)
        try:
            for _ in range(1 + timed_runs):
                session.run(None, feed)
        finally:
            profile = Path(session.end_profiling())
        return session, profiled_nodes(json.loads(profile.read_bytes()), provider)


def profiled_nodes(events: Sequence[Mapping[str, Any]], provider: str) -> list[ProfiledNode]:
    """The nodes in onnxruntime's profile, each with its mean time over the runs that follow the first."""
    run_ends = sorted(event["ts"] + event["dur"] for event in events if event["name"] == "model_run")
    timed_runs = len(run_ends) - 1
    nodes: dict[str, ProfiledNode] = {}
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            name, about = event["name"][: -len("_kernel_time")], event["args"]
            node = nodes.setdefault(name, ProfiledNode(name, about["op_name"], about["provider"], 0.0))
            if timed_runs and event["ts"] >= run_ends[0]:
                nodes[name] = node._replace(ms=node.ms + event["dur"] / 1000 / timed_runs)
    working = [node for node in nodes.values() if not node.op.startswith("Memcpy")]
    if working and len(left_to_others(working, provider)) == len(working):
        raise ProviderError(
            f"The provider {short_name(provider)} takes no node of the model, so all of it would run on "
            f"{_in_words(working[0].provider)}. Export it with a profile and a precision that the provider supports."
        )
    return list(nodes.values())


def left_to_others(nodes: Sequence[ProfiledNode], provider: str) -> list[ProfiledNode]:
    return [node for node in nodes if short_name(node.provider) != short_name(provider)]


def fallback_notes(nodes: Sequence[ProfiledNode], provider: str, model: str = "the model") -> list[str]:
    """A sentence for each other provider that ran a part of the model."""
    counts: dict[str, Counter[str]] = {}
    for node in left_to_others(nodes, provider):
        counts.setdefault(node.provider, Counter())[node.op] += 1
    notes = []
    for other, ops in counts.items():
        listed = ", ".join(f"{count} {op}" for op, count in ops.most_common())
        notes.append(f"{short_name(provider)} left these nodes of {model} to {_in_words(other)}: {listed}.")
    return notes


def _in_words(provider: str) -> str:
    return "the CPU" if provider == CPU else short_name(provider)


def _built_in_chain(
    options: ort.SessionOptions, provider: str, settings: dict[str, str], threads: int
) -> list[tuple[str, dict[str, str]]]:
    """The providers to ask for, in order. onnxruntime adds the CPU's at the end."""
    if provider == XNNPACK:  # it has its own threads, which the session's pool would compete with
        settings.setdefault("intra_op_num_threads", str(threads or os.cpu_count() or 1))
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if provider == OPENVINO and threads:
        settings.setdefault("num_of_threads", str(threads))
    if provider == TENSORRT and CUDA in _BUILT_IN:  # so that the nodes which TensorRT declines stay on the GPU
        return [(TENSORRT, settings), (CUDA, {"device_id": settings.get("device_id", "0")})]
    return [(provider, settings)]


@functools.lru_cache(maxsize=1)
def _plugins() -> tuple[dict[str, ModuleType], dict[str, str]]:
    """The providers that come as packages of their own, by name; and why the other such packages do not load."""
    plugins, broken = {}, {}
    for package in pkgutil.iter_modules():
        if package.name == "onnxruntime_qnn" or package.name.startswith("onnxruntime_ep_"):
            try:
                module = importlib.import_module(package.name)
                plugins[module.get_ep_name()] = module
            except Exception as error:  # a missing library or driver can raise anything
                broken[package.name] = str(error)
    return plugins, broken


def _add_plugin(options: ort.SessionOptions, provider: str, settings: dict[str, str], threads: int) -> None:
    plugin = _plugins()[0][provider]
    if not hasattr(ort, "get_ep_devices"):
        raise ProviderError(f"onnxruntime {ort.__version__} loads no plugins. Upgrade it to 1.23 or later.")
    if not any(device.ep_name == provider for device in ort.get_ep_devices()):
        ort.register_execution_provider_library(provider, plugin.get_library_path())
    devices = [device for device in ort.get_ep_devices() if device.ep_name == provider]
    if not devices:
        step = _OPENVINO_ELSEWHERE if provider == OPENVINO else "Check its driver."
        raise ProviderError(f"The provider {short_name(provider)} finds no hardware to run on. {step}")
    if provider == QNN and not {"backend_path", "backend_type"} & set(settings):
        settings["backend_path"] = plugin.get_qnn_htp_path()
    if provider == OPENVINO:
        devices = [_openvino_device(devices, settings.pop("device_type", "CPU"))]
        settings = _openvino_settings(devices[0].ep_metadata["ov_device"], settings, threads)
    options.add_provider_for_devices(devices, settings)


def _openvino_device(devices: Sequence[ort.OrtEpDevice], wanted: str) -> ort.OrtEpDevice:
    """The plugin ignores `device_type` and runs on the first device that it is given. `GPU` also means `GPU.0`."""
    by_name = {device.ep_metadata["ov_device"]: device for device in devices}
    for name in (wanted.upper(), f"{wanted.upper()}.0"):
        if name in by_name:
            return by_name[name]
    raise ProviderError(
        f"OpenVINO finds no device {wanted!r}. It has: {', '.join(by_name)}. Choose one, or check the device's driver."
    )


def _openvino_settings(device: str, settings: dict[str, str], threads: int) -> dict[str, str]:
    """The plugin takes OpenVINO's own properties, as JSON in `load_config`. The user's come before ours."""
    kind = device.partition(".")[0]
    for option, replacement in _OPENVINO_PROPERTIES.items():
        if option in settings:
            raise ProviderError(
                f"The OpenVINO plugin ignores the option {option}. "
                f'Give load_config={{"{kind}": {{"{replacement}": "VALUE"}}}} instead.'
            )
    thread_count = settings.pop("num_of_threads", str(threads))
    try:
        config = json.loads(settings.get("load_config", "{}"))
        properties = config.setdefault(kind, {})
        if kind == "CPU":
            properties.setdefault("INFERENCE_NUM_THREADS", thread_count)  # 0 lets it choose
            properties.setdefault("INFERENCE_PRECISION_HINT", "f32")  # or it computes in bfloat16 where the CPU can
    except (ValueError, AttributeError) as error:
        raise ProviderError(
            f'load_config is not a JSON object such as {{"CPU": {{"NUM_STREAMS": "1"}}}} ({error}). Correct it.'
        ) from error
    return {**settings, "load_config": json.dumps(config)}
