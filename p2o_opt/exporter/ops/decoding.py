"""From the scores or tokens at each step to a sequence of tags: Viterbi, CRF and greedy CTC decoding."""

from collections.abc import Sequence

from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.counted_loop import counted_loop
from p2o_opt.exporter.ops.nms import or_minus_one
from p2o_opt.exporter.ops.packing import column, counts_of_kept, neighbours, to_packed, to_padded
from p2o_opt.exporter.ops.selecting import at, where_true
from p2o_opt.exporter.ops.slicing import END
from p2o_opt.exporter.ops.spatial import length, positions
from p2o_opt.exporter.registry import legacy, lowers

legacy("viterbi_decode", "Input Transition Length", "Scores Path")
legacy("crf_decoding", "Emission Transition Label Length", "ViterbiPath")
legacy("ctc_align", "Input InputLength", "Output OutputLength", rename={"padding_num": "padding_value"})


@lowers("viterbi_decode")
def viterbi_decode(
    g: Context, emissions: Value, transitions: Value, lengths: Value, *, include_bos_eos_tag: bool = True
) -> tuple[Value, Value]:
    """With those tags, the last row of the transitions starts a sequence, and the one before it stops it."""
    ends = [g.Gather(transitions, g.Sub(length(g, transitions, 0), back), axis=0) for back in (1, 2)]
    return _viterbi(g, emissions, transitions, lengths, ends if include_bos_eos_tag else ())


@lowers("crf_decoding")
def crf_decoding(g: Context, emissions: Value, weights: Value, labels: Value | None, lengths: Value | None) -> Value:
    """With labels, the result says where the path has them. With lengths, the sequences are padded."""
    ends, transitions = [g.Gather(weights, row, axis=0) for row in (0, 1)], g.Slice(weights, [2], [END], [0])
    if lengths is None:
        _, path = _viterbi(g, to_padded(g, emissions, g.lengths(0)), transitions, g.lengths(0), ends)
        path, inside = column(g, to_packed(g, path, g.lengths(0))), g.const(True)
    else:
        _, path = _viterbi(g, emissions, transitions, lengths, ends)
        path = g.Pad(path, pads=g.vector(0, 0, 0, g.Sub(g.shape(emissions, 1), g.shape(path, 1))))
        inside = g.Less(g.indices(emissions, 1), column(g, g.vector(lengths)))
    if labels is None:
        return path
    return g.cast(g.And(g.Equal(path, g.Reshape(labels, g.shape(path))), inside), path)


def _viterbi(
    g: Context, emissions: Value, transitions: Value, lengths: Value, ends: Sequence[Value]
) -> tuple[Value, Value]:
    """The best score and path of each sequence. `ends` are each tag's scores for starting and for stopping one.

    Past its length a sequence keeps its scores, and each tag points back at itself.
    """
    lengths = g.Reshape(g.cast(lengths, "int64"), [-1, 1])
    steps = g.ReduceMax(lengths, keepdims=0)
    emissions = g.Transpose(emissions, perm=[1, 0, 2])
    emissions = g.Concat(emissions, g.Slice(emissions, [0], [1], [0]), axis=0)  # the last step reads one ahead
    time = g.Reshape(positions(g, length(g, emissions, 0)), [-1, 1, 1])
    running, tags = g.Less(time, lengths), positions(g, length(g, emissions, 2))
    if ends:
        start, stop = ends
        emissions = g.Add(emissions, g.Mul(g.cast(g.Equal(time, 0), emissions), start))
        emissions = g.Add(emissions, g.Mul(g.cast(g.Equal(g.Add(time, 1), lengths), emissions), stop))
    into = g.Transpose(transitions)

    def forward(g: Context, step: Value, scores: Value) -> list[Value | None]:
        step = g.Add(step, 1)
        paths, runs = g.Add(g.Unsqueeze(scores, axes=[1]), into), g.Gather(running, step, axis=0)
        best = g.Add(g.ReduceMax(paths, axes=[2], keepdims=0), g.Gather(emissions, step, axis=0))
        return [None, g.Where(runs, best, scores), g.Where(runs, g.ArgMax(paths, axis=2, keepdims=0), tags)]

    scores, pointers = counted_loop(g, steps, None, [g.Gather(emissions, 0, axis=0)], forward)
    firsts = g.Mul(positions(g, length(g, scores, 0)), length(g, scores, 1))
    backwards = g.Sub(g.Sub(steps, 1), positions(g, steps))
    pointers = g.Gather(g.Flatten(pointers, axis=1), backwards, axis=0)

    def backward(g: Context, step: Value, tag: Value) -> list[Value | None]:
        before = g.Gather(g.Gather(pointers, step, axis=0), g.Add(firsts, tag), axis=0)
        return [None, before, before]

    _, path = counted_loop(g, steps, None, [g.ArgMax(scores, axis=1, keepdims=0)], backward)
    path = g.Transpose(g.Gather(path, backwards, axis=0), perm=[1, 0])
    return g.ReduceMax(scores, axes=[1], keepdims=0), g.Mul(path, g.cast(g.Less(positions(g, steps), lengths), path))


@lowers("ctc_align")
def ctc_align(
    g: Context, x: Value, lengths: Value | None, *, blank: int = 0, merge_repeated: bool = True, padding_value: int = 0
) -> tuple[Value, Value]:
    """The tokens without blanks and repeats. With lengths, the sequences come and go padded."""
    is_padded = lengths is not None
    lengths = g.vector(lengths) if is_padded else g.lengths(0)
    tokens = to_packed(g, g.Flatten(x), lengths) if is_padded else g.Reshape(x, [-1])
    kept = g.Not(g.Equal(tokens, blank))
    if merge_repeated:
        previous = g.Reshape(neighbours(g, tokens, lengths, range(-1, 0), fill=-1), [-1])
        kept = g.And(kept, g.Not(g.Equal(tokens, previous)))
    tokens, counts = at(g, tokens, where_true(g, kept)), counts_of_kept(g, kept, lengths)
    if is_padded:
        padded = to_padded(g, tokens, counts, padding_value, length(g, x, 1))
        return g.Reshape(padded, g.shape(x)), g.cast(column(g, counts), x)
    g.set_lod(counts)
    return or_minus_one(g, column(g, tokens)), counts
