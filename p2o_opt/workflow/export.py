"""From a loaded model to the file that ships: build, compile, pass the gate, choose, write."""

import contextlib
import logging
import math
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from p2o_opt.backends import Artifact
from p2o_opt.errors import InputError, Unsupported, VerificationError
from p2o_opt.evaluation.accuracy import PERTURBED_LIMIT, Verdict
from p2o_opt.evaluation.measures import Metric
from p2o_opt.files import StrPath, as_text, staged
from p2o_opt.graph.plugins import plugins
from p2o_opt.profiles import as_toml
from p2o_opt.profiles.schema import Profile
from p2o_opt.profiles.target import Target
from p2o_opt.runtime.releases import require_release
from p2o_opt.targets.legalize import require_legal, require_shapes
from p2o_opt.workflow import tuning
from p2o_opt.workflow.backend import backend_for, for_file
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.candidate import Candidate
from p2o_opt.workflow.diagnostics import Level, texts
from p2o_opt.workflow.monitor import Monitor
from p2o_opt.workflow.optimization import optimized
from p2o_opt.workflow.other_sizes import OtherSizeError, check_other_sizes
from p2o_opt.workflow.provenance import record_settings
from p2o_opt.workflow.quantization import quantized
from p2o_opt.workflow.recipe import Recipe, as_profile, own_precision, recipe_for
from p2o_opt.workflow.report import Report
from p2o_opt.workflow.summary import Choice, summary
from p2o_opt.workflow.timer import Timer
from p2o_opt.workflow.workbench import NotSoundError, Trial, Workbench

log = logging.getLogger(__name__)
_FIX_THE_SIZES = "Fix its sizes with --input-shape, or use another precision."


@contextlib.contextmanager
def workbench(
    baseline: Baseline,
    profile: Profile,
    path: Path,
    monitor: Monitor,
    metric: Metric | None = None,
    device: str | None = None,
    toolchain: StrPath | None = None,
) -> Iterator[Workbench]:
    """The trials' files last as long as the context."""
    profile = for_file(profile, path)
    backend = backend_for(baseline, profile, toolchain)
    require_shapes(baseline.model, profile.target, profile.name, baseline.image_size)
    monitor.reached("baseline", baseline.model)
    timer = Timer(backend, profile.cores, profile.provider, profile.threads, device)
    with tempfile.TemporaryDirectory(prefix="p2o-opt-", ignore_cleanup_errors=True) as folder:
        yield Workbench(baseline, profile, metric, backend, timer, monitor, Path(folder, as_text(path.name)))


def choose(bench: Workbench, strict: bool = False) -> Choice:
    """Each recipe is tried with as few layers in float as the gate lets pass. The fastest wins."""
    for recipe in recipes(bench):
        candidate: Candidate | None = build(bench, recipe)
        while candidate:
            if strict and (inexact := texts(candidate.diagnostics, Level.INEXACT)):
                raise Unsupported("\n  ".join(["--strict refuses what would change the model's meaning:", *inexact]))
            try:
                trial = _tried(bench, candidate)
            except NotSoundError as error:  # a vendor's toolchain may fail on one precision, or on one mix of them
                if bench.profile.engine == "onnxruntime" or not bench.trials:
                    raise
                bench.diagnostics += Level.WARNING.of(f"{candidate.name} was left out: {error.__cause__}.")
                candidate = candidate.safer(1) if bench.spent <= 1 else None
                continue
            if trial is None or not candidate.quantized or bench.accuracy.gate.is_spent or bench.spent > 1:
                break
            following = candidate.bolder if trial.verdict.passes else candidate.safer
            candidate = following(trial.verdict.excess**bench.accuracy.measure.power)
    if not any(trial.verdict.passes for trial in bench.trials):
        raise _over_the_limit(bench)
    return _fastest(bench)


def recipes(bench: Workbench) -> Iterator[Recipe]:
    """With no precision and no samples, a model keeps its own precision, if that passes the gate."""
    baseline, profile = bench.baseline, bench.profile
    if bench.is_auto:
        yield from tuning.recipes(bench)
        return
    assert profile.precision != "auto"
    yield recipe_for(baseline, profile, profile.precision or own_precision(baseline.model))
    if profile.precision is None and not bench.trials[-1].verdict.passes:
        yield recipe_for(baseline, profile, "fp32")


def build(bench: Workbench, recipe: Recipe) -> Candidate:
    """In memory. Its float graph is verified against the baseline."""
    if recipe.precision == "int8" and bench.baseline.dataset.calib and bench.accuracy.unfit:
        raise InputError(f"int8 cannot be calibrated. {bench.accuracy.unfit}")
    candidate = optimized(bench.baseline, recipe, bench.monitor)
    return quantized(candidate, bench.baseline, lambda: bench.accuracy, bench.monitor)


def _tried(bench: Workbench, candidate: Candidate) -> Trial | None:
    """Compile it, and put the file to the gate. `auto` passes over one that the user's onnxruntime cannot load."""
    baseline, profile, model = bench.baseline, bench.profile, candidate.model
    require_legal(model, profile.target, profile.name, baseline.image_size)
    try:
        if profile.onnxruntime:
            require_release(model, profile.onnxruntime)
    except Unsupported as error:
        if not (bench.is_auto and candidate.quantized):
            raise
        bench.diagnostics += Level.REMARK.of(f"{candidate.recipe.precision} was left out: {error}")
        return None
    record_settings(model, _rebuilding(profile, candidate))
    artifact, verdict = bench.compiled(model), Verdict()
    bench.monitor.progress(f"Checking {candidate.name}")
    try:
        if candidate.quantized:
            bench.monitor.reached("quantized", model)
            if not bench.accuracy.gate.held_out:
                raise InputError("The model takes no synthetic input, so its loss cannot be measured. Give --data.")
            verdict = bench.accuracy.gate.verdict(subject := candidate.running_in(bench.backend.open(artifact)))
            if verdict.passes:
                check_other_sizes(baseline, subject, for_onnxruntime=profile.target == Target())
        elif not plugins(model):
            engine = bench.backend.open(artifact)
            for feed in baseline.reference.feeds[:1]:
                engine.run(feed)
    except OtherSizeError as error:
        if not bench.is_auto:
            raise VerificationError(f"In {candidate.name} the model fails {error}. {_FIX_THE_SIZES}") from error
        bench.diagnostics += Level.REMARK.of(f"{candidate.name} was left out: it fails {error}.")
        return None
    except VerificationError as error:
        raise VerificationError(f"The exported file fails verification: {error}. Try --profile none.") from error
    log.info("%s: %s", candidate.name, verdict)
    bench.trials.append(Trial(candidate, artifact, verdict))
    return bench.trials[-1]


def _over_the_limit(bench: Workbench) -> VerificationError:
    best, gate = min(bench.trials, key=lambda trial: trial.verdict.excess), bench.accuracy.gate
    loss, precision = best.verdict.loss, best.candidate.recipe.precision
    if math.isinf(loss.points):
        return VerificationError(f"In {precision} the model gives NaN or infinity. Use --exclude on its layers.")
    flag = "--error-budget" if gate.measure is bench.accuracy.error else "--max-loss"
    if (perturbed := best.verdict.perturbed) and loss.points <= gate.limit < perturbed.points / PERTURBED_LIMIT:
        return VerificationError(
            f"In {precision} the model loses {perturbed.points:.3g} {gate.measure.name} on samples in dusk, fog and "
            f"the like, where {flag} {gate.limit:g} allows {PERTURBED_LIMIT * gate.limit:g}. "
            "Use --precision auto, or allow more."
        )
    margin = f" ± {loss.margin:.2g}" if loss.margin else ""
    more = "more samples" if bench.baseline.dataset.has_samples else "real samples with --data"
    doubt = " After a failed check it must pass by half its margin." if loss.points <= gate.limit else ""
    return VerificationError(
        f"In {precision} the model loses {loss.points:.3g}{margin} {gate.measure.name}, and {flag} is {gate.limit:g}."
        f"{doubt} "
        f"Use --precision {'auto' if bench.baseline.dataset.calib else 'fp32'}, give {more}, or allow more."
    )


def _fastest(bench: Workbench) -> Choice:
    """Where nothing can be timed, the lowest precision that passes is taken to be the fastest."""
    passed = [trial for trial in bench.trials if trial.verdict.passes]
    if not (bench.is_auto and bench.timer.can_time and bench.baseline.reference.feeds):
        return Choice(passed[-1])
    bench.monitor.progress("Timing the candidates")
    times = dict(zip(bench.trials, bench.times([trial.candidate.model for trial in bench.trials]), strict=True))
    return Choice(min(passed, key=lambda t: times[t] / (tuning.WORTH_A_LOSS if t.candidate.quantized else 1)), times)


def write(bench: Workbench, choice: Choice, path: Path, whole: Artifact | None = None) -> Report:
    """The files appear whole or not at all. A choice that was timed is saved too, as a profile that builds it again.

    `whole` is the winner from photo to answer, which is then written in its place.
    """
    candidate, artifact = choice.winner.candidate, whole or choice.winner.artifact
    bench.monitor.progress("Measuring")
    report = summary(bench, choice, path, tuned_profile(path))
    with staged(path) as draft:
        for file in (*artifact.companions, artifact.path):
            shutil.copyfile(file, draft.with_name(file.name))
    if report.tuning:
        with staged(tuned_profile(path)) as draft:
            draft.write_bytes(as_toml(_rebuilding(bench.profile, candidate), named=True).encode())
    return report


def _rebuilding(profile: Profile, candidate: Candidate) -> Profile:
    return as_profile(profile, candidate.recipe, candidate.quantized.fallback if candidate.quantized else ())


def tuned_profile(output: Path) -> Path:
    return output.with_suffix(".tuned.toml")
