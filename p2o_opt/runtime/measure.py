"""The measuring script. It runs here or on a board, so it needs only Python 3.7, numpy and the runtimes.

    python measure.pyz JOB.json TASK [CASE]

A job lists cases, each a model with its inputs, provider and threads. The answer is one line of JSON after MARK.
"""

from __future__ import annotations

import json
import os
import platform
import random
import signal
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime as ort

from p2o_opt.inference.engines.native import NativeEngine, NotInstalled, format_of
from p2o_opt.inference.providers import CPU, ProfiledNode, ProviderError, checked_session, full_name, open_session

MARK = "p2o-opt answer: "
MIN_RUNS, MAX_RUNS, PROFILED_RUNS = 10, 20_000, 5
OVERTIME = 4  # how many times its seconds a race may take, while noise blurs a ratio


def read_feeds(case: dict[str, Any]) -> list[dict[str, np.ndarray]]:
    with np.load(case["feeds"]) as arrays:
        return [{name: arrays[key] for name, key in keys.items()} for keys in case["keys"]]


class Native:
    """Another engine's file, behind the call of onnxruntime's sessions."""

    def __init__(self, case: dict[str, Any]) -> None:
        if full_name(case["provider"]) != CPU:
            raise ProviderError("A provider runs only ONNX files. Leave out --provider.")
        self._engine = NativeEngine(case["model"], case["threads"])

    def run(self, names: None, feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        return list(self._engine.run(feed).values())


def load_checked(
    case: dict[str, Any], feed: dict[str, np.ndarray], timed_runs: int = 0
) -> tuple[ort.InferenceSession, list[ProfiledNode]]:
    if format_of(case["model"]):
        return Native(case), []
    return checked_session(case["model"], feed, case["provider"], case["options"], case["threads"], timed_runs)


def time_ms(run: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    run(*arguments)
    return 1000 * (time.perf_counter() - start)


def peak_memory() -> int | None:
    """In bytes. getrusage would count the parent's memory too on Linux."""
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    status = Path("/proc/self/status")
    lines = status.read_bytes().splitlines() if status.exists() else []
    return next((1024 * int(line.split()[1]) for line in lines if line.startswith(b"VmHWM:")), None)


def cpu_name() -> str:
    """On x86 with whether it has VNNI, which int8's speed depends on most."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text("ascii", "replace").splitlines() if info.exists() else []
    facts = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    name = facts.get("Model") or facts.get("model name") or platform.processor() or platform.machine()
    return name + ("" if "flags" not in facts else " with VNNI" if "_vnni" in facts["flags"] else " without VNNI")


def system() -> dict[str, str | int]:
    return {
        "os": platform.system(),
        "machine": platform.machine(),
        "cores": os.cpu_count() or 1,
        "python": platform.python_version(),
        "onnxruntime": ort.__version__,
    }


def alone(job: dict[str, Any], index: str) -> dict[str, Any]:
    """What only a fresh process can tell of a case."""
    case = job["cases"][int(index)]
    provider, feeds, idle_bytes = full_name(case["provider"]), read_feeds(case), peak_memory()
    start = time.perf_counter()
    is_native = format_of(case["model"])
    session = Native(case) if is_native else open_session(case["model"], provider, case["options"], case["threads"])
    load_ms = 1000 * (time.perf_counter() - start)
    first_ms = time_ms(session.run, None, feeds[0])
    for feed in feeds:  # the second run of a shape allocates what later ones use
        session.run(None, feed)
    costs = {"load_ms": load_ms, "first_ms": first_ms, "idle_bytes": idle_bytes, "peak_bytes": peak_memory()}
    del session
    nodes: list[ProfiledNode] = []
    if job["operators"] or provider != "CPUExecutionProvider":
        _, nodes = load_checked(case, feeds[0], PROFILED_RUNS if job["operators"] else 0)
    return {"system": system(), "nodes": nodes, **costs}


def settled(times: list[list[float]]) -> bool:
    """Whether each ratio to the first case is known to about 1%."""
    low, high = _ratios(times, 0)
    return bool((high < 1.02 * low).all())


def has_a_winner(times: list[list[float]]) -> bool:
    """Whether each case is clearly slower than the fastest, or its ratio to that is known to about 1%."""
    low, high = _ratios(times, int(np.median(times, axis=1).argmin()))
    return bool(((low > 1.05) | (high < 1.02 * low)).all())


def _ratios(times: list[list[float]], to: int) -> np.ndarray:
    """The bounds of each case's median ratio to one of them, with 95% confidence."""
    reach = 0.98 / len(times[0]) ** 0.5
    return np.quantile(np.divide(times, times[to]), [0.5 - reach, 0.5 + reach], axis=1)


def take_turns(
    runs: Sequence[Callable[[int], object]],
    seconds: float,
    count: int | None = None,
    is_enough: Callable[[list[list[float]]], bool] = settled,
) -> list[list[float]]:
    """The milliseconds of each, given the turn's number. The order is shuffled, so that noise falls on all alike."""
    times: list[list[float]] = [[] for _ in runs]
    order, shuffle = list(range(len(runs))), random.Random(0).shuffle
    start = time.perf_counter()
    for turn in range(count or MAX_RUNS):
        spent = (time.perf_counter() - start) / (seconds * len(runs))
        if not count and turn >= MIN_RUNS and (spent > OVERTIME or (spent > 1 and is_enough(times))):
            break
        shuffle(order)
        for index in order:
            times[index].append(time_ms(runs[index], turn))
    return times


def race(job: dict[str, Any]) -> list[list[float]]:
    """Each case's times."""

    def warmed_up(case: dict[str, Any]) -> Callable[[int], object]:
        feeds = read_feeds(case)
        session, _ = load_checked(case, feeds[0])
        for turn in range(max(job["warmup"], len(feeds)) if job["warmup"] else 0):
            session.run(None, feeds[turn % len(feeds)])
        return lambda turn: session.run(None, feeds[turn % len(feeds)])

    return take_turns([warmed_up(case) for case in job["cases"]], job["seconds"], job["runs"])


def outputs(job: dict[str, Any]) -> dict[str, Any]:
    """Save the first case's outputs for each feed, as outputs0.npz and so on."""
    case = job["cases"][0]
    feeds = read_feeds(case)
    session, nodes = load_checked(case, feeds[0])
    for index, feed in enumerate(feeds):
        np.savez(f"outputs{index}.npz", *session.run(None, feed))
    return {"system": system(), "nodes": nodes}


def main(path: str, task: str, *arguments: str) -> None:
    os.chdir(Path(path).parent)
    job = json.loads(Path(path).read_bytes())
    if hasattr(signal, "alarm"):
        signal.alarm(int(job["timeout"]) + 2)  # a board stops by itself if the link to it is lost
    tasks: dict[str, Callable[..., object]] = {"alone": alone, "race": race, "outputs": outputs}
    try:
        answer = {"value": tasks[task](job, *arguments)}
    except (ProviderError, NotInstalled) as error:
        answer = {"refusal": str(error)}
    except Exception as error:  # onnxruntime's errors share no base class
        answer = {"failure": str(error)}
    print("\n" + MARK + json.dumps(answer), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
