"""One call of onnxruntime's float16 convolution: a layer, an addend and an activation."""

import math
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.fp16_kernels import DOMAIN, FUSED_CONV
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.query import argument, operands, rank, sole_user
from p2o_opt.optimize.affine import affine
from p2o_opt.quant.fp16.arm_forms import Form, Forms, scale_for
from p2o_opt.quant.fp16.ranges import LARGEST

_FEW_PIXELS = 4  # the kernel computes six at a time, so below this float32 is faster
_WEIGHT_ERROR = 2e-3  # ten times what rounding costs weights that are well inside float16's range


@dataclass(frozen=True)
class Activation:
    name: str
    parameters: tuple[float, ...] = ()

    @property
    def is_bounded(self) -> bool:
        return self.name in ("Sigmoid", "Tanh", "HardSigmoid")

    def on_scaled(self, scale: float) -> "Activation | None":
        """For an input divided by `scale`. The result is divided by it too, unless it is bounded."""
        if scale == 1 or self.name in ("Relu", "LeakyRelu"):
            return self
        if self.name == "Clip":
            return replace(self, parameters=tuple(bound / scale for bound in self.parameters))
        if self.name == "HardSigmoid":
            return replace(self, parameters=(self.parameters[0] * scale, self.parameters[1]))
        return None


def activation(node: ir.Node) -> Activation | None:
    """The node as an activation that the kernel can apply."""
    match node.op_type:
        case "Relu" | "Sigmoid" | "Tanh" | "HardSwish":
            return Activation(node.op_type)
        case "LeakyRelu":
            return Activation(node.op_type, (argument(node, "alpha", 0.01),))
        case "HardSigmoid":
            return Activation(node.op_type, (argument(node, "alpha", 0.2), argument(node, "beta", 0.5)))
        case "Clip":
            bounds = argument(node, "min", -np.inf), argument(node, "max", np.inf)
            return None if None in bounds or bounds[0] > bounds[1] else Activation(node.op_type, bounds)
    return None


@dataclass(frozen=True)
class FusedConv:
    """A MatMul or Gemm is a 1x1 convolution of a tensor whose channels are last already."""

    layer: Layer
    peak: float  # of the sums, before the activation
    addend: ir.Value | None = None
    activation: Activation | None = None

    def emit(self, forms: Forms, result: ir.Value) -> bool:
        """Compute `result`. False if float16 cannot hold the weights or the sums."""
        g, linear, last = forms.g, self.layer, self.layer.is_conv
        source = forms.half(linear.x, last)
        scale = scale_for(self.peak) if self.addend is None else forms.half(self.addend, last).scale
        if self.activation and not self.activation.on_scaled(scale):
            scale = 1
        applied = self.activation and self.activation.on_scaled(scale)
        weight = _halved(linear.weight * np.float32(source.scale / scale))
        bias = _halved(np.zeros(linear.outputs) if linear.bias is None else linear.bias / scale, exact=False)
        if weight is None or bias is None or self.peak / scale > LARGEST:
            return False

        x = forms.get(linear.x, source)
        addend = [] if self.addend is None else [forms.get(self.addend, Form(True, last, scale))]
        leading = None if last else g.shape(x, range(g.rank(x) - 1))
        if leading is not None:
            x, *addend = _as_rows(g, leading, [x, *addend], [linear.inputs, linear.outputs])
        if not last:
            weight = weight.T.reshape(linear.outputs, linear.inputs, 1)
        settings = dict(linear.attributes)
        if linear.groups > 1 and not linear.is_depthwise and bias.any():
            # onnxruntime 1.20 gives every group the first one's bias, so a depthwise convolution adds it.
            x, addend = g.custom(DOMAIN, FUSED_CONV, x, g.const(weight), None, *addend, like=x, **settings), []
            x.shape = ir.Shape([None] * (weight.ndim - 1) + [linear.outputs])
            weight, settings = np.ones([linear.outputs] + [1] * (weight.ndim - 1), "float16"), {"group": linear.outputs}
        if applied:
            settings["activation"] = applied.name
            if applied.parameters:
                settings["activation_params"] = [float(number) for number in applied.parameters]
        y = g.custom(DOMAIN, FUSED_CONV, x, g.const(weight), g.const(bias), *addend, like=x, **settings)
        if leading is not None:
            y.shape = ir.Shape([None, None, linear.outputs])
            y = g.Reshape(y, g.vector(leading, linear.outputs), allowzero=1)
        forms.define(result, Form(True, last, 1 if applied and applied.is_bounded else scale), y)
        return True


class Convolutions:
    """Starts a fused convolution at each layer, and grows it over the nodes that follow."""

    def __init__(self, forms: Forms, fuses_hard_swish: bool) -> None:
        self.forms, self._fuses_hard_swish = forms, fuses_hard_swish
        self.layers: list[str] = []
        self.out_of_range: list[str] = []
        self._making: dict[ir.Value, FusedConv] = {}

    def take(self, node: ir.Node) -> bool:
        if linear := layer(node):
            return self._start(linear, node.outputs[0])
        if not self.forms.fits(node.outputs[0]) or (node.op_type == "HardSwish" and not self._fuses_hard_swish):
            return False
        sources = [x for x in operands(node) if x in self._making and sole_user(x) is node]
        starts = [(self._making[x], x) for x in sources]
        if node.op_type not in ("Relu", "LeakyRelu", "Sigmoid"):  # two have kernels, and float32 fuses x * Sigmoid(x)
            starts += [(self._identity(x), x) for x in operands(node) if self.forms.is_wide_half(x)]
        return any(self._emit(self._extended(conv, x, node), node.outputs[0]) for conv, x in starts)

    def _start(self, linear: Layer, result: ir.Value) -> bool:
        forms, sizes = self.forms, self.forms.sizes(result)
        pixels = sizes[2:] if linear.is_conv else sizes[1:-1] or sizes[:1]
        if linear.op_type == "ConvTranspose" or rank(linear.x) not in (2, 3, 4) or math.prod(pixels) < _FEW_PIXELS:
            return False
        fits = forms.fits(linear.x) and forms.fits(result)
        done = fits and self._emit(FusedConv(linear, forms.peak(result)), result)
        (self.layers if done else self.out_of_range).append(result.name or "")
        return done

    def _emit(self, conv: FusedConv | None, result: ir.Value) -> bool:
        if conv is None or not conv.emit(self.forms, result):
            return False
        self._making[result] = conv
        return True

    def _identity(self, x: ir.Value) -> FusedConv:
        """A 1x1 depthwise convolution that does nothing yet."""
        g = self.forms.g
        ones = np.ones([g.size(x, 1) or 0, *[1] * (g.rank(x) - 1)], "float32")
        return FusedConv(Layer("Conv", x, ones, None, {"group": len(ones)}), self.forms.peak(x))

    def _extended(self, conv: FusedConv, x: ir.Value, node: ir.Node) -> FusedConv | None:
        """The convolution that makes x, followed by the node."""
        if conv.activation:
            return None
        if applied := activation(node):
            return replace(conv, activation=applied)
        if conv.addend is not None:
            return None
        conv = replace(conv, peak=max(conv.peak, self.forms.peak(node.outputs[0])))
        if line := affine(node):
            vectors = line.along(conv.layer.axis, conv.layer.outputs)
            return vectors and replace(conv, layer=conv.layer.scale_outputs(vectors[0]).shift_outputs(vectors[1]))
        # The depthwise kernel, which also takes a single channel, adds one pixel of the addend to six in a row.
        if node.op_type in ("Add", "Sum") and len(node.inputs) == 2 and conv.layer.blocks().shape[1:3] != (1, 1):
            first, second = operands(node)
            other = second if first is x else first
            if self.forms.native(other).half and self.forms.is_same_size(x, other):
                return replace(conv, addend=other)
        return None


def _as_rows(g: Builder, leading: ir.Value, tensors: list[ir.Value], widths: list[int]) -> list[ir.Value]:
    """Each as one image of a row of pixels. The kernel takes no image without pixels, so no rows become no image."""
    rows = g.ReduceProd(leading)
    sizes = g.vector(g.Min(rows, 1), g.Max(rows, 1))
    return [g.Reshape(x, g.vector(sizes, width), allowzero=1) for x, width in zip(tensors, widths, strict=False)]


def _halved(array: np.ndarray, exact: bool = True) -> np.ndarray | None:
    """None if it overflows or, where it must be `exact`, loses digits."""
    if not np.abs(array).max() <= 65504:
        return None
    half = array.astype(np.float16)
    return None if exact and np.linalg.norm(half - array) > _WEIGHT_ERROR * np.linalg.norm(array) else half
