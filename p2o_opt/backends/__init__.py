"""Writing each engine's files, and opening them again."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import onnx_ir as ir

from p2o_opt.inference.engines import Engine


@dataclass(frozen=True)
class Artifact:
    """The files that ship."""

    path: Path
    companions: tuple[Path, ...] = ()  # beside it
    simulation: str = ""  # what `open` gives in place of the real engine, if this machine lacks that
    stand_in: ir.Model | None = None  # the graph that simulates the file, if onnxruntime cannot read that
    for_simulator: Path | None = None  # the companion that the engine itself never loads

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in (self.path, *self.companions) if file != self.for_simulator)


class Backend(Protocol):
    """Each method raises VerificationError for a file that is not sound, and so does the engine's `run`."""

    engine: str  # its name and version
    is_here: bool  # this machine is like the target, so times that are taken here hold there

    def compile(self, model: ir.Model, path: Path) -> Artifact:
        """Write the model, whose graph is not changed."""

    def open(self, artifact: Artifact, threads: int = 0) -> Engine: ...
