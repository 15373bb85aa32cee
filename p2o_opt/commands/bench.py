"""How fast models run, on this machine or on a board."""

import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from p2o_opt.errors import InputError
from p2o_opt.files import StrPath, as_text, check_output, os_errors, protecting, staged
from p2o_opt.graph.signature import Shapes
from p2o_opt.inference.providers import ProfiledNode, left_to_others, short_name
from p2o_opt.runtime.devices import find_device
from p2o_opt.runtime.jobs import Case, Outcome, Schedule, new_job
from p2o_opt.runtime.providers import is_simulated, options_by_provider, provider_notes
from p2o_opt.runtime.results import Benchmark, Node, Operator, Result, compared, paired_ratio, read_benchmark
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
    binary: StrPath | None = None,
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
    target = find_device(device, python, timeout, binary)
    options = options_by_provider(providers, provider_options or {})
    report_progress = progress or (lambda *_: None)
    with os_errors():
        saved = read_benchmark(Path(compare)) if compare else None  # which --save may bring up to date
    with protecting(*paths, data, binary):
        loads = workloads(paths, input_shapes or {}, Path(data) if data else None)
        if save:
            check_output(Path(save))
        cases = [Case(load, p, options[p], n) for p, n, load in itertools.product(providers, threads, loads)]
        job = new_job(target, cases, Schedule(seconds, runs, warmup, operators))
        outcomes = []
        with job.submitted():
            for index in range(len(cases)):
                report_progress("Loading", index, len(cases) + 1)
                outcomes.append(job.alone(index))
            report_progress("Timing", len(cases), len(cases) + 1)
            times = job.race()

        results = [_result(*row, times[0]) for row in zip(cases, outcomes, times, strict=True)]
        notes = [note for load in loads for note in load.notes]
        for result, outcome in zip(results, outcomes, strict=True):
            notes += provider_notes(result.model, result.provider, outcome)
        if len({str(list(result.shapes.values())) for result in results}) > 1:
            notes.append("The models ran on inputs of different shapes, so the ratios compare different work.")
        benchmark = Benchmark(target.name, outcomes[0].system, results, [], list(dict.fromkeys(notes)))
        if saved:
            benchmark = compared(benchmark, saved, tolerance)
        if save and not benchmark.regressions:
            with staged(Path(save)) as draft:
                draft.write_bytes(msgspec.json.format(msgspec.json.encode(benchmark)) + b"\n")
        return benchmark


def _result(case: Case, outcome: Outcome, times: list[float], reference: list[float]) -> Result:
    p50, p90, p99 = np.percentile(times, [50, 90, 99]).tolist()
    fallback = left_to_others(outcome.nodes, case.provider)
    return Result(
        model=as_text(case.workload.path),
        provider=short_name(case.provider),
        options=dict(case.options),
        threads=case.threads,
        shapes={name: list(array.shape) for name, array in case.workload.feeds[0].items()},
        samples=len(case.workload.feeds),
        runs=len(times),
        load_ms=outcome.load_ms,
        first_ms=outcome.first_ms,
        p50_ms=p50,
        p90_ms=p90,
        p99_ms=p99,
        per_second=1000 * len(times) / sum(times),
        peak_bytes=outcome.peak_bytes,
        idle_bytes=outcome.idle_bytes,
        simulated=is_simulated(case.provider, outcome),
        ratio=None if times is reference else paired_ratio(times, reference),
        fallback=[Node(node.name, node.op, short_name(node.provider)) for node in fallback],
        operators=_operators(outcome.nodes, short_name(case.provider)),
    )


def _operators(nodes: Sequence[ProfiledNode], provider: str) -> list[Operator]:
    if not any(node.ms for node in nodes):  # they were listed but not timed
        return []
    times: dict[str, list[float]] = {}
    for node in nodes:
        if node.op not in _CONTAINERS:
            compiled = node.op.lower().startswith(provider)
            times.setdefault(f"({provider} subgraph)" if compiled else node.op, []).append(node.ms)
    return sorted((Operator(op, len(ms), sum(ms)) for op, ms in times.items()), key=lambda each: -each.ms)
