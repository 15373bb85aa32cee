"""The profiles of a bundle, each with its folder and with the options that hold for it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from p2o_opt.deploy.contents import SHARED_FOLDERS
from p2o_opt.errors import InputError, UsageError, nearest
from p2o_opt.files import StrPath, reads
from p2o_opt.profiles import BUILT_IN
from p2o_opt.profiles.schema import Profile
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.idle_options import require_effect
from p2o_opt.workflow.options import ModelOptions, ProfileOptions, chosen_profile, split_options, split_precision
from p2o_opt.workflow.saved_options import NOT_OF_THE_MODEL, over, saved_options

_OPTIONS = [field.name for kind in (ModelOptions, ProfileOptions) for field in fields(kind)]
_TUNED = "model.tuned.toml"


@dataclass(frozen=True)
class Variant:
    profile: Profile
    of_model: ModelOptions
    own: Mapping[str, Any]  # the options that were given to it alone
    tuned: Mapping[str, Profile]  # by the name of the model, where each has its own

    def profile_for(self, model: str) -> Profile:
        if self.tuned and model not in self.tuned:
            raise InputError(f"The folder of tuned profiles has no {model}/{_TUNED}. Package the same models.")
        return self.tuned.get(model, self.profile)


def variants_of(
    profiles: Sequence[StrPath], options: Mapping[str, Any], only: Mapping[str, Mapping[str, Any]]
) -> dict[str, Variant]:
    """By the name of its folder, which has the precision too where a profile comes twice."""
    for key in only:
        if not any(_is_named(profile, key) for profile in profiles):
            raise UsageError(f"--only names {key!r}, which is no --profile here. {nearest(key, map(str, profiles))}")
    variants = [_variant(profile, options, only) for profile in profiles]
    folders, names = {}, [each.profile.name for each in variants]
    for each in variants:
        name, precision = each.profile.name, each.profile.precision or "default"
        folders[folder_name(name if names.count(name) == 1 else f"{name}-{precision}")] = each
    if not variants or len(folders) < len(variants) or folders.keys() & SHARED_FOLDERS:
        raise InputError(
            "A bundle needs at least one profile, and each under its own name, other than "
            f"{' and '.join(SHARED_FOLDERS)}. Correct --profile."
        )
    for name in filter(options.get, _OPTIONS):
        if all(name in each.own for each in variants):
            raise UsageError(f"--{name.replace('_', '-')} has no effect, as each profile has its own. Leave it out.")
    return folders


def _is_named(profile: StrPath, key: str) -> bool:
    """`arm` names `arm:fp16` too."""
    return key.lower() in (str(profile).lower(), split_precision(profile)[0].lower())


def _variant(name: StrPath, options: Mapping[str, Any], only: Mapping[str, Mapping[str, Any]]) -> Variant:
    own = {
        option: value for key in sorted(only, key=len) if _is_named(name, key) for option, value in only[key].items()
    }
    for option in own.keys() - _OPTIONS:
        raise UsageError(f"{option!r} is no option that one profile can have alone. {nearest(option, _OPTIONS)}")
    precision = split_precision(name)[1]
    if precision and own.setdefault("precision", precision).lower() != precision.lower():
        raise UsageError(f"The profile {name} has its precision in its name. Leave it out of --only.")
    files = _tuned_files(name)
    name = next(iter(files.values()), name)
    saved = {option: value for option, value in (saved_options(name) or {}).items() if option not in NOT_OF_THE_MODEL}
    of_model, of_profile = split_options(over(saved, options) | own)
    reads(*of_model.files.values())
    profile = chosen_profile(name, of_profile, of_model.opset)
    tuned = {model: chosen_profile(file, of_profile, of_model.opset) for model, file in files.items()}
    return Variant(profile, replace(of_model, opset=profile.opset), own, tuned)


def _tuned_files(profile: StrPath) -> dict[str, Path]:
    """A profile's folder in a bundle that was tuned stands for the choices that were made for its models."""
    folder = Path(profile)
    if os.fspath(profile) in BUILT_IN or not folder.is_dir():
        return {}
    if (folder / _TUNED).is_file():
        return {"model": folder / _TUNED}
    return {file.parent.name: file for file in sorted(folder.glob(f"*/{_TUNED}"))}


def require_effects(
    variants: Mapping[str, Variant], baselines: Mapping[str, Mapping[str, Baseline]], shared: Mapping[str, Any]
) -> None:
    """A profile's own option must matter to it, and a shared one to some profile."""
    exports = {
        name: [(baseline, each.profile_for(model)) for model, baseline in baselines[name].items()]
        for name, each in variants.items()
    }
    if any(each.tuned for each in variants.values()):  # they may come with the flags that they were tuned with
        return
    has_device = bool(shared.get("device"))
    require_effect(shared, [export for own in exports.values() for export in own], has_device)
    for name, each in variants.items():
        require_effect(each.own, exports[name], has_device)


def folder_name(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name).lower() or "model"
