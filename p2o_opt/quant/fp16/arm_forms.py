"""The forms that one float32 tensor takes on ARM's float16 path, and the conversions between them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.fp16_kernels import to_first, to_last
from p2o_opt.graph.model import opset_of
from p2o_opt.graph.query import constant, dims, same_dim
from p2o_opt.quant.fp16.ranges import SMALLEST, delicate, peak
from p2o_opt.runtime.shapes import Sizes

_WIDE = 64  # channels, from which the 150 instructions that a kernel spends on each pixel cost less than transposing
_RESCALED_ABOVE = 2048  # a 32nd of float16's range: rescaling is free, so it leaves more room than it must


@dataclass(frozen=True)
class Form:
    half: bool = False
    last: bool = False  # whether axis 1 has moved to the end
    scale: float = 1  # the tensor is stored divided by this power of two, which changes no digit


PLAIN = Form()


def scale_for(magnitude: float) -> float:
    return 2.0 ** math.ceil(math.log2(magnitude / _RESCALED_ABOVE)) if magnitude > _RESCALED_ABOVE else 1.0


class Forms:
    """Maps each tensor of the float32 graph to those that stand for it. New nodes go to `g`."""

    def __init__(self, model: ir.Model, peaks: Mapping[str, float], shapes: Sizes) -> None:
        self.g = Builder(opset_of(model))
        self._peaks, self._shapes, self._delicate = peaks, shapes, delicate(model)
        self._native: dict[ir.Value, Form] = {}
        self._made: dict[tuple[ir.Value, Form], ir.Value] = {}

    def peak(self, x: ir.Value) -> float:
        return peak(x, self._peaks)

    def fits(self, x: ir.Value) -> bool:
        """Whether float16 holds x, at some scale."""
        return x not in self._delicate and (self.peak(x) == 0 or SMALLEST <= self.peak(x) < 1e12)

    def sizes(self, x: ir.Value) -> tuple[int, ...]:
        """For the first sample. Without one, a dynamic size counts as 64."""
        guessed = tuple(size if isinstance(size, int) else 64 for size in dims(x) or ())
        return self._shapes.get(x.name or "", guessed)

    def is_same_size(self, a: ir.Value, b: ir.Value) -> bool:
        """Dynamic sizes must agree on the sample, and be over 1 but for the batch. The kernel checks them again."""
        first, second = dims(a) or (), dims(b) or ()
        if len(first) != len(second) or self.sizes(a) != self.sizes(b):
            return False
        for axis, (p, q, size) in enumerate(zip(first, second, self.sizes(a), strict=True)):
            may_broadcast = 1 in (p, q) or (axis > 0 and size == 1) or not self._shapes
            if may_broadcast and not same_dim(p, q):
                return False
        return True

    def is_wide_half(self, x: ir.Value) -> bool:
        form = self.native(x)
        return form.half and form.last and (self.g.size(x, 1) or 0) >= _WIDE

    def native(self, x: ir.Value) -> Form:
        """The form in which x is computed."""
        return self._native.get(x, PLAIN)

    def half(self, x: ir.Value, last: bool) -> Form:
        """The float16 form of x that is cheapest to get."""
        native = self.native(x)
        return Form(True, last, native.scale if native.half else scale_for(self.peak(x)))

    def define(self, x: ir.Value, form: Form, computed: ir.Value) -> None:
        shape = dims(x)
        computed.type = ir.TensorType(ir.DataType.FLOAT16 if form.half else ir.DataType.FLOAT)
        if shape is not None:
            computed.shape = ir.Shape([shape[axis] for axis in to_last(len(shape))] if form.last else shape)
        computed.name = f"{x.name}.{'half' if form.half else 'last'}"
        self._native[x], self._made[x, form] = form, computed

    def get(self, x: ir.Value, form: Form) -> ir.Value:
        if form == PLAIN and x not in self._native:
            return x
        if (x, form) not in self._made:
            self._made[x, form] = self._converted(x, form)
        return self._made[x, form]

    def _converted(self, x: ir.Value, form: Form) -> ir.Value:
        """One step from another form. Tensors are transposed in float16, where they are smaller."""
        g, native, array = self.g, self.native(x), constant(x)
        if array is not None:
            array = array.transpose(to_last(array.ndim)) if form.last else array
            return g.const(array / np.float32(form.scale), "float16" if form.half else "float32")
        if form.last != native.last and (form.half or not native.half):
            order = to_last if form.last else to_first
            return g.Transpose(self.get(x, replace(form, last=native.last)), perm=order(g.rank(x)))
        if form.half:
            wide = self.get(x, Form(last=form.last))
            return g.cast(wide if form.scale == 1 else g.Mul(wide, 1 / form.scale), "float16")
        wide = g.cast(self.get(x, replace(native, last=form.last)), "float32")
        return wide if native.scale == 1 else g.Mul(wide, native.scale)

    def repeat(self, node: ir.Node, inputs: Sequence[ir.Value | None], form: Form, **changed: object) -> None:
        """The node again, on other inputs and with some attributes changed, as the source of its results."""
        settings = {**node.attributes, **changed}
        twin = ir.node(node.op_type, inputs, settings, num_outputs=len(node.outputs))  # type: ignore[arg-type]
        self.g.nodes.append(twin)
        for result, computed in zip(node.outputs, twin.outputs, strict=True):
            self.define(result, form, computed)
