"""Replacing float nodes by the same nodes between DequantizeLinear and QuantizeLinear."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir
from msgspec.structs import replace

from p2o_opt.graph.builder import Builder, const
from p2o_opt.graph.layers import Layer
from p2o_opt.graph.model import discard, opset_of
from p2o_opt.profiles.quantize import Quantize
from p2o_opt.quant.grid import Grid
from p2o_opt.quant.weights import Rounded, finest_steps, largest_pair, must_not_saturate, rounded, rows_of, with_rows


@dataclass(frozen=True)
class Integers:
    value: ir.Value
    grid: Grid


@dataclass
class QuantizedLayer:
    """A layer in the quantized graph, whose constants can still be replaced."""

    source: Layer
    node: ir.Node
    input_step: float
    settings: Quantize

    def steps_for(self, rows: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """As fine as the weights allow, but coarse enough for the bias to fit 32 bits."""
        steps = finest_steps(rows, must_not_saturate(self.source, self.settings), self.settings.per_channel)
        steps = np.maximum(steps, np.abs(bias) / self.input_step / 2**29).astype(np.float32)
        return steps if self.settings.per_channel else np.full_like(steps, steps.max())

    def store(self, weights: Rounded, bias: np.ndarray) -> None:
        unsigned = must_not_saturate(self.source, self.settings) and largest_pair(weights.rows).max() > 128
        offset, dtype = (128, "uint8") if unsigned else (0, "int8")  # x86 multiplies two unsigned bytes exactly
        steps = weights.steps if self.settings.per_channel else weights.steps[0]
        integers = with_rows(self.source, weights.rows + offset).weight
        self._fill(1, const(integers, dtype), const(steps, "float32"), const(np.full(steps.shape, offset), dtype))
        if len(self.node.inputs) > 2:
            steps = (steps * np.float32(self.input_step)).astype(np.float32)
            self._fill(2, const(np.rint(bias / steps).clip(-(2**30), 2**30), "int32"), const(steps))

    def _fill(self, index: int, *constants: ir.Value) -> None:
        dequantize = self.node.inputs[index].producer()  # type: ignore[union-attr]
        assert dequantize is not None
        for position, value in enumerate(constants):
            dequantize.replace_input_with(position, value)


class Editor:
    """Edits a model in place, from its first node to its last. Each result keeps its name, on a float tensor."""

    def __init__(self, model: ir.Model, settings: Quantize, grids: Mapping[str | None, Grid]) -> None:
        self.graph, self.settings, self.grids = model.graph, settings, grids
        self.g = Builder(opset_of(model))
        self.integers: dict[ir.Value, Integers] = {}  # behind each float tensor that has some
        self.layers: dict[str, QuantizedLayer] = {}
        self._converted: dict[ir.Value, Integers] = {}
        self._reals: dict[tuple[ir.Value, Grid], ir.Value] = {}
        self._constants: dict[Grid, tuple[ir.Value, ir.Value]] = {}

    def as_integers(self, x: ir.Value, convert: Callable[[ir.Value, Grid], Integers]) -> Integers:
        """Those behind x or, if it was computed in float, x converted to its grid once for all its readers."""
        if x not in self.integers and x not in self._converted:
            self._converted[x] = convert(x, self.grids[x.name])
        return self.integers.get(x) or self._converted[x]

    def quantize(self, x: ir.Value, grid: Grid) -> Integers:
        return Integers(self.g.QuantizeLinear(x, *self._parameters(grid)), grid.unbounded())

    def real(self, x: Integers) -> ir.Value:
        key = x.value, x.grid.unbounded()
        if key not in self._reals:
            self._reals[key] = self.g.DequantizeLinear(x.value, *self._parameters(x.grid))
        return self._reals[key]

    def _parameters(self, grid: Grid) -> tuple[ir.Value, ir.Value]:
        return self._constants.setdefault(grid.unbounded(), (const(grid.step, "float32"), const(grid.zero, grid.dtype)))

    def layer(self, name: str, source: Layer, x: Integers, trained: Rounded | None = None) -> ir.Value:
        """The layer's float result."""
        g, settings = self.g, self.settings
        if source.op_type == "ConvTranspose" and source.groups > 1:
            settings = replace(settings, per_channel=False)
        axes = (int(source.op_type != "Conv"), 0) if settings.per_channel else (None, None)
        weight, bias = (
            g.DequantizeLinear(const(np.zeros(shape, np.int8)), const(1.0), *zero, axis=axis)
            for shape, zero, axis in zip(
                (source.weight.shape, source.outputs), ([const(0, "int8")], []), axes, strict=True
            )
        )
        inputs = [self.real(x), weight] + [bias] * (source.op_type != "MatMul")
        result = g.emit(source.op_type, *inputs, **source.attributes)
        result.name = f"{name}.unrounded"
        made = self.layers[name] = QuantizedLayer(source, g.nodes[-1], x.grid.step, settings)
        rows, offsets = rows_of(source), np.zeros(source.outputs) if source.bias is None else source.bias
        steps = made.steps_for(rows, offsets)
        if trained is not None and settings.per_channel:
            overflows = np.abs(offsets) / x.grid.step / 2**29 > trained.steps
            steps = np.where(overflows, steps, trained.steps)
            made.store(Rounded(np.rint(rows / steps[:, None]).clip(-128, 127), steps), offsets)
        else:
            made.store(rounded(rows, steps), offsets)
        return result

    def flush(self, before: ir.Node) -> None:
        """Put what has been built into the graph."""
        if self.g.nodes:
            self.graph.insert_before(before, self.g.nodes)
        self.g.nodes = []

    def replace(self, node: ir.Node, results: Sequence[ir.Value | Integers]) -> None:
        for old, result in zip(node.outputs, results, strict=True):
            new = result
            if isinstance(result, Integers):
                self._reals.pop((result.value, result.grid.unbounded()), None)  # that one has a name of its own
                new = self.real(result)
                self.integers[new] = result
            assert isinstance(new, ir.Value)
            new.name, new.shape = old.name, old.shape
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        self.flush(node)
        discard(node)


def fenced(g: Builder, x: ir.Value) -> ir.Value:
    """x again, behind a node that onnxruntime moves no rounding across."""
    return g.Max(x, np.finfo(np.float32).min)
