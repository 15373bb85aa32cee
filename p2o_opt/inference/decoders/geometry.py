"""Where a photo lies in a model's input, so that an answer can be put back on the photo."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Geometry:
    """A pixel of the photo is at `pixel * scale + offset` in the input. Each pair is (height, width), or (y, x)."""

    photo: tuple[int, int]
    input: tuple[int, int]  # padding included
    scale: tuple[float, float] = (1.0, 1.0)
    offset: tuple[float, float] = (0.0, 0.0)  # positive for centred padding, negative for a crop
    rescaled: bool = False  # the model is told of the resize, and gives its boxes in the photo's pixels

    def to_photo(self, points: np.ndarray) -> np.ndarray:
        """Points [..., (x, y)] of the input, in the photo's pixels and within its edges."""
        return np.clip((points - np.array(self.offset[::-1])) / np.array(self.scale[::-1]), 0, self.photo[::-1])
