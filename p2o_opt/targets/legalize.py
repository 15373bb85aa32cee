"""Rewrite what a target lacks into what it has, and refuse what is left."""

import contextlib
import functools
import shlex
from collections import Counter
from collections.abc import Collection, Iterable

import onnx_ir as ir

from p2o_opt.data.synthetic import runnable, synthetic_feed
from p2o_opt.errors import InputError, Unsupported, VerificationError, nearest
from p2o_opt.graph.load import infer_graph
from p2o_opt.graph.model import all_nodes, census, opset_of, tidy
from p2o_opt.graph.query import dims, place
from p2o_opt.graph.signature import port
from p2o_opt.optimize.engine import Pass, rewrite
from p2o_opt.profiles.target import Target
from p2o_opt.runtime.session import Session
from p2o_opt.targets.approximations import STAND_INS, Approximation, approximate_operators
from p2o_opt.targets.batch import batch_first
from p2o_opt.targets.heads import split_heads
from p2o_opt.targets.nms import for_model
from p2o_opt.targets.operators import lower_operators
from p2o_opt.targets.pitfalls import PITFALLS
from p2o_opt.targets.ranks import lower_ranks
from p2o_opt.targets.rules import form_violation, is_static, node_violations
from p2o_opt.targets.workarounds import WORKAROUNDS, channel_major_shuffles

_LISTED = 5  # nodes in one refusal
_TRIAL_SECONDS = 10


class TargetRefusal(Unsupported):
    """A model that its target does not take, with what to try and then the first things at fault."""

    def __init__(self, profile: str, problems: list[str], next_step: str) -> None:
        lines = problems[:_LISTED]
        if len(problems) > _LISTED:
            lines.append(f"and {len(problems) - _LISTED} more; `p2o-opt inspect --profile` lists all")
        listing = "".join(f"\n  {line}" for line in lines)
        super().__init__(f"The profile {profile} does not take this model. {next_step}{listing}")
        self.problems, self.next_step = problems, next_step


def require_shapes(model: ir.Model, target: Target, name: str, size: tuple[int, int] | None = None) -> None:
    """Called on the baseline, before any work. `size` is the height and width that the model's config resizes to."""
    dynamic = [port(value) for value in model.graph.inputs if not is_static(value)]
    if target.static_shapes and dynamic:
        raise InputError(
            f"The profile {name} needs static shapes, but the model takes {', '.join(map(str, dynamic))}. "
            f"Fix them, for example with {_example_flags(model, size)}"
        )


def _example_flags(model: ir.Model, size: tuple[int, int] | None) -> str:
    shapes = _example_shapes(model, size)
    dynamic = [value.name or "" for value in model.graph.inputs if not is_static(value)]
    return " ".join(f"--input-shape {shlex.quote(f'{name}=' + ','.join(map(str, shapes[name])))}" for name in dynamic)


def _example_shapes(model: ir.Model, size: tuple[int, int] | None) -> dict[str, tuple[int, ...]]:
    """At the config's size, or else at one that the model runs on."""
    ports = [port(value) for value in model.graph.inputs]
    with contextlib.suppress(VerificationError):
        if size:
            return {name: array.shape for name, array in synthetic_feed(ports, 1, size).items()}
        run = functools.partial(Session(model).run, timeout=_TRIAL_SECONDS)
        return {name: array.shape for name, array in runnable(ports, run, count=1)[0].items()}
    return {each.name: tuple(length or 1 for length in each.shape) for each in ports}


def legalize_exactly(model: ir.Model, target: Target) -> Counter[str]:
    """Called on the optimized float model, in place. Returns how often each rewrite was made."""
    if target == Target():
        return Counter()
    return rewrite(model, _exact_passes(for_model(target, model)))


def approximate(model: ir.Model, target: Target) -> list[Approximation]:
    """Called once the exact rewrites are verified, in place. Replaces what the target still lacks, where it can."""
    target, approximations = for_model(target, model), list[Approximation]()
    if any(node.op_type in STAND_INS and form_violation(node, target, opset_of(model)) for node in all_nodes(model)):
        rewrite(model, [approximate_operators(target, approximations), *_exact_passes(target)])
    return approximations


def _exact_passes(target: Target) -> list[Pass]:
    _require_known("workaround", target.workarounds, WORKAROUNDS)
    _require_known("pitfall", target.pitfalls, PITFALLS)
    passes = [channel_major_shuffles] if channel_major_shuffles.name in target.workarounds else []  # not decomposed
    passes += [lower_ranks(target), lower_operators(target, postponed=STAND_INS)]
    if target.batch_first:
        passes.append(batch_first)
    passes += [WORKAROUNDS[name] for name in target.workarounds]
    if target.max_channels:
        passes.append(split_heads(target.max_channels))
    return passes


def _require_known(kind: str, names: Iterable[str], choices: Collection[str]) -> None:
    for name in names:
        if name not in choices:
            raise InputError(f"There is no {kind} {name!r}. {nearest(name, choices)}")


def violations(model: ir.Model, target: Target) -> list[str]:
    """A line for each thing in the model that the target does not take."""
    target, opset = for_model(target, model), opset_of(model)
    lines = [f"{place(node)} {why}" for node in all_nodes(model) for why in node_violations(node, target, opset)]
    if not target.idle_inputs:
        lines += [f"The input {value.name!r} is not used" for value in model.graph.inputs if not value.uses()]
    if target.max_opset and opset > target.max_opset:
        lines.insert(0, f"The opset is {opset}, over the limit of {target.max_opset}")
    return lines


def target_warnings(model: ir.Model, target: Target) -> list[str]:
    """What the profile has to say of such a model."""
    has = {"nms": "NonMaxSuppression" in census(model), "open_sizes": not all(map(is_static, model.graph.inputs))}
    return [warning for condition, warning in target.warnings.items() if has[condition]]


def next_step(model: ir.Model, target: Target, size: tuple[int, int] | None = None) -> str:
    """What to try for a model that has violations."""
    operators = census(model)
    lacked = {name for name in operators if target.operators and name not in target.operators}
    if target.max_opset and opset_of(model) > target.max_opset:
        return f"Pass --opset {target.max_opset} or lower."
    if "NonMaxSuppression" in operators and (not target.plain_nms or "Loop" in operators):
        return "End the detector before its NMS with --cut-nms."
    if lacked & {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"}:
        return "This toolchain takes float models: export a float model, and quantize with the toolchain's own tools."
    if not target.idle_inputs and not all(value.uses() for value in model.graph.inputs):
        return "Remove an unused input with --freeze."
    if not all(map(is_static, model.graph.inputs)):
        return (
            f"Cut the model with --outputs, or fix its sizes for more rewrites, as with {_example_flags(model, size)}"
        )
    if target.batch_first and any((dims(value) or [1])[0] != 1 for value in model.graph.inputs):
        return "This toolchain takes one image at a time: give every input a batch of 1 with --input-shape."
    return "Cut the model before these nodes with --outputs (`p2o-opt inspect --tensors` lists the names)."


def require_legal(model: ir.Model, target: Target, name: str, size: tuple[int, int] | None = None) -> None:
    """Called on the final model, after any quantization. Raises TargetRefusal."""
    if target == Target():
        return
    infer_graph(model.graph, opset_of(model))
    tidy(model)
    if problems := violations(model, target):
        raise TargetRefusal(name, problems, next_step(model, target, size))
