"""Write small ONNX cases that try the common operators in many forms: axes, ranks, paddings and broadcasts.

    python benchmarks/targets/forms.py FOLDER

check.py takes the folders that it writes. Each operand is the result of a convolution, as inside a real model, so the
toolchain holds it in its own layout. The expected outputs are onnxruntime's, with its rewrites off.
"""

import itertools
import math
import re
import sys
from pathlib import Path

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.model import new_model, save
from p2o_opt.runtime.session import Session

IMAGE, TOKENS, ROW = (1, 8, 7, 10), (1, 6, 8), (1, 8)
SHAPES = [IMAGE, TOKENS, ROW, (6, 8), (3, 6, 8), (2, 3, 4, 8), (1, 2, 3, 4, 8)]
UNARY = "Abs Ceil Celu Cos Elu Erf Exp Floor HardSigmoid HardSwish LeakyRelu Log Neg Reciprocal Relu Round Selu Sigmoid"
UNARY += " Sign Sin Softplus Softsign Sqrt Tanh Atan GlobalAveragePool GlobalMaxPool"
BROADCASTS = [
    *((IMAGE, other) for other in [IMAGE, (), (10,), (7, 10), (8, 1, 1), (1, 8, 1, 1), (1, 1, 7, 10), (1, 8, 7, 1)]),
    *((TOKENS, other) for other in [(8,), (6, 1), (1, 6, 1), (1, 1, 8), (3, 6, 8)]),
    *[((1, 8, 8, 8), (8,)), ((1, 8, 8), (8,)), ((1, 8, 7, 1), (1, 8, 1, 10)), ((6, 8), (8,)), ((6, 8), (6, 1))],
    *[((2, 3, 4, 8), (1, 3, 4, 8)), ((1, 2, 3, 4, 8), (1, 2, 1, 4, 8))],
]
PRODUCTS = [(TOKENS, (8, 5)), (TOKENS, (1, 8, 5)), (IMAGE, (10, 5)), (IMAGE, (1, 8, 10, 5)), (ROW, (8, 5))]
PRODUCTS += [((6, 8), (8, 5)), ((6, 8), (8,)), (TOKENS, (8,)), (IMAGE, (10,)), ((3, 6, 8), (3, 8, 5))]
PRODUCTS += [((5, 6), TOKENS), ((3, 6, 8), (8, 5)), ((2, 3, 4, 8), (2, 3, 8, 4)), ((2, 3, 4, 8), (8, 5))]
PRODUCTS += [(IMAGE, (1, 1, 10, 5)), ((1, 1, 7, 10), (1, 8, 10, 5))]
WINDOWS = [{}, {"pads": [1, 1, 1, 1]}, {"pads": [0, 1, 1, 2]}, {"pads": [0, 0, 1, 1], "strides": [2, 2]}]
WINDOWS += [{"pads": [1, 1, 1, 1], "strides": [2, 1]}, {"auto_pad": "SAME_UPPER", "strides": [2, 2]}]
RANDOM = np.random.default_rng(0)


class Computed(tuple):
    """The shape of an operand that the model computes."""


def weights(*shape):
    return RANDOM.uniform(0.5, 1.5, shape).astype("float32") * RANDOM.choice(np.float32([-1, 1]), shape)


def form(op_type, *operands, **attributes):
    """The first operand is always computed."""
    return op_type, [Computed(operands[0]), *operands[1:]], attributes


def arithmetic():
    for op_type in UNARY.split():
        yield form(op_type, IMAGE)
    yield form("HardSigmoid", IMAGE, alpha=0.3, beta=0.4)
    yield form("LeakyRelu", IMAGE, alpha=0.3)
    yield form("Elu", IMAGE, alpha=0.3)
    for bounds in ({"min": -0.3}, {"max": 0.3}, {"min": 0.0, "max": 6.0}, {"min": -0.3, "max": 0.7}):
        yield form("Clip", IMAGE, **bounds)
    for power in (2, 3, -1):
        yield form("Pow", IMAGE, np.float32(power))
    for shape, slope in [(IMAGE, (8, 1, 1)), (IMAGE, (1,)), (IMAGE, (10,)), (IMAGE, (8, 7, 10)), (TOKENS, (8,))]:
        yield form("PRelu", shape, weights(*slope))
    for a, b in BROADCASTS:
        yield form("Sub", a, Computed(b))
        yield form("Mul", a, weights(*b))
        yield "Div", [weights(*b), Computed(a)], {}
    for op_type, other in itertools.product(("Max", "Min"), (np.float32(0.2), weights(8, 1, 1), Computed(IMAGE))):
        yield form(op_type, IMAGE, other)
    for a, b in PRODUCTS:
        yield form("MatMul", a, Computed(b))
        yield form("MatMul", a, weights(*b))
    yield "MatMul", [weights(5, 6), Computed(TOKENS)], {}
    for shape in (ROW, (6, 8)):
        yield form("Gemm", shape, weights(8, 5), weights(5))
        yield form("Gemm", shape, weights(5, 8), transB=1)
        yield form("Gemm", shape, Computed((5, 8)), weights(5), transB=1, alpha=0.5, beta=2.0)


def windows():
    for options in WINDOWS:
        yield form("Conv", IMAGE, weights(4, 8, 3, 3), weights(4), **options)
        yield form("Conv", IMAGE, weights(8, 1, 3, 3), group=8, **options)
        yield form("ConvTranspose", IMAGE, weights(8, 4, 3, 3), weights(4), **options)
        for ceil_mode in (0, 1):
            yield form("MaxPool", IMAGE, kernel_shape=[3, 3], ceil_mode=ceil_mode, **options)
            for counts in (0, 1):
                pooling = {"kernel_shape": [3, 3], "ceil_mode": ceil_mode, "count_include_pad": counts}
                yield form("AveragePool", IMAGE, **pooling, **options)
    for op_type in ("MaxPool", "AveragePool"):
        yield form(op_type, IMAGE, kernel_shape=[2, 3], strides=[2, 3], ceil_mode=1)
        yield form(op_type, TOKENS, kernel_shape=[3], strides=[2], pads=[1, 1])
    yield form("Conv", IMAGE, weights(4, 4, 1, 3), group=2, dilations=[1, 2], pads=[2, 2, 2, 2])
    yield form("Conv", IMAGE, Computed((4, 8, 3, 3)))
    yield form("Conv", (2, 3, 4, 8), weights(4, 3, 3, 3))
    yield form("Conv", TOKENS, weights(4, 6, 3), pads=[1, 1])
    yield form("Conv", (1, 2, 3, 4, 8), weights(4, 2, 3, 3, 3), pads=[1] * 6)
    yield form("ConvTranspose", IMAGE, weights(8, 1, 2, 2), weights(1), strides=[2, 2])
    yield form("ConvTranspose", IMAGE, weights(8, 1, 4, 4), strides=[2, 2], group=8, pads=[1] * 4)
    yield form("ConvTranspose", IMAGE, weights(8, 3, 3, 3), strides=[2, 2], group=2, output_padding=[1, 1])
    yield form("ConvTranspose", IMAGE, weights(8, 3, 3, 3), dilations=[2, 2])
    for mode, pads in itertools.product(("constant", "reflect", "edge"), ([0, 0, 1, 2] * 2, [0, 1, 0, 0, 0, 2, 0, 1])):
        yield form("Pad", IMAGE, pads, mode=mode)
    yield form("Pad", IMAGE, [0, 0, 1, 0, 0, 0, 2, 3], 0.5)
    yield form("Pad", TOKENS, [0, 1, 2, 0, 3, 0])
    for mode, transform in itertools.product(("nearest", "linear"), ("asymmetric", "half_pixel", "align_corners")):
        options = {"mode": mode, "coordinate_transformation_mode": transform}
        for rounding in ("floor", "round_prefer_ceil") if mode == "nearest" else (None,):
            for size in ({"scales": [1, 1, 2, 2]}, {"scales": [1, 1, 1.7, 0.55]}, {"sizes": [1, 8, 12, 7]}):
                yield form("Resize", IMAGE, nearest_mode=rounding, **options, **size)
    for mode in ("DCR", "CRD"):
        yield form("DepthToSpace", IMAGE, blocksize=2, mode=mode)
    yield form("SpaceToDepth", (1, 3, 4, 8), blocksize=2)
    for shape in (IMAGE, TOKENS, ROW):
        yield form("BatchNormalization", shape, *(np.abs(weights(shape[1])) for _ in range(4)), epsilon=0.1)
    for shape in (IMAGE, TOKENS):
        yield form("InstanceNormalization", shape, weights(shape[1]), weights(shape[1]), epsilon=0.1)


def along_axes():
    for shape in SHAPES:
        rank = len(shape)
        yield form("LayerNormalization", shape, weights(shape[-1]), weights(shape[-1]), epsilon=0.1)
        yield form("Transpose", shape, perm=list(reversed(range(rank))))
        yield form("Transpose", shape, perm=[0, *range(2, rank), 1])
        yield form("Reshape", shape, [-1, 4])
        yield form("Reshape", shape, [1, 2, -1])
        yield form("Flatten", shape, axis=rank - 1)
        yield form("Tile", shape, [1] * (rank - 2) + [2, 3])
        for axis in [*sorted({0, 1, rank - 2}), -1]:
            yield form("Softmax", shape, axis=axis)
            yield form("Concat", shape, Computed(shape), axis=axis)
            yield form("ReduceMean", shape, axes=[axis], keepdims=axis % 2)
            yield form("Slice", shape, [shape[axis] // 2], [100], [axis])
            yield form("Gather", shape, shape[axis] // 2, axis=axis)
            yield form("Unsqueeze", shape, axes=[axis])
    for op_type in ("ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL2"):
        for axes, keepdims in [([1], 1), ([2, 3], 0), (None, 0)]:
            yield form(op_type, IMAGE, axes=axes, keepdims=keepdims)
    for shape, axis in itertools.product((IMAGE, TOKENS), (1, -1)):
        yield form("Split", shape, split=[2, shape[axis] - 2], axis=axis, outputs=2)
        yield form("Split", shape, axis=axis, outputs=2)
        yield form("Gather", shape, [3, 0, -1], axis=axis)
        yield form("Slice", shape, [1], [-1], [axis], [2])
        yield form("Slice", shape, [-2], [-100], [axis], [-1])
        yield form("LogSoftmax", shape, axis=axis)
        yield form("ArgMax", shape, axis=axis, keepdims=0)
        yield form("TopK", shape, [3], axis=axis, outputs=2)
        yield form("CumSum", shape, axis)
    yield form("Slice", IMAGE, [1, 0], [5, -3], [2, 3])
    yield form("Concat", TOKENS, weights(1, 1, 8), axis=1)
    yield form("Squeeze", (1, 8, 1, 10), axes=[2])
    yield form("Squeeze", (1, 8, 1, 1), axes=[0, 2])
    yield form("Expand", (1, 8, 1, 1), list(IMAGE))
    yield form("Expand", (6, 1), [3, 1, 8])
    yield form("LayerNormalization", IMAGE, weights(7, 10), weights(7, 10), axis=2)
    yield form("LayerNormalization", TOKENS, weights(8))
    yield form("Transpose", (1, 2, 3, 4, 8), perm=[2, 0, 3, 1, 4])
    yield form("Transpose", (1, 2, 3, 2, 4, 5), perm=[0, 1, 3, 2, 4, 5])


def computed(g, x, shape):
    if len(shape) == 4 and shape[0] == 1:
        return g.Conv(x, weights(shape[1], 3, 11 - shape[2], 11 - shape[3]) / 8)
    return g.Reshape(g.Conv(x, weights(math.prod(shape), 3, 10, 10) / 16), list(shape))


def label(op_type, operands, attributes):
    parts = [op_type]
    for operand in operands:
        if isinstance(operand, np.ndarray):
            parts.append("w" + "x".join(map(str, operand.shape)))
        else:
            parts.append("x".join(map(str, operand)) if isinstance(operand, Computed) else str(operand))
    parts += [f"{name[:10]}={value}" for name, value in attributes.items() if value is not None]
    return re.sub(r"[][ ]", "", "_".join(parts))


def write(folder, op_type, operands, attributes):
    g, x = Builder(17), ir.Value(name="x", type=ir.TensorType(ir.DataType.FLOAT), shape=ir.Shape([1, 3, 10, 10]))
    operands = [computed(g, x, each) if isinstance(each, Computed) else each for each in operands]
    if op_type in ("Log", "Sqrt"):
        operands[0] = g.Sigmoid(operands[0])
    results = g.emit(op_type, *operands, **attributes)
    graph = ir.Graph([x], results if isinstance(results, list) else [results], nodes=g.nodes, name="form")
    folder.mkdir(parents=True, exist_ok=True)
    save(new_model(graph, 17), folder / "model.onnx")
    image = RANDOM.standard_normal((1, 3, 10, 10)).astype("float32")
    outputs = Session(folder / "model.onnx", literal=True, threads=1).run({"x": image}).values()
    np.savez(folder / "sample0.npz", **{"in:x": image}, **{f"out:{i}": array for i, array in enumerate(outputs)})


if __name__ == "__main__":
    for each in itertools.chain(arithmetic(), windows(), along_axes()):
        write(Path(sys.argv[1], label(*each)), *each)
