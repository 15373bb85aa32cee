"""Answers for people: as lines of text, and drawn on their photos."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import cv2

from . import decoders
from .image_files import is_drawing, marked_as_drawing

if TYPE_CHECKING:
    from collections.abc import Sequence

    import numpy as np

    from .decoders.common import Answer
    from .photos import PhotoFile

_LOOKS_LIKE = {"ocr": "text_detection", "pose": "detection"}
_SUFFIXES = (".jpg", ".jpeg", ".png")


def describe(task: str, answer: Answer) -> str:
    return decoders.describe(_LOOKS_LIKE.get(task, task), answer)


def drawing(task: str, answer: Answer, photo: np.ndarray, suffix: str) -> bytes:
    """The contents of an image file."""
    _, data = cv2.imencode(suffix.lower(), decoders.draw(_LOOKS_LIKE.get(task, task), answer, photo))
    return marked_as_drawing(data.tobytes())


def drawing_paths(photos: Sequence[PhotoFile], target: Path) -> list[Path]:
    """Where to draw each photo: `target` is an image file for one photo, or else a folder. Only a drawing gives way."""
    if target.suffix.lower() in _SUFFIXES and not target.is_dir():
        if len(photos) > 1:
            raise ValueError(f"only one photo can be drawn to {target}. Give --draw a folder")
        paths = [target]
    else:
        stems = [photo.path.stem + (f"-{photo.page}" if photo.page else "") for photo in photos]
        if len({stem.lower() for stem in stems}) < len(stems):
            stems = [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]
        paths = [target / f"{stem}.answer.png" for stem in stems]
    taken = {photo.path.resolve() for photo in photos}
    for path in paths:
        if path.resolve() in taken or (path.is_file() and not is_drawing(path)):
            raise ValueError(f"the drawing {path} would overwrite a photo. Give --draw another name")
    return paths
