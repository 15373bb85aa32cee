"""What a bundle's C++ program needs to answer as run.py does: readers.json, and two small graphs for each model.

The graphs prepare a photo and decode the outputs, as in an end-to-end file. They lie apart from the model, so that
the bundle holds its weights once and any provider can run it.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import onnx_ir as ir

from p2o_opt.data.preprocessing import Preprocessing
from p2o_opt.deploy.cpp_example import FOLDER
from p2o_opt.deploy.manifest import Model, Pipeline
from p2o_opt.end_to_end.decoding import Reading, is_rescaled
from p2o_opt.end_to_end.models import decoding, preparation
from p2o_opt.errors import Unsupported
from p2o_opt.graph.model import save
from p2o_opt.graph.signature import Port
from p2o_opt.inference.bundle import chosen_models, variant_of, variants_of
from p2o_opt.inference.decoders import text_detection
from p2o_opt.inference.decoders.text_recognition import CTC, alphabet_of
from p2o_opt.inference.ocr import crops, lines, pipeline, search
from p2o_opt.inference.preprocess import channels_last, fixed_size, image_port, steps_at_size
from p2o_opt.inference.steps import LimitSide, Pad, ScaleLine, to_json

# The constants of inference/ocr/, which the C++ code reads from here and so cannot fall behind.
_SEARCH = (
    *("on_paper", "paper_share", "paper_tones", "least_pixels", "most_pixels", "tile_pixels"),
    *("tile_width", "overlap", "stride", "faint", "sure", "thick", "solid", "stroke", "rule", "slant", "cell"),
    "context",
)
_PIECES = ("frame", "least_width", "unsqueezed", "context", "tolerated")


def add_readers(folder: Path, models: Sequence[Model], chain: Pipeline | None) -> None:
    """One for each profile, and for each of its models by name. Where C++ cannot answer, the reader says why."""
    manifest, readers = msgspec.to_builtins({"models": models, "chain": chain}), []
    by_file = {model.file: model for model in models}
    for variant in variants_of(manifest):
        for name in [None, *(model.name for model in models if variant_of(model.file) == variant)]:
            try:
                chosen = {role: by_file[each["file"]] for role, each in chosen_models(manifest, variant, name).items()}
                reader = _reader(folder, chosen, manifest["chain"])
            except ValueError as error:
                reader = {"refusal": str(error)}
            except Unsupported as error:
                reader = {"refusal": f"C++ cannot answer with this model: {error}. Use run.py"}
            readers.append({"profile": variant, "model": name or "", **reader})
    (folder / FOLDER / "readers.json").write_bytes(msgspec.json.encode(readers) + b"\n")


def _reader(folder: Path, chosen: Mapping[str, Model], chain: dict[str, Any] | None) -> dict[str, Any]:
    if "keypoints" in chosen:
        raise Unsupported("it finds poses")
    stages = {role: _stage(folder, model, is_in_chain=role == "recognizer") for role, model in chosen.items()}
    if "model" in chosen:
        return {"task": chosen["model"].task, "stages": stages, "chain": None}
    constants = _constants(pipeline, ("voters", "majority", "sure")) | _constants(crops, ("tall",))
    return {"task": "ocr", "stages": stages, "chain": (chain or {}) | constants}


def _stage(folder: Path, model: Model, is_in_chain: bool) -> dict[str, Any]:
    """OpenCV resizes for a model of text, so that step is described here and left out of its graph."""
    image = image_port(model.inputs)
    if not model.file.endswith(".onnx"):
        raise Unsupported("it is not for onnxruntime")
    if image is None or model.preprocessing is None:
        raise Unsupported("it takes no photo, or nothing says how to prepare one")
    stage: dict[str, Any] = {"model": model.file, "labels": model.labels}
    own, fixed = model.preprocessing.parsed(), fixed_size(image)
    limit = next((step for step in own if isinstance(step, LimitSide)), None)
    steps = [step for step in own if step is not limit] if limit else steps_at_size(own, fixed)
    if line := next((step for step in steps if isinstance(step, ScaleLine)), None):
        steps.remove(line)
        stage["line"] = {"height": line.size[0], "usual": line.size[1], "most": line.max_width}
    if line and model.task == "text_recognition" and alphabet_of(model.task_parameters) == CTC:
        stage["pieces"] = _constants(lines, _PIECES)
        if is_in_chain and line.max_width > line.size[1]:
            least = Pad((line.size[0], stage["pieces"]["least_width"] * line.size[0]), (1, stage["pieces"]["frame"]))
            steps = [least if step == Pad(line.size) else step for step in steps]
    if model.task == "text_detection":
        settings = {**text_detection.DEFAULTS, **model.task_parameters}
        if settings["box_type"] != "quad" or model.outputs[0].dtype != "float32" or any(fixed) != all(fixed):
            raise Unsupported("it finds curved text, gives no float32, or has only one fixed side")
        stage |= {"settings": settings, "fixed": fixed, "limit": limit and to_json(limit)}
        stage["search"] = _constants(search, _SEARCH) | {"in_a_scene": search.in_a_scene(settings)}
    elif limit:
        raise Unsupported("it is sized as a text detector, and is none")
    else:
        stage["decode"] = _written(folder, model, "decode", decoding(model.outputs, _reading(folder, model)))
    inputs = [_of_any_size(each) if each is image else each for each in model.inputs]
    graph = preparation(inputs, Preprocessing.of(steps, model.preprocessing.unknown_steps))
    return stage | {"prepare": _written(folder, model, "prepare-line" if is_in_chain else "prepare", graph)}


def _reading(folder: Path, model: Model) -> Reading:
    labels: Sequence[str] = model.labels
    if model.task == "text_recognition" and model.dictionary:
        labels = (folder / model.dictionary).read_bytes().decode().split("\n")[:-1]
    return Reading(model.task, model.task_parameters, labels, is_rescaled(model.inputs), by_character=True)


def _of_any_size(image: Port) -> Port:
    sides = (1, 2) if channels_last(image) else (2, 3)
    return Port(image.name, image.dtype, [None if axis in sides else size for axis, size in enumerate(image.shape)])


def _written(folder: Path, model: Model, kind: str, graph: ir.Model) -> str:
    """The file is ONNX, under a suffix that keeps it from being taken for one of the bundle's models."""
    name = f"{FOLDER}/graphs/{model.file.rpartition('/')[0]}/{kind}.graph"
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    save(graph, folder / name)
    return name


def _constants(module: object, names: Sequence[str]) -> dict[str, Any]:
    """A kernel of ones is given by its shape."""
    values = {name: getattr(module, f"_{name.upper()}") for name in names}
    return {name: getattr(value, "shape", value) for name, value in values.items()}
