"""The inputs that each model of a benchmark is timed on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir
import onnxruntime as ort

from p2o_opt.data.metadata import stored_config
from p2o_opt.data.preprocessing import Preprocessing
from p2o_opt.data.samples import Feed, find_samples, subsample
from p2o_opt.data.synthetic import runnable, synthetic_feed
from p2o_opt.errors import InputError, VerificationError, nearest
from p2o_opt.files import unreadable
from p2o_opt.graph.fp16_kernels import needs_fp16_cores, simulated
from p2o_opt.graph.load import LOCATION, load_onnx
from p2o_opt.graph.model import all_nodes
from p2o_opt.graph.signature import Port, Shapes, port, set_input_shapes
from p2o_opt.inference.engines.native import companions, format_of
from p2o_opt.inference.providers import BytesPath
from p2o_opt.runtime.jobs import Workload
from p2o_opt.runtime.native import NativeSession, describe, outline
from p2o_opt.runtime.session import Session, reason

_SAMPLES = 8  # of the given data, used in turn


@dataclass
class _Model:
    path: Path
    inputs: list[ir.Value]
    preprocessing: Preprocessing | None
    weights: list[str]
    needs_fp16_cores: bool = False


def workloads(paths: Sequence[Path], shapes: Shapes, data: Path | None) -> list[Workload]:
    """A shape applies to every model that has an input of its name."""
    models = [_read(path) for path in paths]
    known = {value.name or "": None for model in models for value in model.inputs}
    for name in shapes.keys() - known.keys():
        raise InputError(f"No model has an input {name!r}. {nearest(name, known)}")
    for model in models:
        set_input_shapes(model.inputs, {v.name: shapes[v.name] for v in model.inputs if v.name and v.name in shapes})
    ports = [[port(value) for value in model.inputs] for model in models]
    fixed = [each for group in ports for each in group if None not in each.shape]
    loads = []
    for model, own in zip(models, ports, strict=True):
        own, notes = [next((other for other in fixed if _fits(other, each)), each) for each in own], []
        if data:
            feeds = [sample() for sample in subsample(find_samples(data, own, model.preprocessing), _SAMPLES)]
        else:
            feeds = [_synthetic(model, own)]
            fixed += [Port(each.name, each.dtype, list(feeds[0][each.name].shape)) for each in own]
            if any(None in each.shape[1:] for each in own):
                guess = " ".join(f"{name}={','.join(map(str, x.shape))}" for name, x in feeds[0].items())
                notes.append(f"Dynamic sizes were guessed ({guess}). Give --input-shape or --data to time your own.")
        loads.append(Workload(model.path, feeds, model.weights, notes, model.needs_fp16_cores))
    return loads


def _fits(fixed: Port, free: Port) -> bool:
    """Whether one model's input can take the shape that another's has, so that both do the same work."""
    alike = fixed.name == free.name and len(fixed.shape) == len(free.shape)
    return alike and all(size in (None, other) for size, other in zip(free.shape, fixed.shape, strict=True))


def _synthetic(model: _Model, ports: Sequence[Port]) -> Feed:
    size = model.preprocessing.size if model.preprocessing else None
    try:
        if size or not any(None in each.shape[1:] for each in ports):
            return synthetic_feed(ports, sizes=size or (1, 1))
        if format_of(model.path):
            return runnable(ports, NativeSession(model.path).run, count=1)[0]
        session = Session(simulated(load_onnx(model.path)) if model.needs_fp16_cores else model.path)
        return runnable(ports, lambda feed: session.run(feed, timeout=10), count=1)[0]
    except VerificationError as error:
        raise InputError(f"{model.path} takes no synthetic input: {error}. Give --input-shape or --data.") from error


def _read(path: Path) -> _Model:
    if format_of(path):
        model = outline(describe(path))
        config = stored_config(model)
        return _Model(path, list(model.graph.inputs), config.preprocessing if config else None, weight_files(path))
    if not path.is_file() or path.suffix in (".pdmodel", ".json", ".tar"):
        raise InputError(f"{path} is not an exported model. Check the path, or make one with `p2o-opt export`.")
    if path.suffix == ".ort":
        return _read_ort(path)
    model = load_onnx(path)
    config = stored_config(model)
    preprocessing = config.preprocessing if config else None
    return _Model(path, list(model.graph.inputs), preprocessing, _weight_files(model, path), needs_fp16_cores(model))


def weight_files(path: Path) -> list[str]:
    """The other files that a model needs, relative to its folder."""
    if format_of(path):
        return [file.name for file in companions(path)]
    return _weight_files(load_onnx(path), path)


def _weight_files(model: ir.Model, path: Path) -> list[str]:
    tensors = [value.const_value for value in model.graph.initializers.values()]
    tensors += [a.value for node in all_nodes(model) for a in node.attributes.values() if a.type == a.type.TENSOR]
    weights = {tensor.meta[LOCATION] for tensor in tensors if tensor is not None and LOCATION in tensor.meta}
    if any(".." in Path(name).parts or Path(name).is_absolute() for name in weights):
        raise InputError(f"{path} names its weights by a path that leaves its folder. Save it again.")
    return sorted(weights)


def _read_ort(path: Path) -> _Model:
    options = ort.SessionOptions()
    options.log_severity_level = 4
    try:
        session = ort.InferenceSession(BytesPath(path), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no base class
        raise unreadable(path, ".ort model", reason(error)) from error
    for each in session.get_inputs():
        if not each.type.startswith("tensor("):
            raise InputError(f"{path} takes a {each.type} as {each.name!r}. Only tensors can be generated or read.")
    inputs = [
        ir.val(each.name, ir.DataType[each.type.removeprefix("tensor(").removesuffix(")").upper()], each.shape)
        for each in session.get_inputs()
    ]
    shell = ir.Model(
        ir.Graph([], [], nodes=[]), ir_version=4, metadata_props=session.get_modelmeta().custom_metadata_map
    )
    config = stored_config(shell)
    return _Model(path, inputs, config.preprocessing if config else None, [])
