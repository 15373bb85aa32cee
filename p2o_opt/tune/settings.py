"""The settings that are a gain on some hardware and a loss on other, each timed against the profile's own."""

import functools
import glob
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import onnx_ir as ir
from msgspec.structs import replace

from p2o_opt.data.samples import Feed
from p2o_opt.optimize.catalog import PASSES
from p2o_opt.optimize.engine import Stage
from p2o_opt.optimize.schedule import switched
from p2o_opt.profiles.schema import Profile
from p2o_opt.quant.static import LayerSize
from p2o_opt.stages.candidate import Candidate
from p2o_opt.stages.clock import Clock

Change = tuple[str, Callable[[Profile], Profile]]  # with its name
# The keys of `[quantize]` that trade no accuracy for time, the likeliest to pay first.
_INT8_SETTINGS = {
    "min_input_channels": (4, 1),
    "min_channels": (9, 17),
    "min_product_weights": (65536, 8192),
    "channel_multiple": (16, 1),
}
_FOR_SOME_CPUS = ("align_for_avx512",)  # in a profile for x86
_STEM_LEVELS = 3
_GAIN = 0.98  # a change must beat the timing's noise

log = logging.getLogger(__name__)


def float_changes(candidate: Candidate) -> Iterator[Change]:
    """Leaving out each pass that has respelt this model for speed, and adding those for some CPUs only.

    A fold is a gain anywhere.
    """
    for name in _FOR_SOME_CPUS if candidate.profile.passes.get("align_depthwise") else ():
        yield f"with {name}", functools.partial(switched, enable=[name])
    for name in candidate.passes:
        if name in PASSES and PASSES[name].stage is not Stage.FOLD:
            yield f"without {name}", functools.partial(switched, disable=[name])


def int8_changes(profile: Profile) -> Iterator[Change]:
    for key, values in _INT8_SETTINGS.items() if profile.quantize.coverage == "fast" else ():
        for value in values:
            if value != getattr(profile.quantize, key):
                yield f"{key} = {value}", functools.partial(_with_setting, key, value)


def _with_setting(key: str, value: object, profile: Profile) -> Profile:
    return replace(profile, quantize=replace(profile.quantize, **{key: value}))


def float_stems(profile: Profile, layers: Mapping[str, LayerSize]) -> Iterator[Profile]:
    """With the first layers in float, down to each of the largest resolutions.

    They have few channels and many pixels, where an integer kernel's overhead for each pixel may outweigh its gain.
    """
    pixels = {name: size.pixels for name, size in layers.items() if size.pixels}
    if profile.quantize.coverage != "fast" or not pixels:
        return
    encoder = list(itertools.takewhile(lambda name: pixels[name] > min(pixels.values()), pixels))
    for least in sorted({pixels[name] for name in encoder}, reverse=True)[:_STEM_LEVELS]:
        stem = {glob.escape(name): "fp32" for name in encoder if pixels[name] >= least}
        yield _with_setting("layers", stem | profile.quantize.layers, profile)


def fastest_or_latest(candidates: Sequence[Candidate], clock: Clock, feed: Feed) -> Candidate:
    """Of those that the timing cannot tell from the fastest, the last."""
    if len(candidates) == 1:
        return candidates[0]
    times = clock.times([each.model for each in candidates], feed)
    log.info("With more and more of the first layers in float: %s %s", ", ".join(f"{t:.3g}" for t in times), clock.unit)
    return [each for each, taken in zip(candidates, times, strict=True) if _GAIN * taken <= min(times)][-1]


def fastest(
    best: Candidate, build: Callable[[Profile], Candidate], changes: Iterable[Change], clock: Clock, feed: Feed
) -> Candidate:
    """The changes are tried in turn, and each that pays is kept."""
    for name, change in changes:
        tried = build(change(best.profile))
        if _kernels(tried.model) != _kernels(best.model):
            before, after = clock.times([best.model, tried.model], feed)
            log.info("%s: %.3g %s, against %.3g", name, after, clock.unit, before)
            best = tried if after < _GAIN * before else best
    return best


def _kernels(model: ir.Model) -> list[object]:
    """What its speed depends on."""
    return [(node.op_type, [each and (each.dtype, str(each.shape)) for each in node.inputs]) for node in model.graph]
