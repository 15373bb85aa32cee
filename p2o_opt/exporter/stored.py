"""Quantization that a program keeps beside its operators: in attributes, and in the types of its weights."""

import math
from dataclasses import replace

import numpy as np

from p2o_opt.exporter.program import Op, Program, Var, variables


def with_real_weights(program: Program) -> Program:
    """Each weight that is declared float, but stored as integers, becomes the float that it stands for."""
    declared = {var.name: var.dtype for var in program.parameters}
    integers = [name for name, array in program.weights.items() if array.dtype.kind == "i"]
    weights, first = dict(program.weights), []
    for name in (name for name in integers if declared[name] == "float32"):
        weights[name] = weights[name].astype(np.float32)
    for op in program.main.walk():
        for var in variables(op.inputs):
            steps = op.attrs.get(f"{var.name}_quant_scale")
            if steps and var.name in integers:
                integers.remove(var.name)
                axis = 0 if op.type.endswith("conv2d") else 1
                first.append(Op("dequantize_weight", [var], [var], {"steps": steps, "axis": axis}, place=op.place))
    return replace(program, weights=weights, main=replace(program.main, ops=[*first, *program.main.ops]))


def thresholds(program: Program) -> dict[str, float]:
    """The largest magnitudes that training saw, by tensor. They change no result."""
    largest: dict[str, float] = {}
    for op in program.main.ops:
        source, result = next(variables(op.inputs), Var("")), next(variables(op.outputs), Var(""))
        if isinstance(seen := op.attrs.get("out_threshold"), int | float) and 0 < seen < math.inf:
            largest[result.name] = seen
        if "dequantize_max_abs" in op.type and source.name in largest:  # a frozen layer's own result is in steps
            largest[result.name] = largest.pop(source.name)
        if op.type == "moving_average_abs_max_scale":
            for var in variables(op.outputs[1:2]):
                scale = program.weights.get(var.name)
                if scale is not None and scale.size and scale.dtype.kind == "f" and np.isfinite(scale).all():
                    largest[source.name] = float(scale.max())
    return largest
