"""From what the user names as MODEL to the files of the model."""

import contextlib
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from p2o_opt.data.archives import MAX_DEPTH, Damaged, opened_tar
from p2o_opt.errors import InputError
from p2o_opt.files import checkpoint, unreadable

_ARCHIVES = (".tar", ".tar.gz", ".tgz")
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
    if model.is_file() and model.name.lower().endswith(_ARCHIVES):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            _unpack(model, Path(folder))
            yield _with_weights(_program_in(Path(folder), model), weights)
    else:
        yield _with_weights(_program(model), weights)


def model_name(model: Path) -> str:
    """A short name for the model, for its default output."""
    path = model.resolve()
    name = path.name
    for suffix in (*_ARCHIVES, ".onnx", ".json", ".pdmodel", ".pdiparams"):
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
        f"There is no model at {model}. Give a Paddle inference model's folder, file or .tar, or an .onnx file."
    )


def _program_in(folder: Path, shown: Path, depth: int = 0) -> Path:
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith(".") and path.name != "__MACOSX")
    files = [path for path in entries if path.is_file()]
    programs = {path.stem: path for path in files if path.suffix == ".pdmodel" or path.name in ("__model__", "model")}
    programs |= {path.stem: path for path in files if path.suffix == ".json" and _is_program(path)}
    found = list(programs.values()) or [path for path in files if path.suffix.lower() == ".onnx"]
    if len(found) > 1:
        raise InputError(f"{shown} holds several models: {', '.join(path.name for path in found)}. Name one of them.")
    if found:
        return found[0]
    for path in files:
        if path.suffix in _CHECKPOINTS:
            raise checkpoint(shown / path.name)
    folders = [path for path in entries if path.is_dir() and not path.is_symlink()]
    if len(folders) == 1 and depth < MAX_DEPTH:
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
    try:
        with opened_tar(archive) as tar:
            for member in filter(tarfile.TarInfo.isfile, tar):
                try:
                    tar.extract(member, folder, set_attrs=False, filter="data")
                except (tarfile.FilterError, FileExistsError, IsADirectoryError, NotADirectoryError) as error:
                    raise InputError(
                        f"{archive} is refused: {error}. If you trust it, unpack it and give the folder."
                    ) from error
    except Damaged as error:
        raise unreadable(archive, "tar archive", f"it is cut short or corrupt ({error})") from error
