"""A Paddle model of either format, in one vocabulary: the operator names and operand order of Paddle 3.

Variables are names that can be written more than once. A read takes the latest write, and an operator that works in
place has its operand as its result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from p2o_opt.errors import InputError, nearest
from p2o_opt.limits import MAX_RANK

# Readers and lowerings take a well-formed program for granted, and fail on a corrupt one in any of these ways.
MALFORMED = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError),
    *(RuntimeError, StopIteration, TypeError, ValueError),
)


@dataclass(frozen=True)
class Var:
    """A variable, with the type that the program declares for it. Declared sizes are often stale."""

    name: str
    dtype: str | None = None
    shape: tuple[int | None, ...] | None = None
    is_array: bool = False  # a list of tensors that can grow
    lod_level: int = 0  # how many levels of sequences its rows form

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise ValueError("a name is not UTF-8 text")


Result = Var | list[Var] | None
Operand = Result | np.ndarray


@dataclass
class Op:
    type: str
    inputs: list[Operand]
    outputs: list[Result]
    attrs: dict[str, Any] = field(default_factory=dict)
    blocks: list["Block"] = field(default_factory=list)
    place: str = ""  # where it stands in the file, for messages
    carried: list[Var] = field(default_factory=list)  # what its blocks write and something reads later

    def reads(self) -> Iterator[Var]:
        """All that the operator and its blocks read."""
        yield from variables(self.inputs)
        for block in self.blocks:
            yield from block.outputs
            for op in block.ops:
                yield from op.reads()

    def writes(self) -> Iterator[Var]:
        """All that the operator and its blocks write."""
        yield from variables(self.outputs)
        for block in self.blocks:
            for op in block.ops:
                yield from op.writes()


@dataclass
class Block:
    inputs: list[Var]
    ops: list[Op]
    outputs: list[Var]

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()


@dataclass
class Program:
    format: str  # "pir" or "legacy"
    main: Block
    output_names: list[str]
    parameters: list[Var]
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    has_weights: bool = True  # or else they are synthetic
    doubts: list[str] = field(default_factory=list)  # why it may not mean what it was read to mean

    def pruned(self, outputs: Sequence[str] | None = None) -> "Program":
        """The program without the operators that its outputs, or the named tensors, do not need.

        `NAME_lengths` names the lengths of the sequences in the LoD tensor `NAME`.
        """
        names = list(outputs or self.output_names)
        results, every = self.main.outputs, list(self.main.ops)
        if outputs:
            known = {var.name: var for op in self.main.ops for var in variables(op.outputs)}
            known |= dict(zip(self.output_names, self.main.outputs, strict=True))
            for name in names:
                if name not in known and (packed := known.get(name.removesuffix("_lengths"))):
                    known[name] = Var(name, "int64", (None,))
                    every.append(Op("lod_lengths", [packed], [known[name]], place="--outputs"))
                if name not in known:
                    raise InputError(f"The model has no tensor {name!r}. {nearest(name, known)}")
            results = [known[name] for name in names]
        live, ops = {var.name for var in results}, []
        for op in reversed(every):
            if any(var.name in live for var in op.writes()):
                live.update(var.name for var in op.reads())
                ops.append(op)
        inputs = [var for var in self.main.inputs if not outputs or var.name in live]
        return replace(self, main=Block(inputs, ops[::-1], results), output_names=names)


def variables(operands: Sequence[Operand]) -> Iterator[Var]:
    for operand in operands:
        if isinstance(operand, Var):
            yield operand
        elif isinstance(operand, list):
            yield from operand


def declared_shape(sizes: Sequence[int]) -> tuple[int | None, ...]:
    if len(sizes) > MAX_RANK or max(sizes, default=0) >= 2**63:
        raise ValueError("not a tensor's shape")
    return tuple(int(size) if size >= 0 else None for size in sizes)
