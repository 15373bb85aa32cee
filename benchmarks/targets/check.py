"""Export cases for a target, run them with its toolchain, and compare the results with the expected ones.

    python benchmarks/targets/check.py rknn CASE... --python ENV/bin/python [--baseline]

A case is a folder with a model and sample0.npz, whose keys are `in:<name>` and `out:<index>`. For a model without
that file, the input is seeded noise, and the baseline conversion in onnxruntime gives the expected outputs. The exit
status is 1 if an export was accepted by its profile and then failed on the toolchain. A toolchain that computes
in fp16 is allowed twice the error that rounding each tensor to fp16 in onnxruntime causes.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx_ir as ir
from driver import Toolchain, ToolchainError, difference

import p2o_opt
from p2o_opt.runtime.session import Session

TARGETS = ("npu", "rknn", "bolt", "mslite", "mnn", "ncnn", "opencv", "web")
IN_FP16 = ("npu", "rknn")
TOLERANCE = 1e-3  # of an output's largest magnitude, or of 1 if that is more


def recorded(case: Path) -> tuple[dict, list]:
    sample = np.load(case / "sample0.npz")
    feed = {key[3:]: sample[key] for key in sample if key.startswith("in:")}
    return feed, [sample[f"out:{index}"] for index in range(len(sample) - len(feed))]


def is_random(case: Path) -> bool:
    rules = case / "case.json"
    return rules.exists() and json.loads(rules.read_text()).get("compare") == "shape"


def from_baseline(case: Path, folder: Path, options: dict) -> tuple[dict, list]:
    """An open batch is 1, and any other open size 224."""
    report = p2o_opt.export(case, folder / "baseline.onnx", profile="none", **options)
    random, feed = np.random.default_rng(0), {}
    for port in report.inputs:
        shape = [size or (224 if axis else 1) for axis, size in enumerate(port.shape)]
        feed[port.name] = random.uniform(0.5, 1.5, shape).astype(port.dtype)
    return feed, list(Session(folder / "baseline.onnx").run(feed).values())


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


def check(case: Path, profile: str, toolchain: Toolchain, args: argparse.Namespace, folder: Path) -> tuple[str, str]:
    """The verdict, and the reason for it."""
    options = {"cut_nms": args.cut_nms}
    is_recorded = (case / "sample0.npz").exists() and not args.cut_nms
    feed, expected = recorded(case) if is_recorded else from_baseline(case, folder, options)
    if not args.dynamic:
        options["input_shapes"] = {name: array.shape for name, array in feed.items()}
    try:
        report = p2o_opt.export(case, folder / "model.onnx", profile=profile, **options)
    except p2o_opt.Error as error:
        return "refused", " ".join(str(error).split())[:200]
    sizes = {port.name: array.size for port, array in zip(report.outputs, expected, strict=True)}
    try:
        gap = difference(toolchain.run(folder, {port.name: feed[port.name] for port in report.inputs}, sizes), expected)
    except ToolchainError as error:
        return "FAILED", f"the toolchain stops\n{error}" if args.verbose else "the toolchain stops"
    if is_random(case):
        return "right" if np.isfinite(gap) else "FAILED", "random, so only the sizes were compared"
    allowed, reason = TOLERANCE, f"largest difference {gap:.1e}"
    if args.target in IN_FP16:
        rounding = difference(in_fp16(case, feed, folder), expected)
        allowed, reason = TOLERANCE + 2 * rounding, f"{reason} (rounding to fp16 alone: {rounding:.1e})"
    return "right" if gap <= allowed else "FAILED", reason


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("cases", type=Path, nargs="+")
    parser.add_argument("--python", default=sys.executable, help="the interpreter that has the toolchain")
    parser.add_argument("--baseline", action="store_true", help="also try the baseline conversion")
    parser.add_argument("--dynamic", action="store_true", help="leave the model's open sizes open")
    parser.add_argument("--cut-nms", action="store_true", help="end each detector before its NMS")
    parser.add_argument("--verbose", action="store_true", help="show what a failing toolchain prints")
    args = parser.parse_args()
    toolchain, verdicts = Toolchain(args.target, args.python), Counter()
    for case in args.cases:
        for profile in [args.target, "none"] if args.baseline else [args.target]:
            with tempfile.TemporaryDirectory() as folder:
                verdict, reason = check(case, profile, toolchain, args, Path(folder))
            print(f"{case.name}, profile {profile}: {verdict}, {reason}", flush=True)
            if profile == args.target:
                verdicts[verdict] += 1
    toolchain.close()
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return 1 if verdicts["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main())
