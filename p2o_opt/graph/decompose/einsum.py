"""Einsum, Gemm and products with a vector, as transposes and plain matrix products."""

import functools
from collections.abc import Sequence

import numpy as np
from onnx_ir import Value

from p2o_opt.errors import Unsupported
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.decompose import alternative, decomposes
from p2o_opt.graph.decompose.fixed import fixed_shape, result_shape
from p2o_opt.graph.query import constant

Label = str | int  # a letter, or an axis of the ellipsis, counted from its end
Term = tuple[Value, list[Label]]


@alternative("Gemm")
def gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    product = g.MatMul(_transposed(g, a) if transA else a, _transposed(g, b) if transB else b)
    if alpha != 1:
        product = g.Mul(product, alpha)
    if c is None:
        return product
    return g.Add(product, c if beta == 1 else g.Mul(c, beta))


@alternative("MatMul")
def product_with_column(g: Builder, a: Value, b: Value) -> Value:
    if g.rank(b) != 1 or g.rank(a) < 2:
        raise Unsupported("it is no matrix times a vector")
    column = g.Unsqueeze(b, axes=[1]) if (array := constant(b)) is None else g.const(array[:, None])
    return g.Squeeze(g.MatMul(a, column), axes=[g.rank(a) - 1])


@alternative("MatMul")
def constant_on_the_right(g: Builder, a: Value, b: Value) -> Value:
    if constant(a) is None or min(g.rank(a), g.rank(b)) < 2:
        raise Unsupported("no constant matrix is on the left")
    return _transposed(g, g.MatMul(_transposed(g, b), _transposed(g, a)))


@alternative("MatMul")
def product_of_equal_batches(g: Builder, a: Value, b: Value) -> Value:
    if min(g.rank(a), g.rank(b)) < 2:
        raise Unsupported("it has a vector")
    batch = result_shape(g, "MatMul", a, b)[:-2]

    def repeated(x: Value) -> Value:
        shape = [*batch, *fixed_shape(x)[-2:]]
        if (array := constant(x)) is not None:
            return g.const(np.broadcast_to(array, shape))
        if g.rank(x) < len(shape):
            x = g.Unsqueeze(x, axes=list(range(len(shape) - g.rank(x))))
        return x if fixed_shape(x) == shape else g.Expand(x, shape)

    return g.MatMul(repeated(a), repeated(b))


def _transposed(g: Builder, x: Value) -> Value:
    """With the last two axes swapped."""
    perm = [*range(g.rank(x) - 2), g.rank(x) - 1, g.rank(x) - 2]
    return g.Transpose(x, perm=perm) if (array := constant(x)) is None else g.const(array.transpose(perm))


@decomposes("Einsum")
def einsum(g: Builder, *operands: Value, equation: str) -> Value:
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = [(x, _labels(text, g.rank(x) - len(text) + 3)) for x, text in zip(operands, left.split(","), strict=True)]
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    wanted = _labels(right, max(sum(isinstance(label, int) for label in labels) for _, labels in terms))
    result, *rest = [_diagonal(g, term) for term in terms]
    while rest:
        other, *rest = rest
        result = _product(g, result, other, [*wanted, *(label for _, labels in rest for label in labels)])
    return _arranged(g, _summed(g, result, wanted), wanted)


def _labels(text: str, hidden: int) -> list[Label]:
    before, ellipsis, after = text.partition("...")
    return [*before, *range(-hidden if ellipsis else 0, 0), *after]


def _diagonal(g: Builder, term: Term) -> Term:
    """Where a label repeats, keep the elements whose two indices agree."""
    x, labels = term
    repeated = next((label for label in labels if labels.count(label) > 1), None)
    if repeated is None:
        return term
    pair = [axis for axis, label in enumerate(labels) if label == repeated][:2]
    others = [axis for axis in range(len(labels)) if axis not in pair]
    size = g.shape(x, pair[0])
    flat = g.Reshape(g.Transpose(x, perm=others + pair), g.vector(g.shape(x, others), g.Mul(size, size)))
    picked = g.Slice(flat, [0], g.Mul(size, size), [len(others)], g.Add(size, 1))
    return _diagonal(g, (picked, [*(labels[axis] for axis in others), repeated]))


def _summed(g: Builder, term: Term, kept: Sequence[Label]) -> Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return (g.ReduceSum(x, axes=axes, keepdims=0), [label for label in labels if label in kept]) if axes else term


def _arranged(g: Builder, term: Term, order: Sequence[Label]) -> Value:
    x, labels = term
    return x if labels == order else g.Transpose(x, perm=[labels.index(label) for label in order])


def _product(g: Builder, a: Term, b: Term, kept: list[Label]) -> Term:
    # A size of one that the other term broadcasts is summed on each side alone.
    ones = [{label for axis, label in enumerate(labels) if g.size(x, axis) == 1} for x, labels in (a, b)]
    shared = [label for label in a[1] if label in b[1] and label not in ones[0] ^ ones[1]]
    a, b = _summed(g, a, kept + shared), _summed(g, b, kept + shared)
    batch = [label for label in a[1] if label in b[1] and label in kept]
    inner = [label for label in shared if label not in kept]
    rows, columns = ([label for label in this[1] if label not in that[1]] for this, that in ((a, b), (b, a)))
    product = g.MatMul(_matrices(g, a, batch, rows, inner), _matrices(g, b, batch, inner, columns))
    if (len(rows), len(columns)) != (1, 1):
        product = g.Reshape(
            product, g.vector(g.shape(product, range(len(batch))), _sizes(g, a, rows), _sizes(g, b, columns))
        )
    return product, batch + rows + columns


def _sizes(g: Builder, term: Term, labels: list[Label]) -> list[Value]:
    return [g.shape(term[0], term[1].index(label)) for label in labels]


def _matrices(g: Builder, term: Term, batch: list[Label], rows: list[Label], columns: list[Label]) -> Value:
    x = _arranged(g, term, batch + rows + columns)
    if (len(rows), len(columns)) == (1, 1):
        return x
    merged = [functools.reduce(g.Mul, _sizes(g, term, group) or [g.const([1])]) for group in (rows, columns)]
    return g.Reshape(x, g.vector(_sizes(g, term, batch), merged))
