"""The time and memory that the command itself takes: on a real model, and as nodes, weights and samples grow.

    python benchmarks/cost.py [MODEL] [--large]

`--large` adds two models of 2.2 GB, for which it needs 15 GB of disk.
"""

import argparse
import json
import struct
import sys
import tempfile
from pathlib import Path

import numpy as np
from racing import cost, header, row

from p2o_opt.exporter.framework import TensorDesc

COMMAND = Path(sys.executable).with_name("p2o-opt")


def write_model(folder, layers, channels, words=0):
    """A Paddle program of 1x1 convolutions, each with a scale, a shift and a Relu: four nodes to a layer.

    With `words`, its input is indices into an embedding table.
    """
    folder.mkdir()
    ops, shapes = [], {}

    def result(shape, dtype="f32"):
        return {"%": len(ops) + 1, "TT": {"#": "0.t_dtensor", "D": [{"#": f"0.t_{dtype}"}, shape, "NCHW", [], 0]}}

    def add(kind, *inputs, **attrs):
        settings = [{"N": name, "AT": {"#": "0.a", "D": value}} for name, value in attrs.items()]
        operands = [{"%": each} for each in inputs]
        ops.append({"#": f"1.{kind}", "A": settings, "I": operands, "O": [result([-1, channels, 16, 16])]})
        return len(ops)

    def parameter(*shape):
        shapes[name := f"w{len(shapes):06}"] = shape
        ops.append({"#": "p", "A": [0, 1, 1, name], "O": result(shape)})
        return len(ops)

    x = add("data", name="x")
    if words:
        ops[0]["O"] = [result([-1, 16, 16], "i64") | {"%": x}]
        x = add("transpose", add("embedding", x, parameter(words, channels), padding_idx=-1), perm=[0, 3, 1, 2])
    for _ in range(layers):
        x = add("conv2d", x, parameter(channels, channels, 1, 1), strides=[1, 1], paddings=[0, 0], dilations=[1, 1])
        x = add("relu", add("add", add("multiply", x, parameter(channels, 1, 1)), parameter(channels, 1, 1)))
    add("fetch", x, name="y", col=0)
    block = {"#": "block_0", "args": [], "ops": ops}
    program = {"base_code": {"magic": "pir", "version": 1}, "program": {"regions": [{"blocks": [block]}]}}
    (folder / "model.json").write_text(json.dumps(program))
    random = np.random.default_rng(0)
    with (folder / "model.pdiparams").open("wb") as file:
        for shape in shapes.values():
            desc = TensorDesc(data_type=5, dims=shape).SerializeToString()
            spread = channels**-0.5 if len(shape) == 4 else 0.8
            file.write(struct.pack("<IQIi", 0, 0, 0, len(desc)) + desc)
            file.write(random.standard_normal(shape, np.float32) * np.float32(spread))
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", type=Path)
    parser.add_argument("--large", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def run(title, *arguments):
            seconds, megabytes = cost(COMMAND, *arguments)
            row(title, f"{seconds:.1f}", f"{megabytes:,.0f}")

        def export(title, model, *options):
            run(title, "export", model, "-o", folder / "out.onnx", *options)

        def samples(count, channels=0, words=0):
            (path := folder / f"{count} of {channels}").mkdir()
            for index in range(count):
                random = np.random.default_rng(index)
                x = random.integers(words, size=(16, 16)) if words else random.standard_normal((channels, 16, 16), "f4")
                np.save(path / f"{index}.npy", x)
            return "--calib", path, "--error-budget", 9

        header("Job", "Seconds", "Peak MB")
        row("`--help`", *(f"{n:.2f}" for n in min(cost(COMMAND, "--help") for _ in range(3))[:1]), "")
        if args.model:
            export(args.model.name, args.model, "--profile", "arm")
        for nodes in (1_000, 10_000):
            export(f"{nodes:,} nodes", write_model(folder / f"n{nodes}", nodes // 4, 16))
        for layers in (5, 50):
            export(f"{layers * 4.2:.0f} MB of weights", write_model(folder / f"w{layers}", layers, 1024))
        small = write_model(folder / "small", 10, 128)
        for count in (200, 2_000):
            export(f"int8, {count:,} samples", small, *samples(count, 128))
        if args.large:
            large = write_model(folder / "large", 33, 4096)
            export("2,215 MB in 33 layers", large)
            run("the same, `verify`", "verify", large, folder / "out.onnx")
            export("the same, int8", large, *samples(8, 4096))
            table = write_model(folder / "table", 2, 512, words=1_080_000)
            export("2,214 MB in one table", table)
            export("the same, fp16", table, "--precision", "fp16")
            export("the same, int8", table, *samples(8, words=1_080_000))
            run("the same, `package`", "package", table, "-o", folder / "bundle")


if __name__ == "__main__":
    main()
