"""Made-up inputs, for a model that comes with no data."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from p2o_opt.data.images import channels_last, geometry, image_port
from p2o_opt.data.samples import Feed
from p2o_opt.errors import VerificationError
from p2o_opt.graph.signature import Port

# A model does not say which sizes it can take, so these are tried in turn for its last two dynamic dimensions.
_IMAGE_SIZES = [(96, 128), (128, 160), (48, 320), (48, 192), (32, 320), (32, 100), (224, 224), (320, 320), (640, 640)]
_OTHER_SIZES = [(12, 12), (8, 8), (6, 6), (4, 4), (3, 3), (2, 2), (1, 1), (64, 64)]
_MAX_ELEMENTS = 1 << 27


def made_up(
    ports: Sequence[Port], batch: int = 1, sizes: tuple[int, int] = (224, 224), seed: int = 0, bold: bool = False
) -> Feed:
    """Seeded noise. Apart from images, floats are positive and integers are 1, which suits almost any use.

    If `bold`, floats have both signs and integers vary, which tests more, but may not run.
    """
    random = np.random.default_rng(seed)
    shapes = {port.name: _shape(port, batch, sizes) for port in ports}
    if min((size for shape in shapes.values() for size in shape), default=0) < 0:
        raise VerificationError(f"inputs of shapes {list(shapes.values())} cannot be made up")
    if sum(map(math.prod, shapes.values())) > _MAX_ELEMENTS:
        raise VerificationError(f"inputs of shapes {list(shapes.values())} are too large to make up")
    image, feed = image_port(ports), {}
    for port in ports:
        shape, kind = shapes[port.name], np.dtype(port.dtype).kind
        told = None
        if image is not None and shape[-1:] == [2] and all(shapes[image.name]):
            height, width = shapes[image.name][1:3] if channels_last(image) else shapes[image.name][2:]
            told = geometry(port.name, (height, width), (height, width))
        if told is not None:
            values = np.broadcast_to(told, shape)
        elif kind == "f":
            values = random.normal(0, 0.5 + seed / 2, shape) if port is image or bold else random.uniform(0.1, 1, shape)
        elif kind == "i":
            values = random.integers(1, 4 if bold else 2, shape)
        else:
            values = random.integers(0, 2 if kind == "b" else 256, shape)
        feed[port.name] = np.asarray(values, port.dtype, order="C")
    return feed


def runnable(
    ports: Sequence[Port], run: Callable[[Feed], object], hint: tuple[int, int] | None = None, count: int = 2
) -> list[Feed]:
    """Up to `count` made-up feeds that the model runs on, differing in size where it allows. Raises if none runs."""
    feeds: list[Feed] = []
    failures: list[VerificationError] = []
    candidates = _candidates(ports, hint)
    for sizes in candidates:
        try:
            run(feed := made_up(ports, 1, sizes))
        except VerificationError as error:
            failures.append(error)
            continue
        feeds.append(feed)
        others = [*itertools.islice(candidates, 1), sizes]
        for batch, other, bold in itertools.product((2, 1), others, (True, False) if _has_plain(ports) else (False,)):
            if len(feeds) < count:
                try:
                    run(feed := made_up(ports, batch, other, len(feeds), bold))
                    feeds.append(feed)
                except VerificationError:
                    continue
        return feeds
    raise failures[0]


def _has_plain(ports: Sequence[Port]) -> bool:
    """Whether some input is neither the image nor its geometry."""
    return any(port is not image_port(ports) and geometry(port.name, (1, 1), (1, 1)) is None for port in ports)


def _candidates(ports: Sequence[Port], hint: tuple[int, int] | None) -> Iterator[tuple[int, int]]:
    sizes = [*_IMAGE_SIZES, *([hint] if hint else []), *_OTHER_SIZES] if image_port(ports) else _OTHER_SIZES
    distinct = {str([_shape(port, 1, pair) for port in ports]): pair for pair in sizes}
    return iter(distinct.values())


def _shape(port: Port, batch: int, sizes: tuple[int, int]) -> list[int]:
    guesses = [batch, *[sizes[0]] * (len(port.shape) - 2), sizes[1]]
    if len(port.shape) >= 4:
        guesses[1:] = [*sizes, 3] if len(port.shape) == 4 and channels_last(port) else [3, *guesses[2:]]
    if len(port.shape) > 4:
        guesses[2:] = [min(size, 16) for size in guesses[2:]]
    return [guess if size is None else size for size, guess in zip(port.shape, guesses, strict=False)]
