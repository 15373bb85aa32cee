"""Control flow made explicit: which branches belong together, and which variables leave a block."""

from collections.abc import Iterable

from p2o_opt.exporter.program import Block, Op, Var, variables


def pair_branches(ops: list[Op]) -> list[Op]:
    """Legacy programs spell `if` as a block under a condition, one under its negation, and a selection of each result.

    Make one `if` of them. A selection that stands further on stays, and reads what the branches wrote.
    """
    paired: list[Op] = []
    for op in ops:
        if op.type == "conditional_block" and len(paired) >= 2 and _are_branches(paired[-2], paired[-1], op):
            first, negation = paired[-2:]
            branches = [*first.blocks, *op.blocks]
            paired[-2:] = [negation, Op("if", [*variables(first.inputs)], [], blocks=branches, place=first.place)]
        elif op.type == "select_input" and len(paired) >= 2 and _selects(paired[-2], paired[-1], op):
            _, otherwise, then = variables(op.inputs)
            paired[-2].blocks[0].outputs.append(then)
            paired[-2].blocks[1].outputs.append(otherwise)
            paired[-2].outputs += op.outputs
        else:
            paired.append(op)
    return paired


def _are_branches(first: Op, negation: Op, second: Op) -> bool:
    if (first.type, negation.type) != ("conditional_block", "logical_not"):
        return False
    condition, negated = _names(negation.reads()), _names(negation.writes())
    return (
        all(op.attrs.get("is_scalar_condition") for op in (first, second))
        and (_names(variables(first.inputs)), _names(variables(second.inputs))) == (condition, negated)
        and not (condition | negated) & _names(first.writes())
        and not negated & (condition | _names(first.reads()))
    )


def _selects(branching: Op, cast: Op, selection: Op) -> bool:
    if (branching.type, cast.type) != ("if", "cast") or len(operands := list(variables(selection.inputs))) != 3:
        return False
    condition = _names(variables(branching.inputs))
    return (
        (_names(cast.reads()), _names(cast.writes())) == (condition, _names(operands[:1]))
        and not condition & (_names(branching.writes()) | _names(selection.writes()))
        and not _names(operands[1:]) & (_names(variables(branching.outputs)) | _names(cast.writes()))
    )


def mark_carried(block: Block, needed_after: set[str]) -> None:
    """Give each operator with blocks the variables that they write and that something may read later."""
    live = needed_after | _names(block.outputs)
    for op in reversed(block.ops):
        live -= _names(variables(op.outputs))
        needed = live | _needs_of(op.blocks) if op.type == "while" else live
        for inner in op.blocks:
            mark_carried(inner, needed)
        written = {var.name: var for inner in op.blocks for each in inner.ops for var in each.writes()}
        op.carried = [var for name, var in written.items() if name in needed]
        live |= _names(variables(op.inputs)) | _needs_of(op.blocks)


def _needs_of(blocks: list[Block]) -> set[str]:
    """The variables that these blocks may read before they write them."""
    needs: set[str] = set()
    for block in blocks:
        live = _names(block.outputs)
        for op in reversed(block.ops):
            live -= _names(variables(op.outputs))
            live |= _names(variables(op.inputs)) | _needs_of(op.blocks)
        needs |= live - _names(block.inputs)
    return needs


def _names(items: Iterable[Var]) -> set[str]:
    return {var.name for var in items}
