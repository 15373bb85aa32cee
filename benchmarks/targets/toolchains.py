"""Convert and run one ONNX model with a vendor's toolchain, under that toolchain's own Python (3.7 or later).

    python toolchains.py {npu,rknn,bolt,mslite} MODEL.onnx INPUTS.npz OUTPUTS.npz

INPUTS holds one array for each input, in the model's order. OUTPUTS gets one for each --output NAME SIZE.
It runs as a process of its own because a toolchain can crash, and writes its files into the current folder.
"""

import argparse
import ctypes
import os
import subprocess
from pathlib import Path

import numpy as np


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


TOOLCHAINS = {run.__name__: run for run in (npu, rknn, bolt, mslite)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("toolchain", choices=TOOLCHAINS)
    for argument in ("model", "inputs", "outputs"):
        parser.add_argument(argument, type=Path)
    parser.add_argument("--output", action="append", nargs=2, required=True, metavar=("NAME", "SIZE"))
    args = parser.parse_args()
    sizes = {name: int(size) for name, size in args.output}
    np.savez(args.outputs, *TOOLCHAINS[args.toolchain](args.model, dict(np.load(args.inputs)), sizes))
