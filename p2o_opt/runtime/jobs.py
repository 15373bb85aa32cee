"""Handing work to the measuring script, and reading its answers."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from p2o_opt.data.samples import Feed
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.runtime import measure
from p2o_opt.runtime.devices import Device, DeviceError
from p2o_opt.runtime.session import reason


@dataclass(eq=False)
class Workload:
    path: Path
    feeds: Sequence[Feed]
    weights: Sequence[str] = ()  # the files of external data, relative to the model's folder
    notes: list[str] = field(default_factory=list)


@dataclass
class Case:
    workload: Workload
    provider: str
    options: Mapping[str, str]
    threads: int


@dataclass
class Job:
    device: Device
    folder: str  # on the device

    def ask(self, about: str, task: str, *arguments: str) -> Any:
        """Run one task in a process of its own."""
        printed = self.device.run_python(f"{self.folder}/measure.py", f"{self.folder}/job.json", task, *arguments)
        try:
            _, line = printed.rsplit("\n" + measure.MARK, 1)  # within the answer, a model's text starts no line
            answer = json.JSONDecoder().raw_decode(line)[0]
        except ValueError:
            raise DeviceError(
                f"{self.device.python} gave no answer on {self.device.name}: {printed.strip()[-300:]!r}. "
                "Check that it is a Python with numpy and onnxruntime."
            ) from None
        if "refusal" in answer:
            raise InputError(f"{about} on {self.device.name}: {answer['refusal']}")
        if "failure" in answer:
            raise VerificationError(
                f"{about} fails on {self.device.name}: {reason(Exception(answer['failure']))}. "
                "Check the input shapes, the provider's options, and that onnxruntime there is new enough."
            )
        return answer["value"]


@contextlib.contextmanager
def submitted(device: Device, cases: Sequence[Case], **settings: Any) -> Iterator[Job]:
    """The job, with all that it needs on the device. Nothing stays there afterwards."""
    with tempfile.TemporaryDirectory(prefix="p2o-opt-") as name:
        folder, described = Path(name), {}
        files: dict[str, Path] = {}
        for index, load in enumerate(dict.fromkeys(case.workload for case in cases)):
            model = f"model{index}/{load.path.name}"
            files |= {model: load.path, **{f"model{index}/{file}": load.path.parent / file for file in load.weights}}
            keys = [{name: f"{row}.{n}" for n, name in enumerate(feed)} for row, feed in enumerate(load.feeds)]
            arrays: dict[str, Any] = {k[n]: feed[n] for k, feed in zip(keys, load.feeds, strict=True) for n in feed}
            np.savez(folder / f"feeds{index}.npz", **arrays)
            described[load] = {"model": device.reach(load.path, model), "feeds": f"feeds{index}.npz", "keys": keys}
        listed = [
            described[case.workload] | {"provider": case.provider, "options": case.options, "threads": case.threads}
            for case in cases
        ]
        (folder / "job.json").write_bytes(json.dumps({"cases": listed, "timeout": device.timeout, **settings}).encode())
        shutil.copyfile(measure.__file__, folder / "measure.py")
        with device.holding(folder, files) as there:
            yield Job(device, there)
