"""Which tensors float16 can hold. It ends at 65504, loses digits below 6e-5, and rounds 3e-8 to zero."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample
from p2o_opt.graph.builder import Builder
from p2o_opt.graph.layers import LAYER_OPS
from p2o_opt.graph.model import all_nodes, copy_of, opset_of, rebuilt, tidy
from p2o_opt.graph.query import RESHAPES, argument, constant, dims, operand, operands, producer, reads, subgraphs
from p2o_opt.quant.taps import tapped

LARGEST = 65504 / 4  # leaves room for inputs that are larger than the samples
SMALLEST = 2.0**-14  # the least number that has all of float16's digits
HALF_SAMPLES = 32  # on which the ranges are measured
_FLOAT32 = ir.TensorType(ir.DataType.FLOAT)
_BOUNDED = ("Softmax", "Sigmoid", "HardSigmoid", "Tanh", "Erf", "Exp", "Sign")  # of a mask, which is negative or 0
_NORMS = ("LayerNormalization", "InstanceNormalization", "BatchNormalization")
_SATURATING = ("Softmax", "Sigmoid", "HardSigmoid", "Tanh", "Erf", "Sign", "Sin", "Cos", "Log")
_RESCALING = ("LayerNormalization", "InstanceNormalization", "LpNormalization")
_SUMS = ("ReduceSum", "ReduceSumSquare", "ReduceL1", "CumSum")
# The operand of which a value near zero matters as much as any other.
_SINGULAR = {"Log": 0, "Reciprocal": 0, "Sqrt": 0, "Div": 1}


def out_of_range(model: ir.Model, peaks: Mapping[str, float]) -> set[ir.Value]:
    """The float32 tensors that must stay so. `peaks` are from `measure_peaks`."""
    tensors = {value for node in all_nodes(model) for value in (*operands(node), *node.outputs)}
    measured = {value for value in tensors if value.type == _FLOAT32 and not _fits(peak(value, peaks))}
    norms = {node.outputs[0] for node in all_nodes(model) if node.op_type in _NORMS and _loses_epsilon(node)}
    return measured | norms | delicate(model)


def delicate(model: ir.Model) -> set[ir.Value]:
    """The tensors that hold a mask, an epsilon or a sum that grows with the input.

    Samples may be small, and have no padding and no silence, so the graph tells.
    """
    nodes = list(all_nodes(model))
    return _masked(nodes) | _near_zero(nodes) | _reciprocals(nodes) | _growing(nodes)


def peak(value: ir.Value, peaks: Mapping[str, float]) -> float:
    array = constant(value)
    return peaks.get(value.name or "", 0) if array is None else _magnitude(array)


def _magnitude(array: np.ndarray) -> float:
    return float(max(array.max(initial=0), -array.min(initial=0)))


def _fits(magnitude: float) -> bool:
    return magnitude == 0 or SMALLEST <= magnitude <= LARGEST


def _loses_epsilon(norm: ir.Node) -> bool:
    return 0 < argument(norm, "epsilon", 1e-5) < 1e-6


def _masked(nodes: Sequence[ir.Node]) -> set[ir.Value]:
    """What is computed from a constant too large for float16, up to the operator that bounds it."""
    masked: set[ir.Value] = set()
    for node in nodes:
        if node.op_type not in _BOUNDED and (_brings_in_large(node) or masked.intersection(reads(node))):
            masked.update(value for value in node.outputs if value.type == _FLOAT32)
    return masked


def _brings_in_large(node: ir.Node) -> bool:
    """A large bound, divisor, variance or weight says nothing of the result."""
    if node.op_type in ("Clip", "Min", "Max", "Div", *_NORMS, *LAYER_OPS):
        return False
    arrays = [array for array in map(constant, node.inputs) if array is not None]
    if node.op_type == "ConstantOfShape" and "value" in node.attributes:
        arrays = [node.attributes["value"].as_tensor().numpy()]
    return any(array.dtype == np.float32 and _magnitude(array) > LARGEST for array in arrays)


def _growing(nodes: Sequence[ir.Node]) -> set[ir.Value]:
    """What comes of a sum over a dynamic axis, until it is bounded, normalized, or divided by a count or such a sum."""
    growing: set[ir.Value] = set()
    sizes: set[ir.Value] = set()
    for node in nodes:
        computed = [value for value in operands(node) if constant(value) is None]
        if node.op_type in ("Shape", "Size") or (computed and sizes.issuperset(computed)):
            sizes.update(node.outputs)
        is_mean = node.op_type == "Div" and (node.inputs[1] in growing or node.inputs[1] in sizes)
        follows = growing.intersection(computed) and not is_mean and node.op_type not in (*_SATURATING, *_RESCALING)
        is_pooling = node.op_type == "MatMul" and sizes.intersection(computed)  # by weights that add up to 1
        if follows or (_sums_dynamic_axis(node) and not is_pooling):
            growing.update(value for value in node.outputs if value.type == _FLOAT32)
    return growing


def _sums_dynamic_axis(node: ir.Node) -> bool:
    """Attention's weights add up to 1, so a product with them stays in range."""
    shapes = [dims(value) or () for value in operands(node)]
    if node.op_type == "MatMul":
        inner = [*shapes[0][-1:], *shapes[1][-2:-1]]
        return not any(isinstance(size, int) for size in inner) and not any(map(_is_softmax, operands(node)))
    if node.op_type not in _SUMS:
        return False
    axes = argument(node, "axis", None) if node.op_type == "CumSum" else argument(node, "axes")
    summed = shapes[0] if axes is None or not shapes[0] else [shapes[0][axis] for axis in np.ravel(axes)]
    return not all(isinstance(size, int) for size in summed)


def _is_softmax(value: ir.Value) -> bool:
    while step := producer(value, *RESHAPES, "Transpose", "Identity", "Cast", "Dropout", "Where"):
        value = operands(step)[-1 if step.op_type == "Where" else 0]
    return producer(value, "Softmax") is not None


def _near_zero(nodes: Sequence[ir.Node]) -> set[ir.Value]:
    """What a logarithm, a root or a division reads, back to the layers whose sums have no such precision anyway."""
    small: set[ir.Value] = set()
    for node in reversed(nodes):
        sources: Sequence[ir.Value | None] = ()
        if small.intersection(node.outputs):
            cancels = node.op_type == "Sub" and all(constant(value) is None for value in node.inputs)
            sources = () if cancels else node.inputs
        elif node.op_type in _SINGULAR:
            sources = [operand(node, _SINGULAR[node.op_type])]
        elif node.op_type == "Pow":
            exponent = constant(node.inputs[1])
            sources = node.inputs[:1] if exponent is None or (exponent < 1).any() else ()
        small.update(value for value in sources if value is not None and _keeps_small_values(value))
    return small


def _reciprocals(nodes: Sequence[ir.Node]) -> set[ir.Value]:
    """One over an epsilon is huge. So is what comes of it, until it meets the tensor that it normalizes."""
    huge: set[ir.Value] = set()
    for node in nodes:
        computed = [value for value in operands(node) if value.type == _FLOAT32 and constant(value) is None]
        follows = computed and huge.issuperset(computed) and node.op_type not in (*_BOUNDED, *_NORMS, *LAYER_OPS)
        if follows or _inverts(node):
            huge.update(value for value in node.outputs if value.type == _FLOAT32)
    return huge


def _inverts(node: ir.Node) -> bool:
    if node.op_type == "Pow":
        exponent = constant(node.inputs[1])
        return exponent is not None and bool((exponent < 0).any())
    return node.op_type == "Reciprocal" or (node.op_type == "Div" and constant(node.inputs[0]) is not None)


def _keeps_small_values(value: ir.Value) -> bool:
    """A layer does if its weights have one sign, like a filter bank's. Otherwise its terms cancel."""
    node = value.producer()
    if value.type != _FLOAT32 or value.const_value is not None:
        return False
    if node is None or node.op_type not in (*LAYER_OPS, *_NORMS):
        return True
    weights = [array for array in map(constant, node.inputs) if array is not None]
    return node.op_type in LAYER_OPS and bool(weights) and all((array >= 0).all() for array in weights)


def measure_peaks(model: ir.Model, samples: Sequence[Sample], progress: Callable[[int, int], None]) -> dict[str, float]:
    """The largest magnitude of each float tensor, measured by a copy of the model that reports them all."""
    probe = model.clone()
    names, vector = _report_peaks(probe.graph, opset_of(probe))
    probe.graph.outputs.append(vector)
    tidy(probe)
    largest = np.zeros(len(names) + 1)
    for (peaks,) in map(dict.values, tapped(probe, [probe.graph.outputs[-1].name or ""], samples, progress)):
        largest = np.fmax(largest, peaks)
    return dict(zip(names, largest[1:].tolist(), strict=True))


def _report_peaks(graph: ir.Graph, opset: int) -> tuple[list[str], ir.Value]:
    """Add a vector to the graph: a zero, and then the peak of each of the tensors whose names are returned."""
    g, names = Builder(opset), []
    parts = [g.const([0.0])]
    for value in [*graph.inputs, *(value for node in graph for value in node.outputs)]:
        if value.type == _FLOAT32 and value.name:
            names.append(value.name)
            parts.append(g.ReduceMax(g.Concat(g.Abs(g.Reshape(value, [-1])), [0.0], axis=0), axes=[0]))
    for node in [node for node in graph if node.op_type in ("If", "Loop")]:
        inner = [(body, *_report_peaks(body, opset)) for body in subgraphs(node)]
        total, carried = sum(len(tensors) for _, tensors, _ in inner), len(node.inputs) - 2
        offset = 0
        for body, tensors, vector in inner:
            inside = Builder(opset)
            own = inside.Slice(vector, [1], [len(tensors) + 1])
            padded = inside.Pad(own, pads=[offset, total - offset - len(tensors)])
            if node.op_type == "Loop":
                body.inputs.append(ir.Value(type=_FLOAT32, shape=ir.Shape([total])))
                padded = inside.Max(padded, body.inputs[-1])
            body.extend(inside.nodes)
            body.outputs.insert(carried + 1 if node.op_type == "Loop" else len(body.outputs), copy_of(padded, body))
            names += tensors
            offset += len(tensors)
        parts.append(_with_extra_result(node, total, carried))
    vector = g.Concat(*parts, axis=0)
    graph.extend(g.nodes)
    return names, copy_of(vector, graph)


def _with_extra_result(node: ir.Node, size: int, carried: int) -> ir.Value:
    is_loop = node.op_type == "Loop"
    start, place = ([Builder.const(np.zeros(size, np.float32))], carried) if is_loop else ([], len(node.outputs))
    extra = rebuilt(node, [*node.inputs, *start], [*node.outputs[:place], None, *node.outputs[place:]]).outputs[place]
    extra.type, extra.shape = _FLOAT32, ir.Shape([size])
    return extra
