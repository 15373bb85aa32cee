"""Count the instructions of one inference on emulated ARM cores: our exports in onnxruntime, MNN and ncnn.

    benchmarks/arm_env.sh DIR
    python benchmarks/arm.py --arm-env DIR --converters ENV/bin/python MODEL=HEIGHTxWIDTH[=CALIB]...

ENV has MNN and pnnx, which convert on this machine. A model takes one image. With CALIB there are int8 rows too.
A dash is a file that the core cannot run. A count is work and not time: it sees no caches.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from arm_emulator import counted
from racing import header, row

import p2o_opt

HAS_FP16 = {"cortex-a53": False, "cortex-a72": False, "cortex-a76": True, "cortex-a710": True}
UNSIGNED = 'extends = "arm"\n[quantize]\nactivations = "uint8"\n'
TO_MNN = "import sys, _tools; _tools.mnnconvert(['mnnconvert', '-f', 'ONNX', '--bizCode', 'x', *sys.argv[1:]])"
PNNX = "import importlib.util, pathlib; print(pathlib.Path(importlib.util.find_spec('pnnx').origin).with_name('pnnx'))"


def files_of(model, shape, calib, python, folder):
    """The input's name, and for each row its file and whether that computes in fp16."""

    def export(profile, precision="fp32", **options):
        path = folder / f"{Path(profile).stem}_{precision}.onnx"
        return path, p2o_opt.export(model, path, profile=profile, precision=precision, **options)

    def convert(*command):
        return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()

    baseline, report = export("none")
    name = report.inputs[0].name
    files = {"Baseline, onnxruntime": (baseline, False), "`arm`, float32": (export("arm")[0], False)}
    files["`arm`, fp16"] = export("arm", "fp16", data=calib)[0], True
    if calib:
        files["`arm`, int8"] = export("arm", "int8", calib=calib)[0], False
        (folder / "unsigned.toml").write_text(UNSIGNED)
        files["`arm`, int8 with uint8 activations"] = (
            export(str(folder / "unsigned.toml"), "int8", calib=calib)[0],
            False,
        )
    for_mnn, for_ncnn = (export(profile, input_shapes={name: shape})[0] for profile in ("mnn", "ncnn"))
    convert(python, "-c", TO_MNN, "--modelFile", for_mnn, "--MNNModel", "model.mnn")
    convert(convert(python, "-c", PNNX), for_ncnn.name, f"inputshape=[{','.join(map(str, shape))}]", "fp16=0")
    for peer, path in {"MNN": folder / "model.mnn", "ncnn": for_ncnn.with_suffix(".ncnn.param")}.items():
        files |= {f"{peer}, float32": (path, False), f"{peer}, fp16": (path, True)}
    return name, files


def column(env, cpu, files, feed):
    """Millions of instructions. A result far from the baseline's is marked, since its count means little."""
    runnable = {name: (path, feed, half) for name, (path, half) in files.items() if HAS_FP16[cpu] or not half}
    results = counted(env, list(runnable.values()), cpu)
    wanted, cells = results[0][1].ravel(), {}
    for name, (count, result) in zip(runnable, results, strict=True):
        is_close = result.size == wanted.size and np.abs(result.ravel() - wanted).mean() <= 0.05 * max(wanted.max(), 1)
        cells[name] = f"{count / 1e6:.0f}" + ("" if is_close else " (wrong)")
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--arm-env", required=True, help="the folder that arm_env.sh built")
    parser.add_argument("--converters", required=True, help="a Python with MNN and pnnx")
    parser.add_argument("--cpu", action="append", choices=HAS_FP16, help="by default, the A76 and the A72")
    args = parser.parse_args()
    columns = {}
    for entry in args.models:
        model, size, calib = [*entry.split("="), None][:3]
        shape = (1, 3, *map(int, size.split("x")))
        with tempfile.TemporaryDirectory() as folder:
            name, files = files_of(model, shape, calib, args.converters, Path(folder))
            feed = {name: np.random.default_rng(0).random(shape, "float32")}
            for cpu in args.cpu or ("cortex-a76", "cortex-a72"):
                columns[f"{Path(model).name}, {cpu}"] = column(args.arm_env, cpu, files, feed)
    header("Millions of instructions", *columns)
    for name in dict.fromkeys(name for cells in columns.values() for name in cells):
        row(name, *(cells.get(name, "-") for cells in columns.values()))


if __name__ == "__main__":
    main()
