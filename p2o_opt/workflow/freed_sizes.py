"""Sizes that `--input-shape` freed: the batch is repaired, and then checked against its single samples."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from p2o_opt.data.samples import Feed
from p2o_opt.data.synthetic import is_lengths, runnable, synthetic_feed
from p2o_opt.errors import Unsupported, VerificationError
from p2o_opt.evaluation.decisions import after_chance, after_decisions
from p2o_opt.evaluation.difference import difference
from p2o_opt.evaluation.tolerance import FLOAT32
from p2o_opt.graph.batch import Trace, repair_batch
from p2o_opt.graph.model import named_values
from p2o_opt.graph.query import place
from p2o_opt.graph.signature import Port, freed_sizes, port
from p2o_opt.runtime.session import Session
from p2o_opt.runtime.stream import stream
from p2o_opt.workflow.baseline import comparable

_SAMPLES = 3
_SECONDS = 10  # for a loop that synthetic inputs never end


def follow_freed_sizes(model: ir.Model, can_run: bool) -> list[str]:
    """Repair the model in place, and return warnings. Refuses it if a batch would not give what its samples give."""
    freed = {value.name or "": freed_sizes(value) for value in model.graph.inputs}
    ports = [port(value) for value in model.graph.inputs]
    if not any(freed.values()) or any(is_lengths(each, ports) for each in ports):
        return []
    batch = next((sizes[0] for sizes in freed.values() if 0 in sizes), None)
    exported = [_with_sizes(each, freed[each.name]) for each in ports]
    exported = [_with_sizes(each, {0: batch}) if batch and each.shape[:1] == [None] else each for each in exported]
    original, feed, notes = _as_exported(model, exported) if can_run else (None, synthetic_feed(exported), [])
    sizes = {name: array.shape for name, array in feed.items()}
    if batch:
        batched = [each.name for each in ports if each.shape[:1] == [None]]
        trace = _repaired(model, sizes, batched, batch)
        if original:
            _check_batch(model, original, _samples(exported, sizes, batched, original), batched, trace)
    if original:
        _require_other_sizes(model, exported, sizes, freed)
    return notes


def _as_exported(model: ir.Model, ports: Sequence[Port]) -> tuple[Session | None, Feed, list[str]]:
    """The model before any repair and a feed that it takes, or else a warning."""
    try:
        session = Session(comparable(model))
        return session, runnable(ports, lambda each: session.run(each, _SECONDS), count=1)[0], []
    except VerificationError as error:
        warning = f"NOT VERIFIED: the freed sizes, as the model takes no synthetic input ({error})."
        return None, synthetic_feed(ports), [warning]


def _repaired(model: ir.Model, sizes: Mapping[str, Sequence[int]], batched: Sequence[str], batch: int) -> Trace:
    try:
        return repair_batch(model, sizes, batched)
    except onnx.shape_inference.InferenceError as error:
        raise _refusal(batch, " ".join(str(error).split())[:300]) from error


def _with_sizes(each: Port, sizes: Mapping[int, int]) -> Port:
    return Port(each.name, each.dtype, [sizes.get(axis, size) for axis, size in enumerate(each.shape)])


def _samples(
    ports: Sequence[Port], sizes: Mapping[str, Sequence[int]], batched: Sequence[str], session: Session
) -> list[Feed]:
    """Feeds that differ in each batched input, as far as the model allows."""
    fixed = [_with_sizes(each, dict(enumerate(sizes[each.name]))) for each in ports]
    first = synthetic_feed(fixed)
    samples = [first]
    for seed in range(1, _SAMPLES):
        for bold in (True, False):
            sample = first | {
                name: x for name, x in synthetic_feed(fixed, seed=seed, bold=bold).items() if name in batched
            }
            if "scale_factor" in batched:
                sample["scale_factor"] = sample["scale_factor"] * (1 + seed)
            try:
                session.run(sample, _SECONDS)
            except VerificationError:
                continue
            samples.append(sample)
            break
    return samples if len(samples) > 1 else samples * 2


def _check_batch(
    model: ir.Model, original: Session, samples: Sequence[Feed], batched: Sequence[str], trace: Trace
) -> None:
    repaired, batch = comparable(model), len(samples[0][batched[0]])
    joined = samples[0] | {name: np.concatenate([sample[name] for sample in samples]) for name in batched}
    singles = [original.run(sample) for sample in samples]
    try:
        results = Session(repaired).run(joined, _SECONDS * len(samples))
    except VerificationError as error:
        raise _refusal(batch, f"{trace.lost} does not follow it" if trace.lost else str(error)) from error
    random, decided = after_chance(repaired), after_decisions(repaired)
    for name, got in results.items():
        parts = [single[name] for single in singles]
        if name not in random and not _is_joined(got, parts, trace.axes.get(name), any_order=name in decided):
            culprit = trace.lost or _first_to_mix(repaired, joined, samples, trace) or _place_of(model, name)
            finding = f"the output {name!r} of {len(samples)} samples at once is not what each gives alone"
            raise _refusal(batch, f"{finding}, from {culprit} on")


def _is_joined(got: np.ndarray, parts: Sequence[np.ndarray], axis: int | None, any_order: bool = False) -> bool:
    """Whether a batch's tensor is its samples' own, one after another. With no axis, it may also be common to all."""
    if axis is None and all(FLOAT32.allows(difference(got, part)) for part in parts):
        return True
    try:
        want = np.concatenate(parts, axis or 0)
    except ValueError:  # they are scalars, or differ in shape
        return False
    if any_order and got.shape == want.shape:  # rows whose scores tie may change places
        pieces = np.split(got, np.cumsum([part.shape[axis or 0] for part in parts])[:-1], axis or 0)
        got, want = (np.concatenate([np.sort(x, None) for x in each]) for each in (pieces, parts))
    return FLOAT32.allows(difference(got, want))


def _first_to_mix(model: ir.Model, joined: Feed, samples: Sequence[Feed], trace: Trace) -> str | None:
    streams = [stream(model, feed, trace.axes) for feed in (joined, *samples)]
    for (name, got), *singles in zip(*streams, strict=True):
        if not _is_joined(got, [part for _, part in singles], trace.axes[name]):
            return _place_of(model, name)
    return None


def _place_of(model: ir.Model, name: str) -> str:
    value = named_values(model).get(name)
    node = value.producer() if value else None
    return place(node) if node else repr(name)


def _refusal(batch: int | None, reason: str) -> Unsupported:
    return Unsupported(
        f"The batch cannot be freed, since the model was exported for a batch of {batch}: {reason}. "
        "Keep that size in --input-shape, or export the model again with a dynamic batch."
    )


def _require_other_sizes(
    model: ir.Model, ports: Sequence[Port], sizes: Mapping[str, Sequence[int]], freed: Mapping[str, Mapping[int, int]]
) -> None:
    """The model must run with its other freed sizes doubled, or else halved. Nothing tells what it should give."""
    if not any(axis for own in freed.values() for axis in own):
        return
    session, failures = Session(comparable(model)), []
    for factor in (2, 0.5):
        scaled = {name: {axis: math.ceil(factor * n) for axis, n in own.items() if axis} for name, own in freed.items()}
        other = [_with_sizes(each, dict(enumerate(sizes[each.name])) | scaled[each.name]) for each in ports]
        try:
            if any(each.shape != list(sizes[each.name]) for each in other):
                session.run(synthetic_feed(other), _SECONDS)
                return
        except VerificationError as error:
            failures.append(error)
    raise Unsupported(
        f"The sizes cannot be freed, since they are fixed inside the model: with twice its own, {failures[0]}. "
        "Keep them in --input-shape, or export the model again with dynamic sizes."
    )
