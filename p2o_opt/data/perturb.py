"""Samples as a camera might also give them: darker, hazier, blurred, closer or shorter.

They are made from prepared tensors, so photos and arrays are treated alike. Calibration gets one set of changes, and
the accuracy gate another, so that passing the gate says something of changes that calibration has not seen.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from p2o_opt.data.preprocessing import Preprocessing
from p2o_opt.data.samples import Feed, Sample, subsample
from p2o_opt.graph.signature import Port
from p2o_opt.inference.preprocess import channels_last, image_port

Change = Callable[[np.ndarray, Generator], np.ndarray]  # of pixels [height, width, channels], from 0 to 1
_LOOKED_AT = 32  # samples, for their black and white
_SMOOTH = 0.5  # the least correlation of neighbouring pixels in a picture
_LEAST_SIDE = 40  # pixels, that a close-up leaves of a picture; so a line of text stays a line


@dataclass(frozen=True)
class Picture:
    """How a model's input holds a picture."""

    port: Port
    black: np.ndarray  # for each channel
    white: np.ndarray

    def changed(self, feed: Feed, changes: Sequence[Change], seed: int) -> Feed:
        """Padding at the right and the bottom stays as it is. What a change cuts off becomes padding too."""
        random, last = np.random.default_rng(seed), channels_last(self.port)
        images = np.array(feed[self.port.name] if last else np.moveaxis(feed[self.port.name], 1, 3), order="C")
        for image in images:
            height, width = _content(image)
            # numpy is slow to repeat three values along a row
            black, span = (np.tile(each, (width, 1)) for each in (self.black, self.white - self.black))
            pixels = ((image[:height, :width] - black) / span).astype(np.float32)
            fill = image[-1, -1].copy() if (height, width) != image.shape[:2] else np.clip(0, *self._bounds)
            for change in changes:
                pixels = np.atleast_3d(change(pixels, random)).clip(0, 1).astype(np.float32, copy=False)
            kept = pixels.shape[1]
            image[:height, kept:width] = fill
            image[:height, :kept] = np.rint(255 * pixels) / 255 * span[:kept] + black[:kept]
        return feed | {self.port.name: images if last else np.ascontiguousarray(np.moveaxis(images, 3, 1))}

    @property
    def _bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.minimum(self.black, self.white), np.maximum(self.black, self.white)


def find_picture(
    ports: Sequence[Port], preprocessing: Preprocessing | None, samples: Sequence[Sample]
) -> Picture | None:
    """Black and white are the preprocessing's, or else the samples' extremes. None if they are no pictures."""
    port = image_port(ports)
    if port is None or not samples:
        return None
    depth = samples[0]()[port.name].shape[axis := 3 if channels_last(port) else 1]
    if depth not in (1, 3):
        return None
    if preprocessing and port.dtype.startswith("float"):
        return Picture(port, *preprocessing.black_and_white[:, :depth])
    low, high, steps, spreads = np.full(depth, np.inf), np.full(depth, -np.inf), 0.0, 0.0
    for sample in subsample(samples, _LOOKED_AT):
        planes = np.moveaxis(sample()[port.name], axis, 0).astype(np.float32)
        low, high = np.minimum(low, planes.min((1, 2, 3))), np.maximum(high, planes.max((1, 2, 3)))
        steps += np.square(np.diff(planes[0])).sum() / 2
        spreads += planes[0].var() * planes[0].size
    is_picture = steps < (1 - _SMOOTH) * spreads and (low < high).all()
    return Picture(port, low.astype(np.float32), high.astype(np.float32)) if is_picture else None


def for_calibration(samples: Sequence[Sample], picture: Picture, count: int) -> list[Sample]:
    """Each has a change of light, and some have others too."""
    made, lights = [], np.random.default_rng(0).permutation(count) % len(_LIGHTS)
    for index in range(count):
        chosen = np.random.default_rng(index).random(len(_SOMETIMES)) < list(_SOMETIMES.values())
        changes = [change for change, is_chosen in zip(_SOMETIMES, chosen, strict=True) if is_chosen]
        made.append(_sample(samples[index * len(samples) // count], picture, [*changes, _LIGHTS[lights[index]]], index))
    return made


def for_the_gate(samples: Sequence[Sample], picture: Picture, count: int) -> list[Sample]:
    """Each has one change."""
    return [_sample(samples[n * len(samples) // count], picture, [_UNSEEN[n % len(_UNSEEN)]], n) for n in range(count)]


def _sample(source: Sample, picture: Picture, changes: Sequence[Change], seed: int) -> Sample:
    names = ", ".join(change.__name__.strip("_").replace("_", " ") for change in changes)
    return Sample(f"{source} ({names})", lambda: picture.changed(source(), changes, seed))


def _content(image: np.ndarray) -> tuple[int, int]:
    """The height and width without padding, which is exactly zero all along."""
    if image[-1, -1].any() or not image.any():
        return image.shape[:2]
    rows, columns = np.flatnonzero(image.any(axis=(1, 2))), np.flatnonzero(image.any(axis=(0, 2)))
    return rows[-1] + 1, columns[-1] + 1


def _between(random: Generator, low: float, high: float) -> float:
    """Each doubling is as likely."""
    return float(np.exp(random.uniform(np.log(low), np.log(high))))


def _resized(pixels: np.ndarray, like: np.ndarray) -> np.ndarray:
    return np.atleast_3d(cv2.resize(pixels, like.shape[1::-1]))


# What calibration sees


def _dim(pixels: np.ndarray, random: Generator) -> np.ndarray:
    return pixels * _between(random, 0.15, 0.6)


def _bright(pixels: np.ndarray, random: Generator) -> np.ndarray:
    return pixels * _between(random, 1, 2.2)


def _flat(pixels: np.ndarray, random: Generator) -> np.ndarray:
    contrast = _between(random, 0.2, 0.6)
    return pixels * contrast + random.uniform(0.2, 1) * (1 - contrast)


def _harsh(pixels: np.ndarray, random: Generator) -> np.ndarray:
    return 0.5 + (pixels - pixels.mean()) * _between(random, 1, 2.5)


def _tinted(pixels: np.ndarray, random: Generator) -> np.ndarray:
    gains = np.float32(random.uniform(0.5, 1.3, pixels.shape[2:]))
    return pixels.take(random.permutation(pixels.shape[2]), axis=2) * gains


def _negative(pixels: np.ndarray, random: Generator) -> np.ndarray:
    return 1 - pixels


def _refocused(pixels: np.ndarray, random: Generator) -> np.ndarray:
    """Blurred, or sharpened."""
    blurred = np.atleast_3d(cv2.GaussianBlur(pixels, (0, 0), _between(random, 0.7, 2.5)))
    return blurred if random.random() < 0.4 else pixels + random.uniform(0.5, 3) * (pixels - blurred)


def _zoomed(pixels: np.ndarray, random: Generator) -> np.ndarray:
    """A part of it, or in a quarter of the cases a view of twice as much, with its mirror images."""
    height, width = pixels.shape[:2]
    most = max(min(height, width) / _LEAST_SIDE, 1)
    if random.random() < 0.25:
        wider = np.pad(pixels, [(0, int(height * (min(most, 2) - 1))), (0, width // 2), (0, 0)], "reflect")
        return np.atleast_3d(cv2.resize(wider, (width, height), interpolation=cv2.INTER_AREA))
    rows, columns = (
        max(round(side / _between(random, 1, zoom)), 1) for side, zoom in ((height, min(most, 4)), (width, 4))
    )
    columns = round(rows * width / height) if most >= 4 else columns
    top, left = random.integers(height - rows + 1), random.integers(width - columns + 1)
    return _resized(pixels[top : top + rows, left : left + columns], pixels)


def _shortened(pixels: np.ndarray, random: Generator) -> np.ndarray:
    """A line of text loses its end. Other pictures are not long enough."""
    height, width = pixels.shape[:2]
    return pixels[:, : round(_between(random, height, width))] if width > 3 * height else pixels


_LIGHTS = (_dim, _harsh, _flat, _bright)
_SOMETIMES = {_zoomed: 0.5, _shortened: 0.6, _refocused: 0.5, _tinted: 0.3, _negative: 0.15}  # how often


# What only the gate sees


def _field(pixels: np.ndarray, random: Generator) -> np.ndarray:
    """From 0 to 1, and smooth."""
    return _resized(random.random((3, 3), np.float32), pixels)


def _at_dusk(pixels: np.ndarray, random: Generator) -> np.ndarray:
    """In uneven shade, with a sensor's noise."""
    shaded = pixels * (0.2 + 0.3 * _field(pixels, random))
    return shaded + 0.02 * np.sqrt(shaded.clip(0)) * random.standard_normal(pixels.shape, np.float32)


def _in_fog(pixels: np.ndarray, random: Generator) -> np.ndarray:
    clear = 0.2 + 0.3 * _field(pixels, random)
    return pixels * clear + random.uniform(0.5, 0.9) * (1 - clear)


def _other_gamma(pixels: np.ndarray, random: Generator) -> np.ndarray:
    return pixels.clip(0) ** float(random.choice([0.45, 2.2]))


def _other_saturation(pixels: np.ndarray, random: Generator) -> np.ndarray:
    grey = pixels.mean(axis=2, keepdims=True)
    return grey + (pixels - grey) * float(random.choice([0, 2.5]))


def _compressed(pixels: np.ndarray, random: Generator) -> np.ndarray:
    _, jpeg = cv2.imencode(".jpg", (255 * pixels.clip(0, 1)).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 25])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_UNCHANGED), np.float32) / 255


def _shaken(pixels: np.ndarray, random: Generator) -> np.ndarray:
    return cv2.blur(pixels, (1 + min(pixels.shape[:2]) // 16 % 6, 1))


def _tilted(pixels: np.ndarray, random: Generator) -> np.ndarray:
    height, width = pixels.shape[:2]
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), random.uniform(-12, 12) * min(height / width, 1), 1.1)
    return cv2.warpAffine(pixels, turn, (width, height), borderMode=cv2.BORDER_REFLECT)


# Poor light comes twice: a faint picture is the one that rounding harms most.
_UNSEEN = (_at_dusk, _in_fog, _other_gamma, _compressed, _shaken, _at_dusk, _in_fog, _other_saturation, _tilted)
