"""Resize at fixed sizes, written as products with constant matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime
from onnx_ir import Value

from p2o_opt.errors import Unsupported
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.decompose import alternative
from p2o_opt.graph.decompose.fixed import fixed_shape, known, result_shape
from p2o_opt.graph.model import new_model


@alternative("Resize")
def resize_by_axis(g: Builder, x: Value, *inputs: Value | None, **options: Any) -> Value:
    return _by_axis(g, x, inputs, options, gathers=options.get("mode", "nearest") == "nearest")


@alternative("Resize")
def resize_by_products(g: Builder, x: Value, *inputs: Value | None, **options: Any) -> Value:
    return _by_axis(g, x, inputs, options, gathers=False)


def _by_axis(g: Builder, x: Value, inputs: Sequence[Value | None], options: dict[str, Any], gathers: bool) -> Value:
    """Resizing one axis is a product with a matrix, or a Gather if each row of that matrix picks one element."""
    is_cropping = options.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if {"axes", "keep_aspect_ratio_policy"} & set(options) or x.dtype != ir.DataType.FLOAT or is_cropping:
        raise Unsupported("it is no plain resize")
    if g.opset < 11:
        raise Unsupported("opset 10 does not say where it samples")
    before, after = fixed_shape(x), result_shape(g, "Resize", x, *inputs, **options)
    scales = known(inputs[1])
    for axis in reversed(range(len(before))):
        if before[axis] == after[axis] and (not scales or scales[axis] == 1):
            continue
        matrix = _matrix(g.opset, before[axis], after[axis], scales[axis] if scales else None, options)
        if gathers:
            x = g.Gather(x, matrix.argmax(axis=0), axis=axis)
        elif axis == len(before) - 1:
            x = g.MatMul(x, matrix)
        else:
            perm = [*range(axis), len(before) - 1, *range(axis + 1, len(before) - 1), axis]
            x = g.Transpose(g.MatMul(g.Transpose(x, perm=perm), matrix), perm=perm)
    return x


def _matrix(opset: int, before: int, after: int, scale: float | None, options: dict[str, Any]) -> np.ndarray:
    """What such a Resize makes of the rows of an identity matrix."""
    g, rows = Builder(opset), Value(name="rows", type=ir.TensorType(ir.DataType.FLOAT), shape=ir.Shape([before] * 2))
    absent = g.const([], "float32") if opset < 13 else None
    size = {"scales": [1, scale]} if scale else {"scales": absent, "sizes": [before, after]}
    result = g.Resize(rows, roi=absent, **size, **options)
    model = new_model(ir.Graph([rows], [result], nodes=g.nodes, name="resize"), opset)
    session = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString(), providers=["CPUExecutionProvider"])
    return session.run(None, {"rows": np.eye(before, dtype=np.float32)})[0]
