"""`load`: a model or a bundle as a function from a photo to its answer."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from p2o_opt.commands.loading import Loaded, load_variants, sentence, simulate_with
from p2o_opt.data import images
from p2o_opt.data.samples import preprocessing_warnings
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.files import StrPath, os_errors
from p2o_opt.inference import model as portable
from p2o_opt.inference.photos import PhotoFile
from p2o_opt.inference.predictor import Predictor
from p2o_opt.inference.results import Answer
from p2o_opt.inference.steps import PhotoError
from p2o_opt.profiles.schema import MAX_THREADS
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.diagnostics import Level, texts
from p2o_opt.workflow.idle_options import require_use
from p2o_opt.workflow.options import ModelOptions, takes


class BadPhoto(InputError):
    """One photo cannot be read or prepared. Others may."""


class Model(portable.Model):
    """The model that a bundle's own code makes, with checks on a stranger's file, and with our errors."""

    def __init__(self, loaded: Loaded, threads: int = 0) -> None:
        super().__init__(loaded.reader(threads), threads)
        self.warnings = list(dict.fromkeys(note for each in loaded.by_role.values() for note in _warnings(each)))

    def answer(self, given: Any, predictor: Predictor | None = None) -> Answer:
        try:
            return super().answer(given, predictor)
        except PhotoError as error:
            raise BadPhoto(f"The photo cannot be prepared: {error}.") from error
        except VerificationError as error:
            if self.takes_text:
                raise InputError(f"The model does not take the text: {error}. Check --tokenizer.") from error
            raise BadPhoto(f"The model does not take the photo: {error}. Give --preset or --resize.") from error
        except ValueError as error:
            raise InputError(f"The outputs cannot be read as {self.task}: {error}. Give another --task.") from error

    def pixels(self, photo: Any) -> np.ndarray:
        if isinstance(photo, str | os.PathLike):
            photo = PhotoFile(Path(photo))
        try:
            if isinstance(photo, PhotoFile):
                return images.read_photo(photo.path, photo.page)
            if isinstance(photo, bytes | bytearray | memoryview):
                return images.decode_photo(bytes(photo))
            return super().pixels(photo)
        except InputError as error:
            raise BadPhoto(str(error)) from error
        except PhotoError as error:
            raise BadPhoto(f"The photo cannot be read: {error}.") from error

    def _for_call(self, photo: Any, text: Any, parameters: Mapping[str, Any]) -> Predictor:
        try:
            return super()._for_call(photo, text, parameters)
        except ValueError as error:
            raise InputError(sentence(error)) from error


@takes(ModelOptions)
def load(
    model: StrPath,
    *,
    threads: int = 0,
    profile: str | None = None,
    name: str | None = None,
    toolchain: StrPath | None = None,
    **options: Any,
) -> Model:
    """A model in any form that `export` takes, or a bundle, ready to be called.

    `threads` is how many a call may use, and 0 is one for each core. `profile` and `name` choose among a bundle's
    models.
    """
    if not 0 <= threads <= MAX_THREADS:
        raise InputError(f"The threads must number from 1 to {MAX_THREADS}, or be 0 for each core; not {threads}.")
    with os_errors():
        given = ModelOptions(**options)
        loaded = next(load_variants(model, given, profile, name, for_photos=True))
        require_use(given, list(loaded.by_role.values()))
        simulate_with(toolchain, list(loaded.by_role.values()))
        return Model(loaded, threads)


def _warnings(baseline: Baseline) -> list[str]:
    warnings = texts(baseline.diagnostics, Level.INEXACT) + preprocessing_warnings(baseline.config)
    if not baseline.task.known:
        warnings.append("Nothing says what the outputs mean, so they are given as they are. --task names the task.")
    if baseline.task.name == "text_recognition" and not baseline.task.labels:
        warnings.append("The model has no dictionary, so each character is given as its number. Give --dictionary.")
    return warnings
