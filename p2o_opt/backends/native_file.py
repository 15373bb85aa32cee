"""A file in the own format of MNN, ncnn or OpenVINO, written by that engine's converter and checked in that engine."""

import importlib.metadata
import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from p2o_opt.backends import Artifact
from p2o_opt.backends.converters import SOURCE
from p2o_opt.data.samples import Feed
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.evaluation.decisions import after_chance, after_decisions
from p2o_opt.graph.model import save
from p2o_opt.inference.engines import Engine
from p2o_opt.inference.engines.native import FORMATS, companions
from p2o_opt.inference.golden import relative_error, unordered_error
from p2o_opt.runtime.half_engines import computes_in_half, in_float32
from p2o_opt.runtime.native import Description, NativeSession, describe, description_of, write_description
from p2o_opt.runtime.session import Session

_INSTALLS = {"MNN": "pip install MNN", "ncnn": "pip install ncnn", "openvino": "pip install openvino"}
_INSTALLS["pnnx"] = "pip install --no-deps pnnx"  # its program needs none of PyTorch, which it would bring
_TOLERANCE = 0.005  # relative; these engines approximate Exp, Sigmoid and Gelu, and use Winograd's convolution
_SECONDS = 1800


class NativeFile:
    """`feeds` gives the inputs on which each file must compute what its graph does."""

    def __init__(self, suffix: str, feeds: Callable[[], Sequence[Feed]]) -> None:
        self._suffix, self._format, self._feeds = suffix, FORMATS[suffix], feeds
        needed = [self._format.package, *(["pnnx"] if self._format.engine == "ncnn" else [])]
        if missing := [_INSTALLS[name] for name in needed if not importlib.util.find_spec(name)]:
            raise InputError(f"Writing {suffix} needs {self._format.title}. Run: {' && '.join(missing)}")
        self.engine = f"{self._format.title} {importlib.metadata.version(self._format.package)}"
        self.is_here = self._format.engine == "openvino"  # the others are for ARM

    def compile(self, model: ir.Model, path: Path) -> Artifact:
        is_half, plain, feeds = computes_in_half(model), in_float32(model), self._feeds()
        about = description_of(model, self._format.engine)
        with tempfile.TemporaryDirectory(prefix="p2o-opt-") as name:
            draft = Path(name, f"model{self._suffix}")  # converters take only plain names
            results = self._converted(plain, about, draft, feeds)
            if about.precision != "int8":  # whose integer kernels only the gate can judge
                self._compare(plain, feeds, results)
            write_description(draft, describe(draft))
            for source, target in zip([draft, *companions(draft)], [path, *companions(path)], strict=True):
                shutil.move(source, target)
        if is_half and not self.is_here:
            simulation = f"{self.engine} in float32, and a simulation of its fp16 arithmetic"
            return Artifact(path, tuple(companions(path)), simulation, stand_in=model)
        return Artifact(path, tuple(companions(path)))

    def open(self, artifact: Artifact, threads: int = 0) -> Engine:
        if artifact.stand_in:
            return Session(artifact.stand_in, threads=threads)
        return NativeSession(artifact.path, threads)

    def _converted(
        self, model: ir.Model, about: Description, draft: Path, feeds: Sequence[Feed]
    ) -> list[list[np.ndarray]]:
        """Write the draft. Returns the engine's outputs for each feed."""
        folder = draft.parent
        save(model, folder / SOURCE)
        write_description(draft, about)
        for index, feed in enumerate(feeds):
            np.savez(folder / f"in{index}.npz", *(feed[each.name] for each in about.inputs))
        command = [sys.executable, "-m", "p2o_opt.backends.converters", draft.name]
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_SECONDS)
        except subprocess.TimeoutExpired as error:
            raise VerificationError(f"{self.engine} takes over {_SECONDS // 60} minutes to convert it") from error
        if done.returncode:
            last = re.sub(r"^[\w.]+Error: ", "", done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
            raise VerificationError(last[:400] if done.returncode > 0 else f"{self.engine} crashes on it")
        return [list(dict(np.load(folder / f"out{index}.npz")).values()) for index in range(len(feeds))]

    def _compare(self, model: ir.Model, feeds: Sequence[Feed], results: Sequence[Sequence[np.ndarray]]) -> None:
        """After an NMS or the like, a tie may move or drop a few rows, so those outputs are compared sorted."""
        session, decided, random = Session(model), after_decisions(model), after_chance(model)
        for feed, outputs in zip(feeds, results, strict=True):
            for (name, want), got in zip(session.run(feed).items(), outputs, strict=True):
                error = (unordered_error if name in decided else relative_error)(got, want)
                if error > _TOLERANCE and name not in random:
                    sizes = ", ".join(str(list(x.shape)) for x in feed.values())
                    raise VerificationError(f"in {self.engine} the output {name!r} is off by {error:.2g} for {sizes}")
