"""Products and other functions of matrices."""

import numpy as np
import paddle

from tests.recipes.record import PIR, case, floats, ints, raw, weight


@case(x=[floats(2, 3, 4), floats(1, 5, 4)], m=floats(4, 4), v=floats(4), n=ints(3, 3))
def matrix_products(x, m, v, n):
    return [
        paddle.matmul(x, x, True, False),
        paddle.matmul(x, m, False, True),
        paddle.matmul(x, v, False, True),
        paddle.matmul(v, x, True, True),
        paddle.matmul(v, v),
        paddle.matmul(m.astype("float64"), m.astype("float64")),
        paddle.mv(m, v),
        paddle.dot(v, v),
        paddle.dot(m, m),
        paddle.addmm(v, x[0], m, beta=0.5, alpha=-2.0),
        paddle.linalg.multi_dot([v, m, m]),
        paddle.nn.functional.linear(x, m, v),
        paddle.nn.functional.bilinear(m, m, weight(floats(2, 4, 4)), weight(floats(1, 2))),
        paddle.kron(x, v),
        paddle.kron(n, n),
        paddle.cross(n, n * n),
        paddle.cross(x[:, :, :3], x[:, :, 1:], axis=-1),
    ]


@case(x=floats(2, 3, 3), m=floats(3, 3), v=floats(3), only="pir")
def newer_products(x, m, v):
    ops = paddle._C_ops
    n = (m * 9).astype("int64")
    return [
        paddle.matmul(n, n),
        ops.baddbmm(x, x, x, 2.0, 3.0),
        ops.linear_v2(x, m, v, True),
        ops.linear_v2(x, m, v, False),
    ]


@case(x=[floats(2, 3, 4), floats(1, 3, 4)], v=floats(4), only="legacy")
def older_products(x, v):
    wide, tall, bias = weight(floats(4, 5)), weight(floats(12, 5)), weight(floats(5))
    return [
        raw("matmul", {"X": x, "Y": x}, transpose_X=True, alpha=0.5),
        raw("matmul", {"X": x, "Y": v}),
        raw("matmul", {"X": v, "Y": wide}),
        raw("matmul", {"X": v, "Y": v}),
        raw("mul", {"X": x, "Y": tall}),
        raw("mul", {"X": x, "Y": wide}, x_num_col_dims=2),
        raw("mul", {"X": x, "Y": weight(floats(3, 4, 2, 2))}, y_num_col_dims=2),
        raw("mul", {"X": x, "Y": weight(floats(4, 2, 3))}, x_num_col_dims=2),
        raw("fc", {"Input": x, "W": tall, "Bias": bias}, activation_type="relu"),
        raw("fc", {"Input": x, "W": wide}, in_num_col_dims=2),
    ]


@case(x=[floats(2, 3, 4), floats(1, 2, 4)], m=floats(4, 4), v=floats(4))
def einsums(x, m, v):
    return [
        paddle.einsum("bik,bjk->bij", x, x),
        paddle.einsum("bik,kj", x, m),
        paddle.einsum("...k,k->...", x, v),
        paddle.einsum("bik,bik->", x, x),
        paddle.einsum("bik->kb", x),
        paddle.einsum("i,j->ji", v, v),
        paddle.einsum("ii->i", m),
        paddle.einsum("bik,kj,j->ib", x, m, v),
        paddle.einsum("...i,...i->...", x, m[:1]),
        *([paddle.einsum("ij,jk->ik", m[:, :1], m)] if PIR else []),
    ]


@case(x=[floats(2, 5, 5), floats(1, 5, 5)], swap=np.array([[0, 2, 0], [0, 0, 4], [1, 0, 0]], "float64"))
def inverses(x, swap):
    return [paddle.inverse(x), paddle.inverse(swap)]


@case(v=floats(3), only="legacy")
def transposed_vectors(v):
    return [
        raw("matmul", {"X": v, "Y": v}, transpose_X=True, transpose_Y=True),
        raw("matmul", {"X": v, "Y": weight(floats(1, 2))}, transpose_X=True),
        raw("matmul", {"X": weight(floats(2, 4, 1)), "Y": v}, transpose_Y=True),
    ]
