"""Float16 for ARM cores with fp16 arithmetic: channels last, and only on kernels that onnxruntime runs fast.

Those are its convolution, MatMul, pooling, a few activations and whatever only moves data. Its float16 Add, Mul, Clip,
Softmax and LayerNormalization take 4 to 25 times the instructions of float32. So each of those either becomes part of
a convolution or runs in float32, in the layout that its input has. Subgraphs stay float32.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.errors import Unsupported
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.fp16_kernels import is_fused_conv
from p2o_opt.graph.load import at_opset
from p2o_opt.graph.model import opset_of, tidy
from p2o_opt.graph.query import constant, operand, rank
from p2o_opt.optimize.catalog import Phase
from p2o_opt.optimize.engine import rewrite
from p2o_opt.optimize.kernels import fused_hard_swish
from p2o_opt.optimize.native import shift_as_padding
from p2o_opt.optimize.schedule import Schedule, shape_for_runtime
from p2o_opt.quant.fp16 import arm_rules
from p2o_opt.quant.fp16.arm_conv import Convolutions
from p2o_opt.quant.fp16.arm_forms import PLAIN, Forms
from p2o_opt.quant.fp16.ranges import measure_peaks
from p2o_opt.runtime.shapes import observed_shapes

LEAST_OPSET = 14  # of the Trilu that shuts out old releases
_KERNEL_FROM = {"MaxPool": 12, "HardSigmoid": 14, "Erf": 20}  # opsets; the last two become HardSwish and Gelu


@dataclass(frozen=True)
class ArmHalf:
    model: ir.Model
    layers: list[str]  # the results of the layers that compute in float16
    out_of_range: list[str]  # and of those that float16 cannot hold


def to_arm_half(
    model: ir.Model,
    schedule: Schedule,
    may_raise_opset: bool,
    samples: Sequence[Sample],
    excluded: Callable[[ir.Node], bool],
    progress: Callable[[int, int], None],
) -> ArmHalf:
    """A float16 copy of an optimized model that is not yet shaped for a runtime.

    A tensor that the copy still has in float32, with its channels where they were, keeps its name.
    """
    model = _at_kernel_opset(model.clone(), schedule) if may_raise_opset else model.clone()
    if opset_of(model) < LEAST_OPSET:
        raise Unsupported(f"fp16 for ARM needs opset {LEAST_OPSET}. Pass --opset {LEAST_OPSET} or higher.")
    rewrite(model, [shift_as_padding])  # a copy costs a tenth of an Add
    shapes = observed_shapes(model, samples[0]()) if samples else {}
    forms = Forms(model, measure_peaks(model, samples, progress), shapes)
    convolutions = Convolutions(forms, fuses_hard_swish=fused_hard_swish.name in schedule.names)
    restored: dict[ir.Value, ir.Value] = {}
    for node in list(model.graph):  # each gets a twin beside it, and stays as it is until all are done
        if not node.domain and not excluded(node):
            restored |= _twin(forms, convolutions, node)
            model.graph.insert_after(node, forms.g.nodes)
            forms.g.nodes.clear()
    for old, new in restored.items():
        new.name = old.name
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    tidy(model)
    shape_for_runtime(model, schedule)
    _shut_out_old_releases(model)
    return ArmHalf(model, convolutions.layers, convolutions.out_of_range)


def _shut_out_old_releases(model: ir.Model) -> None:
    """Before 1.19, onnxruntime loads the convolutions and drops their bias. No opset tells 1.18 from 1.19.

    So one bias is multiplied by a Trilu of `True`. Older releases have no such kernel, and later ones fold it away.
    """
    conv = next((node for node in model.graph if is_fused_conv(node) and operand(node, 2)), None)
    if conv is None:
        return
    g = Builder(opset_of(model))
    true = g.Trilu([[True]])
    true.name = "needs onnxruntime 1.19 or newer"
    bias = g.Mul(g.Reshape(g.cast(true, "float32"), [1]), g.const(constant(conv.inputs[2]), "float32"))
    conv.replace_input_with(2, g.cast(bias, "float16"))
    model.graph.insert_before(conv, g.nodes)
    tidy(model)


def _twin(forms: Forms, convolutions: Convolutions, node: ir.Node) -> dict[ir.Value, ir.Value]:
    """Compute the node's results in a faster way. Returns what replaces them for consumers that get no twin."""
    if node.op_type == "Shape":
        return arm_rules.shape_of(forms, node)
    if not all(value.dtype == ir.DataType.FLOAT and rank(value) for value in node.outputs):
        return {}
    in_half = arm_rules.IN_HALF if all(map(forms.fits, node.outputs)) else ()
    if convolutions.take(node) or any(rule(forms, node) for rule in (*in_half, *arm_rules.IN_FLOAT)):
        return {value: forms.get(value, PLAIN) for value in node.outputs}
    return {}


def _at_kernel_opset(model: ir.Model, schedule: Schedule) -> ir.Model:
    """Some operators have a float16 kernel only in a higher opset."""
    wanted = max([LEAST_OPSET, *(_KERNEL_FROM.get(node.op_type, 0) for node in model.graph)])
    if opset_of(model) >= wanted:
        return model
    try:
        model = at_opset(model, wanted)
    except Unsupported:
        return model
    rewrite(model, schedule.passes(Phase.FOLD, Phase.RESHAPE))
    return model
