"""Weights as integers with a scale for each output channel."""

from dataclasses import dataclass

import numpy as np
from onnx_ir import Value

from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import Layer
from p2o_opt.profiles.quantize import QuantConfig

_SMALLEST_STEP = 1e-20


@dataclass(frozen=True)
class QuantizedWeights:
    """`rows` holds whole numbers, as [output channels, all that each of them weighs]."""

    rows: np.ndarray
    scales: np.ndarray

    def values(self) -> np.ndarray:
        return self.rows * self.scales[:, None]


def rows_of(layer: Layer) -> np.ndarray:
    return layer.blocks().reshape(layer.outputs, -1)


def with_rows(layer: Layer, rows: np.ndarray) -> Layer:
    return layer.with_blocks(rows.reshape(layer.blocks().shape))


def must_not_saturate(layer: Layer, settings: QuantConfig) -> bool:
    """Without VNNI, x86 adds two products in 16 bits, in all but depthwise convolutions."""
    return settings.weight_bits == 7 and not layer.is_depthwise


def largest_pair(rows: np.ndarray) -> np.ndarray:
    """For each row, the most that two of its weights add up to. Up to 128, no two products with a byte overflow."""
    ordered = np.partition(np.pad(rows, [(0, 0), (0, 3)]), [1, -2], axis=1)
    return np.maximum(-ordered[:, :2].sum(1), ordered[:, -2:].sum(1))


def finest_scales(rows: np.ndarray, in_pairs: bool = False, per_channel: bool = True) -> np.ndarray:
    scales = (largest_pair(rows) if in_pairs else np.abs(rows).max(1)) / 127
    return np.maximum(scales if per_channel else np.full_like(scales, scales.max()), _SMALLEST_STEP).astype(np.float32)


def rounded(rows: np.ndarray, scales: np.ndarray) -> QuantizedWeights:
    whole = rows / scales[:, None]
    return QuantizedWeights(np.rint(whole, out=whole).clip(-127, 127, out=whole), scales)


def already_rounded(rows: np.ndarray) -> QuantizedWeights | None:
    """The integers and scales of weights that training has quantized, whatever has scaled each channel since."""
    peaks = np.maximum(np.abs(rows).max(1), _SMALLEST_STEP)
    scales, left = np.zeros(len(rows), np.float32), np.arange(len(rows))
    for top in (127, 128, *range(126, 0, -1)):
        whole = rows[left] / peaks[left, None] * top
        fits = np.abs(whole - np.rint(whole)).max(1) < 2e-3
        scales[left[fits]] = peaks[left[fits]] / top
        if not (left := left[~fits]).size:
            return QuantizedWeights(np.rint(rows / scales[:, None]).clip(-128, 127), scales)
    return None


def packed(g: Builder, layer: Layer, weights: QuantizedWeights) -> Value:
    """A float layer's weight in 8 bits. Runtimes fold Cast and Mul on loading, but not DequantizeLinear."""
    integers = g.const(with_rows(layer, weights.rows).weight, "int8")
    scales = with_rows(layer, np.broadcast_to(weights.scales[:, None], weights.rows.shape)).weight
    for axis in range(scales.ndim):
        first = scales.take([0], axis)
        scales = first if (scales == first).all() else scales
    return g.Mul(g.emit("Cast", integers, to=1, outputs=1)[0], scales)
