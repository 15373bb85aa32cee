"""A bundle as a whole: sealing it, putting it in place, and finding what has changed in it."""

import contextlib
import fnmatch
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import msgspec

from p2o_opt.data.privacy import BUNDLE_FILES
from p2o_opt.deploy import manifest
from p2o_opt.deploy.archive import Members, Opener, files_under, members, pack, suffix_of
from p2o_opt.deploy.manifest import File, Manifest
from p2o_opt.errors import Error, InputError, VerificationError
from p2o_opt.files import check_output, keep_access, os_errors, sha256, staged
from p2o_opt.inference.engines.native import companions, format_of
from p2o_opt.limits import MAX_TEXT_BYTES

SUMS, RUNNER = "SHA256SUMS", "run.py"
_LITTER = {"__pycache__", ".DS_Store", "Thumbs.db"}


def file_entry(path: Path) -> File:
    return File(sha256(path), path.stat().st_size)


def seal(folder: Path) -> None:
    """List every file as `sha256sum` does. That covers the manifest, and the files that differ from run to run."""
    for name in files_under(folder):
        if not any(fnmatch.fnmatchcase(name, pattern) for pattern in BUNDLE_FILES):
            raise VerificationError(f"{name} is not on the list of what may ship in a bundle. Report this.")
    lines = [f"{file_entry(path).sha256}  {name}\n" for name, path in files_under(folder).items()]
    (folder / SUMS).write_bytes("".join(lines).encode())


def is_bundle(path: Path) -> bool:
    """True of a damaged bundle too, while its manifest or its list of sums is left. A damaged archive raises."""
    if not (any((path / name).is_file() for name in (manifest.NAME, SUMS)) if path.is_dir() else suffix_of(path)):
        return False
    with contextlib.suppress(OSError), opened(path) as files:
        marked = f'"{manifest.FORMAT}"'.encode() in _read(files, manifest.NAME)
        return marked or {manifest.NAME, RUNNER} <= _sums(files).keys()
    return False


def looks_like_bundle(path: Path) -> bool:
    """For a path that may be a model too. A model's archive may hold links, and its own reader names any damage."""
    with contextlib.suppress(VerificationError):
        return is_bundle(path)
    return False


def verify_bundle(path: Path) -> list[str]:
    """The files that were checked. Raises VerificationError, naming each one that is changed or missing."""
    with os_errors(), opened(path) as files:
        sums, promised, faults = _sums(files), {}, {}
        try:
            promised = {name: file.sha256 for name, file in _manifest(files, path).files.items()}
        except (ValueError, RecursionError):
            faults[manifest.NAME] = "changed"
        if not sums.keys() >= {manifest.NAME, *promised} or _read(files, SUMS).count(b"\n") != len(sums):
            faults[SUMS] = "changed"
        names = sorted({manifest.NAME, SUMS, *sums, *promised})
        for name in names:
            if (opener := files.get(name)) is None:  # a name that leads outside is in no listing
                faults[name] = "not a plain file" if name in files else "missing"
                continue
            digest = _digest(opener)
            if digest != promised.get(name, sums.get(name, digest)):
                faults[name] = "changed"
            elif digest != sums.get(name, digest):
                faults[SUMS] = "changed"
    if faults:
        listed = "".join(f"\n  {name} is {fault}" for name, fault in sorted(faults.items()))
        raise VerificationError(
            f"The bundle {path} is not as it was packaged. Copy it again, or package a new one.{listed}"
        )
    return names


def read_manifest(path: Path) -> Manifest:
    with os_errors(), opened(path) as files:
        return _manifest(files, path)


@contextlib.contextmanager
def model_files(path: Path, names: Sequence[str]) -> Iterator[list[Path]]:
    """Models of a verified bundle as files. From an archive, they are copied to a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="p2o-opt-") as scratch:
        copies = []
        with opened(path) as files:
            for index, name in enumerate(names):
                if files.get(name) is None:
                    raise VerificationError(f"The bundle {path} lacks {name}. Copy or package it again.")
                copies.append(path / name if path.is_dir() else _copied(files, name, Path(scratch, str(index))))
        yield copies


def _copied(files: Members, name: str, folder: Path) -> Path:
    folder.mkdir()
    path, is_native = PurePosixPath(name), format_of(name) is not None
    copy = folder / f"model{path.suffix if is_native else '.onnx'}"
    for part in (copy, *(companions(copy) if is_native else [folder / "model.onnx.data"])):
        if opener := files.get(f"{path.with_suffix('')}{''.join(part.suffixes)}"):
            with opener() as source, part.open("wb") as target:
                shutil.copyfileobj(source, target)
    return copy


def _check_destination(output: Path) -> None:
    """Only an empty folder gives way to a new bundle, or a bundle in which nothing was added or edited."""
    check_output(output, may_be_folder=True)
    if output.is_dir() and suffix_of(output):
        raise InputError(f"The output {output} is a folder with an archive's name. Choose another with -o.")
    if not output.exists() or (output.is_dir() and not any(output.iterdir())):
        return
    try:
        replaceable = is_bundle(output)
    except Error:
        replaceable = False
    if not replaceable:
        raise InputError(f"{output} exists and is not a bundle, so it is left alone. Choose another output with -o.")
    with opened(output) as files:
        packaged = _sums(files)
        with contextlib.suppress(ValueError, RecursionError):  # the manifest's sums outlive a new SHA256SUMS
            packaged |= {name: file.sha256 for name, file in _manifest(files, output).files.items()}
        own = [
            name
            for name, opener in files.items()
            if name != SUMS
            and _LITTER.isdisjoint(PurePosixPath(name).parts)
            and (opener is None or name not in packaged or _digest(opener) != packaged[name])
        ]
    if own:
        listed = ", ".join(sorted(own)[:5]) + (", ..." if len(own) > 5 else "")
        raise InputError(
            f"{output} holds files that were added or edited since it was packaged: {listed}. "
            "Move them out, or choose another output with -o."
        )


@contextlib.contextmanager
def staged_bundle(output: Path) -> Iterator[Path]:
    """An empty folder that becomes the output, as a folder or an archive, if all goes well."""
    _check_destination(output)
    output = output.resolve()
    with tempfile.TemporaryDirectory(prefix=".p2o-opt-", dir=output.parent) as name:
        draft, old = Path(name, "new"), Path(name, "old")
        draft.mkdir()
        yield draft
        _check_destination(output)  # again, since the work may have taken minutes
        if suffix_of(output):
            with staged(output) as archive:
                pack(draft, archive)
            return
        for path in files_under(draft).values():
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        for path in [*sorted(draft.rglob("*"), reverse=True), draft]:
            if (replaced := output / path.relative_to(draft)).exists():
                keep_access(replaced, path)
        try:
            if output.exists():
                output.rename(old)
            draft.rename(output)
        finally:
            if old.exists() and not output.exists():
                old.rename(output)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Members]:
    """The files by their names in the bundle, which an archive may keep in a folder."""
    with members(path) as files:
        roots = [name for name in files if PurePosixPath(name).name in (manifest.NAME, SUMS)]
        if path.is_dir() or not roots:
            yield files
            return
        top = PurePosixPath(min(roots, key=lambda name: name.count("/"))).parent
        inside = {name: opener for name, opener in files.items() if PurePosixPath(name).is_relative_to(top)}
        beside: Members = {f"../{name}": None for name in files.keys() - inside.keys()}
        yield {str(PurePosixPath(name).relative_to(top)): opener for name, opener in inside.items()} | beside


def _read(files: Members, name: str) -> bytes:
    if (opener := files.get(name)) is None:
        return b""
    with opener() as file:
        return file.read(MAX_TEXT_BYTES)


def _digest(opener: Opener) -> str:
    with opener() as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sums(files: Members) -> dict[str, str]:
    text = _read(files, SUMS).decode(errors="replace")
    return {name: digest for digest, name in re.findall(r"^([0-9a-f]{64})  (.+)$", text, re.MULTILINE)}


def _manifest(files: Members, path: Path) -> Manifest:
    table = msgspec.json.decode(_read(files, manifest.NAME), type=dict)
    if table.get("version", manifest.VERSION) not in (1, 2, manifest.VERSION):
        raise InputError(f"{path} is a bundle of an unknown version. Upgrade p2o-opt, or package it again.")
    return manifest.from_table(table)
