"""The `[accuracy]` table of a profile: what a lower precision may lose. docs/profiles.md describes each key."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

DEFAULT_MAX_LOSS = 1.0  # points


class Accuracy(Struct, frozen=True):
    measure: Literal["task", "error"] = "task"  # `max_loss` wherever the task is known, or always `error_budget`
    max_loss: Annotated[float, Meta(ge=0)] | None = None  # if it is set, it holds for an unknown task too
    error_budget: Annotated[float, Meta(gt=0)] = 0.12
