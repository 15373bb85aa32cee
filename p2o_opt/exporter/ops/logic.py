"""Comparisons, truth values, bits, and choosing by a mask."""

from onnx_ir import DataType, Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.numeric import is_float, paired, promoted
from p2o_opt.exporter.ops.reductions import truth
from p2o_opt.exporter.registry import legacy, lowers
from p2o_opt.graph.builder import data_type

_COMPARISONS = {
    "equal": "Equal",
    "less_than": "Less",
    "less_equal": "LessOrEqual",
    "greater_than": "Greater",
    "greater_equal": "GreaterOrEqual",
}

legacy("equal not_equal less_than less_equal greater_than greater_equal equal_all", "X Y")
legacy("logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor", "X Y")
legacy("bitwise_left_shift bitwise_right_shift", "x y", "out")
legacy("logical_not bitwise_not")
legacy("isnan_v2", to="isnan")
legacy("isinf_v2", to="isinf")
legacy("isfinite_v2", to="isfinite")
legacy("isnan", to="any_isnan")
legacy("isinf", to="any_isinf")
legacy("isfinite", to="all_isfinite")
legacy("isclose allclose", "Input Other Rtol Atol")
legacy("where", "Condition X Y")


@lowers(*_COMPARISONS)
def compare(g: Context, x: Value, y: Value, *, axis: int = -1) -> Value:
    return g.emit(_COMPARISONS[g.op.type], *paired(g, x, y, axis))


@lowers("not_equal")
def not_equal(g: Context, x: Value, y: Value, *, axis: int = -1) -> Value:
    return g.Not(g.Equal(*paired(g, x, y, axis)))


@lowers("equal_all")
def equal_all(g: Context, x: Value, y: Value) -> Value:
    """Tensors of different shapes are unequal, so only as many elements as both have are compared."""
    if g.rank(x) != g.rank(y):
        return g.const(False)
    flat = [g.Reshape(value, [-1]) for value in promoted(g, x, y)]
    common = g.Min(*map(g.Shape, flat))
    same = g.Equal(*(g.Slice(value, [0], common) for value in flat))
    if g.rank(x):
        same = g.Concat(same, g.Equal(g.Shape(x), g.Shape(y)), axis=0)
    return truth(g, same, every=True)


@lowers("logical_and", "logical_or", "logical_xor", "logical_not")
def logical(g: Context, *operands: Value) -> Value:
    return g.emit(g.op.type.removeprefix("logical_").title(), *(g.cast(x, "bool") for x in operands))


@lowers("bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not")
def bitwise(g: Context, *operands: Value) -> Value:
    name = g.op.type.removeprefix("bitwise_").title()
    return g.emit(name if operands[0].dtype == DataType.BOOL else f"Bitwise{name}", *operands)


@lowers("bitwise_left_shift", "bitwise_right_shift")
def shift(g: Context, x: Value, count: Value, *, is_arithmetic: bool = True) -> Value:
    """ONNX shifts only unsigned types. A count outside the type's width shifts every bit out."""
    width, signed = data_type(x).bitwidth, data_type(x).is_signed()
    left = g.op.type == "bitwise_left_shift"
    count = g.cast(count, "int64")
    inside = g.And(g.Greater(count, -1), g.Less(count, width))
    # A negative number takes ones from the left, just as its complement takes zeros.
    negative = g.Less(x, 0) if signed and is_arithmetic and not left else None
    bits = x if negative is None else g.Where(negative, g.BitwiseNot(x), x)
    bits = g.cast(g.cast(bits, f"uint{width}"), "uint64")
    moved = g.BitShift(bits, g.cast(g.Where(inside, count, 0), "uint64"), direction="LEFT" if left else "RIGHT")
    result = g.Where(inside, g.cast(moved, x), 0)
    return result if negative is None else g.Where(negative, g.BitwiseNot(result), result)


@lowers("isnan")
def isnan(g: Context, x: Value) -> Value:
    return g.IsNaN(x if is_float(x) else g.cast(x, "float32"))


@lowers("isinf")
def isinf(g: Context, x: Value) -> Value:
    return g.IsInf(x if x.dtype == DataType.DOUBLE else g.cast(x, "float32"))


@lowers("isfinite")
def isfinite(g: Context, x: Value) -> Value:
    return g.Not(g.Or(isnan(g, x), isinf(g, x)))


@lowers("any_isnan", "any_isinf", "all_isfinite")
def whole_tensor_test(g: Context, x: Value) -> Value:
    """Paddle 1's tests give one answer for the tensor."""
    test = {"any_isnan": isnan, "any_isinf": isinf, "all_isfinite": isfinite}[g.op.type]
    return g.Reshape(truth(g, test(g, x), every=test is isfinite), [1])


@lowers("isclose")
def isclose(
    g: Context, x: Value, y: Value, rtol: Value | None, atol: Value | None, *, equal_nan: bool = False
) -> Value:
    rtol = rtol or g.const(float(g.op.attrs.get("rtol", 1e-5)), "float64")  # legacy programs hold these as text
    atol = atol or g.const(float(g.op.attrs.get("atol", 1e-8)), "float64")
    x, y = (value if is_float(value) else g.cast(value, "float64") for value in (x, y))
    distance, allowed = g.Abs(g.Sub(x, y)), g.Add(g.scalar(atol, x), g.Mul(g.scalar(rtol, x), g.Abs(y)))
    close = g.Or(g.Equal(x, y), g.LessOrEqual(distance, allowed))
    return g.Or(close, g.And(g.IsNaN(x), g.IsNaN(y))) if equal_nan else close


@lowers("allclose")
def allclose(
    g: Context, x: Value, y: Value, rtol: Value | None, atol: Value | None, *, equal_nan: bool = False
) -> Value:
    return truth(g, isclose(g, x, y, rtol, atol, equal_nan=equal_nan), every=True)


@lowers("where")
def where(g: Context, condition: Value, x: Value, y: Value) -> Value:
    return g.Where(g.cast(condition, "bool"), *promoted(g, x, y))
