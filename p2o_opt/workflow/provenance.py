"""Recording what makes a model: its source and options once it is loaded, and its settings as it is built."""

import contextlib
import hashlib
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
import onnx_ir as ir
import onnxruntime as ort

from p2o_opt import __version__
from p2o_opt.data.provenance import Calibration, Provenance, store, stored_provenance
from p2o_opt.data.samples import Sample
from p2o_opt.files import inputs_so_far, sha256
from p2o_opt.graph.load import LOCATION
from p2o_opt.profiles.schema import Profile
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.options import ModelOptions

_WITHOUT_EFFECT = (
    "name",
    "description",
    "next_step",
    "tune_seconds",
    "cores",
)  # on a model whose recipe has been chosen


def record_source(baseline: Baseline, options: ModelOptions, calib: Sequence[Sample], **more: object) -> None:
    """In the baseline's metadata, which every model that is built from it inherits."""
    files = list(dict.fromkeys(sample.path for sample in calib if sample.path))
    given = options.given | more | {name: {"sha256": sha256(path)} for name, path in options.files.items()}
    calibration = Calibration(_joint_sum(files), len(files)) if files else None
    store(baseline.model, Provenance(_source(baseline, options), calibration, given, tool_versions()))


def record_settings(model: ir.Model, profile: Profile) -> None:
    """`profile` builds this model with no search, so a tuned profile gives the same record as the search did."""
    if provenance := stored_provenance(model.metadata_props):
        settings = _changed(msgspec.to_builtins(profile), msgspec.to_builtins(Profile("")))
        settings = {key: value for key, value in settings.items() if key not in _WITHOUT_EFFECT}
        store(model, msgspec.structs.replace(provenance, settings=settings | {"passes": sorted(profile.passes)}))


def _changed(table: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _changed(value, defaults[key]) if isinstance(value, dict) and defaults.get(key) else value
        for key, value in table.items()
        if value != defaults.get(key)
    }


def _source(baseline: Baseline, options: ModelOptions) -> dict[str, str]:
    program = baseline.files.program
    if not program.exists():  # it was unpacked for a while
        return {"archive": sha256(Path(baseline.source))}
    if baseline.files.weights:
        weights = {baseline.files.weights}
    elif baseline.files.is_onnx:
        tensors = [value.const_value for value in baseline.model.graph.initializers.values()]
        weights = {program.parent / each.meta[LOCATION] for each in tensors if each and LOCATION in each.meta}
    else:  # a file for each tensor
        beside = {path for path in inputs_so_far() if path.parent == program.parent and path.is_file()}
        weights = {path for path in beside - {program, *options.files.values()} if path.suffix not in (".yml", ".yaml")}
    return {"program": sha256(program)} | ({"weights": _joint_sum(sorted(weights))} if weights else {})


def _joint_sum(files: Sequence[Path]) -> str:
    sums = [sha256(file) for file in files]
    return sums[0] if len(sums) == 1 else hashlib.sha256("".join(f"{each}\n" for each in sums).encode()).hexdigest()


def tool_versions() -> dict[str, str]:
    versions = {"p2o-opt": __version__, "onnxruntime": ort.__version__}
    for name in ("numpy", "onnx", "onnx-ir", "onnxoptimizer", "onnxsim"):
        with contextlib.suppress(metadata.PackageNotFoundError):  # the last two have no wheel for some machines
            versions[name] = metadata.version(name)
    return versions
