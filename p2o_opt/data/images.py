"""Reading an image file. The work is inference/'s; here are the checks on a stranger's file."""

import contextlib
import io
import logging
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from p2o_opt.errors import InputError
from p2o_opt.inference import photos
from p2o_opt.inference.image_files import with_one_page
from p2o_opt.inference.steps import PhotoError

SUFFIXES = photos.SUFFIXES
_FORMATS = ("BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_FILTERS = threading.Lock()  # those of `warnings` are shared by all threads

logging.getLogger("PIL").addHandler(logging.NullHandler())  # or it prints what it finds amiss


def read_photo(path: Path, page: int | None = None) -> np.ndarray:
    """BGR bytes."""
    try:
        return decode_photo(path.read_bytes(), page)
    except (OSError, PhotoError) as error:
        name = photos.PhotoFile(path, page)
        raise InputError(f"{name} is not a readable image ({error}). Replace or remove it.") from error


def decode_photo(data: bytes, page: int | None = None) -> np.ndarray:
    """Pillow checks the file's structure first, since OpenCV accepts one that is absurdly large."""
    try:
        with _FILTERS, warnings.catch_warnings(action="ignore"):
            file = Image.open(io.BytesIO(with_one_page(data, page)), formats=_FORMATS)
        file.verify()
    except MemoryError:
        raise
    except Image.UnidentifiedImageError as error:
        raise PhotoError(f"it is damaged, or is none of {', '.join(_FORMATS)}") from error
    except Exception as error:  # on a corrupt file, the decoders raise almost any kind
        raise PhotoError(str(error)) from error
    return photos.decode_photo(data, page)


@contextlib.contextmanager
def photo_errors(origin: object) -> Iterator[None]:
    try:
        yield
    except PhotoError as error:
        raise InputError(f"{origin} is an image, but {error}.") from error
