"""The sample that a bundle's runner checks, and how closely another machine can be held to it."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Feed
from p2o_opt.deploy import cpp_example
from p2o_opt.errors import InputError, Unsupported, VerificationError
from p2o_opt.evaluation.tolerance import FLOAT16, FLOAT32
from p2o_opt.files import StrPath
from p2o_opt.inference.engines.native import format_of
from p2o_opt.inference.golden import FLOOR, relative_error, unordered_error
from p2o_opt.runtime.native import open_file
from p2o_opt.runtime.session import Session

_MARGIN = 3  # over the largest movement seen here
_STABLE = 0.1  # a sample whose tolerances are all below this ends the search
_MEANINGLESS = 0.5
_LOOSEST = 0.9  # an output of all zeros has an error of 1, and must fail
_NUDGES_TO_CHOOSE, _NUDGES = 2, 6

Outputs = list[np.ndarray]


@dataclass(frozen=True)
class Tolerances:
    """Each output has one of the two."""

    ordered: list[float | None]
    unordered: list[float | None]
    warnings: list[str]


def write_golden(
    model: Path, graph: ir.Model, feeds: Iterable[Feed], path: Path, rounded: bool, toolchain: StrPath | None = None
) -> Tolerances:
    """Save the first feed on which the model is stable, or else the best, with its outputs: for Python and for C++."""
    probe = _Probe(model, graph, rounded, toolchain)
    best: tuple[tuple[bool, float], Feed, Outputs] | None = None
    for feed in feeds:
        try:
            outputs = probe.outputs(feed)
            others = list(probe.as_elsewhere(feed, _NUDGES_TO_CHOOSE, seed=0))
        except VerificationError:
            continue
        silent, loosest = all(map(_is_silent, outputs)), max(probe.tolerances(outputs, others, relative_error))
        if best is None or (silent, loosest) < best[0]:
            best = (silent, loosest), feed, outputs
        if not silent and loosest < _STABLE:
            break
    if best is None:
        raise InputError("The model runs on no input that was tried as its golden sample. Name one with --golden.")
    _, feed, outputs = best
    arrays: dict[str, Any] = {f"in:{name}": value for name, value in feed.items()}
    arrays |= {f"out:{index}": value for index, value in enumerate(outputs)}
    np.savez_compressed(path, **arrays)
    tolerances = _tolerances(probe, feed, outputs)
    with contextlib.suppress(Unsupported):  # the C++ example takes no strings
        cpp_example.add_golden(path.parent, feed, dict(zip(probe.names, outputs, strict=True)), tolerances.ordered)
    return tolerances


def _tolerances(probe: "_Probe", feed: Feed, outputs: Outputs) -> Tolerances:
    """With fresh nudges, since the sample may have been chosen for its luck with the first."""
    others = list(probe.as_elsewhere(feed, _NUDGES, seed=1))
    ordered, unordered = (probe.tolerances(outputs, others, error) for error in (relative_error, unordered_error))
    chosen = Tolerances([], [], [])
    for name, want, limit, unordered_limit in zip(probe.names, outputs, ordered, unordered, strict=True):
        stable = limit < _MEANINGLESS
        chosen.ordered.append(limit if stable else None)
        chosen.unordered.append(None if stable else min(unordered_limit, _LOOSEST))
        if not stable:
            chosen.warnings.append(
                f"The output {name!r} moves with the least noise on the golden sample, so the runner compares its "
                "values in sorted order."
            )
        elif want.dtype.kind == "f" and _is_silent(want):
            chosen.warnings.append(f"The golden output {name!r} is near zero, so it proves little.")
    return chosen


def _is_silent(output: np.ndarray) -> bool:
    return output.dtype.kind in "biuf" and bool(np.abs(output.astype(np.float64)).max(initial=0) < FLOOR)


class _Probe:
    """A model, run as here and as another machine might: with other kernels, and with other rounding."""

    def __init__(self, model: Path, graph: ir.Model, rounded: bool, toolchain: StrPath | None) -> None:
        self.session = open_file(model, 1, toolchain)
        self.literal = Session(graph if format_of(model) else model, literal=True, threads=1)
        self.names = self.literal.names
        self.least, self.nudge = (FLOAT16.limit, 1e-4) if rounded else (FLOAT32.limit, 1e-6)

    def outputs(self, feed: Feed) -> Outputs:
        return [np.asarray(value) for value in self.session.run(feed).values()]

    def as_elsewhere(self, feed: Feed, nudges: int, seed: int) -> Iterator[Outputs]:
        yield [np.asarray(value) for value in self.literal.run(feed).values()]
        random = np.random.default_rng(seed)
        floats = {name: x for name, x in feed.items() if x.dtype.kind == "f"}
        for _ in range(nudges):
            nudged = {name: x * (1 + self.nudge * random.standard_normal(x.shape)) for name, x in floats.items()}
            yield self.outputs(feed | {name: np.asarray(x, feed[name].dtype) for name, x in nudged.items()})

    def tolerances(
        self, outputs: Outputs, others: list[Outputs], error: Callable[[np.ndarray, np.ndarray], float]
    ) -> list[float]:
        moved = [max(error(other[index], want) for other in others) for index, want in enumerate(outputs)]
        return [float(f"{max(_MARGIN * each, self.least):.2g}") for each in moved]
