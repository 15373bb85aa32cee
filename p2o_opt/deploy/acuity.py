"""How small a text detector can see, measured on words that we draw.

That says how far a scene may be shrunk for it. The user's photos cannot say: in a few dozen, the words that come and
go by chance are as many as those that a smaller scale loses.
"""

import itertools
from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

_HEIGHTS, _CONTRASTS = range(6, 16, 2), (50, 120)  # of the font in pixels, and of its ink in grey levels
_WIDTH, _HEIGHT = 512, 384
_LETTERS = list("ABCDEHKMNRSTaeinorst")
_SMALLEST_TEXT = 15.4  # pixels; a first look finds half of such words. Fitted to PP-OCRv4 and v6 on street scenes.
_SCALES = 0.5, 0.9


def scene_scale(is_text: Callable[[np.ndarray], np.ndarray]) -> float:
    """`is_text` gives a picture's mask, at the picture's own size."""
    rng, missed = np.random.default_rng(0), []
    for height, contrast in itertools.product(_HEIGHTS, _CONTRASTS):
        picture, places = _scene(height, contrast, rng)
        mask = is_text(picture)
        missed += [not mask[y - 2 : y + 3, x - 2 : x + 3].any() for x, y in places]
    least_height = _HEIGHTS.start + _HEIGHTS.step * (len(_HEIGHTS) * np.mean(missed) - 0.5)
    return round(float(np.clip(least_height / _SMALLEST_TEXT, *_SCALES)), 2)


def _scene(height: int, contrast: int, rng: np.random.Generator) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """Soft words on patches of colour, and a point within each."""
    ground = cv2.resize(rng.uniform(60, 190, (12, 16, 3)).astype(np.float32), (_WIDTH, _HEIGHT))
    for x, y, across, down in rng.integers((0, 0, 5, 5), (_WIDTH, _HEIGHT, 100, 100), (60, 4)):
        ground[y : y + down, x : x + across] = rng.uniform(40, 210, 3)
    starts = list(itertools.product(range(10, _WIDTH - 80, 100), range(20, _HEIGHT - 24, 48)))
    large, font = Image.new("L", (2 * _WIDTH, 2 * _HEIGHT)), ImageFont.load_default(2 * height)
    for x, y in starts:
        ImageDraw.Draw(large).text((2 * x, 2 * y), "".join(rng.choice(_LETTERS, rng.integers(3, 7))), 255, font)
    ink = cv2.resize(cv2.GaussianBlur(np.asarray(large, np.float32) / 255, (0, 0), 1.2), (_WIDTH, _HEIGHT))
    ink *= np.where(cv2.blur(ground[..., 1], (49, 25)) > 128, -contrast, contrast)
    picture = (ground + ink[..., None]).clip(0, 255).astype(np.uint8)
    return picture, [(x + 3 * height // 4, y + 5 * height // 8) for x, y in starts]
