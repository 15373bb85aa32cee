"""`run`: photos to their answers, by the code that a bundle carries."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from p2o_opt.commands.load import BadPhoto, load
from p2o_opt.commands.loading import listed, sentence
from p2o_opt.errors import InputError, UsageError
from p2o_opt.files import StrPath, protecting, reads, staged
from p2o_opt.inference.album import Outcome, outcomes, threads_of_a_model
from p2o_opt.inference.answers import drawing_paths
from p2o_opt.inference.photos import find_photos
from p2o_opt.workflow.monitor import Monitor, Progress
from p2o_opt.workflow.options import ModelOptions, takes


class PhotoAnswer(msgspec.Struct, frozen=True):
    photo: str
    answer: dict[str, Any]  # docs/tasks.md has each task's form
    drawing: str | None
    page: int | None = None  # from 1, in a file that has several


class TextAnswer(msgspec.Struct, frozen=True):
    text: str
    answer: dict[str, Any]


class Failure(msgspec.Struct, frozen=True):
    photo: str
    error: str


class Answers(msgspec.Struct, frozen=True):
    """What `run` tells its caller. The fields are the keys of `--json`."""

    task: str  # "ocr" or "pose" for a pipeline
    results: Sequence[PhotoAnswer | TextAnswer]
    warnings: list[str]
    version: int = 1
    failures: list[Failure] = []  # photos that have no answer


@takes(ModelOptions)
def run(
    model: StrPath,
    photos: StrPath | Sequence[StrPath] = (),
    *,
    text: str | Sequence[str] = (),
    draw: StrPath | None = None,
    profile: str | None = None,
    name: str | None = None,
    threads: int = 0,
    toolchain: StrPath | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Answers:
    """The answer of a model or a bundle for each photo, or for each text. The other arguments are `load`'s.

    A photo that cannot be read is among the `failures`. If none can, that is an error.
    """
    options |= {"profile": profile, "name": name, "toolchain": toolchain}
    if texts := [text] if isinstance(text, str) else list(text):
        if photos or draw:
            raise UsageError("--text goes with no photos and no --draw. Leave them out.")
        read = load(model, threads=threads, **options)
        pairs = zip(texts, read(text=texts), strict=True)
        return Answers(read.task, [TextAnswer(each, dict(answer)) for each, answer in pairs], read.warnings)
    if not photos:
        raise UsageError("There is nothing to answer. Give a photo or a folder of them, or --text.")
    monitor, results, failures = Monitor(progress), [], []
    with protecting(model):
        try:
            files, warnings = find_photos([Path(each) for each in listed(photos)])
            drawings = drawing_paths(files, Path(draw)) if draw else []
        except ValueError as error:
            raise InputError(sentence(error)) from error
        reads(*(file.path for file in files) if draw else ())
        read = load(model, threads=threads_of_a_model(len(files), threads), **options)
        if read.takes_text:
            raise InputError(f"{model} takes text, and no photo. Give --text.")
        for index, outcome in enumerate(outcomes(read, files, drawings, threads, (BadPhoto,))):
            monitor.progress("Running", index, len(files))
            if outcome.error:
                failures.append(_failure(outcome))
            else:
                results.append(_result(outcome, drawings[index] if drawings else None))
    if not results:
        raise InputError(failures[0].error)
    return Answers(read.task, results, read.warnings + warnings, failures=failures)


def _failure(outcome: Outcome) -> Failure:
    name, error = str(outcome.photo), str(outcome.error)
    return Failure(str(outcome.photo.path), error if error.startswith(name) else f"{name}: {error}")


def _result(outcome: Outcome, drawing: Path | None) -> PhotoAnswer:
    if drawing:
        drawing.parent.mkdir(parents=True, exist_ok=True)
        with staged(drawing) as draft:
            draft.write_bytes(outcome.drawing)
    photo = outcome.photo
    return PhotoAnswer(str(photo.path), dict(outcome.answer or {}), str(drawing) if drawing else None, photo.page)
