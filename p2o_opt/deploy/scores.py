"""A bundle's models scored on their task, beside their baseline conversions."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from p2o_opt.data.labels import Labels, read_labels
from p2o_opt.deploy.ocr import DETECTOR, ocr_pipeline
from p2o_opt.errors import InputError
from p2o_opt.inference.engines import Engine
from p2o_opt.tasks.ocr import Ocr
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.monitor import Monitor
from p2o_opt.workflow.scoring import Evaluation, model_entrant, pipeline_entrant, scored

_BASELINE = "baseline"


def unseen_labels(path: Path, models: Mapping[str, Baseline], is_pipeline: bool) -> Labels:
    """Those of the samples that nothing is calibrated on. Each is read once, so that a bad one is found early."""
    if len(models) > 1 and not is_pipeline:
        raise InputError("--labels goes with one model, or with an OCR pipeline. Score the others with `evaluate`.")
    baseline = models[DETECTOR] if is_pipeline else next(iter(models.values()))
    task, dataset = Ocr() if is_pipeline else baseline.task, baseline.dataset
    if not dataset.unseen:
        raise InputError("--labels is for --data, with samples that are not in --calib. Give some.")
    if task.name == "text_recognition" and not task.labels:
        raise InputError(f"{baseline.source} has no dictionary to spell its answers with. Give --dictionary.")
    labels = read_labels(path, dataset.data, task.name, task.labels, task.classes(baseline.model))
    unseen = set(dataset.unseen)
    kept = {index: label for index, label in labels.by_sample.items() if dataset.data[index] in unseen}
    if not kept:
        raise InputError(f"{path} labels only samples of --calib. Label some others of --data.")
    for label in kept.values():
        label()
    return Labels(kept, labels.warnings)


def model_scores(baseline: Baseline, name: str, engine: Engine, labels: Labels | None, monitor: Monitor) -> Evaluation:
    """Without labels, the baseline's answers on the held-out samples stand in for them."""
    samples = baseline.dataset.data if labels else baseline.dataset.test
    entrants = [
        model_entrant(_BASELINE, baseline.model, baseline.task, samples),
        model_entrant(name, engine, baseline.task, samples),
    ]
    return scored(entrants, labels, 0, monitor)


def pipeline_scores(
    models: Mapping[str, Baseline],
    name: str,
    engines: Mapping[str, Engine],
    labels: Labels,
    monitor: Monitor,
    squeeze: float = 1.0,
) -> Evaluation:
    photos = models[DETECTOR].dataset.data
    exported = ocr_pipeline(models, engines)
    entrants = [
        pipeline_entrant(_BASELINE, ocr_pipeline(models), photos),
        pipeline_entrant(name, replace(exported, squeeze=squeeze), photos),
    ]
    return scored(entrants, labels, 0, monitor)
