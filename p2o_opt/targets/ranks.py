"""Tensors of a rank that the target lacks, computed with neighbouring axes merged.

Each rule reshapes down, computes, and reshapes back. Where the next node is rewritten too, the two reshapes cancel.
"""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence

from onnx_ir import Node, Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.query import RESHAPES, argument, attributes, dims, operands, producer
from p2o_opt.optimize.engine import Pass, Rule
from p2o_opt.profiles.target import Target
from p2o_opt.targets.batch import ELEMENTWISE, REDUCTIONS, reshaped
from p2o_opt.targets.rules import form_violation, highest_rank, is_static

_ANY = 64
Lowering = Callable[[Builder, Node, int], Sequence[Value] | None]  # the results in any shape, given the highest rank


def lower_ranks(target: Target) -> Pass:
    lowering = Pass("lower_ranks", "Merge axes until no tensor is over the target's rank")

    def limit_for(node: Node) -> int:
        own = target.ranks.get(node.op_type, target.ranks.get("*", ()))
        return min(target.max_rank or _ANY, max(own, default=_ANY))

    def rule(lower: Lowering) -> Rule:
        def apply(g: Builder, node: Node) -> list[Value] | None:
            values, limit = [*operands(node), *node.outputs], limit_for(node)
            if highest_rank(node) <= limit or not all(map(_is_fixed, values)):
                return None
            if target.batch_first:
                limit -= 1  # the merged axes get a batch in front again
            results = lower(g, node, limit)
            if results is None or any(len(_shape(result)) > limit for result in results):
                return None
            return [reshaped(g, new, _shape(old)) for new, old in zip(results, node.outputs, strict=True)]

        return apply

    for op_types, lower in _LOWERINGS:
        lowering.on(*op_types)(rule(lower))

    @lowering.on(*RESHAPES)
    def one_reshape(g: Builder, node: Node) -> Value | None:
        x, result = operands(node)[0], node.outputs[0]
        is_illegal = highest_rank(node) > limit_for(node) or form_violation(node, target, g.opset)
        if not is_illegal or not producer(x, *RESHAPES):
            return None
        if _is_fixed(result):
            return reshaped(g, x, _shape(result))
        shape = argument(node, "shape")
        return reshaped(g, x, shape) if shape and 0 not in shape else None  # a 0 copies a size of `x` itself

    return lowering


def _is_fixed(value: Value) -> bool:
    return is_static(value) and 0 not in _shape(value)


def _shape(value: Value) -> list[int]:
    return [size for size in dims(value) or () if isinstance(size, int)]


def _runs(shape: Sequence[int], kind: Callable[[int], Hashable]) -> list[list[int]]:
    """The axes longer than 1, with neighbours of one kind together."""
    return [list(run) for _, run in itertools.groupby((a for a, size in enumerate(shape) if size > 1), kind)]


def _merged(g: Builder, x: Value, shape: Sequence[int], runs: list[list[int]]) -> Value:
    return reshaped(g, x, [math.prod(shape[axis] for axis in run) for run in runs] or [1])


def _around(g: Builder, x: Value, axis: int) -> Value:
    """`x` as all before the axis, the axis, and all after it."""
    shape = _shape(x)
    axis %= len(shape)
    return reshaped(g, x, [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])])


def _transpose(g: Builder, node: Node, limit: int) -> list[Value]:
    """In one step if the merged axes are few enough. Otherwise each is moved into place by a step of rank 4."""
    x = operands(node)[0]
    shape = _shape(x)
    wanted = [axis for axis in argument(node, "perm") or reversed(range(len(shape))) if shape[axis] > 1]
    runs = _runs(shape, lambda axis: wanted.index(axis) - sorted(wanted).index(axis))
    sizes = [math.prod(shape[axis] for axis in run) for run in runs]
    perm = sorted(range(len(runs)), key=lambda index: wanted.index(runs[index][0]))
    if len(runs) <= limit:
        x = _merged(g, x, shape, runs)
        return [g.Transpose(x, perm=perm) if len(runs) > 1 else x]
    order = list(range(len(runs)))
    for position, run in enumerate(perm):
        if (now := order.index(run)) != position:
            parts = order[:position], order[position:now], [run], order[now + 1 :]
            x = g.Transpose(_merged(g, x, sizes, list(parts)), perm=[0, 2, 1, 3])
            order.insert(position, order.pop(now))
    return [x]


def _elementwise(g: Builder, node: Node, limit: int) -> list[Value]:
    """Neighbouring axes merge where each operand broadcasts along both or neither."""
    shape = _shape(node.outputs[0])
    padded = {x: [1] * (len(shape) - len(_shape(x))) + _shape(x) for x in operands(node)}
    runs = _runs(shape, lambda axis: tuple(sizes[axis] > 1 for sizes in padded.values()))
    inputs = [x if x is None or dims(x) == () else _merged(g, x, padded[x], runs) for x in node.inputs]
    return [g.emit(node.op_type, *inputs, **attributes(node))]


def _broadcast(g: Builder, node: Node, limit: int) -> list[Value] | None:
    """Expand, and a Tile that repeats only axes of length 1."""
    x, shape = operands(node)[0], _shape(node.outputs[0])
    before = [1] * (len(shape) - len(_shape(x))) + _shape(x)
    if any(was not in (1, size) for was, size in zip(before, shape, strict=True)):
        return None
    runs = _runs(shape, lambda axis: before[axis] > 1)
    return [g.Expand(_merged(g, x, before, runs), [math.prod(shape[axis] for axis in run) for run in runs] or [1])]


def _reduction(g: Builder, node: Node, limit: int) -> list[Value] | None:
    x, axes = operands(node)[0], argument(node, "axes")
    if not axes:
        return None
    shape = _shape(x)
    reduced = {axis % len(shape) for axis in axes}
    runs = _runs(shape, reduced.__contains__)
    x, axes = _merged(g, x, shape, runs), [index for index, run in enumerate(runs) if run[0] in reduced]
    return [g.emit(node.op_type, x, axes=axes, keepdims=1) if axes else x]


def _along_one_axis(g: Builder, node: Node, limit: int) -> list[Value] | None:
    x, axis = operands(node)[0], argument(node, "axis", -1 if node.op_type.endswith("Softmax") else 0)
    match node.op_type:
        case "Concat":
            return [g.Concat(*(_around(g, part, axis) for part in operands(node)), axis=1)]
        case "Split":
            sizes = [_shape(part)[axis] for part in node.outputs]
            return g.Split(_around(g, x, axis), split=sizes, axis=1, outputs=len(sizes))
        case "Gather":
            indices = operands(node)[1]
            return [g.Gather(_around(g, x, axis), reshaped(g, indices, [math.prod(_shape(indices))]), axis=1)]
    return [g.emit(node.op_type, _around(g, x, axis), axis=1)] if g.opset >= 13 else None


def _slice(g: Builder, node: Node, limit: int) -> list[Value] | None:
    x, starts, ends = operands(node)[0], argument(node, "starts"), argument(node, "ends")
    axes, steps = argument(node, "axes", range(len(starts or ()))), argument(node, "steps", [1] * len(starts or ()))
    if None in (starts, ends, axes, steps):
        return None
    shape = _shape(x)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        axis %= len(shape)
        x = reshaped(g, x, [math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])])
        x = g.Slice(x, [start], [end], [1], [step])
        shape[axis] = _shape(x)[1]
    return [x]


def _product(g: Builder, node: Node, limit: int) -> list[Value] | None:
    """A batch of matrices times one matrix, or times a batch of the same shape."""
    a, b = operands(node)
    first, second = _shape(a), _shape(b)
    if len(second) == 2 or (len(second) > 2 and first[:-2] == second[:-2]):
        a = reshaped(g, a, [math.prod(first[:-2]), *first[-2:]])
        return [g.MatMul(a, b if len(second) == 2 else reshaped(g, b, [math.prod(second[:-2]), *second[-2:]]))]
    return None


_LOWERINGS: list[tuple[tuple[str, ...], Lowering]] = [
    (("Transpose",), _transpose),
    (ELEMENTWISE, _elementwise),
    (("Expand", "Tile"), _broadcast),
    (REDUCTIONS, _reduction),
    (("Concat", "Split", "Gather", "Softmax", "LogSoftmax"), _along_one_axis),
    (("Slice",), _slice),
    (("MatMul",), _product),
]
