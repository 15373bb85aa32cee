"""Dictionary, labels and preprocessing, in the model's own metadata."""

import msgspec
import onnx_ir as ir

from p2o_opt import __version__
from p2o_opt.data.config import Config, Preprocessing
from p2o_opt.errors import InputError
from p2o_opt.graph.signature import port

VERSION = "1"


def attach(model: ir.Model, config: Config, profile: str) -> None:
    """`character` has one entry a line, as RapidOCR reads it. The other values are text or JSON."""
    entries = {"p2o_opt.version": VERSION, "p2o_opt.profile": profile}
    if config.characters:
        entries["character"] = "\n".join(config.characters)
    if config.labels:
        entries["p2o_opt.labels"] = msgspec.json.encode(config.labels).decode()
    if config.preprocessing:
        entries["p2o_opt.preprocessing"] = msgspec.json.encode(config.preprocessing).decode()
    model.metadata_props.update(entries)
    model.producer_name, model.producer_version = "p2o-opt", __version__


def stored_config(model: ir.Model) -> Config | None:
    """What `attach` wrote, if this model came from an export."""
    entries = model.metadata_props
    if "p2o_opt.version" not in entries:
        return None
    try:
        return Config(
            msgspec.json.decode(entries.get("p2o_opt.preprocessing", "null"), type=Preprocessing | None),
            msgspec.json.decode(entries.get("p2o_opt.labels", "[]"), type=tuple[str, ...]),
            tuple(entries["character"].split("\n")) if "character" in entries else (),
        )
    except (msgspec.DecodeError, RecursionError, TypeError, UnicodeError) as error:
        raise InputError(f"The model's p2o_opt metadata is corrupt: {error}. Export it again.") from error


def check_dictionary(model: ir.Model, config: Config) -> None:
    """A CTC recognizer has one class for each entry, one for the blank, and usually one for the space."""
    shape = port(model.graph.outputs[0]).shape
    classes, entries = shape[-1] if shape else None, len(config.characters)
    if entries and config.decoder == "CTCLabelDecode" and classes not in (None, entries + 1, entries + 2):
        raise InputError(
            f"The dictionary has {entries} entries, but the model has {classes} classes, where {entries + 1} or "
            f"{entries + 2} would fit. Use the dictionary that it was trained with."
        )
