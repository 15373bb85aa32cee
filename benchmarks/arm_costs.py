"""Measure what onnxruntime's kernels cost on an ARM core, and print the `[cores.costs]` table of a profile.

    python benchmarks/arm_costs.py --arm-env DIR [--cpu cortex-a72 --no-fp16 --unsigned]  # emulated instructions
    python benchmarks/arm_costs.py --device ssh://pi@board [--no-fp16]                    # nanoseconds, on a board

Each kernel runs alone on several shapes, and its prices are fitted to the amounts of work that the product counts.
"""

import argparse
import itertools
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from arm_emulator import counted
from onnx import helper, numpy_helper

import p2o_opt
from p2o_opt.graph.fp16_kernels import simulated
from p2o_opt.runtime.kernel_work import kernel_work
from p2o_opt.runtime.shapes import observed_shapes

SCALE, ZERO = np.float32(0.1), np.int8(0)
GRID = (SCALE, ZERO)
CHAIN = 33  # nodes that do nothing, to price a node


def probe(op, *inputs, then=(), **attributes):
    """A model of one node. A tuple of a type and sizes is an input, and an array a constant."""
    domain = "com.microsoft" * (op.startswith("ms."))
    names = [f"x{index}" if each is not None else "" for index, each in enumerate(inputs)]
    given = dict(zip(names, inputs, strict=True))
    feed = {name: np.zeros(each[1:], each[0]) for name, each in given.items() if isinstance(each, tuple)}
    weights = [numpy_helper.from_array(np.asarray(v), k) for k, v in given.items() if k and k not in feed]
    nodes = [helper.make_node(op.removeprefix("ms."), names, ["y"], domain=domain, **attributes), *then]
    ports = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for k, v in feed.items()
    ]
    graph = helper.make_graph(nodes, "probe", ports, [onnx.ValueInfoProto(name=nodes[-1].output[0])], weights)
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=9, opset_imports=opsets), feed


def conv(kind, channels, outputs, kernel, stride, groups, height, width, **more):
    shape, settings = (outputs, channels // groups, *kernel), {"group": groups, "strides": stride}
    settings |= {"pads": [size // 2 for size in kernel] * 2} | more
    if kind == "f4":
        x, weight, bias = (kind, 1, channels, height, width), np.zeros(shape, kind), np.zeros(outputs, kind)
        return probe("ms.FusedConv", x, weight, bias, activation="Relu", **settings)
    x = (kind, 1, height, width, channels)
    if kind == "f2":
        return probe("ms.NhwcFusedConv", x, np.zeros(shape, kind), np.zeros(outputs, kind), **settings)
    weight = np.zeros(shape, "i1"), np.full(outputs, SCALE), np.zeros(outputs, "i1")
    return probe("ms.QLinearConv", x, *GRID, *weight, *GRID, np.zeros(outputs, "i4"), channels_last=1, **settings)


def convolutions(kind, zoom):
    random = np.random.default_rng(0)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def sized(channels, outputs, kernel, stride=(1, 1), groups=1):
        work = outputs * channels // groups * kernel[0] * kernel[1] * (8 if groups > 1 else 1)
        sizes = [(h, w) for h, w in itertools.product((3, 6, 12, 24), (7, 12, 20, 48)) if h * w * work < 6e6]
        height, width = pick(*sizes or [(2, 6)])
        more = {"activation": "HardSwish"} if kind == "f2" and pick(0, 1) else {}
        height, width = height * stride[0] * zoom, width * stride[1] * zoom
        return conv(kind, channels, outputs, kernel, stride, groups, height, width, **more)

    for _ in range(16):
        yield sized(pick(8, 16, 24, 48, 96, 240), pick(8, 16, 24, 48, 96, 240), (1, 1))
        channels = pick(16, 32, 96, 240) if kind != "f4" else pick(4, 8, 24)
        yield sized(channels, channels, (size := pick(3, 5, 7 if kind != "f2" else 1), size), groups=channels)
    for _ in range(8):
        yield sized(pick(8, 16, 48, 96), pick(8, 24, 48, 96), (size := pick(2, 3, 3), size))
        yield sized(pick(3, 3, 16), pick(8, 16, 24, 48), (size := pick(3, 3, 5), size), (2, 2))
        channels = pick(8, 24, 58, 120) if kind != "f4" else pick(4, 8, 24)
        yield sized(channels, channels, (size := pick(3, 5), size), (2, 2), channels)
        if kind == "i1":
            yield sized(pick(6, 24, 58, 116, 122), pick(2, 4, 12, 58, 116), (1, 1))
            yield sized(pick(3, 6, 18), pick(4, 12, 16, 42), (3, 3))
        if kind == "f4":
            yield sized(channels, channels * 4, (pick(8, 11), 5), (4, pick(1, 2)), channels)
            short, long = pick(3, 6, 12, 24), pick(7, 13, 26, 80) * zoom**2
            yield conv(kind, channels, channels * short, (5, short), (1, 1), channels, long + 4, short, pads=[0] * 4)
    for channels, size, (height, width) in itertools.product((16, 64, 192), (1, 3, 5), ((6, 10), (20, 40))):
        channels //= 8 if kind == "f4" else 1
        yield conv(kind, channels, channels, (size, size), (1, 1), channels, height * zoom, width * zoom)
    for groups, height, width in ((48, 1, 7), (32, 4, 14), (16, 6, 40)) if kind == "f4" else ():  # as respelt by rows
        height, width = height * zoom, width * zoom
        yield conv(kind, groups, groups * 4, (8, 5), (4, 1), groups, height * 4, width)
        yield conv(kind, groups, groups * 4, (11, 5), (8, 2), groups, height * 8, width * 2)
        yield conv(kind, groups, groups * 6, (6, 1), (4, 1), groups, height * 4, width)
        yield conv(kind, groups * 6, groups * 6, (1, 3), (1, 1), 6, height, width)
        yield conv(kind, 6, 4, (1, 1), (1, 1), 1, height * groups, width)
    for channels, outputs in ((64, 16), (24, 96), (128, 128)) if kind == "f4" else ():
        yield conv(kind, channels, outputs, (1, 1), (1, 1), 1, 1, 1)
        yield probe("ConvTranspose", (kind, 1, channels, 4, 6), np.zeros((channels, 8, 3, 3), kind), strides=[2, 2])
        yield probe("ConvTranspose", (kind, 1, 8, 8, 12), np.zeros((8, outputs, 2, 2), kind), strides=[2, 2])


def products(kind, zoom):
    sizes = [(1, 64, 64), (1, 256, 96), (1, 96, 512), (1, 512, 512), (40, 120, 120), (64, 32, 128), (64, 128, 32)]
    for (rows, depth, columns), fixed in itertools.product([*sizes, (16, 384, 384), (40, 16, 40)], (True, False)):
        a = (kind, rows if rows == 1 else rows * zoom**2, depth)
        b = np.zeros((depth, columns), kind) if fixed else (kind, depth, columns)
        yield probe("QLinearMatMul", a, *GRID, b, *GRID, *GRID) if kind == "i1" else probe("MatMul", a, b)


def passes(kind, x):
    """The operators that go over a tensor once."""
    last, first = (kind, 1, 1, 1, x[-1]), (kind, 1, x[2], 1, 1)
    pool, twice = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}, np.float32([1, 2, 2, 1])
    yield probe("Concat", x, x, axis=3)
    yield probe("Concat", x, x, axis=1)
    yield probe("Transpose", x, perm=[0, 3, 1, 2])
    yield probe("Transpose", (kind, 1, 3, x[2] * 2, x[3] * 4), perm=[0, 2, 3, 1])
    if kind != "f2":
        for mode, scales in itertools.product(("nearest", "linear"), (twice, twice[[0, 3, 1, 2]])):
            rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            yield probe("Resize", x, None, scales, mode=mode, **rounding)
        yield probe("DepthToSpace", (kind, 1, 4, x[2], x[3] * 2), blocksize=2)
        yield probe("Clip", x, np.zeros((), kind), np.full((), 6, kind))
    if kind == "i1":
        for op, other in itertools.product(("ms.QLinearAdd", "ms.QLinearMul"), (x, last)):
            yield probe(op, x, *GRID, other, *GRID, *GRID)
        yield probe("ms.QLinearSigmoid", x, *GRID, *GRID)
        yield probe("ms.QLinearSoftmax", x, *GRID, *GRID, opset=13)
        yield probe("ms.QLinearConcat", SCALE * 2, ZERO, x, *GRID, x, *GRID, axis=3)
        yield probe("ms.QLinearGlobalAveragePool", x, *GRID, *GRID, channels_last=1)
        yield probe("ms.QLinearAveragePool", x, *GRID, *GRID, channels_last=1, **pool)
        yield probe("ms.NhwcMaxPool", x, **pool)
        yield probe("DequantizeLinear", x, *GRID)
        return
    yield probe("Cast", x, to=onnx.TensorProto.FLOAT if kind == "f2" else onnx.TensorProto.FLOAT16)
    yield from (probe(op, x) for op in ("Relu", "Gelu", *(["LeakyRelu"] if kind == "f2" else ["Sigmoid", "Softmax"])))
    yield probe("MaxPool", x, **pool)
    yield probe("Add", x, x)
    if kind == "f4":
        yield from (probe("Mul", x, other) for other in (last, first))
        yield probe("PRelu", x, np.zeros(first[2:], kind))
        yield probe("HardSwish", x)
        yield probe("AveragePool", x, **pool)
        yield probe("ms.QuickGelu", x)
        yield probe("GlobalAveragePool", x)
        yield probe("LayerNormalization", x, np.ones(x[-1], kind), np.zeros(x[-1], kind))
        yield probe("QuantizeLinear", x, *GRID)


def probes(kinds, zoom):
    for kind in kinds:
        yield from convolutions(kind, zoom)
        yield from products(kind, zoom)
        for height, width, channels in ((4, 6, 16), (16, 24, 16), (12, 12, 96)):
            yield from passes(kind, (kind, 1, height * zoom, width * zoom, channels))


def unsigned(model, feed):
    """The probe with uint8 activations. A layer's weights stay signed."""
    node = model.graph.node[0]
    weights = {node.input[3], node.input[5]} if node.op_type in ("QLinearConv", "QLinearMatMul") else set()
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.INT8 and tensor.name not in weights:
            tensor.data_type = onnx.TensorProto.UINT8
    for port in model.graph.input:
        if port.type.tensor_type.elem_type == onnx.TensorProto.INT8 and port.name not in weights:
            port.type.tensor_type.elem_type = onnx.TensorProto.UINT8
    return model, {name: x.view("u1") if x.dtype == "i1" and name not in weights else x for name, x in feed.items()}


def work_of(model, feed):
    graph = ir.from_proto(model)
    if model.graph.node[0].op_type == "NhwcFusedConv":
        graph.graph.outputs[0].type = graph.graph.inputs[0].type
    return kernel_work(graph.graph[0], observed_shapes(simulated(graph), feed))


def fitted(amounts, costs):
    """Least squares on the relative error, dropping any amount whose price comes out negative."""
    rows = np.array(amounts, float) / np.array(costs)[:, None]
    used = np.flatnonzero(rows.any(axis=0)).tolist()
    while True:
        norms = np.linalg.norm(rows[:, used], axis=0)
        prices = np.linalg.lstsq(rows[:, used] / norms, np.ones(len(rows)), rcond=1e-6)[0]
        if prices.min() >= 0:
            all_prices = np.zeros(rows.shape[1])
            all_prices[used] = prices / norms
            return all_prices, np.abs(rows @ all_prices - 1).max()
        del used[prices.argmin()]


def measured(models, args):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{index}.onnx" for index in range(len(models))]
        for path, (model, _) in zip(paths, models, strict=True):
            onnx.save(onnx.shape_inference.infer_shapes(model), path)
        if args.device:
            benches = (p2o_opt.bench(path, device=args.device, python=args.python, seconds=0.2) for path in paths)
            return [each.results[0].p50_ms * 1e6 for each in benches]
        jobs = [(path, feed, False) for path, (_, feed) in zip(paths, models, strict=True)]
        return [count for count, _ in counted(args.arm_env, jobs, args.cpu)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--arm-env", help="the folder that arm_env.sh built")
    where.add_argument("--device", help="a board, as `p2o-opt bench` takes it")
    parser.add_argument("--python", help="the board's interpreter")
    parser.add_argument("--cpu", default="cortex-a76", help="the emulated core")
    parser.add_argument("--no-fp16", action="store_true", help="for a core without fp16 arithmetic")
    parser.add_argument("--unsigned", action="store_true", help="for a profile with uint8 activations")
    args = parser.parse_args()

    models = list(probes(["f4", "i1"] if args.no_fp16 else ["f4", "i1", "f2"], zoom=3 if args.device else 1))
    models = [unsigned(*each) for each in models] if args.unsigned else models
    works = [work_of(*each) for each in models]
    chain = [helper.make_node("Neg", [f"y{n or ''}"], [f"y{n + 1}"]) for n in range(CHAIN - 1)]
    short, long, *costs = measured([probe("Neg", ("f4", 1)), probe("Neg", ("f4", 1), then=chain), *models], args)
    node = (long - short) / (CHAIN - 1)
    samples = defaultdict(list)
    for (name, amounts), cost in zip(works, costs, strict=True):
        samples[name].append((amounts, max(cost - short, 0) + node))
    print('[cores]\nunit = "ns"\n' if args.device else "", end="")
    print(f"[cores.costs]\nnode = [{node:.0f}]")
    for name, pairs in sorted(samples.items()):
        prices, worst = fitted(*zip(*pairs, strict=True))
        print(f'"{name}" = [{", ".join(str(float(f"{each:.3g}")) for each in prices)}] # within {worst:.0%}')


if __name__ == "__main__":
    main()
