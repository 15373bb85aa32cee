"""Samples from the user's files, read one at a time so that memory does not grow with their number."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError

import numpy as np

from p2o_opt.data import images, sentences
from p2o_opt.data.archives import Damaged, opened_zip
from p2o_opt.data.config import Config
from p2o_opt.data.options import PRESETS
from p2o_opt.data.preprocessing import Preprocessing
from p2o_opt.errors import InputError
from p2o_opt.files import reads
from p2o_opt.graph.signature import Port
from p2o_opt.inference.decoders import Geometry
from p2o_opt.inference.photos import files_under, pages_of, passed_over
from p2o_opt.inference.preprocess import prepare
from p2o_opt.inference.tokens import Tokenizer
from p2o_opt.limits import MAX_NPZ_BYTES, MAX_SAMPLES_IN_FILE

Feed = dict[str, np.ndarray]
_ARRAYS = (".npz", ".npy")
_LOOKED_AT = 64  # for blank samples


@dataclass(frozen=True, eq=False)
class Sample:
    """Calling it reads it."""

    origin: object  # for messages
    read: Callable[[], Feed]
    path: Path | None = None  # its file
    photo: Callable[[], np.ndarray] | None = None  # reads the image that it is prepared from
    prepared: Callable[[], tuple[Feed, Geometry]] | None = None  # with where that image lies in the input
    text: str = ""  # that it is tokenized from

    def __call__(self) -> Feed:
        return self.read()

    def __str__(self) -> str:
        return str(self.origin)


def find_samples(
    path: Path, ports: Sequence[Port], preprocessing: Preprocessing | None = None, tokenizer: str = ""
) -> list[Sample]:
    """The samples of a file, or of all array and image files under a folder, in order of name.

    With a `tokenizer`, each line of a text file is one too.
    """
    if not path.exists():
        raise InputError(
            f"There is no data at {path}. Give a folder of images or .npz files, or one .npy or .npz file."
        )
    samples: list[Sample] = []
    for file in files_under(path) if path.is_dir() else [path]:
        if file.suffix.lower() in _ARRAYS:
            reads(file)
            samples += _rows(file, ports, alone=file == path)
        elif file.suffix.lower() in images.SUFFIXES:
            reads(file)
            for page in pages_of(file):
                read = functools.partial(images.read_photo, file, page.page)
                samples.append(photo_sample(page if page.page else file, read, ports, preprocessing, file))
        elif file.suffix.lower() in sentences.SUFFIXES and tokenizer:
            samples += _texts(file, sentences.tokenizer_for(tokenizer, ports))
    if not samples and path.suffix.lower() in sentences.SUFFIXES:
        raise InputError(f"{path} holds no samples. Lines of text are samples for a model that is given --tokenizer.")
    if not samples:
        raise InputError(f"{path} holds no samples. Give a folder of images or .npz files, or one .npy or .npz file.")
    return samples


def subsample(samples: Sequence[Sample], count: int) -> list[Sample]:
    """At most `count` samples, from all over the list."""
    return [samples[index * len(samples) // count] for index in range(count)] if len(samples) > count else list(samples)


def sample_warnings(samples: Sequence[Sample], config: Config) -> list[str]:
    """What may be amiss with the samples, or with the way in which they are prepared."""
    warnings = preprocessing_warnings(config) if any(sample.photo for sample in samples) else []
    looked_at = subsample(samples, _LOOKED_AT)
    if blank := [sample for sample in looked_at if _is_blank(sample)]:
        warnings.append(
            f"{len(blank)} of {len(looked_at)} samples are constant, with one value or colour all over, such as "
            f"{blank[0]}. They tell nothing about the model; replace them."
        )
    return warnings


def preprocessing_warnings(config: Config) -> list[str]:
    warnings = (config.assumed, config.preprocessing.refusal if config.preprocessing else "")
    return [warning for warning in warnings if warning]


def unread_files(path: Path) -> list[str]:
    """A warning, if a folder of samples holds files that are none."""
    files = files_under(path) if path.is_dir() else []
    return passed_over([file for file in files if file.suffix.lower() not in (*_ARRAYS, *images.SUFFIXES)])


def _is_blank(sample: Sample) -> bool:
    if sample.text:
        return False
    if sample.photo:
        values = sample.photo()
        return bool((values == values[0, 0]).all())
    values = max(sample().values(), key=lambda array: array.size, default=np.zeros(0))
    if values.ndim == 4 and values.shape[1] == 3 and values.size > 3 * len(values):  # normalized channel by channel
        return bool((values == values[:1, :, :1, :1]).all())
    return values.size > 1 and bool(values.min() == values.max())


def photo_sample(
    origin: object,
    read: Callable[[], np.ndarray],
    ports: Sequence[Port],
    preprocessing: Preprocessing | None,
    path: Path | None = None,
) -> Sample:
    if preprocessing is None:
        raise InputError(
            f"{origin} is an image, but the model has no inference.yml that says how to prepare one. "
            f"Give --preset ({', '.join(PRESETS)}); or --mean, --std, --channels and --resize; or .npz samples."
        )
    if preprocessing.refusal:
        raise InputError(preprocessing.refusal)

    def prepared() -> tuple[Feed, Geometry]:
        with images.photo_errors(origin):
            return prepare(read(), preprocessing.parsed(), ports)

    return Sample(origin, lambda: prepared()[0], path, read, prepared)


def _texts(path: Path, tokenizer: Tokenizer) -> Iterator[Sample]:
    def feed(text: str) -> Feed:
        return tokenizer(text)[0]

    for number, text, _ in sentences.read_lines(path):
        read, prepared = functools.partial(feed, text), functools.partial(tokenizer, text)
        yield Sample(f"{path}, line {number}", read, path, prepared=prepared, text=text)


def _rows(path: Path, ports: Sequence[Port], alone: bool) -> Iterator[Sample]:
    """A file in a folder is one sample. A file given alone may stack many along its first axis."""
    if not alone:
        yield Sample(path, lambda: _checked(_arrays(path, ports), ports, path), path)
        return
    arrays = _arrays(path, ports)
    lengths = {len(array) if array.ndim else 0 for array in arrays.values()}
    extra = all(arrays[port.name].ndim == len(port.shape) + 1 for port in ports)
    batched = all(arrays[port.name].ndim == len(port.shape) > 1 for port in ports)
    if len(lengths) != 1 or not (extra or batched):
        yield Sample(path, lambda: _checked(arrays, ports, path), path)
        return
    step = 1 if extra else ports[0].shape[0] or 1

    def row(start: int) -> Feed:
        return _checked({k: a[start] if extra else a[start : start + step] for k, a in arrays.items()}, ports, path)

    starts = range(0, lengths.pop() - step + 1, step)
    if starts[MAX_SAMPLES_IN_FILE:]:
        raise InputError(
            f"{path} stacks over {MAX_SAMPLES_IN_FILE:,} samples, which is the limit. A few hundred are enough."
        )
    for start in starts:
        yield Sample(f"{path}, row {start}", functools.partial(row, start), path)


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
