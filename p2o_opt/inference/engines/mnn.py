"""An .mnn file in MNN. Nothing under MNN.tools may be imported, since that uploads a log."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

import MNN
import numpy as np

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

VERSION = MNN.version()
_TYPES = {"float32": MNN.expr.float, "uint8": MNN.expr.uint8, "int32": MNN.expr.int}


class Model:
    def __init__(self, path: Path, about: Mapping[str, Any], threads: int) -> None:
        inputs, self._outputs = ([port["name"] for port in about[side]] for side in ("inputs", "outputs"))
        precision = MNN.expr.PrecisionMode.Low if about["precision"] == "fp16" else MNN.expr.PrecisionMode.High
        self._module = MNN.nn.load_module_from_file(
            str(path), inputs, self._outputs, precision_mode=precision, thread_num=threads
        )
        self._lock = threading.Lock()

    def run(self, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        arrays = [np.require(x, x.dtype if x.dtype.name in _TYPES else "int32", "C") for x in feed.values()]
        with self._lock:
            results = self._module.forward(
                [MNN.expr.const(x, list(x.shape), MNN.expr.NCHW, _TYPES[x.dtype.name]) for x in arrays]
            )
            if len(results) != len(self._outputs):
                raise ValueError("it gives no result")
            plain = [MNN.expr.convert(result, MNN.expr.NCHW) for result in results]
            return {name: np.array(y.read()) if y.size else np.zeros(y.shape) for name, y in zip(self._outputs, plain)}
