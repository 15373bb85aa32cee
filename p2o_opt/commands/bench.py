"""How fast models run, on this machine or on a board."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from p2o_opt.commands.bench_bundle import BundleBenchmark, bench_bundle
from p2o_opt.data.samples import Feed
from p2o_opt.deploy.bundle import looks_like_bundle
from p2o_opt.errors import InputError, UsageError
from p2o_opt.files import StrPath, as_text, check_output, protecting, staged
from p2o_opt.graph.signature import Shapes
from p2o_opt.inference.engines.native import format_of
from p2o_opt.inference.providers import ProfiledNode, left_to_others, short_name
from p2o_opt.runtime.devices import Device, find_device
from p2o_opt.runtime.jobs import Case, Outcome, Schedule, new_job
from p2o_opt.runtime.providers import is_simulated, options_by_provider, provider_notes
from p2o_opt.runtime.results import (
    Benchmark,
    Layer,
    Limits,
    Node,
    Operator,
    Result,
    compared,
    paired_ratio,
    read_benchmark,
)
from p2o_opt.runtime.traces import as_trace
from p2o_opt.runtime.workloads import workloads
from p2o_opt.workflow.idle_options import require_onnx
from p2o_opt.workflow.monitor import Monitor, Progress

_SECONDS, _WARMUP, _TOLERANCE = 3, 3, 0.1
_CONTAINERS = ("If", "Loop", "Scan")  # their time is that of the nodes inside them


def bench(
    models: StrPath | Sequence[StrPath],
    *,
    providers: str | Sequence[str] = "cpu",
    provider_options: Mapping[str, str] | None = None,
    threads: int | Sequence[int] = 1,
    input_shapes: Shapes | Sequence[Shapes] | None = None,
    data: StrPath | None = None,
    profile: str | None = None,
    name: str | None = None,
    seconds: float | None = None,
    runs: int | None = None,
    warmup: int | None = None,
    operators: bool = False,
    layers: bool = False,
    trace: StrPath | None = None,
    device: str | None = None,
    python: str | None = None,
    binary: StrPath | None = None,
    timeout: float = 600,
    save: StrPath | None = None,
    compare: StrPath | None = None,
    tolerance: float | None = None,
    max_ratio: float | None = None,
    max_memory: float | None = None,
    max_load: float | None = None,
    progress: Progress | None = None,
) -> Benchmark | BundleBenchmark:
    """Time each model with each provider, count of threads and set of shapes, turn by turn. See docs/bench.md.

    A bundle is timed from each photo of `data` to its answer. `profile` and `name` choose among its models.
    """
    paths = [Path(model) for model in ([models] if isinstance(models, str | os.PathLike) else models)]
    providers = [providers] if isinstance(providers, str) else providers
    threads = [threads] if isinstance(threads, int) else threads
    shape_sets = [input_shapes] if isinstance(input_shapes, Mapping) else input_shapes or [{}]
    if not (paths and providers and threads):
        raise InputError("Give at least one model, one provider and one count of threads.")
    positive = [each for each in (timeout, seconds, runs, max_ratio, max_memory, max_load) if each is not None]
    if not (all(each > 0 for each in positive) and timeout < 1e6 and min(*threads, warmup or 0, tolerance or 0) >= 0):
        raise InputError(
            "Times, runs and limits are positive, and threads, warm-up and tolerance 0 or more. Correct them."
        )
    limits, options = Limits(max_ratio, max_memory, max_load), options_by_provider(providers, provider_options or {})
    if any(map(looks_like_bundle, paths)):
        of_files: dict[str, object] = {
            "input-shape": input_shapes,
            "seconds": seconds,
            "runs": runs,
            "warmup": warmup,
            "binary": binary,
        }
        of_files |= {"operators": operators or None, "layers": layers or None, "trace": trace, "max-ratio": max_ratio}
        _refuse(of_files | {"save": save, "compare": compare, "tolerance": tolerance}, "it is for a model's file")
        if data is None or len(paths) * len(providers) > 1:
            raise UsageError("A bundle is timed alone, on one provider and on photos. Give one, and --data.")
        where: dict[str, Any] = {"device": device, "python": python, "timeout": timeout, "progress": progress}
        how: dict[str, Any] = {"threads": threads, "provider": providers[0], "provider_options": options[providers[0]]}
        return bench_bundle(paths[0], data, profile=profile, name=name, limits=limits, **how, **where)

    _refuse({"profile": profile, "model": name}, "it chooses among a bundle's models")
    _refuse({} if compare else {"tolerance": tolerance}, "it goes with --compare")
    _refuse({"seconds": seconds} if runs else {}, "--runs says how long to time")
    _refuse({} if len(paths) * len(providers) > 1 else {"max-ratio": max_ratio}, "it needs a second model or provider")
    if all(map(format_of, paths)):
        require_onnx({"operators": operators, "layers": layers, "trace": trace})
    if trace and Path(trace).resolve() in [Path(each).resolve() for each in (save, compare) if each]:
        raise UsageError("--trace names the file of --save or --compare. Give it its own.")
    target = find_device(device, python, timeout, binary)
    schedule = Schedule(
        seconds or _SECONDS, runs, _WARMUP if warmup is None else warmup, operators or layers or bool(trace)
    )
    with protecting():  # a span of its own, since --save may bring this file up to date
        saved = read_benchmark(Path(compare)) if compare else None
    with protecting(*paths, data, binary):
        groups = [  # of the cases that compare with each other
            [Case(load, provider, options[provider], count) for provider in providers for load in loads]
            for loads in (workloads(paths, shapes, Path(data) if data else None) for shapes in shape_sets)
            for count in threads
        ]
        for output in filter(None, (save, trace)):
            check_output(Path(output))
        benchmark = _measured(target, groups, schedule, Monitor(progress))
        if trace:
            with staged(Path(trace)) as draft:
                draft.write_bytes(as_trace(benchmark.results))
        benchmark = _judged(benchmark, limits, operators, layers)
        if saved:
            benchmark = compared(benchmark, saved, _TOLERANCE if tolerance is None else tolerance)
        if save and not benchmark.regressions:
            with staged(Path(save)) as draft:
                draft.write_bytes(msgspec.json.format(msgspec.json.encode(benchmark)) + b"\n")
        return benchmark


def _refuse(options: Mapping[str, object], reason: str) -> None:
    for flag in (flag for flag, value in options.items() if value is not None):
        raise UsageError(f"--{flag} has no effect here: {reason}. Leave it out.")


def _judged(benchmark: Benchmark, limits: Limits, operators: bool, layers: bool) -> Benchmark:
    """With the limits that it breaks, and with only the details that were asked for."""
    results, over = [], list[str]()
    for each in benchmark.results:
        over += limits.breaches(each.label, each.load_ms, each.peak_bytes, each.ratio)
        results.append(
            replace(each, operators=each.operators if operators else [], layers=each.layers if layers else [])
        )
    return replace(benchmark, results=results, regressions=over)


def _measured(target: Device, groups: Sequence[Sequence[Case]], schedule: Schedule, monitor: Monitor) -> Benchmark:
    cases, outcomes = [case for group in groups for case in group], []
    job = new_job(target, cases, schedule)
    with job.submitted():
        for index in range(len(cases)):
            monitor.progress("Loading", index, len(cases) + 1)
            outcomes.append(job.alone(index))
        monitor.progress("Timing", len(cases), len(cases) + 1)
        times = job.race()

    size, results = len(groups[0]), list[Result]()
    notes = [note for case in cases for note in case.workload.notes]
    for index, (case, outcome) in enumerate(zip(cases, outcomes, strict=True)):
        first = index - index % size
        results.append(result := _result(case, outcome, times[index], times[first]))
        notes += provider_notes(result.model, result.provider, outcome)
        if list(result.shapes.values()) != list(results[first].shapes.values()):
            notes.append("The models ran on inputs of different shapes, so the ratios compare different work.")
    return Benchmark(target.name, outcomes[0].system, results, [], list(dict.fromkeys(notes)))


def _result(case: Case, outcome: Outcome, times: list[float], reference: list[float]) -> Result:
    p50, p90, p99 = np.percentile(times, [50, 90, 99]).tolist()
    fallback = left_to_others(outcome.nodes, case.provider)
    layers, per_second = _layers(outcome.nodes), 1000 * len(times) / sum(times)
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
        per_second=per_second,
        peak_bytes=outcome.peak_bytes,
        idle_bytes=outcome.idle_bytes,
        simulated=is_simulated(case.provider, outcome),
        ratio=None if times is reference else paired_ratio(times, reference),
        fallback=[Node(node.name, node.op, short_name(node.provider)) for node in fallback],
        operators=_operators(layers, short_name(case.provider)),
        images_per_second=per_second * images if (images := _images(case.workload.feeds)) else None,
        layers=layers,
    )


def _images(feeds: Sequence[Feed]) -> float:
    """How many a run takes, on average. An input of four axes is a batch of them."""
    return float(np.mean([next((len(x) for x in feed.values() if x.ndim == 4), 0) for feed in feeds]))


def _layers(nodes: Sequence[ProfiledNode]) -> list[Layer]:
    if not any(node.ms for node in nodes):  # they were listed but not timed
        return []
    return [
        Layer(node.name, node.op, short_name(node.provider), node.ms) for node in nodes if node.op not in _CONTAINERS
    ]


def _operators(layers: Sequence[Layer], provider: str) -> list[Operator]:
    times: dict[str, list[float]] = {}
    for layer in layers:
        compiled = layer.op.lower().startswith(provider)
        times.setdefault(f"({provider} subgraph)" if compiled else layer.op, []).append(layer.ms)
    return sorted((Operator(op, len(ms), sum(ms)) for op, ms in times.items()), key=lambda each: -each.ms)
