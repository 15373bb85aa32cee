"""A feed at other sizes than its own. Its values are cut off or repeated, so it stays like the user's samples."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from p2o_opt.data.samples import Feed
from p2o_opt.data.synthetic import inner_axes, is_geometry, is_lengths
from p2o_opt.graph.signature import Port

_FEW = (1, 2, 4, 8, 16, 32)  # rows or columns; a model takes none below some least number
_ODD_BATCH = 3
_BROADCAST_INPUTS = 3


def small_feeds(ports: Sequence[Port], like: Feed, takes: Callable[[Feed], bool], empty: bool) -> None:
    """Offer the sizes at which a rewrite is likely to break: the fewest rows or columns, and other batches.

    If `empty`, also no sample and no token.
    """
    if any(is_lengths(each, ports) for each in ports):  # the lengths would no longer fit the rows
        return
    least = like
    for place in (-1, -2):
        narrow = (_resized(like, _inner(ports, like, size, place)) for size in _FEW)
        least = next((feed for feed in narrow if _size(feed) < _size(like) and takes(feed)), least)
    batched = [each.name for each in ports if each.shape[:1] == [None]]
    if batched:
        takes(_resized(least, {(name, 0): 2 for name in batched}))
    data = [each.name for each in ports if each.name in batched and not is_geometry(each)]
    for many in data[:_BROADCAST_INPUTS] if len(data) > 1 else ():
        takes(_resized(least, {(name, 0): _ODD_BATCH if name == many else 1 for name in batched}))
    no_tokens = {(each.name, 1): 0 for each in ports if len(each.shape) in (2, 3) and each.shape[1] is None}
    for sizes in filter(None, ({(name, 0): 0 for name in batched}, no_tokens)) if empty else ():
        takes(_resized(like, sizes))


def large_feeds(ports: Sequence[Port], like: Feed, most_elements: float) -> Iterator[Feed]:
    """The feed, tiled along its dynamic axes by less and less. There is none if twice is already too much."""
    axes = [(each.name, axis) for each in ports for axis in inner_axes(each)]
    if not axes or any(is_lengths(each, ports) for each in ports):
        return
    power = max(len(inner_axes(each)) for each in ports)
    factor = int((most_elements / max(_size(like), 1)) ** (1 / power))
    while factor > 1:
        yield _resized(like, {(name, axis): factor * like[name].shape[axis] for name, axis in axes})
        factor //= 2


def _inner(ports: Sequence[Port], like: Feed, size: int, place: int) -> dict[tuple[str, int], int]:
    """At most `size`, for the last dynamic axis of each input or for the one before."""
    chosen = [(each.name, inner_axes(each)[place]) for each in ports if len(inner_axes(each)) >= -place]
    return {(name, axis): min(size, like[name].shape[axis]) for name, axis in chosen}


def _resized(like: Feed, sizes: dict[tuple[str, int], int]) -> Feed:
    feed = dict(like)
    for (name, axis), size in sizes.items():
        if feed[name].shape[axis]:
            feed[name] = feed[name].take(np.arange(size) % feed[name].shape[axis], axis)
    return feed


def _size(feed: Feed) -> int:
    return sum(math.prod(array.shape) for array in feed.values())
