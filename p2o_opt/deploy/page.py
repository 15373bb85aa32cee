"""The HTML report: one file, with no script and nothing to fetch."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources

import jinja2

from p2o_opt import __version__
from p2o_opt.runtime.results import Benchmark, Result
from p2o_opt.workflow.report import Report
from p2o_opt.workflow.scoring import Evaluation

_BARS = 10


@dataclass
class Section:
    """One profile: its export, and its race against the baseline conversion."""

    report: Report
    benchmark: Benchmark | None  # None if the model is for other hardware
    passes: Mapping[str, str]  # what each does


def render(name: str, sections: Sequence[Section], evaluations: Sequence[Evaluation] = ()) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["figure"] = lambda number: f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.render(
        name=name,
        sections=sections,
        evaluations=evaluations,
        version=__version__,
        by_operator=_by_operator,
        ticks=_ticks,
        limit=_BARS,
    )


def _ticks(largest: float) -> list[float]:
    """Round numbers for an axis, from 0 to just past `largest`."""
    largest = largest or 1
    power = 10 ** math.floor(math.log10(largest / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if largest / (power * factor) <= 5)
    return [step * index for index in range(math.floor(largest / step) + 2)]


def _by_operator(before: Result, after: Result) -> list[tuple[str, float, float]]:
    """The operators that take longest in either model."""
    old, new = ({each.op: each.ms for each in result.operators} for result in (before, after))
    rows = [(op, old.get(op, 0.0), new.get(op, 0.0)) for op in old | new]
    return sorted(rows, key=lambda row: -max(row[1:]))[:_BARS]
