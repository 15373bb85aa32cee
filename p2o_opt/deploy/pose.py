"""A bundle's detector and keypoint model, where the second is calibrated on the people that the first finds."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from p2o_opt.data.dataset import Dataset
from p2o_opt.data.images import photo_errors
from p2o_opt.data.samples import Sample, photo_sample, subsample
from p2o_opt.deploy.predictors import predictor
from p2o_opt.errors import InputError
from p2o_opt.inference.pose import PosePipeline, crop_person, person_class
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.monitor import Monitor

_MOST_PHOTOS, _MOST_PEOPLE = 200, 400


def with_people(models: Mapping[str, Baseline], monitor: Monitor) -> dict[str, Baseline]:
    """Models that are no such pair stay as they are."""
    detectors, posers = (
        [name for name in models if models[name].task.name == task] for task in ("detection", "keypoints")
    )
    if len(detectors) != 1 or len(posers) != 1 or person_class(models[detectors[0]].task.labels) is None:
        return dict(models)
    detector, poser = models[detectors[0]], models[posers[0]]
    if not detector.dataset.has_samples:
        return dict(models)
    pipeline = PosePipeline(predictor(detector), predictor(poser))
    people = (_people(pipeline, poser, photos, monitor) for photos in (detector.dataset.calib, detector.dataset.unseen))
    return {**models, posers[0]: replace(poser, dataset=Dataset(*people))}


def _people(pipeline: PosePipeline, poser: Baseline, photos: Sequence[Sample], monitor: Monitor) -> list[Sample]:
    photos, people = subsample(photos, _MOST_PHOTOS), []
    for done, sample in enumerate(photos):
        monitor.progress("Finding the people in the photos", done, len(photos))
        if sample.photo is None:
            raise InputError(f"{sample} is not a photo. A pipeline takes a folder of whole photos.")
        with photo_errors(sample):
            found = pipeline.people(pipeline.detector(sample.photo()))
        for number, person in enumerate(found, 1):
            read = functools.partial(_crop, sample, person["box"])
            people.append(photo_sample(f"{sample}, person {number}", read, poser.inputs, poser.config.preprocessing))
    if photos and not people:
        raise InputError(
            f"The detector finds nobody in {len(photos)} photos, such as {photos[0]}. Give photos of people."
        )
    return subsample(people, _MOST_PEOPLE)


def _crop(sample: Sample, box: Sequence[float]) -> np.ndarray:
    assert sample.photo is not None
    return crop_person(sample.photo(), box)[0]
