"""Rewrite what a target lacks into what it has, and refuse what is left."""

from collections import Counter

import onnx_ir as ir

from p2o_opt.profiles.schema import Profile


def require_shapes(model: ir.Model, profile: Profile) -> None:
    """Called on the baseline, before any work. Raises InputError if the target needs shapes that are not fixed."""


def legalize(model: ir.Model, profile: Profile) -> tuple[Counter[str], list[str]]:
    """Called on the optimized float model, in place. Returns the rewrites made, and a line for each approximation."""
    return Counter(), []


def require_legal(model: ir.Model, profile: Profile) -> None:
    """Called on the final model, after any quantization. Raises Unsupported, listing each offending node."""
