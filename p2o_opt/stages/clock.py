"""How long models take on the target: timed there, timed here, or estimated from the profile's kernel costs."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from p2o_opt.data.samples import Feed
from p2o_opt.graph.model import save
from p2o_opt.profiles.schema import Profile
from p2o_opt.runtime.costs import estimated_cost
from p2o_opt.runtime.devices import find_device
from p2o_opt.runtime.latency import median_ms
from p2o_opt.runtime.providers import median_times
from p2o_opt.runtime.session import Session

HERE = "on one thread of this machine"


@dataclass(frozen=True)
class Clock:
    profile: Profile
    device: str | None = None  # ssh:// or adb://

    @property
    def _estimates(self) -> bool:
        return bool(self.profile.cores.costs) and not self.device

    @property
    def unit(self) -> str:
        return "M" if self._estimates else "ms"

    @property
    def where(self) -> str:
        if self._estimates:
            return f"by the kernel costs of the profile {self.profile.name}, not timed"
        provider = "" if self.profile.provider == "cpu" else f", in {self.profile.provider}"
        return (f"on one thread of {self.device}" if self.device else HERE) + provider

    def times(self, models: Sequence[ir.Model], feed: Feed) -> list[float]:
        """They are timed turn by turn, so only those of one call can be compared."""
        if self._estimates:
            return [sum(estimated_cost(model, feed, self.profile.cores.costs).values()) / 1e6 for model in models]
        if self.where == HERE:
            return times_here(models, feed)
        with tempfile.TemporaryDirectory(prefix="p2o-opt-") as folder:
            paths = [save(model, Path(folder, f"{index}.onnx"))[-1] for index, model in enumerate(models)]
            return median_times(paths, feed, provider=self.profile.provider, device=find_device(self.device))


def times_here(models: Sequence[ir.Model], feed: Feed) -> list[float]:
    return median_ms([Session(model, timed=True, threads=1) for model in models], feed)
