"""What the benchmarks share: runners on one thread, timed turn by turn, and tables."""

import os
import statistics
import subprocess
import time

from p2o_opt.inference.providers import open_session


def in_onnxruntime(path, provider="cpu"):
    session = open_session(path, provider, threads=1)
    return lambda feed: session.run(None, feed)


def in_openvino(model, feed=None):
    """With a feed, the model is compiled for its shapes, which is OpenVINO at its best."""
    import openvino

    core = openvino.Core()
    model = model if isinstance(model, openvino.Model) else core.read_model(model)
    if feed:
        model.reshape({name: list(array.shape) for name, array in feed.items()})
    compiled = core.compile_model(model, "CPU", {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"})
    return lambda feed: list(compiled(feed).values())


def race(runners, feed, seconds=6):
    """The first runner's median milliseconds, and each one's median speed-up over it within a round."""
    rounds, deadline = [], time.perf_counter() + seconds
    while len(rounds) < 9 or time.perf_counter() < deadline:
        names = list(runners)
        names, times = names[len(rounds) % len(names) :] + names[: len(rounds) % len(names)], {}
        for name in names:  # each goes first in turn
            start = time.process_time()  # which, unlike the clock, stops while another process has the core
            runners[name](feed)
            times[name] = time.process_time() - start
        rounds.append(times)
    first, rounds = next(iter(runners)), rounds[2:]
    ratios = {name: statistics.median(times[first] / times[name] for times in rounds) for name in runners}
    return 1000 * statistics.median(times[first] for times in rounds), ratios


def cost(*command):
    """A command's seconds and peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def header(*titles):
    row(*titles)
    print("|---" * len(titles) + "|")


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
