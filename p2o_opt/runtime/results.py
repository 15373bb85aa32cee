"""A benchmark's results: its statistics, its saved form, and its comparison with an earlier one."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from p2o_opt.errors import InputError
from p2o_opt.files import read_text

VERSION = 1


class System(Struct, frozen=True):
    os: str
    machine: str
    cores: int
    python: str  # empty if the C++ example measured
    onnxruntime: str


class Ratio(Struct, frozen=True):
    """A time over that of the first result with the same threads and shapes, so below 1 is faster."""

    median: float
    low: float | None  # with 95% confidence
    high: float | None


class Operator(Struct, frozen=True):
    op: str  # as onnxruntime runs it, after its own fusions
    nodes: int
    ms: float  # for one inference


class Layer(Struct, frozen=True):
    name: str
    op: str
    provider: str
    ms: float  # for one inference


class Node(Struct, frozen=True):
    name: str
    op: str
    provider: str = "cpu"  # that ran it


class Result(Struct, frozen=True):
    model: str
    provider: str
    options: dict[str, str]
    threads: int
    shapes: dict[str, list[int]]  # of the first sample
    samples: int
    runs: int
    load_ms: float
    first_ms: float
    p50_ms: float
    p90_ms: float
    p99_ms: float
    per_second: float
    peak_bytes: int | None  # of a process that runs only this model
    idle_bytes: int | None  # of that process before it loaded the model
    simulated: bool
    ratio: Ratio | None
    fallback: list[Node]
    operators: list[Operator]  # the slowest first
    saved_p50_ms: float | None = None  # from the file that it was compared with
    images_per_second: float | None = None  # if it takes a batch of images
    layers: list[Layer] = []  # in the order in which they ran

    @property
    def inputs(self) -> str:
        return " ".join(f"{name}={','.join(map(str, shape))}" for name, shape in self.shapes.items())

    @property
    def label(self) -> str:
        return f"{self.model} (provider {self.provider}, threads {self.threads}, {self.inputs})"


class Limits(Struct, frozen=True):
    """What each result must keep to."""

    ratio: float | None = None
    memory_mb: float | None = None
    load_ms: float | None = None

    def breaches(self, label: str, load_ms: float, peak_bytes: int | None, ratio: Ratio | None = None) -> Iterator[str]:
        if self.ratio and ratio and ratio.median > self.ratio:
            yield f"{label}: {ratio.median:.3f} times the first's time, over --max-ratio {self.ratio:g}"
        if self.memory_mb and peak_bytes is None:
            raise InputError("Peak memory is not measured on that system. Leave out --max-memory.")
        if self.memory_mb and (peak := (peak_bytes or 0) / 1e6) > self.memory_mb:
            yield f"{label}: {peak:.1f} MB at its peak, over --max-memory {self.memory_mb:g}"
        if self.load_ms and load_ms > self.load_ms:
            yield f"{label}: {load_ms:.1f} ms to load, over --max-load {self.load_ms:g}"


class Benchmark(Struct, frozen=True):
    device: str
    system: System
    results: list[Result]
    regressions: list[str]
    warnings: list[str]
    version: int = VERSION


def paired_ratio(times: Sequence[float], reference: Sequence[float]) -> Ratio:
    """The median of the ratios turn by turn, and the sign test's interval, which assumes no distribution."""
    ratios = np.sort(np.divide(times, reference))
    count, tail, outside = len(ratios), 0.0, 0
    while (tail := tail + _fair_binomial(count, outside)) <= 0.025:
        outside += 1
    low, high = (float(ratios[outside - 1]), float(ratios[-outside])) if outside else (None, None)
    return Ratio(float(np.median(ratios)), low, high)


def _fair_binomial(tosses: int, heads: int) -> float:
    ways = math.lgamma(tosses + 1) - math.lgamma(heads + 1) - math.lgamma(tosses - heads + 1)
    return math.exp(ways - tosses * math.log(2))


def read_benchmark(path: Path) -> Benchmark:
    try:
        table = msgspec.json.decode(read_text(path), type=dict)
        if table.get("version", VERSION) != VERSION:
            raise InputError(f"{path} is not a version {VERSION} benchmark. Save it again, or upgrade p2o-opt.")
        saved = msgspec.convert(table, Benchmark)
        if not all(result.p50_ms > 0 for result in saved.results):
            raise msgspec.ValidationError("a time is not positive")
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path} is not a saved benchmark ({error}). Write one with `bench --save`.") from error
    return saved


def compared(now: Benchmark, saved: Benchmark, tolerance: float) -> Benchmark:
    """Models pair by path, or else by their place in the command. A result with no counterpart is an error."""
    before, after = (list(dict.fromkeys(result.model for result in each.results)) for each in (saved, now))
    renamed = dict(zip([m for m in after if m not in before], [m for m in before if m not in after], strict=False))
    results, regressions = [], list(now.regressions)
    for result in now.results:
        model = renamed.get(result.model, result.model)
        old = next((old for old in saved.results if old.model == model and _setting(old) == _setting(result)), None)
        if old is None:
            raise InputError(
                f"The saved benchmark has no result for {result.label}. "
                "Run with the options that it was saved with, or save a new one."
            )
        results.append(msgspec.structs.replace(result, saved_p50_ms=old.p50_ms))
        if (growth := result.p50_ms / old.p50_ms - 1) > tolerance:
            times = f"{old.p50_ms:.4g} ms -> {result.p50_ms:.4g} ms"
            regressions.append(
                f"{result.label}: {times}, {growth:.0%} slower than saved, over --tolerance {tolerance:g}"
            )
    warnings = list(now.warnings)
    if now.system != saved.system:
        warnings.append(f"The saved benchmark ran on another system: {saved.system}.")
    return Benchmark(now.device, now.system, results, regressions, warnings)


def _setting(result: Result) -> tuple[object, ...]:
    return result.provider, result.options, result.threads, result.shapes, result.samples
