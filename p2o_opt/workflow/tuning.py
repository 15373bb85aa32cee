"""`--precision auto`: the recipes that are worth a trial, with the settings that are fastest on this hardware."""

import functools
import itertools
import logging
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import onnx_ir as ir

from p2o_opt.graph.model import census
from p2o_opt.graph.plugins import plugins
from p2o_opt.optimize.catalog import PHASES, Phase
from p2o_opt.profiles.schema import HALF_ENGINES
from p2o_opt.quant.int8.quantizer import LayerSize, Quantizer
from p2o_opt.quant.int8.schemes import SCHEMES
from p2o_opt.workflow.candidate import Candidate
from p2o_opt.workflow.diagnostics import Level
from p2o_opt.workflow.monitor import Monitor
from p2o_opt.workflow.optimization import optimized
from p2o_opt.workflow.recipe import Recipe, own_precision, recipe_for
from p2o_opt.workflow.static_int8 import allowed_layers, calibrated
from p2o_opt.workflow.workbench import Workbench

Change = tuple[str, Callable[[Recipe], Recipe]]  # with its name
WORTH_A_LOSS = 0.97  # of float's time
_GAIN = 0.98  # a change must beat the timing's noise
_NEAR = 1.25  # times the best time; a float model that is slower is not worth tuning
_FOR_SETTINGS = 0.04  # of the time, for those of each precision; the rest is for quantizing
_STEM_LEVELS = 3
# The keys of `[quantize]` that trade no accuracy for time, the likeliest to pay first.
_INT8_SETTINGS = {
    "min_input_channels": (4, 1),
    "min_channels": (9, 17),
    "min_product_weights": (65536, 8192),
    "channel_multiple": (16, 1),
}

log = logging.getLogger(__name__)


def recipes(bench: Workbench) -> Iterator[Recipe]:
    """Each is tried before the next is asked for, so `bench.trials` has the results so far."""
    yield recipe_for(bench.baseline, bench.profile, "fp32")
    if obstacle := _obstacle(bench):
        bench.diagnostics += Level.WARNING.of(f"{obstacle} So the model stays float32.")
    for recipe in () if obstacle else _lower_precisions(bench):
        if bench.spent > 1:
            break
        yield recipe
    if bench.spent > 1:
        bench.diagnostics += Level.WARNING.of(
            "Tuning ran out of time. A larger --tune-seconds may find a faster model."
        )
    elif bench.timer.can_time and bench.baseline.reference.feeds and (tuned := _fastest_float(bench)):
        yield tuned


def _obstacle(bench: Workbench) -> str:
    baseline = bench.baseline
    if not baseline.dataset.calib and own_precision(baseline.model) != "int8":
        return "Without --calib no loss can be measured."
    if not (bench.profile.target.takes_quantized or bench.profile.engine in HALF_ENGINES):
        return f"The toolchain of {bench.profile.name} quantizes by itself."
    if plugins(baseline.model) or not baseline.reference.feeds:
        return "The model cannot be run here, so no loss can be measured."
    return bench.accuracy.unfit


def _lower_precisions(bench: Workbench) -> Iterator[Recipe]:
    """The quickest to build comes first, in case time runs out."""
    baseline, profile = bench.baseline, bench.profile
    if profile.engine in HALF_ENGINES:
        yield recipe_for(baseline, profile, "fp16")
        return
    if profile.cores.all_have_fp16 and baseline.dataset.calib:
        yield recipe_for(baseline, profile, "fp16")
    tried, int8 = len(bench.trials), recipe_for(baseline, profile, "int8")
    if fastest := _fastest_int8(bench, int8) if bench.timer.can_time and bench.spent <= 1 else int8:
        yield fastest
    operators = census(bench.trials[0].candidate.model)
    mostly_products = operators.get("MatMul", 0) + operators.get("Gemm", 0) > operators.get("Conv", 0)
    whole_will_do = any(trial.verdict.passes for trial in bench.trials[tried : tried + 1])
    if mostly_products and not whole_will_do and baseline.dataset.calib and _is_for_cpu_kernels(int8):
        yield recipe_for(baseline, profile, "int8-dynamic")


def _is_for_cpu_kernels(recipe: Recipe) -> bool:
    return SCHEMES[recipe.quantize.coverage].for_cpu_kernels


def _fastest_float(bench: Workbench) -> Recipe | None:
    """Without each pass that shapes this model for a runtime, and with those for some CPUs only, where that pays."""
    plain = bench.trials[0].candidate
    passed = [trial.candidate.model for trial in bench.trials if trial.verdict.passes]
    if len(passed) > 1 and (times := bench.times(passed))[0] > _NEAR * min(times):
        return None

    def switched(recipe: Recipe, **switches: list[str]) -> Recipe:
        return replace(recipe, schedule=recipe.schedule.switched(**switches))

    shaping = [each.name for each in (*PHASES[Phase.RESHAPE], *PHASES[Phase.RUNTIME]) if each.name in plain.passes]
    changes: list[Change] = [
        (f"with {n}", functools.partial(switched, enable=[n])) for n in plain.recipe.cores.try_passes
    ]
    changes += [(f"without {name}", functools.partial(switched, disable=[name])) for name in shaping]
    best = _climb(bench, plain, lambda recipe: optimized(bench.baseline, recipe, Monitor()), changes)
    return None if best is plain else best.recipe


def _fastest_int8(bench: Workbench, recipe: Recipe) -> Recipe | None:
    """By drafts. None if the fastest does not beat float."""
    bench.monitor.progress("Timing drafts in int8")
    start = optimized(bench.baseline, recipe, Monitor())
    latest: dict[str, Quantizer] = {}

    def quantizer_of(recipe: Recipe) -> Quantizer:
        if (key := repr(recipe.with_settings(layers={}).quantize)) not in latest:
            latest.clear()
            latest[key] = calibrated(replace(start, recipe=recipe), bench.baseline, Monitor(), is_draft=True)
        return latest[key]

    def draft(recipe: Recipe) -> Candidate:
        quantizer = quantizer_of(recipe)
        return replace(start, recipe=recipe, model=quantizer.build(allowed_layers(quantizer, recipe.quantize)).model)

    best = draft(recipe)
    if _is_for_cpu_kernels(recipe):
        stems = [draft(recipe.with_float_layers(stem)) for stem in _stems(quantizer_of(recipe).layers)]
        if stems:  # of those that the timing cannot tell from the fastest, the one with the most in float
            times = bench.times([each.model for each in (best, *stems)])
            best = [each for each, taken in zip((best, *stems), times, strict=True) if _GAIN * taken <= min(times)][-1]
        changes: list[Change] = [
            (f"{key} = {value}", operator.methodcaller("with_settings", **{key: value}))
            for key, values in _INT8_SETTINGS.items()
            for value in values
            if value != getattr(recipe.quantize, key)
        ]
        best = _climb(bench, best, draft, changes)
    before, after = bench.times([bench.trials[0].candidate.model, best.model])
    if after < WORTH_A_LOSS * before:
        return best.recipe
    bench.diagnostics += Level.REMARK.of(
        f"int8 does not pay: {after:.3g} {bench.timer.unit} against {before:.3g} in float."
    )
    return None


def _stems(layers: Mapping[str, LayerSize]) -> Iterator[list[str]]:
    """The first layers, down to each of the largest resolutions.

    They have few channels and many pixels, where an integer kernel's overhead for each pixel may outweigh its gain.
    """
    pixels = {name: size.pixels for name, size in layers.items() if size.pixels}
    encoder = list(itertools.takewhile(lambda name: pixels[name] > min(pixels.values()), pixels))
    for least in sorted({pixels[name] for name in encoder}, reverse=True)[:_STEM_LEVELS]:
        yield [name for name in encoder if pixels[name] >= least]


def _climb(
    bench: Workbench, best: Candidate, build: Callable[[Recipe], Candidate], changes: Iterable[Change]
) -> Candidate:
    """The changes are tried in turn while there is time, and each that pays is kept."""
    bench.monitor.progress("Timing settings")
    end = min(bench.spent + _FOR_SETTINGS, 1)
    for name, change in itertools.takewhile(lambda _: bench.spent < end, changes):
        tried = build(change(best.recipe))
        if _kernels(tried.model) != _kernels(best.model):
            before, after = bench.times([best.model, tried.model])
            log.info("%s: %.3g %s, against %.3g", name, after, bench.timer.unit, before)
            best = tried if after < _GAIN * before else best
    return best


def _kernels(model: ir.Model) -> list[object]:
    """What its speed depends on."""
    return [(node.op_type, [each and (each.dtype, str(each.shape)) for each in node.inputs]) for node in model.graph]
