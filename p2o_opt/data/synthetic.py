"""Synthetic inputs, for a model that comes with no data."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Feed
from p2o_opt.errors import VerificationError
from p2o_opt.graph.model import census
from p2o_opt.graph.signature import Port, port
from p2o_opt.graph.thresholds import size_thresholds
from p2o_opt.graph.work import work
from p2o_opt.inference.preprocess import channels_last, image_port, size_inputs

# A model does not say which sizes it can take, so these are tried in turn for its last two dynamic dimensions.
_IMAGE_SIZES = [(96, 128), (128, 160), (48, 320), (48, 192), (32, 320), (32, 100), (224, 224), (320, 320), (640, 640)]
_OTHER_SIZES = [(12, 12), (8, 8), (6, 6), (4, 4), (3, 3), (2, 2), (1, 1), (64, 64)]
_MAX_ELEMENTS = 1 << 27
_PROBE_ELEMENTS = 1 << 21
_PROBE_TOKENS = 2100  # along any axis of a model with a Softmax, since attention is quadratic
_MOST_WORK = 5e10  # multiply-adds for one input; a costlier one is tried only if the model takes no other
_PROBES = 6  # of sizes
_MOST_SETTINGS = 8
_SEQUENCE_ROWS = 9  # of all the sequences of a packed (LoD) input together


def synthetic_feed(
    ports: Sequence[Port], batch: int = 1, sizes: tuple[int, int] = (224, 224), seed: int = 0, bold: bool = False
) -> Feed:
    """Seeded noise. Apart from images, floats are positive and integers are 1, which suits almost any use.

    If `bold`, floats have both signs and integers vary, which tests more, but may not run.
    """
    random = np.random.default_rng(seed)
    shapes = _shapes(ports, batch, sizes)
    if min((size for shape in shapes.values() for size in shape), default=0) < 0:
        raise VerificationError(f"inputs of shapes {list(shapes.values())} cannot be made up")
    if sum(map(math.prod, shapes.values())) > _MAX_ELEMENTS:
        raise VerificationError(f"inputs of shapes {list(shapes.values())} are too large to make up")
    image, feed = image_port(ports), {}
    for each in ports:
        shape, kind = shapes[each.name], np.dtype(each.dtype).kind
        told = None
        if image is not None and shape[-1:] == [2] and all(shapes[image.name]):
            height, width = shapes[image.name][1:3] if channels_last(image) else shapes[image.name][2:]
            told = size_inputs((height, width), (height, width), (1.0, 1.0)).get(each.name)
        if is_lengths(each, ports):
            told = _lengths(each, shape[0])
        if told is not None:
            values = np.broadcast_to(told, shape)
        elif kind == "f":
            values = random.normal(0, 0.5 + seed / 2, shape) if each is image or bold else random.uniform(0.1, 1, shape)
        elif kind == "i":
            values = random.integers(1, 4 if bold else 2, shape)
        else:
            values = random.integers(0, 2 if kind == "b" else 256, shape)
        feed[each.name] = np.asarray(values, each.dtype, order="C")
    return feed


def runnable(
    ports: Sequence[Port],
    run: Callable[[Feed], object],
    hint: tuple[int, int] | None = None,
    count: int = 2,
    most_elements: float = math.inf,
) -> list[Feed]:
    """Up to `count` synthetic feeds that the model runs on, differing in size where it allows. Raises if none runs."""
    feeds: list[Feed] = []
    failures: list[VerificationError] = []
    candidates = _candidates(ports, hint, most_elements)
    for sizes in candidates:
        try:
            run(feed := synthetic_feed(ports, 1, sizes))
        except VerificationError as error:
            failures.append(error)
            continue
        feeds.append(feed)
        others = [*itertools.islice(candidates, 1), sizes]
        for batch, other, bold in itertools.product((2, 1), others, (True, False) if _has_plain(ports) else (False,)):
            if len(feeds) < count:
                try:
                    run(feed := synthetic_feed(ports, batch, other, len(feeds), bold))
                    feeds.append(feed)
                except VerificationError:
                    continue
        return feeds
    raise failures[0]


def verification_feeds(
    model: ir.Model, run: Callable[[Feed], object], hint: tuple[int, int] | None = None
) -> list[Feed]:
    """Synthetic feeds that the model runs on: two ordinary ones, then some for its edge cases. Raises if none runs."""
    ports = [port(value) for value in model.graph.inputs]
    most = _affordable_elements(model, ports)
    feeds = runnable(ports, run, hint, most_elements=most)
    of_sizes = _size_probes(model, ports, feeds, min(most, _PROBE_ELEMENTS))
    for alternatives in [*of_sizes, *([feed] for feed in _value_probes(ports, feeds[-1]))]:
        for feed in alternatives:
            try:
                run(feed)
            except VerificationError:
                continue
            feeds.append(feed)
            break
    return feeds


def _affordable_elements(model: ir.Model, ports: Sequence[Port]) -> float:
    """In all the inputs. A decoder that enlarges its input many times can afford few."""
    if not any(map(inner_axes, ports)):
        return math.inf
    shapes = _shapes(ports, 1, next(_candidates(ports, None)))
    return sum(map(math.prod, shapes.values())) * _MOST_WORK / max(work(model, shapes), 1)


def inner_axes(each: Port) -> list[int]:
    """The dynamic axes, apart from the batch and an image's channels."""
    ndim = len(each.shape)
    channels = 0 if ndim < 4 else 3 if ndim == 4 and channels_last(each) else 1
    return [axis for axis, size in enumerate(each.shape) if size is None and axis not in (0, channels)]


def _size_probes(model: ir.Model, ports: Sequence[Port], feeds: Sequence[Feed], most: float) -> list[Iterator[Feed]]:
    """For each side of a threshold that the ordinary feeds miss, the ways to get an input there."""
    dynamic = [(each.name, axis) for each in ports for axis, size in enumerate(each.shape) if size is None]
    limit = _PROBE_TOKENS if "Softmax" in census(model) else _PROBE_ELEMENTS
    wanted = set()
    for threshold in size_thresholds(model) if dynamic else ():
        for on_batch in threshold.may_be_batch:
            tried = [feed[name].shape[axis] for feed in feeds for name, axis in dynamic if (axis == 0) == on_batch]
            wanted |= {(size, on_batch) for size in threshold.missed_by(tried) if 0 < size <= limit}
    ordered = sorted(wanted)
    if len(ordered) > _PROBES:
        ordered = ordered[: _PROBES // 2] + ordered[-_PROBES // 2 :]
    return [_resized(ports, feeds[0], size, on_batch, most) for size, on_batch in ordered]


def _resized(ports: Sequence[Port], like: Feed, size: int, on_batch: bool, most: float) -> Iterator[Feed]:
    """With this size for the batch, or else for all other dynamic axes, or else for the last one or the one before."""
    choices = [(0,)] if on_batch else [(1, 2, 3, 4), (-1,), (-2,)]
    for axes, bold in itertools.product(choices, (True, False)):
        fixed = []
        for each in ports:
            shape, ndim = list(like[each.name].shape), len(each.shape)
            for axis in range(ndim):
                is_chosen = axis in axes or (axis > 0 and axis - ndim in axes)
                if is_chosen and each.shape[axis] is None and axis in (0, *inner_axes(each)):
                    shape[axis] = size
            fixed.append(Port(each.name, each.dtype, list(shape)))
        if sum(math.prod(size or 0 for size in each.shape) for each in fixed) <= most:
            yield synthetic_feed(fixed, seed=1, bold=bold)


def _value_probes(ports: Sequence[Port], like: Feed) -> Iterator[Feed]:
    """Zeros, ones and a row of zeros among the noise, as padding has them; and masks that are all ones.

    A photo has no such values, so a model that takes nothing else goes without.
    """
    names = [each.name for each in ports if not (is_geometry(each) or is_lengths(each, ports))]
    names = [name for name in names if like[name].dtype.kind in "fiub" and like[name].size]
    names = [name for name in names if not _is_setting(like[name])]
    if len(names) == 1 and like[names[0]].ndim == 4 and 3 in like[names[0]].shape[1::2]:
        return
    random, mixed = np.random.default_rng(0), {}
    for name in names:
        kinds = random.integers(0, 3, like[name].shape)
        values = np.where(kinds == 2, like[name], kinds.astype(like[name].dtype))
        if values.ndim > 1 and values.size > values.shape[-1]:
            values[(0,) * (values.ndim - 1)] = 0
        mixed[name] = values
    if mixed:
        yield like | mixed
    if masks := [name for name in names[1:] if like[name].dtype.kind in "fb"]:
        yield like | {name: np.ones_like(like[name]) for name in masks}


def _is_setting(array: np.ndarray) -> bool:
    """A few integers are sizes or steps, of which a zero can abort onnxruntime, as in an STFT."""
    return array.dtype.kind == "i" and array.ndim < 2 and array.size <= _MOST_SETTINGS


def is_lengths(each: Port, ports: Sequence[Port]) -> bool:
    """Whether the input tells where the sequences of a packed (LoD) input end."""
    return _packed_input(each, ports) is not None


def _packed_input(lengths: Port, ports: Sequence[Port]) -> Port | None:
    if (lengths.dtype, len(lengths.shape)) != ("int64", 1):
        return None
    return next(
        (each for each in ports if lengths.name in (f"{each.name}_lengths", f"{each.name}_outer_lengths")), None
    )


def _lengths(each: Port, count: int) -> list[float]:
    if each.name.endswith("_outer_lengths"):
        return [1] * count
    return [*[2] * (count - 1), _SEQUENCE_ROWS - 2 * (count - 1)]


def is_geometry(each: Port) -> bool:
    return each.name in size_inputs((1, 1), (1, 1), (1.0, 1.0))


def _has_plain(ports: Sequence[Port]) -> bool:
    """Whether some input is neither the image nor its geometry."""
    return any(each is not image_port(ports) and not is_geometry(each) for each in ports)


def _candidates(
    ports: Sequence[Port], hint: tuple[int, int] | None, most: float = math.inf
) -> Iterator[tuple[int, int]]:
    """Those with more than the `most` elements come last, the smallest first."""
    sizes = [*_IMAGE_SIZES, *([hint] if hint else []), *_OTHER_SIZES] if image_port(ports) else _OTHER_SIZES
    distinct = {str(_shapes(ports, 1, pair)): pair for pair in sizes}
    return iter(
        sorted(distinct.values(), key=lambda pair: max(sum(map(math.prod, _shapes(ports, 1, pair).values())), most))
    )


def _shapes(ports: Sequence[Port], batch: int, sizes: tuple[int, int]) -> dict[str, list[int]]:
    packed = [_packed_input(each, ports) for each in ports]
    return {each.name: _shape(each, _SEQUENCE_ROWS if each in packed else batch, sizes) for each in ports}


def _shape(each: Port, batch: int, sizes: tuple[int, int]) -> list[int]:
    guesses = [batch, *[sizes[0]] * (len(each.shape) - 2), sizes[1]]
    if len(each.shape) >= 4:
        guesses[1:] = [*sizes, 3] if len(each.shape) == 4 and channels_last(each) else [3, *guesses[2:]]
    if len(each.shape) > 4:
        guesses[2:] = [min(size, 16) for size in guesses[2:]]
    return [guess if size is None else size for size, guess in zip(each.shape, guesses, strict=False)]
