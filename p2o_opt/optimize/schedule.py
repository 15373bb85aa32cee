"""Which passes run, and in what order."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import onnx_ir as ir
from msgspec.structs import replace

from p2o_opt.errors import InputError, nearest
from p2o_opt.graph.model import all_nodes
from p2o_opt.optimize import libraries
from p2o_opt.optimize.catalog import PASSES, PHASES, Phase
from p2o_opt.optimize.engine import Pass, rewrite, rewrite_in_turn
from p2o_opt.profiles.schema import Onnxoptimizer, Onnxsim, Profile

LIBRARIES = {
    "onnxsim": "Fold constants and shape arithmetic with onnxsim",
    "onnxoptimizer": "Run the onnxoptimizer passes that the profile lists",
}
SUMMARIES = {name: each.summary for name, each in PASSES.items()} | LIBRARIES
_FOLDS_IN_ISLANDS = ("fuse_activations", "fold_after_layer", "fold_before_layer")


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


@dataclass(frozen=True)
class Schedule:
    """The passes that a build runs, and the libraries' settings."""

    names: frozenset[str]
    onnxsim: Onnxsim
    onnxoptimizer: Onnxoptimizer

    @classmethod
    def of(cls, profile: Profile) -> "Schedule":
        on = profile.passes | {"onnxsim": profile.onnxsim.enabled, "onnxoptimizer": bool(profile.onnxoptimizer.passes)}
        return cls(frozenset(name for name in SUMMARIES if on.get(name)), profile.onnxsim, profile.onnxoptimizer)

    def switched(self, enable: Collection[str] = (), disable: Collection[str] = ()) -> "Schedule":
        return dataclasses.replace(self, names=self.names.union(enable).difference(disable))

    def for_float_islands(self) -> "Schedule":
        """Those for a quantized model. The others would undo its careful spellings."""
        early = (each.name for each in self.passes(Phase.FOLD, Phase.RESHAPE))
        return self.switched(disable=[name for name in early if name not in _FOLDS_IN_ISLANDS])

    def passes(self, *phases: Phase) -> list[Pass]:
        """Ours, in the catalog's order."""
        return [each for phase in phases for each in PHASES[phase] if each.name in self.names]


def optimize(
    model: ir.Model,
    schedule: Schedule,
    for_runtime: bool = True,
    reached: Callable[[str, ir.Model], None] = lambda stage, model: None,
) -> tuple[ir.Model, Counter[str]]:
    """An optimized copy, and what each pass did: rewrites for ours, nodes removed for a library.

    Our fusions come first, since the libraries break up patterns, and again after, on what folding has laid bare.
    """
    model = model.clone()
    counts = rewrite(model, schedule.passes(Phase.FOLD))
    reached("fused", model)
    if "onnxsim" in schedule.names and libraries.is_installed("onnxsim"):
        before, model = _size(model), libraries.simplify(model, schedule.onnxsim)
        counts["onnxsim"] = before - _size(model)
    if "onnxoptimizer" in schedule.names and libraries.is_installed("onnxoptimizer"):
        before, model = _size(model), libraries.run_onnxoptimizer(model, schedule.onnxoptimizer.passes)
        counts["onnxoptimizer"] = before - _size(model)
    reached("simplified", model)
    counts.update(rewrite(model, schedule.passes(Phase.FOLD, Phase.RESHAPE)))
    if for_runtime:
        counts.update(shape_for_runtime(model, schedule))
    reached("optimized", model)
    return model, counts


def shape_for_runtime(model: ir.Model, schedule: Schedule) -> Counter[str]:
    """Run the passes of the last phase, one by one and in place."""
    return rewrite_in_turn(model, schedule.passes(Phase.RUNTIME))


def shape_float_islands(model: ir.Model, schedule: Schedule) -> None:
    """The same for what a quantized model computes in float."""
    rewrite(model, schedule.for_float_islands().passes(Phase.FOLD))
    shape_for_runtime(model, schedule.switched(disable=["fused_hard_swish"]))  # too little for a newer onnxruntime


def _size(model: ir.Model) -> int:
    return sum(1 for _ in all_nodes(model))
