"""What all commands share: failures as short messages, and printing."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import click

from p2o_opt.cli.compat import translated
from p2o_opt.errors import Error, UsageError
from p2o_opt.files import as_text

_QUIET_SECONDS = 4
_JSON = "prints JSON"  # in the context's meta


def _remember_json(context: click.Context, _: click.Parameter, as_json: bool) -> bool:
    context.meta[_JSON] = as_json
    return as_json


json_option = click.option(
    "--json", "as_json", is_flag=True, callback=_remember_json, help="Print one JSON object, also on a failure."
)


class CommandGroup(click.Group):
    """Takes the command lines of the tools that p2o-opt replaces too."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_JSON] = "--json" in args  # parsing may fail before it gets that far
        with _failures(ctx):
            return super().parse_args(ctx, args if ctx.resilient_parsing else translated(args))

    def invoke(self, ctx: click.Context) -> Any:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts are removed
        with _failures(ctx):
            return super().invoke(ctx)


@contextlib.contextmanager
def _failures(context: click.Context) -> Iterator[None]:
    try:
        yield
    except (click.exceptions.Exit, click.Abort, BrokenPipeError):
        raise
    except Exception as error:
        failure = _as_failure(error)
        if context.meta[_JSON]:
            print_json({"error": failure.format_message(), "version": 1})
        if failure is error or context.meta.get("debug"):
            raise
        raise failure from error


def _as_failure(error: Exception) -> click.ClickException:
    if isinstance(error, click.ClickException):
        return error
    if isinstance(error, Error):
        return (click.UsageError if isinstance(error, UsageError) else click.ClickException)(printable(str(error)))
    return click.ClickException(
        f"Unexpected failure ({printable(repr(error))[:300]}). Run again with --debug, and report it."
    )


def conclude(result: Any, as_json: bool, show: Callable[[Any], None], failure: str = "") -> None:
    """Print a result and its warnings. If it fails a limit, that is its `error`, and the exit status is 1."""
    import msgspec

    if as_json:
        print_json(msgspec.to_builtins(result) | ({"error": failure} if failure else {}))
    else:
        show(result)
    warn(result.warnings)
    if failure:
        click.echo(f"Error: {printable(failure)}", err=True)
        raise click.exceptions.Exit(1)


def printable(text: str) -> str:
    """Text from a model must not steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def say(text: str = "") -> None:
    click.echo(printable(text))


def warn(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(f"Warning: {printable(line)}", err=True)


def print_json(result: Any) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(_encodable(msgspec.to_builtins(result)))))


def _encodable(value: Any) -> Any:
    """A file's name may hold bytes that are not UTF-8, which JSON cannot."""
    if isinstance(value, str):
        return as_text(value)
    if isinstance(value, dict):
        return {_encodable(key): _encodable(each) for key, each in value.items()}
    return list(map(_encodable, value)) if isinstance(value, list | tuple) else value


def print_table(rows: Sequence[Sequence[object]], indent: int = 2) -> None:
    """Plain aligned columns, which stay greppable and are never cut."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say(" " * indent + "  ".join(map(str.ljust, row, widths)).rstrip())


def file_size(count: int) -> str:
    return f"{count / 1e6:.2f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def _progress_lines() -> Callable[[str, int, int], None]:
    """A quick command stays silent."""
    start = last = time.monotonic()

    def write(stage: str, done: int, total: int) -> None:
        nonlocal last
        if (now := time.monotonic()) > last + _QUIET_SECONDS:
            last, share = now, f", {done + 1} of {total}" if total > 1 else ""
            click.echo(f"[{now - start:4.0f} s] {printable(stage)}{share}", err=True)

    return write


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A callback that draws a bar on stderr or, where that is a log, writes a line every few seconds."""
    if not sys.stderr.isatty():
        yield _progress_lines()
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Exporting", total=None)
        yield lambda stage, done, total: bar.update(task, description=stage, completed=done, total=total)
