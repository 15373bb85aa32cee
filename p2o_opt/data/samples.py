"""Samples from the user's files, read one at a time so that memory does not grow with their number."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError

import numpy as np

from p2o_opt.data import images
from p2o_opt.data.archives import Damaged, opened_zip
from p2o_opt.data.config import Preprocessing
from p2o_opt.errors import InputError
from p2o_opt.graph.signature import Port

Feed = dict[str, np.ndarray]
MAX_NPZ_BYTES = 1 << 30  # unpacked
MAX_ROWS = 1_000_000  # samples in one file


@dataclass(frozen=True, eq=False)
class Sample:
    """Calling it reads it."""

    origin: object  # for messages
    read: Callable[[], Feed]

    def __call__(self) -> Feed:
        return self.read()

    def __str__(self) -> str:
        return str(self.origin)


def find_samples(path: Path, ports: Sequence[Port], preprocessing: Preprocessing | None = None) -> list[Sample]:
    """The samples of a file, or of all array and image files under a folder, in order of name."""
    if not path.exists():
        raise InputError(
            f"There is no data at {path}. Give a folder of images or .npz files, or one .npy or .npz file."
        )
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    samples: list[Sample] = []
    for file in found:
        if file != path and (not file.is_file() or any(part.startswith(".") for part in file.relative_to(path).parts)):
            continue
        if file.suffix.lower() in (".npz", ".npy"):
            samples += _rows(file, ports, alone=file == path)
        elif file.suffix.lower() in images.SUFFIXES:
            if preprocessing is None:
                raise InputError(
                    f"{file} is an image, but the model has no inference.yml that says how to prepare one. "
                    "Give --mean, --std and --channels, or .npz samples."
                )
            samples.append(Sample(file, functools.partial(images.image_feed, file, ports, preprocessing)))
    if not samples:
        raise InputError(f"{path} holds no samples. Give a folder of images or .npz files, or one .npy or .npz file.")
    return samples


def spread(samples: Sequence[Sample], count: int) -> list[Sample]:
    """At most `count` samples, from all over the list."""
    return [samples[index * len(samples) // count] for index in range(count)] if len(samples) > count else list(samples)


def _rows(path: Path, ports: Sequence[Port], alone: bool) -> Iterator[Sample]:
    """A file in a folder is one sample. A file given alone may stack many along its first axis."""
    if not alone:
        yield Sample(path, lambda: _checked(_arrays(path, ports), ports, path))
        return
    arrays = _arrays(path, ports)
    lengths = {len(array) if array.ndim else 0 for array in arrays.values()}
    extra = all(arrays[port.name].ndim == len(port.shape) + 1 for port in ports)
    batched = all(arrays[port.name].ndim == len(port.shape) > 1 for port in ports)
    if len(lengths) != 1 or not (extra or batched):
        yield Sample(path, lambda: _checked(arrays, ports, path))
        return
    step = 1 if extra else ports[0].shape[0] or 1

    def row(start: int) -> Feed:
        return _checked({k: a[start] if extra else a[start : start + step] for k, a in arrays.items()}, ports, path)

    starts = range(0, lengths.pop() - step + 1, step)
    if starts[MAX_ROWS:]:
        raise InputError(f"{path} stacks over {MAX_ROWS:,} samples, which is the limit. A few hundred are enough.")
    for start in starts:
        yield Sample(f"{path}, row {start}", functools.partial(row, start))


def _arrays(path: Path, ports: Sequence[Port]) -> Feed:
    try:
        if not _is_zip(path):
            array = np.lib.format.open_memmap(path, mode="r")
            return dict.fromkeys(_keys(["arr_0"], ports, path), array)
        with opened_zip(path, MAX_NPZ_BYTES) as zipped:
            members = {name.removesuffix(".npy"): name for name in zipped.namelist()}
            keys = _keys(list(members), ports, path)
            return {name: np.lib.format.read_array(zipped.open(members[key])) for name, key in keys.items()}
    except (
        Damaged,
        MemoryError,
        OverflowError,
        RecursionError,
        SyntaxError,
        TokenError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"{path} is not a readable file of numeric arrays. Save it again with numpy.savez.") from error


def _is_zip(path: Path) -> bool:
    """As numpy tells, so that the name may be either."""
    with path.open("rb") as file:
        return file.read(2) == b"PK"


def _keys(held: Sequence[str], ports: Sequence[Port], path: Path) -> dict[str, str]:
    if len(held) == len(ports) == 1:
        return {ports[0].name: held[0]}
    keys = {port.name: key for port in ports for key in (f"in:{port.name}", port.name) if key in held}
    if len(keys) < len(ports):
        wanted = [port.name for port in ports]
        raise InputError(
            f"{path} holds {list(held[:12])}, but the model takes {wanted}. Key each array by its input's name."
        )
    return keys


def _checked(arrays: Feed, ports: Sequence[Port], path: Path) -> Feed:
    feed = {}
    for port in ports:
        array = np.asarray(arrays[port.name])
        if array.ndim == len(port.shape) - 1:
            array = array[None]
        if array.ndim != len(port.shape) or any(
            n not in (None, m) for n, m in zip(port.shape, array.shape, strict=True)
        ):
            raise InputError(f"{path} holds shape {list(array.shape)} for the input {port}. Save it in that shape.")
        if array.dtype.kind not in "biuf" or (array.dtype.kind == "f") != (np.dtype(port.dtype).kind == "f"):
            raise InputError(f"{path} holds {array.dtype} for the input {port}. Save it preprocessed, as {port.dtype}.")
        with np.errstate(over="ignore"):
            feed[port.name] = np.asarray(array, port.dtype, order="C")
        if array.dtype.kind != "f" and port.dtype != "bool" and not np.array_equal(feed[port.name], array):
            raise InputError(f"{path} holds values that do not fit the input {port}. Save it as {port.dtype}.")
        if array.size == 0 or not np.isfinite(feed[port.name]).all():
            problem = "NaN or infinity" if array.size else "no values"
            raise InputError(f"{path} holds {problem} for the input {port.name!r}. Replace or remove it.")
    return feed
