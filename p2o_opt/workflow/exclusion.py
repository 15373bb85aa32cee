"""The layers that `--exclude` and a profile's rules keep in a precision, by their names or by globs."""

import fnmatch
from collections.abc import Iterable, Sequence

import onnx_ir as ir

from p2o_opt.errors import UsageError, nearest
from p2o_opt.graph.model import all_nodes
from p2o_opt.profiles.quantize import QuantConfig
from p2o_opt.profiles.schema import Profile
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.monitor import Monitor
from p2o_opt.workflow.optimization import optimized
from p2o_opt.workflow.recipe import Recipe, own_precision, recipe_for


def is_excluded(recipe: Recipe, node: ir.Node) -> bool:
    names = node.op_type, node.outputs[0].name or ""
    if recipe.precision != "int8" and ruled(names[1], recipe.quantize) == "fp32":  # in int8, rules choose the layers
        return True
    return any(_matching(names, pattern) for pattern in recipe.quantize.exclude)


def _matching(names: Sequence[str], pattern: str) -> list[str]:
    return [name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)]


def ruled(name: str, settings: QuantConfig) -> str | None:
    """The precision that the last matching rule gives a layer."""
    return next((to for pattern, to in reversed(settings.layers.items()) if _matching([name], pattern)), None)


def require_matches(patterns: Sequence[str], baselines: Iterable[Baseline], profile: Profile) -> None:
    """Each pattern of --exclude must match in some model. A profile's own may be for other models."""
    if not patterns:
        return
    models = []
    for each in baselines:
        models += [each.model, optimized(each, recipe_for(each, profile, own_precision(each.model)), Monitor()).model]
    nodes = [node for model in models for node in all_nodes(model)]
    names = sorted({name for node in nodes for name in (node.op_type, node.outputs[0].name or "")})
    if idle := [pattern for pattern in patterns if not _matching(names, pattern)]:
        raise UsageError(f"No layer matches --exclude {idle[0]!r}. {nearest(idle[0], names)}")
