"""An .rknn file on its board, in rknn-toolkit-lite2."""

from __future__ import annotations

import importlib.metadata
import threading
from typing import TYPE_CHECKING, Any

import numpy as np
from rknnlite.api import RKNNLite

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

VERSION = importlib.metadata.version("rknn-toolkit-lite2")


class Model:
    def __init__(self, path: Path, about: Mapping[str, Any], threads: int) -> None:
        self._outputs, self._lock = [port["name"] for port in about["outputs"]], threading.Lock()
        self._npu = RKNNLite()
        if self._npu.load_rknn(str(path)) or self._npu.init_runtime():
            raise ValueError(f"it does not load, and needs the NPU of an {about['platform'].upper()}")

    def run(self, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The board takes an input of rank 4 only with its channels last. Outputs come as the graph has them."""
        arrays = [np.ascontiguousarray(x.transpose(0, 2, 3, 1) if x.ndim == 4 else x) for x in feed.values()]
        with self._lock:
            results = self._npu.inference(arrays)
        if results is None:
            raise ValueError("it gives no result")
        return dict(zip(self._outputs, results))
