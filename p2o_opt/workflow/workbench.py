"""All that the trials of one export share, and the steps that each takes: build, compile, pass the gate, be timed."""

import functools
import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx_ir as ir

from p2o_opt.backends import Artifact, Backend
from p2o_opt.data import metadata
from p2o_opt.errors import VerificationError
from p2o_opt.evaluation.accuracy import Verdict
from p2o_opt.evaluation.measures import Metric
from p2o_opt.profiles.schema import Profile
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.candidate import Candidate
from p2o_opt.workflow.diagnostics import Diagnostic
from p2o_opt.workflow.gate import ModelGate, gate_for
from p2o_opt.workflow.monitor import Monitor
from p2o_opt.workflow.timer import Timer


class NotSoundError(VerificationError):
    """The back end cannot write a model. Its cause says why."""


@dataclass(frozen=True, eq=False)
class Trial:
    candidate: Candidate
    artifact: Artifact
    verdict: Verdict


@dataclass
class Workbench:
    baseline: Baseline
    profile: Profile
    metric: Metric | None
    backend: Backend
    timer: Timer
    monitor: Monitor
    scratch: Path  # each artifact has this file's name, in a folder of its own beside it
    trials: list[Trial] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    _numbers: itertools.count = field(default_factory=itertools.count)

    @functools.cached_property
    def accuracy(self) -> ModelGate:
        return gate_for(self.baseline, self.profile.accuracy, self.metric)

    @property
    def is_auto(self) -> bool:
        return self.profile.precision == "auto" or (
            self.profile.precision is None and bool(self.baseline.dataset.calib)
        )

    @functools.cached_property
    def _started(self) -> float:
        return time.monotonic()

    @property
    def spent(self) -> float:
        """The share of the time for tuning that has passed since this was first asked."""
        started = self._started
        return (time.monotonic() - started) / self.profile.tune_seconds if self.is_auto else 0

    def compiled(self, model: ir.Model) -> Artifact:
        folder = self.scratch.with_name(str(next(self._numbers)))
        folder.mkdir()
        metadata.attach(model, self.baseline.config, self.profile.name)
        try:
            return self.backend.compile(model, folder / self.scratch.name)
        except VerificationError as error:
            raise NotSoundError(f"The exported file is not sound: {error}. Try --profile none.") from error

    def times(self, models: Sequence[ir.Model]) -> list[float]:
        """Those that were tried have their files already."""
        known = {trial.candidate.model: trial.artifact for trial in self.trials}
        entrants = [(model, known.get(model) or self.compiled(model)) for model in models]
        return self.timer.times(entrants, self.baseline.reference.feeds[0])
