"""Products of matrices and vectors."""

import functools

from onnx_ir import Value

from p2o_opt.errors import Unsupported
from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.numeric import promoted, scaled, swapped
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.decompose.einsum import einsum as decomposed_einsum
from p2o_opt.graph.query import dims

legacy("matmul_v2", "X Y ResidualData", to="matmul", rename={"trans_x": "transpose_x", "trans_y": "transpose_y"})
legacy(
    "matmul",
    "X Y ResidualData",
    to="legacy_matmul",
    rename={"transpose_X": "transpose_x", "transpose_Y": "transpose_y"},
)
legacy("mul", "X Y", to="matmul_with_flatten")
legacy("fc", "Input W Bias ResidualData")
legacy("bmm dot kron", "X Y")
legacy("cross", "X Y", rename={"dim": "axis"})
legacy("mv", "X Vec")
legacy("linear_v2", "input weight bias", "out")
legacy("addmm baddbmm", "Input X Y", rename={"Alpha": "alpha", "Beta": "beta"})
legacy("multi_dot", "X*")
legacy("einsum", "Operands*")
legacy("bilinear_tensor_product", "X Y Weight Bias", to="bilinear")

_NO_AXIS = 9  # how `cross` says that it was given none


def _transposed(g: Context, x: Value) -> Value:
    return swapped(g, x, -2, -1)


@lowers("matmul", "legacy_matmul", "bmm", "mv")
def matmul(
    g: Context, x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False, alpha: float = 1.0
) -> Value:
    if g.op.attrs.get("head_number", 1) != 1:
        raise Unsupported("one of Paddle's inference passes has split it into heads; export the plain model")
    x, y = promoted(g, _transposed(g, x) if transpose_x else x, _transposed(g, y) if transpose_y else y)
    if g.op.type == "legacy_matmul":  # it alone transposes a vector: the left one to a column, the right one to a row
        x = g.Unsqueeze(x, axes=[1]) if transpose_x and _is_vector(g, x) else x
        y = g.Unsqueeze(y, axes=[0]) if transpose_y and _is_vector(g, y) else y
    return scaled(g, g.MatMul(x, y), alpha)


def _is_vector(g: Context, x: Value) -> bool:
    return g.rank(x) == 1 and g.size(x, 0) != 1


@lowers("matmul_with_flatten")
def matmul_with_flatten(g: Context, x: Value, y: Value, *, x_num_col_dims: int = 1, y_num_col_dims: int = 1) -> Value:
    rows = x if g.rank(x) == x_num_col_dims + 1 else g.Flatten(x, axis=x_num_col_dims)
    columns = y if (g.rank(y), y_num_col_dims) == (2, 1) else g.Flatten(y, axis=y_num_col_dims)
    product = g.MatMul(rows, columns)
    if g.rank(rows) == x_num_col_dims + 1 and g.rank(y) == y_num_col_dims + 1:
        return product
    return g.Reshape(product, g.vector(g.shape(x, range(x_num_col_dims)), g.shape(y, range(y_num_col_dims, g.rank(y)))))


@lowers("fc")
def fc(
    g: Context,
    x: Value,
    weight: Value,
    bias: Value | None,
    *,
    in_num_col_dims: int = 1,
    activation_type: str = "",
    padding_weights: bool = False,
) -> Value:
    if activation_type not in ("", "relu"):
        raise Unsupported(f"its activation {activation_type!r} is not one that Paddle's CPU kernel has")
    if padding_weights:
        weight = g.Slice(weight, [0, 0], [-4, -4])
    result = matmul_with_flatten(g, x, weight, x_num_col_dims=in_num_col_dims)
    if bias is not None:
        result = g.Add(result, bias if g.rank(bias) == 1 else g.Reshape(bias, [-1]))
    return g.Relu(result) if activation_type else result


@lowers("linear_v2")
def linear(g: Context, x: Value, weight: Value, bias: Value, *, transpose_weight: bool = False) -> Value:
    return g.Add(g.MatMul(x, _transposed(g, weight) if transpose_weight else weight), bias)


@lowers("addmm", "baddbmm")
def addmm(g: Context, addend: Value, x: Value, y: Value, *, beta: float = 1.0, alpha: float = 1.0) -> Value:
    return g.Add(scaled(g, g.MatMul(x, y), alpha), scaled(g, addend, beta))


@lowers("dot")
def dot(g: Context, x: Value, y: Value) -> Value:
    keep = len(g.declared().shape or ()) == g.rank(x)  # as before Paddle 2.5
    return g.ReduceSum(g.Mul(x, y), axes=[g.rank(x) - 1], keepdims=keep)


@lowers("multi_dot")
def multi_dot(g: Context, factors: list[Value]) -> Value:
    return functools.reduce(g.MatMul, factors)


@lowers("einsum")
def einsum(g: Context, operands: list[Value], *, equation: str) -> Value:
    """ONNX's Einsum does not broadcast: neither a size of one, nor ellipses of different lengths."""
    equation = equation.replace(" ", "")
    terms = zip(operands, equation.partition("->")[0].split(","), strict=True)
    lengths = {g.rank(x) - len(term) for x, term in terms if "..." in term}
    if len(lengths) > 1 or any(1 in (dims(x) or ()) for x in operands):
        return decomposed_einsum(g, *operands, equation=equation)
    return g.Einsum(*operands, equation=equation)


@lowers("bilinear")
def bilinear(g: Context, x: Value, y: Value, weight: Value, bias: Value | None) -> Value:
    result = g.Transpose(g.ReduceSum(g.Mul(g.MatMul(x, weight), y), axes=[2], keepdims=0), perm=[1, 0])
    return result if bias is None else g.Add(result, bias)


@lowers("kron")
def kron(g: Context, x: Value, y: Value) -> Value:
    rank = max(g.rank(x), g.rank(y))
    if 0 in (g.rank(x), g.rank(y)):
        return g.Mul(x, y)
    x, y = (g.Unsqueeze(v, axes=list(range(rank - g.rank(v)))) if g.rank(v) < rank else v for v in (x, y))
    outer = g.Mul(g.Unsqueeze(x, axes=list(range(1, 2 * rank, 2))), g.Unsqueeze(y, axes=list(range(0, 2 * rank, 2))))
    return g.Reshape(outer, g.Mul(g.Shape(x), g.Shape(y)))


@lowers("cross")
def cross(g: Context, x: Value, y: Value, *, axis: int = _NO_AXIS) -> Value:
    if axis == _NO_AXIS:
        sizes = dims(x) or ()
        axis = next((index for index, size in enumerate(sizes) if size == 3 or not isinstance(size, int)), -1)
        if g.size(x, axis) != 3:
            raise Unsupported("it works on the first axis of size 3, which is known only at run time")
    x1, x2, y1, y2 = (g.Gather(v, order, axis=g.axis(x, axis)) for v in (x, y) for order in ([1, 2, 0], [2, 0, 1]))
    return g.Sub(g.Mul(x1, y2), g.Mul(x2, y1))
