"""The inverse of a matrix."""

import numpy as np
from onnx_ir import Value

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.numeric import broadcast_indices
from p2o_opt.exporter.registry import legacy, lowers

legacy("inverse", "Input", "Output")

MAX_INVERSE = 128  # rows; each costs a dozen nodes


@lowers("inverse")
def inverse(g: Context, x: Value) -> Value:
    """Gauss-Jordan elimination. Each pivot row stays where it is, and one product puts the rows in order."""
    size, rows = g.size(x, -1) or g.size(x, -2), g.rank(x) - 2
    if size is None or size > MAX_INVERSE:
        raise Unsupported(f"ONNX has no inverse, and it is written out only for a fixed size of up to {MAX_INVERSE}")
    table = g.Concat(x, g.Expand(g.const(np.eye(size), x), g.Shape(x)), axis=rows + 1)
    numbers, used, pivots = broadcast_indices(g, x, rows), g.const(False), []
    for step in range(size):
        column = g.Slice(table, [step], [step + 1], [rows + 1])
        pivot = g.Equal(g.ArgMax(g.Where(used, -1, g.Abs(column)), axis=rows), numbers)
        row = g.ReduceSum(g.Where(pivot, table, 0), axes=[rows])
        row = g.Div(row, g.Slice(row, [step], [step + 1], [rows + 1]))
        table, used = g.Where(pivot, row, g.Sub(table, g.Mul(column, row))), g.Or(used, pivot)
        pivots.append(g.cast(pivot, x))
    order = g.Transpose(g.Concat(*pivots, axis=rows + 1), perm=[*range(rows), rows + 1, rows])
    return g.MatMul(order, g.Slice(table, [size], [2 * size], [rows + 1]))
