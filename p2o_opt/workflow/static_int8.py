"""The candidates in static int8: first with every layer in integers, and then ever safer ones."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Sample, subsample
from p2o_opt.evaluation.measures import Subject
from p2o_opt.graph.layers import layer
from p2o_opt.optimize.catalog import Phase
from p2o_opt.optimize.engine import rewrite
from p2o_opt.optimize.schedule import Schedule, shape_float_islands
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.quant.fp16.arm import LEAST_OPSET, to_arm_half
from p2o_opt.quant.fp16.ranges import HALF_SAMPLES
from p2o_opt.quant.int8.algorithms.cross_layer_equalization import THOROUGH
from p2o_opt.quant.int8.mixed_precision import Fallback
from p2o_opt.quant.int8.quantizer import Quantizer, quantizer_for
from p2o_opt.quant.int8.schemes import SCHEMES
from p2o_opt.quant.qat import rounds_activations
from p2o_opt.runtime.costs import estimated_cost
from p2o_opt.runtime.releases import loads_in
from p2o_opt.runtime.session import Session
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.candidate import Candidate, QuantResult
from p2o_opt.workflow.exclusion import is_excluded, ruled
from p2o_opt.workflow.gate import ModelGate
from p2o_opt.workflow.monitor import Monitor

Gate = Callable[[], ModelGate]  # made only if layers must be ranked
_RANKED_WORK, _RANKED_SAMPLES = 10e9, (2, 12)  # multiply-adds for each run of layers, and the bounds on samples
_FEW_LAYERS = 0.2  # of the multiply-adds
_WORTH_FP16 = 0.98  # of the time, for a file that then loads on ARM alone
_WORTH_MENDING = 0.6  # of the noise; if more would stay, calibrating again does not pay


def calibrated(candidate: Candidate, baseline: Baseline, monitor: Monitor, is_draft: bool = False) -> Quantizer:
    recipe, model = candidate.recipe, candidate.model
    kind, excluded = SCHEMES[recipe.quantize.coverage], functools.partial(is_excluded, recipe)
    shape_floats = functools.partial(shape_float_islands, schedule=recipe.schedule)
    scheme = kind(recipe.quantize, excluded, rounds_activations(model))
    samples = baseline.fitted_to[:1] if is_draft else baseline.fitted_to
    return quantizer_for(model, scheme, samples, baseline.thresholds, monitor.progress, shape_floats, is_draft)


def allowed_layers(quantizer: Quantizer, settings: QuantConfig) -> list[str]:
    return [name for name in quantizer.layers if ruled(name, settings) in (None, "int8")]


class StaticInt8:
    """Those of one calibration. `earlier` tells which layers were in integers before equalization became thorough."""

    def __init__(
        self,
        start: Candidate,
        baseline: Baseline,
        gate: Gate,
        monitor: Monitor,
        earlier: Mapping[str, bool] | None = None,
    ) -> None:
        self._start, self._baseline, self._gate, self._monitor = start, baseline, gate, monitor
        self._quantizer, settings = calibrated(start, baseline, monitor), start.recipe.quantize
        self._allowed, is_whole = allowed_layers(self._quantizer, settings), self._quantizer.scheme.takes_graph_whole
        self._pinned = [name for name in self._allowed if is_whole or ruled(name, settings)]
        self._movable = [name for name in _as_earlier(self._allowed, earlier or {}) if name not in self._pinned]
        self._fallback = Fallback(self._quantizer, self._movable, self._distance)

    def first(self) -> Candidate:
        return self._built(self._movable)

    def _built(self, kept: Sequence[str]) -> Candidate:
        """With these layers in integers, besides the pinned ones."""
        quantizer, layers = self._quantizer, {*self._pinned, *kept}
        has_islands = len(layers) < len(quantizer.layers) and quantizer.scheme.for_cpu_kernels
        result = quantizer.build(layers, self._halved) if has_islands else quantizer.build(layers)
        self._monitor.planned(result.plan)
        in_float = [name for name in self._allowed if name not in layers]
        method = "trained" if quantizer.scheme.trained else "static"
        account = QuantResult(method, self._start.model, quantizer.reference, result.layers, in_float, result.in_half)
        safer = functools.partial(self._safer, kept)
        return replace(self._start, model=result.model, quantized=account, safer=safer, bolder=self._bolder)

    def _halved(self, model: ir.Model) -> tuple[ir.Model, Sequence[str]]:
        """With the layers that are not in integers in float16, if every core has that and it is faster."""
        recipe, samples = self._start.recipe, subsample(self._baseline.fitted_to, HALF_SAMPLES)
        if not (recipe.cores.all_have_fp16 and samples) or (recipe.opset_is_fixed and recipe.opset < LEAST_OPSET):
            return model, ()
        schedule = recipe.schedule.for_float_islands()
        excluded = functools.partial(is_excluded, replace(recipe, precision="fp16"))
        _fold_around(model, schedule, excluded)
        progress = functools.partial(self._monitor.progress, "Measuring ranges")
        half = to_arm_half(model, schedule, not recipe.opset_is_fixed, samples, excluded, progress)
        shape_float_islands(plain := model.clone(), schedule)
        before, after = (sum(estimated_cost(x, samples[0](), recipe.cores.costs).values()) for x in (plain, half.model))
        pays = after < _WORTH_FP16 * before and loads_in(half.model, recipe.onnxruntime)
        return (half.model, half.layers) if pays else (model, ())

    def _safer(self, kept: Sequence[str], excess: float) -> Candidate | None:
        """A few layers in float cost little time. More cost more than equalizing across gates does."""
        may_mend = not self._start.is_mended and self._quantizer.thorough_noise < _WORTH_MENDING
        if (fewer := self._fallback.fewer(excess)) is None:
            return None
        is_dear = self._work(set(kept) - set(fewer)) > _FEW_LAYERS * self._work(self._quantizer.layers)
        if may_mend and (is_dear or len(kept) < len(self._movable)):
            return self._mended(kept)
        is_int8 = fewer or self._pinned or self._quantizer.scheme.trained  # a trained model has its own rounding
        return self._built(fewer) if is_int8 else None

    def _bolder(self, excess: float) -> Candidate | None:
        more = self._fallback.more(excess)
        return self._built(more) if more else None

    def _mended(self, kept: Sequence[str]) -> Candidate:
        recipe = self._start.recipe
        thorough = recipe.with_settings(noise_per_time=THOROUGH * recipe.quantize.noise_per_time)
        start = replace(self._start, recipe=thorough, is_mended=True)
        so_far = {name: name in kept or name in self._pinned for name in self._allowed}
        return StaticInt8(start, self._baseline, self._gate, self._monitor, so_far).first()

    def _work(self, layers: Iterable[str]) -> int:
        return sum(self._quantizer.layers[name].multiply_adds for name in layers)

    def _distance(self, model: ir.Model) -> float:
        """Roots are added, so that no one sample decides."""
        return float(np.sqrt(self._gate().distances(self._subject(model), self._hardest)).sum() ** 2)

    @functools.cached_property
    def _hardest(self) -> list[Sample]:
        count = int(np.clip(_RANKED_WORK // max(self._work(self._quantizer.layers), 1), *_RANKED_SAMPLES))
        return self._gate().hardest(self._subject(self._quantizer.with_rounded_activations(self._allowed)), count)

    def _subject(self, model: ir.Model) -> Subject:
        exact = not self._quantizer.scheme.for_cpu_kernels
        return Subject(Session(model, exact=exact), model, self._quantizer.reference, exact)


def _fold_around(model: ir.Model, schedule: Schedule, excluded: Callable[[ir.Node], bool]) -> None:
    """Excluded layers are outputs meanwhile. One that took in the next node would lose the name that excludes it."""
    outputs, count = model.graph.outputs, len(model.graph.outputs)
    outputs.extend(
        [y for node in model.graph if layer(node) and excluded(node) for y in node.outputs if y not in outputs]
    )
    rewrite(model, schedule.passes(Phase.FOLD))
    while len(outputs) > count:
        outputs.pop()


def _as_earlier(layers: Sequence[str], earlier: Mapping[str, bool]) -> list[str]:
    """Those in integers. A layer that equalization has added goes with the one before it."""
    kept, is_integer = [], True
    for name in layers:
        if is_integer := earlier.get(name, is_integer):
            kept.append(name)
    return kept
