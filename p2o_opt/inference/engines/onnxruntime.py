"""An .onnx or .ort file in onnxruntime."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..providers import ort

if TYPE_CHECKING:
    import numpy as np


class OnnxruntimeEngine:
    def __init__(self, session: ort.InferenceSession) -> None:
        self._session, self._names = session, [output.name for output in session.get_outputs()]
        self._quiet = ort.RunOptions()
        self._quiet.log_severity_level = 4  # the exception says it all

    def run(self, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return dict(zip(self._names, self._session.run(None, feed, self._quiet)))
