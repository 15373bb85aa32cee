"""Outputs that appear whole or not at all, and messages for files that are not what their names say."""

import contextlib
import errno
import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

from p2o_opt.errors import InputError
from p2o_opt.limits import MAX_TEXT_BYTES

StrPath = str | os.PathLike[str]
_MAPPED: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


@contextlib.contextmanager
def os_errors() -> Iterator[None]:
    """Turn the system's refusals (no such file, no permission, a full disk, no memory) into ours."""
    try:
        yield
    except (OSError, MemoryError) as error:
        if isinstance(error, MemoryError) or error.errno == errno.ENOMEM:
            raise InputError("Out of memory. Allow three times the model's size, or give smaller inputs.") from error
        where = f": {error.filename}" if error.filename else ""
        raise InputError(
            f"{error.strerror or error}{where}. Check the path, its permissions and the free space."
        ) from error


def check_output(output: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, an output file that cannot or must not be written."""
    if output.is_dir():
        raise InputError(f"The output {output} is a folder. Give a file name, such as {output / 'model.onnx'}.")
    if not _is_device(output) and not (folder := _link_target(output).parent).is_dir():
        shown = folder if output.is_symlink() else output.parent
        raise InputError(f"The folder {shown} does not exist. Create it, or choose another output.")
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"The output {output} would overwrite an input. Choose another name with -o.")


@contextlib.contextmanager
def staged(output: Path) -> Iterator[Path]:
    """A path with the output's name in a hidden folder. What is written there moves into place if all goes well.

    A link keeps pointing at the new file, and a device or a pipe is written into.
    """
    target = None if _is_device(output) else _link_target(output)
    with tempfile.TemporaryDirectory(prefix=".p2o-opt-", dir=target.parent if target else None) as folder:
        draft = Path(folder) / as_text(output.name)
        yield draft
        companions = [path for path in Path(folder).iterdir() if path != draft]
        if target is None:
            if companions:
                raise InputError(f"This model takes two files, and {output} is a device. Give a file name.")
            with draft.open("rb") as source, output.open("wb") as device:
                shutil.copyfileobj(source, device)
            return
        for path in companions:
            _move(path, target.with_name(path.name))
        _move(draft, target)


def _is_device(path: Path) -> bool:
    return path.exists() and not (path.is_file() or path.is_dir())


def _link_target(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _move(source: Path, target: Path) -> None:
    if source.is_file():
        with source.open("r+b") as file:
            os.fsync(file.fileno())
    source.replace(target)


def as_text(path: StrPath) -> str:
    """A path for JSON or a page, where bytes that are not UTF-8 cannot stand."""
    return os.fspath(path).encode(errors="surrogateescape").decode(errors="replace")


def mapped(path: Path) -> mmap.mmap:
    """A file's bytes, which cost memory only while they are in use."""
    with path.open("rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _MAPPED.add(data)
    return data


def unload_mapped() -> None:
    """Give back the memory of all mapped files. What is needed later is read again."""
    for data in _MAPPED if hasattr(mmap, "MADV_DONTNEED") else ():
        data.madvise(mmap.MADV_DONTNEED)


def unreadable(path: Path, expected: str, detail: str) -> InputError:
    """The error for a file that failed to parse. It says what the file is instead, where its first bytes tell."""
    with path.open("rb") as file:
        head = file.read(256).lstrip().lower()
    if not head:
        return InputError(f"{path} is empty. Download or export it again.")
    if head.startswith(b"version https://git-lfs"):
        return InputError(f"{path} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    if head.startswith((b"<!doctype html", b"<html", b"<?xml")):
        return InputError(f"{path} is a web page, not the {expected} itself. Download the raw file again.")
    if head.startswith((b"7z\xbc\xaf", b"rar!", b"\x28\xb5\x2f\xfd")):
        return InputError(f"{path} is a 7z, RAR or Zstandard file. Unpack it, and give what it holds.")
    if head[0] == 0x80:  # the start of a pickle
        return checkpoint(path)
    return InputError(f"{path} is not a readable {expected}: {detail}. Download or export it again.")


def checkpoint(path: Path) -> InputError:
    return InputError(
        f"{path} is a training checkpoint, which has weights but no program. Export an inference model first, "
        "with paddle.jit.save or your toolkit's tools/export_model.py."
    )


def read_text(path: Path) -> str:
    """A text file that a user may have typed."""
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is larger than a settings file may be ({MAX_TEXT_BYTES:,} bytes). Check the path.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
