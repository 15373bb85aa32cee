"""A model's settings, from its YAML and the user's options, checked against the model itself."""

import functools
import string
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import onnx_ir as ir
from msgspec.structs import replace
from rapidfuzz.distance import Levenshtein

from p2o_opt.data.config import Config
from p2o_opt.data.drawn_text import drawn_line, drawn_page
from p2o_opt.data.options import with_options, with_preset
from p2o_opt.data.sentences import read_tokenizer, tokenizer_for
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.graph.query import operands
from p2o_opt.graph.signature import port
from p2o_opt.inference.decoders import decode
from p2o_opt.inference.decoders.table import tokens_of
from p2o_opt.inference.decoders.text_recognition import alphabet_of
from p2o_opt.inference.preprocess import prepare
from p2o_opt.runtime.session import Session
from p2o_opt.tasks import TASKS, Task, detect_task, recognized_task
from p2o_opt.workflow.options import ModelOptions

_SessionOf = Callable[[], Session]
_DRAWN_WORDS = ("4821", "9037", "56", "INVOICE", "TOTAL", "market", "number")


def settled(
    model: ir.Model, config: Config, options: ModelOptions, for_photos: bool, can_run: bool = True
) -> tuple[Config, Task, list[str]]:
    """The configuration and the task that the options make of the model's own, and warnings."""
    warnings = []
    if _is_anothers(config, model, options):
        warnings.append(f"The YAML beside the model is set aside, since it is for a model that does {config.task}.")
        config = Config()
    config = with_options(config, dictionary=options.dictionary, class_names=options.class_names)  # may tell the task
    config = with_options(
        config,
        preset=options.preset,
        resize=options.resize,
        mean=options.mean,
        std=options.std,
        channels=options.channels,
        dictionary=options.dictionary,
        class_names=options.class_names,
        likely_task=detect_task(model, config, options.task).name,
        for_photos=for_photos,
    )
    if options.tokenizer:
        config = replace(config, tokenizer=_fitting_tokenizer(model, Path(options.tokenizer)))
    task = detect_task(model, config, options.task)
    session = functools.cache(lambda: Session(model))
    reads_text = task.name == "text_recognition"
    if config.characters and (reads_text or (options.dictionary and task.name != "table")) and not options.outputs:
        config = _with_fitting_dictionary(model, config, task, session if can_run and reads_text else None)
    if task.name == "table" and (for_photos or options.dictionary):
        _check_tokens(model, task)
    if problem := _names_misfit(model, config, task, options):
        if for_photos or options.class_names:
            raise InputError(f"{problem} Give --class-names with one name a line for each class, and no title.")
        warnings.append(f"{problem} They are left out; --class-names gives others.")
        config = replace(config, labels=())
    task = detect_task(model, config, options.task)
    if config.assumed and config.preprocessing and can_run:
        config = _with_tried_guess(model, config, task, session)
    return config, task, warnings


def _is_anothers(config: Config, model: ir.Model, options: ModelOptions) -> bool:
    """Whether the outputs do not fit the YAML's task, and are plainly another's. A model that is cut may be neither."""
    stated = TASKS.get(config.task)
    if stated is None or options.outputs or stated.fits(model):
        return False
    return recognized_task(model) is not None


def _names_misfit(model: ir.Model, config: Config, task: Task, options: ModelOptions) -> str:
    """One name too many or too few, such as a title, would shift all those after it."""
    if not task.has_classes and options.class_names:
        raise InputError(f"The task {task.name} has no classes to name. Leave out --class-names, or give --task.")
    classes, names = task.classes(model), len(config.labels)
    if not (task.has_classes and names and classes) or classes == names:
        return ""
    if task.name != "detection" and (classes, names) == (2, 1):
        return ""
    if task.name == "detection" and classes == names - 1 and "background" in config.labels[0].lower():
        return ""  # NMS is not given its scores
    source = "--class-names" if options.class_names else "The label list"
    return f"{source} has {names} names, but the model has {classes} classes."


def _fitting_tokenizer(model: ir.Model, path: Path) -> str:
    """A model has a row of weights for each token, and perhaps some spare ones."""
    source = read_tokenizer(path)
    size = tokenizer_for(source, [port(value) for value in model.graph.inputs]).size
    tables = [port(operands(node)[0]).shape for node in model.graph if node.op_type == "Gather"]
    rows = max((shape[0] or 0 for shape in tables if len(shape) == 2), default=0)
    if rows and not 0.9 * rows <= size <= rows:
        raise InputError(f"{path} has {size} tokens, but the model knows {rows}. Give the tokenizer of its training.")
    return source


def _check_tokens(model: ir.Model, task: Task) -> None:
    try:
        if classes := task.classes(model):
            tokens_of(task.labels, task.parameters, classes)
    except ValueError as error:
        raise InputError(
            f"The tables cannot be read: {error}. Give --dictionary with the one of its training."
        ) from error


def _with_fitting_dictionary(model: ir.Model, config: Config, task: Task, session: _SessionOf | None) -> Config:
    """A recognizer has a class for each entry, some of its decoder's own, and usually one for the space.

    So a dictionary with a stray line fits as well as one without the space. Then the model reads a line to tell.
    """
    classes, given = (port(model.graph.outputs[0]).shape or [None])[-1], config.characters
    if classes is None:
        return config
    room = classes - alphabet_of(task.parameters).specials
    filled = tuple(filter(None, given))
    entries = filled if len(given) != room - 1 and len(filled) in (room - 1, room) else given
    if len(entries) not in (room - 1, room):
        raise InputError(
            f"The dictionary has {len(entries)} entries, but the model has {classes} classes, where {room - 1} or "
            f"{room} would fit. Use the dictionary that it was trained with."
        )
    if session is None or (entries == given and (len(given) < room or given[-1] == " ")):
        return replace(config, characters=entries)
    trial = config if config.preprocessing else with_preset(config, "ppocr-rec")
    errors = _misreading(model, trial, task, session, entries)
    entries = min((entries, given), key=errors) if len(given) == room else entries
    if len(entries) == room and errors(entries):
        drawn = [index for index, entry in enumerate(entries) if entry.isascii() and entry.isalnum()]
        stray = min([0, *drawn[:200]], key=lambda index: errors((*entries[:index], *entries[index + 1 :])))
        if 2 * errors((*entries[:stray], *entries[stray + 1 :])) < errors(entries):
            raise InputError(
                f"The dictionary has one line too many, at or a little before line {stray + 1} ({entries[stray]!r}): "
                "the model reads a test line only without it. Remove the title or the stray line."
            )
    return replace(config, characters=entries)


def _misreading(
    model: ir.Model, config: Config, task: Task, session: _SessionOf, entries: Sequence[str]
) -> Callable[[Sequence[str]], float]:
    """By dictionary, the share of a drawn line that is read wrongly. It is NaN if the dictionary cannot spell one."""
    known = {entry.lower() for entry in entries if entry and entry in string.ascii_letters + string.digits}
    words = [word for word in _DRAWN_WORDS if set(word.lower()) <= known]
    if not words:
        return lambda _: np.nan
    text = "".join(words).lower()
    read = _reader(model, config, task, session, drawn_line(" ".join(words)))

    def errors(dictionary: Sequence[str]) -> float:
        return Levenshtein.normalized_distance(read(dictionary).get("text", "").replace(" ", "").lower(), text)

    return errors


def _with_tried_guess(model: ir.Model, config: Config, task: Task, session: _SessionOf) -> Config:
    """A guess that reads a drawn picture needs no warning. One that does not is dropped, so that photos are refused."""
    if task.name == "text_detection":
        page, points = drawn_page()
        boxes = [
            np.array(box["points"], np.int32)
            for box in _reader(model, config, task, session, page)(()).get("boxes", [])
        ]
        found = [{i for i, box in enumerate(boxes) if cv2.pointPolygonTest(box, point, False) >= 0} for point in points]
        works = all(found) and len(set.union(*found)) >= len(points)
    else:
        errors = _misreading(model, config, task, session, config.characters)(config.characters)
        if np.isnan(errors):
            return config
        works = errors < 0.25
    if works:
        return replace(config, assumed="")
    doubt = "or its dictionary is wrong" if task.name == "text_recognition" else "or it finds no Latin text"
    failed = (
        f"With PaddleOCR's usual preprocessing the model does not read a test picture, so it needs another, {doubt}."
    )
    return replace(config, preprocessing=None, assumed=failed)


def _reader(
    model: ir.Model, config: Config, task: Task, session: _SessionOf, picture: np.ndarray
) -> Callable[[Sequence[str]], dict]:
    """By dictionary, the answer for the picture. A model that cannot take it has an empty one."""
    assert config.preprocessing is not None
    try:
        feed, geometry = prepare(picture, config.preprocessing.parsed(), [port(each) for each in model.graph.inputs])
        outputs = list(session().run(feed).values())
        decode(task.name, outputs, geometry, task.parameters)
    except (ValueError, VerificationError):
        return lambda _: {}
    return lambda dictionary: decode(task.name, outputs, geometry, task.parameters, dictionary)
