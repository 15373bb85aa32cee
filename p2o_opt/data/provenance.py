"""What made a model, in its own metadata. Files appear as their SHA-256, and never by name."""

from collections.abc import Mapping
from typing import Any

import msgspec
import onnx_ir as ir

from p2o_opt.errors import InputError

KEY = "p2o_opt.provenance"


class Calibration(msgspec.Struct, frozen=True):
    sha256: str  # of its one file, or else of its files' sums in order, each as a line of hex digits
    files: int


class Provenance(msgspec.Struct, frozen=True):
    source: dict[str, str]  # "program" and "weights", or "archive"
    calibration: Calibration | None
    options: dict[str, Any]  # those that describe the model
    tools: dict[str, str]
    settings: dict[str, Any] = {}  # of the profile, as the options and any tuning left them


def stored_provenance(entries: Mapping[str, str]) -> Provenance | None:
    try:
        return msgspec.json.decode(entries.get(KEY, "null"), type=Provenance | None)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The model's {KEY} metadata is corrupt: {error}. Export it again.") from error


def store(model: ir.Model, provenance: Provenance) -> None:
    model.metadata_props[KEY] = msgspec.json.encode(provenance, order="sorted").decode()
