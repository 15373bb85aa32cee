"""The number of channels, changed at once for all the feature maps that must share it.

On x86, onnxruntime stores channels in blocks of 8 (AVX2) or 16 (AVX-512). A convolution whose channels are no multiple
of 4 runs outside that layout, as does a pool of partial blocks.
"""

from collections.abc import Iterator

import numpy as np
from onnx_ir import Graph, Value

from p2o_opt.graph.channels import BLOCK, POOLS, ChannelGroup, channel_group, dense_conv, padded_order
from p2o_opt.graph.query import producer
from p2o_opt.optimize.engine import Pass

drop_unread_channels = Pass("drop_unread_channels", "Drop channels for which every convolution has weights of zero")
align_depthwise = Pass("align_depthwise", "Pad channels to a multiple of 4, through depthwise convolutions and pools")
align_for_avx512 = Pass(
    "align_for_avx512", "Pad pooled or very few channels to a multiple of 16, which costs time with AVX2"
)


@drop_unread_channels.whole
def unread(graph: Graph) -> int:
    """Weight decay and pruning leave such channels. Some stay, to fill the last block."""
    changes = 0
    for group in _closed_groups(graph):
        is_read = np.any([conv.weight.any((0, 2, 3)) for conv in group.consumers.values()], 0)
        count = max(is_read.sum() + -is_read.sum() % BLOCK, BLOCK)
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
    return sum(_pad(group, BLOCK) for group in _closed_groups(graph) if _is_pooled(group) or 4 < group.channels < BLOCK)


def _is_pooled(group: ChannelGroup) -> bool:
    return any(producer(value, *POOLS) for value in group.values)


def _closed_groups(graph: Graph) -> Iterator[ChannelGroup]:
    seen: set[Value] = set()
    for node in graph:
        if (conv := dense_conv(node)) and conv.x not in seen:
            group = channel_group(conv.x, conv.inputs)
            seen |= group.values
            if group.is_closed:
                yield group


def _pad(group: ChannelGroup, multiple: int) -> bool:
    if is_ragged := group.channels % multiple > 0:
        _select(group, padded_order(group.channels, multiple))
    return is_ragged


def _select(group: ChannelGroup, order: np.ndarray) -> None:
    group.select(order)
    for value in group.values:
        value.name = None  # it is no longer the tensor that the baseline has under that name
