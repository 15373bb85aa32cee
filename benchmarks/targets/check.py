"""Export cases for a target, run them with its toolchain, and compare the results with Paddle's.

    python benchmarks/targets/check.py rknn CASE... --python ENV/bin/python [--baseline]

A case is a folder with a Paddle model and sample0.npz, whose keys are `in:<name>` and `out:<index>`. The exit status
is 1 if an export was accepted by its profile and then failed on the toolchain.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import p2o_opt

TOLERANCES = {"npu": 1e-2, "rknn": 1e-2, "bolt": 1e-3, "mslite": 1e-3}  # the first two compute in fp16


def check(case: Path, profile: str, args: argparse.Namespace, folder: Path) -> tuple[bool, str]:
    sample = np.load(case / "sample0.npz")
    feed = {key[3:]: sample[key] for key in sample if key.startswith("in:")}
    shapes = {name: array.shape for name, array in feed.items()}
    try:
        report = p2o_opt.export(case, folder / "model.onnx", profile=profile, input_shapes=shapes)
    except p2o_opt.Error as error:
        return True, f"refused by the profile: {' '.join(str(error).split())[:200]}"
    np.savez(folder / "in.npz", **{port.name: feed[port.name] for port in report.inputs})
    command = [args.python, Path(__file__).resolve().with_name("toolchains.py"), args.target, "model.onnx", "in.npz"]
    command += ["out.npz", *(f"--output={port.name}" for port in report.outputs)]
    run = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    if args.verbose:
        print(run.stdout)
    if run.returncode:
        return False, f"the toolchain fails (status {run.returncode})"
    gap = 0.0
    for index, got in enumerate(np.load(folder / "out.npz").values()):
        want = sample[f"out:{index}"].astype(float)
        if got.size != want.size:
            return False, f"output {index} has shape {got.shape}, not {want.shape}"
        gap = np.maximum(gap, np.abs(got.reshape(want.shape) - want).max(initial=0) / np.abs(want).max(initial=1))
    return bool(gap <= TOLERANCES[args.target]), f"largest difference {gap:.1e}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=TOLERANCES)
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--python", default=sys.executable, help="the interpreter that has the toolchain")
    parser.add_argument("--baseline", action="store_true", help="also try the baseline conversion")
    parser.add_argument("--verbose", action="store_true", help="show what the toolchain prints")
    args = parser.parse_args()
    failures = 0
    for case in args.cases:
        for profile in [args.target, *["none"] * args.baseline]:
            with tempfile.TemporaryDirectory() as folder:
                good, result = check(case, profile, args, Path(folder))
            print(f"{case.name}, profile {profile}: {result}{'' if good else ' - FAILED'}", flush=True)
            failures += not good and profile == args.target
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
