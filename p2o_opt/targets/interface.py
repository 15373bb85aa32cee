"""Changes to what a model takes and returns."""

import math
from collections.abc import Collection, Mapping

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike

from p2o_opt.data.preprocessing import Preprocessing
from p2o_opt.errors import InputError, nearest
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.load import infer_graph
from p2o_opt.graph.model import opset_of, tidy
from p2o_opt.graph.signature import Port, port
from p2o_opt.inference.preprocess import channels_last, fixed_size, image_port, steps_at_size, without_normalization


def edit_interface(
    model: ir.Model,
    preprocessing: Preprocessing | None,
    *,
    freeze: Mapping[str, ArrayLike] | None = None,
    rename: Mapping[str, str] | None = None,
    image_input: bool = False,
) -> Preprocessing | None:
    """Edit the baseline in place. Returns the preprocessing that is left for the caller of the model to do."""
    if freeze:
        _freeze(model, freeze)
    if image_input:
        preprocessing = _take_images(model, preprocessing)
    if rename:
        _rename(model, rename)
    if freeze or image_input or rename:
        tidy(model)
    return preprocessing


def _freeze(model: ir.Model, given: Mapping[str, ArrayLike]) -> None:
    inputs = {value.name or "": value for value in model.graph.inputs}
    _require_names(given, inputs, "input")
    left = [value for name, value in inputs.items() if name not in given]
    batched = next((value for value in left if len(port(value).shape) > 1), None)
    for name, numbers in given.items():
        g, old = Builder(opset_of(model)), port(inputs[name])
        array = _array(numbers, old)
        frozen = g.const(array)
        if batched is not None and old.shape[:1] == [None] and array.ndim > 1 and len(array) == 1:
            frozen = g.Expand(frozen, g.vector(g.shape(batched, 0), list(array.shape[1:])))  # one row for each image
        model.graph.inputs.remove(inputs[name])
        _substitute(model, inputs[name], frozen, g)
    try:
        infer_graph(model.graph, opset_of(model))
    except onnx.shape_inference.InferenceError as error:
        raise InputError(f"The values of --freeze do not fit the model: {error}. Check their number.") from error


def _array(numbers: ArrayLike, target: Port) -> np.ndarray:
    """The numbers in the input's shape. One number fills it; else the last dynamic size takes what is left over."""
    try:
        given = np.asarray(numbers, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"The input {target} can only be frozen to numbers, not to {numbers!r}.") from error
    shape = [size or 1 for size in target.shape]
    dynamic = [axis for axis, size in enumerate(target.shape) if size is None]
    if given.ndim == len(shape) > 1 and all(n in (None, m) for n, m in zip(target.shape, given.shape, strict=True)):
        shape = list(given.shape)
    elif dynamic:
        shape[dynamic[-1]] = max(given.size // math.prod(shape), 1)
    if given.size not in (1, math.prod(shape)):
        raise InputError(f"{given.size} values do not fill the input {target}. Give one value, or all of them.")
    with np.errstate(all="ignore"):
        array = np.resize(given, shape).astype(target.dtype)
    if not np.isfinite(array).all() or (array.dtype.kind != "f" and (array != np.resize(given, shape)).any()):
        raise InputError(
            f"The input {target} cannot hold {given.ravel()[:8].tolist()}. Give finite values of its type."
        )
    return array


def _take_images(model: ir.Model, steps: Preprocessing | None) -> Preprocessing:
    """The image input becomes uint8 NHWC, in the channel order that the model expects."""
    target = image_port([port(value) for value in model.graph.inputs])
    if target is None or not target.dtype.startswith("float"):
        raise InputError("--image-input needs an input of float images, and the model has none. Leave it out.")
    if steps is None:
        raise InputError(
            "The model has no inference.yml that says how to normalize images. Give --mean and --std, or --preset."
        )
    if steps.unknown_steps:
        raise InputError(
            f"--image-input cannot fold the preprocessing steps {', '.join(steps.unknown_steps)}. Leave it out."
        )
    old = next(value for value in model.graph.inputs if value.name == target.name)
    last = channels_last(target)
    normalize = steps.normalization
    depth = target.shape[3 if last else 1] or len(normalize.mean)
    if any(len(set(values)) > 1 and len(values) != depth for values in (normalize.mean, normalize.std)):
        raise InputError(f"The input {target} has {depth} channels. Give one --mean and --std, or one for each.")
    mean, std = (np.resize(values, [depth] if last else [1, depth, 1, 1]) for values in (normalize.mean, normalize.std))
    assert old.shape is not None
    batch, height, width = (old.shape[axis] for axis in ((0, 1, 2) if last else (0, 2, 3)))
    pixels = ir.Value(
        name=old.name, type=ir.TensorType(ir.DataType.UINT8), shape=ir.Shape([batch, height, width, depth])
    )
    g = Builder(opset_of(model))
    x = g.cast(pixels, old)
    x = x if last else g.Transpose(x, perm=[0, 3, 1, 2])
    model.graph.inputs[model.graph.inputs.index(old)] = pixels
    _substitute(model, old, g.Add(g.Mul(x, normalize.scale / std), -mean / std), g)
    return Preprocessing.of(without_normalization(steps_at_size(steps.parsed(), fixed_size(target))))


def _substitute(model: ir.Model, old: ir.Value, new: ir.Value, g: Builder) -> None:
    old.replace_all_uses_with(new)
    if g.nodes:
        model.graph.insert_before(model.graph[0], g.nodes)


def _rename(model: ir.Model, names: Mapping[str, str]) -> None:
    ports = {value.name or "": value for value in (*model.graph.inputs, *model.graph.outputs)}
    _require_names(names, ports, "input or output")
    renamed = [names.get(name, name) for name in ports]
    for name in renamed:
        if not name or renamed.count(name) > 1:
            raise InputError(f"--rename would leave the name {name!r}, which is empty or used twice. Choose another.")
    model.graph.initializers.clear()  # a weight may have one of the new names; `tidy` finds it another
    for name, value in zip(renamed, ports.values(), strict=True):
        value.name = name


def _require_names(given: Collection[str], known: Collection[str], what: str) -> None:
    for name in given:
        if name not in known:
            raise InputError(f"The model has no {what} {name!r}. {nearest(name, known)}")
