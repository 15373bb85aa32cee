"""What every command has: a config file, help in sections with examples, completion, and no flag that is ignored."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click
from click.shell_completion import CompletionItem

from p2o_opt.cli.config import CONFIG, config_option, takes_path
from p2o_opt.cli.shell import printable
from p2o_opt.files import counting_inputs

_GENERAL = "General"


class Option(click.Option):
    """`section` is its heading in the help. `names` gives what the shell offers, and runs only then."""

    def __init__(
        self, *args: Any, section: str = "Options", names: Callable[[], Iterable[str]] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.section, self.names = section, names

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        earlier, comma, last = incomplete.rpartition(",")
        offers = [name for name in self.names() if name.startswith(last)] if self.names else []
        return [CompletionItem(earlier + comma + name) for name in offers] or super().shell_complete(ctx, incomplete)


def option(*flags: str, **settings: Any) -> Callable[[Any], Any]:
    return click.option(*flags, cls=Option, **settings)


class Command(click.Command):
    def __init__(self, *args: Any, examples: Sequence[str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.examples = examples
        flag: dict[str, Any] = {"is_flag": True, "expose_value": False}
        config_option(self)
        click.option("-v", "--verbose", **flag, callback=_log, help="Say what each pass does, or why not.")(self)
        click.option("--debug", **flag, callback=_remember_debug, help="Show tracebacks.")(self)
        for parameter in filter(takes_path, self.params):
            parameter.type = click.Path(readable=False)  # so that the shell completes files; our messages say more

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click would keep the last value of a flag that is repeated."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for each, count in Counter(given).items() if not ctx.resilient_parsing else ():
            if count > 1 and isinstance(each, click.Option) and not (each.multiple or each.is_flag):
                raise click.UsageError(f"{each.opts[-1]} is given {count} times, and takes one value.", ctx)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with counting_inputs(ctx.meta.get(CONFIG)):
            return super().invoke(ctx)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples" if len(self.examples) > 1 else "Example"):
            for line in self.examples:
                formatter.write(f"  p2o-opt {self.name} {line}".rstrip() + "\n")
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for each in self.get_params(ctx):
            if isinstance(each, click.Option) and (record := each.get_help_record(ctx)):
                is_general = each.name in ("as_json", "config", "verbose", "debug") or "--help" in each.opts
                sections.setdefault(_GENERAL if is_general else getattr(each, "section", "Options"), []).append(record)
        for title in sorted(filter(sections.get, sections), key=lambda title: title == _GENERAL):
            with formatter.section(title):
                formatter.write_dl(sections[title])


def command(*examples: str) -> Callable[[Callable[..., Any]], Command]:
    """Each example is what follows the command's name."""
    return click.command(cls=Command, examples=examples)


def _remember_debug(context: click.Context, _: click.Parameter, debug: bool) -> None:
    context.meta["debug"] = debug


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo(printable(record.getMessage()), err=True)


def _log(context: click.Context, _: click.Parameter, verbose: bool) -> None:
    logger, handler = logging.getLogger("p2o_opt"), _ToStderr()
    if verbose:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        context.call_on_close(lambda: logger.removeHandler(handler))
