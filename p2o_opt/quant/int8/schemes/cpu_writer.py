"""Each role of placement.py, in the form of QDQ that onnxruntime's CPU kernels run fastest."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.pixels import (
    TO_NCHW,
    TO_NHWC,
    is_bilinear,
    repeated,
    repeats,
    resized_pixels,
    shuffled,
    wide_shuffle,
)
from p2o_opt.graph.query import argument, attributes, dims, operands, producer
from p2o_opt.optimize.affine import affine
from p2o_opt.quant.int8 import barriers
from p2o_opt.quant.int8.gated import GELU_STEPS, Gated, gated
from p2o_opt.quant.int8.placement import PINNED, Role, clamp, data_inputs
from p2o_opt.quant.int8.qdq import Editor, QuantizedTensor
from p2o_opt.quant.int8.qparams import QParams, qparams_over


class Writer:
    def __init__(self, editor: Editor) -> None:
        self.editor, self.g = editor, editor.g

    def results(self, node: ir.Node, kind: Role) -> list[ir.Value | QuantizedTensor]:
        editor, result = self.editor, node.outputs[0]
        if kind is Role.PINNED:
            return [self.pinned(operands(node)[0], result.meta[PINNED])]
        inputs = [editor.as_integers(value, self.entering) for value in data_inputs(node, kind)]
        x = inputs[0]
        if source := layer(node):
            y = editor.layer(result.name or "", source, x)
            return [y if kind is Role.PRODUCT else editor.quantize(y, editor.qparams[result.name])]
        if kind is Role.CLAMPS:
            return [self.clamped(x, *map(x.qparams.nearest, clamp(node)))]
        if kind is Role.RELABELS:
            return [self.relabelled(node, x)]
        if kind is Role.MOVES:
            return self.moved(node, x)
        if node.op_type == "Concat" and len({each.qparams.unbounded() for each in inputs}) == 1:
            return [
                QuantizedTensor(
                    self.g.Concat(*(each.value for each in inputs), **attributes(node)), x.qparams.unbounded()
                )
            ]
        reals = list(map(editor.real, inputs))
        if kind is Role.SCALES and (line := affine(node)):
            y = self.channelwise(x, self.g.size(line.x, 1) or 1, line.scale, line.shift)
        elif activation := gated(node):
            gate = self.gate(activation, x)
            y = self.g.Mul(reals[0], editor.real(gate)) if gate else replace(activation, x=reals[0]).spelt(self.g)
        elif node.op_type == "Mul" and len(inputs) == 2:
            y = self.g.Mul(*(editor.real(self.widened(a, b)) for a, b in (inputs, inputs[::-1])))
        else:
            y = self.g.emit(node.op_type, *reals, **attributes(node))
        return [editor.quantize(y, editor.qparams[result.name])]

    def entering(self, x: ir.Value, qparams: QParams) -> QuantizedTensor:
        made = self.editor.quantize(barriers.after_float_pool(self.g, x), qparams)
        return replace(made, value=barriers.with_channels_last(self.g, x, made.value))

    def pinned(self, x: ir.Value, qparams: QParams) -> QuantizedTensor:
        have = self.editor.integers.get(x)
        if have is None or have.qparams.unbounded() != qparams.unbounded():
            have = self.editor.quantize(
                x if have is None else barriers.between_scales(self.g, x, have.qparams), qparams
            )
        return self.clamped(have, *qparams.bounds)

    def clamped(self, x: QuantizedTensor, low: int, high: int) -> QuantizedTensor:
        bottom, top = x.qparams.bounds
        if low <= bottom and high >= top:
            return x
        value, low, high = x.value, max(low, bottom), min(high, top)
        if earlier := producer(value, "Clip"):
            value = operands(earlier)[0]
        return QuantizedTensor(self.g.Clip(value, min=low, max=high), replace(x.qparams, low=low, high=high))

    def relabelled(self, node: ir.Node, x: QuantizedTensor) -> ir.Value | QuantizedTensor:
        """The shift is rounded to whole steps. Refitting the next layer's bias takes up the rest."""
        line = affine(node)
        assert line is not None
        scale = x.qparams.scale * line.scale.item()
        zero_point = x.qparams.zero_point - round(line.shift.item() / scale)
        if x.qparams.limits[0] <= zero_point <= x.qparams.limits[1]:
            return QuantizedTensor(x.value, replace(x.qparams, scale=float(np.float32(scale)), zero_point=zero_point))
        return line.emit(self.g)

    def channelwise(self, x: QuantizedTensor, channels: int, scale: np.ndarray, shift: np.ndarray | float) -> ir.Value:
        """A scale and shift for each channel. As a convolution it is faster than a Mul or an Add that broadcasts."""
        scales, shifts = (np.broadcast_to(np.ravel(each), channels).astype(np.float32) for each in (scale, shift))
        conv = Layer("Conv", x.value, scales.reshape(-1, 1, 1, 1), shifts, {"group": channels})
        return self.editor.integer_layer(conv, x).node.outputs[0]

    def gate(self, activation: Gated, x: QuantizedTensor) -> QuantizedTensor | None:
        """What x is multiplied by. A sigmoid is a lookup table, and a hard one is the saturation of the integers."""
        editor, gains, dtype = self.editor, activation.gains, x.qparams.dtype
        unit = qparams_over((0, 1), dtype)
        if activation.kind == "hard":
            if gains is None:
                return self.clipped_gate(x, activation.reach)
            return editor.quantize(self.channelwise(x, len(gains), activation.slope / gains, 0.5), unit)
        if gains is not None:
            span = qparams_over((-activation.reach, activation.reach), dtype)
            x = editor.quantize(self.channelwise(x, len(gains), 1 / gains, 0), span)
        sloped = replace(x.qparams, scale=float(np.float32(x.qparams.scale * activation.slope)))
        sigmoid = self.g.Sigmoid(editor.real(QuantizedTensor(x.value, sloped)))
        if not activation.is_gelu:
            return editor.quantize(sigmoid, unit)
        gate, shut = editor.quantize(sigmoid, replace(unit, scale=1 / (255 + GELU_STEPS))), unit.zero_point + GELU_STEPS
        if gate.qparams.nearest(0.5 + 0.5 * np.tanh(sloped.span[0] / 2)) < shut:  # mostly x saturates just there
            gate = self.clamped(gate, shut, unit.limits[1])
        return QuantizedTensor(gate.value, replace(gate.qparams, scale=1 / (255 - GELU_STEPS), zero_point=shut))

    def clipped_gate(self, x: QuantizedTensor, reach: float) -> QuantizedTensor | None:
        """HardSigmoid with no arithmetic: where its two corners are whole steps, it is the same integers, clipped."""
        half = reach / x.qparams.scale
        low, high = x.qparams.zero_point - round(half), x.qparams.zero_point + round(half)
        if abs(half - round(half)) > 1e-3 or low < x.qparams.limits[0]:
            return None
        gate, scale = self.clamped(x, low, high), float(np.float32(x.qparams.scale / (2 * reach)))
        return QuantizedTensor(gate.value, replace(gate.qparams, scale=scale, zero_point=low))

    def widened(self, x: QuantizedTensor, other: QuantizedTensor) -> QuantizedTensor:
        """A gate of one pixel, repeated along a row: onnxruntime restarts its kernel at each repeat."""
        own, full = dims(x.value) or (), dims(other.value) or ()
        if len(own) != 4 or len(full) != 4 or own[2:] != (1, 1) or 1 in full[2:] or own[1] != full[1]:
            return x
        g = self.g
        width = g.shape(g.Transpose(other.value, perm=TO_NHWC), 2)
        row = g.Expand(g.Transpose(x.value, perm=TO_NHWC), g.vector(1, 1, width, 1))
        return QuantizedTensor(g.Transpose(row, perm=TO_NCHW), x.qparams)

    def blended(self, node: ir.Node, x: QuantizedTensor) -> QuantizedTensor:
        """A bilinear Resize in float, with the channels last. Both conversions take less than its integer kernel."""
        g, editor = self.g, self.editor
        pixels = QuantizedTensor(barriers.as_pixels(g, x.value), x.qparams)
        resized = editor.quantize(resized_pixels(g, node, editor.real(pixels)), x.qparams)
        return QuantizedTensor(g.Transpose(resized.value, perm=TO_NCHW), x.qparams)

    def moved(self, node: ir.Node, x: QuantizedTensor) -> list[ir.Value | QuantizedTensor]:
        g, editor = self.g, self.editor
        if factors := repeats(node):  # onnxruntime keeps integers channels last, where its Resize is slow
            return [QuantizedTensor(repeated(g, x.value, factors), x.qparams)]
        if wide := wide_shuffle(node):
            return [QuantizedTensor(shuffled(g, x.value, *wide), x.qparams)]
        if is_bilinear(node):
            return [self.blended(node, x)]
        if node.op_type in ("Slice", "Split") or (node.op_type == "Resize" and argument(node, "mode") == "linear"):
            parts = g.emit(node.op_type, x.value, *node.inputs[1:], outputs=len(node.outputs), **attributes(node))
            return [QuantizedTensor(part, x.qparams) for part in parts]
        moved = g.emit(node.op_type, editor.real(x), *node.inputs[1:], outputs=len(node.outputs), **attributes(node))
        return [replace(editor.quantize(value, x.qparams), qparams=x.qparams) for value in moved]
