"""A bundle's report.html: each model is timed, and what is private is left out."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np

from p2o_opt.commands.bench import bench
from p2o_opt.data.privacy import names_an_input
from p2o_opt.deploy import page
from p2o_opt.graph.model import save
from p2o_opt.optimize.schedule import SUMMARIES
from p2o_opt.runtime.results import Benchmark
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.report import Report
from p2o_opt.workflow.scoring import Evaluation


def write_report(
    folder: Path,
    exports: Sequence[tuple[Baseline, Report]],
    evaluations: Sequence[Evaluation],
    title: str,
    device: str | None,
) -> None:
    """Each report's `output` is its model's name in the bundle."""
    sections = []
    for baseline, report in exports:
        timing = _race(baseline, folder / report.output) if report.for_this_machine else None
        sections.append(page.Section(_public(report, device), timing, SUMMARIES))
    (folder / "report.html").write_bytes(page.render(title, sections, evaluations).encode(errors="replace"))


def _public(report: Report, device: str | None) -> Report:
    """Without the warnings that name the user's files, and without the board's address."""
    warnings = [warning for warning in report.warnings if not names_an_input(warning)]
    if left_out := len(report.warnings) - len(warnings):
        warnings.append(f"Warnings that name files of the packaging machine are left out here: {left_out}.")
    tuning, account, changed = report.tuning, report.quantization, msgspec.structs.replace
    if device and tuning:
        tuning = changed(tuning, where="on a board")
    if device and account and account.speed:
        account = changed(account, speed=changed(account.speed, where="on a board"))
    if device:
        warnings = [warning.replace(device, "a board") for warning in warnings]
    return changed(report, warnings=warnings, tuning=tuning, quantization=account)


def _race(baseline: Baseline, file: Path) -> Benchmark:
    """A model against its baseline conversion, on the first input that it was verified on."""
    with tempfile.TemporaryDirectory(prefix="p2o-opt-") as scratch:
        plain, data = Path(scratch, "baseline.onnx"), Path(scratch, "data")
        data.mkdir()
        if feeds := baseline.reference.feeds:
            arrays: dict[str, Any] = {f"in:{name}": array for name, array in feeds[0].items()}
            np.savez(data / "sample.npz", **arrays)
        else:
            shutil.copy(file.with_name("golden.npz"), data)
        save(baseline.model, plain)
        return cast(Benchmark, bench([plain, file], data=data, seconds=1, operators=True))
