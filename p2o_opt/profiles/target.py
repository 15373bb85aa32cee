"""The `[target]` table of a profile: what a toolchain accepts."""

from msgspec import Struct


class Target(Struct, frozen=True):
    static_shapes: bool = False
