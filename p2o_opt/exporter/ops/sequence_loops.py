"""Fluid's StaticRNN, and the parts of its DynamicRNN, which takes a LoD tensor's longest sequences first."""

from collections.abc import Sequence

from onnx_ir import Value

from p2o_opt.errors import NeedsOpset, Unsupported
from p2o_opt.exporter.arrays import SEQUENCE_OPSET, Items, holding
from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.counted_loop import counted_loop
from p2o_opt.exporter.ops.packing import column, longest, starts
from p2o_opt.exporter.ops.selecting import ordering, row_counts
from p2o_opt.exporter.ops.sequences import chosen_sequences
from p2o_opt.exporter.ops.spatial import length, positions
from p2o_opt.exporter.ops.tensor_arrays import array_to_tensor
from p2o_opt.exporter.program import Var, variables
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.query import dims

legacy("lod_rank_table")
legacy("rnn_memory_helper", to="assign")
legacy("max_sequence_len", "RankTable")
legacy("lod_tensor_to_array array_to_lod_tensor reorder_lod_tensor_by_rank", "X RankTable")
legacy("shrink_rnn_memory", "X RankTable I")
legacy("recurrent", "inputs* initial_states* parameters*", "outputs*")


@lowers("recurrent")
def static_rnn(
    g: Context,
    inputs: list[Value],
    initial: list[Value] | None,
    *,
    ex_states: Sequence[str] = (),
    states: Sequence[str] = (),
    reverse: bool = False,
) -> list[Value]:
    """The block runs once for each row of the inputs, under whose names it sees that row. Its results are stacked."""
    op, steps = g.op, length(g, inputs[0], 0)
    order = g.Sub(g.Sub(steps, 1), positions(g, steps)) if reverse else positions(g, steps)

    def step(g: Context, index: Value, *previous: Value) -> list[Value | None]:
        for var, x in zip(variables(op.inputs[:1]), inputs, strict=True):
            g.write(var, g.Gather(x, g.Gather(order, index), axis=0))
        g.scope.update(zip(ex_states, previous, strict=True))
        g.lower(op.blocks[0])
        return [None, *(g.carried(var) for var in [*map(Var, states), *variables(op.outputs)])]

    stacked = counted_loop(g, steps, None, initial or [], step)[len(states) :]
    return [g.Gather(x, order, axis=0) if reverse else x for x in stacked]


@lowers("lod_rank_table")
def lod_rank_table(g: Context, x: Value, *, level: int = 0) -> Value:
    """The lengths stand for the table, whose order follows from them."""
    if level != len(g.lod(0)) - 1:
        raise Unsupported("its steps are themselves sequences")
    g.set_lod()
    return g.lengths(0)


@lowers("max_sequence_len")
def max_sequence_len(g: Context, lengths: Value) -> Value:
    return g.vector(longest(g, lengths))


def _by_step(g: Context, lengths: Value) -> tuple[Value, Value]:
    """The packed rows in the order in which the loop reads them, and how many each step has."""
    order = ordering(g, g.Neg(lengths))
    running = g.Less(column(g, positions(g, longest(g, lengths))), g.Gather(lengths, order))
    step, rank = (g.Gather(g.NonZero(running), axis, axis=0) for axis in (0, 1))
    return g.Add(g.Gather(starts(g, lengths), g.Gather(order, rank)), step), row_counts(g, running)


@lowers("lod_tensor_to_array")
def lod_tensor_to_array(g: Context, x: Value, lengths: Value) -> Value:
    if g.opset < SEQUENCE_OPSET:
        raise NeedsOpset("an array whose items differ in shape", SEQUENCE_OPSET)
    rows, counts = _by_step(g, lengths)
    array = g.SplitToSequence(g.Gather(x, rows, axis=0), g.cast(counts, "int64"), axis=0)
    return holding(array, Items((None, *(dims(x) or ())[1:])))


@lowers("array_to_lod_tensor")
def array_to_lod_tensor(g: Context, array: Value, lengths: Value) -> Value:
    g.set_lod(lengths)
    return g.Gather(array_to_tensor(g, array), ordering(g, _by_step(g, lengths)[0]), axis=0)


@lowers("reorder_lod_tensor_by_rank")
def reorder_by_rank(g: Context, x: Value, lengths: Value) -> Value:
    return _chosen(g, x, ordering(g, g.Neg(lengths)))


@lowers("shrink_rnn_memory")
def shrink_rnn_memory(g: Context, x: Value, lengths: Value, step: Value) -> Value:
    """Of the sequences that are still running."""
    return _chosen(g, x, positions(g, g.ReduceSum(g.cast(g.Greater(lengths, g.vector(step)), "int64"))))


def _chosen(g: Context, x: Value, which: Value) -> Value:
    """These sequences of `x`, or these rows if it has no LoD."""
    if g.has_lod(0):
        return chosen_sequences(g, x, g.lengths(0), which)
    g.set_lod()
    return g.Gather(x, which, axis=0)
