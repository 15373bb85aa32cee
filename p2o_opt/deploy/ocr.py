"""A bundle's models as PaddleOCR's pipeline, where the later ones are calibrated on what the earlier ones cut out."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import cv2
import msgspec

from p2o_opt.data.dataset import Dataset
from p2o_opt.data.drawn_text import drawn_line
from p2o_opt.data.images import photo_errors
from p2o_opt.data.metadata import stored_config
from p2o_opt.data.preprocessing import Preprocessing
from p2o_opt.data.samples import Sample, photo_sample, subsample
from p2o_opt.deploy.acuity import scene_scale
from p2o_opt.deploy.predictors import predictor
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.evaluation.accuracy import AccuracyGate
from p2o_opt.evaluation.words import WordsLost
from p2o_opt.files import StrPath
from p2o_opt.graph.signature import port
from p2o_opt.inference.decoders.text_detection import DEFAULTS
from p2o_opt.inference.engines import Engine
from p2o_opt.inference.ocr import OcrPipeline, crop_box
from p2o_opt.inference.ocr.lines import unpadded
from p2o_opt.inference.ocr.search import look
from p2o_opt.inference.steps import FitText
from p2o_opt.profiles.accuracy import DEFAULT_MAX_LOSS
from p2o_opt.tasks import Loss
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.diagnostics import Level
from p2o_opt.workflow.load import no_preprocessing, reconfigured, with_samples
from p2o_opt.workflow.monitor import Monitor
from p2o_opt.workflow.options import ModelOptions
from p2o_opt.workflow.summary import Choice
from p2o_opt.workflow.workbench import Workbench

ROLES = DETECTOR, CLASSIFIER, RECOGNIZER = "det", "cls", "rec"  # their names in the bundle
_MOST_PHOTOS, _MOST_LINES, _MOST_CHECKED = 100, 600, 32
_TURNED = 3  # one line in this many reaches the classifier upside down, so that it meets both of its classes
_CALIBRATION_SIDE = 1024  # about as large as the detector's first look at a photo
_BOX_THRESH = 0.4  # at most; the recognizer is the better judge of a faint box
_SQUEEZES = 0.9, 0.8  # narrower lines lose double letters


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
        if not (own.resize or own.preset or stored_config(baseline.model)):  # as in PaddleOCR 3, over its YAML
            own = replace(own, resize="text")
    elif role == RECOGNIZER:
        own = replace(own, dictionary=options.dictionary, characters=options.characters)
    if role == CLASSIFIER and baseline.config.preprocessing is None:
        return _with_tried_preset(reconfigured(baseline, replace(own, preset="ppocr-cls")))
    baseline = reconfigured(baseline, own)
    if baseline.config.preprocessing is None:
        raise no_preprocessing(baseline)
    if role == RECOGNIZER and not baseline.config.characters:
        raise InputError(f"{baseline.source} has no dictionary, so it cannot read text. Give --dictionary.")
    return _searching(baseline) if role == DETECTOR else baseline


def _with_tried_preset(classifier: Baseline) -> Baseline:
    """A classifier only proposes to turn a line, so one that fails the trial may stay: it may know another script."""
    classify, line = predictor(classifier), drawn_line("The quick brown fox")
    if [classify(each)["classes"][0]["id"] for each in (line, cv2.rotate(line, cv2.ROTATE_180))] == [0, 1]:
        return classifier
    return classifier.with_warnings(
        "The model has no YAML, and with the preset ppocr-cls it does not tell which way up a test line is. "
        "Export it with its own --preset, and package that file."
    )


def _searching(detector: Baseline) -> Baseline:
    """With the settings of a pipeline, if its size goes by the text."""
    given = detector.config.preprocessing
    if given is None or not any(isinstance(step, FitText) for step in given.parsed()):
        return detector
    steps = [FitText(max_side=_CALIBRATION_SIDE) if isinstance(step, FitText) else step for step in given.parsed()]
    parameters = dict(detector.config.task_parameters)
    parameters["box_thresh"] = min(detector.task.parameters.get("box_thresh", _BOX_THRESH), _BOX_THRESH)
    if "scene_scale" not in parameters:
        find, thresh = predictor(detector), detector.task.parameters.get("thresh", DEFAULTS["thresh"])
        parameters["scene_scale"] = scene_scale(lambda picture: look(find, picture, 1) > thresh)
    config = msgspec.structs.replace(
        detector.config, preprocessing=Preprocessing.of(steps, given.unknown_steps), task_parameters=parameters
    )
    return replace(detector, config=config, task=replace(detector.task, parameters=parameters))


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
    """The samples of the later models, by role. The recognizer's have no more padding than in the pipeline."""
    photos, samples = subsample(photos, _MOST_PHOTOS), {role: list[Sample]() for role in ROLES[1:] if role in models}
    if not photos:
        return samples
    pipeline = ocr_pipeline(models)
    preprocessing = {role: models[role].config.preprocessing for role in samples}
    preprocessing[RECOGNIZER] = Preprocessing.of(unpadded(pipeline.recognizer).steps)
    for done, sample in enumerate(photos):
        monitor.progress("Cutting lines of text from the photos", done, len(photos))
        if sample.photo is None:
            raise InputError(f"{sample} is not a photo. An OCR pipeline takes a folder of whole photos.")
        with photo_errors(sample):
            boxes = pipeline.detector(photo := sample.photo())["boxes"]
        for number, box in enumerate(boxes, 1):
            line = crop_box(photo, box["points"])
            turn = {
                CLASSIFIER: len(samples[RECOGNIZER]) % _TURNED == _TURNED - 1,
                RECOGNIZER: pipeline.looks_turned(line),
            }
            for role, own in samples.items():
                pixels, ports = cv2.rotate(line, cv2.ROTATE_180) if turn[role] else line, models[role].inputs
                own.append(photo_sample(f"{sample}, box {number}", pixels.copy, ports, preprocessing[role]))
    if not samples[RECOGNIZER]:
        raise InputError(
            f"The detector finds no text in {len(photos)} photos, such as {photos[0]}. Give photos that have text."
        )
    return {role: subsample(lines, _MOST_LINES) for role, lines in samples.items()}


def within_limit(benches: Mapping[str, Workbench], choices: Mapping[str, Choice]) -> tuple[dict[str, Choice], float]:
    """The choices once the pipeline's final texts pass the gate too, and how far its lines may then be squeezed.

    Until they do, models go back to float32: as few as will do, and the detector first.
    """
    choices, detector = dict(choices), benches[DETECTOR]
    accuracy, dataset = detector.profile.accuracy, detector.baseline.dataset
    photos = subsample([*dataset.calibration, *dataset.test], _MOST_CHECKED)
    roles = [role for role in ROLES if role in choices]
    lowered = [role for role in roles if choices[role].winner.candidate.quantized]
    if not (lowered and photos) or accuracy.measure != "task" or detector.metric:
        return choices, 1.0
    models = {role: bench.baseline for role, bench in benches.items()}
    limit = DEFAULT_MAX_LOSS if accuracy.max_loss is None else accuracy.max_loss
    measure = WordsLost(ocr_pipeline(models))
    views = measure.with_more_views(photos)
    gate = AccuracyGate(measure, limit, views, ())
    in_float = {role: replace(choices[role], winner=benches[role].trials[0]) for role in lowered}
    first, squeeze = None, 1.0
    for floats in (some for count in range(len(lowered) + 1) for some in itertools.combinations(lowered, count)):
        tried = choices | {role: in_float[role] for role in floats}
        if len(floats) == len(lowered):
            break
        detector.monitor.progress("Checking the pipeline")
        pipeline = ocr_pipeline(
            models, {role: benches[role].backend.open(tried[role].winner.artifact) for role in roles}
        )
        verdict = gate.verdict(pipeline)
        first = first or verdict.loss
        if verdict.passes:
            squeeze, more = _squeezed(pipeline, limit - max(verdict.loss.points, 0), views)
            how = f", and {more.points:.2g} more with lines read at {squeeze:g} of their width" if squeeze < 1 else ""
            benches[RECOGNIZER].diagnostics += Level.REMARK.of(
                f"The pipeline's final texts lose {_in_words(verdict.loss)}{how} (at most {limit:g})."
            )
            break
        if not detector.is_auto:
            raise VerificationError(
                f"The pipeline loses {_in_words(first)}, and --max-loss is {limit:g}. "
                "Use --precision auto, give more photos, or allow more."
            )
    assert first
    for role in floats:
        benches[role].diagnostics += Level.WARNING.of(
            f"The model stays float32, as the pipeline lost {_in_words(first)}."
        )
    return tried, squeeze


def _squeezed(pipeline: OcrPipeline, limit: float, photos: Sequence[Sample]) -> tuple[float, Loss]:
    """The narrowest that loses no more than `limit` besides, and that loss. No other gate sees its lost spaces."""
    gate, best = AccuracyGate(WordsLost(pipeline, counts_spaces=True), limit, photos, ()), (1.0, Loss(0.0, 0.0))
    for squeeze in _SQUEEZES:
        verdict = gate.verdict(replace(pipeline, squeeze=squeeze))
        if not verdict.passes:
            break
        best = squeeze, verdict.loss
    return best


def _in_words(loss: Loss) -> str:
    return f"{loss.points:.2g} ± {loss.margin:.2g} {WordsLost.name}"
