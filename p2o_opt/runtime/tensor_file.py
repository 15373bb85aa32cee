"""The `.tensors` format, which C++ reads with no library. deploy/cpp/tensors.h is the reader, and describes it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype

from p2o_opt.data.samples import Feed
from p2o_opt.errors import Unsupported

_HEADER = b"p2o-opt-tensors 1\n"
_NOT_COMPARED = -1


def write_tensors(
    path: Path,
    feeds: Sequence[Feed],
    outputs: Mapping[str, np.ndarray] | None = None,
    tolerances: Sequence[float | None] = (),
) -> None:
    """`outputs` are those of the last feed. A tolerance of None compares only an output's type and rank."""
    records = [_HEADER]
    for feed in feeds:
        records.append(b"sample\n")
        records += [_record("input", name, array) for name, array in feed.items()]
    for (name, array), tolerance in zip((outputs or {}).items(), tolerances, strict=True):
        records.append(_record(f"output {_NOT_COMPARED if tolerance is None else tolerance}", name, array))
    with path.open("wb") as file:
        file.writelines(records)


def _record(kind: str, name: str, array: np.ndarray) -> bytes:
    if array.dtype.kind not in "biuf":
        raise Unsupported(f"The C++ example takes no tensor of {array.dtype}, such as {name!r}. Use Python.")
    quoted = name.replace("\\", "\\\\").replace('"', '\\"')
    numbers = [np_dtype_to_tensor_dtype(array.dtype), array.ndim, *array.shape]
    line = f'{kind} "{quoted}" {" ".join(map(str, numbers))}\n'
    return line.encode() + array.astype(array.dtype.newbyteorder("<")).tobytes() + b"\n"
