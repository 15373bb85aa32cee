"""Accuracy recovery: each layer, in turn, is fitted to give the float model's result from the input that it now gets.

Least squares moves the weights a little, to undo what rounding did upstream. They are then rounded one input at a
time, the others taking up each error (Frantar et al., "GPTQ", 2022). Last, bias correction takes up the mean error.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir
from threadpoolctl import threadpool_limits

from p2o_opt.data.samples import Feed
from p2o_opt.graph.layers import Layer
from p2o_opt.graph.model import named_values
from p2o_opt.graph.query import operands, scalar
from p2o_opt.quant.qdq import QuantizedLayer
from p2o_opt.quant.stepper import Stepper
from p2o_opt.quant.weights import QuantizedWeights, must_not_saturate, rounded, rows_of

_MOST_PATCHES = 16_000
_MOST_NUMBERS = 12_000_000  # in all patches together
_WIDEST_FIT = 1600  # inputs to one output; the work grows with the square
_RIDGE = 0.01  # how firmly weights are held to their trained values, relative to the mean variance of the inputs


@threadpool_limits.wrap(1, user_api="blas")  # small products, on which threads only wait for each other
def refit(
    reference: ir.Model,
    model: ir.Model,
    layers: Mapping[str, QuantizedLayer],
    feeds: Sequence[Feed],
    progress: Callable[[int, int], None],
) -> None:
    for_compiler = any(made.settings.coverage != "fast" for made in layers.values())  # this CPU's kernels may saturate
    exact, actual, originals = (
        Stepper(reference, feeds),
        Stepper(model, feeds, literal=for_compiler),
        named_values(reference),
    )
    for done, (name, made) in enumerate(layers.items()):
        progress(done, len(layers))
        source, original = made.source, originals[name].producer()
        dequantize = operands(made.node)[0].producer()
        assert original is not None and dequantize is not None
        if source.op_type == "ConvTranspose" or source.attributes.get("auto_pad", "NOTSET").startswith("SAME"):
            continue
        scale, zero_point = map(scalar, dequantize.inputs[1:])
        wanted = _patches(source, exact.values(operands(original)[0]), 0)
        got = (
            _patches(source, actual.values(dequantize.outputs[0]), zero_point) - np.float32(zero_point)
        ) * np.float32(scale)
        if wanted.shape == got.shape and got.size and np.isfinite(wanted).all():
            _fit(made, wanted, got)


def _patches(source: Layer, inputs: Sequence[np.ndarray], fill: float) -> np.ndarray:
    """What the layer sees at a seeded choice of positions, as [groups, positions, inputs to one output]."""
    width = source.inputs * source.blocks().shape[3]
    each = -(-min(_MOST_PATCHES, _MOST_NUMBERS // width) // len(inputs))
    random, patches = np.random.default_rng(0), []
    for x in inputs:
        windows = _windows(source, x, fill) if source.is_conv else x.reshape(-1, x.shape[-1])
        extent = windows.shape[: x.ndim - 1] if source.is_conv else windows.shape[:1]
        count = int(np.prod(extent))
        chosen = np.sort(random.choice(count, min(each, count), replace=False))
        patches.append(windows[np.unravel_index(chosen, extent)].reshape(len(chosen), width))
    return np.concatenate(patches).astype(np.float32).reshape(-1, source.groups, width // source.groups).swapaxes(0, 1)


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


def _fit(made: QuantizedLayer, wanted: np.ndarray, got: np.ndarray) -> None:
    source, (groups, count, width) = made.source, got.shape
    weights = rows_of(source).reshape(groups, -1, width)
    bias = np.zeros(source.outputs) if source.bias is None else source.bias
    has_bias = len(made.node.inputs) > 2
    wanted_mean, got_mean = (x.mean(1, np.float64)[..., None] * has_bias for x in (wanted, got))
    target = bias + (weights @ wanted_mean).reshape(-1)
    if width > _WIDEST_FIT or count < 2 * width:
        result = rounded(rows_of(source), made.scales_for(rows_of(source), bias))
    else:
        error = (wanted - got) @ weights.swapaxes(1, 2)
        got = got - got_mean.swapaxes(1, 2).astype(np.float32)
        gram = (got.swapaxes(1, 2) @ got).astype(np.float64)
        ridge = _RIDGE * np.einsum("gii->g", gram) / width + count * made.input_scale**2 / 12
        inverse = np.linalg.inv(gram + ridge[:, None, None] * np.eye(width))
        weights = weights + (inverse @ (got.swapaxes(1, 2) @ error)).swapaxes(1, 2)
        result = _gptq(made, weights, inverse, bias)
    made.store(result, target - (result.values().reshape(groups, -1, width) @ got_mean).reshape(-1))


def _gptq(made: QuantizedLayer, weights: np.ndarray, inverse: np.ndarray, bias: np.ndarray) -> QuantizedWeights:
    groups, outputs, width = weights.shape
    rows = weights.reshape(-1, width)
    scales = made.scales_for(rows, bias)
    plain = rounded(rows, scales)
    order = np.argsort(np.einsum("gii->i", inverse), kind="stable")  # the inputs that vary most go first
    spread = np.linalg.cholesky(inverse[:, order][:, :, order]).astype(np.float32)
    left = np.ascontiguousarray((rows / scales[:, None]).reshape(weights.shape).swapaxes(1, 2)[:, order], np.float32)
    errors, limits = np.zeros_like(left), _limits(made, plain.rows).reshape(2, groups, outputs, width)[..., order]
    for index in range(width):
        value = left[:, index] - (spread[:, index, None, :index] @ errors[:, :index])[:, 0]
        left[:, index] = np.rint(value).clip(*limits[..., index])
        errors[:, index] = (value - left[:, index]) / spread[:, index, index, None]
    return QuantizedWeights(left[:, np.argsort(order)].swapaxes(1, 2).reshape(-1, width), scales)


def _limits(made: QuantizedLayer, rows: np.ndarray) -> np.ndarray:
    """The least and the most that each weight may become, such that no two of a sign add up to more than 128."""
    if not must_not_saturate(made.source, made.settings):
        return np.stack([np.full(rows.shape, -127), np.full(rows.shape, 127)])
    bounds = []
    for signed in (-rows, rows):
        top = signed.max(1, keepdims=True).clip(64, 127)
        bounds.append(np.where(np.arange(rows.shape[1]) == signed.argmax(1)[:, None], top, 128 - top))
    return np.stack([-bounds[0], bounds[1]])
