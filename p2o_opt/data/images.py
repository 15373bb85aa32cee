"""An image file to a model's inputs."""

import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from p2o_opt.data.config import Preprocessing
from p2o_opt.errors import InputError
from p2o_opt.graph.signature import Port

SUFFIXES = (".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_FORMATS = ("BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP")
_MAX_SIDE, _MAX_PIXELS = 16384, 1 << 26  # after the resize; the pixels are those of a whole batch

logging.getLogger("PIL").addHandler(logging.NullHandler())  # or it prints what it finds amiss


def image_port(ports: Sequence[Port]) -> Port | None:
    return next((port for port in ports if len(port.shape) == 4), None)


def channels_last(port: Port) -> bool:
    return port.shape[1] not in (1, 3) and port.shape[3] in (1, 3)


def geometry(name: str, original: tuple[int, int], resized: tuple[int, int]) -> list[float] | None:
    """The value of one of the inputs through which PaddleDetection tells a model of the resize."""
    factors = [new / old for new, old in zip(resized, original, strict=True)]
    return {"scale_factor": factors, "im_shape": list(map(float, resized)), "im_size": list(map(float, original))}.get(
        name
    )


def image_feed(path: Path, ports: Sequence[Port], steps: Preprocessing) -> dict[str, np.ndarray]:
    target = image_port(ports)
    if target is None:
        raise InputError(f"{path} is an image, but no input of the model takes one. Give .npz samples.")
    last = channels_last(target)
    depth, *fixed = (target.shape[axis] for axis in ((3, 1, 2) if last else (1, 2, 3)))
    if depth not in (None, 1, 3):
        raise InputError(f"{path} is an image, but the input {target} has {depth} channels. Give .npz samples.")
    image = _open(path).convert("L" if depth == 1 else "RGB")
    original = image.height, image.width
    image, canvas = _resized(image, steps, fixed, target.shape[0] or 1)
    pixels: np.ndarray = np.atleast_3d(np.asarray(image, np.float32))[..., :: -1 if steps.channels == "BGR" else 1]
    if target.dtype != "uint8":
        mean, std = (np.resize(np.array(values, np.float32), pixels.shape[2]) for values in (steps.mean, steps.std))
        pixels = (pixels * np.float32(steps.scale) - mean) / std
    content, pixels = pixels, np.tile(np.resize(np.array(steps.fill, np.float32), pixels.shape[2]), (*canvas, 1))
    pixels[: image.height, : image.width] = content
    feed = {target.name: (pixels if last else pixels.transpose(2, 0, 1))[None]}
    for port in ports:
        if port is not target:
            value = geometry(port.name, original, (image.height, image.width))
            if value is None or len(port.shape) != 2:
                raise InputError(f"The input {port.name!r} cannot be made from an image. Give .npz samples.")
            feed[port.name] = np.array([value])
    return {port.name: feed[port.name].astype(port.dtype).repeat(port.shape[0] or 1, axis=0) for port in ports}


def _open(path: Path) -> Image.Image:
    """The image upright, in 8 bits, and on white where it is transparent."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):
                image = Image.fromarray((np.asarray(image) // 257).clip(0, 255).astype(np.uint8))
            if not image.has_transparency_data:
                return image.convert("RGB")
            return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    except MemoryError:
        raise
    except Exception as error:  # on a corrupt file, Pillow's decoders raise almost any kind
        raise InputError(f"{path} is not a readable image ({error}). Replace or remove it.") from error


def _resized(
    image: Image.Image, steps: Preprocessing, fixed: list[int | None], batch: int
) -> tuple[Image.Image, list[int]]:
    """The resized image, and the height and width to pad it to. The model's own fixed sizes win."""
    own = image.height, image.width
    box = [size or wanted for size, wanted in zip(fixed, steps.size or own, strict=True)]
    _check_size(box, 0)
    size = box
    if steps.resize == "fit":
        ratio = min(box[0] / own[0], box[1] / own[1], np.inf if steps.pad or steps.multiple == 1 else 1)
        size = [max(1, round(side * ratio)) for side in own]
    elif steps.resize == "line":
        size = [box[0], min(fixed[1] or _MAX_SIDE, -(-own[1] * box[0] // own[0]))]
    elif steps.resize == "crop":
        ratio = max((steps.short_side or 0) / min(own), box[0] / own[0], box[1] / own[1])
        top, left = ((side - wanted / ratio) / 2 for side, wanted in zip(own, box, strict=True))
        image = image.crop((left, top, own[1] - left, own[0] - top))
    padded = [max(side, wanted) if steps.pad else side for side, wanted in zip(size, box, strict=True)]
    canvas = [exact or side + -side % steps.multiple for exact, side in zip(fixed, padded, strict=True)]
    _check_size(canvas, batch)
    return image.resize((size[1], size[0]), Image.Resampling.BILINEAR), canvas


def _check_size(size: list[int], copies: int) -> None:
    if not 0 < min(size) <= max(size) <= _MAX_SIDE or copies * size[0] * size[1] > _MAX_PIXELS:
        raise InputError(
            f"An image would be resized to {size}, but each side must be from 1 to {_MAX_SIDE}, with at most "
            f"{_MAX_PIXELS:,} pixels in a batch. Check the model's YAML, or give a smaller --input-shape."
        )
