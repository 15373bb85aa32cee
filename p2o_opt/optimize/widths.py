"""The number of channels, changed at once for all the feature maps that must share it.

On x86, onnxruntime stores channels in blocks of 8 (AVX2) or 16 (AVX-512). A convolution whose channels are no multiple
of 4 runs outside that layout, as does a pool of partial blocks.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from onnx_ir import AttrInt64, Graph, Node, Shape, Value

from p2o_opt.graph.builder import const
from p2o_opt.graph.layers import Layer, layer
from p2o_opt.graph.query import UNARY, constant, dims, operands, scalar
from p2o_opt.optimize.channels import picked_channels
from p2o_opt.optimize.engine import Pass, Stage

drop_unread_channels = Pass(
    "drop_unread_channels", "Drop channels for which every convolution has weights of zero", Stage.RESHAPE
)
align_depthwise = Pass(
    "align_depthwise", "Pad channels to a multiple of 4, through depthwise convolutions and pools", Stage.RUNTIME
)
align_for_avx512 = Pass(
    "align_for_avx512", "Pad pooled or very few channels to a multiple of 16, which costs time with AVX2", Stage.RUNTIME
)

_BLOCK = 16
_POOLS = ("MaxPool", "AveragePool")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Clip")


@dataclass
class _Group:
    """Feature maps that are tied channel by channel, and the nodes whose constants have a slice for each channel."""

    channels: int
    values: set[Value] = field(default_factory=set)
    makers: set[Node] = field(default_factory=set)  # dense and depthwise convolutions, and Gathers
    readers: dict[Node, Layer] = field(default_factory=dict)  # dense convolutions
    is_pooled: bool = False
    is_closed: bool = True  # nothing else makes or reads them


@drop_unread_channels.whole
def unread(graph: Graph) -> int:
    """Weight decay and pruning leave such channels. Some stay, to fill the last block."""
    changes = 0
    for group in _closed_groups(graph):
        is_read = np.any([conv.weight.any((0, 2, 3)) for conv in group.readers.values()], 0)
        count = max(is_read.sum() + -is_read.sum() % _BLOCK, _BLOCK)
        if count < group.channels:
            _select(group, np.sort(np.argsort(~is_read, kind="stable")[:count]))
            changes += 1
    return changes


@align_depthwise.whole
def to_fours(graph: Graph) -> int:
    """onnxruntime fills up the last block anyway, so this adds no work."""
    return sum(_pad(group, 4) for group in _closed_groups(graph) if group.channels > 8)


@align_for_avx512.whole
def to_blocks(graph: Graph) -> int:
    return sum(_pad(group, _BLOCK) for group in _closed_groups(graph) if group.is_pooled or 4 < group.channels < _BLOCK)


def _closed_groups(graph: Graph) -> Iterator[_Group]:
    seen: set[Value] = set()
    for node in graph:
        conv = _conv(node)
        if conv and conv.groups == 1 and conv.x not in seen:
            group = _group_of(conv.x, conv.inputs)
            seen |= group.values
            if group.is_closed:
                yield group


def _conv(node: Node) -> Layer | None:
    conv = layer(node) if node.op_type == "Conv" else None
    return conv if conv and conv.ndim == 4 else None


def _group_of(start: Value, channels: int) -> _Group:
    group, stack = _Group(channels), [start]
    while stack:
        value = stack.pop()
        if value in group.values:
            continue
        group.values.add(value)
        maker, shape = value.producer(), dims(value) or ()
        if maker is None or value.is_graph_output() or len(shape) != 4 or shape[1] != channels:
            group.is_closed = False
            continue
        for node in (maker, *value.consumers()):
            conv = _conv(node)
            if conv and conv.groups == 1:
                if node is maker:
                    group.makers.add(node)
                else:
                    group.readers[node] = conv
            elif conv and conv.is_depthwise:
                group.makers.add(node)
                stack += [conv.x, *node.outputs]
            elif _treats_channels_alike(node):
                group.is_pooled |= node.op_type in _POOLS
                stack += [each for each in (*operands(node), *node.outputs) if scalar(each) is None]
            elif node is maker and picked_channels(node) is not None:
                group.makers.add(node)
            else:
                group.is_closed = False
    return group


def _treats_channels_alike(node: Node) -> bool:
    kinds = (*UNARY, *_ARITHMETIC, *_POOLS, "GlobalAveragePool")
    return not node.domain and node.op_type in kinds and len(node.outputs) == 1


def _pad(group: _Group, multiple: int) -> bool:
    """The new channels repeat the first, so their values are in range."""
    if extra := -group.channels % multiple:
        _select(group, np.pad(np.arange(group.channels), (0, extra)))
    return extra > 0


def _select(group: _Group, order: np.ndarray) -> None:
    """`order` says which old channel each new one is. The readers ignore those beyond the old count."""
    for node, conv in group.readers.items():
        is_old = np.arange(len(order)) < group.channels
        node.replace_input_with(1, const(conv.weight[:, order] * is_old[:, None, None]))
    for node in group.makers:
        for index, array in enumerate(map(constant, node.inputs[1:]), 1):
            if array is not None:
                node.replace_input_with(index, const(array[order]))
        if node.attributes.get_int("group", 1) > 1:
            node.attributes.add(AttrInt64("group", len(order)))
    for value in group.values:
        value.shape = Shape(len(order) if axis == 1 else size for axis, size in enumerate(dims(value) or ()))
        value.name = None  # it is no longer the tensor that the baseline has under that name
