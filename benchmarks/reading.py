"""From a photo to its text: a bundle beside RapidOCR, which runs the same trained models in float.

    python benchmarks/reading.py BUNDLE DET CLS REC --photos FOLDER --labels LABELS.json --peer PYTHON

BUNDLE is what `package DET CLS REC --calib OTHER_PHOTOS` wrote. The labels give each file's boxes, with `points` and
`text`. The peer's interpreter has rapidocr 3, onnxruntime and openvino. Each side has its own process and its own
defaults, and they take turns photo by photo. Time runs from the decoded photo to its answer. Every fifth photo is
upside down.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from racing import header, row

from p2o_opt.tasks.ocr import Ocr

SERVE = """
import json, pathlib, sys, time, cv2
settings, answers, sys.stdout = json.loads(sys.argv[1]), sys.stdout, sys.stderr
threads = settings["threads"]
cv2.setNumThreads(threads)
clock = time.process_time if threads == 1 else time.perf_counter  # the first stops while another process has the core
{setup}
for path in sys.stdin:
    photo = cv2.imread(path.rstrip("\\n"))
    start = clock()
    boxes = [dict(points=points, text=text) for points, text in read(photo)]
    seconds = clock() - start
    peak = pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(json.dumps([seconds, int(peak) * 1024, boxes]), file=answers, flush=True)
"""
BUNDLE = """
sys.path.insert(0, settings["bundle"])
from inference.bundle import Bundle
reader = Bundle(settings["bundle"], threads=threads).reader()
read = lambda photo: [(box["points"], box["text"]) for box in reader(photo)["boxes"]]
"""
RAPIDOCR = """
from rapidocr import EngineType, RapidOCR
params = {"Global.log_level": "error", "Rec.rec_keys_path": settings["dictionary"]}
params["EngineConfig.onnxruntime.intra_op_num_threads"] = threads
params["EngineConfig.openvino.inference_num_threads"] = threads
for stage, model in zip(("Det", "Cls", "Rec"), settings["models"]):
    params.update({stage + ".model_path": model, stage + ".engine_type": EngineType(settings["engine"])})
ocr = RapidOCR(params=params)
def read(photo):
    result = ocr(photo)
    return zip(result.boxes.tolist(), result.txts) if getattr(result, "txts", None) else []
"""


class Side:
    def __init__(self, python, setup, settings):
        command = [python, "-B", "-c", SERVE.format(setup=setup), json.dumps(settings, default=str)]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.seconds, self.peak, self.tallies = [], 0, []

    def read(self, path):
        print(path, file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline() or sys.exit(f"{self.process.args[0]} failed"))

    def take(self, path, labels):
        seconds, self.peak, boxes = self.read(path)
        self.seconds.append(seconds)
        self.tallies.append(Ocr().tally({"boxes": boxes}, {"boxes": labels}))


def photos(arguments, folder):
    """Each one's path and labels."""
    labelled = list(json.loads(arguments.labels.read_bytes()).items())[: arguments.count]
    for index, (name, labels) in enumerate(labelled):
        path = arguments.photos / name
        if index % 5 == 4:
            photo, path = cv2.imread(str(path)), folder / "turned.png"
            cv2.imwrite(str(path), cv2.rotate(photo, cv2.ROTATE_180))
            labels = [{**each, "points": np.subtract(photo.shape[1::-1], each["points"])} for each in labels]
        yield path, labels


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bundle")
    parser.add_argument("models", nargs=3, metavar="MODEL", help="the float detector, classifier and recognizer")
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--labels", type=Path, required=True)
    parser.add_argument("--peer", required=True)
    parser.add_argument("--dictionary", help="if the recognizer does not hold its own")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--count", type=int, default=40, help="of photos, at most")
    arguments = parser.parse_args()
    sides = {
        "RapidOCR, onnxruntime": Side(arguments.peer, RAPIDOCR, vars(arguments) | {"engine": "onnxruntime"}),
        "RapidOCR, OpenVINO": Side(arguments.peer, RAPIDOCR, vars(arguments) | {"engine": "openvino"}),
        "The bundle": Side(sys.executable, BUNDLE, vars(arguments)),
    }
    with tempfile.TemporaryDirectory() as folder:
        for index, (path, labels) in enumerate(photos(arguments, Path(folder))):
            for side in sides.values():
                if not index:
                    side.read(path)
                side.take(path, labels)
    header("", "ms a photo", "Speed", "Peak MB", "Words read")
    first = np.mean(next(iter(sides.values())).seconds)
    for name, side in sides.items():
        side.process.communicate()
        seconds, words = np.mean(side.seconds), Ocr().scores(side.tallies)["words read"]
        row(name, f"{1000 * seconds:.0f}", f"{first / seconds:.2f}x", f"{side.peak / 1e6:.0f}", f"{words:.1f}")


if __name__ == "__main__":
    main()
