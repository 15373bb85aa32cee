"""An .rknn file for Rockchip's NPU. Its toolkit needs old libraries, so it runs in a Python of its own."""

import os
import re
import shutil
import subprocess
import tempfile
import threading
import weakref
from pathlib import Path

import numpy as np
import onnx_ir as ir

from p2o_opt.backends import Artifact, rknn_toolkit
from p2o_opt.data.samples import Feed
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.graph.builder import const
from p2o_opt.graph.model import save, tidy
from p2o_opt.graph.query import constant, operands
from p2o_opt.graph.signature import port
from p2o_opt.inference.engines import Engine
from p2o_opt.inference.engines.native import as_port, description_file, digests
from p2o_opt.runtime.half_engines import in_float32
from p2o_opt.runtime.native import description_of, write_description

_SET_UP = "python -m venv rknn && rknn/bin/pip install rknn-toolkit2, and then --toolchain rknn/bin/python"
_VERSION = "import importlib.metadata as m; print(m.version('rknn-toolkit2'))"


class RknnFile:
    """The simulator runs only a model that its process has built, so that process lasts as long as this object."""

    is_here = False

    def __init__(self, platform: str, toolchain: str | None) -> None:
        if not (python := toolchain and shutil.which(toolchain)):
            cause = f"There is no program {toolchain}" if toolchain else "Writing .rknn needs Rockchip's toolkit"
            raise InputError(f"{cause}. Run {_SET_UP}.")
        self._platform, self._python = platform, str(Path(python).absolute())  # not resolved: a link makes a venv
        found = subprocess.run([self._python, "-c", _VERSION], capture_output=True, env=_environment())
        if found.returncode:
            raise InputError(f"{toolchain} has no rknn-toolkit2. Run {_SET_UP}.")
        self._version = found.stdout.decode(errors="replace").strip()
        self.engine = f"rknn-toolkit2 {self._version}, for the {platform.upper()}"
        self._simulators: dict[Path, _Simulator] = {}

    def compile(self, model: ir.Model, path: Path) -> Artifact:
        self._simulators[path] = simulator = _Simulator(
            self._python, self._platform, _with_zero_points(in_float32(model))
        )
        shutil.copyfile(simulator.folder / "model.rknn", path)
        write_description(path, description_of(model, "rknn", engine_version=self._version, sha256=digests(path)))
        return Artifact(path, (description_file(path),), f"the simulator of {self.engine}")

    def open(self, artifact: Artifact, threads: int = 0) -> Engine:
        return self._simulators[artifact.path]


class _Simulator:
    def __init__(self, python: str, platform: str, model: ir.Model) -> None:
        self.folder, self._lock = Path(tempfile.mkdtemp(prefix="p2o-opt-")), threading.Lock()
        self._inputs, self._outputs = (list(map(port, each)) for each in (model.graph.inputs, model.graph.outputs))
        save(model, self.folder / "source.onnx")
        with (self.folder / "log.txt").open("wb") as log:
            self._process = subprocess.Popen(
                [python, rknn_toolkit.__file__, platform],
                cwd=self.folder,
                env=_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )
        weakref.finalize(self, _end, self._process, self.folder)
        self._wait()

    def run(self, feed: Feed) -> dict[str, np.ndarray]:
        assert self._process.stdin
        with self._lock:
            np.savez(self.folder / "in.npz", *(feed[each.name] for each in self._inputs))
            self._process.stdin.write(b"\n")
            self._wait()
            with np.load(self.folder / "out.npz") as arrays:
                pairs = zip(self._outputs, arrays.values(), strict=True)
                return {each.name: as_port(array, each.shape, each.dtype) for each, array in pairs}

    def _wait(self) -> None:
        assert self._process.stdout
        if not self._process.stdout.readline():
            log = re.sub(r"\x1b\[[\d;]*m", "", (self.folder / "log.txt").read_text(errors="replace")).strip()
            cause = "crashes" if self._process.wait() < 0 else f"fails ({log.splitlines()[-1][:300] if log else ''})"
            raise VerificationError(f"rknn-toolkit2 {cause}")


def _with_zero_points(model: ir.Model) -> ir.Model:
    """In place. The toolkit fails on a DequantizeLinear that leaves out its zero point, as that of a bias does."""
    for node in model.graph:
        if node.op_type == "DequantizeLinear" and len(inputs := operands(node)) == 2:
            node.resize_inputs(3)
            node.replace_input_with(2, const(np.zeros_like(constant(inputs[1])), inputs[0].dtype))
    tidy(model)
    return model


def _environment() -> dict[str, str]:
    return {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "PYTHONHOME")}


def _end(process: subprocess.Popen, folder: Path) -> None:
    process.kill()
    process.communicate()
    shutil.rmtree(folder, ignore_errors=True)
