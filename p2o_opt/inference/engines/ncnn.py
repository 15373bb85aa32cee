"""A .param file and its .bin in ncnn. Its ports are in0, in1 and so on, and out0 and so on."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import ncnn
import numpy as np

if TYPE_CHECKING:
    from collections.abc import Mapping
    from pathlib import Path

VERSION = ncnn.__version__


class Model:
    def __init__(self, path: Path, about: Mapping[str, Any], threads: int) -> None:
        self._outputs, self._batch_axes = [port["name"] for port in about["outputs"]], about["batch_axes"]
        self._net = ncnn.Net()
        options = self._net.opt
        options.num_threads, options.use_vulkan_compute, options.use_bf16_storage = threads, False, False
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = about["precision"] == "fp16"
        if self._net.load_param(str(path)) or self._net.load_model(str(path.with_suffix(".bin"))):
            raise ValueError("it does not load")

    def run(self, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """ncnn takes one image at a time."""
        inputs = zip(feed.values(), (self._batch_axes[f"in{index}"] for index in range(len(feed))))
        count = max((len(x) for x, axis in inputs if axis == 0), default=1)
        if count == 1:
            return self._run_one(feed)
        rows = [self._run_one({name: x[row : row + 1] for name, x in feed.items()}) for row in range(count)]
        return {name: np.concatenate([row[name] for row in rows]) for name in self._outputs}

    def _run_one(self, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        results = {}
        with self._net.create_extractor() as extractor:
            for index, x in enumerate(feed.values()):  # a copy, since ncnn may write into its input
                axis = self._batch_axes[f"in{index}"]
                extractor.input(f"in{index}", ncnn.Mat(np.ascontiguousarray(x), batch_index=axis).clone())
            for index, name in enumerate(self._outputs):
                failed, result = extractor.extract(f"out{index}")
                if failed:
                    raise ValueError(f"it gives no {name!r}")
                results[name] = np.array(result.numpy(batch_index=self._batch_axes[f"out{index}"]))
        return results
