"""Whether two models compute the same, and if not, where they part."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir
from msgspec import Struct

from p2o_opt.data.samples import Feed
from p2o_opt.errors import VerificationError
from p2o_opt.graph.model import all_nodes, named_values
from p2o_opt.graph.query import RANDOM, argument, reads
from p2o_opt.runtime.session import Session

TOLERANCE = 1e-3  # of a tensor's largest magnitude; reordered float32 arithmetic stays well below it
_FLOOR = 1e-6  # a difference that counts as none, however small the tensor
_TABLE_COLUMNS = 8  # up to this, columns may be of different kinds, such as scores beside coordinates
# Operators whose result can jump when a float input moves by one rounding.
_DECISIONS = {
    *("ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "NonZero", "Unique", "Hardmax", "Sign", "Mod"),
    *("Floor", "Ceil", "Round", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "If", "Loop", "Scan"),
    *("QuantizeLinear", "DynamicQuantizeLinear"),
}


class Difference(Struct, frozen=True):
    """How far one tensor is from its reference. `mismatch` says why the two cannot be subtracted."""

    tensor: str
    absolute: float = 0.0
    relative: float = 0.0  # to the reference's largest magnitude or, in a table, to each value
    mismatch: str = ""

    def within(self, tolerance: float) -> bool:
        return not self.mismatch and (self.relative <= tolerance or self.absolute <= _FLOOR)

    def __str__(self) -> str:
        return f"{self.tensor!r} " + (self.mismatch or f"differs by {self.absolute:.3g} ({self.relative:.2%})")


class Agreement(Struct, frozen=True):
    samples: int
    max_difference: float  # over the outputs that could be compared
    notes: list[str]  # on those that could not


def difference(name: str, got: Any, want: Any) -> Difference:
    if isinstance(got, list) and isinstance(want, list):  # a sequence
        if len(got) != len(want):
            return Difference(name, mismatch=f"has {len(got)} items, not {len(want)}")
        gaps = [difference(name, *pair) for pair in zip(got, want, strict=True)]
        return max(gaps, key=lambda gap: (gap.mismatch, gap.relative), default=Difference(name))
    got, want = np.asarray(got), np.asarray(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return Difference(name, mismatch=f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}")
    if want.dtype.kind != "f":
        wrong = int(np.sum(got != want))
        return Difference(name, mismatch=f"differs in {wrong} of {want.size} values" if wrong else "")
    finite = np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True) or not np.isfinite(got[finite]).all():
        return Difference(name, mismatch="has NaN or infinity in other places")
    gaps, sizes = np.abs(got[finite].astype(np.float64) - want[finite]), np.abs(want[finite], dtype=np.float64)
    scale = peak = max(sizes.max(initial=0), 1e-30)
    if want.ndim > 1 and want.shape[-1] <= _TABLE_COLUMNS:
        scale = np.maximum(sizes, max(min(peak, 1), peak / 100))
    return Difference(name, float(gaps.max(initial=0)), float((gaps / scale).max(initial=0)))


def first_departure(
    reference: ir.Model, candidate: ir.Model, feed: Feed, tolerance: float = TOLERANCE, skip: set[str] | None = None
) -> Difference | None:
    """The earliest tensor that both models have, by name, and on which they disagree."""
    theirs = named_values(candidate)
    shared = [
        name
        for name, value in named_values(reference).items()
        if name in theirs and name not in (skip or ()) and _alike(value, theirs[name])
    ]
    if not shared:
        return None
    want, got = (Session(model, taps=shared, literal=True).run(feed) for model in (reference, candidate))
    return next(
        (gap for name in shared if not (gap := difference(name, got[name], want[name])).within(tolerance)), None
    )


def _alike(a: ir.Value, b: ir.Value) -> bool:
    """A name that `tidy` made up, such as `Add.3`, says nothing about what the tensor is."""
    made_up = (a.name or "").partition(".")[0] in {node.op_type for v in (a, b) if (node := v.producer())}
    return a.producer() is not None and isinstance(a.type, ir.TensorType) and a.type == b.type and not made_up


class Reference:
    """A model that others must agree with. Its answers are computed once."""

    def __init__(self, model: ir.Model, tolerance: float = TOLERANCE) -> None:
        self.model, self.tolerance = model, tolerance
        self.feeds: list[Feed] = []
        self._answers: list[dict[str, np.ndarray]] = []

    def learn(self, session: Session, feed: Feed, timeout: float | None = None) -> None:
        """Add a feed to compare on, with this model's session. Raises VerificationError if it does not run."""
        self._answers.append(session.run(feed, timeout))
        self.feeds.append(feed)

    def check(self, candidate: ir.Model, session: Session) -> Agreement:
        """Raises VerificationError, naming the first tensor that departs, unless the candidate agrees on each feed."""
        random = _after_chance(self.model)
        largest, notes = 0.0, dict[str, str]()
        for feed, answer in zip(self.feeds, self._answers, strict=True):
            outputs = session.run(feed)
            if len(outputs) != len(answer):
                raise VerificationError(f"it has {len(outputs)} outputs, not {len(answer)}")
            for (name, want), got in zip(answer.items(), outputs.values(), strict=True):
                gap = difference(name, got, want)
                comparable = _kind(got) == _kind(want)
                if name in random and comparable:
                    if not notes and (first := self._departure(candidate, feed, before_decisions=True)):
                        raise VerificationError(f"the tensor {first}, on the way to the random output {name!r}")
                    notes[name] = f"The output {name!r} is random, so only the tensors before that were compared."
                elif gap.within(self.tolerance):
                    largest = max(largest, gap.absolute)
                elif comparable and self._is_tie(candidate, gap, feed, want):
                    notes[name] = (
                        f"The output {name!r} moves with the least noise on these inputs (a tie, as in NMS), so only "
                        "the tensors before the tie, where both models name them, were compared. Give real --data."
                    )
                else:
                    first = self._departure(candidate, feed, before_decisions=False)
                    where = f"; the first tensor to depart is {first.tensor!r}" if first else ""
                    raise VerificationError(f"the output {gap}{where}")
        for name in self._answers[0] if self._answers else ():
            if all(_is_all_nan(answer[name]) for answer in self._answers):
                notes[name] = f"NOT VERIFIED: the output {name!r} is NaN on all these inputs. Give real --data."
        return Agreement(len(self.feeds), largest, list(notes.values()))

    def _departure(self, candidate: ir.Model, feed: Feed, before_decisions: bool) -> Difference | None:
        if before_decisions:
            skip = _after_chance(self.model) | after_decisions(self.model)
        else:
            skip = _after_chance(self.model)
        return first_departure(self.model, candidate, feed, self.tolerance, skip)

    def _is_tie(self, candidate: ir.Model, gap: Difference, feed: Feed, want: np.ndarray) -> bool:
        """Whether the reference itself moves this far when its inputs are nudged, and all agrees before that."""
        if gap.tensor not in after_decisions(self.model):
            return False
        session = Session(self.model)
        moves = (difference(gap.tensor, session.run(nudged)[gap.tensor], want) for nudged in _nudges(feed))
        unstable = any(not move.within(self.tolerance) for move in moves)
        return unstable and not self._departure(candidate, feed, before_decisions=True)


def _kind(output: Any) -> object:
    return (output.dtype, output.ndim) if isinstance(output, np.ndarray) else type(output)


def _is_all_nan(output: Any) -> bool:
    floats = isinstance(output, np.ndarray) and output.dtype.kind == "f" and output.size > 0
    return floats and bool(np.isnan(output).all())


def _nudges(feed: Feed) -> Iterator[Feed]:
    """Noise in both directions, since one of the two tips a tie."""
    random = np.random.default_rng(0)
    noise = {name: random.standard_normal(x.shape) for name, x in feed.items() if x.dtype.kind == "f"}
    for size in (1e-6, -1e-6, 1e-4, -1e-4):
        yield feed | {name: np.asarray(feed[name] * (1 + size * n), feed[name].dtype) for name, n in noise.items()}


def after_decisions(model: ir.Model) -> set[str]:
    """The tensors that can jump when an input moves by one rounding."""
    return _downstream(model, _decides)


def _after_chance(model: ir.Model) -> set[str]:
    """The tensors that depend on a random operator; all of them, if one is in a subgraph."""
    if any(node.op_type in RANDOM and node.graph is not model.graph for node in all_nodes(model)):
        return set(named_values(model))
    return _downstream(model, _is_random)


def _downstream(model: ir.Model, starts: Callable[[ir.Node], bool]) -> set[str]:
    found: set[str] = set()
    for node in model.graph:
        if starts(node) or any(value.name in found for value in reads(node)):
            found.update(value.name or "" for value in node.outputs)
    return found


def _is_random(node: ir.Node) -> bool:
    return node.op_type in RANDOM or (node.op_type == "Dropout" and argument(node, "training_mode", False) is not False)


def _decides(node: ir.Node) -> bool:
    truncates = node.op_type == "Cast" and not _is_float(node.outputs[0])
    return (node.op_type in _DECISIONS or truncates) and any(map(_is_float, reads(node)))


def _is_float(value: ir.Value) -> bool:
    return value.dtype is not None and value.dtype.is_floating_point()
