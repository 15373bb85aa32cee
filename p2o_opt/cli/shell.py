"""What all commands share: failures as short messages, and printing."""

import contextlib
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import click

from p2o_opt.cli.compat import translated
from p2o_opt.errors import Error
from p2o_opt.files import as_text

_QUIET_SECONDS = 4
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object and nothing else.")


class CommandGroup(click.Group):
    """Gives every command `--debug` and `-v`, and takes the command lines of the tools that p2o-opt replaces."""

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        def remember(context: click.Context, _: click.Parameter, debug: bool) -> None:
            context.meta["debug"] = debug

        debug = click.option("--debug", is_flag=True, expose_value=False, callback=remember, help="Show tracebacks.")
        verbose = click.option(
            "-v",
            "--verbose",
            is_flag=True,
            expose_value=False,
            callback=_log,
            help="Say what each pass does, or why not.",
        )
        super().add_command(debug(verbose(cmd)), name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, translated(args))

    def invoke(self, ctx: click.Context) -> Any:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that drafts are removed
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except Exception as error:
            if ctx.meta.get("debug"):
                raise
            if isinstance(error, Error):
                raise click.ClickException(printable(str(error))) from error
            message = f"Unexpected failure ({printable(repr(error))[:300]}). Run again with --debug, and report it."
            raise click.ClickException(message) from error


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(printable(record.getMessage()), err=True)


def _log(context: click.Context, _: click.Parameter, verbose: bool) -> None:
    logger, handler = logging.getLogger("p2o_opt"), _ToStderr()
    if verbose:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        context.call_on_close(lambda: logger.removeHandler(handler))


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
