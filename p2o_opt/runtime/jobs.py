"""Handing cases to the program that measures them, the Python script or the C++ example, and reading its answers."""

import abc
import contextlib
import json
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from p2o_opt.data.samples import Feed
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.inference import engines, providers
from p2o_opt.inference.engines.native import format_of
from p2o_opt.inference.providers import ProfiledNode, ProviderError, profiled_nodes, short_name
from p2o_opt.runtime import measure
from p2o_opt.runtime.devices import Device, DeviceError
from p2o_opt.runtime.results import System
from p2o_opt.runtime.session import reason
from p2o_opt.runtime.tensor_file import write_tensors

# How onnxruntime's C++ call AppendExecutionProvider spells them. It takes no other built-in provider by name.
_CPP_PROVIDERS = {"coreml": "CoreML", "openvino": "OpenVINO", "qnn": "QNN", "webgpu": "WebGPU", "xnnpack": "XNNPACK"}


@dataclass(eq=False)
class Workload:
    path: Path
    feeds: Sequence[Feed]
    weights: Sequence[str] = ()  # the files of external data, relative to the model's folder
    notes: list[str] = field(default_factory=list)
    needs_fp16_cores: bool = False


@dataclass
class Case:
    workload: Workload
    provider: str
    options: Mapping[str, str]
    threads: int


@dataclass
class Schedule:
    seconds: float = 3  # for each case
    runs: int | None = None  # in place of seconds
    warmup: int = 3
    operators: bool = False  # whether to time each node too


class Outcome(msgspec.Struct):
    """What a process that ran only one case can tell of it."""

    system: System
    nodes: list[ProfiledNode]  # may be empty on the CPU
    load_ms: float = 0
    first_ms: float = 0
    idle_bytes: int | None = None
    peak_bytes: int | None = None


class Job(abc.ABC):
    """Cases whose files are on a device. Each call starts a process there."""

    def __init__(self, device: Device, cases: Sequence[Case], schedule: Schedule) -> None:
        self.device, self.cases, self.schedule = device, cases, schedule
        self.workloads = list(dict.fromkeys(case.workload for case in cases))
        self.folder = ""  # on the device, once the job is submitted

    @contextlib.contextmanager
    def submitted(self) -> Iterator[None]:
        """Put all that the job needs on the device. Nothing stays there afterwards."""
        files: dict[str, Path] = {}
        for load in self.workloads:
            home = f"model{self.workloads.index(load)}"
            files |= {f"{home}/{name}": load.path.parent / name for name in [load.path.name, *load.weights]}
        with tempfile.TemporaryDirectory(prefix="p2o-opt-") as staging:
            self._stage(Path(staging))
            with self.device.holding(Path(staging), files) as self.folder:
                yield

    @abc.abstractmethod
    def alone(self, index: int) -> Outcome:
        """Load and run one case."""

    @abc.abstractmethod
    def race(self) -> list[list[float]]:
        """Each case's times in milliseconds, taken turn by turn."""

    @abc.abstractmethod
    def _stage(self, folder: Path) -> None:
        """Write the program and the inputs."""

    def _model(self, load: Workload) -> str:
        return self.device.reach(load.path, f"model{self.workloads.index(load)}/{load.path.name}")

    def _answer(self, printed: str, about: str) -> Any:
        try:
            _, line = printed.rsplit("\n" + measure.MARK, 1)  # within the answer, a model's text starts no line
            answer = json.JSONDecoder().raw_decode(line)[0]
        except ValueError:
            raise DeviceError(
                f"No answer came from {self.device.name}: {printed.strip()[-300:]!r}. {self.device.advice}"
            ) from None
        if "refusal" in answer:
            raise InputError(f"{about} on {self.device.name}: {answer['refusal']}")
        if "failure" in answer:
            advice = "Check the input shapes, the provider's options, and that the runtime there is new enough."
            if any(load.needs_fp16_cores for load in self.workloads):
                advice = f"An fp16 model for ARM needs 64-bit ARM cores with fp16; name some with --device. {advice}"
            cause = reason(Exception(answer["failure"]))
            raise VerificationError(f"{about} fails on {self.device.name}: {cause}. {advice}")
        return answer["value"]


class PythonJob(Job):
    """Measured by measure.py."""

    def alone(self, index: int) -> Outcome:
        return msgspec.convert(self._ask(str(self.cases[index].workload.path), "alone", str(index)), Outcome)

    def race(self) -> list[list[float]]:
        return self._ask("The benchmark", "race")

    def save_outputs(self) -> Outcome:
        """Leave the first case's outputs in the job's folder, as outputs0.npz and so on."""
        return msgspec.convert(self._ask(str(self.cases[0].workload.path), "outputs"), Outcome)

    def _ask(self, about: str, *task: str) -> Any:
        command = [self.device.python, f"{self.folder}/measure.pyz", f"{self.folder}/job.json", *task]
        return self._answer(self.device.run(command), about)

    def _stage(self, folder: Path) -> None:
        self.device.check_python()
        staged = {load: self._stage_feeds(load, folder) for load in self.workloads}
        cases = [
            staged[case.workload] | {"provider": case.provider, "options": case.options, "threads": case.threads}
            for case in self.cases
        ]
        job = {"cases": cases, "timeout": self.device.timeout, **asdict(self.schedule)}
        (folder / "job.json").write_bytes(json.dumps(job).encode())
        with zipfile.ZipFile(folder / "measure.pyz", "w") as program:
            program.writestr("__main__.py", Path(measure.__file__).read_bytes())
            program.writestr("p2o_opt/inference/providers.py", Path(providers.__file__).read_bytes())
            for module in Path(engines.__file__).parent.glob("*.py"):
                program.writestr(f"p2o_opt/inference/engines/{module.name}", module.read_bytes())
            program.writestr("p2o_opt/inference/__init__.py", "")
            program.writestr("p2o_opt/__init__.py", "")

    def _stage_feeds(self, load: Workload, folder: Path) -> dict[str, object]:
        """An input's name may be any text, so the arrays are stored under numbers."""
        file = f"feeds{self.workloads.index(load)}.npz"
        arrays: dict[str, Any] = {}
        keys = []
        for row, feed in enumerate(load.feeds):
            keys.append({name: f"{row}.{column}" for column, name in enumerate(feed)})
            arrays |= {key: feed[name] for name, key in keys[-1].items()}
        np.savez(folder / file, **arrays)
        return {"model": self._model(load), "feeds": file, "keys": keys}


class BinaryJob(Job):
    """Measured by a build of the bundles' C++ example, which travels with the shared libraries beside it."""

    def alone(self, index: int) -> Outcome:
        case = self.cases[index]
        about, arguments = str(case.workload.path), self._arguments(case)
        answer = self._ask(about, "--warmup", "1", "--runs", "1", *arguments)
        nodes = []
        if self.schedule.operators or short_name(case.provider) != "cpu":
            runs = measure.PROFILED_RUNS if self.schedule.operators else 0
            profiled = self._ask(about, "--profile", "--warmup", "0", "--runs", str(runs), *arguments)
            try:
                nodes = profiled_nodes(profiled["cases"][0]["profile"], case.provider)
            except ProviderError as error:
                raise InputError(f"{about} on {self.device.name}: {error}") from error
        return msgspec.convert(answer | answer["cases"][0] | {"nodes": nodes}, Outcome)

    def race(self) -> list[list[float]]:
        plan = self.schedule
        length = ["--runs", str(plan.runs)] if plan.runs else ["--seconds", str(plan.seconds)]
        cases = [word for case in self.cases for word in self._arguments(case)]
        answer = self._ask("The benchmark", *length, "--warmup", str(plan.warmup), *cases)
        return [case["times"] for case in answer["cases"]]

    def _arguments(self, case: Case) -> list[str]:
        provider = short_name(case.provider)
        if format_of(case.workload.path):
            raise InputError(
                f"The C++ example runs only onnxruntime, and not {case.workload.path}. Leave out --binary."
            )
        if provider != "cpu" and provider not in _CPP_PROVIDERS:
            raise InputError(
                f"The C++ example cannot start the provider {case.provider!r}. "
                f"Choose from cpu, {', '.join(_CPP_PROVIDERS)}, or measure with Python, without --binary."
            )
        words = ["--threads", str(case.threads), "--provider", _CPP_PROVIDERS.get(provider, "cpu")]
        for key, value in case.options.items():
            words += ["--option", f"{key}={value}"]
        return [*words, self._model(case.workload), f"feeds{self.workloads.index(case.workload)}.tensors"]

    def _ask(self, about: str, *arguments: str) -> Any:
        command = ["--json", "--timeout", str(int(self.device.timeout) + 2), *arguments]
        return self._answer(self.device.run_binary(self.folder, command), about)

    def _stage(self, folder: Path) -> None:
        for case in self.cases:
            self._arguments(case)  # which refuses a provider before anything is copied
        for index, load in enumerate(self.workloads):
            write_tensors(folder / f"feeds{index}.tensors", load.feeds)


def new_job(device: Device, cases: Sequence[Case], schedule: Schedule) -> Job:
    return BinaryJob(device, cases, schedule) if device.binary else PythonJob(device, cases, schedule)
