"""A model's outputs to its answer, as inference/decoders/ does it."""

import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir import Value

from p2o_opt.end_to_end.resample import counting, resampled_rows, taps_at
from p2o_opt.errors import Unsupported
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.infer import refine
from p2o_opt.graph.query import rank
from p2o_opt.graph.signature import Port
from p2o_opt.inference.decoders import classification, detection, layout, segmentation
from p2o_opt.inference.decoders.common import by_class
from p2o_opt.inference.decoders.text_recognition import BLANK, alphabet_of

_LEFTWARD_LETTERS = 20  # in a dictionary, from which it is one for Arabic or Hebrew


@dataclass(frozen=True)
class Reading:
    """What the outputs mean."""

    task: str
    parameters: Mapping[str, Any]
    labels: Sequence[str]  # the names of the classes, or a recognizer's dictionary
    rescaled: bool  # the model gives its boxes in the photo's pixels
    by_character: bool = False  # a recognizer gives each one's score and its place, as a share of the input's width


def is_rescaled(inputs: Sequence[Port]) -> bool:
    return any(each.name in ("scale_factor", "im_size") for each in inputs)


def decoded(g: Builder, outputs: Sequence[Value], geometry: Value, reading: Reading) -> dict[str, Value]:
    """`geometry` is as `prepared` gives it. The results have no batch axis."""
    if reading.task not in _DECODERS:
        raise Unsupported(f"only {', '.join(_DECODERS)} can be decoded in ONNX, and its task is {reading.task}")
    if "unknown_decoder" in reading.parameters:
        raise Unsupported(f"its decoder {reading.parameters['unknown_decoder']} is not known")
    floats = [g.cast(x, "float32") if x.dtype and x.dtype.is_floating_point() else x for x in outputs]
    return _DECODERS[reading.task](g, floats, geometry, reading)


def _classes(g: Builder, outputs: Sequence[Value], geometry: Value, reading: Reading) -> dict[str, Value]:
    parameters, scores = reading.parameters, g.Gather(g.Flatten(outputs[0], axis=1), 0, axis=0)
    is_lone, stands_alone = g.size(scores, 0) == 1, parameters.get("multi_label")
    scores = _probabilities(g, scores, bool(is_lone or stands_alone))
    if is_lone and not stands_alone:
        scores = g.Concat(g.Sub(1, scores), scores, axis=0)
    count, threshold = g.shape(scores), parameters.get("score_threshold")
    if threshold is None:
        most = int(parameters.get("top_k", classification.DEFAULTS["top_k"]))
        best, classes = g.TopK(scores, g.Min(count, most), outputs=2)
        return {"classes": classes, "scores": best}
    best, classes = g.TopK(scores, count, outputs=2)
    kept = _where(g, g.Greater(best, _by_class(g, threshold, classes, 0.5)))
    return {"classes": g.Gather(classes, kept), "scores": g.Gather(best, kept)}


def _text(g: Builder, outputs: Sequence[Value], geometry: Value, reading: Reading) -> dict[str, Value]:
    frames, alphabet = g.Gather(outputs[0], 0, axis=0), alphabet_of(reading.parameters)
    classes = g.size(frames, 1)
    if not (classes and reading.labels):
        raise Unsupported("its characters are not known, which --dictionary would mend")
    if sum(unicodedata.bidirectional(entry[:1] or " ") in ("R", "AL") for entry in reading.labels) >= _LEFTWARD_LETTERS:
        raise Unsupported("its script runs from right to left, and ONNX cannot put such text in order")
    path = g.ArgMax(frames, axis=1, keepdims=0)
    is_character = g.And(g.Greater(path, alphabet.before - 1), g.Less(path, classes - alphabet.after))
    if alphabet.end is None:
        is_new = g.Not(g.Equal(path, g.Slice(g.Concat([BLANK], path, axis=0), [0], [-1])))
    else:
        is_new = g.Less(g.CumSum(g.cast(g.Equal(path, alphabet.end % classes), "float32"), 0), 0.5)
    kept = _where(g, g.And(is_character, is_new))
    written = g.Gather(path, kept)
    rows = g.Concat(g.Gather(frames, kept, axis=0), np.zeros((1, classes)), axis=0)  # a reduction needs one
    scores = g.Slice(g.ReduceMax(_probabilities(g, rows, False), axes=[1], keepdims=0), [0], [-1])
    entries = [alphabet.character(max(index, alphabet.before), reading.labels).encode() for index in range(classes)]
    table = ir.StringTensor(entries, shape=ir.Shape([classes]))
    characters = Value(type=ir.TensorType(table.dtype), shape=table.shape, const_value=table)
    text = g.Gather(characters, written, outputs=1)[0]
    if reading.by_character:
        places = g.Div(g.Add(g.cast(kept, "float64"), 0.5), g.cast(g.shape(path), "float64"))
        return {"text": text, "scores": scores, "places": places}
    total = g.ReduceSum(g.Concat(scores, [0], axis=0), keepdims=0)
    return {"text": text, "score": g.Div(total, g.Max(g.cast(g.Size(kept), "float32"), 1))}


def _objects(g: Builder, outputs: Sequence[Value], geometry: Value, reading: Reading) -> dict[str, Value]:
    parameters = {**detection.DEFAULTS, **reading.parameters}
    if special := [name for name, usual in layout.DEFAULTS.items() if parameters[name] not in (usual, None)]:
        raise Unsupported(f"its YAML sets {special[0]}")
    rows = _table(g, outputs, parameters)
    labels, scores = g.cast(g.Gather(rows, 0, axis=1), "int64"), g.Gather(rows, 1, axis=1)
    least = _by_class(g, parameters["score_threshold"], labels, detection.SCORE_THRESHOLD)
    rows = g.Gather(rows, _where(g, g.And(g.Greater(labels, -1), g.Greater(scores, least))), axis=0)

    photo, size, scale, offset = (g.Gather(g.Gather(g.cast(geometry, "float32"), row), [1, 0] * 2) for row in range(4))
    boxes = g.Slice(rows, [2], [6], [1])
    if not reading.rescaled:
        are_shares = g.Not(g.Greater(g.ReduceMax(g.Concat(g.Reshape(boxes, [-1]), [0], axis=0)), 2))  # as SSD's
        boxes = g.Div(g.Sub(g.Mul(boxes, g.Where(are_shares, size, 1)), offset), scale)
    boxes = g.Min(g.Relu(boxes), photo)
    left, top, right, bottom = (g.Gather(boxes, side, axis=1) for side in range(4))
    whole = _where(g, g.And(g.Greater(right, left), g.Greater(bottom, top)))
    scores, order = _best(g, g.Gather(g.Gather(rows, 1, axis=1), whole), g.shape(whole))
    order = g.Gather(whole, order)
    boxes = g.Gather(boxes, order, axis=0)
    refine(boxes, [None, 4])
    return {"boxes": boxes, "classes": g.cast(g.Gather(g.Gather(rows, 0, axis=1), order), "int64"), "scores": scores}


def _table(g: Builder, outputs: Sequence[Value], parameters: Mapping[str, Any]) -> Value:
    """Rows of (class, score, x1, y1, x2, y2)."""
    rows = next((x for x in outputs if rank(x) == 2 and x.dtype == ir.DataType.FLOAT), None)
    if rows is not None:
        if (g.size(rows, 1) or 6) > 6 or any(rank(x) == 3 for x in outputs):
            raise Unsupported("it gives masks or an order of reading beside its boxes")
        return g.Slice(g.Pad(rows, pads=[0, 0, 0, 6]), [0], [6], [1])  # [[-1]] says that there are none
    if len(outputs) != 2 or parameters["method"] == "matrix_nms":
        raise Unsupported("its boxes need a decoding or a Matrix NMS that was cut from the model")
    boxes, scores = outputs if g.size(outputs[0], 2) == 4 else outputs[::-1]
    boxes, scores = (g.Slice(x, [0], [1], [0]) for x in (boxes, scores))
    thresholds = parameters["score_threshold"]
    least = by_class(thresholds, np.arange(g.size(scores, 1) or 1), detection.SCORE_THRESHOLD).min()
    settings = [parameters["nms_threshold"]], [float(max(least, parameters["nms_score_threshold"]))]
    measured = boxes if parameters["normalized"] else g.Add(boxes, [0, 0, 1, 1])
    chosen = g.NonMaxSuppression(measured, scores, g.shape(scores, 2), *settings)
    refine(chosen, [None, 3])
    chosen = g.Gather(chosen, _where(g, g.Not(g.Equal(g.Gather(chosen, 1, axis=1), parameters["background_label"]))))
    own = g.Gather(
        g.Reshape(scores, [-1]),
        g.Add(g.Mul(g.Gather(chosen, 1, axis=1), g.shape(scores, 2)), g.Gather(chosen, 2, axis=1)),
    )
    count = g.shape(own) if parameters["keep_top_k"] < 0 else g.Min(g.shape(own), parameters["keep_top_k"])
    best, order = _best(g, own, count)
    chosen = g.Gather(chosen, order)
    corners = g.Gather(g.Squeeze(boxes, axes=[0]), g.Gather(chosen, 2, axis=1))
    return g.Concat(g.cast(g.Gather(chosen, [1], axis=1), "float32"), g.Unsqueeze(best, axes=[1]), corners, axis=1)


def _mask(g: Builder, outputs: Sequence[Value], geometry: Value, reading: Reading) -> dict[str, Value]:
    """Scores are resized before the best is taken."""
    parameters, output = {**segmentation.DEFAULTS, **reading.parameters}, outputs[0]
    if parameters["opening"]:
        raise Unsupported("its mask is cleaned by an opening")
    sizes = g.shape(output, [-2, -1])
    depth = 1 if rank(output) == 3 else g.size(output, 1)
    planes = g.Reshape(g.Slice(output, [0], [1], [0]), g.vector(depth or -1, sizes))
    lengths = [g.Gather(g.cast(sizes, "float64"), axis) for axis in (0, 1)]
    ys, xs = (_centres(g, geometry, lengths[axis], axis) for axis in (0, 1))
    if output.dtype != ir.DataType.FLOAT:
        mask = g.cast(g.Gather(planes, 0, axis=0), "uint8" if 0 < len(reading.labels) <= 256 else "int32")
        for axis, centres in ((1, xs), (0, ys)):
            nearest = g.Min(g.Max(g.Add(centres, 0.5), 0), g.Sub(lengths[axis], 1))
            mask = g.Gather(mask, g.cast(nearest, "int64"), axis=axis)
        return {"mask": mask}
    if depth is None:
        raise Unsupported("the number of its classes is known only at run time")
    if depth == 1:
        odds = planes if parameters.get("distance") else _probabilities(g, planes, True)
        if "threshold" in reading.parameters:
            odds = g.Div(g.Relu(odds), g.Max(g.Add(g.Relu(odds), parameters["threshold"]), 1e-30))
        planes = g.Sub(odds, 0.5)
    elif depth == 2:
        planes = g.Sub(g.Slice(planes, [1], [2], [0]), g.Slice(planes, [0], [1], [0]))
    by_column = g.Flatten(g.Transpose(planes, perm=[2, 1, 0]), axis=1)
    wide = g.Reshape(
        resampled_rows(g, by_column, taps_at(g, xs, lengths[1], "linear")), g.vector(0, g.shape(planes, 1), -1)
    )
    scores = resampled_rows(
        g, g.Flatten(g.Transpose(wide, perm=[1, 0, 2]), axis=1), taps_at(g, ys, lengths[0], "linear")
    )
    best = g.Greater(scores, 0) if depth <= 2 else g.ArgMax(g.Reshape(scores, [0, -1, depth]), axis=2, keepdims=0)
    return {"mask": g.cast(best, "uint8" if depth <= 256 else "int32")}


def _centres(g: Builder, geometry: Value, length: Value, axis: int) -> Value:
    """Where the centres of the photo's rows or columns lie in a map of this length."""
    photo, size, scale, offset = (g.Gather(g.Gather(geometry, row), axis) for row in range(4))
    in_input = g.Add(g.Mul(g.Add(counting(g, photo), 0.5), scale), offset)
    return g.Sub(g.Div(g.Mul(in_input, length), size), 0.5)


def _values(g: Builder, outputs: Sequence[Value], geometry: Value, reading: Reading) -> dict[str, Value]:
    return {"values" + f"_{index}" * (index > 0): g.Reshape(x, [-1]) for index, x in enumerate(outputs)}


def _probabilities(g: Builder, scores: Value, each_alone: bool) -> Value:
    """The scores themselves, or else their sigmoid or their softmax along the last axis."""
    are_logits = g.Greater(g.ReduceMax(g.Abs(g.Sub(scores, 0.5)), keepdims=0), 0.52)
    return g.Where(are_logits, g.Sigmoid(scores) if each_alone else g.Softmax(scores, axis=-1), scores)


def _by_class(g: Builder, setting: Any, classes: Value, default: float) -> Value:
    """A table of the classes that the setting names, and one more for all the others."""
    named = map(str, setting if isinstance(setting, dict) else range(np.size(setting)))
    count = max((int(key) for key in named if key.isdigit()), default=0) + 2
    table = g.const(by_class(setting, np.arange(count), default), "float32")
    return g.Gather(table, g.Min(g.Max(classes, 0), count - 1))


def _where(g: Builder, mask: Value) -> Value:
    return g.Gather(g.NonZero(mask), 0, axis=0)


def _best(g: Builder, scores: Value, count: Value) -> tuple[Value, Value]:
    """The best scores and their places. Not every release of onnxruntime takes none."""
    best, places = g.TopK(g.Concat(scores, [-np.inf], axis=0), g.Max(count, 1), outputs=2)
    return g.Slice(best, [0], count), g.Slice(places, [0], count)


_DECODERS: dict[str, Callable[[Builder, Sequence[Value], Value, Reading], dict[str, Value]]] = {
    "classification": _classes,
    "detection": _objects,
    "segmentation": _mask,
    "text_recognition": _text,
    "embedding": _values,
}
