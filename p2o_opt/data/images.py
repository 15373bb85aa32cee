"""An image file to a model's inputs. The work is inference/'s; here are the checks on a stranger's file."""

import contextlib
import logging
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from p2o_opt.data.preprocessing import Preprocessing
from p2o_opt.errors import InputError
from p2o_opt.graph.signature import Port
from p2o_opt.inference import preprocess
from p2o_opt.inference.decoders.geometry import Geometry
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
def photo_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except PhotoError as error:
        raise InputError(f"{path} is an image, but {error}.") from error


def prepare_photo(
    path: Path, ports: Sequence[Port], preprocessing: Preprocessing
) -> tuple[dict[str, np.ndarray], Geometry]:
    with photo_errors(path):
        return preprocess.prepare(read_photo(path), preprocessing.parsed(), ports)


def image_feed(path: Path, ports: Sequence[Port], preprocessing: Preprocessing) -> dict[str, np.ndarray]:
    return prepare_photo(path, ports, preprocessing)[0]
