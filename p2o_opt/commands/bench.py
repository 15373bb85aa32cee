"""How fast models run, on this machine or on a board."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from p2o_opt.errors import InputError
from p2o_opt.files import StrPath, check_output, os_errors, staged
from p2o_opt.graph.signature import Shapes
from p2o_opt.runtime.devices import find_device
from p2o_opt.runtime.jobs import Case, submitted
from p2o_opt.runtime.measure import short
from p2o_opt.runtime.providers import fallen_back, options_by_provider, provider_notes
from p2o_opt.runtime.results import Benchmark, Node, Operator, Result, System, compared, paired_ratio, read_benchmark
from p2o_opt.runtime.workloads import workloads

_CONTAINERS = ("If", "Loop", "Scan")  # their time is that of the nodes inside them


def bench(
    models: StrPath | Sequence[StrPath],
    *,
    providers: str | Sequence[str] = "cpu",
    provider_options: Mapping[str, str] | None = None,
    threads: int | Sequence[int] = 1,
    input_shapes: Shapes | None = None,
    data: StrPath | None = None,
    seconds: float = 3,
    runs: int | None = None,
    warmup: int = 3,
    operators: bool = False,
    device: str | None = None,
    python: str | None = None,
    timeout: float = 600,
    save: StrPath | None = None,
    compare: StrPath | None = None,
    tolerance: float = 0.1,
    progress: Callable[[str, int, int], None] | None = None,
) -> Benchmark:
    """Time each model with each provider and count of threads, turn by turn. docs/bench.md has the arguments."""
    paths = [Path(model) for model in ([models] if isinstance(models, str | os.PathLike) else models)]
    providers = [providers] if isinstance(providers, str) else providers
    threads = [threads] if isinstance(threads, int) else threads
    if not (paths and providers and threads):
        raise InputError("Give at least one model, one provider and one count of threads.")
    if not (0 < timeout < 1e6 and seconds > 0 and min(*threads, warmup) >= 0 and tolerance >= 0) or (runs or 1) < 0:
        raise InputError("Times and runs are positive, and threads, warm-up and tolerance are 0 or more. Correct them.")
    target, options = find_device(device, python, timeout), options_by_provider(providers, provider_options or {})
    with os_errors():
        if save:
            check_output(Path(save), [*paths, *([Path(data)] if data else [])])
        saved = read_benchmark(Path(compare)) if compare else None
        loads = workloads(paths, input_shapes or {}, Path(data) if data else None)
        cases = [Case(load, p, options[p], n) for p, n, load in itertools.product(providers, threads, loads)]
        tell, answers = progress or (lambda *_: None), []
        with submitted(target, cases, seconds=seconds, runs=runs, warmup=warmup, operators=operators) as job:
            for index, case in enumerate(cases):
                tell("Loading", index, len(cases) + 1)
                answers.append(job.ask(str(case.workload.path), "alone", str(index)))
            tell("Timing", len(cases), len(cases) + 1)
            times = job.ask("The benchmark", "race")

        results = [_result(*row, times[0]) for row in zip(cases, answers, times, strict=True)]
        notes = [note for load in loads for note in load.notes]
        for result, answer in zip(results, answers, strict=True):
            notes += provider_notes(result.model, answer)
        if len({str(list(result.shapes.values())) for result in results}) > 1:
            notes.append("The models ran on inputs of different shapes, so the ratios compare different work.")
        found = Benchmark(target.name, System(**answers[0]["system"]), results, [], list(dict.fromkeys(notes)))
        found = compared(found, saved, tolerance) if saved else found
        if save and not found.regressions:
            with staged(Path(save)) as draft:
                draft.write_bytes(msgspec.json.format(msgspec.json.encode(found)) + b"\n")
        return found


def _result(case: Case, answer: Mapping[str, Any], times: list[float], reference: list[float]) -> Result:
    p50, p90, p99 = np.percentile(times, [50, 90, 99]).tolist()
    return Result(
        model=str(case.workload.path),
        provider=short(answer["provider"]),
        options=dict(case.options),
        threads=case.threads,
        shapes={name: list(array.shape) for name, array in case.workload.feeds[0].items()},
        samples=len(case.workload.feeds),
        runs=len(times),
        p50_ms=p50,
        p90_ms=p90,
        p99_ms=p99,
        per_second=1000 * len(times) / sum(times),
        ratio=None if times is reference else paired_ratio(times, reference),
        fallback=[Node(node["name"], node["op"]) for node in fallen_back(answer)],
        operators=_operators(answer["nodes"], answer["provider"]),
        **{key: answer[key] for key in ("load_ms", "first_ms", "peak_bytes", "idle_bytes", "simulated")},
    )


def _operators(nodes: Sequence[Mapping[str, Any]], provider: str) -> list[Operator]:
    """Empty if the nodes were listed but not timed."""
    times: dict[str, list[float]] = {}
    for node in nodes if any(node["ms"] for node in nodes) else ():
        compiled = node["op"].startswith(provider) or node["op"].lower().startswith(short(provider))
        if node["op"] not in _CONTAINERS:
            times.setdefault(f"({short(provider)} subgraph)" if compiled else node["op"], []).append(node["ms"])
    return sorted((Operator(op, len(ms), sum(ms)) for op, ms in times.items()), key=lambda each: -each.ms)
