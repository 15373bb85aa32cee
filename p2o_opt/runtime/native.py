"""A file in another engine's own format: what it says of itself, and its engine, with failures turned into ours."""

import contextlib
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import onnx_ir as ir

from p2o_opt.data.samples import Feed
from p2o_opt.errors import InputError, VerificationError
from p2o_opt.files import StrPath, read_text, reads
from p2o_opt.graph.builder import data_type
from p2o_opt.graph.model import census, new_model
from p2o_opt.graph.signature import Port, port
from p2o_opt.inference.engines import Engine
from p2o_opt.inference.engines.native import (
    FORMAT,
    VERSION,
    EngineError,
    NativeEngine,
    NotInstalled,
    checked_description,
    companions,
    description_file,
    format_of,
)
from p2o_opt.runtime.half_engines import computes_in_half, in_float32
from p2o_opt.runtime.rknn_simulator import Simulator, Toolkit
from p2o_opt.runtime.session import Session


class Description(msgspec.Struct, frozen=True, kw_only=True):
    """The JSON file beside the model. docs/targets.md lists its keys."""

    format: str = FORMAT
    version: int = VERSION
    engine: str
    engine_version: str = ""
    platform: str = ""  # RKNN's alone: the chip
    precision: Literal["fp32", "fp16", "int8"]
    inputs: list[Port]
    outputs: list[Port]
    batch_axes: dict[str, int] = {}  # ncnn's alone
    sha256: dict[str, str] = {}
    metadata: dict[str, str]


def description_of(model: ir.Model, engine: str, **more: Any) -> Description:
    return Description(
        engine=engine,
        precision="fp16" if computes_in_half(model) else "int8" if "QuantizeLinear" in census(model) else "fp32",
        inputs=[port(value) for value in model.graph.inputs],
        outputs=[port(value) for value in model.graph.outputs],
        metadata=dict(in_float32(model).metadata_props),
        **more,
    )


def write_description(path: Path, about: Description) -> None:
    description_file(path).write_bytes(msgspec.json.format(msgspec.json.encode(about)) + b"\n")


def describe(path: Path) -> Description:
    file = description_file(path)
    for part in (path, *companions(path)):
        if not part.is_file():
            raise InputError(f"There is no {part}. Give a model that `p2o-opt export` wrote, with all its files.")
        reads(part)
    try:
        about = msgspec.json.decode(read_text(file), type=Description)
        [data_type(each.dtype) for each in (*about.inputs, *about.outputs)]
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{file} is corrupt: {error}. Export the model again.") from error
    if (about.format, about.version) != (FORMAT, VERSION):
        raise InputError(f"{file} is of an unknown version. Upgrade p2o-opt, or export the model again.")
    return about


def outline(about: Description) -> ir.Model:
    """An ONNX model with the same ports and metadata. Its one node stands for the file, and nothing can run it."""
    inputs, outputs = (
        [ir.val(each.name, data_type(each.dtype), ir.Shape(each.shape)) for each in ports]
        for ports in (about.inputs, about.outputs)
    )
    node = ir.Node("p2o_opt", about.engine, inputs, outputs=outputs)
    model = new_model(ir.Graph(inputs, outputs, nodes=[node], name="graph"), opset=17)
    model.metadata_props.update(about.metadata)
    return model


@contextlib.contextmanager
def _loading() -> Iterator[None]:
    try:
        yield
    except NotInstalled as error:
        raise InputError(str(error)) from error
    except EngineError as error:
        raise VerificationError(f"The model does not load: {error}. Export it again.") from error


class NativeSession:
    def __init__(self, path: Path, threads: int = 0) -> None:
        with _loading():
            self._engine = NativeEngine(path, threads)

    def run(self, feed: Feed) -> dict[str, np.ndarray]:
        try:
            return self._engine.run(feed)
        except EngineError as error:
            raise VerificationError(str(error)) from error


class NativeModel:
    """A copy of the files. It outlives an unpacked archive, and has a plain name, as the engines need."""

    toolchain: StrPath | None = None  # the user's word alone names a program to run, and no file does

    def __init__(self, path: Path) -> None:
        self.about, folder = describe(path), tempfile.mkdtemp(prefix="p2o-opt-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._path = Path(folder, f"model{path.suffix.lower()}")
        for source, copy in zip([path, *companions(path)], [self._path, *companions(self._path)], strict=True):
            shutil.copyfile(source, copy)

    def open(self, threads: int = 0) -> Engine:
        return open_file(self._path, threads, self.toolchain)


def needs_toolchain(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".rknn"


def open_file(path: Path, threads: int = 0, toolchain: StrPath | None = None) -> Engine:
    """An exported file of any format, in its own engine, or on the simulator of a toolchain."""
    if toolchain and needs_toolchain(path):
        return _simulated(path, Toolkit(toolchain))
    return NativeSession(path, threads) if format_of(path) else Session(path, threads=threads)


def _simulated(path: Path, toolkit: Toolkit) -> Simulator:
    """The file is built again from its graph, which gives the same one only in the same release."""
    about = describe(path)
    if about.engine_version != toolkit.version:
        raise InputError(
            f"rknn-toolkit2 {about.engine_version} wrote the model, and --toolchain has {toolkit.version}. "
            "Give that release, or export the model again."
        )
    with _loading():
        checked_description(path)
    return Simulator(toolkit, about.platform, companions(path)[0], about.inputs, about.outputs)
