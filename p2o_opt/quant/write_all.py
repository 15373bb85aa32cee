"""QDQ around every float operator, for compilers that take each operator together with its Q and DQ nodes."""

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.layers import layer
from p2o_opt.graph.query import RESHAPES, argument, attributes, constant, operands, subgraphs
from p2o_opt.quant.placement import PINNED, before_layers, useful_range
from p2o_opt.quant.qdq import Editor, QuantizedTensor
from p2o_opt.quant.qparams import QParams, qparams_over, symmetric_over
from p2o_opt.quant.ranges import Ranges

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


def write_all(editor: Editor) -> None:
    """A layer that is not named, and a node with a tensor of unknown range, stay in float."""

    mixed = _of_mixed_scale(editor)

    def integers(x: ir.Value) -> QuantizedTensor:
        array = constant(x)
        return (
            editor.as_integers(x, editor.quantize)
            if array is None
            else _stored(editor, array, editor.settings.activations)
        )

    def has_range(x: ir.Value) -> bool:
        array = constant(x)
        return bool(
            x.name in editor.qparams and x not in mixed if array is None else array.size and np.isfinite(array).all()
        )

    for node in list(editor.graph):
        source, name = layer(node), node.outputs[0].name or ""
        data = operands(node)[: 1 if source or node.op_type in _ONE_OPERAND else None]
        floats = [value for value in (*data, *node.outputs) if value.dtype == ir.DataType.FLOAT]
        if (
            _stays_float(node)
            or (source and name not in editor.plan.layers)
            or not floats
            or not all(map(has_range, floats))
        ):
            continue
        inputs = {value: integers(value) for value in data if value in floats}
        if source:
            results = [editor.layer(name, source, inputs[source.x])]
        else:
            if node.op_type in _NORMS:
                inputs |= _norm_weights(editor, node, inputs[data[0]].qparams)
            reals = [editor.real(inputs[value]) if value in inputs else value for value in node.inputs]
            results = editor.g.emit(node.op_type, *reals, outputs=len(node.outputs), **attributes(node))
        moves = node.op_type in _MOVES or (node.op_type == "Resize" and argument(node, "mode") in (None, "nearest"))
        kept = inputs[data[0]].qparams if moves and inputs and PINNED not in node.outputs[0].meta else None
        targets = [kept or editor.qparams[old.name] if old in floats else None for old in node.outputs]
        editor.replace(node, [editor.quantize(y, to) if to else y for y, to in zip(results, targets, strict=True)])


def _of_mixed_scale(editor: Editor) -> set[ir.Value]:
    """What follows a last Concat of large and small parts, such as boxes and scores. One scale cannot serve both."""
    inner, mixed = before_layers(editor.graph), set[ir.Value]()
    for node in editor.graph:
        whole = editor.qparams.get(node.outputs[0].name)
        if node.op_type == "Concat" and whole and node.outputs[0] not in inner:
            parts = [editor.qparams[value.name].span for value in operands(node) if value.name in editor.qparams]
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


def qparams_for_compilers(ranges: Ranges, value: ir.Value) -> QParams | None:
    maker, limits = value.producer(), np.iinfo(ranges.dtype)
    if PINNED in value.meta:
        return value.meta[PINNED]
    if maker is not None and maker.op_type in _BOUNDED and not ranges.symmetric:
        low = _BOUNDED[maker.op_type]
        scale = (1 - low) / 2**limits.bits
        return QParams(scale, int(limits.min - low / scale), ranges.dtype)
    qparams = ranges.qparams(value)
    if qparams is None or np.iinfo(qparams.dtype).bits < 16 or value.is_graph_input() or ranges.symmetric:
        return qparams
    low, high = np.clip(np.multiply(qparams.span, _HEADROOM), *useful_range(value))
    return qparams_over((low, high), qparams.dtype)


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
