"""The measuring script. It runs here or on a board, so it needs only Python 3.7, numpy and onnxruntime.

    python measure.py JOB.json TASK [CASE]

A job lists cases, each a model with its inputs, provider and threads. The answer is one line of JSON after MARK.
"""

from __future__ import annotations

import functools
import importlib
import json
import os
import pkgutil
import platform
import random
import signal
import sys
import time
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime as ort

MARK = "p2o-opt answer: "
CPU, QNN = "CPUExecutionProvider", "QNNExecutionProvider"
MIN_RUNS, MAX_RUNS, PROFILED_RUNS = 10, 20_000, 5
OVERTIME = 4  # how many times its seconds a race may take, while noise blurs a ratio
# These providers have their own pools of threads.
THREAD_OPTIONS = {"OpenVINOExecutionProvider": "num_of_threads", "XnnpackExecutionProvider": "intra_op_num_threads"}


class Refusal(Exception):
    """The job asks for what this machine does not have."""


def short(provider: str) -> str:
    return provider.lower().replace("executionprovider", "")


@functools.lru_cache(maxsize=1)
def plugins() -> dict[str, Any]:
    """Providers that come as packages of their own, such as onnxruntime-qnn."""
    found = {}
    for package in pkgutil.iter_modules():
        if package.name == "onnxruntime_qnn" or package.name.startswith("onnxruntime_ep_"):
            module: Any = importlib.import_module(package.name)
            found[module.get_ep_name()] = module
    return found


def resolve(provider: str) -> str:
    present = [*ort.get_available_providers(), *plugins()]
    for name in present:
        if short(name) == short(provider):
            return name
    raise Refusal(
        f"onnxruntime {ort.__version__} has no provider {provider!r}. It has: "
        f"{', '.join(sorted(set(map(short, present))))}. Choose one, or install a build of onnxruntime that has it."
    )


def load(case: dict[str, Any], provider: str, profile: bool = False) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = case["threads"]
    options.enable_profiling = profile
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it would take cores from the next case
    settings = dict(case["options"])
    if provider in THREAD_OPTIONS and case["threads"]:
        settings.setdefault(THREAD_OPTIONS[provider], str(case["threads"]))
    plugin = plugins().get(provider)
    if provider == QNN:
        settings.setdefault("offload_graph_io_quantization", "0")
        if plugin and not {"backend_path", "backend_type"} & set(settings):
            settings["backend_path"] = plugin.get_qnn_htp_path()
    if plugin:
        options.add_provider_for_devices(devices(provider), settings)
    chosen = None if plugin else [(provider, settings)]
    session = ort.InferenceSession(case["model"], options, providers=chosen, enable_fallback=False)
    session.disable_fallback()
    if provider not in session.get_providers():
        raise Refusal(f"The provider {short(provider)} did not start. Check its libraries, its driver and its options.")
    return session


def devices(provider: str) -> list[Any]:
    if not any(device.ep_name == provider for device in ort.get_ep_devices()):
        ort.register_execution_provider_library(provider, plugins()[provider].get_library_path())
    found = [device for device in ort.get_ep_devices() if device.ep_name == provider]
    if not found:
        raise Refusal(f"The provider {short(provider)} finds no hardware to run on. Check its driver.")
    return found


def feeds(case: dict[str, Any]) -> list[dict[str, np.ndarray]]:
    with np.load(case["feeds"]) as arrays:
        return [{name: arrays[key] for name, key in keys.items()} for keys in case["keys"]]


def timed(session: ort.InferenceSession, feed: dict[str, np.ndarray]) -> float:
    start = time.perf_counter()
    session.run(None, feed)
    return 1000 * (time.perf_counter() - start)


def peak_memory() -> int | None:
    """In bytes. getrusage would count the parent's memory too on Linux."""
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    status = Path("/proc/self/status")
    lines = status.read_bytes().splitlines() if status.exists() else []
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith(b"VmHWM:")), None)


def nodes(case: dict[str, Any], provider: str, feed: dict[str, np.ndarray], runs: int) -> list[dict[str, Any]]:
    """The nodes that ran, each with its provider and its mean time over `runs` runs that follow the first."""
    session = load(case, provider, profile=True)
    for _ in range(1 + runs):
        session.run(None, feed)
    events = json.loads(Path(session.end_profiling()).read_bytes())
    warm = min(event["ts"] + event["dur"] for event in events if event["name"] == "model_run")
    found: dict[str, dict[str, Any]] = {}
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            name, about = event["name"][: -len("_kernel_time")], event["args"]
            node = found.setdefault(name, {"name": name, "op": about["op_name"], "on": about["provider"], "ms": 0.0})
            if runs and event["ts"] >= warm:
                node["ms"] += event["dur"] / 1000 / runs
    if found and all(node["on"] != provider for node in found.values()):
        raise Refusal(
            f"The provider {short(provider)} takes no node of the model, so all of it would run on the CPU. "
            "Export it with a profile and a precision that the provider supports."
        )
    return list(found.values())


def describe(provider: str) -> dict[str, Any]:
    system = {
        "os": platform.system(),
        "machine": platform.machine(),
        "cores": os.cpu_count() or 1,
        "python": platform.python_version(),
        "onnxruntime": ort.__version__,
    }
    simulated = provider == QNN and platform.machine().lower() in ("x86_64", "amd64")
    return {"provider": provider, "simulated": simulated, "system": system}


def alone(job: dict[str, Any], index: str) -> dict[str, Any]:
    """What only a fresh process can tell of a case."""
    case = job["cases"][int(index)]
    provider, inputs, idle = resolve(case["provider"]), feeds(case), peak_memory()
    start = time.perf_counter()
    session = load(case, provider)
    load_ms = 1000 * (time.perf_counter() - start)
    first_ms = timed(session, inputs[0])
    for feed in inputs:  # the second run of a shape allocates what later ones use
        session.run(None, feed)
    answer = {"load_ms": load_ms, "first_ms": first_ms, "idle_bytes": idle, "peak_bytes": peak_memory()}
    del session
    runs = PROFILED_RUNS if job["operators"] else 0
    ran = nodes(case, provider, inputs[0], runs) if runs or provider != CPU else []
    return {**describe(provider), **answer, "nodes": ran}


def settled(times: list[list[float]]) -> bool:
    """Whether each median ratio to the first case is known to about 1%, with 95% confidence."""
    reach = 0.98 / len(times[0]) ** 0.5
    low, high = np.quantile(np.divide(times, times[0]), [0.5 - reach, 0.5 + reach], axis=1)
    return bool((high < 1.02 * low).all())


def race(job: dict[str, Any]) -> list[list[float]]:
    """Each case's times. They take turns in a shuffled order, so that the machine's noise falls on all alike."""
    entrants = [(load(case, resolve(case["provider"])), feeds(case)) for case in job["cases"]]
    for session, inputs in entrants:
        for turn in range(job["warmup"] and max(job["warmup"], len(inputs))):
            session.run(None, inputs[turn % len(inputs)])
    times: list[list[float]] = [[] for _ in entrants]
    order, shuffle = list(range(len(entrants))), random.Random(0).shuffle
    start = time.perf_counter()
    for turn in range(job["runs"] or MAX_RUNS):
        spent = (time.perf_counter() - start) / (job["seconds"] * len(entrants))
        if not job["runs"] and turn >= MIN_RUNS and (spent > OVERTIME or (spent > 1 and settled(times))):
            break
        shuffle(order)
        for index in order:
            session, inputs = entrants[index]
            times[index].append(timed(session, inputs[turn % len(inputs)]))
    return times


def outputs(job: dict[str, Any]) -> dict[str, Any]:
    """Save the first case's outputs for each feed, as outputs0.npz and so on."""
    case = job["cases"][0]
    provider, inputs = resolve(case["provider"]), feeds(case)
    session = load(case, provider)
    for index, feed in enumerate(inputs):
        np.savez(f"outputs{index}.npz", *session.run(None, feed))
    del session
    return {**describe(provider), "nodes": nodes(case, provider, inputs[0], 0) if inputs and provider != CPU else []}


def main(path: str, task: str, *arguments: str) -> None:
    os.chdir(Path(path).parent)
    job = json.loads(Path(path).read_bytes())
    if hasattr(signal, "alarm"):
        signal.alarm(int(job["timeout"]) + 2)  # a board stops by itself if the link to it is lost
    tasks: dict[str, Any] = {"alone": alone, "race": race, "outputs": outputs}
    try:
        answer = {"value": tasks[task](job, *arguments)}
    except Refusal as error:
        answer = {"refusal": str(error)}
    except Exception as error:  # onnxruntime's errors share no base class
        answer = {"failure": str(error)}
    print("\n" + MARK + json.dumps(answer), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
