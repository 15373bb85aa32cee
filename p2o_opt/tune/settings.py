"""The settings that are a gain on some hardware and a loss on other, each timed against the profile's own."""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir
from msgspec.structs import replace

from p2o_opt.data.samples import Feed
from p2o_opt.optimize.catalog import PASSES
from p2o_opt.optimize.engine import Stage
from p2o_opt.optimize.schedule import switched
from p2o_opt.profiles.schema import Profile
from p2o_opt.stages.candidate import Candidate
from p2o_opt.stages.clock import Clock

Change = tuple[str, Callable[[Profile], Profile]]  # with its name
# The keys of `[quantize]` that trade no accuracy for time, the likeliest to pay first.
_INT8_SETTINGS = {
    "min_channels": (9, 17, 33),
    "channel_multiple": (16, 1),
    "min_input_channels": (4, 1),
    "min_product_weights": (65536, 8192),
}
_GAIN = 0.98  # a change must beat the timing's noise

log = logging.getLogger(__name__)


def float_changes(candidate: Candidate) -> Iterator[Change]:
    """Leaving out each pass that has respelt this model for speed. A fold is a gain anywhere."""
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
