"""How a complex tensor is held, since no ONNX runtime has that type: as two real tensors of one shape."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.builder import Builder, const

REAL_TYPES = {"complex64": "float32", "complex128": "float64"}


@dataclass(frozen=True)
class Complex:
    real: ir.Value
    imag: ir.Value


def constant_of(array: np.ndarray) -> ir.Value | Complex:
    return Complex(const(array.real), const(array.imag)) if array.dtype.kind == "c" else const(array)


def from_pairs(g: Builder, x: ir.Value) -> Complex:
    """From a last axis of size 2."""
    return Complex(*(g.Gather(x, index, axis=g.rank(x) - 1) for index in (0, 1)))


def as_pairs(g: Builder, z: Complex) -> ir.Value:
    last = g.rank(z.real)
    return g.Concat(g.Unsqueeze(z.real, axes=[last]), g.Unsqueeze(z.imag, axes=[last]), axis=last)
