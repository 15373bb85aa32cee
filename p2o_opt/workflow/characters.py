"""`--characters`: a CTC recognizer's last layer, cut to the characters that a product needs."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import onnx_ir as ir

from p2o_opt.data.config import Config
from p2o_opt.errors import InputError, Unsupported, UsageError
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import LAYER_OPS
from p2o_opt.graph.model import opset_of, tidy
from p2o_opt.graph.query import argument, attributes, constant, dims, operands, place
from p2o_opt.inference.decoders.text_recognition import CTC, alphabet_of
from p2o_opt.tasks import Task

_SOFTMAXES = ("Softmax", "LogSoftmax")
_ELEMENTWISE = ("Identity", "Cast", "Add", "Sub", "Mul", "Div")
_KEEP_ORDER = ("Squeeze", "Unsqueeze", "Reshape")


def with_characters(model: ir.Model, config: Config, task: Task, wanted: str) -> tuple[Config, Task]:
    """Edit the model in place. The blank stays, and the space only if it is wanted.

    The Softmax then runs over the kept classes alone, so an O that is not wanted is read as the 0 that is.
    """
    if task.name != "text_recognition" or alphabet_of(task.parameters) is not CTC:
        raise UsageError("--characters is for a text recognizer with a CTC decoder. Leave it out, or give --task.")
    dictionary = _narrow(model, config.characters, wanted)
    return msgspec.structs.replace(config, characters=dictionary), replace(task, labels=dictionary)


def _narrow(model: ir.Model, dictionary: Sequence[str], wanted: str) -> tuple[str, ...]:
    scores = model.graph.outputs[0]
    count = (dims(scores) or (None,))[-1]
    if not dictionary or not isinstance(count, int):
        raise InputError(
            "--characters needs the recognizer's dictionary and a fixed count of classes. Give --dictionary."
        )
    entries = [unicodedata.normalize("NFC", entry) for entry in [*dictionary, " "][: count - 1]]
    characters = dict.fromkeys(unicodedata.normalize("NFC", wanted))
    kept = [index for index, entry in enumerate(entries) if all(char in characters for char in entry)]
    spelled = set("".join(entries[index] for index in kept))
    if missing := "".join(char for char in characters if char not in spelled):
        raise InputError(f"The model's dictionary lacks {missing[:40]!r}. Leave that out of --characters.")
    if not (narrower := tuple(dictionary[index] for index in kept if index < len(dictionary))):
        raise InputError("--characters keeps no character of the dictionary. Name some.")

    g = Builder(opset_of(model))
    result = _Narrowing(g, count, [0, *(index + 1 for index in kept)]).of(scores, len(dims(scores) or ()) - 1)
    result.name, scores.name = scores.name, None
    model.graph.extend(g.nodes)
    model.graph.outputs[0] = result
    tidy(model)
    return narrower


class _Narrowing:
    """Computes a tensor again with fewer classes, back to the weights if it can, and else picks them by a Gather."""

    def __init__(self, g: Builder, count: int, classes: list[int]) -> None:
        self.g, self.count, self.classes = g, count, classes

    def of(self, value: ir.Value, axis: int) -> ir.Value:
        if (array := constant(value)) is not None:
            return self.g.const(array.take(self.classes, axis))
        node = value.producer()
        if node and not node.domain and (inputs := self._inputs(node, axis, self.g.rank(value))):
            return self.g.emit(node.op_type, *inputs, **attributes(node))
        if node and (softmax := _softmax_behind(node)):
            raise Unsupported(
                f"--characters cannot follow the classes from {place(softmax)} through {place(node)}. "
                "End the model before that Softmax with --outputs."
            )
        return self.g.Gather(value, self.classes, axis=axis)

    def _inputs(self, node: ir.Node, axis: int, rank: int) -> list[ir.Value] | None:
        """Those with which the node gives the kept classes alone."""
        kind, inputs = node.op_type, operands(node)
        if any(dims(each) is None for each in inputs):
            return None
        if kind in _ELEMENTWISE:
            return [self._broadcast(each, axis - rank) for each in inputs]
        if kind in _SOFTMAXES:
            along = argument(node, "axis", -1 if self.g.opset >= 13 else 1) % rank
            return [self.of(inputs[0], axis)] if along == axis and (self.g.opset >= 13 or axis == rank - 1) else None
        if kind == "Transpose":
            return [self.of(inputs[0], argument(node, "perm", range(rank)[::-1])[axis])]
        if kind in _KEEP_ORDER and (before := self._axis_before(node, axis, rank)) is not None:
            if kind != "Reshape":
                return [self.of(inputs[0], before), *inputs[1:]]
            ahead = self.g.Slice(inputs[1], [0], [rank - 1])
            return [self.of(inputs[0], before), self.g.Concat(ahead, self.g.const([len(self.classes)]), axis=0)]
        if kind == "MatMul" and axis == rank - 1 and self.g.rank(inputs[1]) > 1:
            return [inputs[0], self._broadcast(inputs[1], -1)]
        if kind == "Gemm" and axis == 1:
            weights = self.of(inputs[1], 0 if argument(node, "transB", 0) else 1)
            return [inputs[0], weights, *(self._broadcast(bias, -1) for bias in inputs[2:])]
        if kind == "Conv" and axis == 1 and argument(node, "group", 1) == 1:
            return [inputs[0], *(self.of(each, 0) for each in inputs[1:])]
        return None

    def _broadcast(self, value: ir.Value, from_end: int) -> ir.Value:
        shape = dims(value) or ()
        return value if len(shape) < -from_end or shape[from_end] == 1 else self.of(value, len(shape) + from_end)

    def _axis_before(self, node: ir.Node, axis: int, rank: int) -> int | None:
        """Where the classes lie in the input of a node that changes only the shape. A Reshape must keep them last."""
        places = [index for index, size in enumerate(dims(node.inputs[0]) or ()) if size == self.count]
        if node.op_type == "Reshape":
            last = self.g.rank(operands(node)[0]) - 1
            return last if last in places and axis == rank - 1 else None
        return places[0] if len(places) == 1 else None


def _softmax_behind(node: ir.Node | None) -> ir.Node | None:
    """Picking classes after one would leave shares that do not add up to 1."""
    while node and node.op_type not in (*_SOFTMAXES, *LAYER_OPS):
        node = next((source for each in operands(node) if (source := each.producer())), None)
    return node if node and node.op_type in _SOFTMAXES else None
