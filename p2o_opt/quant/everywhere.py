"""QDQ around every float operator, for compilers that run nothing in float."""

import onnx_ir as ir

from p2o_opt.graph.layers import layer
from p2o_opt.graph.query import RESHAPES, attributes, constant, operands
from p2o_opt.quant.grid import grid_over
from p2o_opt.quant.placement import PINNED
from p2o_opt.quant.qdq import Editor, Integers
from p2o_opt.quant.ranges import Ranges
from p2o_opt.quant.weights import already_rounded, rows_of

_KEEP_GRID = (*RESHAPES, "Transpose", "MaxPool", "Slice", "Split", "DepthToSpace", "Gather", "Resize", "Tile", "Expand")
_SETTINGS_AFTER_FIRST = (*_KEEP_GRID, "Clip", "Pad", "Pow")  # their other float inputs are parameters, not data


def write_everywhere(editor: Editor, layers: set[str], ranges: Ranges, trained: bool) -> None:
    values = [*editor.graph.inputs, *(value for node in editor.graph for value in node.outputs)]
    grids = {v.name: v.meta.get(PINNED) or ranges.grid(v) for v in values if v.dtype == ir.DataType.FLOAT}
    converted: dict[ir.Value, Integers] = {}

    def integers(x: ir.Value, dtype: str) -> Integers:
        if x not in editor.integers and x not in converted:
            array = constant(x)
            grid = grids[x.name] if array is None else grid_over((array.min(), array.max()), dtype)
            assert grid is not None
            if array is None:
                converted[x] = editor.quantize(x, grid)
            else:
                whole = (array / grid.step + grid.zero).round().clip(*grid.limits)
                converted[x] = Integers(editor.g.const(whole, dtype), grid)
        return editor.integers.get(x) or converted[x]

    for node in list(editor.graph):
        found, name = layer(node), node.outputs[0].name or ""
        data = operands(node)[: 1 if found or node.op_type in _SETTINGS_AFTER_FIRST else None]
        floats = [value for value in (*data, *node.outputs) if value.dtype == ir.DataType.FLOAT]
        unknown = any(constant(value) is None and not grids.get(value.name) for value in floats)
        if node.domain or node.op_type in ("If", "Loop", "Cast") or not floats or unknown or (found and name not in layers):
            continue
        dtype = "uint8" if node.op_type == "LayerNormalization" else ranges.dtype
        inputs = {value: integers(value, dtype) for value in data if value in floats}
        if found:
            results = [editor.layer(name, found, inputs[found.x], already_rounded(rows_of(found)) if trained else None)]
        else:
            reals = [editor.real(inputs[value]) if value in inputs else value for value in node.inputs]
            results = editor.g.emit(node.op_type, *reals, outputs=len(node.outputs), **attributes(node))
        kept = inputs[data[0]].grid if node.op_type in _KEEP_GRID and inputs else None
        targets = [kept or grids.get(old.name) if old in floats else None for old in node.outputs]
        editor.replace(node, [editor.quantize(y, grid) if grid else y for y, grid in zip(results, targets, strict=True)])
