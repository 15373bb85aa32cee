"""Count the instructions of one inference on emulated ARM cores: our files, and the plain conversion, in each engine.

    benchmarks/arm_env.sh DIR
    python benchmarks/arm.py --arm-env DIR MODEL=HEIGHTxWIDTH[=CALIB]...

It needs MNN, ncnn and pnnx. A model takes one image. With CALIB, a folder of photos or a .npy file, there are int8
rows too, and the input is its first sample.
A dash is a file that the core cannot run. A count is work and not time: it sees no caches.
"""

import argparse
import importlib.util
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from arm_emulator import counted
from racing import header, row

import p2o_opt
from p2o_opt.inference.golden import relative_error
from p2o_opt.workflow.load import load
from p2o_opt.workflow.options import ModelOptions

HAS_FP16 = {"cortex-a53": False, "cortex-a72": False, "cortex-a76": True, "cortex-a710": True}
WRONG = 0.3  # the relative error of a broken file, and not of a rounded one
TO_MNN = "import sys, _tools; _tools.mnnconvert(['mnnconvert', '-f', 'ONNX', *sys.argv[1:]])"  # with no log upload


def files_of(model, shape, samples, folder):
    """The input's name, and for each row its file and whether that computes in fp16."""
    name = p2o_opt.inspect(model).inputs[0].name

    def export(profile, suffix=".onnx", **options):
        path = folder / f"{profile.replace(':', '_')}{suffix}"
        p2o_opt.export(model, path, profile=profile, input_shapes={name: shape}, **options)
        return path, profile.endswith("fp16")

    def convert(*command):
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    files = {"Baseline, onnxruntime": export("none"), "`rpi5`, float32": export("rpi5")}
    files["`rpi5`, fp16"] = export("rpi5:fp16", data=samples)
    for board in ("rpi5", "rpi4") if samples else ():
        files[f"`{board}`, int8"] = export(f"{board}:int8", calib=samples)
    convert(sys.executable, "-c", TO_MNN, "--modelFile", "none.onnx", "--MNNModel", "none.mnn")
    pnnx = Path(importlib.util.find_spec("pnnx").origin).with_name("pnnx")
    convert(pnnx, "none.onnx", f"inputshape=[{','.join(map(str, shape))}]")
    for engine, suffix, plain in (("mnn", ".mnn", "none.mnn"), ("ncnn", ".param", "none.ncnn.param")):
        files[f"Baseline, {engine}'s converter, fp16"] = folder / plain, True
        files[f"`{engine}`, float32"] = export(engine, suffix)
        files[f"`{engine}`, fp16"] = export(f"{engine}:fp16", suffix, data=samples)
    return name, files


def column(env, cpu, files, feed):
    """Millions of instructions. A result far from the baseline's is marked, since its count means little."""
    runnable = {name: (path, feed, half) for name, (path, half) in files.items() if HAS_FP16[cpu] or not half}
    results = counted(env, list(runnable.values()), cpu)
    wanted, cells = results[0][1].ravel(), {}
    for name, (count, result) in zip(runnable, results, strict=True):
        is_close = result.size == wanted.size and relative_error(result.ravel(), wanted) <= WRONG
        cells[name] = f"{count / 1e6:.0f}" + ("" if is_close else " (wrong)")
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--arm-env", required=True, help="the folder that arm_env.sh built")
    parser.add_argument("--cpu", action="append", choices=HAS_FP16, help="by default, the A76 and the A72")
    args = parser.parse_args()
    columns = {}
    for entry in args.models:
        model, size, calib = [*entry.split("="), None][:3]
        shape = (1, 3, *map(int, size.split("x")))
        with tempfile.TemporaryDirectory() as folder:
            name, files = files_of(model, shape, calib, Path(folder))
            feed = {name: np.random.default_rng(0).random(shape, "float32")}
            if calib:
                feed = load(model, ModelOptions(input_shapes={name: shape}), calib).dataset.calib[0]()
            for cpu in args.cpu or ("cortex-a76", "cortex-a72"):
                columns[f"{Path(model).name}, {cpu}"] = column(args.arm_env, cpu, files, feed)
    header("Millions of instructions", *columns)
    for name in dict.fromkeys(name for cells in columns.values() for name in cells):
        row(name, *(cells.get(name, "-") for cells in columns.values()))


if __name__ == "__main__":
    main()
