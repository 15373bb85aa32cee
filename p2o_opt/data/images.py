"""Reading an image file. The work is inference/'s; here are the checks on a stranger's file."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from p2o_opt.errors import InputError
from p2o_opt.inference import preprocess
from p2o_opt.inference.steps import PhotoError

SUFFIXES = preprocess.SUFFIXES
_FORMATS = ("BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP")

logging.getLogger("PIL").addHandler(logging.NullHandler())  # or it prints what it finds amiss


def read_photo(path: Path) -> np.ndarray:
    """BGR bytes. Pillow reads the file first, since OpenCV accepts one that is cut short or absurdly large."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as file:
            file.draft(None, (1, 1))  # a JPEG is decoded at an eighth of its size
            file.load()
        return preprocess.read_photo(path)
    except MemoryError:
        raise
    except Exception as error:  # on a corrupt file, the decoders raise almost any kind
        raise InputError(f"{path} is not a readable image ({error}). Replace or remove it.") from error


@contextlib.contextmanager
def photo_errors(origin: object) -> Iterator[None]:
    try:
        yield
    except PhotoError as error:
        raise InputError(f"{origin} is an image, but {error}.") from error
