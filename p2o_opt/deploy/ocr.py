"""A bundle's models as PaddleOCR's pipeline, where the later ones are calibrated on what the earlier ones cut out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2

from p2o_opt.data.dataset import Dataset
from p2o_opt.data.images import photo_errors
from p2o_opt.data.samples import Sample, photo_sample, subsample
from p2o_opt.deploy.predictors import predictor
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.evaluation.accuracy import AccuracyGate
from p2o_opt.evaluation.words import WordsLost
from p2o_opt.files import StrPath
from p2o_opt.graph.signature import port
from p2o_opt.inference.engines import Engine
from p2o_opt.inference.ocr import OcrPipeline, crop_box
from p2o_opt.profiles.accuracy import DEFAULT_MAX_LOSS
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.diagnostics import Level
from p2o_opt.workflow.load import reconfigured, with_samples
from p2o_opt.workflow.monitor import Monitor
from p2o_opt.workflow.options import ModelOptions
from p2o_opt.workflow.summary import Choice
from p2o_opt.workflow.workbench import Workbench

ROLES = DETECTOR, CLASSIFIER, RECOGNIZER = "det", "cls", "rec"  # their names in the bundle
_MOST_PHOTOS, _MOST_LINES, _MOST_CHECKED = 100, 600, 32
_TURNED = 3  # one line in this many reaches the classifier upside down, so that it meets both of its classes


def pipeline_roles(baselines: Sequence[Baseline]) -> dict[int, str]:
    """The role of each model that has one, by its place. A pipeline has one text detector and one recognizer."""
    places = {
        DETECTOR: [index for index, each in enumerate(baselines) if each.task.name == "text_detection"],
        CLASSIFIER: [index for index, each in enumerate(baselines) if _tells_direction(each)],
        RECOGNIZER: [index for index, each in enumerate(baselines) if each.task.name == "text_recognition"],
    }
    if not (places[DETECTOR] and places[RECOGNIZER]):
        return {}
    for indices in places.values():
        if len(indices) > 1:
            rivals = " and ".join(baselines[index].source for index in indices)
            raise InputError(f"{rivals} would have the same place in the OCR pipeline. Make a bundle for each.")
    return {indices[0]: role for role, indices in places.items() if indices}


def _tells_direction(baseline: Baseline) -> bool:
    """Whether it has two classes, which are upright and upside down if they have names."""
    if baseline.task.name != "classification" or port(baseline.model.graph.outputs[0]).shape[1] != 2:
        return False
    return not baseline.task.labels or "180" in baseline.task.labels[-1]


def in_role(baseline: Baseline, role: str, options: ModelOptions) -> Baseline:
    """The detector sees the photo, so the options of preprocessing are its own. The recognizer gets the dictionary."""
    if any((options.input_shapes, options.outputs, options.cut_nms, options.freeze, options.rename, options.task)):
        raise InputError(
            "--input-shape, --outputs, --cut-nms, --freeze, --rename and --task cannot suit every model of an OCR "
            "pipeline. Export each model with its own options and --profile none, and package those files."
        )
    own = ModelOptions(image_input=options.image_input)
    if role == DETECTOR:
        own = replace(options, dictionary=None, characters=None)
    elif role == RECOGNIZER:
        own = replace(own, dictionary=options.dictionary, characters=options.characters)
    if baseline.config.preprocessing is None and not own.sets_preprocessing:
        own = replace(own, preset=f"ppocr-{role}")
        baseline = baseline.with_warnings(
            f"The model has no YAML, so photos are prepared as by the preset {own.preset}."
        )
    baseline = reconfigured(baseline, own)
    if role == RECOGNIZER and not baseline.config.characters:
        raise InputError(f"{baseline.source} has no dictionary, so it cannot read text. Give --dictionary.")
    return baseline


def ocr_pipeline(models: Mapping[str, Baseline], engines: Mapping[str, Engine] | None = None) -> OcrPipeline:
    """Of the baselines, or of `engines` that run their exports and go by the same names."""
    own = {role: predictor(models[role], (engines or {}).get(role)) for role in ROLES if role in models}
    return OcrPipeline(own[DETECTOR], own.get(CLASSIFIER), own[RECOGNIZER])


def with_pipeline_samples(
    models: Mapping[str, Baseline], calib: StrPath | None, data: StrPath | None, monitor: Monitor
) -> dict[str, Baseline]:
    """The detector gets the photos, and the others get the lines in them."""
    detector = with_samples(models[DETECTOR], calib, data)
    lines = [_lines(models, photos, monitor) for photos in (detector.dataset.calib, detector.dataset.unseen)]
    later = {role: replace(models[role], dataset=Dataset(*(each[role] for each in lines))) for role in lines[0]}
    return {DETECTOR: detector} | later


def _lines(models: Mapping[str, Baseline], photos: Sequence[Sample], monitor: Monitor) -> dict[str, list[Sample]]:
    """The samples of the later models, by role."""
    photos, samples = subsample(photos, _MOST_PHOTOS), {role: list[Sample]() for role in ROLES[1:] if role in models}
    pipeline = ocr_pipeline(models) if photos else None
    for done, sample in enumerate(photos):
        monitor.progress("Cutting lines of text from the photos", done, len(photos))
        if sample.photo is None or pipeline is None:
            raise InputError(f"{sample} is not a photo. An OCR pipeline takes a folder of whole photos.")
        with photo_errors(sample):
            boxes = pipeline.detector(photo := sample.photo())["boxes"]
        for number, box in enumerate(boxes, 1):
            line = crop_box(photo, box["points"])
            turned = cv2.rotate(line, cv2.ROTATE_180) if len(samples[RECOGNIZER]) % _TURNED == _TURNED - 1 else line
            for role, own in samples.items():
                pixels, model = turned if role == CLASSIFIER else pipeline.upright(line), models[role]
                own.append(
                    photo_sample(f"{sample}, box {number}", pixels.copy, model.inputs, model.config.preprocessing)
                )
    if photos and not samples[RECOGNIZER]:
        raise InputError(
            f"The detector finds no text in {len(photos)} photos, such as {photos[0]}. Give photos that have text."
        )
    return {role: subsample(lines, _MOST_LINES) for role, lines in samples.items()}


def within_limit(benches: Mapping[str, Workbench], choices: Mapping[str, Choice]) -> dict[str, Choice]:
    """The choices, with one model after another back in float32 until the pipeline's final texts pass the gate too."""
    choices, detector = dict(choices), benches[DETECTOR]
    accuracy, photos = (
        detector.profile.accuracy,
        [*detector.baseline.dataset.calibration, *detector.baseline.dataset.test],
    )
    lowered = [
        role
        for role in (CLASSIFIER, DETECTOR, RECOGNIZER)
        if role in choices and choices[role].winner.candidate.quantized
    ]
    if not (lowered and photos) or accuracy.measure != "task" or detector.metric:
        return choices
    models = {role: bench.baseline for role, bench in benches.items()}
    limit = DEFAULT_MAX_LOSS if accuracy.max_loss is None else accuracy.max_loss
    gate = AccuracyGate(WordsLost(ocr_pipeline(models)), limit, (), subsample(photos, _MOST_CHECKED))
    for role in lowered:
        detector.monitor.progress("Checking the pipeline")
        engines = {name: bench.backend.open(choices[name].winner.artifact) for name, bench in benches.items()}
        verdict = gate.verdict(ocr_pipeline(models, engines))
        lost = f"{verdict.loss.points:.2g} ± {verdict.loss.margin:.2g} {gate.measure.name}"
        if verdict.passes:
            benches[RECOGNIZER].diagnostics += Level.REMARK.of(
                f"The pipeline's final texts lose {lost} (at most {limit:g})."
            )
            break
        if not detector.is_auto:
            raise VerificationError(
                f"The pipeline loses {lost}, and --max-loss is {limit:g}. Use --precision auto, or allow more."
            )
        benches[role].diagnostics += Level.WARNING.of(f"The model stays float32, as the pipeline lost {lost}.")
        choices[role] = replace(choices[role], winner=benches[role].trials[0])
    return choices
