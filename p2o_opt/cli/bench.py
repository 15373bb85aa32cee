"""`p2o-opt bench`."""

from typing import TYPE_CHECKING, Any

import click

import p2o_opt
from p2o_opt.cli.command import command
from p2o_opt.cli.options import input_shape_option, pairs, parsed, sizes
from p2o_opt.cli.shell import json_option, print_json, print_table, progress_bar, say, warn
from p2o_opt.errors import Error

if TYPE_CHECKING:
    from p2o_opt.runtime.results import Benchmark, Ratio, Result

_POSITIVE = click.FloatRange(0, min_open=True)
_LISTED = 12  # rows of operators, and of nodes left to another provider


@command("old.onnx new.onnx --data photos --max-ratio 1.1")
@click.argument("models", nargs=-1, required=True)
@click.option("--provider", "providers", multiple=True, default=["cpu"], metavar="NAME", help="Such as openvino, qnn.")
@click.option(
    "--provider-option",
    "provider_options",
    multiple=True,
    metavar="[PROVIDER:]KEY=VALUE",
    callback=parsed(lambda entries: dict(entry.split("=", 1) for entry in entries)),
    help="Passed to the provider.",
)
@click.option(
    "--threads",
    multiple=True,
    default=["1"],
    metavar="N,...",
    callback=parsed(lambda entries: [int(count) for entry in entries for count in entry.split(",")]),
    help="Counts to sweep; 0 lets onnxruntime choose.",
)
@input_shape_option(callback=pairs(sizes), help="Set an input's shape.")
@click.option("--data", metavar="PATH", help="Real samples to run on, as for `export`.")
@click.option("--seconds", type=_POSITIVE, default=3, help="Time for each row; up to 4 times that if noisy.")
@click.option("--runs", type=click.IntRange(1), help="Time exactly this many runs instead.")
@click.option("--warmup", type=click.IntRange(0), default=3, help="Runs before the timed ones.")
@click.option("--operators", is_flag=True, help="Also give the time per operator.")
@click.option("--device", metavar="URL", help="ssh://[USER@]HOST[:PORT] or adb://[SERIAL].")
@click.option("--python", metavar="PATH", help="The Python that measures.  [default: this one; on a board, python3]")
@click.option("--binary", metavar="PATH", help="A build of a bundle's C++ example, to measure without Python.")
@click.option("--timeout", type=_POSITIVE, default=600, help="Seconds allowed to each step.")
@click.option("--save", metavar="FILE.json", help="Keep the results.")
@click.option("--compare", metavar="FILE.json", help="Fail if a median is slower than in these saved results.")
@click.option("--tolerance", type=click.FloatRange(0), default=0.1, help="How much slower it may be, as a fraction.")
@json_option
def bench(as_json: bool, **arguments: Any) -> None:
    """Time models on this machine or on a board.

    MODELS are .onnx or .ort files. They run turn by turn, and each ratio is to the first row.
    """
    with progress_bar() as progress:
        benchmark = p2o_opt.bench(**arguments, progress=progress)
    if as_json:
        print_json(benchmark)
    else:
        _print_benchmark(benchmark)
    warn(benchmark.warnings)
    if benchmark.regressions:
        raise Error("\n  ".join(["Slower than the saved results, by more than --tolerance:", *benchmark.regressions]))


def _print_benchmark(benchmark: "Benchmark") -> None:
    system, first = benchmark.system, benchmark.results[0]
    say(f"On {benchmark.device} ({system.machine}, {system.cores} cores, onnxruntime {system.onnxruntime})")
    inputs = " ".join(f"{name}={','.join(map(str, shape))}" for name, shape in first.shapes.items())
    others = f" and {first.samples - 1} more samples" if first.samples > 1 else ""
    say(f"{first.runs} runs each on {inputs}{others}; times in ms")
    rows = [_row(result) for result in benchmark.results]
    filled = [title for title in rows[0] if any(row[title] for row in rows)]
    print_table([filled, *([row[title] for title in filled] for row in rows)])
    for result in benchmark.results:
        label = f"{result.model} ({result.provider}, threads {result.threads})"
        if total := sum(each.ms for each in result.operators):
            say(f"Time per operator: {label}")
            shown = result.operators[:_LISTED]
            print_table([(each.op, f"x{each.nodes}", f"{each.ms:.3f} ms", f"{each.ms / total:.1%}") for each in shown])
        if result.fallback:
            say(f"Left to another provider: {label}")
            print_table([(node.provider, node.op, node.name) for node in result.fallback[:_LISTED]])
            if len(result.fallback) > _LISTED:
                say(f"  and {len(result.fallback) - _LISTED} more, which --json lists")


def _row(result: "Result") -> dict[str, str]:
    return {
        "model": result.model,
        "provider": f"{result.provider} (simulated)" if result.simulated else result.provider,
        "threads": str(result.threads),
        "load": _figure(result.load_ms),
        "first": _figure(result.first_ms),
        "p50": _figure(result.p50_ms),
        "p90": _figure(result.p90_ms),
        "p99": _figure(result.p99_ms),
        "runs/s": _figure(result.per_second),
        "peak MB": f"{result.peak_bytes / 1e6:.0f}" if result.peak_bytes else "",
        "time ratio (95%)": _ratio(result.ratio) if result.ratio else "",
        "vs saved": f"{result.p50_ms / result.saved_p50_ms - 1:+.1%}" if result.saved_p50_ms else "",
    }


def _figure(number: float) -> str:
    return f"{number:.0f}" if number >= 100 else f"{number:.3g}"


def _ratio(ratio: "Ratio") -> str:
    return f"{ratio.median:.3f} " + (f"({ratio.low:.3f} to {ratio.high:.3f})" if ratio.low else "(too few runs)")
