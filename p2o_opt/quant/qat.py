"""Models that arrive quantized, by QAT or by Paddle's PTQ: made float for the passes, with their scales kept."""

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder, const
from p2o_opt.graph.model import all_nodes, opset_of, tidy
from p2o_opt.graph.query import RESHAPES, argument, constant, operand, operands, private_producer, producer, scalar
from p2o_opt.quant.int8.placement import PINNED, clamp
from p2o_opt.quant.int8.qparams import QParams

_MOVES = (*RESHAPES, "Identity", "Transpose", "Expand", "Tile", "Slice")


def is_quantized(model: ir.Model) -> bool:
    return any(node.op_type == "DequantizeLinear" and not node.domain for node in all_nodes(model))


def rounds_activations(model: ir.Model) -> bool:
    return any(node.op_type == "QuantizeLinear" for node in all_nodes(model))


def with_float_weights(model: ir.Model, keep_rounding: bool) -> ir.Model:
    """A copy whose quantized constants are the floats that they stand for. weights.py finds their integers again."""
    if not is_quantized(model):
        return model
    model = model.clone()
    for node in list(all_nodes(model)):
        arrays = [constant(value) for value in operands(node)]
        if node.op_type != "DequantizeLinear" or any(a is None for a in arrays) or argument(node, "block_size"):
            continue
        whole, scale, zero_point = (np.asarray(array, np.float32) for array in [*arrays, 0][:3])
        shape = [-1, *[1] * (whole.ndim - 1 - argument(node, "axis", 1) % whole.ndim)] if scale.size > 1 else []
        if node.outputs[0].dtype == ir.DataType.FLOAT and not node.outputs[0].is_graph_output():
            zero_point = zero_point.reshape(shape if zero_point.size > 1 else [])
            node.outputs[0].replace_all_uses_with(const((whole - zero_point) * scale.reshape(shape)))
    tidy(model)
    return model if keep_rounding else without_rounding(model)


def without_rounding(model: ir.Model) -> ir.Model:
    """A copy in which activations saturate but are not rounded. Two such models can be compared exactly."""
    model = model.clone()
    for node in list(all_nodes(model)):
        _hoist(node)
    for node in list(all_nodes(model)):
        if quantize := _pair(node):
            x, scale, zero_point = operands(quantize)[0], scalar(operand(node, 1)), constant(operand(node, 2))
            if (
                scale is not None
                and zero_point is not None
                and zero_point.dtype.kind in "iu"
                and not producer(x, "Clip")
            ):
                g, (low, high) = Builder(opset_of(model)), QParams(scale, zero_point.item(), zero_point.dtype.name).span
                x = g.Clip(x, min=low, max=high)
                assert node.graph is not None
                node.graph.insert_before(node, g.nodes)
            _bypass(node, x)
    tidy(model)
    return model


def pin_qparams(model: ir.Model, dtype: str) -> None:
    """Replace each pair, and the Clip that narrows it, by an Identity that carries its scale."""
    for node in model.graph:
        quantize = _pair(node)
        scale, zero_point = scalar(operand(node, 1)), constant(operand(node, 2))
        if quantize is None or scale is None or zero_point is None or zero_point.size > 1 or zero_point.itemsize > 1:
            continue
        shift = int(np.iinfo(dtype).min) - int(np.iinfo(zero_point.dtype).min)
        qparams, x = QParams(scale, zero_point.item() + shift, dtype), operands(quantize)[0]
        low, high = qparams.limits[0], qparams.limits[0] + 255
        if (clip := private_producer(x, "Clip")) and None not in clamp(clip):
            x, (bottom, top) = operands(clip)[0], map(qparams.nearest, clamp(clip))
            low, high = low if bottom <= low + 1 else bottom, min(high, top)  # -128 for Paddle's -127 saves a node
        _bypass(node, x).meta[PINNED] = QParams(qparams.scale, qparams.zero_point, dtype, low, high)
    tidy(model)


def _hoist(node: ir.Node) -> None:
    """Put a DequantizeLinear before the nodes that only move its integers about."""
    if node.op_type != "DequantizeLinear" or scalar(operand(node, 1)) is None:
        return
    while move := producer(node.inputs[0], *_MOVES):
        floats, result = ir.Value(type=node.outputs[0].type, shape=operands(move)[0].shape), node.outputs[0]
        moved = ir.Value(name=result.name, type=result.type, shape=result.shape)
        earlier = ir.Node("", node.op_type, [move.inputs[0], *node.inputs[1:]], outputs=[floats])
        later = ir.Node("", move.op_type, [floats, *move.inputs[1:]], move.attributes.values(), outputs=[moved])
        assert node.graph is not None
        node.graph.insert_before(node, [earlier, later])
        result.replace_all_uses_with(moved, replace_graph_outputs=True)
        node.graph.remove(node, safe=True)
        node = earlier


def _pair(node: ir.Node) -> ir.Node | None:
    """The QuantizeLinear that this DequantizeLinear undoes."""
    quantize = producer(node.inputs[0], "QuantizeLinear") if node.op_type == "DequantizeLinear" else None
    if quantize is None or len(quantize.inputs) != len(node.inputs):
        return None
    pairs = zip(node.inputs[1:], quantize.inputs[1:], strict=True)
    same = all(a is b or (constant(a) is not None and np.array_equal(constant(a), constant(b))) for a, b in pairs)  # type: ignore[arg-type]
    return quantize if same else None


def _bypass(node: ir.Node, x: ir.Value) -> ir.Value:
    old = node.outputs[0]
    new = ir.Value(name=old.name, type=old.type, shape=old.shape)
    assert node.graph is not None
    node.graph.insert_before(node, ir.Node("", "Identity", [x], outputs=[new]))
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    return new
