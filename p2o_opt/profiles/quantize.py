"""The `[quantize]` table of a profile. docs/profiles.md describes each key."""

from typing import Annotated, Literal

from msgspec import Meta, Struct


class Quantize(Struct, frozen=True):
    activations: Literal["uint8", "int8", "uint16"] = "uint8"
    weight_bits: Literal[7, 8] = 8  # 7 keeps x86 without VNNI from saturating
    per_channel: bool = True
    # What onnxruntime's CPU kernels speed up; every operator; or only the inputs of layers, as TensorRT wants.
    coverage: Literal["fast", "all", "layers"] = "fast"
    error_budget: Annotated[float, Meta(gt=0)] = 0.12
    exclude: tuple[str, ...] = ()
    max_loss: Annotated[float, Meta(ge=0)] | None = None  # points of the task's score; unset, 1 is a warning
    judge: Literal["task", "error"] = "task"  # `max_loss` wherever the task is known, or always `error_budget`
    layers: dict[str, Literal["fp32", "int8"]] = {}  # by name or glob, the last match winning; no search moves these
    symmetric: bool = False  # each zero point is the middle of its type, which for int8 is 0

    def __post_init__(self) -> None:
        if self.symmetric and self.coverage == "fast":
            raise ValueError('`symmetric` needs a `coverage` of "layers" or "all"')
