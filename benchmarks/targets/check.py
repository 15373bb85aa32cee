"""Export cases for a target, run them with its toolchain, and compare the results with Paddle's.

    python benchmarks/targets/check.py rknn CASE... --python ENV/bin/python [--baseline]

A case is a folder with a Paddle model and sample0.npz, whose keys are `in:<name>` and `out:<index>`. The exit status
is 1 if an export was accepted by its profile and then failed on the toolchain. A toolchain that computes
in fp16 is allowed twice the error that rounding each tensor to fp16 in onnxruntime causes.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx_ir as ir

import p2o_opt
from p2o_opt.runtime.session import Session

TARGETS = ("npu", "rknn", "bolt", "mslite")
IN_FP16 = ("npu", "rknn")
TOLERANCE = 1e-3  # of an output's largest magnitude, or of 1 if that is more


def difference(outputs, sample) -> float:
    gaps = []
    for index, got in enumerate(outputs):
        want = sample[f"out:{index}"].astype(float)
        gap = np.abs(got.reshape(want.shape) - want).max(initial=0) if got.size == want.size else np.inf
        gaps.append(gap / np.abs(want).max(initial=1))
    return float(np.max(gaps))


def in_fp16(case: Path, feed: dict, folder: Path) -> list:
    """The outputs with every tensor rounded to fp16. Batch norms are folded first: their statistics can overflow."""
    shapes = {name: array.shape for name, array in feed.items()}
    p2o_opt.export(case, folder / "portable.onnx", profile="portable", input_shapes=shapes)
    model = ir.load(folder / "portable.onnx")
    for node in list(model.graph):
        for index, value in enumerate(node.inputs[: 1 if node.op_type == "Resize" else None]):
            if value is not None and value.dtype == ir.DataType.FLOAT:
                down = ir.node("Cast", [value], {"to": ir.DataType.FLOAT16})
                up = ir.node("Cast", down.outputs, {"to": ir.DataType.FLOAT})
                model.graph.insert_before(node, [down, up])
                node.replace_input_with(index, up.outputs[0])
    return list(Session(model, literal=True).run(feed).values())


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
    command.append("out.npz")
    for index, port in enumerate(report.outputs):
        command += ["--output", port.name, str(sample[f"out:{index}"].size)]
    run = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    if args.verbose:
        print(run.stdout)
    if run.returncode:
        return False, f"the toolchain fails (status {run.returncode})"
    gap = difference(np.load(folder / "out.npz").values(), sample)
    if args.target not in IN_FP16:
        return gap <= TOLERANCE, f"largest difference {gap:.1e}"
    rounding = difference(in_fp16(case, feed, folder), sample)
    return gap <= TOLERANCE + 2 * rounding, f"largest difference {gap:.1e} (rounding to fp16 alone: {rounding:.1e})"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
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
