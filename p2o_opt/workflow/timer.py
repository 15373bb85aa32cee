"""How long models take on the target: timed there, timed here, or estimated from what its kernels cost."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from p2o_opt.backends import Artifact, Backend
from p2o_opt.data.samples import Feed
from p2o_opt.profiles.cores import Cores
from p2o_opt.runtime.costs import estimated_cost
from p2o_opt.runtime.devices import find_device
from p2o_opt.runtime.measure import cpu_name, has_a_winner, take_turns
from p2o_opt.runtime.providers import footprint, median_times
from p2o_opt.workflow.report import Estimate, Footprint

_SECONDS = 0.4  # for each model; more while noise blurs which is the fastest


@dataclass(frozen=True)
class Timer:
    backend: Backend
    cores: Cores
    provider: str
    threads: int = 1
    device: str | None = None  # ssh:// or adb://

    @property
    def can_time(self) -> bool:
        return bool(self.device or self.cores.costs or self.backend.is_here)

    @property
    def _estimates(self) -> bool:
        return bool(self.cores.costs) and not self.device

    @property
    def unit(self) -> str:
        return "M instructions" if self._estimates and self.cores.unit == "instructions" else "ms"

    @property
    def where(self) -> str:
        if self._estimates:
            return f"on a {self.cores.name or 'core of the profile'}, estimated and not timed"
        threads = "one thread" if self.threads == 1 else f"{self.threads} threads"
        provider = "" if self.provider == "cpu" else f", in {self.provider}"
        return f"on {threads} of {self.device or cpu_name()}{provider}"

    def times(self, models: Sequence[tuple[ir.Model, Artifact]], feed: Feed) -> list[float]:
        """They are timed turn by turn, so only those of one call can be compared."""
        if self._estimates:
            return [self._estimated(model, feed) for model, _ in models]
        if self.device:
            paths = [artifact.path for _, artifact in models]
            return median_times(
                paths, feed, provider=self.provider, threads=self.threads, device=find_device(self.device)
            )
        engines = [self.backend.open(artifact, threads=self.threads) for _, artifact in models]
        runs = [functools.partial(lambda engine, turn: engine.run(feed), engine) for engine in engines]
        times = np.array(take_turns(runs, _SECONDS, is_enough=has_a_winner))[:, 2:]  # the first runs allocate
        return (np.median(times / times[0], axis=1) * np.median(times[0])).tolist()

    def estimate(self, baseline: ir.Model, exported: ir.Model, feed: Feed) -> Estimate | None:
        if not self._estimates:
            return None
        return Estimate(self.unit, self.where, self._estimated(baseline, feed), self._estimated(exported, feed))

    def _estimated(self, model: ir.Model, feed: Feed) -> float:
        return sum(estimated_cost(model, feed, self.cores.costs).values()) / 1e6

    def footprint(self, artifact: Artifact, feed: Feed) -> Footprint | None:
        """Of a fresh process on the target. An estimate has none."""
        if self._estimates or not self.can_time:
            return None
        outcome = footprint(artifact.path, feed, self.provider, self.threads, find_device(self.device))
        return Footprint(outcome.load_ms, outcome.peak_bytes, outcome.idle_bytes)
