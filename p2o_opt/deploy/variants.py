"""The profiles of a bundle, each with its folder and with the options that hold for it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from p2o_opt.deploy.contents import SHARED_FOLDERS
from p2o_opt.errors import InputError, UsageError, nearest
from p2o_opt.files import StrPath, reads
from p2o_opt.profiles.schema import Profile
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.idle_options import require_effect
from p2o_opt.workflow.options import ModelOptions, ProfileOptions, chosen_profile, split_options, split_precision
from p2o_opt.workflow.saved_options import SAMPLES, over, saved_options

_OPTIONS = [field.name for kind in (ModelOptions, ProfileOptions) for field in fields(kind)]


@dataclass(frozen=True)
class Variant:
    profile: Profile
    of_model: ModelOptions
    own: Mapping[str, Any]  # the options that were given to it alone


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
    saved = {option: value for option, value in (saved_options(name) or {}).items() if option not in SAMPLES}
    of_model, of_profile = split_options(over(saved, options) | own)
    reads(*of_model.files.values())
    profile = chosen_profile(name, of_profile, of_model.opset)
    return Variant(profile, replace(of_model, opset=profile.opset), own)


def require_effects(
    variants: Mapping[str, Variant], baselines: Mapping[str, Sequence[Baseline]], shared: Mapping[str, Any]
) -> None:
    """A profile's own option must matter to it, and a shared one to some profile."""
    exports = {name: [(baseline, each.profile) for baseline in baselines[name]] for name, each in variants.items()}
    has_device = bool(shared.get("device"))
    require_effect(shared, [export for own in exports.values() for export in own], has_device)
    for name, each in variants.items():
        require_effect(each.own, exports[name], has_device)


def folder_name(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name).lower() or "model"
