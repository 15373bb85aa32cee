"""Operators that Paddle Inference's CPU passes have merged with their neighbours, as the plain ones again.

A pass leaves what it absorbed in attributes such as `fuse_activation`, on a fused operator or on the plain one.
"""

from dataclasses import replace

import numpy as np

from p2o_opt.exporter.program import Block, Op, Operand, Var

# The fused operators that are a plain one with such attributes.
PLAIN = {
    "conv2d_transpose_bias": "conv2d_transpose",
    "fused_conv2d": "conv2d",
    "fused_conv3d": "conv3d",
    "fused_elementwise_add": "add",
    "fused_elementwise_div": "divide",
    "fused_elementwise_mul": "multiply",
    "fused_elementwise_sub": "subtract",
    "fused_matmul": "matmul",
    "fused_softplus": "softplus",
    "fused_transpose": "transpose",
}
_RESIDUAL = {"conv2d": 3, "depthwise_conv2d": 3, "conv3d": 3, "fc": 3, "matmul": 2, "legacy_matmul": 2}  # which operand
_RENAMED = {"trans_x": "transpose_x", "trans_y": "transpose_y", "matmul_alpha": "alpha"}


def unfuse(block: Block) -> None:
    ops = []
    for op in block.ops:
        for inner in op.blocks:
            unfuse(inner)
        ops += _unfused(_plain(op))
    block.ops = ops


def _plain(op: Op) -> Op:
    if op.type not in PLAIN:
        return op
    inputs, attrs = op.inputs, {_RENAMED.get(name, name): value for name, value in op.attrs.items()}
    if op.type == "conv2d_transpose_bias":
        x, weight, bias, size = inputs
        inputs = [x, weight, size, bias]
    if op.type == "fused_transpose":
        attrs["perm"] = attrs["axis"]
    return replace(op, type=PLAIN[op.type], inputs=inputs, attrs=attrs)


def _unfused(op: Op) -> list[Op]:
    fused = {name.lower(): value for name, value in op.attrs.items() if name.startswith("fuse") and value}
    before = [_before(fused, "x"), _before(fused, "y")]
    after = _after(op, fused)
    if not (after or any(before)):
        return [op]
    result, inputs = op.outputs[0], list(op.inputs)
    ops: list[Op] = []
    if not isinstance(result, Var):
        raise ValueError("a fused operator has no result")

    def chain(source: Operand, steps: list[Op]) -> Operand:
        """Each step takes the result of the one before it as its first operand."""
        for step in steps:
            target = Var(f"{result.name}.unfused_{len(ops)}", result.dtype)
            ops.append(replace(step, inputs=[source, *step.inputs], outputs=[target], place=op.place))
            source = target
        return source

    for position, steps in enumerate(before):
        if steps:
            inputs[position] = chain(inputs[position], steps)
    chain(inputs[0], [replace(op, inputs=inputs[1:]), *after])
    ops[-1].outputs = [result]
    return ops


def _step(kind: str, *operands: Operand, **attrs: object) -> Op:
    return Op(kind, list(operands), [], attrs)


def _before(fused: dict[str, object], operand: str) -> list[Op]:
    """What is done to the operand "x" or "y" first."""
    steps = []
    if operand == "x" and "fuse_relu_before_depthwise_conv" in fused:
        steps.append(_step("relu"))
    if operand == "x" and "fused_squeeze2_axes" in fused:
        steps.append(_step("squeeze", np.array(fused["fused_squeeze2_axes"])))
    if shape := fused.get(f"fused_reshape_{operand}"):
        steps += [_step("reshape", np.array(shape)), _step("transpose", perm=fused[f"fused_transpose_{operand}"])]
    return steps


def _after(op: Op, fused: dict[str, object]) -> list[Op]:
    """What is done to the result, in oneDNN's order."""
    steps, position = [], _RESIDUAL.get(op.type, len(op.inputs))
    has_residual = position < len(op.inputs) and op.inputs[position] is not None
    if has_residual and ("conv" not in op.type or "fuse_residual_connection" in fused):
        steps.append(_step("add", op.inputs[position]))
    if "fuse_activation" in fused:
        alpha, beta = op.attrs.get("fuse_alpha", 0.0), op.attrs.get("fuse_beta", 0.0)
        steps.append(_activation(op.attrs["fuse_activation"], alpha, beta))
    elif "fuse_relu" in fused or "fuse_with_relu" in fused:
        steps.append(_step("relu"))
    elif "fuse_brelu" in fused:
        steps.append(_step("relu6", threshold=fused.get("fuse_brelu_threshold", 6.0)))
    if op.attrs.get("fused_output_scale", 1) != 1:
        steps.append(_step("scale", np.array(op.attrs["fused_output_scale"])))
    if perm := fused.get("fused_transpose_out"):
        steps.append(_step("transpose", perm=perm))
    if axes := fused.get("fused_unsqueeze2_axes"):
        steps.append(_step("unsqueeze", np.array(axes)))
    if shape := fused.get("fused_reshape_out", fused.get("fused_reshape2_shape")):
        steps.append(_step("reshape", np.array(shape)))
    return steps


def _activation(name: str, alpha: float, beta: float) -> Op:
    """A name that is unknown here becomes an unknown operator, which the conversion reports."""
    match name:
        case "relu" | "leaky_relu" if alpha:
            return _step("leaky_relu", negative_slope=alpha)
        case "leaky_relu":
            return _step("relu")
        case "relu6":  # before Paddle 2.5, alpha held its bound
            return _step("relu6", threshold=beta or alpha or 6.0)
        case "clip":
            return _step("hardtanh", t_min=alpha, t_max=beta)
        case "hard_sigmoid":
            return _step("hardsigmoid", slope=alpha, offset=beta)
        case "hard_swish":
            return _step("hardswish")
        case "swish":
            return _step("swish", beta=alpha or 1.0)
        case "gelu" | "gelu_erf" | "gelu_tanh":
            return _step("gelu", approximate=name == "gelu_tanh")
        case "relu" | "sigmoid" | "tanh" | "abs" | "sqrt" | "mish":
            return _step(name)
    return _step(f"fuse_activation={name}")
