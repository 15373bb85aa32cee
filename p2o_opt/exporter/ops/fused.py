"""Several operators that Paddle Inference's CPU passes have made into one."""

from onnx_ir import Value

from p2o_opt.exporter.context import Context
from p2o_opt.exporter.ops.attention import attend
from p2o_opt.exporter.ops.matmul import fc
from p2o_opt.exporter.registry import legacy, lowers

legacy("fused_conv2d fused_conv3d", "Input Filter Bias ResidualData", "Output")
legacy("fused_elementwise_add fused_elementwise_sub fused_elementwise_mul fused_elementwise_div", "X Y")
legacy("fused_matmul", "X Y ResidualData")
legacy("fused_softplus fused_transpose self_dp_attention")
legacy("fusion_repeated_fc_relu", "X W* Bias*", "ReluOut* Out")
legacy("fusion_squared_mat_sub", "X Y", "SquaredX SquaredY SquaredXY Out")
legacy("fusion_transpose_flatten_concat", "X*")


@lowers("fusion_repeated_fc_relu")
def repeated_fc_relu(g: Context, x: Value, weights: list[Value], biases: list[Value]) -> tuple[list[Value], Value]:
    results = [x]
    for weight, bias in zip(weights, biases, strict=True):
        results.append(fc(g, results[-1], weight, bias, activation_type="relu"))
    return results[1:-1], results[-1]


@lowers("fusion_squared_mat_sub")
def squared_mat_sub(g: Context, x: Value, y: Value, *, scalar: float = 1.0) -> tuple[Value, ...]:
    """The pairwise term of a factorization machine."""
    x2, y2, product2 = (g.Mul(value, value) for value in (x, y, g.MatMul(x, y)))
    return x2, y2, product2, g.Mul(g.Sub(product2, g.MatMul(x2, y2)), scalar)


@lowers("fusion_transpose_flatten_concat")
def transpose_flatten_concat(
    g: Context, parts: list[Value], *, trans_axis: list[int], flatten_axis: int, concat_axis: int
) -> Value:
    flat = [g.Flatten(g.Transpose(part, perm=trans_axis), axis=flatten_axis) for part in parts]
    return g.Concat(*flat, axis=concat_axis)


@lowers("self_dp_attention")
def self_attention(g: Context, x: Value, *, alpha: float = 1.0) -> Value:
    """`x` is [batch, position, query or key or value, head, feature]."""
    query, key, value = (g.Gather(x, index, axis=2) for index in range(3))
    return attend(g, g.Mul(query, alpha), key, value, None, 1.0, None)
