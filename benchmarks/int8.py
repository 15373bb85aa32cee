"""Race p2o-opt against OpenVINO with NNCF and onnxruntime's quantizer, on speed and on each model's own task.

    python benchmarks/int8.py FOLDER [--work DIR] [--exported DIR] [--only NAME]...

FOLDER holds the Paddle models at the paths in suite.toml, and JPEG files under photos/KIND/calib and photos/KIND/test,
for the kinds `words`, `scenes` and `people`. photos/words/SPLIT.tsv gives each crop's file name and text. The other
models come from PyPI and huggingface.co. Every quantizer sees the same calibration samples, without labels.

Needs `pip install openvino nncf huggingface_hub`; then uninstall openvino-telemetry, or it reports your use.
"""

import argparse
import contextlib
import logging
import os
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

os.environ["NNCF_CI"] = "1"  # no telemetry

import numpy as np
import onnx
import suite
from racing import header, in_onnxruntime, in_openvino, race, row

import p2o_opt

FLOAT, OURS, OURS_IN_OPENVINO = "float", "p2o-opt", "p2o-opt, in OpenVINO"


def by_p2o_opt(entry, calib, path, **options):
    with tempfile.TemporaryDirectory() as folder:
        for index, feed in enumerate(calib):
            np.savez(f"{folder}/{index:03}.npz", **feed)
        if entry.dictionary:
            options["dictionary"] = entry.folder / entry.dictionary
        p2o_opt.export(entry.locate(), path, calib=folder, **options)


def by_onnxruntime(baseline, calib, path, tuned):
    """Tuned is what its manual advises for x86: unsigned activations, and 7-bit weights scaled for each channel."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = iter(calib)

        def get_next(self):
            return next(self.feeds, None)

    options = {"per_channel": True, "reduce_range": True, "activation_type": quantization.QuantType.QUInt8}
    with tempfile.TemporaryDirectory() as folder:
        model = onnx.load(baseline)
        if all(each.version < 13 for each in model.opset_import if not each.domain):  # no scales for each channel
            model = onnx.version_converter.convert_version(model, 13)
        onnx.save(model, f"{folder}/plain.onnx")
        quantization.quant_pre_process(f"{folder}/plain.onnx", f"{folder}/prepared.onnx", skip_symbolic_shape=True)
        quantization.quantize_static(f"{folder}/prepared.onnx", path, Reader(), **(options if tuned else {}))


def by_nncf(entry, baseline, calib, path):
    """It gets the baseline as it is, since onnxruntime's preparation halves the speed of its result."""
    import nncf
    import openvino

    def quantize(**options):
        kind = nncf.ModelType.TRANSFORMER if entry.task == "sentences" else None
        model, samples = openvino.Core().read_model(baseline), nncf.Dataset(calib)
        return nncf.quantize(model, samples, preset=nncf.QuantizationPreset.MIXED, model_type=kind, **options)

    try:
        model = quantize()
    except ValueError:  # its bias correction fails on some of Paddle's graphs
        model = quantize(advanced_parameters=nncf.AdvancedQuantizationParameters(disable_bias_correction=True))
    openvino.save_model(model, path, compress_to_fp16=False)


def contenders(entry, baseline, calib, args):
    """Each one's file, how to make that file, and how to run it."""
    ours = (args.exported or args.work) / f"{entry.name}.onnx"

    def file(kind):
        return args.work / f"{entry.name}.{kind}"

    def in_openvino_itself(path):
        return in_openvino(path, calib[0])

    table = {
        OURS: (ours, lambda path: by_p2o_opt(entry, calib, path, precision=args.precision), in_onnxruntime),
        OURS_IN_OPENVINO: (
            file("ours.xml"),
            lambda path: by_p2o_opt(entry, calib, path, profile="openvino"),
            in_openvino_itself,
        ),
        "onnxruntime, defaults": (
            file("ort.onnx"),
            lambda path: by_onnxruntime(baseline, calib, path, False),
            in_onnxruntime,
        ),
        "onnxruntime, tuned": (
            file("ort-tuned.onnx"),
            lambda path: by_onnxruntime(baseline, calib, path, True),
            in_onnxruntime,
        ),
        "OpenVINO, float": (baseline, entry.write_baseline, in_openvino_itself),
        "OpenVINO with NNCF": (
            file("nncf.xml"),
            lambda path: by_nncf(entry, baseline, calib, path),
            in_openvino_itself,
        ),
    }
    if args.no_openvino:
        del table[OURS_IN_OPENVINO]
    if args.prepare:
        return {name: each for name, each in table.items() if name not in (OURS, OURS_IN_OPENVINO)}
    return table


def measure(entry, args):
    """Prints the model's rows, and returns each contender's speed-up and whether it kept the task."""
    baseline = (args.exported or args.work) / f"{entry.name}.baseline.onnx"
    if not baseline.exists():
        entry.write_baseline(baseline)
    model = onnx.load(baseline)
    weights = {tensor.name for tensor in model.graph.initializer}
    input_names = [value.name for value in model.graph.input if value.name not in weights]
    calib, _ = entry.samples("calib", input_names)
    runners = {FLOAT: in_onnxruntime(baseline)}
    for name, (path, make, load) in contenders(entry, baseline, calib, args).items():
        try:
            if not path.exists():
                with contextlib.redirect_stdout(sys.stderr):
                    make(path)
            runner = load(path)
            runner(calib[0])
            runners[name] = runner
        except Exception as error:  # a result like any other
            row(entry.name, name, "", "", f"fails: {' '.join(str(error).split())[-120:]}")
    if args.prepare:
        return {}

    tests, labels = entry.samples("test", input_names)
    float_ms, speedups = race(runners, tests[0], args.seconds)
    answers = {name: [entry.answer(runner(feed), feed) for feed in tests] for name, runner in runners.items()}
    metadata = {each.key: each.value for each in model.metadata_props}
    scores = {name: entry.score(answers[name], answers[FLOAT], labels, metadata) for name in runners}
    results = {name: (speedups[name], scores[FLOAT] - scores[name] <= entry.may_lose) for name in runners}
    del results[FLOAT]
    row(entry.name, FLOAT, f"{float_ms:.3g} ms", f"{scores[FLOAT]:.1f}", f"may lose {entry.may_lose}")
    for name, (speedup, kept) in results.items():
        row(entry.name, name, f"{speedup:.2f}", f"{scores[name]:.1f}", verdict(name, speedup, kept, results))
    return results


def verdict(name, speedup, kept, results):
    if not kept:
        return "loses too much"
    if name in (OURS, OURS_IN_OPENVINO):
        return ""
    ahead = [
        ours for ours in (OURS, OURS_IN_OPENVINO) if ours in results and results[ours][1] and results[ours][0] > speedup
    ]
    return f"slower than {ahead[0]}" if ahead else "**faster than ours**"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--work", type=Path, help="keep every model here, and reuse those that are here already")
    parser.add_argument("--exported", type=Path, help="a folder with our NAME.onnx and NAME.baseline.onnx")
    parser.add_argument("--only", action="append", metavar="NAME")
    parser.add_argument("--precision", default="auto", help="of our export")
    parser.add_argument("--seconds", type=float, default=10, help="to time each model's contenders")
    parser.add_argument("--no-openvino", action="store_true", help="leave out our `openvino` profile")
    parser.add_argument("--prepare", action="store_true", help="only make the peers' models, in --work")
    args = parser.parse_args()
    logging.disable()
    by_contender = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        args.work = args.work or Path(scratch)
        args.work.mkdir(parents=True, exist_ok=True)
        entries = suite.entries(args.folder, args.work / "downloads")
        if unknown := set(args.only or ()) - entries.keys():
            parser.error(f"there is no model {min(unknown)}; choose from {', '.join(entries)}")
        header("Model", "Contender", "Speed-up", "Score", "")
        for name in args.only or entries:
            for contender, result in measure(entries[name], args).items():
                by_contender[contender].append(result)
    print()
    header("Contender", "Models run", "Geometric mean of the speed-ups", "Models within their allowed loss")
    for contender, results in by_contender.items():
        speedups, kept = zip(*results, strict=True)
        row(contender, len(results), f"{statistics.geometric_mean(speedups):.2f}", sum(kept))


if __name__ == "__main__":
    main()
