"""The `[quantize]` table of a profile. docs/profiles.md describes each key."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Quantize(Struct, frozen=True):
    activations: Literal["uint8", "int8", "uint16"] = "uint8"
    weight_bits: Literal[7, 8] = 8  # 7 keeps x86 without VNNI from saturating
    per_channel: bool = True
    coverage: Literal["fast", "all"] = "fast"  # what onnxruntime's CPU kernels speed up, or every operator
    error_budget: Annotated[float, Meta(gt=0)] = 0.12
    exclude: tuple[str, ...] = ()
    float_layers: tuple[
        str, ...
    ] = ()  # exact names, as a search chose them; unlike `exclude`, they change no other layer
