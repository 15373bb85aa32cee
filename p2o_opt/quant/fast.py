"""QDQ for onnxruntime's CPU kernels: each role of placement.py in the form that runs fastest."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.layers import layer
from p2o_opt.graph.pixels import TO_NCHW, TO_NHWC, repeated, repeats, shuffled, wide_shuffle
from p2o_opt.graph.query import attributes, dims, operands, producer, rank
from p2o_opt.optimize.affine import affine
from p2o_opt.quant.grid import Grid
from p2o_opt.quant.placement import PINNED, Role, clamp, data_inputs, place
from p2o_opt.quant.qdq import Editor, Integers, fenced
from p2o_opt.quant.weights import already_rounded, rows_of


def write_fast(editor: Editor, layers: set[str], trained: bool) -> None:
    writer = _Writer(editor, trained)
    for node, kind in place(editor.graph, layers, lambda value: value.name in editor.grids).items():
        editor.replace(node, writer.results(node, kind))
    for node in editor.graph:
        if node.op_type == "Shape" and (x := editor.integers.get(operands(node)[0])):
            node.replace_input_with(0, x.value)


class _Writer:
    def __init__(self, editor: Editor, trained: bool) -> None:
        self.editor, self.g, self.trained = editor, editor.g, trained

    def results(self, node: ir.Node, kind: Role) -> list[ir.Value | Integers]:
        editor, result = self.editor, node.outputs[0]
        if kind is Role.PINNED:
            return [self.pinned(operands(node)[0], result.meta[PINNED])]
        inputs = [editor.as_integers(value, self.entering) for value in data_inputs(node, kind)]
        x = inputs[0]
        if found := layer(node):
            y = editor.layer(result.name or "", found, x, already_rounded(rows_of(found)) if self.trained else None)
            return [y if kind is Role.PRODUCT else editor.quantize(y, editor.grids[result.name])]
        if kind is Role.CLAMPS:
            return [self.clamped(x, *map(x.grid.nearest, clamp(node)))]
        if kind is Role.RELABELS:
            return [self.relabelled(node, x)]
        if kind is Role.MOVES:
            return self.moved(node, x)
        reals = list(map(editor.real, inputs))
        if node.op_type == "HardSwish" and (gate := self.hard_gate(x)):
            y = self.g.Mul(reals[0], editor.real(gate))
        elif node.op_type == "Mul" and len(inputs) == 2:
            y = self.g.Mul(*(editor.real(self.widened(a, b)) for a, b in (inputs, inputs[::-1])))
        else:
            y = self.g.emit(node.op_type, *reals, **attributes(node))
        return [editor.quantize(y, editor.grids[result.name])]

    def entering(self, x: ir.Value, grid: Grid) -> Integers:
        """A float tensor in integers, such that onnxruntime runs all that follows with the channels last."""
        g = self.g
        pooled = producer(x, "MaxPool")  # it would move the rounding up, and pool bytes with the channels first
        made = self.editor.quantize(fenced(g, x) if pooled else x, grid)
        if rank(x) != 4 or 1 in (dims(x) or ())[2:] or all(layer(user) for user in x.consumers()):
            return made
        pixels = g.Reshape(g.Transpose(made.value, perm=TO_NHWC), [0, 0, 0, 0])  # no Transpose cancels across this
        return Integers(g.Transpose(pixels, perm=TO_NCHW), made.grid)

    def pinned(self, x: ir.Value, grid: Grid) -> Integers:
        have = self.editor.integers.get(x)
        if have is None or have.grid.unbounded() != grid.unbounded():
            have = self.editor.quantize(x if have is None else self.apart(x, have.grid), grid)
        return self.clamped(have, *grid.bounds)

    def apart(self, x: ir.Value, grid: Grid) -> ir.Value:
        """x, in a form that onnxruntime does not merge with the grid before it."""
        return self.g.Clip(x, min=np.float32(grid.span[0]))

    def clamped(self, x: Integers, low: int, high: int) -> Integers:
        bottom, top = x.grid.bounds
        if low <= bottom and high >= top:
            return x
        value, low, high = x.value, max(low, bottom), min(high, top)
        if earlier := producer(value, "Clip"):
            value = operands(earlier)[0]
        return Integers(self.g.Clip(value, min=low, max=high), replace(x.grid, low=low, high=high))

    def relabelled(self, node: ir.Node, x: Integers) -> ir.Value | Integers:
        """The shift is rounded to whole steps. Refitting the next layer's bias takes up the rest."""
        line = affine(node)
        assert line is not None
        step = x.grid.step * line.scale.item()
        zero = x.grid.zero - round(line.shift.item() / step)
        if x.grid.limits[0] <= zero <= x.grid.limits[1]:
            return Integers(x.value, replace(x.grid, step=float(np.float32(step)), zero=zero))
        return line.emit(self.g)

    def hard_gate(self, x: Integers) -> Integers | None:
        """HardSigmoid with no arithmetic: where -3 and 3 are on the grid, it is the same integers, clipped."""
        half = 3 / x.grid.step
        low, high = x.grid.zero - round(half), x.grid.zero + round(half)
        if abs(half - round(half)) > 1e-3 or low < x.grid.limits[0]:
            return None
        gate = self.clamped(x, low, high)
        return Integers(gate.value, replace(gate.grid, step=float(np.float32(x.grid.step / 6)), zero=low))

    def widened(self, x: Integers, other: Integers) -> Integers:
        """A gate of one pixel, repeated along a row: onnxruntime restarts its kernel at each repeat."""
        own, full = dims(x.value) or (), dims(other.value) or ()
        if len(own) != 4 or len(full) != 4 or own[2:] != (1, 1) or 1 in full[2:] or own[1] != full[1]:
            return x
        g = self.g
        width = g.shape(g.Transpose(other.value, perm=TO_NHWC), 2)
        row = g.Expand(g.Transpose(x.value, perm=TO_NHWC), g.vector(1, 1, width, 1))
        return Integers(g.Transpose(row, perm=TO_NCHW), x.grid)

    def moved(self, node: ir.Node, x: Integers) -> list[ir.Value | Integers]:
        g, editor = self.g, self.editor
        if factors := repeats(node):  # onnxruntime keeps integers channels last, where its Resize is slow
            return [Integers(repeated(g, x.value, factors), x.grid)]
        if wide := wide_shuffle(node):
            return [Integers(shuffled(g, x.value, *wide), x.grid)]
        moved = g.emit(node.op_type, editor.real(x), *node.inputs[1:], outputs=len(node.outputs), **attributes(node))
        return [replace(editor.quantize(value, x.grid), grid=x.grid) for value in moved]
