"""Outputs that appear whole and replace no input, and messages for files that are not what their names say."""

import contextlib
import errno
import hashlib
import mmap
import os
import shutil
import stat
import tempfile
import tomllib
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from p2o_opt.errors import InputError
from p2o_opt.limits import MAX_PROFILE_DOTS, MAX_TEXT_BYTES

StrPath = str | os.PathLike[str]
_MAPPED: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_INPUTS: ContextVar[dict[Path, None]] = ContextVar("the inputs of the command that is running")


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


@contextlib.contextmanager
def counting_inputs(*inputs: StrPath | None) -> Iterator[None]:
    """A span in which no output may replace these, those of an outer span, or any file that `reads` is told of."""
    token = _INPUTS.set(dict.fromkeys(inputs_so_far()))
    try:
        reads(*inputs)
        yield
    finally:
        _INPUTS.reset(token)


@contextlib.contextmanager
def protecting(*inputs: StrPath | None) -> Iterator[None]:
    """The span of a command that writes files."""
    with counting_inputs(*inputs), os_errors():
        yield


def reads(*paths: StrPath | None) -> None:
    """Count these among the command's inputs. `read_text` and `mapped` do it for their files."""
    _INPUTS.get({}).update(dict.fromkeys(Path(path) for path in paths if path))


def inputs_so_far() -> list[Path]:
    return list(_INPUTS.get({}))


def check_output(output: Path, may_be_folder: bool = False) -> None:
    """Refuse an output that cannot or must not be written. Call it before long work; `staged` calls it again."""
    if output.is_dir() and not may_be_folder:
        raise InputError(f"The output {output} is a folder. Give the name of a file in it.")
    if _is_device(output):
        return
    target = _link_target(output)
    if not target.parent.is_dir():
        shown = target.parent if output.is_symlink() else output.parent
        raise InputError(f"The folder {shown} does not exist. Create it, or choose another output.")
    for path in [*inputs_so_far(), Path()] if target.exists() else ():
        if os.path.exists(path) and (target.samefile(path) or _link_target(path).is_relative_to(target)):  # noqa: PTH110
            raise InputError(f"The output {output} would overwrite an input, {path}. Choose another name for it.")


def keep_access(old: Path, new: Path) -> None:
    """Let those use the new file or folder who could use the one that it replaces, and nobody else."""
    mode = stat.S_IMODE(old.stat().st_mode)
    if hasattr(os, "chown"):
        try:
            os.chown(new, -1, old.stat().st_gid)
        except OSError:  # the rights of the old group must not pass to another
            mode &= ~stat.S_IRWXG
    with contextlib.suppress(OSError):  # some file systems, such as FAT, have no permissions
        shutil.copystat(old, new)  # with Linux's access lists
        os.utime(new)
        new.chmod(mode)


@contextlib.contextmanager
def staged(output: Path) -> Iterator[Path]:
    """A path with the output's name in a hidden folder. What is written there moves into place if all goes well.

    Other files that are written beside it move too. Each keeps the permissions of the file that it replaces, or else
    takes those of the output. A link keeps pointing at the new file, and a device or a pipe is written into.
    """
    check_output(output)
    target = None if _is_device(output) else _link_target(output)
    with tempfile.TemporaryDirectory(prefix=".p2o-opt-", dir=target.parent if target else None) as folder:
        draft = Path(folder) / as_text(output.name)
        yield draft
        companions = [path for path in Path(folder).iterdir() if path != draft]
        if target is None:
            if companions:
                raise InputError(f"This model takes several files, and {output} is a device. Give a file name.")
            with draft.open("rb") as whole, output.open("wb") as device:
                shutil.copyfileobj(whole, device)
            return
        moves = {path: _link_target(target.with_name(path.name)) for path in companions} | {draft: target}
        for source, destination in moves.items():
            check_output(destination)
            with source.open("r+b") as file:
                os.fsync(file.fileno())
            if old := next(filter(Path.is_file, (destination, target)), None):
                keep_access(old, source)
        for source, destination in moves.items():
            source.replace(destination)


def _is_device(path: Path) -> bool:
    return path.exists() and not (path.is_file() or path.is_dir())


def _link_target(path: Path) -> Path:
    return Path(os.path.realpath(path))


def as_text(path: StrPath) -> str:
    """A path for JSON or a page, where bytes that are not UTF-8 cannot stand."""
    return os.fspath(path).encode(errors="surrogateescape").decode(errors="replace")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def mapped(path: Path) -> mmap.mmap:
    """A file's bytes, which cost memory only while they are in use."""
    reads(path)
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
    reads(path)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is larger than a settings file may be ({MAX_TEXT_BYTES:,} bytes). Check the path.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    if text.count(".") > MAX_PROFILE_DOTS:
        raise InputError(f"{path} has more than {MAX_PROFILE_DOTS:,} dots. Shorten it: `exclude` takes wildcards.")
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        advice = " Write a Windows path in 'single quotes'." if "\\" in text else ""
        raise InputError(f"{path} is not valid TOML: {error}.{advice}") from error
