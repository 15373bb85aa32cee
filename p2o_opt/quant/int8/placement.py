"""Which nodes run in integers, so that onnxruntime stays in them from one convolution to the next."""

import enum
import math
from collections.abc import Callable, Collection

import numpy as np
import onnx_ir as ir

from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.query import RESHAPES, argument, constant, dims, operands, rank
from p2o_opt.optimize.affine import Affine, affine
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.quant.int8.gated import gated
from p2o_opt.quant.int8.qparams import EVERYTHING, Range


class Role(enum.Enum):
    CONV = "an integer convolution"
    PRODUCT = "a MatMul or Gemm of integers, with a float result"
    COMPUTES = "has an integer kernel, and a scale of its own"
    MOVES = "moves integers about, and keeps their scale"
    CLAMPS = "bounds the integers, which their type often does already"
    RELABELS = "a scalar scale and shift, which only changes what the integers mean"
    SCALES = "a scale and shift for each channel, as a 1x1 depthwise convolution"
    PINNED = "rounds to a scale that training chose"
    LAYER = "a layer of integers, which the runtime's compiler fuses with what follows"
    SHORTCUT = "an Add that reads its bypass rounded, and so fuses into the convolution before it"


Roles = dict[ir.Node, Role]
PINNED = "pinned scale"  # in the meta of an Identity's result
_COMPUTE = ("Add", "Mul", "Concat", "GlobalAveragePool", "AveragePool", "Sigmoid", "LeakyRelu")
_MOVE = (*RESHAPES, "Transpose", "MaxPool", "Slice", "Split", "DepthToSpace")
_FOR_SPEED = (Role.CONV, Role.PRODUCT)  # the others are in integers only to stay in them
_ROUNDING = (Role.CONV, Role.COMPUTES, Role.SCALES)  # these round their results, to a scale of their own


def role(node: ir.Node) -> Role | None:
    if any(value.dtype != ir.DataType.FLOAT for value in (*node.inputs[:1], *node.outputs) if value):
        return None
    if gated(node):
        return Role.COMPUTES
    if node.domain:
        return None
    if PINNED in node.outputs[0].meta:
        return Role.PINNED
    if source := layer(node):
        return {"Conv": Role.CONV, "MatMul": Role.PRODUCT, "Gemm": Role.PRODUCT}.get(source.op_type)
    if node.op_type in ("Relu", "Clip"):
        return Role.CLAMPS if None not in clamp(node) else None
    if line := affine(node):
        return _affine_role(line, node.outputs[0])
    if node.op_type in _MOVE or (
        node.op_type == "Resize" and argument(node, "mode", "nearest") in ("nearest", "linear")
    ):
        return Role.MOVES
    if node.op_type not in _COMPUTE:
        return None
    plain = set(argument(node, "dilations", [1])) == {1} and not argument(node, "ceil_mode")
    return Role.COMPUTES if plain and all(constant(value) is None for value in node.inputs) else None


def _affine_role(line: Affine, result: ir.Value) -> Role | None:
    if line.scale.size == line.shift.size == 1:
        return Role.RELABELS if line.scale.item() > 0 and rank(line.x) == rank(result) else None
    shape = dims(line.x) or ()
    is_map = len(shape) == 4 and shape[2:] != (1, 1)
    return Role.SCALES if is_map and isinstance(shape[1], int) and line.along(1, shape[1]) else None


def data_inputs(node: ir.Node, kind: Role) -> list[ir.Value]:
    """The inputs that an integer node reads as integers."""
    if kind in (Role.RELABELS, Role.SCALES):
        return [value for value in operands(node) if constant(value) is None]
    return operands(node) if kind is Role.COMPUTES else operands(node)[:1]


def clamp(node: ir.Node) -> Range:
    return (0, np.inf) if node.op_type == "Relu" else (argument(node, "min", -np.inf), argument(node, "max", np.inf))


def useful_range(value: ir.Value) -> Range:
    """The interval beyond which no consumer of the value can tell one number from another."""
    if value.is_graph_output() or not value.uses():
        return EVERYTHING
    lows, highs = zip(*map(_sensitive_to, value.consumers()), strict=True)
    return min(*lows, 0), max(*highs, 0)


def _sensitive_to(node: ir.Node) -> Range:
    if role(node) is Role.CLAMPS:
        return clamp(node)
    blends = node.op_type == "Resize" and argument(node, "mode") == "linear"  # a blend of clipped values is another
    if role(node) is Role.MOVES and len(node.outputs) == 1 and not blends:
        return useful_range(node.outputs[0])
    if activation := gated(node):
        return -activation.reach * (1 if activation.gains is None else activation.gains.max()), np.inf
    return (-9, 9) if node.op_type == "Sigmoid" else EVERYTHING


def gains_nothing(source: Layer, settings: QuantConfig) -> bool:
    """Layers that measure no faster in integers: on an image's few channels, on a single pixel, or small."""
    if not source.is_conv:
        return source.weight.size < settings.min_product_weights
    return (source.groups == 1 and source.inputs < settings.min_input_channels) or on_one_pixel(source)


def is_narrow(source: Layer, settings: QuantConfig) -> bool:
    """A convolution that leaves most of an integer kernel idle: few channels in all, or few in each group."""
    thin_groups = source.inputs < settings.min_input_channels * source.groups and not source.is_depthwise
    return source.is_conv and (thin_groups or max(source.inputs, source.outputs) < settings.min_channels)


def on_one_pixel(source: Layer) -> bool:
    """As in a squeeze-excite. In float it costs nothing, and its result is not rounded."""
    return source.is_conv and set((dims(source.x) or ())[2:]) == {1}


def assign_roles(
    graph: ir.Graph, layers: Collection[str], has_range: Callable[[ir.Value], bool] = lambda value: True
) -> Roles:
    """The named layers, and the nodes that integers can pass through on their way from one of them to another."""
    reached = _reached_in_integers(graph, layers, has_range)
    return _with_free_endings(reached, _leading_to_layers(reached))


def _reached_in_integers(graph: ir.Graph, layers: Collection[str], has_range: Callable[[ir.Value], bool]) -> Roles:
    roles: Roles = {}
    for node in graph:
        kind = role(node)
        if kind is None or (kind in (Role.CONV, Role.PRODUCT) and node.outputs[0].name not in layers):
            continue
        inputs, pools = data_inputs(node, kind), node.op_type == "MaxPool"
        fed = [is_integer(value, roles) or (pools and _enters(value, roles)) for value in inputs]
        ranged = all(ready or has_range(value) for ready, value in zip(fed, inputs, strict=True))
        ranged &= kind not in _ROUNDING or has_range(node.outputs[0])
        if kind is Role.PINNED or (ranged and (kind in _FOR_SPEED or _mostly(node, kind, fed))):
            roles[node] = kind
    return roles


def _leading_to_layers(roles: Roles) -> set[ir.Node]:
    useful: set[ir.Node] = set()
    for node, kind in reversed(roles.items()):
        consumers = {user for value in node.outputs for user in value.consumers()}
        if kind in (*_FOR_SPEED, Role.PINNED) or consumers & useful:
            useful.add(node)
    return useful


def _with_free_endings(roles: Roles, useful: set[ir.Node]) -> Roles:
    """The useful nodes, and after them those that lose no precision or shrink a tensor before it is converted."""
    kept: Roles = {}
    for node, kind in roles.items():
        free = kind in (Role.CLAMPS, Role.RELABELS) or node.op_type in ("MaxPool", "GlobalAveragePool")
        if activation := gated(node):  # its input saturates where the integer gate shuts, and the float one does not
            free = activation.is_gelu
        if node in useful or (free and is_integer(data_inputs(node, kind)[0], kept)):
            kept[node] = kind
    return kept


def before_layers(graph: ir.Graph) -> set[ir.Value]:
    """The tensors from which some convolution is computed, or some product by a matrix of several columns."""
    before: set[ir.Value] = set()
    for node in reversed(graph):
        source = layer(node)
        if (source and (source.is_conv or source.outputs > 1)) or (
            node.op_type != "Shape" and before.intersection(node.outputs)
        ):
            before.update(operands(node))
    return before


def rounded_tensors(roles: Roles) -> list[ir.Value]:
    """Those that get a scale of their own: the results of integer kernels, and what enters them from float."""
    entering = [x for node, kind in roles.items() for x in data_inputs(node, kind) if not is_integer(x, roles)]
    return list(dict.fromkeys([*entering, *(node.outputs[0] for node, kind in roles.items() if kind in _ROUNDING)]))


def is_integer(value: ir.Value, roles: Roles) -> bool:
    node = value.producer()
    return node in roles and roles[node] is not Role.PRODUCT


def _enters(value: ir.Value, roles: Roles) -> bool:
    """Whether a float tensor is converted anyway, for a convolution."""
    return any(roles.get(user) is Role.CONV for user in value.consumers())


def _mostly(node: ir.Node, kind: Role, fed: list[bool]) -> bool:
    """Whether an input that is no mere gate arrives in integers."""
    sizes = [math.prod(n if isinstance(n, int) else 2 for n in (dims(v) or ())[2:]) for v in data_inputs(node, kind)]
    return any(ready and (size > 1 or max(sizes) == 1) for ready, size in zip(fed, sizes, strict=True))
