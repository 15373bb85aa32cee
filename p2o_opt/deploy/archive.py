"""A folder or an archive as a set of named files. Nothing is ever unpacked, and no link is followed."""

import contextlib
import functools
import gzip
import io
import os
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from p2o_opt.data.archives import Damaged, inner_path, opened_tar, opened_zip
from p2o_opt.errors import VerificationError

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
_EPOCH = 315532800  # 1980, where zip's time starts

Opener = Callable[[], io.BufferedIOBase]
Members = dict[str, Opener | None]  # None for a link or a device


def suffix_of(path: Path) -> str:
    """Empty if the name is not an archive's."""
    return next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), "")


def files_under(folder: Path) -> dict[str, Path]:
    paths = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*") if path.is_file()}
    return dict(sorted(paths.items()))


def pack(folder: Path, path: Path) -> None:
    """Archive the folder under the archive's own name, with no times or owners."""
    suffix = suffix_of(path)
    top = path.name[: -len(suffix)].strip(".") or "bundle"
    files = {f"{top}/{name}": file for name, file in files_under(folder).items()}
    with path.open("wb") as raw:
        if suffix == ".zip":
            _pack_zip(files, raw)
        elif suffix == ".tar":
            _pack_tar(files, raw)
        else:
            with gzip.GzipFile("", "wb", 6, raw, mtime=0) as squeezed:
                _pack_tar(files, squeezed)


def _pack_zip(files: dict[str, Path], stream: IO[bytes]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:
        for name, path in files.items():
            member = zipfile.ZipInfo(name)
            member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, path.stat().st_size
            member.create_system, member.external_attr = 3, (stat.S_IFREG | 0o644) << 16
            with path.open("rb") as source, archive.open(member, "w") as target:
                shutil.copyfileobj(source, target)


def _pack_tar(files: dict[str, Path], stream: io.BufferedIOBase) -> None:
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, path in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mtime = path.stat().st_size, _EPOCH
            with path.open("rb") as source:
                archive.addfile(member, source)


@contextlib.contextmanager
def members(path: Path) -> Iterator[Members]:
    """What a folder or an archive holds, by name."""
    if path.is_dir():
        yield dict(_walk(path))
        return
    listed: list[tuple[str, Any]]
    try:
        if suffix_of(path) == ".zip":
            with opened_zip(path) as zipped:
                listed = [
                    (m.filename, None if stat.S_ISLNK(m.external_attr >> 16) else functools.partial(zipped.open, m))
                    for m in zipped.infolist()
                    if not m.is_dir()
                ]
                yield _confined(listed, path)
        else:
            with opened_tar(path) as tarred:
                files = [m for m in tarred if not m.isdir()]
                listed = [(m.name, functools.partial(tarred.extractfile, m) if m.isreg() else None) for m in files]
                yield _confined(listed, path)
    except Damaged as error:
        raise VerificationError(f"{path} is not a whole archive: {error}. Copy it again.") from error


def _walk(folder: Path) -> Iterator[tuple[str, Any]]:
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in [*folders, *files]):
            mode = path.lstat().st_mode
            if not stat.S_ISDIR(mode):
                opener = functools.partial(path.open, "rb") if stat.S_ISREG(mode) else None
                yield path.relative_to(folder).as_posix(), opener


def _confined(listed: list[tuple[str, Opener | None]], path: Path) -> Members:
    """Refuses an archive that would unpack to something other than what is checked here."""
    openers: Members = {}
    for name, opener in listed:
        plain = PurePosixPath(name).as_posix()
        if inner_path(name) is None or opener is None:
            raise VerificationError(f"{path} holds {name!r}, a link or a path outside its folder. Do not unpack it.")
        if plain in openers:
            raise VerificationError(f"{path} holds {name!r} twice. Do not unpack it.")
        openers[plain] = opener
    return openers
