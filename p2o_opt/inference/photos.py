"""Photos as users have them, in folders, files, bytes or arrays, to upright BGR bytes."""

from __future__ import annotations

import io
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from . import image_files
from .steps import PhotoError

if TYPE_CHECKING:
    from collections.abc import Sequence

SUFFIXES = (".bmp", ".jfif", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_NOTES = (".csv", ".db", ".ini", ".json", ".jsonl", ".md", ".tsv", ".txt", ".xml", ".yaml", ".yml")  # kept with photos
_UPRIGHT = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH  # obeys the EXIF orientation, and drops the alpha channel
_CAMERA_BITS = (8, 10, 12, 14, 16)
_OVERSHOOT = 0.25  # of white: how far past black and white a cubic resize may leave a frame of floats
_LEAST_WHITE = 16  # fractions that pass 1 and stay under this were normalized for a model
_LIGHT = 160  # of 255


@dataclass(frozen=True)
class PhotoFile:
    path: Path
    page: int | None = None  # from 1, in a file that has several

    def __str__(self) -> str:
        return f"{self.path}, page {self.page}" if self.page else str(self.path)


def find_photos(paths: Sequence[Path]) -> tuple[list[PhotoFile], list[str]]:
    """Each page of these files and of the image files under these folders; and a warning of what is passed over."""
    files: list[Path] = []
    others: list[Path] = []
    for path in paths:
        if not path.exists():
            raise PhotoError(f"there is no photo at {path}")
        for file in files_under(path) if path.is_dir() else [path]:
            (files if file == path or file.suffix.lower() in SUFFIXES else others).append(file)
    if not files:
        where = ", ".join(map(str, paths)) or "the list"
        raise PhotoError(". ".join([f"there are no photos in {where}", *passed_over(others)]).rstrip("."))
    return [page for file in files for page in pages_of(file)], passed_over(others)


def files_under(folder: Path) -> list[Path]:
    """In order of name, through links, and without hidden files or our own drawings."""
    files, seen = [], set()
    for root, folders, names in os.walk(folder, followlinks=True, onerror=_fail):
        if Path(root).resolve() in seen:
            folders.clear()
            continue
        seen.add(Path(root).resolve())
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        files += [Path(root, name) for name in names if not name.startswith(".")]
    broken_or_plain = (file for file in files if file.is_file() or not file.exists())
    return sorted(file for file in broken_or_plain if not image_files.is_drawing(file))


def _fail(error: OSError) -> None:
    raise error


def passed_over(files: Sequence[Path]) -> list[str]:
    """A warning that counts the files of each kind. Labels and other notes are expected beside photos."""
    suffixes = [file.suffix.lower() or "with no suffix" for file in files if file.suffix.lower() not in _NOTES]
    kinds = ", ".join(f"{suffixes.count(suffix)} {suffix}" for suffix in sorted(set(suffixes))[:12])
    return [f"Some files are passed over ({kinds}). Save those that are photos as JPEG or PNG."] if kinds else []


def pages_of(path: Path) -> list[PhotoFile]:
    count = image_files.page_count(path)
    return [PhotoFile(path, page + 1) for page in range(count)] if count > 1 else [PhotoFile(path)]


def read_photo(file: PhotoFile) -> np.ndarray:
    try:
        return decode_photo(file.path.read_bytes(), file.page)  # cv2.imread cannot open every name on Windows
    except OSError as error:
        raise PhotoError(f"it cannot be read ({error.strerror or error})") from error


def decode_photo(data: bytes, page: int | None = None) -> np.ndarray:
    """The contents of an image file. One that has several pages needs to be told which."""
    try:
        if data.startswith(image_files.JPEG):
            if not image_files.is_whole_jpeg(data):
                raise PhotoError("it is cut short or has a hole, as a download or a copy that stopped leaves it")
            return as_photo(_decoded(data, _UPRIGHT))
        data = image_files.with_one_page(data, page)
        if image_files.has_odd_transparency(data):
            return _flattened(_decoded_by_pillow(data))
    except struct.error as error:
        raise PhotoError("it is cut short or damaged") from error
    stored = _decoded(data, cv2.IMREAD_UNCHANGED)  # this keeps the alpha channel, and ignores the EXIF orientation
    if data.startswith(b"BM"):  # its fourth byte may be padding
        return as_photo(stored)
    if not image_files.has_exif(data):
        return _flattened(stored)
    return _flattened(_decoded_by_pillow(data) if _is_transparent(stored) else _decoded(data, _UPRIGHT))


def _decoded(data: bytes, flags: int) -> np.ndarray:
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise PhotoError("OpenCV cannot decode it")
    return pixels


def _decoded_by_pillow(data: bytes) -> np.ndarray:
    try:
        from PIL import Image, ImageOps
    except ImportError as error:
        raise PhotoError("its kind of transparency needs Pillow; pip install pillow") from error
    try:
        with Image.open(io.BytesIO(data)) as file:
            return _from_pillow(ImageOps.exif_transpose(file))
    except Exception as error:  # on a corrupt file, the decoders raise almost any kind
        raise PhotoError(f"Pillow cannot decode it ({error})") from error


def _from_pillow(image: Any) -> np.ndarray:
    is_deep = image.mode.startswith(("I", "F"))  # grey, which `convert` would clip
    return np.asarray(image) if is_deep else cv2.cvtColor(np.asarray(image.convert("RGBA")), cv2.COLOR_RGBA2BGRA)


def as_photo(frame: Any) -> np.ndarray:
    """A grey, BGR or BGRA array, or a Pillow image, as BGR bytes. What is that already is not copied."""
    if hasattr(frame, "getexif"):
        return _flattened(_from_pillow(frame))
    if not isinstance(frame, np.ndarray):
        raise PhotoError(f"it is a {type(frame).__name__}, where a photo is a path, a file's bytes or an array")
    if frame.ndim not in (2, 3) or frame.shape[2:] not in ((), (1,), (3,), (4,)) or not frame.size:
        raise PhotoError(f"its shape is {list(frame.shape)}, where a photo's is [height, width] and 1, 3 or 4 channels")
    if frame.shape[2:] == (4,) and not frame[..., 3].any():  # screen grabbers leave the fourth channel at 0
        frame = frame[..., :3]
    return _flattened(frame)


def _flattened(frame: np.ndarray) -> np.ndarray:
    frame = np.atleast_3d(frame)
    if frame.shape[2] == 1:
        return cv2.cvtColor(_as_bytes(frame), cv2.COLOR_GRAY2BGR)
    if frame.shape[2] == 3:
        return np.ascontiguousarray(_as_bytes(frame))
    colours = cv2.cvtColor(frame, cv2.COLOR_BGRA2BGR) if frame.dtype == np.uint8 else _as_bytes(frame[..., :3])
    return _on_ground(colours, _as_bytes(frame[..., 3])) if _is_transparent(frame) else colours


def _is_transparent(pixels: np.ndarray) -> bool:
    return pixels.shape[2:] == (4,) and bool(_as_bytes(pixels[..., 3]).min() < 255)


def _on_ground(colours: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """On white, unless what borders on the transparent part is light and would vanish there; then on black."""
    rim = alpha * (cv2.erode(alpha, np.ones((3, 3), np.uint8)) < alpha).astype(np.float32)
    is_light = (cv2.cvtColor(colours, cv2.COLOR_BGR2GRAY) * rim).sum() > _LIGHT * rim.sum()
    opacity = alpha[..., None] / np.float32(255)
    return np.round(colours * opacity + (0 if is_light else 255) * (1 - opacity)).astype(np.uint8)


def _as_bytes(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind not in "biuf":
        raise PhotoError(f"it holds {pixels.dtype}, and not numbers")
    least, most = pixels.min(), pixels.max()
    if pixels.dtype.kind in "iu" and 0 <= least <= most < 1 << 16:
        widened = pixels.itemsize > 1 and not (pixels % 257).any()  # from bytes, so it is full-scale however dark it is
        bits = 16 if widened else next(bits for bits in _CAMERA_BITS if int(most) < 1 << bits)
        return (pixels >> (bits - 8)).astype(np.uint8)
    for white in (1, 255) if pixels.dtype.kind in "bf" else ():
        is_normalized = white == 255 and most < _LEAST_WHITE and (pixels != np.round(pixels)).any()
        if -_OVERSHOOT * min(white, most) <= least and most <= (1 + _OVERSHOOT) * white and not is_normalized:
            return np.round(pixels * np.float32(255 / white)).clip(0, 255).astype(np.uint8)
    raise PhotoError(f"it holds {pixels.dtype} from {least:g} to {most:g}, so what is white is unknown")
