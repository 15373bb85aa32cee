"""An .xml file and its .bin in OpenVINO, on the CPU."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

    import numpy as np

# OpenVINO imports its converter if it can, and the converter reports each import to Intel. We need none of it.
_CONVERTER = "openvino.tools.ovc"
sys.modules.setdefault(_CONVERTER, None)  # type: ignore[arg-type]
try:
    import openvino
finally:
    if sys.modules[_CONVERTER] is None:
        del sys.modules[_CONVERTER]

VERSION = openvino.__version__.partition("-")[0]


class Model:
    def __init__(self, path: Path, about: Mapping[str, Any], threads: int) -> None:
        self._outputs = [port["name"] for port in about["outputs"]]
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}  # or it may take bfloat16
        self._model = openvino.Core().compile_model(str(path), "CPU", settings)
        self._idle: list[Any] = []  # requests; each serves one caller at a time

    def run(self, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._model.create_infer_request()
        results = request.infer({port: feed[name] for port in self._model.inputs for name in port.names & feed.keys()})
        self._idle.append(request)
        return {name: results[index] for index, name in enumerate(self._outputs)}
