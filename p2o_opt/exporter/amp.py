"""Programs that automatic mixed precision (AMP) saved in float16 or bfloat16, in float32.

Such a program is a float32 model that was rounded for a GPU. Some of its tensors, such as batch norm's variance, stay
in float32 because they would overflow, and CPUs have few kernels for either type.
"""

from dataclasses import replace
from typing import TypeVar, cast

from p2o_opt.exporter.program import Block, Op, Program, Var, variables

_HALVES = ("float16", "bfloat16")
_LAYERS = ("conv", "matmul", "bmm", "linear", "fc", "einsum", "norm", "pool", "rnn", "attn", "attention")  # in a name
T = TypeVar("T")


def half_type(program: Program) -> str | None:
    """The 16-bit type of the program's weights or layers. A float16 among plain arithmetic is meant, and is none."""
    types = [array.dtype.name for array in program.weights.values()]
    for op in program.main.walk():
        read = [var.dtype or "" for var in variables(op.inputs)]
        if any(word in op.type for word in _LAYERS):
            types += read
        elif op.type != "cast" and "bfloat16" in read:
            types.append("bfloat16")
    return next((name for name in types if name in _HALVES), None)


def widened_to_float32(program: Program) -> Program:
    """A float16 input or output keeps its type. numpy has no bfloat16, so one of those becomes float32 too."""
    main, ends = _block(program.main), [*program.main.inputs, *program.main.outputs]
    kept = {var.name: var for var in ends if var.dtype == "float16"}
    first = [_cast(kept[var.name], var) for var in main.inputs if var.name in kept]
    last = [_cast(var, kept[var.name]) for var in main.outputs if var.name in kept]
    inputs, outputs = ([kept.get(var.name, var) for var in side] for side in (main.inputs, main.outputs))
    weights = {
        name: array.astype("float32") if array.dtype.name in _HALVES else array
        for name, array in program.weights.items()
    }
    return replace(program, main=Block(inputs, [*first, *main.ops, *last], outputs), weights=weights)


def _cast(source: Var, result: Var) -> Op:
    return Op("cast", [source], [result], {"dtype": result.dtype})


def _block(block: Block) -> Block:
    ops = [
        replace(
            op,
            inputs=_widened(op.inputs),
            outputs=_widened(op.outputs),
            attrs={name: "float32" if value in _HALVES else value for name, value in op.attrs.items()},
            blocks=[_block(inner) for inner in op.blocks],
        )
        for op in block.ops
    ]
    return Block(_widened(block.inputs), ops, _widened(block.outputs))


def _widened(item: T) -> T:
    """A variable, or a list that holds some."""
    if isinstance(item, list):
        return cast(T, [_widened(each) for each in item])
    if isinstance(item, Var) and item.dtype in _HALVES:
        return cast(T, replace(item, dtype="float32"))
    return item
