"""Replacing float nodes by the same nodes between DequantizeLinear and QuantizeLinear."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from msgspec.structs import replace

from p2o_opt.graph.builder import Builder, const
from p2o_opt.graph.layers import Layer
from p2o_opt.graph.model import discard, opset_of
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.quant.int8.placement import Role
from p2o_opt.quant.int8.plan import Plan
from p2o_opt.quant.int8.qparams import QParams
from p2o_opt.quant.weights import (
    QuantizedWeights,
    already_rounded,
    finest_scales,
    largest_pair,
    must_not_saturate,
    rounded,
    rows_of,
    with_rows,
)


@dataclass(frozen=True)
class QuantizedTensor:
    value: ir.Value
    qparams: QParams


@dataclass
class QuantizedLayer:
    """A layer in the quantized graph, whose constants can still be replaced."""

    source: Layer
    node: ir.Node
    input_scale: float
    settings: QuantConfig
    float_bias: bool

    def scales_for(self, rows: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """As fine as the weights allow, but coarse enough for the bias to fit 32 bits."""
        scales = finest_scales(rows, must_not_saturate(self.source, self.settings), self.settings.per_channel)
        scales = np.maximum(scales, np.abs(bias) / self.input_scale / 2**29).astype(np.float32)
        return scales if self.settings.per_channel else np.full_like(scales, scales.max())

    def store(self, weights: QuantizedWeights, bias: np.ndarray) -> None:
        unsigned = must_not_saturate(self.source, self.settings) and largest_pair(weights.rows).max() > 128
        offset, dtype = (128, "uint8") if unsigned else (0, "int8")  # x86 multiplies two unsigned bytes exactly
        scales = weights.scales if self.settings.per_channel else weights.scales[0]
        integers = with_rows(self.source, weights.rows + offset).weight
        self._fill(1, const(integers, dtype), const(scales, "float32"), const(np.full(scales.shape, offset), dtype))
        if len(self.node.inputs) > 2 and self.float_bias:
            self.node.replace_input_with(2, const(bias, "float32"))
        elif len(self.node.inputs) > 2:
            scales = (scales * np.float32(self.input_scale)).astype(np.float32)
            self._fill(2, const(np.rint(bias / scales).clip(-(2**30), 2**30), "int32"), const(scales))

    def restore_floats(self) -> None:
        bias = np.zeros(self.source.outputs) if self.source.bias is None else self.source.bias
        for index, array in zip(range(1, len(self.node.inputs)), (self.source.weight, bias), strict=False):
            self.node.replace_input_with(index, const(array, "float32"))

    def _fill(self, index: int, *constants: ir.Value) -> None:
        dequantize = self.node.inputs[index].producer()  # type: ignore[union-attr]
        assert dequantize is not None
        for position, value in enumerate(constants):
            dequantize.replace_input_with(position, value)


class Editor:
    """Edits a model in place, from its first node to its last. Each result keeps its name, on a float tensor."""

    def __init__(self, model: ir.Model, plan: Plan) -> None:
        self.graph, self.plan, self.settings, self.qparams = model.graph, plan, plan.settings, plan.qparams
        self.g = Builder(opset_of(model))
        self.integers: dict[ir.Value, QuantizedTensor] = {}  # behind each float tensor that has some
        self.layers: dict[str, QuantizedLayer] = {}
        self._converted: dict[ir.Value, QuantizedTensor] = {}
        self._reals: dict[tuple[ir.Value, QParams], ir.Value] = {}
        self._constants: dict[QParams, tuple[ir.Value, ir.Value]] = {}

    def planned(self) -> list[tuple[ir.Node, Role]]:
        """The nodes to replace, in order."""
        return [(node, role) for node in self.graph if (role := self.plan.roles.get(node.outputs[0].name))]

    def as_integers(self, x: ir.Value, convert: Callable[[ir.Value, QParams], QuantizedTensor]) -> QuantizedTensor:
        """Those behind x or, if it was computed in float, x converted to its scale once for all its consumers."""
        if x not in self.integers and x not in self._converted:
            self._converted[x] = convert(x, self.qparams[x.name])
        return self.integers.get(x) or self._converted[x]

    def quantize(self, x: ir.Value, qparams: QParams) -> QuantizedTensor:
        return QuantizedTensor(self.g.QuantizeLinear(x, *self._parameters(qparams)), qparams.unbounded())

    def real(self, x: QuantizedTensor) -> ir.Value:
        key = x.value, x.qparams.unbounded()
        if key not in self._reals:
            self._reals[key] = self.g.DequantizeLinear(x.value, *self._parameters(x.qparams))
        return self._reals[key]

    def _parameters(self, qparams: QParams) -> tuple[ir.Value, ir.Value]:
        return self._constants.setdefault(
            qparams.unbounded(), (const(qparams.scale, "float32"), const(qparams.zero_point, qparams.dtype))
        )

    def layer(self, name: str, source: Layer, x: QuantizedTensor) -> ir.Value:
        """The float result of one of the model's own layers."""
        self.layers[name] = self.integer_layer(source, x)
        result = self.layers[name].node.outputs[0]
        result.name = f"{name}.unrounded"
        return result

    def integer_layer(self, source: Layer, x: QuantizedTensor) -> QuantizedLayer:
        g, settings = self.g, self.settings
        if source.op_type == "ConvTranspose" and source.groups > 1:
            settings = replace(settings, per_channel=False)
        axes = (int(source.op_type != "Conv"), 0) if settings.per_channel else (None, None)
        weight, bias = (
            g.DequantizeLinear(const(np.zeros(shape, np.int8)), const(1.0), *zero_point, axis=axis)
            for shape, zero_point, axis in zip(
                (source.weight.shape, source.outputs), ([const(0, "int8")], []), axes, strict=True
            )
        )
        inputs = [self.real(x), weight] + [bias] * (source.op_type != "MatMul")
        g.emit(source.op_type, *inputs, **source.attributes)
        made = QuantizedLayer(source, g.nodes[-1], x.qparams.scale, settings, self.plan.float_biases)
        rows, offsets = rows_of(source), np.zeros(source.outputs) if source.bias is None else source.bias
        scales = made.scales_for(rows, offsets)
        trained = already_rounded(rows) if self.plan.trained else None
        if trained is not None and settings.per_channel:
            overflows = np.abs(offsets) / x.qparams.scale / 2**29 > trained.scales
            scales = np.where(overflows, scales, trained.scales)
            made.store(QuantizedWeights(np.rint(rows / scales[:, None]).clip(-128, 127), scales), offsets)
        else:
            made.store(rounded(rows, scales), offsets)
        return made

    def flush(self, before: ir.Node) -> None:
        """Put what has been built into the graph."""
        if self.g.nodes:
            self.graph.insert_before(before, self.g.nodes)
        self.g.nodes = []

    def replace(self, node: ir.Node, results: Sequence[ir.Value | QuantizedTensor]) -> None:
        for old, result in zip(node.outputs, results, strict=True):
            new = result
            if isinstance(result, QuantizedTensor):
                self._reals.pop((result.value, result.qparams.unbounded()), None)  # that one has a name of its own
                new = self.real(result)
                self.integers[new] = result
            assert isinstance(new, ir.Value)
            new.name, new.shape = old.name, old.shape
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        self.flush(node)
        discard(node)
