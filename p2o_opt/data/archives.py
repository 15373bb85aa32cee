"""Tar and zip files from strangers: opened within limits, with each kind of damage as one error."""

import contextlib
import io
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from p2o_opt.errors import InputError

MAX_MEMBERS = 100_000
MAX_DEPTH = 32  # folders within folders
MAX_EXPANSION = 200  # how many times its own size an archive may unpack to, beyond a first 100 MB
_MAX_READ = 1 << 24  # tarfile reads a header whole, at whatever size it claims
_T = TypeVar("_T")


class Damaged(Exception):
    """The file is not a whole archive. The caller knows what it should have been, and says so."""


@contextlib.contextmanager
def opened_tar(path: Path) -> Iterator[tarfile.TarFile]:
    """A tar, compressed or not whatever its name says, with all its members listed and its checksum checked."""
    with path.open("rb") as raw, _damage(), _BoundedTar.open(path, fileobj=raw) as tar:
        members = []
        for member in tar:
            members.append((member.name, member.size))
            if len(members) > MAX_MEMBERS or member.size < 0:
                break
        _check(path, members, _room(path))
        while tar.fileobj.read(1 << 20):  # the checksum comes after the end of the tar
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


class _BoundedTar(tarfile.TarFile):
    """Puts the limits between tarfile and whichever decompressor it picks."""

    def __init__(self, name: Path, mode: Any, fileobj: io.BufferedIOBase) -> None:
        bounded: Any = _Bounded(fileobj, name)
        super().__init__(name, mode, bounded)


class _Bounded:
    """A file that cannot be read beyond the limits."""

    def __init__(self, file: io.BufferedIOBase, path: Path) -> None:
        self.file, self.path, self.room = file, path, _room(path)
        self.tell, self.close = file.tell, file.close

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_READ:
            raise Damaged(f"a header claims {size:,} bytes")
        self._reach(self.tell())
        return self._decoded(self.file.read, size)

    def seek(self, position: int) -> int:
        self._reach(position)
        return self._decoded(self.file.seek, position)

    def seekable(self) -> bool:
        return True

    def _decoded(self, call: Callable[[int], _T], argument: int) -> _T:
        try:
            return call(argument)
        except MemoryError:
            raise
        except Exception as error:  # each decompressor has its own, and tarfile tries the next one on a ReadError
            raise tarfile.ReadError(str(error)) from error

    def _reach(self, position: int) -> None:
        if position < 0:
            raise Damaged("a member has a negative size")
        if position > self.room:
            raise _past_limit(self.path, f"unpacks to over {self.room:,} bytes")


@contextlib.contextmanager
def _damage() -> Iterator[None]:
    formats = (tarfile.TarError, zipfile.BadZipFile, zlib.error)
    try:
        yield
    except (*formats, EOFError, LookupError, OverflowError, RuntimeError, ValueError) as error:
        raise Damaged(str(error).partition("\n")[0].rstrip(":")[:200]) from error


def _room(path: Path) -> int:
    return 100_000_000 + MAX_EXPANSION * path.stat().st_size


def _check(path: Path, members: Sequence[tuple[str, int]], room: int) -> None:
    if len(members) > MAX_MEMBERS:
        raise _past_limit(path, f"has over {MAX_MEMBERS:,} files")
    if any(size < 0 for _, size in members):
        raise Damaged("a member has a negative size")
    if sum(size for _, size in members) > room:
        raise _past_limit(path, f"unpacks to over {room:,} bytes")
    if any(len(PurePosixPath(name).parts) > MAX_DEPTH for name, _ in members):
        raise _past_limit(path, f"nests folders over {MAX_DEPTH} deep")


def _past_limit(path: Path, what: str) -> InputError:
    return InputError(f"{path} {what}, which is the limit. If you trust it, unpack it and give what it holds.")
