"""The arguments that `run` and `evaluate` share: models and bundles, one or several."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from p2o_opt.deploy import bundle
from p2o_opt.deploy.predictors import predictor, text_predictor
from p2o_opt.errors import InputError
from p2o_opt.files import StrPath
from p2o_opt.inference.bundle import chosen_models, joined, threads_in_role, variants_of
from p2o_opt.inference.predictor import Predictor
from p2o_opt.workflow.baseline import Baseline
from p2o_opt.workflow.idle_options import require_rknn
from p2o_opt.workflow.load import load
from p2o_opt.workflow.options import ModelOptions


@dataclass(frozen=True)
class Loaded:
    """One model, or the models of a pipeline."""

    name: str
    by_role: Mapping[str, Baseline]  # a lone model's role is "model"
    manifest: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_pipeline(self) -> bool:
        return len(self.by_role) > 1

    def reader(self, threads: int = 0) -> Predictor:
        predictors = {
            role: (text_predictor if each.config.tokenizer else predictor)(
                each, each.engine(threads_in_role(role, threads))
            )
            for role, each in self.by_role.items()
        }
        return joined(predictors, self.manifest, threads)


def load_variants(
    path: StrPath, options: ModelOptions, profile: str | None = None, name: str | None = None, for_photos: bool = False
) -> Iterator[Loaded]:
    """The model, or that of each profile of a bundle. `profile` and `name` choose among a bundle's models.

    A bundle's own code is never run: each of its models says in its metadata all that is needed.
    """
    if not bundle.looks_like_bundle(Path(path)):
        if profile or name:
            raise InputError(f"{path} is not a bundle, so it has no profiles or models to choose from. Leave that out.")
        yield Loaded(str(path), {"model": load(path, options, for_photos=for_photos)})
        return
    bundle.verify_bundle(Path(path))
    manifest = msgspec.to_builtins(bundle.read_manifest(Path(path)))
    try:
        variants = {variant: chosen_models(manifest, variant, name) for variant in variants_of(manifest, profile)}
    except ValueError as error:
        raise InputError(sentence(error)) from error
    for variant, chosen in variants.items():
        if len(chosen) > 1 and any(vars(options).values()):
            raise InputError("A pipeline runs as it was packaged. Leave out the options, or choose one --model.")
        with bundle.model_files(Path(path), [entry["file"] for entry in chosen.values()]) as files:
            baselines = [load(file, options, for_photos=for_photos) for file in files]
        yield Loaded(str(Path(path, variant)), dict(zip(chosen, baselines, strict=True)), manifest)


def simulate_with(toolchain: StrPath | None, models: Sequence[Baseline]) -> None:
    """The .rknn files among them will run on its simulator."""
    require_rknn(toolchain, [each.files.program for each in models])
    for each in models:
        if each.native:
            each.native.toolchain = toolchain


def listed(given: StrPath | Sequence[StrPath]) -> list[StrPath]:
    return [given] if isinstance(given, str | os.PathLike) else list(given)


def sentence(error: ValueError) -> str:
    """inference/ words its messages as clauses."""
    return f"{str(error)[:1].upper()}{str(error)[1:]}."
