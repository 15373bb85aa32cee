"""QDQ around every float operator, for compilers that take each operator together with its Q and DQ nodes."""

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.layers import layer
from p2o_opt.graph.query import RESHAPES, argument, attributes, constant, operands, subgraphs
from p2o_opt.quant.grid import Grid, grid_over
from p2o_opt.quant.placement import PINNED, care
from p2o_opt.quant.qdq import Editor, Integers
from p2o_opt.quant.ranges import Ranges
from p2o_opt.quant.weights import already_rounded, rows_of

# These move integers about, and keep their grid.
_MOVES = (
    *RESHAPES,
    *("DepthToSpace", "Expand", "Gather", "GatherElements", "GatherND", "Identity", "MaxPool", "ReduceMax"),
    *("ReduceMin", "Slice", "SpaceToDepth", "Split", "Tile", "TopK", "Transpose"),
)
_ONE_OPERAND = (*_MOVES, "Clip", "Pad", "Resize")  # their other float inputs are settings, not data
_NORMS = ("InstanceNormalization", "LayerNormalization")
# These have no integer form, or one that the HTP gets wrong. It runs them in fp16.
_STAY_FLOAT = ("BatchNormalization", "Cast", "Equal", "GRU", "LSTM", "PRelu", "Range", "ScatterElements", "Shape")
_BOUNDED = {"HardSigmoid": 0, "Sigmoid": 0, "Softmax": 0, "Tanh": -1}  # from this to 1, on a grid that NPUs prescribe
_HEADROOM = 2  # 16 bits can spare one for values that calibration did not see


def write_everywhere(editor: Editor, layers: set[str], trained: bool) -> None:
    """A layer that is not named, and a node with a tensor of unknown range, stay in float."""

    def integers(x: ir.Value) -> Integers:
        array = constant(x)
        return (
            editor.as_integers(x, editor.quantize)
            if array is None
            else _stored(editor, array, editor.settings.activations)
        )

    def has_range(x: ir.Value) -> bool:
        array = constant(x)
        return bool(x.name in editor.grids if array is None else array.size and np.isfinite(array).all())

    for node in list(editor.graph):
        found, name = layer(node), node.outputs[0].name or ""
        data = operands(node)[: 1 if found or node.op_type in _ONE_OPERAND else None]
        floats = [value for value in (*data, *node.outputs) if value.dtype == ir.DataType.FLOAT]
        if _stays_float(node) or (found and name not in layers) or not floats or not all(map(has_range, floats)):
            continue
        inputs = {value: integers(value) for value in data if value in floats}
        if found:
            results = [editor.layer(name, found, inputs[found.x], already_rounded(rows_of(found)) if trained else None)]
        else:
            if node.op_type in _NORMS:
                inputs |= _norm_weights(editor, node, inputs[data[0]].grid)
            reals = [editor.real(inputs[value]) if value in inputs else value for value in node.inputs]
            results = editor.g.emit(node.op_type, *reals, outputs=len(node.outputs), **attributes(node))
        moves = node.op_type in _MOVES or (node.op_type == "Resize" and argument(node, "mode") in (None, "nearest"))
        kept = inputs[data[0]].grid if moves and inputs and PINNED not in node.outputs[0].meta else None
        targets = [kept or editor.grids[old.name] if old in floats else None for old in node.outputs]
        editor.replace(node, [editor.quantize(y, to) if to else y for y, to in zip(results, targets, strict=True)])


def _stays_float(node: ir.Node) -> bool:
    if node.domain or node.op_type in _STAY_FLOAT or node.op_type.endswith("Linear") or any(subgraphs(node)):
        return True
    fixed = [constant(value) is not None for value in operands(node)]
    return all(fixed) or (node.op_type == "MatMul" and fixed[0])


def grid_for_compilers(ranges: Ranges, value: ir.Value) -> Grid | None:
    maker, limits = value.producer(), np.iinfo(ranges.dtype)
    if PINNED in value.meta:
        return value.meta[PINNED]
    if maker is not None and maker.op_type in _BOUNDED:
        low = _BOUNDED[maker.op_type]
        step = (1 - low) / 2**limits.bits
        return Grid(step, int(limits.min - low / step), ranges.dtype)
    grid = ranges.grid(value)
    if grid is None or np.iinfo(grid.dtype).bits < 16 or value.is_graph_input():
        return grid
    low, high = np.clip(np.multiply(grid.span, _HEADROOM), *care(value))
    return grid_over((low, high), grid.dtype)


def _stored(editor: Editor, array: np.ndarray, dtype: str) -> Integers:
    grid = grid_over((float(array.min()), float(array.max())), dtype)
    whole = np.asarray(array / grid.step)
    whole += grid.zero
    return Integers(editor.g.const(whole.round(out=whole).clip(*grid.limits, out=whole), dtype), grid)


def _norm_weights(editor: Editor, node: ir.Node, x: Grid) -> dict[ir.Value, Integers]:
    """The HTP wants a norm's scale in uint8, and its bias in int32."""
    scale, *rest = operands(node)[1:3]
    weights = {}
    if (array := constant(scale)) is not None:
        weights[scale] = _stored(editor, array, "uint8")
        for bias in rest:
            if (array := constant(bias)) is not None and bias is not scale:
                step = float(np.float32(max(x.step * weights[scale].grid.step, np.abs(array).max() / 2**30)))
                weights[bias] = Integers(editor.g.const((array / step).round(), "int32"), Grid(step, 0, "int32"))
    return weights
