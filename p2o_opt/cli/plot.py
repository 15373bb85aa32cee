"""The tuner's candidates, as a table and as a plot of time against loss."""

from collections.abc import Sequence
from string import ascii_lowercase
from typing import TYPE_CHECKING

from p2o_opt.cli.shell import print_table, say

if TYPE_CHECKING:
    from p2o_opt.report import Trial, Tuning

_COLUMNS, _ROWS = 48, 7


def print_tuning(tuning: "Tuning") -> None:
    say(f"Candidates ({tuning.unit} {tuning.where}; loss in {tuning.measure}, on the samples that were chosen on)")
    rows = []
    for mark, trial in zip(ascii_lowercase, tuning.trials, strict=False):
        loss = f"{trial.loss:.2g}" + (f" ± {trial.margin:.2g}" if trial.margin else "")
        speed_up = f"{tuning.trials[0].time / trial.time:.2f}x"
        rows.append((mark, trial.name, f"{trial.time:.3g}", speed_up, loss, "chosen" if trial.chosen else ""))
    print_table(rows)
    if len(tuning.trials) > 1:
        for line in _plot(tuning.trials, tuning.limit):
            say(f"  {line}")
    say(f"  Build it again, with no timing, by --profile {tuning.profile}")


def _plot(trials: Sequence["Trial"], limit: float) -> list[str]:
    """Time goes up and loss to the right. Colons mark the limit."""
    slowest, worst = max(trial.time for trial in trials), max(1.25 * limit, *(trial.loss for trial in trials), 1e-9)

    def column(loss: float) -> int:
        return round(min(max(loss / worst, 0), 1) * (_COLUMNS - 1)) if loss < worst else _COLUMNS - 1

    grid = [[":" if place == column(limit) else " " for place in range(_COLUMNS)] for _ in range(_ROWS)]
    for mark, trial in zip(ascii_lowercase, trials, strict=False):
        grid[round((1 - trial.time / slowest) * (_ROWS - 1))][column(trial.loss)] = mark
    labels = [f"{slowest:.3g}", *[""] * (_ROWS - 2), "0"]
    lines = [f"{label:>6} |{''.join(row)}".rstrip() for label, row in zip(labels, grid, strict=True)]
    return [*lines, f"{'':6} +{'-' * _COLUMNS}", f"{'':8}{'0':<{_COLUMNS // 2 - 2}}loss{worst:>{_COLUMNS // 2 - 2}.2g}"]
