"""Watching a build: its progress, and its graph after each stage."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from p2o_opt.files import StrPath, staged
from p2o_opt.graph.model import all_nodes, save
from p2o_opt.quant.int8.plan import Plan

Progress = Callable[[str, int, int], None]  # the stage, how much of it is done, and of how much
log = logging.getLogger(__name__)


@dataclass
class Monitor:
    on_progress: Progress | None = None
    dump: StrPath | None = None  # a folder
    stages: int = 0

    def progress(self, stage: str, done: int = 0, total: int = 1) -> None:
        if self.on_progress:
            self.on_progress(stage, done, total)

    def reached(self, stage: str, model: ir.Model) -> None:
        self.stages += 1
        log.info("%s: %d nodes", stage, sum(1 for _ in all_nodes(model)))
        if self.dump:
            with self._dumped(f"{self.stages:02}-{stage}.onnx") as draft:
                save(model, draft)

    def planned(self, plan: Plan) -> None:
        """It has the number of the graph that follows."""
        if self.dump:
            with self._dumped(f"{self.stages + 1:02}-plan.tsv") as draft:
                draft.write_bytes(str(plan).encode())

    def _dumped(self, name: str) -> AbstractContextManager[Path]:
        Path(self.dump or "").mkdir(parents=True, exist_ok=True)
        return staged(Path(self.dump or "", name))
