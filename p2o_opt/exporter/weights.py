"""Paddle's tensor files. They are mapped, not read, so a weight costs memory only once it is used."""

import math
import struct
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes  # noqa: F401 (teaches numpy the name bfloat16)
import numpy as np
from google.protobuf.message import DecodeError

from p2o_opt.errors import InputError
from p2o_opt.exporter.framework import DTYPES, TensorDesc
from p2o_opt.exporter.program import Var
from p2o_opt.files import mapped, unreadable
from p2o_opt.limits import MAX_GENERATED_ELEMENTS


def read_combined(path: Path, parameters: list[Var]) -> dict[str, np.ndarray]:
    """One file with every parameter in order of name, the unused ones too."""
    wanted = sorted({var.name: var for var in parameters}.values(), key=lambda var: var.name)
    tensors = _tensors(path)
    weights = {var.name: _checked(var, tensor, path) for var, tensor in zip(wanted, tensors, strict=False)}
    if len(weights) < len(wanted) or next(tensors, None) is not None:
        held = len(weights) if len(weights) < len(wanted) else "more"
        raise InputError(
            f"The program has {len(wanted)} parameters, but {path} holds {held}. "
            "It is cut short or belongs to another model: use the weights that were saved with this program."
        )
    return weights


def read_separate(folder: Path, parameters: list[Var]) -> dict[str, np.ndarray]:
    """One file for each parameter, named after it."""
    weights = {}
    for var in parameters:
        path = folder / var.name
        if Path(var.name).is_absolute() or ".." in Path(var.name).parts:
            raise InputError(f"The parameter {var.name!r} names a file outside its folder. Export the model again.")
        if not path.is_file() or (tensor := next(_tensors(path), None)) is None:
            raise InputError(
                f"{folder} has no weights: neither a .pdiparams file nor a file for the parameter {var.name!r}. "
                "Put the weights that were saved with the program beside it."
            )
        weights[var.name] = _checked(var, tensor, path)
    return weights


def can_be_synthesized(folder: Path, parameters: list[Var]) -> bool:
    """Whether there are parameters, no file for any of them, and room for them all."""
    if not parameters or any(var.dtype is None or (folder / var.name).exists() for var in parameters):
        return False
    return sum(math.prod(_sizes(var)) for var in parameters) <= MAX_GENERATED_ELEMENTS


def synthetic_feed(parameters: list[Var]) -> dict[str, np.ndarray]:
    """Seeded stand-ins: floats between 0.5 and 1, and integers of 1."""
    generator, weights = np.random.default_rng(0), {}
    for var in parameters:
        numbers = generator.random(_sizes(var), np.float32) / 2 + 0.5 if "float" in str(var.dtype) else 1
        weights[var.name] = np.full(_sizes(var), numbers, var.dtype)
    return weights


def _sizes(var: Var) -> list[int]:
    return [1 if size is None else size for size in var.shape or ()]


def _checked(var: Var, tensor: np.ndarray, path: Path) -> np.ndarray:
    """The file's type wins, since a quantized weight is declared float. So does its shape, for scales and counters."""
    declared = [size for size in var.shape or () if size is not None]
    is_vector = max(tensor.ndim, len(declared)) <= 1 and 1 in (tensor.size, math.prod(declared))
    same = [size for size in declared if size != 1] == [size for size in tensor.shape if size != 1]
    if declared and len(declared) == len(var.shape or ()) and not (same or is_vector):
        raise InputError(
            f"{path} belongs to another model: it holds {list(tensor.shape)} for the parameter {var.name!r}, "
            f"which the program declares as {declared}. Use the weights that were saved with this program."
        )
    return tensor


def _tensors(path: Path) -> Iterator[np.ndarray]:
    if path.stat().st_size == 0:
        return
    data, offset = np.frombuffer(mapped(path), np.uint8), 0
    while offset < len(data):
        try:
            tensor, offset = _tensor(data, offset)
        except (struct.error, DecodeError, KeyError, ValueError, OverflowError) as error:
            raise unreadable(
                path, "Paddle weights file", f"the tensor at byte {offset} is cut short or corrupt"
            ) from error
        yield tensor


def _tensor(data: np.ndarray, offset: int) -> tuple[np.ndarray, int]:
    version, levels = struct.unpack_from("<IQ", data.data, offset)
    if version != 0 or levels > 16:
        raise ValueError("not a tensor's header")
    offset += 12
    for _ in range(levels):  # sequence offsets, which no weight needs
        offset += 8 + struct.unpack_from("<Q", data.data, offset)[0]
    _, length = struct.unpack_from("<II", data.data, offset)
    if length > 1024:
        raise ValueError("not a tensor's description")
    desc = TensorDesc.FromString(data[offset + 8 : offset + 8 + length].tobytes())
    if not desc.HasField("data_type") or min(desc.dims, default=0) < 0:
        raise ValueError("not a tensor's description")
    dtype, start = np.dtype(DTYPES[desc.data_type]), offset + 8 + length
    end = start + math.prod(desc.dims) * dtype.itemsize
    return data[start:end].view(dtype).reshape(tuple(desc.dims)), end
