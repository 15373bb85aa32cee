"""The choice among precisions. Its result has a profile that builds the same model again with no timing."""

import functools
import glob
import itertools
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import msgspec

from p2o_opt.data.samples import spread
from p2o_opt.errors import InputError, Unsupported
from p2o_opt.graph.model import census
from p2o_opt.profiles.quantize import Quantize
from p2o_opt.profiles.schema import Profile
from p2o_opt.profiles.target import Target
from p2o_opt.quant.static import StaticQuantizer
from p2o_opt.report import Trial, Tuning
from p2o_opt.runtime.releases import INSTALLED, require_release
from p2o_opt.stages.baseline import Baseline
from p2o_opt.stages.candidate import Candidate
from p2o_opt.stages.clock import Clock
from p2o_opt.stages.judging import Criterion
from p2o_opt.stages.monitor import Monitor
from p2o_opt.stages.optimization import optimized
from p2o_opt.stages.precision import own_precision, settled
from p2o_opt.stages.quantization import allowed_layers, quantized, quantizer_for, search_samples
from p2o_opt.tasks import Loss
from p2o_opt.tune.settings import Change, fastest, fastest_or_latest, float_changes, float_stems, int8_changes

_FOR_SETTINGS = 0.1  # of the time, for those of each precision; the rest is for quantizing
_WORTH_A_LOSS = 0.97  # of float's time
_NEAR = 1.25  # times the best time; a float model that is slower is not worth tuning


class _OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class _Entry:
    name: str
    candidate: Candidate
    loss: Loss  # on the samples that the search chose on


def tuned(baseline: Baseline, profile: Profile, monitor: Monitor) -> Candidate:
    """The fastest candidate within the allowed loss."""
    if profile.target != Target() and profile.provider == "cpu":
        raise InputError(f"A model for {profile.name} cannot be timed from here. Choose another --precision.")
    if not baseline.reference.feeds:
        raise InputError("The model takes no made-up input, so it cannot be timed. Give --calib or --data.")
    return _Tuner(baseline, profile, monitor).result()


class _Tuner:
    def __init__(self, baseline: Baseline, profile: Profile, monitor: Monitor) -> None:
        self.baseline, self.profile, self.monitor = baseline, profile, monitor
        self.clock, self.criterion = Clock(profile, monitor.device), Criterion(baseline, profile)
        self.feed, self.started = baseline.reference.feeds[0], time.monotonic()
        self.notes: list[str] = []
        self.remarks: list[str] = []

    def result(self) -> Candidate:
        entries = [_Entry("fp32", self._optimized(self.profile, "fp32"), Loss(0.0, 0.0))]
        try:
            for entry in self._lower_precisions(entries[0].candidate):
                if self._loads(entry.candidate):
                    entries.append(entry)
        except _OutOfTime:
            self.notes.append("Tuning ran out of time. A larger --tune-seconds may find a faster model.")
        times = self._times(entries)
        if times[0] < _NEAR * times[self._best(entries, times)]:
            entries[0] = replace(entries[0], candidate=self._fastest_float(entries[0].candidate))
            times = self._times(entries)

        best = entries[self._best(entries, times)]
        trials = [
            Trial(entry.name, taken, entry.loss.points, entry.loss.margin, chosen=entry is best)
            for entry, taken in zip(entries, times, strict=True)
        ]
        measure = f"points of {self.baseline.task.metric}" if self.criterion.by_task else "error"
        tuning = Tuning(self.clock.unit, self.clock.where, measure, self.criterion.limit, trials)
        candidate = replace(best.candidate, notes=best.candidate.notes + self.notes, remarks=self.remarks)
        return replace(candidate, profile=_pinned(candidate), tuning=tuning)

    def _loads(self, candidate: Candidate) -> bool:
        """Whether the onnxruntime that the user names takes it."""
        try:
            require_release(candidate.model, self.profile.onnxruntime or INSTALLED)
        except Unsupported as error:
            self.remarks.append(f"{candidate.profile.precision} was left out: {error}")
            return False
        return True

    def _best(self, entries: list[_Entry], times: list[float]) -> int:
        within = [index for index, entry in enumerate(entries) if self.criterion.excess(entry.loss) <= 1]
        quickest = min(within, key=times.__getitem__)
        return quickest if times[quickest] < _WORTH_A_LOSS * times[0] else 0

    def _times(self, entries: list[_Entry]) -> list[float]:
        self.monitor.progress("Timing the candidates")
        return self.clock.times([entry.candidate.model for entry in entries], self.feed)

    def _fastest_float(self, candidate: Candidate) -> Candidate:
        build = functools.partial(self._optimized, precision="fp32")
        return fastest(candidate, build, self._in_time(float_changes(candidate)), self.clock, self.feed)

    def _lower_precisions(self, in_float: Candidate) -> Iterator[_Entry]:
        """The quickest to build comes first, in case time runs out."""
        if not self.baseline.dataset.calib and own_precision(self.baseline.model) != "int8":
            self.notes.append("Without --calib no loss can be measured, so only float32 was tuned.")
            return
        if self.profile.cores.fp16_kernels and self.baseline.dataset.calib:
            yield self._entry("fp16")
        steps = list(self._int8(in_float))
        yield from steps
        operators = census(in_float.model)
        mostly_products = operators.get("MatMul", 0) + operators.get("Gemm", 0) > operators.get("Conv", 0)
        whole_will_do = bool(steps) and self.criterion.excess(steps[0].loss) <= 1
        if mostly_products and not whole_will_do and self.baseline.dataset.calib:
            yield self._entry("int8-dynamic")

    def _int8(self, in_float: Candidate) -> Iterator[_Entry]:
        """Each model that the search built, if int8 is faster than float at all."""
        start = self._optimized(self.profile, "int8")
        self.monitor.progress("Timing settings")
        drafts = _Drafts(start)
        stems = float_stems(start.profile, drafts.quantizer(start.profile).layers)
        quickest = fastest_or_latest([drafts.of(each) for each in (start.profile, *stems)], self.clock, self.feed)
        quickest = fastest(quickest, drafts.of, self._in_time(int8_changes(start.profile)), self.clock, self.feed)
        before, after = self.clock.times([in_float.model, quickest.model], self.feed)
        if after >= _WORTH_A_LOSS * before:
            self.remarks.append(f"int8 does not pay: {after:.3g} {self.clock.unit} against {before:.3g} in float.")
            return
        candidate = quantized(replace(start, profile=quickest.profile), self._watched())
        assert candidate.quantized
        for choice in candidate.quantized.choices:
            count = len(choice.sent_back)
            name = f"int8, {count} layer{'' if count == 1 else 's'} back in float" if count else "int8"
            account = replace(candidate.quantized, layers=choice.layers, sent_back=choice.sent_back)
            yield _Entry(name, replace(candidate, model=choice.model, quantized=account), choice.loss)

    def _entry(self, precision: str) -> _Entry:
        candidate = quantized(self._optimized(self.profile, precision), self._watched())
        assert candidate.quantized
        judge = self.criterion.judge(candidate.quantized.reference, search_samples(candidate))
        return _Entry(precision, candidate, judge.loss(candidate.model))

    def _optimized(self, profile: Profile, precision: str) -> Candidate:
        profile = settled(msgspec.structs.replace(profile, precision=precision), self.baseline)
        return optimized(self.baseline, profile, self.monitor if precision == "fp32" else self._watched())

    def _spent(self) -> float:
        """The share of the time that has passed."""
        return (time.monotonic() - self.started) / self.profile.tune_seconds

    def _in_time(self, changes: Iterable[Change]) -> Iterator[Change]:
        self.monitor.progress("Timing settings")
        end = min(self._spent() + _FOR_SETTINGS, 1)
        return itertools.takewhile(lambda _: self._spent() < end, changes)

    def _watched(self) -> Monitor:
        """A monitor that ends the work when the time is up."""

        def progress(stage: str, done: int, total: int) -> None:
            if self._spent() > 1:
                raise _OutOfTime
            self.monitor.progress(stage, done, total)

        return Monitor(progress)


class _Drafts:
    """Calibrated on one sample and not refitted: their values are rough, but their kernels are the finished model's."""

    def __init__(self, start: Candidate) -> None:
        self.start, self.samples = start, spread(start.baseline.dataset.calibration, 1)
        self._latest: tuple[Quantize, StaticQuantizer] | None = None

    def of(self, profile: Profile) -> Candidate:
        quantizer = self.quantizer(profile)
        return replace(self.start, profile=profile, model=quantizer.draft(allowed_layers(quantizer, profile)).model)

    def quantizer(self, profile: Profile) -> StaticQuantizer:
        settings = msgspec.structs.replace(profile.quantize, layers={})
        if self._latest is None or self._latest[0] != settings:
            self._latest = settings, quantizer_for(replace(self.start, profile=profile), self.samples, Monitor())
        return self._latest[1]


def _pinned(candidate: Candidate) -> Profile:
    """Its profile, with a rule for every layer, so that no search moves one."""
    profile = candidate.profile
    if profile.precision != "int8" or not candidate.quantized:
        return profile
    in_float = {glob.escape(name): "fp32" for name in candidate.quantized.sent_back}
    rules = {"*": "int8", **profile.quantize.layers, **in_float}
    return msgspec.structs.replace(profile, quantize=msgspec.structs.replace(profile.quantize, layers=rules))
