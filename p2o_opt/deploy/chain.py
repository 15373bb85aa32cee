"""A bundle's models as PaddleOCR's chain, where the later ones are calibrated on what the earlier ones cut out."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import cv2

from p2o_opt.data.dataset import Dataset
from p2o_opt.data.images import photo_errors, read_photo
from p2o_opt.data.samples import Sample, find_samples, spread
from p2o_opt.deploy.predictors import predictor
from p2o_opt.errors import InputError
from p2o_opt.files import StrPath
from p2o_opt.graph.signature import port
from p2o_opt.inference.ocr import OcrChain, crop_box
from p2o_opt.stages.baseline import Baseline
from p2o_opt.stages.monitor import Monitor
from p2o_opt.stages.options import ModelOptions
from p2o_opt.stages.source import reconfigured, with_samples

DETECTOR, CLASSIFIER, RECOGNIZER = "det", "cls", "rec"  # their names in the bundle
_MOST_PHOTOS, _MOST_LINES = 100, 600
_TURNED = 3  # one line in this many reaches the classifier upside down, so that it meets both of its classes


def chain_roles(baselines: Sequence[Baseline]) -> dict[int, str]:
    """The role of each model that has one, by its place. A chain has one text detector and one recognizer."""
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
            raise InputError(f"{rivals} would have the same place in the OCR chain. Make a bundle for each.")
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
            "chain. Export each model with its own options and --profile none, and package those files."
        )
    own = ModelOptions(image_input=options.image_input)
    if role == DETECTOR:
        own = replace(options, dictionary=None)
    elif role == RECOGNIZER:
        own = replace(own, dictionary=options.dictionary)
    if baseline.config.preprocessing is None and not own.sets_preprocessing:
        own = replace(own, preset=f"ppocr-{role}")
        baseline.notes.append(f"The model has no YAML, so photos are prepared as by the preset {own.preset}.")
    baseline = reconfigured(baseline, own)
    if role == RECOGNIZER and not baseline.config.characters:
        raise InputError(f"{baseline.source} has no dictionary, so it cannot read text. Give --dictionary.")
    return baseline


def ocr_chain(models: Mapping[str, Baseline], exports: Mapping[str, Path] | None = None) -> OcrChain:
    """Of the baselines, or of their `exports`, which go by the same names."""
    roles = [role for role in (DETECTOR, CLASSIFIER, RECOGNIZER) if role in models]
    readers = {role: predictor(models[role], exports[role] if exports else None) for role in roles}
    return OcrChain(readers[DETECTOR], readers.get(CLASSIFIER), readers[RECOGNIZER])


def with_chain_samples(
    models: Mapping[str, Baseline], calib: StrPath | None, data: StrPath | None, scratch: Path, monitor: Monitor
) -> dict[str, Baseline]:
    """The detector gets the photos, and the others get the lines in them, which are kept as files under `scratch`."""
    detector = with_samples(models[DETECTOR], calib, data)
    sampled = {DETECTOR: detector}
    calib_lines = _lines(models, detector.dataset.calib, scratch / "calib", monitor)
    data_lines = _lines(models, detector.dataset.unseen, scratch / "data", monitor)
    for role in (CLASSIFIER, RECOGNIZER):
        if role in models:
            sampled[role] = replace(models[role], dataset=Dataset(calib_lines.get(role, ()), data_lines.get(role, ())))
    return sampled


def _lines(
    models: Mapping[str, Baseline], photos: Sequence[Sample], folder: Path, monitor: Monitor
) -> dict[str, list[Sample]]:
    """The samples of the later models, by role."""
    if not photos:
        return {}
    photos = spread(photos, _MOST_PHOTOS)
    chain = ocr_chain(models)
    samples: dict[str, list[Sample]] = {role: [] for role in (CLASSIFIER, RECOGNIZER) if role in models}
    folder.mkdir(parents=True)
    for done, sample in enumerate(photos):
        monitor.progress("Cutting lines of text from the photos", done, len(photos))
        if sample.photo is None or sample.path is None:
            raise InputError(f"{sample} is not a photo. An OCR chain takes a folder of whole photos.")
        photo = read_photo(sample.path)
        with photo_errors(sample.path):
            boxes = chain.detector(photo)["boxes"]
        for number, box in enumerate(boxes, 1):
            line = crop_box(photo, box["points"])
            count = len(samples[RECOGNIZER])
            turned = cv2.rotate(line, cv2.ROTATE_180) if count % _TURNED == _TURNED - 1 else line
            for role, pixels in {CLASSIFIER: turned, RECOGNIZER: chain.upright(line)}.items():
                if role in samples:
                    path = folder / f"{role}{count}.png"
                    path.write_bytes(cv2.imencode(".png", pixels)[1].tobytes())
                    (made,) = find_samples(path, models[role].inputs, models[role].config.preprocessing)
                    samples[role].append(replace(made, origin=f"{sample}, box {number}"))
    if not samples[RECOGNIZER]:
        raise InputError(
            f"The detector finds no text in {len(photos)} photos, such as {photos[0]}. Give photos that have text."
        )
    return {role: spread(lines, _MOST_LINES) for role, lines in samples.items()}
