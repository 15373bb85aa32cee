"""Binary arithmetic, comparisons, truth values and bits."""

import numpy as np
import paddle

from tests.recipes.record import PIR, bools, case, floats, ints, raw, weight

SPECIAL = np.array([0.0, -0.0, 1.0, -1.5, np.inf, -np.inf, np.nan], "float32")


@case(x=[floats(2, 3, 4), floats(1, 3, 4)], y=floats(3, 1), s=floats())
def float_pairs(x, y, s):
    functions = [paddle.add, paddle.subtract, paddle.multiply, paddle.divide, paddle.maximum, paddle.minimum]
    return [
        *(function(a, b) for function in functions for a, b in ((x, y), (s, y))),
        paddle.pow(x.abs(), y),
        paddle.remainder(x, y),
        paddle.lerp(y, s, y * weight(floats(3, 1, seed=1))),
        paddle.add_n([x, x, x]),
    ]


@case(x=ints(3, 8), y=np.array([1, -1, 2, -2, 3, -3, 7, -7]), s=np.array(3))
def integer_pairs(x, y, s):
    functions = [paddle.add, paddle.divide, paddle.floor_divide, paddle.remainder, paddle.maximum, paddle.minimum]
    return [
        *(function(x.astype(kind), y.astype(kind)) for function in functions for kind in ("int32", "int64")),
        x // s,
        x // 4,
        x % 4,
        paddle.pow(y, x.abs()),
        paddle.pow(x, 2),
        paddle.fmax(x, y),
        paddle.heaviside(x, y),
    ]


@case(x=np.array([-(2**63), 2**63 - 1, 2**53 + 1, -(2**53) - 1, 2**32, 5]), y=np.array([3, -5, 2**53, 7, 2**31, 2**40]))
def large_integers(x, y):
    functions = [paddle.floor_divide, paddle.remainder, paddle.maximum, paddle.minimum, paddle.greater_equal]
    functions += [paddle.equal, paddle.bitwise_and, paddle.bitwise_or, paddle.bitwise_xor]
    return [*(function(x, y) for function in functions), paddle.bitwise_not(x), paddle.clip(x, 0, 2**33)]


@case(x=[floats(7, 4), floats(2, 4)])
def size_arithmetic(x):
    size = paddle.shape(x)[0]
    return [size // 2, (3 - size) // 3, size % 4, paddle.shape(x)[1] // 3, size * 2 + 1]


@case(
    x=np.array([1, -1, 1, 5.5, -5.5, 0, 6, 1e9], "float32"),
    y=np.array([0.1, 0.1, -0.1, -2, 2, -3, -3, 7], "float32"),
    only="pir",
    rules={"atol": 1e-6, "rtol": 1e-6},
)
def float_division(x, y):
    wide = x.astype("float64"), y.astype("float64")
    return [x // y, x % y, wide[0] // wide[1], wide[0] % wide[1], x // 0.25, paddle.divide(x, y, rounding_mode="trunc")]


@case(x=ints(2, 6, low=-128, high=128, dtype="int8"), y=np.array([1, -2, 3, -7, 100, -128], "int8"), only="pir")
def narrow_integers(x, y):
    functions = [paddle.add, paddle.subtract, paddle.floor_divide, paddle.less_than, paddle.equal]
    functions += [paddle.bitwise_and, paddle.bitwise_xor, lambda a, _: paddle.bitwise_not(a)]
    pairs = [(x.astype(kind), y.astype(kind)) for kind in ("int8", "uint8", "int16")]
    return [
        function(*pair)
        for function in functions
        for pair in pairs
        if function is not paddle.subtract or pair is pairs[2]
    ]


@case(x=ints(2, 8, low=-128, high=128), count=np.array([0, 1, 3, 7, 8, 31, 64, -1]), only="pir")
def shifts(x, count):
    return [
        function(x.astype(kind), count.astype(kind), arithmetic)
        for function, arithmetic in (
            (paddle.bitwise_left_shift, True),
            (paddle.bitwise_right_shift, True),
            (paddle.bitwise_right_shift, False),
        )
        for kind in ("int8", "uint8", "int32", "int64")
    ]


@case(x=bools(3, 4), y=bools(4), n=ints(3, 4, low=-1, high=2), f=floats(4))
def truth_values(x, y, n, f):
    functions = [paddle.equal, paddle.not_equal, paddle.less_than, paddle.greater_equal, paddle.logical_xor]
    functions += [paddle.bitwise_or, paddle.bitwise_xor, paddle.multiply]
    return [
        *(function(x, y) for function in functions),
        paddle.logical_or(n, n - 1),
        paddle.logical_not(f),
        paddle.where(x, n, n * 3),
        *([x + y, paddle.where(y, x, ~x)] if PIR else []),
    ]


@case(x=SPECIAL[:, None].repeat(7, 1), y=SPECIAL[None].repeat(7, 0))
def special_floats(x, y):
    functions = [paddle.equal, paddle.not_equal, paddle.less_equal, paddle.greater_equal, paddle.less_than]
    functions += [paddle.fmax, paddle.fmin, paddle.heaviside, paddle.atan2, paddle.isclose, paddle.logical_and]
    return [
        *(function(x, y) for function in functions),
        *(test(v) for test in (paddle.isnan, paddle.isinf, paddle.isfinite) for v in (x, x.astype("float64"))),
        paddle.isclose(x, y, equal_nan=True),
        *([paddle.maximum(x, y), paddle.minimum(x, y), paddle.copysign(x, y)] if PIR else []),
    ]


@case(x=[floats(2, 3), floats(3, 2), floats(1, 3)], y=[floats(2, 3), floats(3, 2) + 0.01, floats(2, 3)])
def whole_comparisons(x, y):
    return [paddle.equal_all(x, y), paddle.allclose(x, x + 0.01, atol=0.02), paddle.allclose(x, x * 1.01, rtol=0.005)]


@case(x=[floats(2, 3, 4, 2), floats(1, 3, 4, 2)], c=floats(3), plane=floats(3, 4), row=floats(1, 3), only="legacy")
def broadcast_axis(x, c, plane, row):
    kinds = ["add", "sub", "mul", "div", "max", "min"]
    return [
        *(raw(f"elementwise_{kind}", {"X": x, "Y": c}, axis=1) for kind in kinds),
        raw("elementwise_sub", {"X": plane, "Y": x}, axis=1),
        raw("elementwise_add", {"X": x, "Y": row}, axis=0),
        raw("elementwise_add", {"X": plane, "Y": c}, axis=0),
    ]


@case(x=floats(2, 3), d=floats(3, dtype="float64"), s=floats(dtype="float64"), n=ints(3), only="pir")
def promotion(x, d, s, n):
    return [x + d, x * s, x < d, n * 0.5, n / 2, s + n[0], paddle.where(x > 0, x, d), x.astype("float16") + x]


@case(x=floats(0, 3), y=floats(3), only="pir")
def empty_pairs(x, y):
    bits = paddle.bitwise_and(x.astype("int32"), y.astype("int32"))
    return [x + y, paddle.maximum(x, y), x >= y, x % y, paddle.where(x > y, x, y), bits, paddle.clip(x, 0, 1)]
