"""Rockchip's toolkit and its simulator. The toolkit needs old libraries, so it runs in a Python of its own."""

import os
import re
import shutil
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from p2o_opt.data.samples import Feed
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.files import StrPath
from p2o_opt.graph.signature import Port
from p2o_opt.inference.engines.native import as_port
from p2o_opt.runtime import rknn_toolkit

_SET_UP = "python -m venv rknn && rknn/bin/pip install rknn-toolkit2, and then --toolchain rknn/bin/python"
_VERSION = "import importlib.metadata as m; print(m.version('rknn-toolkit2'))"


class Toolkit:
    def __init__(self, toolchain: StrPath | None) -> None:
        if not (python := toolchain and shutil.which(os.fspath(toolchain))):
            cause = f"There is no program {toolchain}" if toolchain else "Writing .rknn needs Rockchip's toolkit"
            raise InputError(f"{cause}. Run {_SET_UP}.")
        self.python = str(Path(python).absolute())  # not resolved: a link makes a venv
        found = subprocess.run([self.python, "-c", _VERSION], capture_output=True, env=_environment())
        if found.returncode:
            raise InputError(f"{toolchain} has no rknn-toolkit2. Run {_SET_UP}.")
        self.version = found.stdout.decode(errors="replace").strip()


class Simulator:
    """It runs no .rknn file, but only a graph that its process has built. That process lasts as long as this object."""

    def __init__(
        self, toolkit: Toolkit, platform: str, graph: Path, inputs: Sequence[Port], outputs: Sequence[Port]
    ) -> None:
        self._folder, self._lock = Path(tempfile.mkdtemp(prefix="p2o-opt-")), threading.Lock()
        self._inputs, self._outputs, self.file = inputs, outputs, self._folder / "model.rknn"
        shutil.copyfile(graph, self._folder / "source.onnx")
        with (self._folder / "log.txt").open("wb") as log:
            self._process = subprocess.Popen(
                [toolkit.python, rknn_toolkit.__file__, platform],
                cwd=self._folder,
                env=_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )
        weakref.finalize(self, _end, self._process, self._folder)
        self._wait()

    def run(self, feed: Feed) -> dict[str, np.ndarray]:
        assert self._process.stdin
        for each in self._inputs:  # a wrong one would end the process
            if (shape := feed[each.name].shape) != tuple(each.shape):
                raise VerificationError(f"the input {each.name!r} is {list(shape)}, not {list(each.shape)}")
        with self._lock:
            np.savez(self._folder / "in.npz", *(feed[each.name] for each in self._inputs))
            self._process.stdin.write(b"\n")
            self._wait()
            with np.load(self._folder / "out.npz") as arrays:
                pairs = zip(self._outputs, arrays.values(), strict=True)
                return {each.name: as_port(array, each.shape, each.dtype) for each, array in pairs}

    def _wait(self) -> None:
        assert self._process.stdout
        if not self._process.stdout.readline():
            log = re.sub(r"\x1b\[[\d;]*m", "", (self._folder / "log.txt").read_text(errors="replace")).strip()
            cause = "crashes" if self._process.wait() < 0 else f"fails ({log.splitlines()[-1][:300] if log else ''})"
            raise VerificationError(f"rknn-toolkit2 {cause}")


def _environment() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "PYTHONHOME")}


def _end(process: subprocess.Popen, folder: Path) -> None:
    process.kill()
    process.communicate()
    shutil.rmtree(folder, ignore_errors=True)
