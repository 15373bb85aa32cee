"""`p2o-opt bench`."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

import p2o_opt
from p2o_opt.cli.command import command, option
from p2o_opt.cli.options import POSITIVE, input_shape_option, pairs, parsed, sizes
from p2o_opt.cli.shell import conclude, json_option, print_table, progress_bar, say

if TYPE_CHECKING:
    from p2o_opt.commands.bench_bundle import BundleBenchmark
    from p2o_opt.runtime.results import Benchmark, Ratio, Result

_LISTED = 12  # rows of operators, of layers, and of nodes left to another provider
_timing, _detail, _where, _limit = (
    functools.partial(option, section=title) for title in ("Timing", "Detail", "Where", "Limits that fail a build")
)


def _shape_sets(entries: Sequence[str]) -> list[dict[str, tuple]]:
    """The first shape of each input makes the first set, and so on. An input that has one shape keeps it in all."""
    shapes: dict[str, list[tuple]] = {}
    for name, text in (entry.rsplit("=", 1) for entry in entries):
        shapes.setdefault(name, []).append(sizes(text))
    count = max(map(len, shapes.values()))
    if any(len(own) not in (1, count) for own in shapes.values()):
        raise click.BadParameter(f"give each input one shape, or {count} as another has.")
    return [{name: own[index % len(own)] for name, own in shapes.items()} for index in range(count)]


@command(
    "old.onnx new.onnx --data photos --max-ratio 1.1",
    "model.onnx --input-shape x=1,3,48,320 --input-shape x=8,3,48,320 --threads 1,4",
    "model.onnx --device ssh://pi@board --layers --trace trace.json",
    "bundle --data photos",
)
@click.argument("models", nargs=-1, required=True)
@option("--data", metavar="PATH", help="Real samples to run on, as for `export`.")
@input_shape_option(callback=parsed(_shape_sets), help="Set an input's shape. Repeat it for a row of each.")
@option(
    "--threads",
    multiple=True,
    default=["1"],
    metavar="N,...",
    callback=parsed(lambda entries: [int(count) for entry in entries for count in entry.split(",")]),
    help="A row for each count; 0 lets the engine choose.  [default: 1]",
)
@option("--provider", "providers", multiple=True, default=["cpu"], metavar="NAME", help="Such as openvino or qnn.")
@option(
    "--provider-option",
    "provider_options",
    multiple=True,
    metavar="[PROVIDER:]KEY=VALUE",
    callback=pairs(str, str.split),
    help="Passed to the provider.",
)
@option("--profile", metavar="NAME", help="Of a bundle.  [default: each]")
@option("--model", "name", metavar="NAME", help="One of a bundle's several models.  [default: its pipeline]")
@_timing("--seconds", type=POSITIVE, metavar="S", help="For each row; up to 4 times that if noisy.  [default: 3]")
@_timing("--runs", type=click.IntRange(1), metavar="N", help="Time exactly this many runs instead.")
@_timing("--warmup", type=click.IntRange(0), metavar="N", help="Runs before those.  [default: 3]")
@_detail("--operators", is_flag=True, help="Also give the time per operator.")
@_detail("--layers", is_flag=True, help="Also give the time per layer.")
@_detail("--trace", metavar="FILE.json", help="Write the layers' times for Perfetto or chrome://tracing.")
@_where("--device", metavar="URL", help="ssh://[USER@]HOST[:PORT] or adb://[SERIAL].")
@_where("--python", metavar="PYTHON", help="The Python that measures.  [default: this one; on a board, python3]")
@_where("--binary", metavar="PATH", help="A build of a bundle's C++ example, to measure without Python.")
@_where("--timeout", type=POSITIVE, metavar="S", default=600, show_default=True, help="Allowed to each step.")
@_limit("--max-ratio", type=POSITIVE, metavar="RATIO", help="Of a later model's time to the first's.")
@_limit("--max-memory", type=POSITIVE, metavar="MB", help="Of each row's peak memory.")
@_limit("--max-load", type=POSITIVE, metavar="MS", help="Of each row's time to load.")
@_limit("--save", metavar="FILE.json", help="Keep the results, if they pass.")
@_limit("--compare", metavar="FILE.json", help="Fail if a median is slower than in these saved results.")
@_limit("--tolerance", type=click.FloatRange(0), metavar="SHARE", help="How much slower it may be.  [default: 0.1]")
@json_option
def bench(as_json: bool, **arguments: Any) -> None:
    """Time models on this machine or on a board.

    MODELS are exported files. They run turn by turn, and each ratio is to the first row of the same threads and shapes.
    A bundle is timed from photo to answer, by stage.
    """
    with progress_bar() as progress:
        benchmark = p2o_opt.bench(**arguments, progress=progress)
    failure = "\n  ".join(["Over a limit:", *benchmark.regressions]) if benchmark.regressions else ""
    conclude(
        benchmark, as_json, _print_stages if hasattr(benchmark.results[0], "stages") else _print_benchmark, failure
    )


def _print_where(benchmark: "Benchmark | BundleBenchmark") -> None:
    system = benchmark.system
    say(f"On {benchmark.device} ({system.machine}, {system.cores} cores, onnxruntime {system.onnxruntime})")


def _print_stages(benchmark: "BundleBenchmark") -> None:
    from p2o_opt.commands.bench_bundle import table

    _print_where(benchmark)
    say(f"From photo to answer, on {benchmark.results[0].photos} photos; times in ms")
    print_table(table(benchmark))


def _print_benchmark(benchmark: "Benchmark") -> None:
    _print_where(benchmark)
    first = benchmark.results[0]
    is_one_shape = len({result.inputs for result in benchmark.results}) == 1
    inputs = f" on {first.inputs}" if is_one_shape else ""
    others = f" and {first.samples - 1} more samples" if first.samples > 1 else ""
    say(f"{first.runs} runs each{inputs}{others}; times in ms")
    rows = [_row(result, is_one_shape) for result in benchmark.results]
    filled = [title for title in rows[0] if any(row[title] for row in rows)]
    print_table([filled, *([row[title] for title in filled] for row in rows)])
    for result in benchmark.results:
        _print_times(f"Time per operator: {result.label}", [(e.op, f"x{e.nodes}", e.ms) for e in result.operators])
        _print_times(f"Time per layer: {result.label}", [(each.name, each.op, each.ms) for each in result.layers])
        _print_some(f"Left to another provider: {result.label}", [(n.provider, n.op, n.name) for n in result.fallback])


def _print_times(title: str, rows: Sequence[tuple[str, str, float]]) -> None:
    total, slowest = sum(ms for *_, ms in rows), sorted(rows, key=lambda row: -row[-1])
    _print_some(title, [(*names, f"{ms:.3f} ms", f"{ms / total:.1%}") for *names, ms in slowest] if total else [])


def _print_some(title: str, rows: Sequence[Sequence[str]]) -> None:
    if rows:
        say(title)
        print_table(rows[:_LISTED])
    if len(rows) > _LISTED:
        say(f"  and {len(rows) - _LISTED} more, which --json lists")


def _row(result: "Result", is_one_shape: bool) -> dict[str, str]:
    return {
        "model": result.model,
        "provider": f"{result.provider} (simulated)" if result.simulated else result.provider,
        "threads": str(result.threads),
        "inputs": "" if is_one_shape else result.inputs,
        "load": _figure(result.load_ms),
        "first": _figure(result.first_ms),
        "p50": _figure(result.p50_ms),
        "p90": _figure(result.p90_ms),
        "p99": _figure(result.p99_ms),
        "runs/s": "" if result.images_per_second else _figure(result.per_second),
        "images/s": _figure(result.images_per_second) if result.images_per_second else "",
        "peak MB": f"{result.peak_bytes / 1e6:.0f}" if result.peak_bytes else "",
        "time ratio (95%)": _ratio(result.ratio) if result.ratio else "",
        "vs saved": f"{result.p50_ms / result.saved_p50_ms - 1:+.1%}" if result.saved_p50_ms else "",
    }


def _figure(number: float) -> str:
    return f"{number:.0f}" if number >= 100 else f"{number:.3g}"


def _ratio(ratio: "Ratio") -> str:
    return f"{ratio.median:.3f} " + (f"({ratio.low:.3f} to {ratio.high:.3f})" if ratio.low else "(too few runs)")
