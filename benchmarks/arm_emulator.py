"""Runs models and counts their aarch64 instructions, in the emulated Python that arm_env.sh builds."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

GUEST = """
import gc, json, os, sys
import numpy as np
gc.disable()

def in_onnxruntime(path, feed, half):
    import onnxruntime as ort
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)[0]

def in_mnn(path, feed, half):
    import MNN
    interpreter = MNN.Interpreter(path)
    session = interpreter.createSession({"backend": "CPU", "numThread": 1, "precision": "low" if half else "high"})
    (x,) = feed.values()
    port = interpreter.getSessionInput(session)
    interpreter.resizeTensor(port, x.shape)
    interpreter.resizeSession(session)
    given = MNN.Tensor(x.shape, MNN.Halide_Type_Float, x, MNN.Tensor_DimensionType_Caffe)
    result = interpreter.getSessionOutput(session)
    y = np.zeros(result.getShape(), "float32")
    taken = MNN.Tensor(y.shape, MNN.Halide_Type_Float, y, MNN.Tensor_DimensionType_Caffe)
    def run():
        port.copyFrom(given)
        interpreter.runSession(session)
        result.copyToHostTensor(taken)
        return taken.getNumpyData()
    return run

def in_ncnn(path, feed, half):
    import ncnn
    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute, net.opt.use_bf16_storage = 1, False, False
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = half
    net.load_param(path)
    net.load_model(path.removesuffix(".param") + ".bin")
    (x,) = feed.values()
    def run():
        extractor = net.create_extractor()
        extractor.input(net.input_names()[0], ncnn.Mat(x[0]))
        return np.array(extractor.extract(net.output_names()[0])[1])
    return run

def print_count():
    if os.fork() == 0:  # the child inherits the count so far, and prints it as it exits
        os._exit(0)
    os.wait()

for index, (path, half) in enumerate(json.load(sys.stdin)):
    stem = os.path.join(sys.argv[1], str(index))
    load = {".onnx": in_onnxruntime, ".mnn": in_mnn, ".param": in_ncnn}[os.path.splitext(path)[1]]
    run = load(path, dict(np.load(stem + ".npz")), half)
    run()  # plans and allocates memory
    print_count()
    result = run()
    print_count()
    np.save(stem + ".npy", result)
    del run
    gc.collect()
os._exit(0)
"""
ANSWERING = """
import sys, numpy as np, onnxruntime as ort
session = ort.InferenceSession(sys.argv[1])
for index, sample in enumerate(sys.argv[3:]):
    np.save(f"{sys.argv[2]}/{index}.npy", session.run(None, dict(np.load(sample)))[0])
"""


def answers(env, model, samples):
    """The model's first output for each .npz file."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([Path(env) / "bin/arm-python", "-c", ANSWERING, model, folder, *samples], check=True)
        return [np.load(Path(folder) / f"{index}.npy") for index in range(len(samples))]


def counted(env, jobs, cpu="cortex-a76"):
    """The instructions and the first output of each job: a file, its feed, and whether MNN or ncnn may use fp16."""
    with tempfile.TemporaryDirectory() as folder:
        for index, (_, feed, _) in enumerate(jobs):
            np.savez(Path(folder) / f"{index}.npz", **feed)
        done = subprocess.run(
            [Path(env) / "bin/arm-python", "-c", GUEST, folder],
            input=json.dumps([(str(path), half) for path, _, half in jobs]),
            env=os.environ | {"ARM_ICOUNT": "1", "ARM_CPU": cpu, "PYTHONHASHSEED": "0"},
            capture_output=True,
            text=True,
        )
        counts = [int(count) for count in re.findall(r"(?m)^icount (\d+)$", done.stderr)]
        if done.returncode:
            sys.exit(
                f"{jobs[min(len(counts) // 2, len(jobs) - 1)][0]}: {re.sub(r'icount .*.', '', done.stderr).strip()}"
            )
        return [(counts[2 * n + 1] - counts[2 * n], np.load(Path(folder) / f"{n}.npy")) for n in range(len(jobs))]
