"""Turn each pass, and each step of int8, off in turn, and see what the suite's models lose by that.

    python benchmarks/ablation.py FOLDER passes [--profile arm] [--only NAME]...
    python benchmarks/ablation.py FOLDER int8 [--only NAME]...

FOLDER is as for int8.py. A time is the model's without the pass or the step, over its time with it: measured turn by
turn or, for a profile with a table of costs, estimated from that. For int8, no layer goes back to float, and the error
without the step is given over the error with it. It is the root-mean-square error that `export` reports.
"""

import argparse
import contextlib
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

import numpy as np
import onnx_ir as ir
import suite
from racing import header, in_onnxruntime, race, row

import p2o_opt
from p2o_opt.optimize.schedule import Schedule
from p2o_opt.profiles import load_profile
from p2o_opt.quant.weights import rounded
from p2o_opt.runtime.costs import estimated_cost


def nothing(*_):
    return None


def nearest(made, weights, inverse, bias):
    rows = weights.reshape(-1, weights.shape[2])
    return rounded(rows, made.scales_for(rows, bias))


def whole_range(histogram, levels, useful=(-np.inf, np.inf), symmetric=False):
    return (max(histogram.low, useful[0]), min(histogram.high, useful[1])), 0


# Each step's function, under p2o_opt.quant, and what stands in for it.
STEPS = {
    "shuffles into weights": ("int8.preparation.rewrites.undo_shuffles", nothing),
    "padded depthwise channels": ("int8.preparation.rewrites.pad_channels", nothing),
    "padded single layers": ("int8.preparation.rewrites.pad_single_layers", nothing),
    "SmoothQuant": ("int8.quantizer.smooth_quant", nothing),
    "equalization": ("int8.quantizer.equalize", nothing),
    "gradients": ("int8.observers.gradients", lambda *_: ()),
    "MSE ranges": ("int8.observers.HistogramObserver.best_range", whole_range),
    "shared scales of a Concat": ("int8.algorithms.mse_ranges.Ranges._shared", nothing),
    "reconstruction, whole": ("int8.quantizer.reconstruct", nothing),
    "its least squares": ("int8.algorithms.reconstruction._correction", lambda *_: 0),
    "its GPTQ": ("int8.algorithms.reconstruction.gptq", nearest),
}


class Model:
    def __init__(self, entry, profile, folder):
        self.entry, self.profile, self.folder = entry, profile, folder
        self.options = {"dictionary": entry.folder / entry.dictionary} if entry.dictionary else {}
        names = [port.name for port in p2o_opt.inspect(entry.locate()).inputs]
        for split in ("calib", "test"):
            feeds, _ = entry.samples(split, names)
            (folder / split).mkdir()
            for index, feed in enumerate(feeds[:144]):
                np.savez(folder / split / f"{index:03}.npz", **feed)
        self.feed = feeds[0]

    def export(self, name, **options):
        options |= {"profile": self.profile, "data": self.folder / "test", **self.options}
        return p2o_opt.export(self.entry.locate(), self.folder / f"{name}.onnx", **options)

    def time_ratio(self):
        paths = [self.folder / "on.onnx", self.folder / "off.onnx"]
        if costs := load_profile(self.profile).cores.costs:
            on, off = (sum(estimated_cost(ir.load(path), self.feed, costs).values()) for path in paths)
            return off / on
        return 1 / race({path.stem: in_onnxruntime(path) for path in paths}, self.feed, seconds=2)[1]["off"]

    def is_changed(self):
        return (self.folder / "on.onnx").read_bytes() != (self.folder / "off.onnx").read_bytes()


def without_passes(model):
    whole = model.export("on")
    for name in (name for name, count in whole.passes.items() if count):
        report = model.export("off", disable=[name])
        if model.is_changed():
            yield name, f"{model.time_ratio():.2f} ({report.after.nodes - whole.after.nodes:+} nodes)"


def without_steps(model):
    options = {"precision": "int8", "calib": model.folder / "calib", "error_budget": 1e9}
    whole = model.export("on", **options).quantization.error
    for name, (target, stand_in) in STEPS.items():
        with mock.patch(f"p2o_opt.quant.{target}", stand_in):
            error = model.export("off", **options).quantization.error
        if model.is_changed():
            yield name, f"time {model.time_ratio():.2f}, error {error / whole:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("part", choices=["passes", "int8"])
    parser.add_argument("--profile", default="cpu")
    parser.add_argument("--only", action="append", metavar="NAME")
    parser.add_argument("--downloads", type=Path, help="keep the models that are fetched here")
    args = parser.parse_args()
    results = defaultdict(list)
    with contextlib.ExitStack() as stack:
        entries = suite.entries(args.folder, args.downloads or Path(stack.enter_context(tempfile.TemporaryDirectory())))
        for name in args.only or entries:
            with tempfile.TemporaryDirectory() as folder:
                model = Model(entries[name], args.profile, Path(folder))
                for part, result in (without_passes if args.part == "passes" else without_steps)(model):
                    results[part].append(f"{name} {result}")
    header("Turned off", "Models that change")
    for part in sorted(Schedule.of(load_profile(args.profile)).names) if args.part == "passes" else STEPS:
        row(part, "; ".join(results[part]) or "none")


if __name__ == "__main__":
    main()
