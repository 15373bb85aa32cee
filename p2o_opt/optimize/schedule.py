"""Which passes run, and in what order."""

from collections import Counter
from collections.abc import Callable, Sequence

import onnx_ir as ir
from msgspec.structs import replace

from p2o_opt.errors import InputError, nearest
from p2o_opt.graph.model import all_nodes
from p2o_opt.optimize import libraries
from p2o_opt.optimize.catalog import PASSES
from p2o_opt.optimize.engine import Stage, rewrite
from p2o_opt.profiles.schema import Onnxoptimizer, Profile

LIBRARIES = {
    "onnxsim": "Fold constants and shape arithmetic with onnxsim",
    "onnxoptimizer": "Run the onnxoptimizer passes that the profile lists",
}
SUMMARIES = {name: each.summary for name, each in PASSES.items()} | LIBRARIES


def switched(profile: Profile, enable: Sequence[str] = (), disable: Sequence[str] = ()) -> Profile:
    """The profile with some passes turned on or off."""
    enable, disable = ([name.lower() for name in names] for names in (enable, disable))
    switches = profile.passes | dict.fromkeys(enable, True) | dict.fromkeys(disable, False)
    for name in switches:
        if name not in SUMMARIES:
            raise InputError(f"There is no pass {name!r}. {nearest(name, SUMMARIES)} `p2o-opt passes` lists them.")
    if "onnxoptimizer" in enable and not profile.onnxoptimizer.passes:
        raise InputError("onnxoptimizer runs the passes that a profile lists, and this one lists none.")
    onnxsim = replace(profile.onnxsim, enabled=switches.pop("onnxsim", profile.onnxsim.enabled))
    onnxoptimizer = profile.onnxoptimizer if switches.pop("onnxoptimizer", True) else Onnxoptimizer()
    return replace(profile, passes=switches, onnxsim=onnxsim, onnxoptimizer=onnxoptimizer)


def active(profile: Profile) -> list[str]:
    """The names of the passes that the profile runs."""
    on = profile.passes | {"onnxsim": profile.onnxsim.enabled, "onnxoptimizer": bool(profile.onnxoptimizer.passes)}
    return [name for name in SUMMARIES if on.get(name)]


def optimize(
    model: ir.Model,
    profile: Profile,
    for_runtime: bool = True,
    reached: Callable[[str, ir.Model], None] = lambda stage, model: None,
) -> tuple[ir.Model, Counter[str]]:
    """An optimized copy, and what each pass did: rewrites for ours, nodes removed for a library.

    Our fusions come first, since the libraries break up patterns, and again after, on what folding has laid bare.
    """
    model, names = model.clone(), active(profile)
    ours = [PASSES[name] for name in names if name in PASSES]
    counts = rewrite(model, [each for each in ours if each.stage is Stage.FOLD])
    reached("fused", model)
    if "onnxsim" in names and libraries.is_installed("onnxsim"):
        before, model = _size(model), libraries.simplify(model, profile.onnxsim)
        counts["onnxsim"] = before - _size(model)
    if "onnxoptimizer" in names and libraries.is_installed("onnxoptimizer"):
        before, model = _size(model), libraries.run_onnxoptimizer(model, profile.onnxoptimizer.passes)
        counts["onnxoptimizer"] = before - _size(model)
    reached("simplified", model)
    counts.update(rewrite(model, [each for each in ours if each.stage < Stage.RUNTIME]))
    if for_runtime:
        counts.update(shape_for_runtime(model, profile))
    reached("optimized", model)
    return model, counts


def shape_for_runtime(model: ir.Model, profile: Profile) -> Counter[str]:
    """Run the passes of the last stage, in place."""
    counts = Counter[str]()
    for name in active(profile):
        if name in PASSES and PASSES[name].stage is Stage.RUNTIME:
            counts.update(rewrite(model, [PASSES[name]]))
    return counts


def shape_float_islands(model: ir.Model, profile: Profile) -> None:
    """The same for what a quantized model computes in float. Other folds would undo its careful spellings."""
    rewrite(model, [PASSES[name] for name in active(profile) if name in ("fold_after_layer", "fold_before_layer")])
    shape_for_runtime(model, switched(profile, disable=["fused_hard_swish"]))  # too little for a newer onnxruntime


def _size(model: ir.Model) -> int:
    return sum(1 for _ in all_nodes(model))
