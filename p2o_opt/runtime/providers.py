"""Models on a chosen execution provider or device. They run in another process, since providers print and crash."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from p2o_opt.data.samples import Feed
from p2o_opt.errors import InputError
from p2o_opt.files import os_errors
from p2o_opt.inference.providers import fallback_notes, short_name
from p2o_opt.runtime.devices import Device, find_device
from p2o_opt.runtime.jobs import Case, Outcome, PythonJob, Schedule, Workload, new_job
from p2o_opt.runtime.workloads import weight_files

_TIMEOUT = 3600  # a simulator is slow


def run_on(
    path: Path, provider: str, options: Mapping[str, str], feeds: Sequence[Feed]
) -> tuple[list[list[np.ndarray]], list[str]]:
    """The model's outputs for each feed, and notes."""
    if not feeds:
        return [], []
    case = Case(Workload(path, feeds), provider, options_by_provider([provider], options)[provider], threads=1)
    job = PythonJob(find_device(None, timeout=_TIMEOUT), [case], Schedule())
    with os_errors(), job.submitted():
        outcome = job.save_outputs()
        outputs = []
        for index in range(len(feeds)):
            with np.load(Path(job.folder) / f"outputs{index}.npz") as arrays:
                outputs.append(list(arrays.values()))
    return outputs, provider_notes(str(path), provider, outcome)


def median_times(
    paths: Sequence[Path],
    feed: Feed,
    *,
    provider: str = "cpu",
    options: Mapping[str, str] | None = None,
    threads: int = 1,
    device: Device | None = None,
    seconds: float = 1,
) -> list[float]:
    """Each .onnx file's median milliseconds, timed turn by turn for about `seconds` each, by default here."""
    cases = [Case(Workload(path, [feed], weight_files(path)), provider, options or {}, threads) for path in paths]
    job = new_job(device or find_device(None), cases, Schedule(seconds))
    with os_errors(), job.submitted():
        return [statistics.median(times) for times in job.race()]


def footprint(path: Path, feed: Feed, provider: str, threads: int, device: Device) -> Outcome:
    job = new_job(device, [Case(Workload(path, [feed], weight_files(path)), provider, {}, threads)], Schedule())
    with os_errors(), job.submitted():
        return job.alone(0)


def options_by_provider(providers: Sequence[str], options: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """A key written `PROVIDER:KEY` goes to that provider, and a plain one to all but the CPU."""
    by_provider: dict[str, dict[str, str]] = {provider: {} for provider in providers}
    for key, value in options.items():
        owner, _, name = key.rpartition(":")
        if owner:
            takers = [provider for provider in providers if short_name(provider) == short_name(owner)]
        else:
            takers = [provider for provider in providers if short_name(provider) != "cpu"]
        if not takers:
            raise InputError(f"No chosen provider takes the option {key!r}. Name its provider with --provider.")
        for provider in takers:
            by_provider[provider][name] = str(value)
    return by_provider


def is_simulated(provider: str, outcome: Outcome) -> bool:
    return short_name(provider) == "qnn" and outcome.system.machine.lower() in ("x86_64", "amd64")


def provider_notes(model: str, provider: str, outcome: Outcome) -> list[str]:
    notes = fallback_notes(outcome.nodes, provider, model)
    if is_simulated(provider, outcome):
        notes.insert(0, "qnn ran in a simulator: its outputs stand for a device's, but its time is not a device's.")
    return notes
