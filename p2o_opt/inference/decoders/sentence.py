"""A sentence's embedding: the mean of a text encoder's states over its tokens."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import embedding
from .embedding import describe

if TYPE_CHECKING:
    from collections.abc import Sequence

    import numpy as np

    from .common import Answer, Parameters
    from .geometry import Geometry

__all__ = ["decode", "describe"]


def decode(outputs: Sequence[np.ndarray], geometry: Geometry, parameters: Parameters, labels: Sequence[str]) -> Answer:
    """The geometry has the number of tokens in place of a photo's width. An output that is pooled stays as it is."""
    pooled = [each[0, : geometry.photo[1]].mean(axis=0) if each.ndim == 3 else each[0] for each in outputs]
    return embedding.decode(pooled, geometry, parameters, labels)
