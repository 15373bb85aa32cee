"""Files in another engine's own format. A JSON file beside each says what the ONNX model would have said of itself."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import importlib
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    import numpy as np

    from . import Engine

FORMAT, VERSION = "p2o-opt-model", 1


class Format(NamedTuple):
    engine: str  # as a profile names it, and the module beside this one
    title: str
    package: str  # that runs it, for pip
    second: str = ""  # the suffix of a second file: the weights, or the graph for a simulator
    elsewhere: str = ""  # what to do on a machine for which there is no such package


FORMATS = {
    ".mnn": Format("mnn", "MNN", "MNN"),
    ".param": Format("ncnn", "ncnn", "ncnn", ".bin"),
    ".xml": Format("openvino", "OpenVINO", "openvino", ".bin"),
    ".rknn": Format(
        "rknn",
        "RKNN",
        "rknn-toolkit-lite2",
        ".rknn.onnx",
        " on the board. Off it, give bench --device, and the other commands --toolchain for the simulator",
    ),
}


class EngineError(Exception):
    """The engine is missing, or fails on the file."""


class NotInstalled(EngineError):
    pass


def format_of(path: str | Path) -> Format | None:
    return FORMATS.get(Path(path).suffix.lower())


def description_file(path: Path) -> Path:
    return path.with_name(path.name + ".json")


def companions(path: Path) -> list[Path]:
    """The other files that make up the model."""
    second = FORMATS[path.suffix.lower()].second
    return [*([path.with_suffix(second)] if second else []), description_file(path)]


def digests(path: Path) -> dict[str, str]:
    """Of the engine's own files, by suffix."""
    files = [path, *companions(path)[:-1]]
    return {file.suffix.lower(): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def checked_description(path: Path) -> dict[str, Any]:
    """These engines crash on a damaged file."""
    for file in (path, *companions(path)):
        if not file.is_file():
            raise EngineError(f"{file} is missing; copy all the files that the export wrote")
    about = json.loads(description_file(path).read_bytes())
    if about["sha256"] != digests(path):
        raise EngineError("the model or a file beside it has changed since the export")
    return about


class NativeEngine:
    """It has the names, shapes and types of the ONNX model's ports, whatever the engine makes of them."""

    def __init__(self, path: str | Path, threads: int = 0) -> None:
        path = Path(path)
        self._format = FORMATS[path.suffix.lower()]
        self._about = checked_description(path)
        with self._failures(), _silence():
            module = importlib.import_module(f"{__package__}.{self._format.engine}")
            self._engine: Engine = module.Model(path, self._about, threads or os.cpu_count() or 1)
        self.version: str = module.VERSION

    def run(self, feed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        for port in self._about["inputs"]:  # these engines crash on a wrong shape, or answer wrongly
            if not _fits(feed[port["name"]].shape, port["shape"]):
                raise EngineError(
                    f"the input {port['name']!r} is {list(feed[port['name']].shape)}, not {port['shape']}"
                )
        with self._failures():
            results = self._engine.run({port["name"]: feed[port["name"]] for port in self._about["inputs"]})
            return {
                each["name"]: as_port(results[each["name"]], each["shape"], each["dtype"])
                for each in self._about["outputs"]
            }

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        title, install = self._format.title, f"pip install {self._format.package}{self._format.elsewhere}"
        try:
            yield
        except ImportError as error:
            raise NotInstalled(f"{title} is not installed ({error}). Run: {install}") from error
        except Exception as error:  # the engines' errors share no base class
            raise EngineError(f"{title} fails on it: {' '.join(str(error).split())[-300:]}") from error


def _fits(shape: tuple[int, ...], declared: Sequence[int | None]) -> bool:
    return len(shape) == len(declared) and all(want in (None, size) for size, want in zip(shape, declared))


def as_port(array: np.ndarray, shape: Sequence[int | None], dtype: str) -> np.ndarray:
    """An engine may drop axes of size 1, or add some."""
    if not _fits(array.shape, shape):
        array = array.reshape([-1 if size is None else size for size in shape])
    return array.astype(dtype, copy=False)


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """MNN describes the CPU on the standard output, where our answers go."""
    sys.stdout.flush()
    saved, null = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    try:
        yield
    finally:
        ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush(None)
        os.dup2(saved, 1)
        os.close(saved)
        os.close(null)
