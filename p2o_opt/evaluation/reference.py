"""A model that others must agree with, output for output."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from p2o_opt.data.resized import small_feeds
from p2o_opt.data.samples import Feed
from p2o_opt.errors import VerificationError
from p2o_opt.evaluation.decisions import after_chance, after_decisions
from p2o_opt.evaluation.departure import first_departure
from p2o_opt.evaluation.difference import difference
from p2o_opt.evaluation.tolerance import APPROXIMATED, FLOAT32, Tolerance, by_tensor
from p2o_opt.graph.model import all_nodes
from p2o_opt.graph.query import RESHAPES, UNARY
from p2o_opt.graph.signature import port
from p2o_opt.runtime.session import Session

_SECONDS = 5  # for a loop that an odd input never ends
# onnxruntime ends the process on some sizes, such as the empty batch of an LSTM. They are tried only where it does not.
_MAY_ABORT = {"STFT", "DFT", "foreign"}
_ON_PIXELS = ("Conv", "ConvTranspose", "Resize")
_SAFE_WHEN_EMPTY = {
    *(*UNARY, *RESHAPES, "Identity", "Constant", "ConstantOfShape", "Cast", "Shape", "Range", "Expand", "Where"),
    *("Add", "Sum", "Sub", "Mul", "Div", "Pow", "Sqrt", "Exp", "Log", "Neg", "Abs", "Floor", "Max", "Min", "Clip"),
    *("Equal", "Less", "Greater", "Not", "PRelu", "Softmax", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceProd"),
    *("Conv", "ConvTranspose", "MatMul", "Gemm", "BatchNormalization", "LayerNormalization", "Resize", "Pad"),
    *("MaxPool", "AveragePool", "GlobalAveragePool", "Concat", "Split", "Slice", "Gather", "Transpose"),
}


@dataclass(frozen=True)
class Agreement:
    max_difference: float  # over the outputs that could be compared
    notes: list[str]  # on those that could not


class Reference:
    """Its answers are computed once. `real` says that the feeds are the user's samples, and not synthetic."""

    def __init__(self, model: ir.Model, real: bool) -> None:
        self.model, self.real = model, real
        self.feeds: list[Feed] = []
        self.notes: list[str] = []  # on what it could not be run on
        self._answers: list[dict[str, np.ndarray]] = []
        self._refused: list[tuple[object, str]] = []  # the sizes of each feed that did not run, and why

    @property
    def origin(self) -> str:
        """Where the feeds are from, as a report says it."""
        if not self.feeds:
            return "none"
        return "given" if self.real else "generated"

    def learn(self, session: Session, feed: Feed, timeout: float | None = None) -> None:
        """Add a feed to compare on, with this model's session. Raises VerificationError if it does not run."""
        try:
            self._answers.append(session.run(feed, timeout))
        except VerificationError as error:
            self._refused.append((_inner_sizes(feed), f"With {sizes_of(feed)}, {error}"))
            raise
        self.feeds.append(feed)

    @property
    def pairs(self) -> list[tuple[Feed, dict[str, np.ndarray]]]:
        """Each feed with its answer."""
        return list(zip(self.feeds, self._answers, strict=True))

    @functools.cached_property
    def at_other_sizes(self) -> "Reference":
        """The same model on those edge cases of size that it takes, such as one row or an empty batch."""
        other, ports = Reference(self.model, self.real), [port(value) for value in self.model.graph.inputs]
        operators = {node.op_type if not node.domain else "foreign" for node in all_nodes(self.model)}
        if not self.feeds or all(None not in each.shape for each in ports) or operators & _MAY_ABORT:
            return other
        session, leaves_pixels = Session(self.model), _pixel_check(self.model)

        def takes(feed: Feed) -> bool:
            if not _keeps_named_sizes(self.model, feed):
                return False
            try:
                if not leaves_pixels(feed):
                    return False
                other.learn(session, feed, _SECONDS)
            except VerificationError:
                return False
            return True

        small_feeds(ports, self.feeds[0], takes, empty=operators <= _SAFE_WHEN_EMPTY)
        return other

    def check_other_sizes(self, candidate: ir.Model, empty: bool = True) -> None:
        """Raises VerificationError. The tolerance is wide, as a norm over one pixel magnifies every rounding."""
        other = self.at_other_sizes
        session = Session(candidate) if other.feeds else None
        for feed, answer in other.pairs:
            alone = Reference(self.model, self.real)
            alone.feeds, alone._answers = [feed], [answer]
            try:
                if empty or all(array.size for array in feed.values()):
                    alone.check(candidate, APPROXIMATED, session)
            except VerificationError as error:
                raise VerificationError(f"with {sizes_of(feed)}, which its source takes, {error}") from error

    def check(self, candidate: ir.Model, tolerance: Tolerance = FLOAT32, session: Session | None = None) -> Agreement:
        """Raises VerificationError, naming the first tensor that departs, unless the candidate agrees on each feed."""
        session, random = session or Session(candidate), after_chance(self.model)
        largest, notes, tolerances = 0.0, dict[str, str](), by_tensor(tolerance, self.model)
        advice = "" if self.real else " Give real --data."
        for feed, answer in self.pairs:
            outputs = session.run(feed)
            if len(outputs) != len(answer):
                raise VerificationError(f"it has {len(outputs)} outputs, not {len(answer)}")
            excused = []
            for (name, want), got in zip(answer.items(), outputs.values(), strict=True):
                gap, comparable = difference(got, want), _kind(got) == _kind(want)
                if comparable and name in random:
                    notes[name] = f"The output {name!r} is random, so only the tensors before that were compared."
                    excused.append(name)
                elif tolerances[name].allows(gap):
                    largest = max(largest, gap.absolute)
                elif comparable and self._turns_on_a_tie(name, feed, want, tolerance):
                    notes[name] = (
                        f"The output {name!r} moves with the least noise on these inputs (a tie, as in NMS), so only "
                        f"the tensors before the tie, where both models name them, were compared.{advice}"
                    )
                    excused.append(name)
                else:
                    first = first_departure(self.model, candidate, feed, tolerance, skip=random)
                    where = f"; the first tensor to depart is {first[0]!r}" if first else ""
                    raise VerificationError(f"the output {name!r} {gap}{where}")
            if excused:
                first = first_departure(self.model, candidate, feed, tolerance, random | after_decisions(self.model))
                if first:
                    raise VerificationError(f"the tensor {first[0]!r} {first[1]}, on the way to {excused[0]!r}")
        for name in self._answers[0] if self._answers else ():
            if all(_is_all_nan(answer[name]) for answer in self._answers):
                notes[name] = f"NOT VERIFIED: the output {name!r} is NaN on all these inputs.{advice}"
        return Agreement(largest, [*notes.values(), *self._if_one_size()])

    def _if_one_size(self) -> list[str]:
        """Most models refuse some sizes. One that refuses all but one is not as dynamic as it declares."""
        taken = set(map(_inner_sizes, self.feeds))
        others = [reason for sizes, reason in self._refused if sizes not in taken]
        if len(taken) != 1 or not others:
            return []
        only = sizes_of(self.feeds[0])
        return [
            f"Of the sizes that were tried, the model takes only {only}. {others[0]}. --input-shape fixes its sizes."
        ]

    def _turns_on_a_tie(self, name: str, feed: Feed, want: np.ndarray, tolerance: Tolerance) -> bool:
        """Whether the reference's own output moves this far when its inputs are nudged."""
        if name not in after_decisions(self.model):
            return False
        session = Session(self.model)
        return not all(tolerance.allows(difference(session.run(nudged)[name], want)) for nudged in _nudges(feed))


def sizes_of(feed: Feed) -> str:
    return ", ".join(f"{name}={list(array.shape)}" for name, array in feed.items())


def _keeps_named_sizes(model: ir.Model, feed: Feed) -> bool:
    """Whether sizes that the inputs give one name are equal. onnxruntime counts on that, and does not check."""
    pairs = {
        (str(declared), size)
        for value in model.graph.inputs
        for declared, size in zip(value.shape or (), feed[value.name or ""].shape, strict=False)
        if not isinstance(declared, int) and declared.value
    }
    return len(pairs) == len(dict(pairs))


def _inner_sizes(feed: Feed) -> object:
    return tuple(array.shape[1:] for array in feed.values())


def _pixel_check(model: ir.Model) -> Callable[[Feed], bool]:
    """Whether each feature map keeps a pixel. On one that has none, onnxruntime's blocked kernels end the process."""
    nodes = [node for node in model.graph if node.op_type.endswith("Pool") or node.op_type in _ON_PIXELS]
    maps = {x.name for node in nodes for x in (node.inputs[0], node.outputs[0]) if x and x.name and x.producer()}
    if not maps:
        return lambda feed: True
    session = Session(model, taps=sorted(maps), literal=True)
    return lambda feed: all(0 not in each.shape[2:] for each in session.run(feed, _SECONDS).values())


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
