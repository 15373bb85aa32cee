"""Layer-wise reconstruction: each layer in turn is refitted to give the float result from the input that it now gets.

Least squares moves the weights a little, to undo what rounding did upstream. GPTQ then rounds them. Last, bias
correction takes up the mean error.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np
from threadpoolctl import threadpool_limits

from p2o_opt.graph.layers import Layer
from p2o_opt.graph.query import operands, scalar
from p2o_opt.quant.int8.algorithms.gptq import gptq
from p2o_opt.quant.int8.algorithms.stepper import Stepper
from p2o_opt.quant.int8.qdq import QuantizedLayer
from p2o_opt.quant.weights import rounded, rows_of

_MOST_POSITIONS, _FEWEST_POSITIONS = 16_000, 2_000  # at which one layer is fitted
_POSITIONS_PER_WEIGHT = 16  # of one output
_CHEAP_NUMBERS = 1_000_000  # a narrow layer gets more positions, until its patches hold this many
_MOST_HELD = 80_000_000  # numbers, in the targets of all layers together
_EVEN_ODDS = 0.3  # that each position has besides, relative to the mean
_MOST_PULL = 2  # of one position's error on the fit, relative to the median error
_WIDEST_FIT = 1600  # inputs to one output; the work grows with the square
_RIDGE = 0.01  # how firmly weights are held to their trained values, relative to the mean variance of the inputs


class FloatResults:
    """Observes what a float layer gives in the first few samples, mostly at the positions that matter to the results.

    Of a layer that widens much, such as a recognizer's head, it keeps what the layer reads, which is smaller.
    """

    def __init__(self, name: str, source: Layer, positions: int, samples: int) -> None:
        self.source, self.samples, self.each = source, samples, -(-positions // samples)
        self.keeps_input = source.outputs > _patch_size(source) and (source.is_pointwise or not source.is_conv)
        self.tensor = source.x.name or "" if self.keeps_input else name
        self._rows: list[np.ndarray] = []
        self._positions: list[np.ndarray] = []

    def add(self, values: np.ndarray, gradient: np.ndarray | None = None) -> None:
        if (index := len(self._rows)) == self.samples:
            return
        by_position = np.moveaxis(values, self.source.axis, -1)
        turns = np.random.default_rng(index).standard_exponential(math.prod(by_position.shape[:-1]))
        if gradient is not None:  # a draw without replacement, with these odds (Efraimidis and Spirakis, 2006)
            odds = np.square(gradient).sum(self.source.axis).ravel()
            turns /= odds + _EVEN_ODDS * odds.mean() + 1e-30
        first = np.argpartition(turns, self.each)[: self.each] if self.each < len(turns) else np.arange(len(turns))
        self._positions.append(np.sort(first))
        self._rows.append(self._chosen(by_position, values.ndim - 1, index))

    def patches(self, x: np.ndarray, index: int, fill: float) -> np.ndarray:
        """What the layer sees at the positions chosen for a sample, as [positions, inputs and their window]."""
        return self._chosen(_windows(self.source, x, fill) if self.source.is_conv else x, x.ndim - 1, index)

    def results(self) -> np.ndarray:
        """As [groups, positions, outputs of a group], less the bias."""
        source, rows = self.source, np.concatenate(self._rows)
        if self.keeps_input:
            return (rows @ rows_of(source).T)[None]
        return _grouped(rows if source.bias is None else rows - source.bias.astype(np.float32), source)

    def _chosen(self, array: np.ndarray, axes: int, index: int) -> np.ndarray:
        """The first `axes` axes are positions."""
        chosen = self._positions[index]
        rows = array[None][np.unravel_index(chosen, (1, *array.shape[:axes]))]
        return rows.reshape(len(chosen), math.prod(array.shape[axes:]))


def targets_for(layers: Mapping[str, Layer], samples: int) -> dict[str, FloatResults]:
    """For those of the layers that can be refitted."""
    wanted = {}
    for name, source in layers.items():
        if source.op_type != "ConvTranspose" and not source.attributes.get("auto_pad", "NOTSET").startswith("SAME"):
            width = _patch_size(source) // source.groups
            enough = _POSITIONS_PER_WEIGHT * width if width <= _WIDEST_FIT else 0
            wanted[name] = min(max(enough, _CHEAP_NUMBERS // _patch_size(source)), _MOST_POSITIONS)
    held = sum(count * min(layers[name].outputs, _patch_size(layers[name])) for name, count in wanted.items())
    share = min(_MOST_HELD / max(held, 1), 1)
    return {
        name: FloatResults(name, layers[name], max(int(count * share), _FEWEST_POSITIONS), samples)
        for name, count in wanted.items()
    }


@threadpool_limits.wrap(1, user_api="blas")  # small products, on which threads only wait for each other
def reconstruct(
    stepper: Stepper,
    layers: Mapping[str, QuantizedLayer],
    targets: Mapping[str, FloatResults],
    progress: Callable[[int, int], None],
) -> None:
    """`stepper` runs the quantized model, on the samples that the targets saw."""
    for done, (name, made) in enumerate(layers.items()):
        progress(done, len(layers))
        dequantize = operands(made.node)[0].producer()
        if name not in targets or dequantize is None:
            continue
        scale, zero_point = map(scalar, dequantize.inputs[1:])
        inputs = stepper.values(dequantize.outputs[0])
        got = np.concatenate([targets[name].patches(x, index, zero_point) for index, x in enumerate(inputs)])
        got = _grouped(got, made.source).astype(np.float32, order="C")
        got -= zero_point
        got *= scale
        wanted = targets[name].results()
        if wanted.shape[1] == got.shape[1] > 0 and np.isfinite(wanted).all():
            _fit(made, _without_outliers(wanted, got, made.source), got)


def _patch_size(source: Layer) -> int:
    return source.inputs * source.blocks().shape[3]


def _grouped(rows: np.ndarray, source: Layer) -> np.ndarray:
    return rows.reshape(len(rows), source.groups, rows.shape[1] // source.groups).swapaxes(0, 1)


def _windows(conv: Layer, x: np.ndarray, fill: float) -> np.ndarray:
    """A view as [batch, output positions..., channels, kernel positions...]."""
    kernel, settings = conv.weight.shape[2:], conv.attributes
    count = len(kernel)
    pads, strides = settings.get("pads", [0] * 2 * count), settings.get("strides", [1] * count)
    dilations = settings.get("dilations", [1] * count)
    if any(pads):
        x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:count], pads[count:], strict=True)], constant_values=fill)
    reach = [(size - 1) * gap + 1 for size, gap in zip(kernel, dilations, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, reach, tuple(range(2, x.ndim)))
    every = tuple(slice(None, None, n) for n in (1, 1, *strides, *dilations))
    return np.moveaxis(view[every], 1, count + 1)


def _without_outliers(wanted: np.ndarray, got: np.ndarray, source: Layer) -> np.ndarray:
    """Caps each position's error, as Huber's loss does. A few clipped inputs would otherwise decide the whole fit."""
    unchanged = got @ rows_of(source).reshape(len(got), -1, got.shape[2]).swapaxes(1, 2)
    error = wanted - unchanged
    sizes = np.sqrt(np.einsum("gpo,gpo->p", error, error))
    return unchanged + error * np.minimum(_MOST_PULL * np.median(sizes) / (sizes + 1e-30), 1)[:, None]


def _fit(made: QuantizedLayer, wanted: np.ndarray, got: np.ndarray) -> None:
    """From what the layer gets, as [groups, positions, inputs to one output], to the results that are wanted."""
    source, (groups, count, width) = made.source, got.shape
    weights = rows_of(source).reshape(groups, -1, width)
    bias = np.zeros(source.outputs) if source.bias is None else source.bias
    mean, target = np.zeros((groups, 1, width), np.float32), bias
    if len(made.node.inputs) > 2:  # a MatMul has no bias to correct
        mean, target = (
            got.mean(1, np.float64, keepdims=True).astype(np.float32),
            bias + wanted.mean(1, np.float64).reshape(-1),
        )
        got -= mean
    if width > _WIDEST_FIT or count < 2 * width:
        result = rounded(rows_of(source), made.scales_for(rows_of(source), bias))
    else:
        error = wanted - got @ weights.swapaxes(1, 2) - (target - bias).reshape(groups, 1, -1).astype(np.float32)
        gram = (got.swapaxes(1, 2) @ got).astype(np.float64)
        ridge = _RIDGE * np.einsum("gii->g", gram) / width + count * made.input_scale**2 / 12
        inverse = np.linalg.inv(gram + ridge[:, None, None] * np.eye(width))
        weights = weights + _correction(got, error, gram, inverse)
        result = gptq(made, weights, inverse, bias)
    made.store(result, target - (result.values().reshape(groups, -1, width) * mean).sum(2, np.float64).reshape(-1))


def _correction(got: np.ndarray, error: np.ndarray, gram: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    """The change of weights that best explains the error, less the share that chance would explain (James-Stein)."""
    moments = got.swapaxes(1, 2) @ error
    change = inverse.astype(np.float32) @ moments
    explained = np.einsum("gio,gio->go", change, moments, dtype=np.float64)
    freedom, left = np.einsum("gij,gij->g", gram, inverse)[:, None], np.einsum("gpo,gpo->go", error, error) - explained
    by_chance = left * freedom / (got.shape[1] - freedom)
    return change.swapaxes(1, 2) * (1 - by_chance / np.maximum(explained, 1e-30)).clip(0, 1)[..., None]
