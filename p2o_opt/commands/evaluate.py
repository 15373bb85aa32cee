"""`evaluate`: models and bundles scored on their task, against labels or against the first one's answers."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from p2o_opt.commands.loading import Loaded, listed, load_variants, simulate_with
from p2o_opt.data.labels import read_labels
from p2o_opt.data.names import same_name
from p2o_opt.deploy.predictors import predictor
from p2o_opt.errors import InputError, UsageError
from p2o_opt.files import StrPath, os_errors
from p2o_opt.tasks import Task, detect_task
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.diagnostics import Level, texts
from p2o_opt.workflow.idle_options import require_use
from p2o_opt.workflow.load import has_photos, reconfigured, with_samples
from p2o_opt.workflow.monitor import Monitor, Progress
from p2o_opt.workflow.options import ModelOptions, takes
from p2o_opt.workflow.scoring import Entrant, Evaluation, model_entrant, pipeline_entrant, scored


@takes(ModelOptions)
def evaluate(
    models: StrPath | Sequence[StrPath],
    *,
    data: StrPath,
    labels: StrPath | None = None,
    worst: int = 5,
    max_loss: float | None = None,
    name: str | None = None,
    toolchain: StrPath | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Evaluation:
    """Score each model on `data`, and each later one against the first. Each prepares photos in its own way.

    A bundle takes part with each of its profiles. `name` chooses one of its several models. Each later model whose
    main score is more than `max_loss` points under the first one's is named in `over_limit`.
    """
    given = ModelOptions(**options)
    with os_errors():
        loaded = _loaded(listed(models), given, name)
        parts = [model for each in loaded for model in each.by_role.values()]
        require_use(given, parts, has_photos(data))
        simulate_with(toolchain, parts)
        if len(loaded) < (1 if labels else 2):
            raise InputError("There is nothing to score against. Give a model and --labels, or two models.")
        if max_loss is not None and (len(loaded) < 2 or not max_loss >= 0):
            raise UsageError("--max-loss is 0 or more, and limits what a later model loses to the first. Give two.")
        if loaded[0].is_pipeline:
            baselines = [with_samples(each.by_role["detector"], None, data) for each in loaded]
            entrants = [pipeline_entrant(each.name, each.reader(), baselines[0].dataset.data) for each in loaded]
        else:
            lone = [replace(each.by_role["model"], source=each.name) for each in loaded]
            baselines = _with_one_task(_with_data(lone, given, data), needs_dictionary=bool(labels))
            entrants = list(map(_entrant, baselines))
            entrants = [_with_classes_of(entrants[0], each) for each in entrants]
        task, samples = entrants[0].task, entrants[0].samples
        classes = task.classes(baselines[0].model)
        truth = read_labels(Path(labels), samples, task.name, task.labels, classes) if labels else None
        evaluation = scored(entrants, truth, worst, Monitor(progress))
    warnings = [
        note for baseline in baselines for note in texts(baseline.diagnostics, Level.WARNING)
    ] + evaluation.warnings
    over = [each.model for each in evaluation.models if max_loss is not None and each.loss > max_loss + 1e-9]
    return msgspec.structs.replace(evaluation, warnings=list(dict.fromkeys(warnings)), over_limit=over)


def _entrant(baseline: Baseline) -> Entrant:
    """A text model may see one photo at several sizes or in tiles, so it is scored as `run` would answer."""
    task, samples = baseline.task, baseline.dataset.data
    if task.name in ("text_detection", "text_recognition") and all(sample.photo for sample in samples):
        return replace(pipeline_entrant(baseline.source, predictor(baseline), samples), task=task)
    return model_entrant(baseline.source, baseline.engine(), task, samples)


def _with_classes_of(first: Entrant, entrant: Entrant) -> Entrant:
    """Classes are matched by name. One that is named otherwise keeps its number, unless that is taken."""
    ours, theirs = (list(map(same_name, each.task.labels)) for each in (entrant, first))
    if not (entrant.task.has_classes and ours and theirs) or ours == theirs:
        return entrant
    if len(ours) != len(theirs) and set(ours).isdisjoint(theirs):
        raise InputError(f"{entrant.name} shares no class with {first.name}. Give both the same --class-names.")
    numbers = []
    for index, name in enumerate(ours):
        is_renamed = len(ours) == len(theirs) and theirs[index] not in ours
        if name in theirs:
            numbers.append(index if theirs[index : index + 1] == [name] else theirs.index(name))
        else:
            numbers.append(index if is_renamed else len(theirs) + index)
    return replace(entrant, read=lambda sample: entrant.task.renumbered(entrant.read(sample), numbers))


def _loaded(paths: Sequence[StrPath], options: ModelOptions, name: str | None) -> list[Loaded]:
    """The weights are the first model's. The dictionary comes later, once it is known which models lack one."""
    loaded: list[Loaded] = []
    for path in paths:
        own = replace(options, dictionary=None, weights=None if loaded else options.weights)
        loaded += load_variants(path, own, name=name)
    if len({(each.is_pipeline, "keypoints" in each.by_role) for each in loaded}) > 1:
        raise InputError("A pipeline compares only with another of its kind. --model NAME takes one model of a bundle.")
    return loaded


def _with_data(baselines: Sequence[Baseline], options: ModelOptions, data: StrPath) -> list[Baseline]:
    """A model that does not tell how to prepare a photo does as one that does."""
    lenders = [each for each in baselines if each.config.preprocessing and each.inputs[0].dtype != "uint8"]
    all_can_spell = all(each.config.characters for each in baselines)
    ready = []
    for baseline in baselines:
        if baseline.config.preprocessing is None and lenders and has_photos(data):
            config = msgspec.structs.replace(baseline.config, preprocessing=lenders[0].config.preprocessing)
            note = f"{baseline.source} does not say how to prepare a photo, so it does as {lenders[0].source}."
            baseline = replace(baseline, config=config).with_warnings(note)
        dictionary = options.dictionary if all_can_spell or not baseline.config.characters else None
        baseline = reconfigured(
            baseline, ModelOptions(dictionary=dictionary, task=options.task, outputs=options.outputs)
        )
        ready.append(with_samples(baseline, None, data))
    if len({len(each.dataset.data) for each in ready}) > 1:
        raise InputError("The models take the samples in different batches. Give both one size, or a file a sample.")
    return ready


def _with_one_task(baselines: Sequence[Baseline], needs_dictionary: bool) -> list[Baseline]:
    """A model that does not tell its task, its thresholds or the names of its classes takes those of one that does."""
    common = next((each.task for each in baselines if each.task.known), baselines[0].task)
    settings = next((each.task.parameters for each in baselines if each.task.known and each.task.parameters), {})
    tasks = [_as_task(each, common) for each in baselines]
    counts = [task.classes(each.model) for task, each in zip(tasks, baselines, strict=True)]
    names = {count: task.labels for count, task in reversed(list(zip(counts, tasks, strict=True))) if task.labels}
    ready = []
    for baseline, task, count in zip(baselines, tasks, counts, strict=True):
        task = replace(task, labels=task.labels or names.get(count, ()), parameters={**settings, **task.parameters})
        if task.name == "text_recognition":
            if not task.labels and (needs_dictionary or len(set(counts)) > 1):
                raise InputError(f"{baseline.source} has no dictionary to spell its answers with. Give --dictionary.")
        elif count and counts[0] and count != counts[0] and not (task.labels and names.get(counts[0])):
            raise InputError(
                f"{baseline.source} has {count} classes and the first model {counts[0]}, with no names to match them "
                "by. Export each with its --class-names."
            )
        ready.append(replace(baseline, task=task))
    return ready


def _as_task(baseline: Baseline, common: Task) -> Task:
    if baseline.task.name == common.name:
        return baseline.task
    if baseline.task.known:
        raise InputError(
            f"{baseline.source} does {baseline.task.name}, but an earlier model does {common.name}. If both do one "
            "task, name it with --task."
        )
    return detect_task(baseline.model, baseline.config, common.name)
