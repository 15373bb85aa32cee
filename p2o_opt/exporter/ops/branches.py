"""Branches, as ONNX's If."""

from collections.abc import Sequence

from onnx_ir import SequenceType, Value

from p2o_opt.errors import NeedsOpset, Unsupported
from p2o_opt.exporter.arrays import absent_like, holding, items_of, stand_in
from p2o_opt.exporter.context import Context
from p2o_opt.exporter.program import Block, Var, variables
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.nested import branch
from p2o_opt.graph.query import dims, scalar

legacy("conditional_block conditional_block_infer", "Cond*", "", to="conditional_block")
legacy("select_input", "Mask X*")
legacy("select_output", "X", "Out*")
legacy("print", "In")
legacy("depend")
legacy("assert", "", "")

_Arm = tuple[Context, Sequence[Value | None]]


@lowers("print", "assign_out_", "depend")
def pass_through(g: Context, x: Value) -> Value:
    return x


@lowers("assert")
def assert_(g: Context) -> None:
    return None


@lowers("pylayer")
def pylayer(g: Context) -> tuple[Value | None, ...]:
    """A block with a gradient of its own, which inference does not need."""
    return _inline(g, g.op.blocks[0])


@lowers("if")
def if_(g: Context, condition: Value) -> tuple[Value | None, ...]:
    op = g.op
    blocks = [*op.blocks, Block([], [], [])][:2]
    if (known := scalar(condition)) is not None:
        return _inline(g, blocks[0 if known else 1])
    arms = []
    for block in blocks:
        inner = g.child()
        inner.lower(block)
        arms.append((inner, [inner.carried(var) for var in [*block.outputs, *op.carried]]))
    results = _merge(g, condition, arms[0], arms[1], [*variables(op.outputs), *op.carried])
    for var, value in zip(op.carried, results[len(op.outputs) :], strict=True):
        g.write(var, value)
    return tuple(results)


@lowers("conditional_block")
def conditional_block(g: Context, conditions: list[Value], *, is_scalar_condition: bool = False) -> None:
    """Without a scalar condition, the block runs if none of the conditions is empty."""
    if is_scalar_condition:
        if_(g, conditions[0])
    else:
        if_(g, g.Greater(g.ReduceProd(g.vector([g.Size(each) for each in conditions])), 0))


@lowers("select_input")
def select_input(g: Context, mask: Value) -> Value | None:
    """Only the selected variable need have been written."""
    choices = [g.carried(var) for var in variables(g.op.inputs[1:])]
    if (known := scalar(mask)) is not None:
        return choices[int(known)]
    result = choices[0]
    for index, choice in enumerate(choices[1:], 1):
        is_chosen = g.Equal(g.cast(mask, "int32"), index)
        (result,) = _merge(g, is_chosen, (g.child(), [choice]), (g.child(), [result]), [g.declared()])
    return result


@lowers("select_output")
def select_output(g: Context, x: Value) -> list[Value]:
    return [x for _ in variables(g.op.outputs)]


def _inline(g: Context, block: Block) -> tuple[Value | None, ...]:
    g.lower(block)
    return tuple(g.carried(var) for var in block.outputs)


def _merge(g: Context, condition: Value, then: _Arm, otherwise: _Arm, declared: Sequence[Var]) -> list[Value | None]:
    """One If for the values in which the arms differ."""
    results, pairs = list(then[1]), {}
    for index, (a, b, var) in enumerate(zip(then[1], otherwise[1], declared, strict=True)):
        if a is not b:
            first = _agreeing(then[0], a, b, var)
            pairs[index] = first, _agreeing(otherwise[0], b, first, var)
    if not pairs:
        return results
    firsts, seconds = zip(*pairs.values(), strict=True)
    merged = branch(g, g.cast(condition, "bool"), (then[0], firsts), (otherwise[0], seconds))
    for (index, (a, b)), result in zip(pairs.items(), merged, strict=True):
        if a.type != b.type:
            raise Unsupported(f"its branches give one result the types {a.type} and {b.type}")
        if g.opset < 11 and _static_sizes(a) != _static_sizes(b):  # its inference applies one branch's sizes to both
            raise NeedsOpset("an If whose branches give different shapes", 11)
        ours, theirs = items_of(a), items_of(b)
        results[index] = holding(result, ours | theirs if ours and theirs else None)
    return results


def _agreeing(g: Context, value: Value | None, other: Value | None, declared: Var) -> Value:
    """One arm's value, in a form that fits the other's."""
    if value is None or (other is not None and items_of(other) and _is_unwritten_array(value)):
        assert other is not None
        return absent_like(g, other)
    if isinstance(value.type, SequenceType):
        return passed_on(g, value)
    if other is None or items_of(value):
        return value
    if value.dtype != other.dtype and declared.dtype is not None:
        value = g.cast(value, declared.dtype)
    if {dims(value), dims(other)} == {(), (1,)}:
        return g.Reshape(value, [1] if declared.shape else [])
    return value


def _is_unwritten_array(value: Value) -> bool:
    items = items_of(value)
    return items is None or items.are_none


def passed_on(g: Context, sequence: Value) -> Value:
    """A sequence as a result of this subgraph's own. Identity takes one only from opset 14."""
    if g.opset >= 14:
        return sequence
    return holding(g.SequenceErase(g.SequenceInsert(sequence, stand_in(g, sequence, ()))), items_of(sequence))


def _static_sizes(x: Value) -> list[int | None] | None:
    sizes = dims(x)
    return None if sizes is None else [size if isinstance(size, int) else None for size in sizes]
