"""`run`: photos to their answers, by the code that a bundle carries."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from p2o_opt import pipeline
from p2o_opt.data.images import photo_errors, read_photo
from p2o_opt.data.samples import preprocessing_warnings
from p2o_opt.deploy import bundle
from p2o_opt.deploy.predictors import predictor
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.files import StrPath, os_errors, staged
from p2o_opt.inference import answers
from p2o_opt.inference.bundle import chosen_models, joined, variants_of
from p2o_opt.inference.predictor import Reader
from p2o_opt.inference.preprocess import find_photos
from p2o_opt.stages.baseline import Baseline
from p2o_opt.stages.monitor import Monitor, Progress
from p2o_opt.stages.options import ModelOptions, takes


class Result(msgspec.Struct, frozen=True):
    photo: str
    answer: dict[str, Any]  # docs/tasks.md has each task's form
    drawing: str | None


class Answers(msgspec.Struct, frozen=True):
    """What `run` tells its caller. The fields are the keys of `--json`."""

    task: str  # "ocr" for a chain
    results: list[Result]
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
            files = find_photos(
                [Path(each) for each in ([photos] if isinstance(photos, str | os.PathLike) else photos)]
            )
            drawings = answers.drawing_paths(files, Path(draw)) if draw else [None] * len(files)
        except ValueError as error:
            raise InputError(_sentence(error)) from error
        read, baselines = _reader(Path(model), of_model, profile, name)
        results: list[Result] = []
        for path, drawing in zip(files, drawings, strict=True):
            monitor.progress("Running", len(results), len(files))
            results.append(_result(read, path, drawing))
    return Answers(read.task, results, [warning for each in baselines for warning in _warnings(each)])


def _reader(model: Path, options: ModelOptions, profile: str | None, name: str | None) -> tuple[Reader, list[Baseline]]:
    """A bundle's own code is never run: each of its models says in its metadata all that is needed."""
    if not _is_bundle(model):
        if profile or name:
            raise InputError(
                f"{model} is not a bundle, so it has no profiles or models to choose from. Leave that out."
            )
        baseline = pipeline.load(model, options, for_photos=True)
        return predictor(baseline), [baseline]
    bundle.verify_bundle(model)
    manifest = msgspec.to_builtins(bundle.read_manifest(model))
    try:
        chosen = chosen_models(manifest, variants_of(manifest, profile)[0], name)
    except ValueError as error:
        raise InputError(_sentence(error)) from error
    if len(chosen) > 1 and any(vars(options).values()):
        raise InputError("An OCR chain runs as it was packaged. Leave out the options, or choose one --model.")
    with bundle.model_files(model, [entry["file"] for entry in chosen.values()]) as files:
        baselines = [pipeline.load(file, options, for_photos=True) for file in files]
        return joined(dict(zip(chosen, map(predictor, baselines), strict=True)), manifest), baselines


def _is_bundle(path: Path) -> bool:
    try:
        return bundle.is_bundle(path)
    except VerificationError:  # a model's archive may hold links, and its reader names any damage
        return False


def _result(read: Reader, path: Path, drawing: Path | None) -> Result:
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
    return Result(str(path), answer, str(drawing) if drawing else None)


def _warnings(baseline: Baseline) -> list[str]:
    warnings = baseline.inexact + preprocessing_warnings(baseline.config)
    if not baseline.task.known:
        warnings.append("Nothing says what the outputs mean, so they are given as they are. --task names the task.")
    if baseline.task.name == "text_recognition" and not baseline.task.labels:
        warnings.append("The model has no dictionary, so each character is given as its number. Give --dictionary.")
    return warnings


def _sentence(error: ValueError) -> str:
    """inference/ words its messages as clauses."""
    return f"{str(error)[:1].upper()}{str(error)[1:]}."
