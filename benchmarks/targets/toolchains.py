"""Convert and run ONNX models with a real toolchain, under that toolchain's own Python (3.7 or later).

    python toolchains.py TOOLCHAIN

Each line of the standard input names a folder with model.onnx, in.npz (an array for each input, in the model's order)
and outputs.json (each output's name and number of elements). The folder gets out.npz and the toolchain's log.txt, and
the answer is a line with an exit status. Each model runs in a forked process, because a toolchain can crash.
"""

import ctypes
import importlib
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np

SECONDS = 600  # for one model


def npu(model, feed, outputs):
    """The HTP's simulator, with no fallback to the CPU."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort
    import onnxruntime_qnn as qnn

    if not any(device.ep_name == qnn.get_ep_name() for device in ort.get_ep_devices()):
        ort.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices(
        [device for device in ort.get_ep_devices() if device.ep_name == qnn.get_ep_name()],
        {
            "backend_path": qnn.get_qnn_htp_path(),
            "soc_model": "57",
            "htp_arch": "75",
            "offload_graph_io_quantization": "0",
        },
    )
    return ort.InferenceSession(str(model), options, enable_fallback=False).run(list(outputs), feed)


def rknn(model, feed, outputs):
    """An fp16 build for the RK3588, on the toolkit's simulator."""
    from rknn.api import RKNN

    toolkit = RKNN()
    toolkit.config(target_platform="rk3588")
    if toolkit.load_onnx(str(model)) or toolkit.build(do_quantization=False) or toolkit.init_runtime():
        raise SystemExit("rknn-toolkit2 refuses the model")
    return toolkit.inference(list(feed.values()), data_format=["nchw"] * len(feed))


def mslite(model, feed, outputs):
    import mindspore_lite as lite

    converter = lite.Converter()
    converter.save_type = lite.ModelType.MINDIR_LITE
    converter.input_format = lite.Format.NCHW
    converter.convert(lite.FmkType.ONNX, str(model), "converted")
    context, runner = lite.Context(), lite.Model()
    context.target = ["cpu"]
    context.cpu.thread_num = 1
    runner.build_from_file("converted.ms", lite.ModelType.MINDIR_LITE, context)
    tensors = runner.get_inputs()
    for tensor in tensors:
        array = feed[tensor.name]
        if array.ndim == 4 and list(array.shape) != tensor.shape:  # the converter makes an NHWC input NCHW
            array = array.transpose(0, 3, 1, 2)
        tensor.set_data_from_numpy(np.ascontiguousarray(array, {"int64": "int32"}.get(array.dtype.name)))
    results = {tensor.name: tensor.get_data_to_numpy().copy() for tensor in runner.predict(tensors)}
    return [results[name] for name in outputs] if set(outputs) <= set(results) else list(results.values())


def bolt(model, feed, outputs):
    """Needs X2bolt on the PATH, and BOLT_LIBRARY set to libbolt.so."""
    Path("copy.onnx").write_bytes(model.read_bytes())
    subprocess.run(["X2bolt", "-d", ".", "-m", "copy", "-i", "FP32"], check=True)
    api = ctypes.CDLL(os.environ["BOLT_LIBRARY"])
    api.CreateModel.restype = api.AllocAllResultHandle.restype = ctypes.c_void_p
    dtypes, cpu = ["float32", "float16", "int32", "uint32", "int8", "uint8"], 3

    def pointers(arrays):
        return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))

    def describe(query, handle, count):
        """Bolt's arguments for some tensors, and for each its name and its type."""
        texts, fields = np.zeros(count, "S1024"), np.zeros((6, count), np.int32)
        arguments = [pointers(texts[:, None]), *(ctypes.c_void_p(row.ctypes.data) for row in fields)]
        query(handle, count, *arguments)
        tensors = [(text.decode(), dtypes[fields[4, i]]) for i, text in enumerate(texts)]
        return arguments, tensors, (texts, fields)

    handle = ctypes.c_void_p(api.CreateModel(b"copy_f32.bolt", cpu, None))
    arguments, inputs, _alive = describe(api.GetInputDataInfoFromModel, handle, api.GetNumInputsFromModel(handle))
    api.PrepareModel(handle, len(inputs), *arguments)
    result = ctypes.c_void_p(api.AllocAllResultHandle(handle))
    given = [np.ascontiguousarray(feed[name], dtype) for name, dtype in inputs]
    api.RunModel(handle, result, len(inputs), arguments[0], pointers(given))
    _, found, _ = describe(api.GetOutputDataInfoFromResultHandle, result, api.GetNumOutputsFromResultHandle(result))
    arrays = {name: np.zeros(outputs[name], dtype) for name, dtype in found}
    lengths = (ctypes.c_uint * len(arrays))(*(array.size for array in arrays.values()))
    if api.GetOutputDataFromResultHandleWithTransformFormat(result, len(arrays), lengths, pointers(arrays.values())):
        raise SystemExit("Bolt's outputs have other sizes")
    return [arrays[name] for name in outputs]


def opencv(model, feed, outputs):
    import cv2

    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromONNX(str(model))
    for name, array in feed.items():
        net.setInput(cv2.Mat(array, wrap_channels=False), name)  # OpenCV 4 would take a third axis for channels
    return net.forward(list(outputs))


def mnn(model, feed, outputs):
    """The converter is called directly: its `mnnconvert` wrapper uploads a log."""
    import _tools
    import MNN

    _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", str(model), "--MNNModel", "model.mnn"])
    if not Path("model.mnn").exists():
        raise SystemExit("MNN's converter wrote no file")
    net = MNN.nn.load_module_from_file("model.mnn", list(feed), list(outputs), shape_mutable=True)
    tensors = []
    for array in feed.values():
        kinds = {"float32": MNN.expr.float, "uint8": MNN.expr.uint8}  # MNN holds int64 and bool as int32
        array = array if array.dtype.name in kinds else array.astype(np.int32)
        tensors.append(
            MNN.expr.const(array, list(array.shape), MNN.expr.NCHW, kinds.get(array.dtype.name, MNN.expr.int))
        )
    results = [MNN.expr.convert(result, MNN.expr.NCHW) for result in net.forward(tensors)]
    return [np.array(result.read()) if result.size else np.zeros(0) for result in results]


def ncnn(model, feed, outputs):
    """Converted by pnnx with float32 weights. It drops the batch axis, if an operator tells it which that is."""
    import ncnn

    pnnx = Path(importlib.util.find_spec("pnnx").origin).with_name("pnnx")
    shapes = ",".join(str(list(array.shape)).replace(" ", "") for array in feed.values())
    subprocess.run([str(pnnx), str(model), f"inputshape={shapes}", "fp16=0"], check=True)
    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute, net.opt.use_bf16_storage = 1, False, False
    if net.load_param("model.ncnn.param") or net.load_model("model.ncnn.bin"):
        raise SystemExit("ncnn cannot load what pnnx wrote")
    usage = Path("model_ncnn.py").read_text()
    with net.create_extractor() as extractor:
        for index, array in enumerate(feed.values()):
            batch_index = int(re.search(rf"in{index}.numpy\(\), batch_index=(\d+)", usage)[1])
            extractor.input(f"in{index}", ncnn.Mat(array, batch_index=batch_index).clone())
        return [np.array(extractor.extract(f"out{index}")[1]) for index in range(len(outputs))]


TOOLCHAINS = {run.__name__: run for run in (npu, rknn, bolt, mslite, opencv, mnn, ncnn)}
IMPORTED_ONCE = {"opencv": ["cv2"], "mnn": ["MNN", "_tools"], "ncnn": ["ncnn"]}


def run_in(folder, toolchain):
    feed, outputs = dict(np.load(folder / "in.npz")), json.loads((folder / "outputs.json").read_text())
    np.savez(folder / "out.npz", *toolchain(folder / "model.onnx", feed, outputs))


def forked(folder, toolchain):
    """The exit status of a child that runs the folder's model."""
    child = os.fork()
    if child:
        return os.waitpid(child, 0)[1]
    status = 1
    try:
        os.chdir(folder)
        log = os.open("log.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(log, 1), os.dup2(log, 2)
        signal.alarm(SECONDS)
        run_in(Path(), toolchain)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        ctypes.CDLL(None).fflush(None)
        os._exit(status)


def serve(name):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # toolchains print as they are imported
    for module in IMPORTED_ONCE.get(name, ()):
        importlib.import_module(module)
    for line in sys.stdin:
        print(forked(Path(line.rstrip("\n")), TOOLCHAINS[name]), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
