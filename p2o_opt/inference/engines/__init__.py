"""What runs a model's files. There is a module for each runtime."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import numpy as np


class Engine(Protocol):
    """It has the ONNX model's names, layouts and types, and gives the outputs in that model's order."""

    def run(self, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]: ...
