"""`run`: photos to their answers, by the code that a bundle carries."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from p2o_opt.commands.loading import listed, load_variants, sentence
from p2o_opt.data.images import photo_errors, read_photo
from p2o_opt.data.samples import preprocessing_warnings
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.files import StrPath, os_errors, staged
from p2o_opt.inference import answers
from p2o_opt.inference.predictor import Predictor
from p2o_opt.inference.preprocess import find_photos
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.diagnostics import Level, texts
from p2o_opt.workflow.monitor import Monitor, Progress
from p2o_opt.workflow.options import ModelOptions, takes


class PhotoAnswer(msgspec.Struct, frozen=True):
    photo: str
    answer: dict[str, Any]  # docs/tasks.md has each task's form
    drawing: str | None


class Answers(msgspec.Struct, frozen=True):
    """What `run` tells its caller. The fields are the keys of `--json`."""

    task: str  # "ocr" for a pipeline
    results: list[PhotoAnswer]
    warnings: list[str]
    version: int = 1


@takes(ModelOptions)
def run(
    model: StrPath,
    photos: StrPath | Sequence[StrPath],
    *,
    draw: StrPath | None = None,
    profile: str | None = None,
    name: str | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Answers:
    """The answer of a model or a bundle for each photo. `profile` and `name` choose among a bundle's models."""
    of_model, monitor = ModelOptions(**options), Monitor(progress)
    with os_errors():
        try:
            files = find_photos([Path(each) for each in listed(photos)])
            drawings = answers.drawing_paths(files, Path(draw)) if draw else [None] * len(files)
        except ValueError as error:
            raise InputError(sentence(error)) from error
        loaded = next(load_variants(model, of_model, profile, name, for_photos=True))
        read = loaded.reader()
        results: list[PhotoAnswer] = []
        for path, drawing in zip(files, drawings, strict=True):
            monitor.progress("Running", len(results), len(files))
            results.append(_result(read, path, drawing))
    return Answers(read.task, results, [warning for each in loaded.by_role.values() for warning in _warnings(each)])


def _result(read: Predictor, path: Path, drawing: Path | None) -> PhotoAnswer:
    photo = read_photo(path)
    try:
        with photo_errors(path):
            answer = read(photo)
    except VerificationError as error:
        raise InputError(f"The model does not take {path}: {error}. Give --preset or --resize.") from error
    except ValueError as error:
        raise InputError(f"The outputs cannot be read as {read.task}: {error}. Give another --task.") from error
    if drawing:
        drawing.parent.mkdir(parents=True, exist_ok=True)
        with staged(drawing) as draft:
            draft.write_bytes(answers.drawing(read.task, answer, photo, drawing.suffix))
    return PhotoAnswer(str(path), answer, str(drawing) if drawing else None)


def _warnings(baseline: Baseline) -> list[str]:
    warnings = texts(baseline.diagnostics, Level.INEXACT) + preprocessing_warnings(baseline.config)
    if not baseline.task.known:
        warnings.append("Nothing says what the outputs mean, so they are given as they are. --task names the task.")
    if baseline.task.name == "text_recognition" and not baseline.task.labels:
        warnings.append("The model has no dictionary, so each character is given as its number. Give --dictionary.")
    return warnings
