"""Race int8 exports against onnxruntime's quantizer and OpenVINO with NNCF, all calibrated on the same samples.

    python benchmarks/int8.py --ocr DIR --classifier MODEL

DIR holds the models `det` and `rec`, and images under `pages` and `lines`, each split into `calib` and `test`. MODEL
tells upright lines from turned ones. The text model comes from huggingface.co.
Needs `pip install openvino nncf huggingface_hub "tokenizers<1"`.
"""

import argparse
import contextlib
import functools
import io
import itertools
import logging
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import nncf
import numpy as np
import openvino
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from racing import header, in_onnxruntime, in_openvino, race, row
from tokenizers import Tokenizer

import p2o_opt
from p2o_opt.data.config import Preprocessing, read_config
from p2o_opt.data.images import image_feed
from p2o_opt.graph.signature import Port

TEXT_MODEL = "Xenova/all-MiniLM-L6-v2"
PAGE = Preprocessing("BGR", mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
LINE = Preprocessing("BGR", mean=(0.5,), std=(0.5,), resize="line", size=(48, 320), pad=True)


def pictures(folder, steps, size, turn=False):
    ports = [Port("x", "float32", [1, 3, *size])]
    splits = [
        [image_feed(p, ports, steps) for p in sorted((folder / s).glob("*.jpg"))[:200]] for s in ("calib", "test")
    ]
    for feed in itertools.chain(*(split[::3] for split in splits)) if turn else ():
        feed["x"] = feed["x"][..., ::-1, ::-1].copy()
    return splits


def passages():
    """128 tokens each, from Python's own manual."""
    tokenizer = Tokenizer.from_file(hf_hub_download(TEXT_MODEL, "tokenizer.json"))
    texts = [" ".join(text.split()) for _, text in sorted(topics.items()) if len(text) > 1500]
    ids = [np.array([tokenizer.encode(text).ids[:128]]) for text in texts]
    feeds = [{"input_ids": i, "attention_mask": np.ones_like(i), "token_type_ids": np.zeros_like(i)} for i in ids]
    return feeds[::2], feeds[1::2]


def mask_iou(got, want):
    return f"mask IoU {np.sum((got > 0.3) & (want > 0.3)) / np.sum((got > 0.3) | (want > 0.3)):.3f}"


def same_text(got, want):
    a, b = (
        [[k for k, _ in itertools.groupby(line) if 0 < k < want.shape[-1] - 1] for line in x.argmax(-1)]
        for x in (got, want)
    )
    return f"{np.mean([p == q for p, q in zip(a, b, strict=True)]):.1%} of lines"


def same_class(got, want):
    return f"{np.mean(got.argmax(-1) == want.argmax(-1)):.1%} of classes"


def same_embedding(got, want):
    a, b = (x.mean(1) / np.linalg.norm(x.mean(1), axis=1, keepdims=True) for x in (got, want))
    return f"cosine {np.mean((a * b).sum(1)):.3f}"


class Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.feeds = iter(feeds)

    def get_next(self):
        return next(self.feeds, None)


def contenders(model, calib, folder):
    """Each one's runner and file."""
    baseline, files = folder / "baseline.onnx", {}
    p2o_opt.export(model, baseline, profile="none", opset=17)
    (folder / "calib").mkdir()
    for index, feed in enumerate(calib):
        np.savez(folder / f"calib/{index:04}.npz", **feed)
    p2o_opt.export(model, files.setdefault("p2o-opt", folder / "ours.onnx"), calib=folder / "calib")
    quantization.quant_pre_process(baseline, folder / "prepared.onnx", skip_symbolic_shape=True)
    tuned = {"per_channel": True, "reduce_range": True, "activation_type": quantization.QuantType.QUInt8}
    for name, options in (("onnxruntime, defaults", {}), ("onnxruntime, tuned", tuned)):
        files[name] = folder / f"{len(files)}.onnx"
        quantization.quantize_static(folder / "prepared.onnx", files[name], Reader(calib), **options)
    found = {name: (in_onnxruntime(path), path) for name, path in ({"float": baseline} | files).items()}
    kind = nncf.ModelType.TRANSFORMER if "input_ids" in calib[0] else None
    unprepared = openvino.Core().read_model(baseline)  # onnxruntime's preparation halves NNCF's speed
    quantize = functools.partial(nncf.quantize, unprepared, nncf.Dataset(calib), model_type=kind)
    try:
        theirs = quantize()
    except ValueError:  # its bias correction fails on some of Paddle's graphs
        theirs = quantize(advanced_parameters=nncf.AdvancedQuantizationParameters(disable_bias_correction=True))
    openvino.save_model(theirs, folder / "nncf.xml")
    return found | {"OpenVINO with NNCF": (in_openvino(theirs, calib[0]), folder / "nncf.bin")}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ocr", type=Path, required=True)
    parser.add_argument("--classifier", type=Path, required=True)
    args = parser.parse_args()
    logging.disable()
    orientation = read_config(args.classifier).preprocessing
    tasks = {
        "detector": (args.ocr / "det", pictures(args.ocr / "pages", PAGE, (640, 640)), mask_iou),
        "recognizer": (args.ocr / "rec", pictures(args.ocr / "lines", LINE, (48, 320)), same_text),
        "classifier": (args.classifier, pictures(args.ocr / "lines", orientation, orientation.size, True), same_class),
        "text encoder": (Path(hf_hub_download(TEXT_MODEL, "onnx/model.onnx")), passages(), same_embedding),
    }
    header("Model", "Quantizer", "Speed-up", "Size", "Agreement with float")
    for task, (model, (calib, test), agreement) in tasks.items():
        with tempfile.TemporaryDirectory() as folder:
            with contextlib.redirect_stdout(io.StringIO()):
                found = contenders(model, calib, Path(folder))
            _, ratios = race({name: runner for name, (runner, _) in found.items()}, test[0], seconds=10)
            reference, float_file = found.pop("float")
            want = np.concatenate([reference(feed)[0] for feed in test])
            for name, (runner, path) in found.items():
                got = np.concatenate([runner(feed)[0].copy() for feed in test])
                size = path.stat().st_size / float_file.stat().st_size
                row(task, name, f"{ratios[name]:.2f}", f"{size:.2f}", agreement(got, want))


if __name__ == "__main__":
    main()
