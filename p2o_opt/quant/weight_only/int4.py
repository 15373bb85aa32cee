"""Weights of matrix products in 4 bits, with a scale for each block of inputs, for onnxruntime's MatMulNBits."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder, const
from p2o_opt.graph.layers import layer
from p2o_opt.optimize.engine import Pass, rewrite
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.quant.weights import rows_of

_SHRINKS = (1, 0.95, 0.9, 0.85)  # of a block's range: clipping its extremes a little often lessens its error
_IN_INT8 = 4  # the accuracy_level at which the kernel rounds each block of its input to 8 bits, and multiplies integers
_ROWS_AT_ONCE = 512


def pack_int4(model: ir.Model, chosen: Callable[[ir.Node], bool], settings: QuantConfig) -> list[str]:
    """In place, for the products of at least `min_product_weights`. Returns their names."""
    rules, done, size = Pass("pack_int4", ""), [], settings.block_size

    @rules.on("MatMul", "Gemm")
    def product(g: Builder, node: ir.Node) -> ir.Value | None:
        source = layer(node)
        if source is None or not chosen(node) or source.weight.size < settings.min_product_weights:
            return None
        rows = rows_of(source)
        parts = [_in_blocks(rows[start : start + _ROWS_AT_ONCE], size) for start in range(0, len(rows), _ROWS_AT_ONCE)]
        integers, scales, zero_points = map(np.concatenate, zip(*parts, strict=True))
        weights = const(_two_to_a_byte(integers)), const(scales.ravel()), const(_two_to_a_byte(zero_points).ravel())
        sizes = {"K": source.inputs, "N": source.outputs, "bits": 4, "block_size": size, "accuracy_level": _IN_INT8}
        result = g.custom("com.microsoft", "MatMulNBits", source.x, *weights, like=node.outputs[0], **sizes)
        done.append(node.outputs[0].name or "")
        return result if source.bias is None else g.Add(result, g.const(source.bias, "float32"))

    rewrite(model, [rules])
    return done


def _in_blocks(rows: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The integers as [outputs, blocks, size], and each block's scale and zero point."""
    blocks = np.pad(rows, [(0, 0), (0, -rows.shape[1] % size)]).reshape(len(rows), -1, size)
    low, high = blocks.min(2, keepdims=True, initial=0), blocks.max(2, keepdims=True, initial=0)
    full = np.maximum(high - low, 1e-20) / 15
    zero_points = np.rint(-low / full)

    def integers(scales: np.ndarray) -> np.ndarray:
        return (np.rint(blocks / scales) + zero_points).clip(0, 15)

    errors = [
        np.square((integers(full * shrink) - zero_points) * (full * shrink) - blocks).sum(2) for shrink in _SHRINKS
    ]
    scales = full * np.array(_SHRINKS, np.float32)[np.argmin(errors, axis=0)][..., None]
    return integers(scales).astype(np.uint8), scales[..., 0], zero_points[..., 0].astype(np.uint8)


def _two_to_a_byte(nibbles: np.ndarray) -> np.ndarray:
    """Along the last axis, the first of each pair in the low half."""
    even = np.pad(nibbles, [(0, 0)] * (nibbles.ndim - 1) + [(0, nibbles.shape[-1] % 2)])
    return even[..., ::2] | (even[..., 1::2] << 4)
