"""Dictionary, labels, preprocessing and task, in the model's own metadata."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import onnx_ir as ir

from p2o_opt import __version__
from p2o_opt.data.config import Config, Parameter, read_config
from p2o_opt.data.migration import with_steps
from p2o_opt.data.preprocessing import Preprocessing
from p2o_opt.data.privacy import strip
from p2o_opt.errors import InputError

VERSION = "3"  # version 1 lacks the task and its parameters


def attach(model: ir.Model, config: Config, profile: str) -> None:
    """`character` has one entry a line, as RapidOCR reads it. The other values are text or JSON."""
    strip(model)
    entries = {"p2o_opt.version": VERSION, "p2o_opt.profile": profile}
    if config.characters:
        entries["character"] = "\n".join(config.characters)
    if config.tokenizer:
        entries["p2o_opt.tokenizer"] = config.tokenizer
    if config.task:
        entries["p2o_opt.task"] = config.task
    for key in ("labels", "preprocessing", "task_parameters"):
        model.metadata_props.pop(f"p2o_opt.{key}", None)
        if value := getattr(config, key):
            entries[f"p2o_opt.{key}"] = msgspec.json.encode(value).decode()
    model.metadata_props.update(entries)
    model.producer_name, model.producer_version = "p2o-opt", __version__


def stored_config(model: ir.Model) -> Config | None:
    """What `attach` wrote, if this model came from an export."""
    return config_of(model.metadata_props)


def config_of(entries: Mapping[str, str]) -> Config | None:
    if "p2o_opt.version" not in entries:
        return None
    if entries["p2o_opt.version"] not in ("1", "2", VERSION):
        raise InputError("The model's metadata was written by a newer p2o-opt. Upgrade, or export it again.")

    def decoded(key: str, default: str, kind: Any) -> Any:
        return msgspec.json.decode(entries.get(f"p2o_opt.{key}", default), type=kind)

    try:
        return Config(
            preprocessing=msgspec.convert(with_steps(decoded("preprocessing", "null", Any)), Preprocessing | None),
            labels=decoded("labels", "[]", tuple[str, ...]),
            characters=_characters(entries),
            tokenizer=entries.get("p2o_opt.tokenizer", ""),
            task=entries.get("p2o_opt.task", ""),
            task_parameters=decoded("task_parameters", "{}", dict[str, Parameter]),
        )
    except (ValueError, RecursionError, TypeError) as error:
        raise InputError(f"The model's p2o_opt metadata is corrupt: {error}. Export it again.") from error


def onnx_config(model: ir.Model, folder: Path) -> Config:
    """An export's own record; else the YAML in the model's folder, and the dictionary that RapidOCR's models hold."""
    if stored := stored_config(model):
        return stored
    config = read_config(folder)
    return msgspec.structs.replace(config, characters=config.characters or _characters(model.metadata_props))


def _characters(entries: Mapping[str, str]) -> tuple[str, ...]:
    text = entries.get("character", "")
    return tuple(text.removesuffix("\n").split("\n")) if text else ()
