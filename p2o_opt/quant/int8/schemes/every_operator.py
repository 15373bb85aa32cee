"""QDQ around every float operator, for compilers that take each operator together with its Q and DQ nodes."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.layers import layer
from p2o_opt.graph.query import RESHAPES, argument, attributes, constant, operands, subgraphs
from p2o_opt.quant.int8.algorithms.mse_ranges import Ranges
from p2o_opt.quant.int8.placement import PINNED, Role, Roles, before_layers, useful_range
from p2o_opt.quant.int8.qdq import Editor, QuantizedTensor
from p2o_opt.quant.int8.qparams import QParams, qparams_over, symmetric_over
from p2o_opt.quant.int8.schemes.scheme import Scheme

# These move integers about, and keep their scale.
_MOVES = (
    *RESHAPES,
    *("DepthToSpace", "Expand", "Gather", "GatherElements", "GatherND", "Identity", "MaxPool", "ReduceMax"),
    *("ReduceMin", "Slice", "SpaceToDepth", "Split", "Tile", "TopK", "Transpose"),
)
_ONE_OPERAND = (*_MOVES, "Clip", "Pad", "Resize")  # their other float inputs are settings, not data
_NORMS = ("InstanceNormalization", "LayerNormalization")
# These have no integer form, or one that the HTP gets wrong. It runs them in fp16.
_STAY_FLOAT = ("BatchNormalization", "Cast", "Equal", "GRU", "LSTM", "PRelu", "Range", "ScatterElements", "Shape")
_BOUNDED = {"HardSigmoid": 0, "Sigmoid": 0, "Softmax": 0, "Tanh": -1}  # from this to 1, on a scale that NPUs prescribe
_UNEVEN, _ENOUGH_STEPS = 4, 256  # a part this many times smaller than the whole needs this many steps
_HEADROOM = 2  # 16 bits can spare one for values that calibration did not see


class EveryOperator(Scheme):
    takes_graph_whole = True

    def qparams(self, ranges: Ranges, value: ir.Value) -> QParams | None:
        producer, limits = value.producer(), np.iinfo(ranges.dtype)
        if PINNED in value.meta:
            return value.meta[PINNED]
        if producer is not None and producer.op_type in _BOUNDED and not ranges.symmetric:
            low = _BOUNDED[producer.op_type]
            scale = (1 - low) / 2**limits.bits
            return QParams(scale, int(limits.min - low / scale), ranges.dtype)
        qparams = ranges.qparams(value)
        if qparams is None or np.iinfo(qparams.dtype).bits < 16 or value.is_graph_input() or ranges.symmetric:
            return qparams
        low, high = np.clip(np.multiply(qparams.span, _HEADROOM), *useful_range(value))
        return qparams_over((low, high), qparams.dtype)

    def roles(self, graph: ir.Graph, layers: Collection[str], qparams: Mapping[str | None, QParams]) -> Roles:
        """A layer that is not named, an excluded node, and one with a tensor of unknown range, stay in float."""
        mixed, roles = _of_mixed_scale(graph, qparams), Roles()

        def has_range(x: ir.Value) -> bool:
            array = constant(x)
            return bool(
                x.name in qparams and x not in mixed if array is None else array.size and np.isfinite(array).all()
            )

        for node in graph:
            floats = _floats([*_data(node), *node.outputs])
            if _stays_float(node) or self.excluded(node) or not floats or not all(map(has_range, floats)):
                continue
            moves = node.op_type in _MOVES or (node.op_type == "Resize" and argument(node, "mode") in (None, "nearest"))
            if not layer(node):
                roles[node] = Role.MOVES if moves and PINNED not in node.outputs[0].meta else Role.COMPUTES
            elif node.outputs[0].name in layers:
                roles[node] = Role.LAYER
        return roles

    def write(self, editor: Editor) -> None:
        for node, role in editor.planned():
            first, inputs = operands(node)[0], {x: _integers(editor, x) for x in _floats(_data(node))}
            if source := layer(node):
                results = [editor.layer(node.outputs[0].name or "", source, inputs[first])]
            else:
                if node.op_type in _NORMS:
                    inputs |= _norm_weights(editor, node, inputs[first].qparams)
                reals = [editor.real(inputs[value]) if value in inputs else value for value in node.inputs]
                results = editor.g.emit(node.op_type, *reals, outputs=len(node.outputs), **attributes(node))
            kept = inputs[first].qparams if role is Role.MOVES and inputs else None
            targets = [kept or editor.qparams[old.name] if _floats([old]) else None for old in node.outputs]
            editor.replace(node, [editor.quantize(y, to) if to else y for y, to in zip(results, targets, strict=True)])


def _data(node: ir.Node) -> list[ir.Value]:
    return operands(node)[: 1 if layer(node) or node.op_type in _ONE_OPERAND else None]


def _floats(values: list[ir.Value]) -> list[ir.Value]:
    return [value for value in values if value.dtype == ir.DataType.FLOAT]


def _integers(editor: Editor, x: ir.Value) -> QuantizedTensor:
    array = constant(x)
    return (
        editor.as_integers(x, editor.quantize) if array is None else _stored(editor, array, editor.settings.activations)
    )


def _of_mixed_scale(graph: ir.Graph, qparams: Mapping[str | None, QParams]) -> set[ir.Value]:
    """What follows a last Concat of large and small parts, such as boxes and scores. One scale cannot serve both."""
    inner, mixed = before_layers(graph), set[ir.Value]()
    for node in graph:
        whole = qparams.get(node.outputs[0].name)
        if node.op_type == "Concat" and whole and node.outputs[0] not in inner:
            parts = [qparams[value.name].span for value in operands(node) if value.name in qparams]
            enough = min(np.ptp(whole.span) / _UNEVEN, _ENOUGH_STEPS * whole.scale)
            if any(np.ptp(part) < enough for part in parts):
                mixed.update(node.outputs)
        if node.op_type != "Shape" and mixed.intersection(node.inputs):
            mixed.update(node.outputs)
    return mixed


def _stays_float(node: ir.Node) -> bool:
    if node.domain or node.op_type in _STAY_FLOAT or node.op_type.endswith("Linear") or any(subgraphs(node)):
        return True
    fixed = [constant(value) is not None for value in operands(node)]
    return all(fixed) or (node.op_type == "MatMul" and fixed[0])


def _stored(editor: Editor, array: np.ndarray, dtype: str) -> QuantizedTensor:
    over = symmetric_over if editor.settings.symmetric else qparams_over
    qparams = over((float(array.min()), float(array.max())), dtype)
    whole = np.asarray(array / qparams.scale)
    whole += qparams.zero_point
    return QuantizedTensor(editor.g.const(whole.round(out=whole).clip(*qparams.limits, out=whole), dtype), qparams)


def _norm_weights(editor: Editor, node: ir.Node, x: QParams) -> dict[ir.Value, QuantizedTensor]:
    """The HTP wants a norm's scale in uint8, and its bias in int32."""
    scale, *rest = operands(node)[1:3]
    weights = {}
    if (array := constant(scale)) is not None:
        weights[scale] = _stored(editor, array, editor.settings.activations if editor.settings.symmetric else "uint8")
        for bias in rest:
            if (array := constant(bias)) is not None and bias is not scale:
                bias_scale = float(np.float32(max(x.scale * weights[scale].qparams.scale, np.abs(array).max() / 2**30)))
                weights[bias] = QuantizedTensor(
                    editor.g.const((array / bias_scale).round(), "int32"), QParams(bias_scale, 0, "int32")
                )
    return weights
