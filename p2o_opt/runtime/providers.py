"""Execution providers other than the CPU's: their options, their outputs, and what must be said of them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from p2o_opt.data.samples import Feed
from p2o_opt.errors import InputError
from p2o_opt.files import os_errors
from p2o_opt.runtime.devices import find_device
from p2o_opt.runtime.jobs import Case, Workload, submitted
from p2o_opt.runtime.measure import CPU, short

_TIMEOUT = 3600  # a simulator is slow


def run_on(
    path: Path, provider: str, options: Mapping[str, str], feeds: Sequence[Feed]
) -> tuple[list[list[np.ndarray]], list[str]]:
    """The model's outputs for each feed, and notes. It runs in another process, since providers print and crash."""
    case = Case(Workload(path, feeds), provider, options_by_provider([provider], options)[provider], threads=1)
    with os_errors(), submitted(find_device(None, None, _TIMEOUT), [case]) as job:
        answer = job.ask(str(path), "outputs")
        outputs = []
        for index in range(len(feeds)):
            with np.load(Path(job.folder) / f"outputs{index}.npz") as arrays:
                outputs.append(list(arrays.values()))
    return outputs, provider_notes(str(path), answer)


def options_by_provider(providers: Sequence[str], options: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """A key written `PROVIDER:KEY` goes to that provider, and a plain one to all but the CPU."""
    sorted_out: dict[str, dict[str, str]] = {provider: {} for provider in providers}
    for key, value in options.items():
        owner, _, name = key.rpartition(":")
        takers = [p for p in providers if (short(p) == short(owner) if owner else short(p) != short(CPU))]
        if not takers:
            raise InputError(f"No chosen provider takes the option {key!r}. Name its provider with --provider.")
        for provider in takers:
            sorted_out[provider][name] = str(value)
    return sorted_out


def fallen_back(answer: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The nodes that the chosen provider left to the CPU."""
    return [node for node in answer["nodes"] if node["on"] != answer["provider"]]


def provider_notes(model: str, answer: Mapping[str, Any]) -> list[str]:
    provider, notes = short(answer["provider"]), []
    if answer["simulated"]:
        notes.append(
            f"{provider} ran in a simulator: its outputs stand for a device's, but its time is not a device's."
        )
    if left := Counter(node["op"] for node in fallen_back(answer)):
        listed = ", ".join(f"{count} {op}" for op, count in left.most_common())
        notes.append(f"{provider} left these nodes of {model} to the CPU: {listed}.")
    return notes
