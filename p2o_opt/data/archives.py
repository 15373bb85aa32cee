"""Tar and zip files from strangers: opened within limits, with each kind of damage as one error."""

import contextlib
import importlib
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any

from p2o_opt.errors import InputError
from p2o_opt.limits import (
    FREE_EXPANSION_BYTES,
    MAX_ARCHIVE_FILES,
    MAX_EXPANSION,
    MAX_FOLDER_DEPTH,
    MAX_TAR_HEADER_BYTES,
)

_CODECS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ": "lzma"}  # modules, by their files' first bytes


class Damaged(Exception):
    """The file is not a whole archive. The caller knows what it should have been, and says so."""


def archive_format(path: Path) -> str | None:
    """Whether a file is a "zip" or a "tar", by its first bytes: browsers rename downloads."""
    with path.open("rb") as file:
        head = file.read(tarfile.BLOCKSIZE)
    if head.startswith(b"PK\x03\x04"):
        return "zip"
    return "tar" if head.startswith(tuple(_CODECS)) or head[257:265] in (b"ustar\x0000", b"ustar  \0") else None


@contextlib.contextmanager
def opened_tar(path: Path) -> Iterator[tarfile.TarFile]:
    """A tar, compressed or not whatever its name says, with all its members listed and its checksum checked."""
    with path.open("rb") as raw, _damage():
        codec = next((name for start, name in _CODECS.items() if raw.peek().startswith(start)), None)
        stream: Any = _Bounded(importlib.import_module(codec).open(raw) if codec else raw, path)
        with tarfile.TarFile(fileobj=stream) as tar:
            members = []
            for member in tar:
                members.append((member.name, member.size))
                if len(members) > MAX_ARCHIVE_FILES or member.size < 0:
                    break
            _check(path, members, _room(path))
            while stream.read(1 << 20):  # the checksum comes after the end of the tar
                pass
            yield tar


@contextlib.contextmanager
def opened_zip(path: Path, room: int | None = None) -> Iterator[zipfile.ZipFile]:
    """`room` is the most that it may unpack to, in place of the usual limit."""
    with _damage(), zipfile.ZipFile(path) as zipped:
        members = zipped.infolist()
        _check(path, [(member.filename, member.file_size) for member in members], room or _room(path))
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise Damaged("it is compressed by a method other than deflate")  # zipfile unpacks those with no bound
        if any(member.header_offset < 0 for member in members):
            raise Damaged("its start is missing")
        yield zipped


def inner_path(name: str) -> PurePosixPath | None:
    """A member's name as a path inside the archive's folder, or None if it leads outside."""
    path = PureWindowsPath(name)  # which reads both kinds of slash, and drives
    return None if path.anchor or ".." in path.parts else PurePosixPath(*path.parts)


class _Bounded:
    """A file that cannot be read beyond the limits. tarfile has none, and trusts the size that a header claims."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self.file, self.path, self.room, self.tell = file, path, _room(path), file.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_TAR_HEADER_BYTES:
            raise Damaged(f"a header claims {size:,} bytes")
        return self._at(self.tell(), self.file.read, size)

    def seek(self, position: int) -> int:
        return self._at(position, self.file.seek, position)

    def seekable(self) -> bool:
        return True

    def _at(self, position: int, call: Callable[[int], Any], argument: int) -> Any:
        if position > self.room:
            raise _past_limit(self.path, f"unpacks to over {self.room:,} bytes")
        try:
            return call(argument)
        except MemoryError:
            raise
        except Exception as error:  # each decompressor has its own
            raise Damaged(str(error)) from error


@contextlib.contextmanager
def _damage() -> Iterator[None]:
    formats = (tarfile.TarError, zipfile.BadZipFile, zlib.error)
    try:
        yield
    except (*formats, EOFError, LookupError, OverflowError, RuntimeError, ValueError) as error:
        raise Damaged(str(error).partition("\n")[0].rstrip(":")[:200]) from error


def _room(path: Path) -> int:
    return FREE_EXPANSION_BYTES + MAX_EXPANSION * path.stat().st_size


def _check(path: Path, members: Sequence[tuple[str, int]], room: int) -> None:
    if len(members) > MAX_ARCHIVE_FILES:
        raise _past_limit(path, f"has over {MAX_ARCHIVE_FILES:,} files")
    if any(size < 0 for _, size in members):
        raise Damaged("a member has a negative size")
    if sum(size for _, size in members) > room:
        raise _past_limit(path, f"unpacks to over {room:,} bytes")
    if any(len(PureWindowsPath(name).parts) > MAX_FOLDER_DEPTH for name, _ in members):
        raise _past_limit(path, f"nests folders over {MAX_FOLDER_DEPTH} deep")


def _past_limit(path: Path, what: str) -> InputError:
    return InputError(f"{path} {what}, which is the limit. If you trust it, unpack it and give what it holds.")
