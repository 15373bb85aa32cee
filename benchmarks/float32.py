"""Race float32 exports against the baseline conversion, paddle2onnx with onnxslim, and OpenVINO.

    python benchmarks/float32.py MODEL[=HEIGHTxWIDTH]... --paddle2onnx PATH

Needs `pip install openvino onnxslim`, and paddle2onnx in an environment of its own. A dash is a peer that fails.
"""

import argparse
import contextlib
import io
import statistics
import subprocess
import tempfile
from pathlib import Path

import onnxslim
from racing import header, in_onnxruntime, in_openvino, race, row

import p2o_opt
from p2o_opt.data.synthetic import synthetic_feed
from p2o_opt.exporter.locate import locate

COLUMNS = ("p2o-opt", "paddle2onnx + onnxslim", "OpenVINO")


def by_paddle2onnx(commands, model, feed, folder):
    with locate(model) as files:
        flags = ["--model_dir", model, "--model_filename", files.program.name, "--params_filename", files.weights.name]
    flags += ["--opset_version", "16"]
    for command in commands:
        with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
            subprocess.run([command, *flags, "--save_file", folder / "p.onnx"], capture_output=True, check=True)
            onnxslim.slim(str(folder / "p.onnx"), str(folder / "slim.onnx"))
            (runner := in_onnxruntime(folder / "slim.onnx"))(feed)
            return runner
    return None


def measure(model, size, commands, folder):
    report = p2o_opt.export(model, folder / "baseline.onnx", profile="none")
    p2o_opt.export(model, folder / "ours.onnx", profile="cpu")
    feed = synthetic_feed(report.inputs, 1, size)
    runners = {"baseline": in_onnxruntime(folder / "baseline.onnx"), COLUMNS[0]: in_onnxruntime(folder / "ours.onnx")}
    peers = (lambda: by_paddle2onnx(commands, model, feed, folder), lambda: in_openvino(folder / "baseline.onnx", feed))
    for name, load in zip(COLUMNS[1:], peers, strict=True):
        with contextlib.suppress(Exception):  # whatever a peer raises, it is out of the race
            (runner := load())(feed)
            runners[name] = runner
    return "x".join(map(str, max(feed.values(), key=lambda array: array.ndim).shape[2:])), *race(runners, feed)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--paddle2onnx", action="append", default=[], help="repeat it to try several releases")
    args = parser.parse_args()
    header("Model", "Input", "Baseline, ms", *COLUMNS)
    results = []
    for entry in args.models:
        model, _, size = entry.partition("=")
        with tempfile.TemporaryDirectory() as folder:
            sizes = tuple(map(int, (size or "224x224").split("x")))
            shape, ms, ratios = measure(Path(model), sizes, args.paddle2onnx, Path(folder))
        row(Path(model).name, shape, f"{ms:.1f}", *(f"{ratios[c]:.2f}" if c in ratios else "-" for c in COLUMNS))
        results.append(ratios)
    ran = [[ratios[column] for ratios in results if column in ratios] for column in COLUMNS]
    row("Geometric mean", "", "", *(f"{statistics.geometric_mean(r):.2f} ({len(r)} models)" if r else "-" for r in ran))


if __name__ == "__main__":
    main()
