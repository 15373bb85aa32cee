"""From what the user names as MODEL to the files of the model."""

import contextlib
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from p2o_opt.data.archives import Damaged, archive_format, inner_path, opened_tar, opened_zip
from p2o_opt.errors import InputError
from p2o_opt.files import checkpoint, unreadable
from p2o_opt.limits import MAX_FOLDER_DEPTH

# An archive's suffixes, with what a download may add to them: "a.tar (1).gz", "a.zip.1"
_ARCHIVE_SUFFIX = re.compile(r"(\.(tar|zip|tgz|txz|tbz2?|gz|xz|bz2)(\.\d+| ?\(\d+\))?)+$", re.IGNORECASE)
_COMPRESSED_MODEL = re.compile(r"\.(onnx|json|pdmodel)\.(gz|xz|bz2)$", re.IGNORECASE)
_CHECKPOINTS = (".pdparams", ".pdopt", ".pdema")
_FLUID_WEIGHTS = ("__params__", "params")


@dataclass(frozen=True)
class ModelFiles:
    program: Path  # a Paddle program, or an ONNX model
    weights: Path | None = None  # None: one file for each tensor, or no weights at all

    @property
    def is_onnx(self) -> bool:
        return self.program.suffix.lower() == ".onnx"


@contextlib.contextmanager
def locate(model: Path, weights: Path | None = None) -> Iterator[ModelFiles]:
    """The files of a folder, program file, prefix or archive. An archive stays unpacked while the context lasts."""
    if weights is not None and not weights.is_file():
        raise InputError(f"There is no weights file {weights}. Check the path.")
    if model.is_file() and (archive_format(model) or _ARCHIVE_SUFFIX.search(model.name)):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            _unpack(model, Path(folder))
            yield _with_weights(_program_in(Path(folder), model), weights)
    else:
        yield _with_weights(_program(model), weights)


def model_name(model: Path) -> str:
    """A short name for the model, for its default output."""
    path = model.resolve()
    name = _ARCHIVE_SUFFIX.sub("", path.name)
    for suffix in (".onnx", ".json", ".pdmodel", ".pdiparams"):
        name = name.removesuffix(suffix)
    return path.parent.name if name in ("inference", "model", "__model__") and not path.is_dir() else name


def _program(model: Path) -> Path:
    if model.is_dir():
        return _program_in(model, model)
    if model.suffix in _CHECKPOINTS and model.is_file():
        raise checkpoint(model)
    if model.is_file() and model.suffix != ".pdiparams":
        return model
    prefix = model.with_suffix("") if model.suffix == ".pdiparams" else model
    for suffix in (".json", ".pdmodel", *_CHECKPOINTS):
        if (path := Path(f"{prefix}{suffix}")).is_file():
            return _program(path)
    if model.is_file():
        raise InputError(f"{model} holds only weights. Put its .json or .pdmodel program beside it.")
    raise InputError(
        f"There is no model at {model}. Give a Paddle inference model's folder, file or archive, or an .onnx file."
    )


def _program_in(folder: Path, shown: Path, depth: int = 0) -> Path:
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name != "__MACOSX")
    files = [path for path in entries if path.is_file()]
    programs = {path.stem: path for path in files if path.suffix == ".pdmodel" or path.name in ("__model__", "model")}
    programs |= {path.stem: path for path in files if path.suffix == ".json" and _is_program(path)}
    models = list(programs.values()) or [path for path in files if path.suffix.lower() == ".onnx"]
    if len(models) > 1:
        raise InputError(f"{shown} holds several models: {', '.join(path.name for path in models)}. Name one of them.")
    if models:
        return models[0]
    for path in files:
        if path.suffix in _CHECKPOINTS:
            raise checkpoint(shown / path.name)
    folders = [path for path in entries if path.is_dir() and not path.is_symlink()]
    if len(folders) == 1 and depth < MAX_FOLDER_DEPTH:
        return _program_in(folders[0], shown, depth + 1)
    raise InputError(
        f"{shown} holds no Paddle program (.json, .pdmodel or __model__). Give an inference model's folder."
    )


def _is_program(path: Path) -> bool:
    """Tell a program from the other JSON files of a folder."""
    if path.with_suffix(".pdiparams").exists():
        return True
    with path.open("rb") as file:
        return b'"base_code"' in file.read(256)


def _with_weights(program: Path, weights: Path | None) -> ModelFiles:
    beside = [program.with_suffix(".pdiparams"), *map(program.with_name, _FLUID_WEIGHTS)]
    if program.suffix.lower() == ".onnx":
        beside = []
    return ModelFiles(program, weights or next((path for path in beside if path.is_file()), None))


def _unpack(archive: Path, folder: Path) -> None:
    extract = _extract_zip if archive_format(archive) == "zip" else _extract_tar
    try:
        extract(archive, folder)
    except (FileExistsError, IsADirectoryError, NotADirectoryError) as error:
        raise InputError(f"{archive} is refused: {error}. If you trust it, unpack it and give the folder.") from error
    except Damaged as error:
        if _COMPRESSED_MODEL.search(archive.name):
            raise InputError(f"{archive} is one compressed file. Decompress it, and give the result.") from error
        raise unreadable(archive, "archive", f"it is cut short or corrupt ({error})") from error


def _extract_tar(archive: Path, folder: Path) -> None:
    with opened_tar(archive) as tar:
        for member in filter(tarfile.TarInfo.isfile, tar):
            if (name := inner_path(member.name.lstrip("/"))) is None:
                raise InputError(f"{archive} is refused: {member.name!r} would land outside the destination.")
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                shutil.copyfileobj(cast(IO[bytes], tar.extractfile(member)), file)


def _extract_zip(archive: Path, folder: Path) -> None:
    """zipfile keeps every path inside the folder, and writes a link as a plain file."""
    with opened_zip(archive) as zipped:
        for member in zipped.infolist():
            member.filename = member.filename.replace("\\", "/")  # as Windows PowerShell writes folders
            zipped.extract(member, folder)
